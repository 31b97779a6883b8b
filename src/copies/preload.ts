// Loads a project's first working copy from the scan that makes its history, so that no document is read twice. It only
// saves time: after any failure the copy is dropped, and a checkout builds one from history.
import { batchesOf, rebatch } from '../base/async/batches.ts';
import { runAll } from '../base/async/run-all.ts';
import type { Task } from '../base/async/task.ts';
import { planAlteration } from '../base/catalog/alteration.ts';
import { type Definition, isCapped, isTimeSeries } from '../base/catalog/collection.ts';
import type { Revision } from '../history/documents/sorter.ts';
import { State } from '../history/documents/state.ts';
import type { Position } from '../history/lineage.ts';
import { createCollection } from '../upstream/ddl.ts';
import { insert, type Place, remove } from '../upstream/documents.ts';
import { type Copy, copyCount, insertCopy } from './copy.ts';
import { atRest } from './expiries.ts';
import { discard, keepAsSpare, moveCopy } from './lifecycle.ts';
import { finishLoad, Inserter } from './load.ts';
import type { Parts } from './parts.ts';

/** A mask can make a batch of the scan larger than one message. */
const BATCH = { items: 50_000, bytes: 16 * 2 ** 20 };
const PARALLEL_INDEXING = 3;

interface Loading {
  place: Place;
  wanted: Definition;
  inserter: Inserter;
  documents: number;
}

export class Preload implements AsyncDisposable {
  readonly #parts: Parts;
  readonly #task: Task;
  readonly #loading = new Map<string, Loading>();
  #copy: Copy | undefined;
  #hasFailed = false;
  #isOverwritten = false;
  #indexing: Promise<void> | undefined;

  constructor(parts: Parts, project: number, task: Task) {
    this.#parts = parts;
    this.#task = task;
    if (copyCount(parts.journal) < parts.settings.maxCopies) this.#copy = insertCopy(parts, project);
  }

  async #attempt(work: (copy: Copy) => Promise<unknown>): Promise<void> {
    if (!this.#copy || this.#hasFailed) return;
    // MongoDB's error may quote a document, and the checkout will meet it again if it matters.
    await work(this.#copy).catch(() => {
      this.#hasFailed = true;
    });
  }

  /** Capped collections and time series need all their documents in order, so they are loaded from history. */
  begin(definition: Definition): Promise<void> {
    return this.#attempt(async ({ database }) => {
      if (isCapped(definition) || isTimeSeries(definition)) return;
      const place = { upstream: this.#parts.upstream, database, name: definition.name };
      const wanted = atRest({ ...definition, id: 0 }, []);
      // Only one collection's batches are in memory at a time.
      await [...this.#loading.values()].at(-1)?.inserter.finish();
      await createCollection(place.upstream, database, wanted);
      this.#loading.set(definition.name, { place, wanted, inserter: new Inserter(place), documents: 0 });
    });
  }

  add(name: string, revisions: Revision[]): Promise<void> {
    return this.#attempt(async () => {
      const loading = this.#loading.get(name);
      if (!loading) return;
      loading.documents += revisions.length;
      for await (const batch of rebatch(batchesOf(revisions), BATCH, ({ image }) => image.length)) {
        await loading.inserter.ready();
        loading.inserter.send(batch.map(({ image }) => image));
      }
    });
  }

  /** For documents that were written during the scan. */
  correct(name: string, revisions: Revision[]): Promise<void> {
    return this.#attempt(async () => {
      const loading = this.#loading.get(name);
      if (!loading) return;
      this.#isOverwritten = true;
      await loading.inserter.finish();
      const latest = [...new Map(revisions.map((revision) => [revision.key, revision])).values()];
      for await (const batch of rebatch(batchesOf(latest), BATCH, ({ image }) => image.length)) {
        await remove(
          loading.place,
          batch.map(({ image }) => image),
        );
        await insert(
          loading.place,
          batch.flatMap(({ image, deleted }) => (deleted ? [] : image)),
        );
      }
    });
  }

  /** Once every document is in. MongoDB builds them while the caller stores the snapshot. */
  startIndexes(): void {
    this.#indexing = this.#attempt(() =>
      runAll([...this.#loading.values()], PARALLEL_INDEXING, async ({ place, wanted, inserter, documents }) => {
        await inserter.finish();
        await finishLoad(place, wanted, planAlteration({ ...wanted, indexes: [] }, wanted), documents, this.#task);
      }),
    );
  }

  /** Adds what it left out, and makes it a spare. */
  async keepAt(position: Position): Promise<void> {
    await this.#indexing;
    using state = new State(this.#parts.history, position);
    await this.#attempt(async (copy) => {
      const moved = await moveCopy(this.#parts, copy, { from: state, to: state }, this.#task);
      keepAsSpare(this.#parts, moved, this.#isOverwritten);
      this.#copy = undefined;
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // Nothing may still be writing when a copy is dropped.
    await Promise.allSettled([this.#indexing, ...this.#loading.values().map(({ inserter }) => inserter.finish())]);
    if (this.#copy) discard(this.#parts, this.#copy);
  }
}
