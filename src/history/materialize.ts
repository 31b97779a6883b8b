// The one materializer: a streaming merge of a state's snapshot with the entries above it.
import { pMapIterable } from 'p-map';
import { type Batches, BatchReader, batchesOf, joinByKey, mapBatches } from '../base/async/batches.ts';
import { breathe } from '../base/async/breathe.ts';
import { documentKey, type Key } from '../base/bson/key.ts';
import { type Collection, isCapped } from '../base/catalog/collection.ts';
import { blockIds, inSpan, readBlock } from './blocks.ts';
import { type Chunk, chunksAfter, decodeChunk, readChunk } from './chunks.ts';
import type { History } from './history.ts';
import type { Span } from './lineage.ts';
import { fold, type Revision, sortChanges } from './sorter.ts';
import type { State } from './state.ts';

/** Part of a collection: a chunk that no entry touches, which need not be opened, or some documents. */
export type Part = Chunk | Revision[];

/** Chunks that are read ahead. */
export const READ_AHEAD = 8;

async function* replay(history: History, spans: readonly Span[], collection: number, after: Key) {
  for (const span of spans.toReversed()) {
    for (const id of blockIds(history.journal, span, collection)) {
      const changes: Revision[] = [];
      for (const { lsn, image, deleted, order } of readBlock(history, id).entries) {
        if (!inSpan(span, lsn)) continue;
        const key = documentKey(image);
        if (key > after) changes.push({ key, image, deleted, order });
      }
      // A few kept images would hold their whole block in memory, unseen by the sorter's count.
      if (after !== '') for (const change of changes) change.image = Buffer.from(change.image);
      yield changes;
    }
  }
}

/** The last change to each document in some spans (newest first), in key order. */
export function changesIn(history: History, spans: readonly Span[], collection: number, after: Key = '') {
  return sortChanges(history, replay(history, spans, collection, after));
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

function overlay(stored: Revision[], changes: Batches<Revision>): Batches<Revision> {
  return joinByKey(batchesOf(stored), changes, (_key, document, change) => {
    if (!change) return document;
    return change.deleted ? undefined : fold(document, change);
  });
}

/** A collection's documents above a key, in key order. */
export async function* parts(state: State, collection: Collection, after: Key = ''): AsyncGenerator<Part> {
  const { history } = state;
  const manifest = state.manifests.get(collection.id);
  await using changes = new BatchReader(changesIn(history, state.tail, collection.id, after));
  for (const chunk of manifest ? chunksAfter(history.journal, manifest.id, after) : []) {
    let next = changes.item ?? (await changes.fill());
    if (next && next.key < chunk.firstKey) {
      yield* overlay(
        [],
        takeWhile(changes, (key) => key < chunk.firstKey),
      );
      next = await changes.fill();
    }
    if (chunk.firstKey > after && (!next || next.key > chunk.lastKey)) {
      yield chunk;
      await breathe();
    } else {
      const stored = decodeChunk(await readChunk(history, chunk), isCapped(collection));
      yield* overlay(
        stored.filter(({ key }) => key > after),
        takeWhile(changes, (key) => key <= chunk.lastKey),
      );
    }
  }
  yield* overlay(
    [],
    takeWhile(changes, () => true),
  );
}

export async function openPart(history: History, collection: Collection, part: Part): Promise<Revision[]> {
  return Array.isArray(part) ? part : decodeChunk(await readChunk(history, part), isCapped(collection));
}

/** The same, with every chunk opened. */
export function documents(state: State, collection: Collection, after: Key = ''): Batches<Revision> {
  return pMapIterable(parts(state, collection, after), (part) => openPart(state.history, collection, part), {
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
