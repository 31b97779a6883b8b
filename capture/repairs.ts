// What capture does for a branch beside its loop: checking the catalog, and closing gaps.

import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Logger } from 'pino';
import { catalogMovedSince, stateAtTip } from '../src/copies/compare.ts';
import { type LiveCopy, liveCopy } from '../src/copies/copy.ts';
import { withoutPending } from '../src/copies/pending.ts';
import { branchById } from '../src/history/branches.ts';
import { closeGap, findOpenGap, openGap, openGaps } from '../src/history/gaps.ts';
import { lagging, withoutLagging } from '../src/history/staged.ts';
import { appendTo } from '../src/history/writer.ts';
import { CUT_SCAN_CODES, explain, isCode } from '../src/upstream/errors.ts';
import { NotUnderstood } from '../src/upstream/understood.ts';
import type { Needs } from './catalog-events.ts';
import { isStill, isUnchanged, type RescanParts, rescanCatalog, rescanCollection } from './rescan.ts';

const OVERTAKEN_PAUSE_MS = 200;
const FAILURE_PAUSE_MS = 2000;
/** A barrier stops waiting for a branch whose writers overtake this many rescans in a row. */
const ROUNDS_AWAITED = 10;
const ROUNDS_BETWEEN_PAUSES = 5;
/** Each rescan holds a sort's worth of memory. */
const PARALLEL_RESCANS = 2;

interface Job extends Needs {
  /** Compare every collection, though no gap is known. */
  everything: boolean;
  /** Whether waiting would bring anything. */
  promising: boolean;
  waiters: Set<{ roundsLeft: number; resolve(): void }>;
  problem: string | null;
}

export class Repairs {
  readonly #parts: RescanParts;
  readonly #log: Logger;
  readonly #changed: (branch: number) => void;
  readonly #jobs = new Map<number, Job>();
  /** The branches whose catalog could be checked only in part, since a change was under way. */
  readonly #putOff = new Set<number>();
  readonly #running = new Set<Promise<void>>();
  readonly #limit = pLimit(PARALLEL_RESCANS);

  constructor(parts: RescanParts, log: Logger, changed: (branch: number) => void) {
    this.#parts = parts;
    this.#log = log;
    this.#changed = changed;
  }

  request(branch: number, needs: Partial<Needs> & { everything?: boolean }): void {
    const running = this.#jobs.get(branch);
    const job: Job = running ?? {
      catalog: false,
      everything: false,
      promising: true,
      waiters: new Set(),
      problem: null,
    };
    job.catalog ||= needs.catalog ?? false;
    job.everything ||= needs.everything ?? false;
    // A branch that keeps failing is not waited for again until it has recovered.
    job.promising = !job.problem;
    if (running) return;
    this.#jobs.set(branch, job);
    const work = this.#work(branch, job).finally(() => this.#running.delete(work));
    this.#running.add(work);
  }

  /** Takes up what had to wait for a branch's staged events. */
  resume(branch: number): void {
    this.request(branch, { catalog: this.#putOff.delete(branch) });
  }

  async settled(branch: number): Promise<void> {
    const job = this.#jobs.get(branch);
    if (job?.promising) await new Promise<void>((resolve) => job.waiters.add({ roundsLeft: ROUNDS_AWAITED, resolve }));
  }

  /** Whether a request for a whole comparison has yet to be met. */
  owesRescan(branch: number): boolean {
    return this.#jobs.get(branch)?.everything ?? false;
  }

  problem(branch: number): string | null {
    return this.#jobs.get(branch)?.problem ?? null;
  }

  async stopped(): Promise<void> {
    await Promise.all(this.#running);
  }

  async #work(branch: number, job: Job): Promise<void> {
    const { history, signal } = this.#parts;
    const hasWork = () => {
      if (job.catalog || job.everything) return true;
      const gaps = openGaps(history.journal, branch);
      const lags = gaps.length > 0 && lagging(history.journal, branch);
      return lags && gaps.some(({ name }) => !lags(name));
    };
    let overtaken = 0;
    for (;;) {
      const copy = signal.aborted ? undefined : liveCopy(history.journal, branch);
      if (!copy || !hasWork()) break;
      try {
        await this.#rescan(copy, job).catch((error: unknown) => this.#cutShort(copy, error));
        job.problem = null;
      } catch (cause) {
        // A copy that has been taken away meanwhile needs no repair, and its history may be gone.
        if (signal.aborted || !isStill(history, copy)) continue;
        const error = explain(cause);
        if (error.message !== job.problem) this.#log.error({ err: error, branch }, 'A rescan failed');
        job.problem = error.message;
      }
      overtaken = hasWork() ? overtaken + 1 : 0;
      job.promising = !job.problem;
      for (const waiter of job.waiters) {
        if (job.promising && --waiter.roundsLeft > 0) continue;
        job.waiters.delete(waiter);
        waiter.resolve();
      }
      if (job.promising && (overtaken === 0 || overtaken % ROUNDS_BETWEEN_PAUSES > 0)) continue;
      await sleep(job.problem ? FAILURE_PAUSE_MS : OVERTAKEN_PAUSE_MS, undefined, { signal }).catch(() => {});
    }
    this.#jobs.delete(branch);
    for (const waiter of job.waiters) waiter.resolve();
  }

  #cutShort(copy: LiveCopy, error: unknown): void {
    const { history, signal } = this.#parts;
    // Until that collection is gone, no position holds all that the branch does.
    if (error instanceof NotUnderstood && !signal.aborted && isStill(history, copy))
      appendTo(history, copy.branch, (writer) => openGap(history.journal, writer, null, error.reason));
    // A collection that is dropped or renamed under a scan ends it, and the next round sees why.
    if (!isCode(error, ...CUT_SCAN_CODES)) throw error;
  }

  async #rescan(copy: LiveCopy, job: Job): Promise<void> {
    const { history } = this.#parts;
    const { journal } = history;
    const { branch } = copy;
    const wide = lagging(journal, branch)() ? undefined : findOpenGap(journal, branch, null);
    const { everything, catalog } = job;
    let done = false;
    job.catalog = job.everything = false;
    try {
      if (catalog || everything || wide) {
        if (!(await rescanCatalog(this.#parts, copy, job, () => this.#putOff.add(branch)))) return;
      }
      const { tip } = branchById(journal, branch);
      const gapped = new Set(openGaps(journal, branch).map(({ collection }) => collection));
      let all = !lagging(journal, branch)();
      for (const collection of this.#collections(copy)) {
        if (!wide && !everything && !gapped.has(collection.id)) continue;
        all = (await this.#limit(() => rescanCollection(this.#parts, copy, collection.id))) && all;
      }
      done = all || !everything;
      if (
        wide &&
        all &&
        isStill(history, copy) &&
        !lagging(journal, branch)() &&
        isUnchanged(history, wide) &&
        !catalogMovedSince(history, branch, tip)
      ) {
        appendTo(history, branch, (writer) => closeGap(journal, writer, wide));
      }
    } finally {
      job.catalog ||= catalog && !done;
      job.everything ||= everything && !done;
      this.#changed(branch);
    }
  }

  #collections(copy: LiveCopy) {
    using state = stateAtTip(this.#parts.history, copy.branch);
    const lags = lagging(this.#parts.history.journal, copy.branch);
    return [...withoutLagging(withoutPending(state.catalog, copy), lags).values()];
  }
}
