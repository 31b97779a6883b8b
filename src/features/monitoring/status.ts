// How the server and its branches are doing. It must answer during an outage, so no wait here is unbounded then.

import { tryWithin, within } from '../../base/async/within.ts';
import { shownName } from '../../base/catalog/collection.ts';
import { capturedCopies, capturedCopy } from '../../copies/copy.ts';
import { quarantineError } from '../../copies/lifecycle.ts';
import type { Parts } from '../../copies/parts.ts';
import { type Branch, branchById, countBranches, findBranchById, MAIN, reload } from '../../history/branches.ts';
import { withheldOn } from '../../history/changes.ts';
import { gapsOf, openGaps } from '../../history/gaps.ts';
import { damagedBranch, headProblem } from '../../history/gc/health.ts';
import { descendsFrom, discardedRanges } from '../../history/lineage.ts';
import { headOf } from '../../history/positions.ts';
import { projectsInSight } from '../../history/projects.ts';
import { pausedChanges } from '../../history/records/online-changes.ts';
import { isInSight } from '../../history/sight.ts';
import { allFollowing, followingOn, takesWriteBack } from '../../history/sources.ts';
import { caughtUp } from '../branches/locate.ts';
import type { Tilde } from '../tilde.ts';

const PATIENCE_MS = 3000;
const UNREACHABLE = 'MongoDB has no primary that Tilde can reach.';

type Watched = Pick<Parts, 'journal' | 'capture' | 'upstream'>;

const verdictOn = (problem: string | null): 'ok' | 'degraded' => (problem === null ? 'ok' : 'degraded');

/** The proxy has connections of its own, so it can be cut off while capture and operations work. */
export const proxyProblem = async ({ proxy }: Pick<Parts, 'proxy'>): Promise<string | null> =>
  (await proxy.reachesPrimary())
    ? null
    : "The proxy reaches no primary, so clients' commands fail. See the server's log.";

function healthOf({ journal, capture, upstream }: Watched, branch: number) {
  const [gap] = openGaps(journal, branch);
  const copy = capturedCopy(journal, branch);
  const quarantine = copy?.problem ? quarantineError(journal, copy) : undefined;
  const failing = copy
    ? ((quarantine && `${quarantine.message} ${quarantine.hint}`) ??
      capture.problem(branch) ??
      (upstream.isReachable ? null : UNREACHABLE))
    : null;
  const withheld = withheldOn(journal, branch);
  const problem =
    headProblem(journal, branchById(journal, branch)) ??
    failing ??
    (withheld && `${withheld.message} ${withheld.hint}`) ??
    (gap ? `A rescan is under way, since ${gap.reason}.` : null);
  return { capture: verdictOn(problem), problem };
}

/** Waits for something until `giveUp` says otherwise, which is asked at intervals. */
async function waitUnless(wait: Promise<unknown>, giveUp: () => boolean): Promise<void> {
  const done = wait.then(
    () => true,
    () => true,
  );
  while (!(await within(PATIENCE_MS, done))) if (giveUp()) return;
}

const isStopped = ({ capture, upstream }: Watched): boolean => capture.problem() !== null || !upstream.isReachable;

/** Waits for capture to catch up, unless it has stopped. Callers must answer in an outage too. */
export const barrierIfRunning = (parts: Watched): Promise<void> =>
  waitUnless(parts.capture.barrier(), () => isStopped(parts));

/** The online changes of which a part stands, on one branch or on all in sight. A reset may have taken one off. */
function pausedOn({ journal }: Watched, only?: number) {
  return pausedChanges(journal).flatMap(({ operation, plan, undoes, done, branch: id, endLsn }) => {
    const branch = id === (only ?? id) ? findBranchById(journal, id) : undefined;
    if (!branch || !isInSight(branch.project) || !descendsFrom(journal, headOf(branch), { branch: id, lsn: endLsn }))
      return [];
    return { alias: branch.alias, operation, plan, undoes, documents: done, writeBack: takesWriteBack(journal, id) };
  });
}

/** For a read that is of use also where it lacks the last writes. */
export const briefBarrier = async (parts: Watched): Promise<void> =>
  isStopped(parts) ? undefined : await tryWithin(PATIENCE_MS, parts.capture.barrier());

export async function statusOfBranch(parts: Watched & Pick<Parts, 'history' | 'proxy' | 'followers'>, named: Branch) {
  const { journal } = parts;
  if (capturedCopy(journal, named.id)) await barrierIfRunning(parts);
  const sourceHealth = () => (followingOn(journal, named.id) && parts.followers.health(named.project)) ?? null;
  // This waits for a short rescan, or a source's last writes. A long wait is reported as a problem.
  if (openGaps(journal, named.id).length > 0 || sourceHealth()) await tryWithin(PATIENCE_MS, caughtUp(parts, named));
  const cutOff = await proxyProblem(parts);
  const branch = reload(journal, named);
  const following = sourceHealth();
  const problem = following?.problem ?? healthOf(parts, branch.id).problem;
  return {
    branch,
    capture: verdictOn(problem),
    problem: problem ?? cutOff,
    following,
    gaps: gapsOf(journal, branch.id).map(({ name, fromLsn: from, toLsn: to, reason }) => ({
      collection: name && shownName(name),
      from,
      to,
      reason,
    })),
    discarded: discardedRanges(journal, headOf(branch)),
    floor: branch.floor,
    paused: pausedOn(parts, branch.id),
  };
}

export const sourcesOf = ({ journal, followers }: Pick<Parts, 'journal' | 'followers'>) =>
  allFollowing(journal).flatMap(({ project, name }) => {
    const health = followers.health(project);
    return health && isInSight(project) ? { project: name, ...health } : [];
  });

export async function statusOfServer(parts: Watched & Pick<Tilde, 'owners' | 'proxy' | 'followers'>) {
  const { journal, capture, owners } = parts;
  await barrierIfRunning(parts);
  if (!isStopped(parts)) await waitUnless(owners.findUnowned('start'), () => isStopped(parts));
  const cutOff = await proxyProblem(parts);
  const live = capturedCopies(journal)
    .filter(({ project }) => isInSight(project))
    .map(({ branch, database }) => {
      const { alias, head } = branchById(journal, branch);
      return { alias, head, database, capture: healthOf(parts, branch).capture };
    });
  const sources = sourcesOf(parts);
  const [behind] = sources.flatMap((each) => (each.problem ? { alias: `${each.project}~${MAIN}` } : []));
  const degraded = live.find((each) => each.capture === 'degraded') ?? damagedBranch(journal) ?? behind;
  const problem =
    capture.problem() ??
    (parts.upstream.isReachable ? null : UNREACHABLE) ??
    (degraded ? `${degraded.alias} is degraded. See: tilde status ${degraded.alias}` : null);
  return {
    capture: verdictOn(problem),
    proxy: verdictOn(cutOff),
    problem: problem ?? cutOff,
    lagSeconds: capture.lagSeconds(),
    projects: projectsInSight(journal).length,
    branches: countBranches(journal),
    live,
    sources,
    paused: pausedOn(parts),
    unowned: isInSight(null) ? owners.unowned : [],
  };
}
