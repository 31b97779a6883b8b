// Merges add edges to the tree of positions. This finds what a position has taken in, and where two last agreed.
import type { Journal } from '../journal/journal.ts';
import { type Leg, lineage, type Position } from './lineage.ts';
import type { Mark } from './marks.ts';

/** All that a position descends from: for each unbroken run of a branch's entries, the last one that it includes. */
export type Ancestry = Map<string, Position>;

export type MergeMark = Pick<Mark, 'lsn' | 'op' | 'actor' | 'detail'> & { source: number; target: number };

const runOf = ({ branch, after }: Leg): string => `${branch}:${after}`;

const mergeMarks = (journal: Journal, branch: number, after: number, upTo: number): MergeMark[] =>
  journal.all<MergeMark>(
    `SELECT lsn, op, actor, detail, source, target FROM marks INDEXED BY marks_op
     WHERE branch = ? AND op IN ('merge', 'unmerge') AND lsn > ? AND lsn <= ?`,
    ...[branch, after, upTo],
  );

export function ancestryOf(journal: Journal, position: Position): Ancestry {
  const ancestry: Ancestry = new Map();
  const cancelled = new Set<number>();
  // Newest first, so that a merge's cancellation is always met before the merge.
  const pending: MergeMark[] = [];
  const take = (from: Position) => {
    const found = pending.length;
    for (const leg of lineage(journal, from)) {
      const known = ancestry.get(runOf(leg))?.lsn;
      if (known === undefined || known < leg.upTo) {
        ancestry.set(runOf(leg), { branch: leg.branch, lsn: leg.upTo });
        for (const mark of mergeMarks(journal, leg.branch, known ?? leg.after, leg.upTo)) pending.push(mark);
      }
      if (known !== undefined) break;
    }
    if (pending.length > found) pending.sort((a, b) => a.lsn - b.lsn);
  };
  take(position);
  for (let mark = pending.pop(); mark; mark = pending.pop()) {
    if (mark.op === 'unmerge') cancelled.add(mark.target);
    else if (!cancelled.has(mark.lsn)) take({ branch: mark.source, lsn: mark.target });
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
    const below = ancestryOf(journal, newest.position);
    shared = shared.filter(({ run, position }) => position.lsn > (below.get(run)?.lsn ?? -1));
  }
  return bases;
}

/** The merges on the way to a position that have not been cancelled there. */
export function activeMerges(journal: Journal, position: Position): MergeMark[] {
  const marks = [...lineage(journal, position)].flatMap((leg) => mergeMarks(journal, leg.branch, leg.after, leg.upTo));
  const cancelled = new Set(marks.flatMap(({ op, target }) => (op === 'unmerge' ? [target] : [])));
  return marks.filter(({ op, lsn }) => op === 'merge' && !cancelled.has(lsn));
}

/**
 * Every position that can be a merge base of two groups' members. A base is always the last entry that one side includes
 * of a run, where the other side includes as much or more.
 */
export function possibleBases(journal: Journal, groups: Position[][]): Position[] {
  const runs = new Map<string, { branch: number; takers: Map<number, number | 'several'> }>();
  for (const [group, positions] of groups.entries()) {
    for (const [run, { branch, lsn }] of positions.flatMap((position) => [...ancestryOf(journal, position)])) {
      const { takers } = runs.get(run) ?? { takers: new Map<number, number | 'several'>() };
      runs.set(run, { branch, takers });
      takers.set(lsn, (takers.get(lsn) ?? group) === group ? group : 'several');
    }
  }
  return [...runs.values()].flatMap(({ branch, takers }) => {
    const ends = [...takers].sort(([a], [b]) => b - a);
    const first = ends.findIndex(([, taker]) => taker === 'several' || taker !== ends[0]?.[1]);
    return first < 0 ? [] : ends.slice(first).map(([lsn]) => ({ branch, lsn }));
  });
}
