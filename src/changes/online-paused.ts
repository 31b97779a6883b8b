// Keeps a paused change true: what it counts as done must still be there when it goes on.
import { TildeError } from '../base/errors.ts';
import { branchById } from '../history/branches.ts';
import type { Journal } from '../history/journal/journal.ts';
import { descendsFrom, lineage } from '../history/lineage.ts';
import { headOf } from '../history/positions.ts';
import {
  giveUpOnline,
  type OnlineChange,
  pausedAbove,
  pausedChange,
  removeOnlineChange,
} from '../history/records/online-changes.ts';
import { setAppliedThrough } from '../history/records/plans.ts';

/** Refuses a change that takes these collections, or all, back to before the end of a paused one. */
export function checkNotPaused(
  journal: Journal,
  branch: number,
  lsn: number,
  collections?: (number | undefined)[],
): void {
  for (const { operation, identities } of pausedAbove(journal, branch, lsn)) {
    // A collection that it created has no identity on record, so it could be any.
    const own = JSON.parse(identities) as (number | null)[];
    if (collections && !own.some((id) => id === null || collections.includes(id))) continue;
    throw new TildeError(
      'IN_USE',
      `Operation ${operation} is paused part of the way, and this could take back some of what it counts as done.`,
      `First finish it, or run \`tilde op undo ${operation}\` or \`tilde op abandon ${operation}\`.`,
    );
  }
}

/** The paused change that applying this plan, or reversing this operation, goes on from. The branch's lock is held. */
export function toContinue(journal: Journal, of: { plan?: number; undoes?: number }): OnlineChange | undefined {
  const paused = pausedChange(journal, of);
  if (!paused) return undefined;
  const { operation, branch, plan, startLsn, endLsn } = paused;
  const undoing = pausedChange(journal, { undoes: operation });
  if (undoing) {
    const message = `Operation ${operation} did a part of this, and operation ${undoing.operation} has undone a part of that.`;
    throw new TildeError('CONFLICT', message, `First finish the undo: tilde op undo ${operation}`);
  }
  const head = headOf(branchById(journal, branch));
  if (descendsFrom(journal, head, { branch, lsn: endLsn })) return paused;
  // A reset has taken it off the branch: all of it, or else an unknown part.
  const isPartLeft = [...lineage(journal, head)].some(
    (leg) => leg.branch === branch && Math.max(leg.after, startLsn) < Math.min(leg.upTo, endLsn),
  );
  journal.transaction(() => {
    if (isPartLeft) return giveUpOnline(journal, paused);
    removeOnlineChange(journal, operation);
    if (plan !== null) setAppliedThrough(journal, plan, 0);
  });
  if (!isPartLeft) return undefined;
  const message = `A reset has taken off a part of what operation ${operation} did, so nothing can go on from there.`;
  throw new TildeError('STALE', message, `Reset to LSN ${startLsn}, which is before all of it, and start again.`);
}
