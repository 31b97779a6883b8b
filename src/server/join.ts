// Makes sure that this state directory may serve the upstream, and takes the installation over.

import { hostname } from 'node:os';
import type { Logger } from 'pino';
import { tryWithin } from '../base/async/within.ts';
import type { Settings } from '../base/settings.ts';
import type { Parts } from '../copies/parts.ts';
import type { History } from '../history/history.ts';
import { findProject } from '../history/projects.ts';
import type { Upstream } from '../upstream/connection.ts';
import { checkAlone, installationId, readMarker } from '../upstream/installation.ts';
import { type Lease, soleTenure } from '../upstream/lease/lease.ts';
import { checkShowsPatches } from '../upstream/patches.ts';
import { checkPrivileges } from '../upstream/privileges.ts';
import type { Tenure } from '../upstream/tenure.ts';
import { checkMaps, onceUp, reachUpstream } from './reach-upstream.ts';
import { clearTable } from './routers/stored-table.ts';
import { takeSoleLease } from './sole-lease.ts';
import { lastEpoch, type TakenOver, takeOver, vetDirectory } from './take-over.ts';

/** A lease that cannot be released runs out. */
const RELEASE_MS = 1000;

/** Returns whether it demands a login. */
async function checkUpstream(settings: Settings, upstream: Upstream): Promise<boolean> {
  const authenticated = await reachUpstream(settings, upstream);
  if (authenticated) await checkPrivileges(upstream);
  await checkShowsPatches(upstream);
  return authenticated;
}

/** Refuses a deployment that this Tilde cannot serve. It needs no journal, and changes nothing. */
export const vetUpstream = (settings: Settings, upstream: Upstream, log: Logger) =>
  onceUp(upstream, log, () => checkUpstream(settings, upstream));

/** Two servers with one home cannot both run, since each would need the lock of its state directory. */
export const homeOf = ({ stateDir }: Pick<Settings, 'stateDir'>): string => `${hostname()}:${stateDir}`;

export interface Joined extends TakenOver {
  authenticated: boolean;
  tenure: Tenure;
  /** A single server's lease. Disposing of it gives it up. */
  sole: (AsyncDisposable & { lease: Lease }) | undefined;
}

/** What a cluster's server has by the time it leads. The tenure must work already, since each write waits for it. */
export type Elected = Pick<Joined, 'tenure' | 'authenticated'>;

export async function joinUpstream(
  settings: Settings,
  history: History,
  upstream: Upstream,
  log: Logger,
  hook?: Parts['hook'],
  elected?: Elected,
): Promise<Joined> {
  const { journal } = history;
  const id = installationId(journal);
  const home = homeOf(settings);
  const authenticated = await onceUp(upstream, log, async () => {
    // A standby has made the checks at its start, so that a takeover need not.
    if (elected) return await upstream.describe().then(() => elected.authenticated);
    const needsLogin = await checkUpstream(settings, upstream);
    await checkMaps(settings, upstream, (project, database) => findProject(journal, project)?.adopted === database);
    const marker = await readMarker(upstream, id);
    if (marker) await checkAlone(upstream, marker, home);
    return needsLogin;
  });

  await using stack = new AsyncDisposableStack();
  let lease: Lease | undefined;
  let tenure = elected?.tenure;
  if (!tenure) {
    // Writes that wait for the lease keep their connections, so its renewals have others.
    const own = stack.use(upstream.another());
    const vet = async () => Math.max(lastEpoch(journal), (await vetDirectory(journal, upstream, id))?.epoch ?? 0);
    lease = stack.adopt(await onceUp(upstream, log, () => takeSoleLease(own, id, home, vet)), async (taken) => {
      if (own.isReachable) await tryWithin(RELEASE_MS, taken.release());
      taken.abandon();
    });
    tenure = soleTenure(lease);
  }
  upstream.tenure = tenure;
  upstream.installation = id;
  const parts = { history, upstream, installation: id, home, log, hook, isCut: !lease };
  const taken = await onceUp(upstream, log, () => takeOver(parts));
  // This journal is about to leave behind the replica and the routes of the cluster that it was in.
  if (lease?.mark !== undefined) {
    await onceUp(upstream, log, () => clearTable(upstream, id, upstream.epoch));
    await lease.confirm(null);
  }
  return { ...taken, authenticated, tenure, sole: lease && Object.assign(stack.move(), { lease }) };
}
