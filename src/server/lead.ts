// What the holder of the lease runs: capture, jobs and operations, behind the proxy or the routers that it is given.

import type { Logger } from 'pino';
import { startCapture } from '../../capture/start.ts';
import type { ProxyControl, ProxyHost, ProxyOptions } from '../../proxy/contract.ts';
import { Jobs } from '../base/async/jobs.ts';
import { tryWithin } from '../base/async/within.ts';
import { hasCode } from '../base/errors.ts';
import { Metrics, type ProcessMeters } from '../base/metrics.ts';
import type { Settings } from '../base/settings.ts';
import { noteUnanswered } from '../copies/lifecycle.ts';
import { Loads } from '../copies/loads.ts';
import { createLocks } from '../copies/locks.ts';
import { Roles } from '../copies/roles.ts';
import { RouteTable } from '../copies/routes.ts';
import { ADMIN, accessOfLogin } from '../features/access/access.ts';
import { proxyProblem } from '../features/monitoring/status.ts';
import { RunningFollowers } from '../features/sources/followers.ts';
import type { Tilde } from '../features/tilde.ts';
import type { History } from '../history/history.ts';
import { findProject } from '../history/projects.ts';
import { createInvoke } from '../operations/invoke.ts';
import type { Call, Invoke } from '../operations/table/define.ts';
import type { Upstream } from '../upstream/connection.ts';
import { Owners } from '../upstream/owners.ts';
import { settledInTime } from '../upstream/tenure.ts';
import { saveBequest, takeBequest } from './bequest.ts';
import { type Elected, type Joined, joinUpstream } from './join.ts';
import { proxyHost } from './proxy-host.ts';
import { recover, recoverRoutes } from './recover.ts';
import type { CommandLogin } from './surfaces.ts';
import { startUpkeep } from './upkeep.ts';

/** How long a stop waits for each step that needs the upstream. */
const STOP_STEP_MS = 5000;

export interface LeadOptions {
  settings: Settings;
  log: Logger;
  hook: Tilde['hook'];
  history: History;
  upstream: Upstream;
  /** A cluster's. A single server takes the lease itself. */
  elected?: Elected;
  cluster?: Tilde['cluster'];
  meters: ProcessMeters;
  openProxy(
    first: Pick<ProxyOptions, 'routes' | 'shut' | 'cursors'>,
    host: ProxyHost,
    joined: Pick<Joined, 'authenticated' | 'sole'>,
  ): Promise<ProxyControl>;
  /** Answers `runCommand({tilde: ...})`. The signal fires when this leader stops. */
  command(body: Uint8Array, login: CommandLogin, signal: AbortSignal): Promise<Uint8Array>;
  /** It cannot go on. */
  fail: (error: Error) => void;
}

export interface Leader extends AsyncDisposable {
  tilde: Tilde;
  invoke: Invoke;
  /** Null when it is ready, or else why not. */
  problem(): Promise<string | null>;
}

export type AdminInvoke = (name: string, input: unknown, call: Omit<Call, 'access'>) => Promise<unknown>;

export const asAdmin =
  (invoke: Invoke): AdminInvoke =>
  (name, input, call) =>
    invoke(name, input, { ...call, access: ADMIN });

export async function lead(options: LeadOptions): Promise<Leader> {
  const { settings, log, hook, history, upstream } = options;
  const { journal } = history;
  await using stack = new AsyncDisposableStack();
  let isDeposed = false;
  const fail = (error: Error) => {
    isDeposed ||= hasCode(error, 'NOT_OWNER');
    options.fail(error);
  };
  const metrics = new Metrics();
  const { cursors, quiet } = takeBequest(journal);
  const joined = await joinUpstream(settings, history, upstream, log, hook, options.elected);
  const { installation, authenticated, tenure } = joined;
  // No other server reads the chunks in a state directory, so their GC goes on while MongoDB is away.
  if (settings.store !== undefined) history.settled = () => settledInTime(tenure);
  void stack.use(joined.sole)?.lease.lost.then(fail);
  stack.defer(async () => {
    if (upstream.isReachable && !isDeposed) await tryWithin(STOP_STEP_MS, installation.leave());
  });
  const roles = new Roles(upstream, journal, installation.id, authenticated);
  await roles.prepare();
  if (roles.refusal) log.warn(`${roles.refusal}, so it keeps no project roles, and sandboxes get no users.`);

  const routes = new RouteTable(history, roles, settings.maps);
  const started = Promise.withResolvers<Tilde>();
  const proxy = await options.openProxy(
    { cursors, ...(await recoverRoutes({ journal, routes, log }, joined.contested ? [] : quiet)) },
    proxyHost(started.promise, {
      command: async (body, user, develops) => {
        const { signal } = (await started.promise).jobs;
        return await options.command(body, { user, access: accessOfLogin(journal, develops) }, signal);
      },
      log: (level, message, fields) => log[level](fields, message),
      failed: fail,
    }),
    joined,
  );
  routes.sendTo(proxy);
  await hook?.('listening');
  const jobs = new Jobs((job, err) => {
    options.meters.jobFailures.inc();
    log.error({ err }, `${job} failed`);
  });
  upstream.lostTrack = (database) => noteUnanswered({ journal, jobs }, database);
  const catalogChanged = (branch: number) => routes.catalogChanged(branch);
  const capture = startCapture({
    history,
    upstream,
    installation,
    log,
    catalogChanged,
    receipts: (captured) => proxy.receipts(captured),
    allowUntested: settings.allowUntestedMongodb,
    failed: fail,
    waits: metrics.barrierWait,
  });
  const parts = { settings, log, journal, history, upstream, capture, proxy, routes, roles, jobs, metrics, hook };
  const owners = new Owners(upstream, installation.id, log, jobs.signal);
  const followers = new RunningFollowers(() => tilde);
  const tilde: Tilde = {
    ...parts,
    followers,
    owners,
    tenure,
    cluster: options.cluster,
    installation: installation.id,
    locks: createLocks(),
    loads: new Loads(),
    vacated: new Set(),
  };
  const operations = createInvoke(tilde);
  stack.defer(async () => {
    saveBequest(journal, await proxy.close(), log);
    const stopped = Promise.all([jobs.close(), followers.close(), operations.idle(), tilde.loads.idle()]);
    const captured = () => stopped.then(() => capture.at(() => {}));
    if (upstream.isReachable && !isDeposed) await tryWithin(STOP_STEP_MS, captured());
    // Whatever still waits for capture now fails, and the next start takes it from there.
    await tryWithin(STOP_STEP_MS, Promise.all([capture.close(), stopped]));
  });

  await recover(tilde, joined.contested);
  followers.start();
  const call = { caller: 'serve', signal: jobs.signal, progress() {} };
  for (const name of settings.projects) {
    if (findProject(journal, name)?.stage !== 'ready')
      await asAdmin(operations.invoke)('project.create', { name }, call);
  }
  startUpkeep(tilde);
  started.resolve(tilde);
  const owned = stack.move();
  return {
    tilde,
    invoke: operations.invoke,
    problem: async () =>
      (await proxyProblem(tilde)) ?? (capture.problem() === null ? null : 'Capture has stopped. See `tilde status`.'),
    [Symbol.asyncDispose]: () => owned.disposeAsync(),
  };
}
