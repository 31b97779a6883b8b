// Reads a source as it was at one moment, through a sieve. A scan of a database takes time, so its change stream says
// which documents were written meanwhile, and those are read again as they were at the end.
import { pMapIterable } from 'p-map';
import { type Batches, BatchReader, batchesOf, joinByKey, mapBatches, rebatch } from '../../base/async/batches.ts';
import type { Task } from '../../base/async/task.ts';
import { describeId } from '../../base/bson/display.ts';
import { documentKey } from '../../base/bson/key.ts';
import { idDocument } from '../../base/bson/raw.ts';
import {
  type Catalog,
  type Definition,
  isCapped,
  isVersioned,
  isView,
  shownName,
} from '../../base/catalog/collection.ts';
import { FIRST_SCANNED_ORDER } from '../../copies/compare.ts';
import type { Preload } from '../../copies/preload.ts';
import { documents, takeWhile } from '../../history/documents/materialize.ts';
import { type Revision, Sorter } from '../../history/documents/sorter.ts';
import type { History } from '../../history/history.ts';
import { type ChangeEvent, isDocumentEvent } from '../../upstream/change-stream.ts';
import { findByIds, NO_PAST_CODES, scan } from '../../upstream/documents.ts';
import { Code, CUT_SCAN_CODES, ignoring } from '../../upstream/errors.ts';
import type { CollectionSieve, Find, Sieve } from './sieve.ts';
import { BranchSource, type DatabaseSource, type Source, Unfollowable } from './source.ts';
import { after, IDS_ONLY, Tail, timeAfterSeen, visibleTime, wholeUpTo } from './tail.ts';

const READ_BATCH = { items: 500, bytes: 16 * 2 ** 20 };
const INDEX_DIGITS = 8;
/** Orders a capped collection's documents that were inserted during the scan: after the scanned, before any entry's. */
const FIRST_LATE_ORDER = -(2 ** 51);
/** Another project's LSNs order its capped documents. Shifted by this, they come before any LSN here. */
const FOREIGN_ORDER = -(2 ** 50);

/** The scratch collection of a `$out`, a rename or `convertToCapped`. It matters only once it is renamed. */
export const isScratchName = (name: string): boolean => /^(system\.buckets\.)?tmp(\.agg_out|\w{5})\./.test(name);

export const REPEATED = 'the source has more than one document with the same _id';

const repeatedId = (name: string, id: Buffer) =>
  new Unfollowable(
    `The source has more than one document with the _id ${describeId(id)} in ${name}.`,
    'Give each an _id of its own.',
    `The source has more than one document with the same _id in ${name}.`,
  );

/** Reads at a time, or the present where the source no longer has that. It only decides what a sample keeps. */
export const findAround =
  (source: DatabaseSource, at: bigint, signal: AbortSignal): Find =>
  async (name, ids) =>
    (await findByIds(source.place(name), ids, { at, signal }).catch(ignoring(...NO_PAST_CODES))) ??
    (await findByIds(source.place(name), ids, { signal }));

export interface ReadingParts extends Task {
  history: History;
  source: Source;
  sieve: Sieve;
  /** The names of the collections whose documents are wanted. By default all. */
  only?: ReadonlySet<string> | undefined;
  /** The catalog that has been followed so far. */
  known?: Catalog;
  /** False for a database without a change stream. */
  streams?: boolean;
  preload?: Preload | undefined;
  warn?: (warning: string) => void;
}

interface Wanted {
  definition: Definition;
  sieve: CollectionSieve;
  /** One sort holds all collections, so each key starts with this. */
  prefix: string;
}

export class Reading implements AsyncDisposable {
  /** All of the source's, sifted. */
  definitions: Definition[] = [];
  /** The moment, as a cluster time or an LSN. */
  time = 0n;
  readonly #parts: ReadingParts;
  readonly #wanted = new Map<string, Wanted>();
  /** Here `deleted` marks an `_id` that the scan met twice. */
  readonly #scanned: Sorter;
  readonly #newer: Sorter;
  #all: BatchReader<Revision> | undefined;
  #largest = 0;
  #lateOrder = FIRST_LATE_ORDER;

  constructor(parts: ReadingParts) {
    this.#parts = parts;
    this.#scanned = new Sorter(parts.history, (earlier, later) => (earlier ? { ...later, deleted: true } : later));
    this.#newer = new Sorter(parts.history);
  }

  /** Returns false if the source's catalog changed meanwhile. `check` sees the definitions before any document is read. */
  async read(check?: (definitions: Definition[]) => void): Promise<boolean> {
    const { source, sieve, only, known, streams = true, signal } = this.#parts;
    const isTimed = !(source instanceof BranchSource) && streams;
    const start = isTimed ? await visibleTime(source, signal) : undefined;
    this.definitions = (await source.catalog(known)).map((definition) => sieve.definition(definition));
    check?.(this.definitions);
    for (const [index, definition] of this.definitions.entries()) {
      const its = !isView(definition) && only?.has(definition.name) !== false && sieve.collection(definition);
      const prefix = String(index).padStart(INDEX_DIGITS, '0');
      if (its) this.#wanted.set(definition.name, { definition, sieve: its, prefix });
    }
    const work = async () => {
      for (const wanted of this.#wanted.values()) await this.#scan(wanted, start);
      if (source instanceof BranchSource) this.time = BigInt(source.state.position.lsn);
      else if (start) return await this.#catchUp(source, start);
      return true;
    };
    return (await work().catch(ignoring(...CUT_SCAN_CODES))) ?? false;
  }

  async *#originals(name: string, start: bigint | undefined): AsyncGenerator<{ images: Buffer[]; orders: number[] }> {
    const { source, signal } = this.#parts;
    if (source instanceof BranchSource) {
      const collection = source.state.catalog.get(name);
      const all = collection ? documents(source.state, collection) : batchesOf<Revision>();
      for await (const batch of rebatch(all, { items: 8192, bytes: 2 ** 22 }, ({ image }) => image.length)) {
        const orders = batch.map(({ order }) => (order > 0 ? FOREIGN_ORDER + order : order));
        yield { images: batch.map(({ image }) => image), orders };
      }
      return;
    }
    let order = FIRST_SCANNED_ORDER;
    // The source gathers the next batch while this one is stored.
    for await (const images of pMapIterable(scan(source.place(name), { signal }, start), (b) => b, { concurrency: 1 }))
      yield { images, orders: images.map(() => order++) };
  }

  async #scan({ definition, sieve, prefix }: Wanted, start: bigint | undefined): Promise<void> {
    const { history, source, preload, signal, progress } = this.#parts;
    const { name } = definition;
    const [total, capped] = [await source.estimate(name), isCapped(definition)];
    await preload?.begin(definition);
    let done = 0;
    for await (const { images, orders } of this.#originals(name, start)) {
      signal.throwIfAborted();
      const sifted = await sieve.documents(images, source.find);
      // A document shares its batch's memory, of which a sort knows only the part that it holds.
      const isSparse = sifted.includes(undefined);
      const revisions: Revision[] = [];
      for (const [at, kept] of sifted.entries()) {
        this.#largest = Math.max(this.#largest, images[at]?.length ?? 0);
        if (!kept) continue;
        const [image, order] = [isSparse ? Buffer.from(kept) : kept, capped ? (orders[at] ?? 0) : 0];
        revisions.push({ key: prefix + documentKey(image), image, deleted: false, order });
      }
      await preload?.add(name, revisions);
      await this.#scanned.add(revisions);
      done += images.length;
      progress({ step: `Reading ${shownName(name)}`, done, total });
    }
    await history.hook?.('scanned');
  }

  async #catchUp(source: DatabaseSource, start: bigint): Promise<boolean> {
    const { signal } = this.#parts;
    this.time = await timeAfterSeen(source, signal);
    const known = new Set(this.definitions.map(({ name }) => name));
    const matters = ({ type, name }: ChangeEvent) =>
      isVersioned(name) && type !== 'startIndexBuild' && (known.has(name) || type === 'rename' || !isScratchName(name));
    await using tail = new Tail(source, after(start), signal, IDS_ONLY);
    while (wholeUpTo(tail.mark) < this.time) {
      const events = (await tail.next(true, this.time)).filter(matters);
      if (events.some((event) => !isDocumentEvent(event) || !known.has(event.name) || !event.id)) return false;
      for (const [name, its] of Map.groupBy(events, (event) => event.name)) {
        const wanted = this.#wanted.get(name);
        const written = its.flatMap(({ id, type }) => (id ? { id: idDocument(id), isNew: type === 'insert' } : []));
        if (!wanted) continue;
        for await (const batch of rebatch(batchesOf(written), READ_BATCH, () => this.#largest))
          await this.#readAgain(source, wanted, batch);
      }
    }
    return true;
  }

  async #readAgain(source: DatabaseSource, wanted: Wanted, written: { id: Buffer; isNew: boolean }[]): Promise<void> {
    const { signal, preload, warn } = this.#parts;
    const { definition, sieve, prefix } = wanted;
    const { name } = definition;
    const kept = written.flatMap((each) => {
      const stored = sieve.id(each.id);
      return stored ? { ...each, stored } : [];
    });
    const ids = [...new Map(kept.map(({ id }) => [documentKey(id), id])).values()];
    const repeated = (image: Buffer) => {
      throw repeatedId(name, sieve.id(idDocument(image)) ?? idDocument(image));
    };
    const read = (options: { at?: bigint }) => findByIds(source.place(name), ids, { signal, repeated, ...options });
    const capped = isCapped(definition);
    const then = await read({ at: this.time }).catch(capped ? ignoring(Code.snapshotUnavailable) : undefined);
    if (!then)
      warn?.(`The source cannot read the capped collection ${name} in the past, so that may be slightly newer.`);
    const sifted = await sieve.documents(
      [...(then ?? (await read({}))).values()],
      findAround(source, this.time, signal),
    );
    const found = new Map(sifted.flatMap((image) => (image ? [[documentKey(image), image]] : [])));
    const revisions = kept.map(({ stored, isNew }): Revision => {
      const key = documentKey(stored);
      const image = found.get(key);
      const order = isNew && capped ? this.#lateOrder++ : 0;
      return { key: prefix + key, image: Buffer.from(image ?? stored), deleted: !image, order };
    });
    await preload?.correct(name, revisions);
    await this.#newer.add(revisions);
  }

  /** A collection's documents in key order. Ask for them in the order of `definitions`. */
  documents(name: string): Batches<Revision> {
    const prefix = this.#wanted.get(name)?.prefix;
    if (prefix === undefined) return batchesOf();
    this.#all ??= new BatchReader(
      joinByKey(this.#scanned.sorted(), this.#newer.sorted(), (key, old, late) => {
        if (late) return late.deleted ? undefined : { ...late, order: late.order || (old?.order ?? 0) };
        if (!old?.deleted) return old;
        throw repeatedId(this.definitions[Number(key.slice(0, INDEX_DIGITS))]?.name ?? '', old.image);
      }),
    );
    const end = String(Number(prefix) + 1).padStart(INDEX_DIGITS, '0');
    return mapBatches(
      takeWhile(this.#all, (key) => key < end),
      ({ key, image, order }) => (key < prefix ? [] : { key: key.slice(INDEX_DIGITS), image, deleted: false, order }),
    );
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const each of [this.#all, this.#scanned, this.#newer]) await each?.[Symbol.asyncDispose]();
  }
}
