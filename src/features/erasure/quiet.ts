// Finds a moment at which nothing is at work in a project, or makes one.
import { setTimeout as sleep } from 'node:timers/promises';
import { copiesOf } from '../../copies/copy.ts';
import { pastLock } from '../../copies/locks.ts';
import type { Parts } from '../../copies/parts.ts';
import { branchById } from '../../history/branches.ts';
import { openChanges } from '../../history/changes.ts';
import { projectById } from '../../history/projects.ts';
import { unendedOnlineChanges } from '../../history/records/online-changes.ts';
import { followersOf } from '../../history/sources.ts';
import { HeldCopies, liveIn } from './copies.ts';

/** How long running work gets to end. New operations wait a little longer, for the deletes and the commit. */
const DRAIN_MS = 2000;
const HOLD_BACK_MS = 3000;
const LOOK_MS = 5;
/** After work that did not end in that time, operations are left alone for at least so long. */
const REST_MS = 5000;

export const isChanging = ({ journal }: Parts, isOn: (branch: number) => boolean): boolean =>
  [...openChanges(journal), ...unendedOnlineChanges(journal)].some(({ branch }) => isOn(branch));

/** `own` are the branches whose locks the caller holds. */
export function isBusy(parts: Parts, project: number, own = new Set<number>()): boolean {
  const { journal, history, locks } = parts;
  if (history.readers.any(project) || history.roots.any(project)) return true;
  if (isChanging(parts, (branch) => branchById(journal, branch).project === project)) return true;
  if (projectById(journal, project).stage === 'creating') return true;
  return liveIn(parts, project).some(({ branch }) => !own.has(branch) && locks.branch.isHeld(branch));
}

function isQuiet(parts: Parts, project: number): boolean {
  using copies = isBusy(parts, project) ? undefined : HeldCopies.tryTaking(parts, project);
  return copies !== undefined;
}

/**
 * Short pieces of work can overlap for ever. So, until `held` is disposed of, this holds back new operations and pauses
 * the projects that follow this one. Returns whether the work that was running has ended.
 */
export async function quieten(parts: Parts, project: number, held: DisposableStack): Promise<boolean> {
  const { journal, history, followers, jobs } = parts;
  held.use(history.roots.holdBack(project, HOLD_BACK_MS));
  for (const follower of followersOf(journal, project)) held.use(await followers.pause(follower.project));
  for (const end = performance.now() + DRAIN_MS; !isQuiet(parts, project); ) {
    if (performance.now() > end) return false;
    await sleep(LOOK_MS, undefined, { signal: jobs.signal });
  }
  return true;
}

/** Waits for those who are at work in a project now, and holds nobody up. It never fails. */
export async function outlastWork({ journal, history, locks, jobs }: Parts, project: number, deadline: number) {
  const wait = (ms: number) => sleep(Math.max(ms, 0), undefined, { signal: jobs.signal, ref: false });
  const ended = async () => {
    await Promise.all([history.roots.outlast(project, () => true), history.readers.outlast(project), wait(REST_MS)]);
    (await locks.spares.acquire(project))[Symbol.dispose]();
    for (const copy of copiesOf(journal, project)) {
      const lock = copy.role === 'past' ? locks.past.acquire(pastLock(copy)) : locks.branch.acquire(copy.branch ?? 0);
      (await lock)[Symbol.dispose]();
    }
  };
  await Promise.race([ended(), wait(deadline - performance.now())]).catch(() => {});
}
