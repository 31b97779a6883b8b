// What capture does for a branch beside its loop: turning images on, checking the catalog, and closing gaps.
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Logger } from 'pino';
import { isCapped, isTemporary, takesImages } from '../src/catalog/collection.ts';
import { catalogMovedSince, stateAtTip } from '../src/copies/compare.ts';
import { type LiveCopy, liveCopy } from '../src/copies/copy.ts';
import { branchById } from '../src/history/branches.ts';
import { closeGap, findOpenGap, openGaps } from '../src/history/gaps.ts';
import { appendTo } from '../src/history/writer.ts';
import { readCatalog } from '../src/upstream/catalog.ts';
import { enableImages } from '../src/upstream/ddl.ts';
import { Code, explain, isCode } from '../src/upstream/errors.ts';
import type { Needs } from './catalog-events.ts';
import { isUnchanged, type RescanParts, rescanCatalog, rescanCollection } from './rescan.ts';

/** A `collMod` that waits behind a transaction blocks other writers, so it tries briefly and pauses in between. */
const IMAGES_TRY_MS = 5;
const IMAGES_PAUSE_MS = 200;
const LOCK_TIMEOUT = 24;
const FAILURE_PAUSE_MS = 2000;
/** A barrier stops waiting for a branch whose writers overtake this many rescans in a row. */
const ROUNDS_AWAITED = 5;
/** Each rescan holds a sort's worth of memory. */
const PARALLEL_RESCANS = 2;

interface Job extends Needs {
  /** Compare every collection, though no gap is known. */
  everything: boolean;
  /** Resolves when there is nothing more that waiting would bring. */
  settled: PromiseWithResolvers<void>;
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
    const settled = Promise.withResolvers<void>();
    const job = running ?? { images: new Set(), catalog: false, everything: false, settled, problem: null };
    for (const name of needs.images ?? []) job.images.add(name);
    job.catalog ||= needs.catalog ?? false;
    job.everything ||= needs.everything ?? false;
    if (running) return;
    this.#jobs.set(branch, job);
    const work = this.#work(branch, job).finally(() => this.#running.delete(work));
    this.#running.add(work);
  }

  settled(branch: number): Promise<void> | undefined {
    return this.#jobs.get(branch)?.settled.promise;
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
    for (let round = 1; ; round++) {
      const copy = signal.aborted ? undefined : liveCopy(history.journal, branch);
      if (!copy || (!hasWork() && job.images.size === 0)) break;
      let pauseMs = 0;
      try {
        if (!(await this.#enableImages(copy, job)) || round >= ROUNDS_AWAITED) pauseMs = IMAGES_PAUSE_MS;
        if (hasWork()) await this.#rescan(copy, job);
        job.problem = null;
        if (hasWork() && round < ROUNDS_AWAITED) continue;
      } catch (cause) {
        const error = explain(cause);
        // A collection that is dropped or renamed under a scan ends it, and the next round sees why.
        if (isCode(cause, Code.queryPlanKilled, Code.cappedPositionLost) && round < ROUNDS_AWAITED) continue;
        if (error.message !== job.problem && !signal.aborted)
          this.#log.error({ err: error, branch }, 'A rescan failed');
        job.problem = error.message;
        pauseMs = FAILURE_PAUSE_MS;
      }
      if (pauseMs === 0) continue;
      job.settled.resolve();
      await sleep(pauseMs, undefined, { signal }).catch(() => {});
      // A branch that keeps failing is not waited for again until it has recovered.
      if (!job.problem) job.settled = Promise.withResolvers();
    }
    this.#jobs.delete(branch);
    job.settled.resolve();
  }

  /** Returns false if a collection was too busy, and must be tried again. */
  async #enableImages({ database }: LiveCopy, job: Job): Promise<boolean> {
    const { upstream } = this.#parts;
    const busy: string[] = [];
    for (const name of job.images) {
      const found = (await readCatalog(upstream, database, name)).get(name);
      job.images.delete(name);
      if (!found || found.images || !takesImages(found) || isTemporary(found)) continue;
      try {
        await enableImages({ upstream, database, name }, upstream.kind === 'sharded' ? IMAGES_PAUSE_MS : IMAGES_TRY_MS);
      } catch (error) {
        if (isCode(error, Code.namespaceNotFound)) continue;
        busy.push(name);
        if (isCode(error, Code.maxTimeExpired, LOCK_TIMEOUT, Code.indexBuildInProgress)) continue;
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
      for (const collection of this.#collections(branch)) {
        if (!wide && !everything && !gapped.has(collection.id)) continue;
        // What fills a capped collection unseen holds its lock until it has finished, and so does the `collMod`.
        const filling = isCapped(collection) && job.images.has(collection.name);
        all = !filling && (await this.#limit(() => rescanCollection(this.#parts, copy, collection.id))) && all;
      }
      done = all || !everything;
      const isStill = liveCopy(journal, branch)?.generation === copy.generation;
      if (wide && all && isStill && isUnchanged(history, wide) && !catalogMovedSince(history, branch, tip)) {
        appendTo(history, branch, (writer) => closeGap(journal, writer, wide));
      }
    } finally {
      job.catalog ||= catalog && !done;
      job.everything ||= everything && !done;
      this.#changed(branch);
    }
  }

  #collections(branch: number) {
    using state = stateAtTip(this.#parts.history, branch);
    return [...state.catalog.values()];
  }
}
