import type { Logger } from 'pino';
import type { ProxyControl } from '../proxy/contract.ts';
import type { Jobs } from './async/jobs.ts';
import type { Locks } from './async/locks.ts';
import type { Watch } from './async/watch.ts';
import type { Capture } from './copies/capture.ts';
import type { Roles } from './copies/roles.ts';
import type { Routes } from './copies/routes.ts';
import type { History } from './history/history.ts';
import type { Journal } from './journal/journal.ts';
import type { Monitor } from './monitoring/monitor.ts';
import type { Settings } from './server/settings.ts';
import type { Upstream } from './upstream/connection.ts';

/** The parts of a running server, which `server/start.ts` puts together. */
export interface Tilde {
  settings: Settings;
  log: Logger;
  journal: Journal;
  history: History;
  upstream: Upstream;
  /** The id in the names of this state directory's databases. */
  installation: string;
  capture: Capture;
  proxy: ProxyControl;
  routes: Routes;
  roles: Roles;
  jobs: Jobs;
  monitor: Monitor;
  /** A branch's lock, by its id, is held while its copy comes or goes, and while Tilde itself changes the branch. */
  locks: Locks<number | string>;
  /** Tests set this, to act or to die at an exact step. */
  hook?: ((step: string) => void | Promise<void>) | undefined;
}

/** For work that no caller follows. Only the server's stop cancels it. */
export const unwatched = ({ jobs }: Tilde): Watch => ({ signal: jobs.signal, progress: () => {} });
