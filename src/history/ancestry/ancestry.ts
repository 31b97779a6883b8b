// Merges add edges to the tree of positions. This finds where two sides last agreed.
import { breathe } from '../../base/async/breathe.ts';
import type { Journal } from '../journal/journal.ts';
import { descendsFrom, lineage, type Position } from '../lineage.ts';
import type { MetaEntry } from '../meta-entries.ts';
import { Descent, firstBits, runOf, type Starts } from './descent.ts';

/** A merge whose source has been forgotten has a null `source`. */
export type MergeEntry = Pick<MetaEntry, 'branch' | 'lsn' | 'op' | 'actor' | 'detail' | 'source' | 'part'> & {
  target: number;
};

const mergeEntries = (journal: Journal, branch: number, after: number, upTo: number): MergeEntry[] =>
  journal.all<MergeEntry>(
    `SELECT branch, lsn, op, actor, detail, source, target, part FROM marks INDEXED BY marks_op
     WHERE branch = ? AND op IN ('merge', 'unmerge') AND lsn > ? AND lsn <= ?`,
    ...[branch, after, upTo],
  );

/** The run that holds an entry. */
export function runAt(journal: Journal, position: Position): string {
  const [leg] = lineage(journal, position);
  return leg ? runOf(leg) : '';
}

/**
 * The shared ancestors from which no other shared one descends, oldest first. Several, where both took in the other. A
 * side is all that its positions include. The search ends where the sides' pasts become one.
 */
export function mergeBases(journal: Journal, ours: Position[], theirs: Position[]): Position[] {
  const descent = new Descent(journal);
  const starts = [...ours, ...theirs];
  for (const [index, position] of starts.entries()) descent.enter(position, 1n << BigInt(index));
  const [ourBits, sideBits] = [firstBits(ours.length), firstBits(starts.length)];
  const bases: Position[] = [];
  for (const { position, run } of descent.visits()) {
    // Each base is a start too, so that what it descends from is passed over.
    if (run.reached & ourBits && run.reached & ~ourBits && run.reached <= sideBits) {
      run.reached |= 1n << BigInt(starts.length + bases.length);
      bases.unshift(position);
    }
    const all = firstBits(starts.length + bases.length);
    if (run.reached === all && descent.isAgreed(all)) break;
  }
  return bases;
}

/** Whether a position, as its holder names it, leads to any of some others, by their lineage or by whole merges. */
export const includes = (journal: Journal, positions: Position[], position: Position): boolean =>
  position.lsn === 0 || mergeBases(journal, positions, [position]).some(({ lsn }) => lsn === position.lsn);

/** The merges on the way to a position that have not been cancelled there. */
export function activeMerges(journal: Journal, position: Position): MergeEntry[] {
  const metaEntries = [...lineage(journal, position)].flatMap((leg) =>
    mergeEntries(journal, leg.branch, leg.after, leg.upTo),
  );
  const cancelled = new Set(metaEntries.flatMap(({ op, target }) => (op === 'unmerge' ? [target] : [])));
  return metaEntries.filter(({ op, lsn }) => op === 'merge' && !cancelled.has(lsn));
}

/** A position that one side of a future merge can include, and who would have it. */
export interface View extends Position {
  taker: string;
  /** Such views of one taker count as one, since no side has one of them without the earlier ones. */
  isJoint?: boolean;
}

/**
 * Every position that can be a merge base of sides that are made of these views. A base is the last entry that one side
 * includes of a run, where the other includes as much or more. But if both have it through the same run, that run holds
 * a later entry which they share. So it takes two views that came by it in different ways.
 */
export async function possibleBases(journal: Journal, views: View[]): Promise<Position[]> {
  const descent = new Descent(journal);
  const joint = new Map<string, Starts>();
  // In this order each joins the end of the queue.
  for (const [index, view] of views.toSorted((a, b) => a.lsn - b.lsn).entries()) {
    const start = (view.isJoint && joint.get(view.taker)) || 1n << BigInt(views.length - 1 - index);
    if (view.isJoint) joint.set(view.taker, start);
    descent.enter(view, start, view.taker);
    await breathe();
  }
  const bases: Position[] = [];
  for (const { position, run, above } of descent.visits()) {
    if (run.reached !== above && run.ways.values().some((way) => way !== run.reached)) bases.push(position);
    await breathe();
  }
  return bases;
}

/** Whether a merge of a branch that is gone leads to nothing else that the merge's own lineage lacks. */
export function leadsNowhere(journal: Journal, merge: Position, source: Position): boolean {
  const isKnown = (position: Position) => descendsFrom(journal, merge, position);
  for (const { branch, after, upTo } of lineage(journal, source)) {
    const isGone = journal.get('SELECT 1 FROM branches WHERE id = ? AND deleted = 2', branch);
    if (!isGone) return isKnown({ branch, lsn: upTo });
    for (const { op, source: other, target } of mergeEntries(journal, branch, after, upTo)) {
      // It may have cancelled a merge that it inherited.
      if (op === 'unmerge' && target <= after) return false;
      if (op === 'merge' && other !== null && !isKnown({ branch: other, lsn: target })) return false;
    }
  }
  return true;
}
