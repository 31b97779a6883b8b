// Builds one collection of a working copy from nothing.
import { setTimeout as sleep } from 'node:timers/promises';
import { pMapIterable } from 'p-map';
import { type Batches, rebatch } from '../base/async/batches.ts';
import type { Task } from '../base/async/task.ts';
import { type Alteration, planAlteration } from '../base/catalog/alteration.ts';
import {
  type Collection,
  type Definition,
  isCapped,
  isTimeSeries,
  isView,
  shownName,
} from '../base/catalog/collection.ts';
import { fieldsOf, plainField, setField, sortedDocument } from '../base/catalog/fields.ts';
import { readChunk } from '../history/documents/chunks.ts';
import { documentsInOrder, type Part, parts, READ_AHEAD } from '../history/documents/materialize.ts';
import type { Revision } from '../history/documents/sorter.ts';
import type { State } from '../history/documents/state.ts';
import { isBuildingIndexes, readCatalog } from '../upstream/catalog.ts';
import { createCollection, createIndexes, finishAlteration, startAlteration } from '../upstream/ddl.ts';
import { insertAhead, type Place } from '../upstream/documents.ts';
import { Code, isCode } from '../upstream/errors.ts';

/** A piece is at most a chunk, so a batch stays well within a message's 100,000 documents and 48 MB. */
const BATCH_BYTES = 6 * 2 ** 20;
const BATCH_DOCUMENTS = 50_000;
const HALVES_FROM_DOCUMENTS = 50_000;
const INDEX_LOOK_MS = 10;
const ROOMY_CAPPED_BYTES = 2 ** 49;

/** Documents back to back. */
interface Piece {
  bytes: Buffer;
  documents: number;
}

const piecesOf = (revisions: Revision[]): Piece[] => revisions.map(({ image }) => ({ bytes: image, documents: 1 }));

function pieces(state: State, collection: Collection): Batches<Piece> {
  const open = async (part: Part): Promise<Piece[]> =>
    Array.isArray(part) ? piecesOf(part) : [{ bytes: await readChunk(state.history, part), documents: part.documents }];
  const source: AsyncIterable<Part> = isCapped(collection)
    ? documentsInOrder(state, collection)
    : parts(state, collection);
  return pMapIterable(source, open, { concurrency: READ_AHEAD });
}

/**
 * One batch at a time, so that natural order is the same in every copy. Meanwhile the next is gathered, and the last
 * reaches the majority. Running further ahead of that would hold up the majority writes of applications.
 */
export class Inserter {
  readonly #place: Place;
  #sending = Promise.resolve();
  #securing = Promise.resolve();

  constructor(place: Place) {
    this.#place = place;
  }

  /** Resolves when the next batch may be sent. */
  ready(): Promise<void> {
    return this.#sending;
  }

  send(documents: Buffer[]): void {
    this.#sending = this.#send(documents);
    this.#sending.catch(() => {});
  }

  async #send(documents: Buffer[]): Promise<void> {
    const secure = await insertAhead(this.#place, documents);
    await this.#securing;
    this.#securing = secure();
    this.#securing.catch(() => {});
  }

  async finish(): Promise<void> {
    await this.#sending;
    await this.#securing;
  }
}

async function fill(place: Place, state: State, collection: Collection, { signal, progress }: Task): Promise<void> {
  const { documents: total } = state.estimate(collection);
  // Counting a document as at least this many bytes bounds both with one limit.
  const weight = ({ bytes, documents }: Piece) => Math.max(bytes.length, (documents * BATCH_BYTES) / BATCH_DOCUMENTS);
  const inserter = new Inserter(place);
  let done = 0;
  try {
    for await (const batch of rebatch(pieces(state, collection), { items: Infinity, bytes: BATCH_BYTES }, weight)) {
      const documents = batch.map(({ bytes }) => bytes);
      await inserter.ready();
      progress({ step: `Loading ${shownName(collection.name)}`, done, total });
      for (const piece of batch) done += piece.documents;
      // MongoDB would finish an insert that was cancelled, and so bring the dropped copy back.
      signal.throwIfAborted();
      inserter.send(documents);
    }
  } finally {
    await inserter.ready();
  }
  await inserter.finish();
}

/** Between an insert and the evictions that it causes, history holds more than a capped collection's limits allow. */
export function withRoom(definition: Definition, size: { documents: number; bytes: number }): Definition {
  const options = fieldsOf(definition.options);
  if (!isCapped(definition)) return definition;
  if (size.bytes > Number(plainField(options, 'size'))) setField(options, 'size', ROOMY_CAPPED_BYTES);
  if (size.documents > Number(plainField(options, 'max'))) options.delete('max');
  return { ...definition, options: sortedDocument(options) };
}

/** A collection that has just been created, as MongoDB made it. It adds an index to a time series. */
async function asMade({ upstream, database, name }: Place, definition: Definition): Promise<Definition> {
  const looks = isTimeSeries(definition) || isCapped(definition);
  const made = looks ? (await readCatalog(upstream, database, name)).get(name) : undefined;
  return { ...definition, indexes: made?.indexes ?? [], ...(made && isCapped(made) && { options: made.options }) };
}

/** Creates a collection without the indexes that it is to have. Returns what MongoDB made. */
export async function createBare(place: Place, definition: Definition): Promise<Definition> {
  await createCollection(place.upstream, place.database, definition);
  return await asMade(place, definition);
}

/** Where another view's collation rules out a time series' view, MongoDB refuses the `create` but keeps the buckets. */
async function keepBuckets(error: unknown, { upstream, database, name }: Place): Promise<void> {
  const left = isCode(error, Code.notSupportedOnView) && (await readCatalog(upstream, database, name)).get(name);
  if (!left || !isTimeSeries(left)) throw error;
}

/** `wanted` is the collection as the copy is to hold it. */
export async function load(place: Place, state: State, collection: Collection, wanted: Definition, task: Task) {
  const bare = withRoom(wanted, state.estimate(collection));
  await createCollection(place.upstream, place.database, bare).catch((error: unknown) => keepBuckets(error, place));
  if (!isView(wanted)) await loadInto(place, state, collection, wanted, task);
}

/**
 * One command builds its indexes on one thread, so two commands share them. The second begins once the first is listed,
 * so that every copy has them in the same order.
 */
async function indexInHalves(place: Place, wanted: Definition, indexes: Buffer[], task: Task): Promise<void> {
  const half = Math.ceil(indexes.length / 2);
  const first = createIndexes(place, wanted, indexes.slice(0, half), task);
  const second = async () => {
    const hasEnded = first.then(() => true);
    while (!(await Promise.race([hasEnded, sleep(INDEX_LOOK_MS, false)]))) if (await isBuildingIndexes(place)) break;
    await createIndexes(place, wanted, indexes.slice(half), task);
  };
  // Nothing may still be writing when a failed copy is dropped.
  for (const result of await Promise.allSettled([first, second()]))
    if (result.status === 'rejected') throw result.reason;
}

/** As `load`, for a collection that has been created with room, and is empty. */
export async function loadInto(place: Place, state: State, collection: Collection, wanted: Definition, task: Task) {
  const alteration = planAlteration(await asMade(place, wanted), wanted);
  await startAlteration(place, wanted, alteration, task);
  await fill(place, state, collection, task);
  await finishLoad(place, wanted, alteration, state.estimate(collection).documents, task);
}

/** Builds the indexes of a collection that has its documents. */
export async function finishLoad(
  place: Place,
  wanted: Definition,
  alteration: Alteration,
  documents: number,
  task: Task,
) {
  task.signal.throwIfAborted();
  if (alteration.createIndexes.length > 0) task.progress({ step: `Indexing ${shownName(wanted.name)}`, done: 0 });
  const indexes = alteration.createIndexes;
  // Any `collMod` and a time series' indexes have their own order.
  const inHalves = indexes.length > 1 && alteration.collMods.length === 0 && !isTimeSeries(wanted);
  if (inHalves && documents >= HALVES_FROM_DOCUMENTS) await indexInHalves(place, wanted, indexes, task);
  else await finishAlteration(place, wanted, alteration, task);
}
