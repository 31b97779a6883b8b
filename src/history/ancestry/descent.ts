// Walks the graph of positions from many starts at once, newest entry first. Each edge leads to a lower LSN, so a
// position is visited once, when all that reaches it is known. A merge's cancellation is met before the merge.
import type { Journal } from '../journal/journal.ts';
import { type Leg, lineage, type Position } from '../lineage.ts';
import type { MetaEntry } from '../meta-entries.ts';

/** A set of starts, as one bit for each. */
export type Starts = bigint;

export const firstBits = (count: number): Starts => (1n << BigInt(count)) - 1n;

/** An unbroken run of a branch's entries. */
export interface Run {
  name: string;
  /** The starts that include it up to the position that is being visited. */
  reached: Starts;
  /** The same, by the run or the start that they came from. */
  ways: Map<string, Starts>;
  /** Where its first entry leads. */
  below: Leg | undefined;
}

export interface Visit {
  position: Position;
  run: Run;
  /** The starts that include the run further than this. */
  above: Starts;
}

interface Stop {
  leg: Leg;
  /** Those that came down the run itself have no name. */
  arrivals: { from: string | undefined; starts: Starts }[];
}

export const runOf = ({ branch, after }: Leg): string => `${branch}:${after}`;

const newest = (op: string) =>
  `SELECT max(lsn) AS lsn FROM marks INDEXED BY marks_op WHERE branch = @branch AND op = '${op}' AND lsn <= @upTo`;
const LAST_MERGE_ENTRY = `SELECT lsn, op, source, target, part FROM marks WHERE branch = @branch AND lsn > @after
  AND lsn = (SELECT max(lsn) FROM (${newest('merge')} UNION ALL ${newest('unmerge')}))`;

/** Gets each partial merge, with the starts that hold it and those that include its entry. */
type OnPart = (merge: { entry: Position; to: Position; part: string }, taking: Starts, reached: Starts) => void;

export class Descent {
  readonly #journal: Journal;
  readonly #runs = new Map<string, Run>();
  /** Oldest first. */
  readonly #stops: Stop[] = [];
  /** The merges still to come that some starts have cancelled. */
  readonly #cancelled = new Map<number, Starts>();

  readonly #onPart: OnPart | undefined;

  constructor(journal: Journal, onPart?: OnPart) {
    this.#journal = journal;
    this.#onPart = onPart;
  }

  /** The position must not lie above one that has been visited. */
  enter(position: Position, starts: Starts, from?: string): void {
    const [leg] = lineage(this.#journal, position);
    if (leg) this.#arrive(leg, starts, from);
  }

  #arrive(leg: Leg, starts: Starts, from?: string): void {
    let [low, high] = [0, this.#stops.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.#stops[middle] as Stop).leg.upTo < leg.upTo) low = middle + 1;
      else high = middle;
    }
    if (this.#stops[low]?.leg.upTo !== leg.upTo) this.#stops.splice(low, 0, { leg, arrivals: [] });
    (this.#stops[low] as Stop).arrivals.push({ from, starts });
  }

  /** Whether these starts agree on all that is still to come. */
  isAgreed(all: Starts): boolean {
    const reachesAll = ({ arrivals }: Stop) => arrivals.reduce((sum, { starts }) => sum | starts, 0n) === all;
    return this.#stops.every(reachesAll) && this.#cancelled.values().every((starts) => starts === all);
  }

  /** A start that the caller adds to a visit's `run.reached` goes on from there. */
  *visits(): Generator<Visit> {
    for (let stop = this.#stops.pop(); stop; stop = this.#stops.pop()) {
      const { leg, arrivals } = stop;
      const position = { branch: leg.branch, lsn: leg.upTo };
      const run = this.#runAt(leg);
      const above = run.reached;
      for (const { from, starts } of arrivals) {
        run.reached |= starts;
        if (from !== undefined) run.ways.set(from, (run.ways.get(from) ?? 0n) | starts);
      }
      yield { position, run, above };
      this.#leave(leg, run);
    }
  }

  #runAt(leg: Leg): Run {
    const name = runOf(leg);
    let run = this.#runs.get(name);
    if (!run) {
      const [, below] = lineage(this.#journal, { branch: leg.branch, lsn: leg.upTo });
      run = { name, reached: 0n, ways: new Map(), below };
      this.#runs.set(name, run);
    }
    return run;
  }

  #leave(leg: Leg, { name, reached, below }: Run): void {
    const lastUpTo = (upTo: number) =>
      this.#journal.get<Pick<MetaEntry, 'lsn' | 'op' | 'source' | 'part'> & { target: number }>(LAST_MERGE_ENTRY, {
        branch: leg.branch,
        after: leg.after,
        upTo,
      });
    let entry = lastUpTo(leg.upTo);
    if (entry?.lsn === leg.upTo) {
      const { op, lsn, source, target, part } = entry;
      const taking = reached & ~(this.#cancelled.get(lsn) ?? 0n);
      this.#cancelled.delete(lsn);
      if (op === 'unmerge') this.#cancelled.set(target, (this.#cancelled.get(target) ?? 0n) | reached);
      else if (source !== null && taking) {
        const to = { branch: source, lsn: target };
        if (part === null) this.enter(to, taking, name);
        else this.#onPart?.({ entry: { branch: leg.branch, lsn }, to, part }, taking, reached);
      }
      entry = lastUpTo(lsn - 1);
    }
    if (entry) this.#arrive({ ...leg, upTo: entry.lsn }, reached);
    else if (below) this.#arrive(below, reached, name);
  }
}
