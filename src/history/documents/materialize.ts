// The one materializer: a streaming merge of a state's snapshot with the entries above it.
import { pMapIterable } from 'p-map';
import { type Batches, BatchReader, mapBatches } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { type Collection, isCapped } from '../../base/catalog/collection.ts';
import { blockIds, inSpan, readBlock } from '../blocks.ts';
import type { History } from '../history.ts';
import type { Span } from '../lineage.ts';
import { type Chunk, chunksAfter, decodeChunk, readChunk } from './chunks.ts';
import { fold, type Revision, sortChanges } from './sorter.ts';
import type { State } from './state.ts';
import { type Step, Version } from './version.ts';

/** Part of a collection: a chunk that no entry touches, which need not be opened, or some documents. */
export type Part = Chunk | Revision[];

/** Chunks that are read ahead. */
export const READ_AHEAD = 8;

async function* replay(history: History, spans: readonly Span[], collection: number, after: Key) {
  for (const span of spans.toReversed()) {
    for (const id of blockIds(history.journal, span, collection)) {
      const changes: Revision[] = [];
      for (const { lsn, image, deleted, patch, order } of readBlock(history, id).entries) {
        if (!inSpan(span, lsn)) continue;
        const key = documentKey(image);
        if (key > after) changes.push({ key, image, deleted, order, patchLsn: patch ? lsn : undefined });
      }
      // A few kept images would hold their whole block in memory, unseen by the sorter's count.
      if (after !== '') for (const change of changes) change.image = Buffer.from(change.image);
      yield changes;
    }
  }
}

/** In key order: each document's last put or delete in some spans (newest first), and then its later patches. */
function changesIn(history: History, spans: readonly Span[], collection: number, after: Key = '') {
  return sortChanges(history, replay(history, spans, collection, after));
}

/** What some spans do to one document. */
export interface Touch {
  key: Key;
  /** Its last put or delete there. */
  whole: Revision | undefined;
  /** The patches after that, newest first. Undefined where they are too many to hold. */
  patches: Step[] | undefined;
  /** Any image with its `_id`. */
  sample: Buffer;
  bytes: number;
}

const HELD_PATCHES = { items: 16, bytes: 64 * 1024 };

/** The documents that have entries in some spans (newest first), in key order. */
export async function* touchesIn(
  history: History,
  spans: readonly Span[],
  collection: number,
  after: Key = '',
): AsyncGenerator<Touch[]> {
  let last: Touch | undefined;
  for await (const batch of changesIn(history, spans, collection, after)) {
    const touches: Touch[] = [];
    for (const change of batch) {
      const { key, image, patchLsn } = change;
      if (last && last.key !== key) touches.push(last);
      if (last?.key !== key) last = { key, whole: undefined, patches: [], sample: image, bytes: 0 };
      if (!last.patches) continue;
      last.bytes += image.length;
      if (!patchLsn) last.whole = change;
      else if (last.patches.length >= HELD_PATCHES.items || last.bytes > HELD_PATCHES.bytes) last.patches = undefined;
      else last.patches.unshift({ lsn: patchLsn, image, deleted: false, patch: true });
    }
    yield touches;
  }
  if (last) yield [last];
}

export async function* takeWhile(
  reader: BatchReader<Revision>,
  wanted: (key: Key) => boolean,
): AsyncGenerator<Revision[]> {
  for (let first = await reader.fill(); first && wanted(first.key); first = await reader.fill()) {
    if (wanted(reader.last?.key ?? '')) {
      yield reader.take();
      continue;
    }
    const taken: Revision[] = [];
    for (let change = reader.item; change && wanted(change.key); change = reader.item) {
      taken.push(change);
      reader.advance();
    }
    yield taken;
  }
}

/** What stands for a document that is unknown, because the patch at an LSN does not fit. It gets the last patch. */
export type Unfit = (patch: Revision, lsn: number) => Revision | undefined;

/** Applies changes to some documents, a change at a time, so that a chain of any length takes no memory. */
async function* overlay(stored: Revision[], changes: Batches<Revision>, unfit: Unfit): AsyncGenerator<Revision[]> {
  let next = 0;
  let results: Revision[] = [];
  let current: Revision | undefined;
  let patched: Version | undefined;
  let lastPatch: Revision | undefined;
  const finish = () => {
    if (current && patched && lastPatch) {
      const { image, unfitAt } = patched.read();
      current = image ? { key: current.key, image, deleted: false, order: current.order } : unfit(lastPatch, unfitAt);
    }
    if (current && !current.deleted) results.push(current);
    current = patched = undefined;
  };
  for await (const batch of changes) {
    for (const change of batch) {
      if (change.key !== current?.key) {
        finish();
        for (let each = stored[next]; each && each.key <= change.key; each = stored[++next]) {
          if (each.key === change.key) current = each;
          else results.push(each);
        }
      }
      if (change.patchLsn) {
        patched ??= new Version(current?.deleted ? undefined : current?.image);
        patched.take({ lsn: change.patchLsn, image: change.image, deleted: false, patch: true });
        current ??= change;
        lastPatch = change;
      } else {
        current = fold(current, change);
      }
    }
    if (results.length > 0) yield results;
    results = [];
  }
  finish();
  results = results.concat(stored.slice(next));
  if (results.length > 0) yield results;
}

/** A collection's documents above a key, in key order. */
export function parts(
  state: State,
  collection: Collection,
  after: Key = '',
  unfit: Unfit = (_patch, lsn) => state.refuseUnfit(collection, lsn),
): AsyncGenerator<Part> {
  const { history } = state;
  const changes = changesIn(history, state.tail, collection.id, after);
  return changedParts(history, collection, state.manifests.get(collection.id)?.id, changes, unfit, after);
}

/** A manifest's documents above a key, after some changes that come in key order. */
export async function* changedParts(
  history: History,
  collection: Collection,
  manifest: number | undefined,
  source: Batches<Revision>,
  unfit: Unfit = () => undefined,
  after: Key = '',
): AsyncGenerator<Part> {
  await using changes = new BatchReader(source);
  const changed = (stored: Revision[], wanted: (key: Key) => boolean) =>
    overlay(stored, takeWhile(changes, wanted), unfit);
  for (const chunk of manifest ? chunksAfter(history.journal, manifest, after) : []) {
    let next = changes.item ?? (await changes.fill());
    if (next && next.key < chunk.firstKey) {
      yield* changed([], (key) => key < chunk.firstKey);
      next = await changes.fill();
    }
    if (chunk.firstKey > after && (!next || next.key > chunk.lastKey)) {
      yield chunk;
      await breathe();
    } else {
      const stored = decodeChunk(await readChunk(history, chunk), isCapped(collection));
      yield* changed(
        stored.filter(({ key }) => key > after),
        (key) => key <= chunk.lastKey,
      );
    }
  }
  yield* changed([], () => true);
}

export async function openPart(history: History, collection: Collection, part: Part): Promise<Revision[]> {
  return Array.isArray(part) ? part : decodeChunk(await readChunk(history, part), isCapped(collection));
}

/** The same, with every chunk opened. */
export function documents(state: State, collection: Collection, after: Key = '', unfit?: Unfit): Batches<Revision> {
  return pMapIterable(parts(state, collection, after, unfit), (part) => openPart(state.history, collection, part), {
    concurrency: READ_AHEAD,
  });
}

/** Sorts a capped collection's documents by their places, which are integers of either sign within 2^52 of zero. */
export const placeKey = ({ order, key }: Revision): Key => (order + 2 ** 52).toString(16).padStart(14, '0') + key;

/** A capped collection's documents, in the order they were inserted. */
export function documentsInOrder(state: State, collection: Collection): Batches<Revision> {
  const placed = mapBatches(documents(state, collection), (document) => ({ ...document, key: placeKey(document) }));
  return sortChanges(state.history, placed);
}
