// Shares out entries among the claims that could each have made them. A claim's own entries are always among its
// candidates, and it has at least `count`. So where some claims have together just as many candidates as they count,
// none of those is anybody else's, whoever else was writing.
import { Vouch } from '../../src/history/authors/command.ts';
import { countOf, eachRun, meets, type Runs, unionOf, without } from '../../src/history/authors/lsn-runs.ts';

export interface Share {
  user: string | null;
  app: string | null;
  count: number;
  candidates: Runs;
  /** Set once the counts have added up. The candidates that are not among these are shared. */
  own?: Runs;
  vouches?: number;
}

/** The LSNs that are in more than one set. */
function overlapOf(sets: Runs[]): Runs {
  const twice: Runs[] = [];
  let reach = 0;
  for (const [first, last] of sets.flatMap((runs) => [...eachRun(runs)]).sort((a, b) => a[0] - b[0])) {
    if (first <= reach) twice.push([first, Math.min(last, reach)]);
    reach = Math.max(reach, last);
  }
  return unionOf(twice);
}

/** Returns the entries that the group has accounted for. */
function settle(group: Share[]): Runs {
  const sets = group.map(({ candidates }) => candidates);
  const all = group.length > 1 ? unionOf(sets) : sets[0]!;
  if (countOf(all) !== group.reduce((sum, { count }) => sum + count, 0)) return [];
  const shared = group.length > 1 ? overlapOf(sets) : [];
  const agree = (name: 'user' | 'app') => (group.every((each) => each[name] === group[0]?.[name]) ? Vouch[name] : 0);
  const vouches = agree('user') | agree('app');
  for (const share of group) Object.assign(share, { own: without(share.candidates, shared), vouches });
  return all;
}

/** Shares whose candidates lie among each other. */
export function groupsOf<Each extends Share>(shares: Each[]): Each[][] {
  const groups: Each[][] = [];
  let reach = 0;
  for (const share of shares.toSorted((a, b) => (a.candidates[0] ?? 0) - (b.candidates[0] ?? 0))) {
    if ((share.candidates[0] ?? Infinity) > reach) groups.push([]);
    groups.at(-1)?.push(share);
    reach = Math.max(reach, share.candidates.at(-1) ?? 0);
  }
  return groups;
}

/** Settling one claim can settle its neighbour, and so on. Past this, the rest wait for the next call. */
const MAX_PASSES = 16;

/** `taken` are entries that others have proved to be theirs. Returns those that these have accounted for. */
export function shareOut(shares: Share[], taken: Runs): Runs {
  const accounted: Runs[] = [];
  for (let [pass, gone] = [0, taken]; ; pass++) {
    const open = shares.filter(({ own }) => !own);
    for (const share of open) {
      const { candidates } = share;
      if (meets(gone, candidates[0] ?? 0, candidates.at(-1) ?? 0)) share.candidates = without(candidates, gone);
    }
    if (pass === MAX_PASSES) break;
    const counting = open.filter(({ count, candidates }) => count > 0 && countOf(candidates) >= count);
    gone = unionOf(counting.map((share) => settle([share])));
    if (gone.length === 0) gone = unionOf(groupsOf(counting).map(settle));
    if (gone.length === 0) break;
    accounted.push(gone);
  }
  return unionOf(accounted);
}
