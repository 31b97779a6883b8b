// A set of LSNs as ascending runs: the first and the last of each, in one flat list.
export type Runs = number[];

/** It must lie above all that are there. */
export function addRun(runs: Runs, first: number, last = first): Runs {
  if (runs.at(-1) === first - 1) runs[runs.length - 1] = last;
  else runs.push(first, last);
  return runs;
}

export function* eachRun(runs: Runs): Generator<[first: number, last: number]> {
  for (let at = 0; at < runs.length; at += 2) yield [runs[at]!, runs[at + 1]!];
}

export function countOf(runs: Runs): number {
  let count = 0;
  for (let at = 0; at < runs.length; at += 2) count += runs[at + 1]! - runs[at]! + 1;
  return count;
}

/** Where the first run that ends at or above an LSN begins in the list. */
function firstReaching(runs: Runs, lsn: number): number {
  let [low, high] = [0, runs.length / 2];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (runs[2 * middle + 1]! < lsn) low = middle + 1;
    else high = middle;
  }
  return 2 * low;
}

export const meets = (runs: Runs, first: number, last = first): boolean =>
  (runs[firstReaching(runs, first)] ?? Infinity) <= last;

export function within(runs: Runs, first: number, last: number): Runs {
  const inside: Runs = [];
  for (
    let at = firstReaching(runs, first);
    first <= last && (runs[at] ?? Infinity) <= last && at < runs.length;
    at += 2
  )
    inside.push(Math.max(runs[at]!, first), Math.min(runs[at + 1]!, last));
  return inside;
}

export function without(runs: Runs, others: Runs): Runs {
  const left: Runs = [];
  for (const [first, last] of eachRun(runs)) {
    let next = first;
    for (const [from, to] of eachRun(within(others, first, last))) {
      if (from > next) left.push(next, from - 1);
      next = to + 1;
    }
    if (next <= last) left.push(next, last);
  }
  return left;
}

export function unionOf(sets: Runs[]): Runs {
  const count = sets.reduce((sum, { length }) => sum + length / 2, 0);
  const [firsts, lasts] = [new Float64Array(count), new Float64Array(count)];
  let filled = 0;
  for (const runs of sets) {
    for (let at = 0; at < runs.length; at += 2, filled++) {
      firsts[filled] = runs[at]!;
      lasts[filled] = runs[at + 1]!;
    }
  }
  // Which end belongs to which beginning does not change what they cover.
  firsts.sort();
  lasts.sort();
  const union: Runs = [];
  for (let at = 0; at < count; at++) {
    if (at > 0 && firsts[at]! <= lasts[at - 1]! + 1) union[union.length - 1] = lasts[at]!;
    else union.push(firsts[at]!, lasts[at]!);
  }
  return union;
}
