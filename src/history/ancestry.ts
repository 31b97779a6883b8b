// Merges add edges to the tree of positions. This finds what a position has taken in, and where two last agreed.
import { breathe } from '../base/async/breathe.ts';
import type { Journal } from './journal/journal.ts';
import { descendsFrom, type Leg, lineage, type Position } from './lineage.ts';
import type { MetaEntry } from './meta-entries.ts';

/** All that a position descends from: for each unbroken run of a branch's entries, the last one that it includes. */
export type Ancestry = Map<string, Position>;

/** A merge whose source has been forgotten has a null `source`. */
export type MergeEntry = Pick<MetaEntry, 'lsn' | 'op' | 'actor' | 'detail' | 'source'> & { target: number };

const runOf = ({ branch, after }: Leg): string => `${branch}:${after}`;

const mergeEntries = (journal: Journal, branch: number, after: number, upTo: number): MergeEntry[] =>
  journal.all<MergeEntry>(
    `SELECT lsn, op, actor, detail, source, target FROM marks INDEXED BY marks_op
     WHERE branch = ? AND op IN ('merge', 'unmerge') AND lsn > ? AND lsn <= ?`,
    ...[branch, after, upTo],
  );

/** The run that holds an entry. */
export function runAt(journal: Journal, position: Position): string {
  const [leg] = lineage(journal, position);
  return leg ? runOf(leg) : '';
}

/** Is told of each edge: a run's entries up to `leg.upTo` are taken in by another run, or by the starting position. */
type OnEdge = (leg: Leg, taker: string | undefined) => void;

export function ancestryOf(journal: Journal, position: Position, onEdge?: OnEdge): Ancestry {
  const ancestry: Ancestry = new Map();
  const cancelled = new Set<number>();
  // Newest first, so that a merge's cancellation is always met before the merge.
  const pending: { entry: MergeEntry; run: string }[] = [];
  const take = (from: Position, firstTaker?: string) => {
    const found = pending.length;
    let taker = firstTaker;
    for (const leg of lineage(journal, from)) {
      const run = runOf(leg);
      const known = ancestry.get(run)?.lsn;
      onEdge?.(leg, taker);
      if (known === undefined || known < leg.upTo) {
        ancestry.set(run, { branch: leg.branch, lsn: leg.upTo });
        for (const entry of mergeEntries(journal, leg.branch, known ?? leg.after, leg.upTo))
          pending.push({ entry, run });
      }
      if (known !== undefined) break;
      taker = run;
    }
    if (pending.length > found) pending.sort((a, b) => a.entry.lsn - b.entry.lsn);
  };
  take(position);
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { op, lsn, source, target } = next.entry;
    if (op === 'unmerge') cancelled.add(target);
    else if (source !== null && !cancelled.has(lsn)) take({ branch: source, lsn: target }, next.run);
  }
  return ancestry;
}

export function union(ancestries: Ancestry[]): Ancestry {
  const all: Ancestry = new Map();
  for (const [run, position] of ancestries.flatMap((ancestry) => [...ancestry])) {
    if (position.lsn > (all.get(run)?.lsn ?? -1)) all.set(run, position);
  }
  return all;
}

/** The shared ancestors from which no other shared one descends, oldest first. Several, where both took in the other. */
export function mergeBases(journal: Journal, a: Ancestry, b: Ancestry): Position[] {
  let shared = [...a].flatMap(([run, ours]) => {
    const theirs = b.get(run);
    return theirs ? [{ run, position: theirs.lsn < ours.lsn ? theirs : ours }] : [];
  });
  const bases: Position[] = [];
  shared.sort((x, y) => x.position.lsn - y.position.lsn);
  for (let newest = shared.pop(); newest; newest = shared.pop()) {
    bases.unshift(newest.position);
    if (shared.length === 0) break;
    const below = ancestryOf(journal, newest.position);
    shared = shared.filter(({ run, position }) => position.lsn > (below.get(run)?.lsn ?? -1));
  }
  return bases;
}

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
}

/**
 * Every position that can be a merge base of sides that are made of these views. A base is the last entry that one side
 * includes of a run, where the other includes as much or more. But if both have it through the same run, that run holds
 * a later entry which they share. So it takes two views that came by it in different ways.
 */
export async function possibleBases(journal: Journal, views: View[]): Promise<Position[]> {
  // For each run and view: how far each taker reaches into the run.
  const runs = new Map<string, { branch: number; reaches: Map<View, Map<string, number>> }>();
  for (const view of views) {
    ancestryOf(journal, view, (leg, taker = view.taker) => {
      const run = runs.get(runOf(leg)) ?? { branch: leg.branch, reaches: new Map<View, Map<string, number>>() };
      const reach = run.reaches.get(view) ?? new Map<string, number>();
      reach.set(taker, Math.max(reach.get(taker) ?? 0, leg.upTo));
      run.reaches.set(view, reach);
      runs.set(runOf(leg), run);
    });
    await breathe();
  }
  const bases: Position[] = [];
  for (const { branch, reaches } of runs.values()) {
    const ends = new Set(reaches.values().map((reach) => reach.values().reduce((a, b) => Math.max(a, b))));
    for (const lsn of ends) {
      if (isReachedInSeveralWays(reaches.values(), lsn)) bases.push({ branch, lsn });
      await breathe();
    }
  }
  return bases;
}

function isReachedInSeveralWays(reaches: Iterable<Map<string, number>>, lsn: number): boolean {
  let first: string | undefined;
  for (const reach of reaches) {
    const takers = [...reach.keys()].filter((taker) => (reach.get(taker) ?? 0) >= lsn);
    if (takers.length === 0) continue;
    const way = takers.sort().join();
    first ??= way;
    if (way !== first) return true;
  }
  return false;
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
