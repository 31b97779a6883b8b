// What capture does for a branch beside its loop: turning images on, checking the catalog, and closing gaps.
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Logger } from 'pino';
import { isTemporary, takesImages } from '../src/base/catalog/collection.ts';
import { catalogMovedSince, stateAtTip } from '../src/copies/compare.ts';
import { type LiveCopy, liveCopy } from '../src/copies/copy.ts';
import { withoutPending } from '../src/copies/pending.ts';
import { branchById } from '../src/history/branches.ts';
import { closeGap, findOpenGap, openGap, openGaps } from '../src/history/gaps.ts';
import { appendTo } from '../src/history/writer.ts';
import { readCatalog } from '../src/upstream/catalog.ts';
import { enableImages } from '../src/upstream/ddl.ts';
import { Code, CUT_SCAN_CODES, explain, ignoring, isCode } from '../src/upstream/errors.ts';
import { NotUnderstood } from '../src/upstream/understood.ts';
import type { Needs } from './catalog-events.ts';
import { isStill, isUnchanged, type RescanParts, rescanCatalog, rescanCollection } from './rescan.ts';

/** A `collMod` that waits behind a transaction blocks other writers, so it tries briefly and pauses in between. */
const IMAGES_TRY_MS = 5;
const IMAGES_PAUSE_MS = 200;
/** On a slow server, or through a router, the command itself can take longer than that. */
const IMAGES_SLOW_TRY_MS = 100;
const SLOW_TRY_EVERY = 10;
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
      images: new Set(),
      catalog: false,
      everything: false,
      promising: true,
      waiters: new Set(),
      problem: null,
    };
    for (const name of needs.images ?? []) job.images.add(name);
    job.catalog ||= needs.catalog ?? false;
    job.everything ||= needs.everything ?? false;
    // A branch that keeps failing is not waited for again until it has recovered.
    job.promising = !job.problem;
    if (running) return;
    this.#jobs.set(branch, job);
    const work = this.#work(branch, job).finally(() => this.#running.delete(work));
    this.#running.add(work);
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
    const hasWork = () => job.catalog || job.everything || openGaps(history.journal, branch).length > 0;
    let overtaken = 0;
    for (let round = 1; ; round++) {
      const copy = signal.aborted ? undefined : liveCopy(history.journal, branch);
      if (!copy || (!hasWork() && job.images.size === 0)) break;
      let busy = false;
      try {
        busy = !(await this.#enableImages(copy, job, round));
        // A collection that is dropped or renamed under a scan ends it, and the next round sees why.
        if (hasWork()) await this.#rescan(copy, job).catch(ignoring(...CUT_SCAN_CODES));
        job.problem = null;
      } catch (cause) {
        // A copy that has been taken away meanwhile needs no repair, and its history may be gone.
        if (signal.aborted || !isStill(history, copy)) continue;
        // Until that collection is gone, no position holds all that the branch does.
        if (cause instanceof NotUnderstood)
          appendTo(history, branch, (writer) => openGap(history.journal, writer, null, cause.reason));
        const error = explain(cause);
        if (error.message !== job.problem) this.#log.error({ err: error, branch }, 'A rescan failed');
        job.problem = error.message;
      }
      overtaken = hasWork() ? overtaken + 1 : 0;
      job.promising = !job.problem && (overtaken > 0 || !busy);
      for (const waiter of job.waiters) {
        if (job.promising && --waiter.roundsLeft > 0) continue;
        job.waiters.delete(waiter);
        waiter.resolve();
      }
      if (job.promising && (overtaken === 0 || overtaken % ROUNDS_BETWEEN_PAUSES > 0)) continue;
      await sleep(job.problem ? FAILURE_PAUSE_MS : IMAGES_PAUSE_MS, undefined, { signal }).catch(() => {});
    }
    this.#jobs.delete(branch);
    for (const waiter of job.waiters) waiter.resolve();
  }

  /** Returns false if a collection was too busy, and must be tried again. */
  async #enableImages({ database }: LiveCopy, job: Job, round: number): Promise<boolean> {
    const { upstream } = this.#parts;
    const limitMs = upstream.kind === 'sharded' || round % SLOW_TRY_EVERY === 0 ? IMAGES_SLOW_TRY_MS : IMAGES_TRY_MS;
    const busy: string[] = [];
    for (const name of job.images) {
      const found = (await readCatalog(upstream, database, name)).get(name);
      job.images.delete(name);
      if (!found || found.images || !takesImages(found) || isTemporary(found)) continue;
      try {
        await enableImages({ upstream, database, name }, limitMs);
      } catch (error) {
        if (isCode(error, Code.namespaceNotFound)) continue;
        busy.push(name);
        if (isCode(error, Code.maxTimeExpired, Code.lockTimeout, Code.indexBuildInProgress)) continue;
        job.images.add(name);
        throw error;
      }
    }
    for (const name of busy) job.images.add(name);
    return busy.length === 0;
  }

  async #rescan(copy: LiveCopy, job: Job): Promise<void> {
    const { history } = this.#parts;
    const { journal } = history;
    const { branch } = copy;
    const wide = findOpenGap(journal, branch, null);
    const { everything, catalog } = job;
    let done = false;
    job.catalog = job.everything = false;
    try {
      if ((catalog || everything || wide) && !(await rescanCatalog(this.#parts, copy, job))) return;
      const { tip } = branchById(journal, branch);
      const gapped = new Set(openGaps(journal, branch).map(({ collection }) => collection));
      let all = true;
      for (const collection of this.#collections(copy)) {
        if (!wide && !everything && !gapped.has(collection.id)) continue;
        all = (await this.#limit(() => rescanCollection(this.#parts, copy, collection.id))) && all;
      }
      done = all || !everything;
      if (
        wide &&
        all &&
        isStill(history, copy) &&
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
    return [...withoutPending(state.catalog, copy).values()];
  }
}
