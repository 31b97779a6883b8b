// The recent events of one collection that no command has claimed yet. Neighbours in both time and LSN share a stretch.
import { addRun, eachRun, type Runs, without } from '../../src/history/authors/lsn-runs.ts';

export interface Stretch {
  kind: number;
  transaction: string | undefined;
  /** Of its first and its last event. They are equal, or rise by one with each. */
  firstTime: bigint;
  lastTime: bigint;
  first: number;
  last: number;
}

const timeAt = ({ firstTime, lastTime, first }: Stretch, lsn: number): bigint =>
  firstTime === lastTime ? firstTime : firstTime + BigInt(lsn - first);

export class Ledger {
  readonly branch: number;
  readonly name: string;
  /** Events up to this time may be missing. */
  horizon: bigint;
  /** The identities that the name has had. */
  readonly collections = new Set<number>();
  /** Under a collation, different strings name one document. */
  collated = false;
  /** `$out` fills a temporary collection, and then gives it this name. */
  becomes: string | undefined;
  stretches: Stretch[] = [];

  constructor(branch: number, name: string, horizon: bigint) {
    this.branch = branch;
    this.name = name;
    this.horizon = horizon;
  }

  add(kind: number, time: bigint, lsn: number, transaction: string | undefined): void {
    const tail = this.stretches.at(-1);
    if (tail?.last === lsn - 1 && tail.kind === kind && tail.transaction === transaction) {
      const isLevel = tail.firstTime === tail.lastTime;
      if (time === tail.lastTime ? isLevel : (!isLevel || tail.first === tail.last) && time === tail.lastTime + 1n) {
        tail.last = lsn;
        tail.lastTime = time;
        return;
      }
    }
    this.stretches.push({ kind, transaction, firstTime: time, lastTime: time, first: lsn, last: lsn });
  }

  #firstWhere(holds: (stretch: Stretch) => boolean): number {
    let [low, high] = [0, this.stretches.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (holds(this.stretches[middle]!)) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  /** The LSN of the one event of a kind at a time, outside any transaction. */
  lsnAt(time: bigint, kind: number): number | undefined {
    const stretch = this.stretches[this.#firstWhere(({ lastTime }) => lastTime >= time)];
    if (stretch?.kind !== kind || stretch.transaction || stretch.firstTime > time) return undefined;
    const isShared = stretch.firstTime === stretch.lastTime && stretch.first < stretch.last;
    return isShared ? undefined : stretch.first + Number(time - stretch.firstTime);
  }

  /** The events above one time and up to another, of the stretches that are wanted. */
  between(after: bigint, upTo: bigint, isWanted: (stretch: Stretch) => boolean): Runs {
    const runs: Runs = [];
    for (let at = this.#firstWhere(({ lastTime }) => lastTime > after); at < this.stretches.length; at++) {
      const stretch = this.stretches[at]!;
      const { firstTime, lastTime, first, last } = stretch;
      if (firstTime > upTo) break;
      if (!isWanted(stretch)) continue;
      addRun(
        runs,
        firstTime > after ? first : first + Number(after - firstTime) + 1,
        lastTime <= upTo ? last : last - Number(lastTime - upTo),
      );
    }
    return runs;
  }

  remove(runs: Runs): void {
    const [lowest = Infinity] = runs;
    for (const stretch of this.stretches.splice(this.#firstWhere(({ last }) => last >= lowest))) {
      for (const [first, last] of eachRun(without([stretch.first, stretch.last], runs)))
        this.stretches.push({
          ...stretch,
          first,
          last,
          firstTime: timeAt(stretch, first),
          lastTime: timeAt(stretch, last),
        });
    }
  }

  forget(upTo: bigint): void {
    if (upTo > this.horizon) this.horizon = upTo;
    this.stretches.splice(
      0,
      this.#firstWhere(({ lastTime }) => lastTime > upTo),
    );
  }
}
