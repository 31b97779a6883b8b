import { type Batches, BatchReader, batchesOf, joinByKey, rebatch } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import type { Key } from '../../base/bson/key.ts';
import { type Collection, sameBytes } from '../../base/catalog/collection.ts';
import { weigh } from '../blocks.ts';
import { blocksOfKeys, epochsOf } from '../key-index.ts';
import { divergence, isWhole, type Leg } from '../lineage.ts';
import { LOOKUP_BATCH, lookUp, typicalBytes } from './lookup.ts';
import { documents, openPart, type Part, parts, type Touch, touchesIn } from './materialize.ts';
import type { Revision } from './sorter.ts';
import type { State } from './state.ts';
import { versionAfter } from './version.ts';

/** A document that differs. Undefined is its absence. */
export interface Delta {
  key: Key;
  before: Buffer | undefined;
  after: Buffer | undefined;
}

/** A collection in a state, or its absence from it. */
export interface Side {
  state: State;
  collection: Collection | undefined;
}

export const deltaBytes = ({ before, after }: Delta): number => (before?.length ?? 0) + (after?.length ?? 0);

const delta = (key: Key, before: Buffer | undefined, after: Buffer | undefined): Delta | undefined =>
  sameBytes(before, after) ? undefined : { key, before, after };

/** The difference of two streams of documents in key order. */
export const compare = (before: Batches<Revision>, after: Batches<Revision>): Batches<Delta> =>
  joinByKey(before, after, (key, a, b) => delta(key, a?.image, b?.image));

/** The entries that separate two states, if all of them are still stored. */
function legsBetween(from: State, to: State): [Leg[], Leg[]] | undefined {
  const legs = divergence(from.history.journal, from.position, to.position);
  return legs.flat().every(isWhole) ? legs : undefined;
}

/** An upper bound on how many documents of one collection differ, or undefined if only a comparison can tell. */
export function estimateDifference(from: State, to: State, collection: number): number | undefined {
  const legs = legsBetween(from, to);
  return legs && weigh(from.history.journal, legs.flat(), collection).entries;
}

/** Those keys that the entries between two states may name. It asks the key index, and opens no block. */
export async function touchedAmong(from: State, to: State, collection: number, keys: Key[]): Promise<Set<Key>> {
  const { journal } = from.history;
  const legs = legsBetween(from, to);
  const touched = new Set(legs ? [] : keys);
  for (const leg of legs?.flat() ?? []) {
    if (weigh(journal, [leg], collection).entries === 0) continue;
    for (const { epoch } of epochsOf(journal, leg, collection)) {
      for (const { holders } of blocksOfKeys(journal, leg, collection, epoch, keys, (key) => key))
        for (const key of holders) touched.add(key);
      await breathe();
    }
  }
  return touched;
}

/** Visits only the documents that the entries between the states name. */
async function* byEntries(from: State, to: State, collection: Collection, legs: [Leg[], Leg[]], after: Key) {
  const { history } = from;
  const touched = joinByKey(
    touchesIn(history, legs[0], collection.id, after),
    touchesIn(history, legs[1], collection.id, after),
    (key, ours, theirs) => ({ key, ours, theirs }),
  );
  type Item = { key: Key; ours: Touch | undefined; theirs: Touch | undefined };
  const typical = typicalBytes(from, collection);
  const sizeOf = ({ ours, theirs }: Item) => typical + (ours?.bytes ?? typical) + (theirs?.bytes ?? typical);
  const lookUpAll = async (state: State, items: Item[]) => {
    const images = await lookUp(
      state,
      collection,
      items.map(({ key }) => key),
    );
    return new Map(items.map((item, at) => [item, images[at]]));
  };
  for await (const batch of rebatch(touched, LOOKUP_BATCH, sizeOf)) {
    // What one side did not touch is there as it was where they parted.
    const parted = new Map([
      ...(await lookUpAll(
        from,
        batch.filter(({ ours }) => !ours),
      )),
      ...(await lookUpAll(
        to,
        batch.filter(({ theirs }) => !theirs),
      )),
    ]);
    const imagesOn = async (side: 'ours' | 'theirs', state: State) => {
      const unknown: Item[] = [];
      const images = batch.map((item) => {
        const { whole, patches } = item[side] ?? { patches: [] };
        const base = whole ? (whole.deleted ? undefined : whole.image) : parted.get(item);
        const image = patches && versionAfter(base, patches).image;
        if (!image && patches?.length !== 0) unknown.push(item);
        return image;
      });
      const found = await lookUpAll(state, unknown);
      return batch.map((item, at) => images[at] ?? found.get(item));
    };
    const [before, now] = [await imagesOn('ours', from), await imagesOn('theirs', to)];
    yield batch.flatMap(({ key }, at) => delta(key, before[at], now[at]) ?? []);
  }
}

async function* singly(source: AsyncIterable<Part>): AsyncGenerator<Part[]> {
  for await (const part of source) yield [part];
}

/** Walks both sides in full, but does not open a chunk that both have. */
async function* byParts(from: State, ours: Collection, to: State, theirs: Collection, after: Key) {
  await using left = new BatchReader(singly(parts(from, ours, after)));
  await using right = new BatchReader(singly(parts(to, theirs, after)));
  const firstKey = (part: Part) => (Array.isArray(part) ? (part[0]?.key ?? '') : part.firstKey);
  const next = async (reader: BatchReader<Part>) => {
    await reader.fill();
    return reader.take()[0];
  };
  let [a, b] = [await next(left), await next(right)];
  while (a || b) {
    if (a && b && !Array.isArray(a) && !Array.isArray(b) && a.id === b.id) {
      [a, b] = [await next(left), await next(right)];
    } else if (a && !Array.isArray(a) && (!b || a.firstKey <= firstKey(b))) {
      a = await openPart(from.history, ours, a);
    } else if (b && !Array.isArray(b) && (!a || b.firstKey <= firstKey(a))) {
      b = await openPart(to.history, theirs, b);
    } else {
      // Go as far as both sides are known: to the end of an open part, and not into a closed one.
      const known = (part: Part | undefined, key: Key) =>
        !part || (Array.isArray(part) ? key <= (part.at(-1)?.key ?? '') : key < part.firstKey);
      const [leftPart, rightPart] = [a, b];
      const split = (part: Part | undefined): [Revision[], Part | undefined] => {
        if (!Array.isArray(part)) return [[], part];
        const cut = part.findIndex(({ key }) => !known(leftPart, key) || !known(rightPart, key));
        return cut < 0 ? [part, undefined] : [part.slice(0, cut), part.slice(cut)];
      };
      const [[before, restA], [now, restB]] = [split(a), split(b)];
      yield* compare(batchesOf(before), batchesOf(now));
      [a, b] = [restA ?? (await next(left)), restB ?? (await next(right))];
    }
  }
}

/** A point read costs about as much as streaming so many of these. Where reads are many, they share their chunks. */
const POINT_READ_COST = { entries: 20, stored: 5 };

/** The documents that differ between two sides, in key order, from above a key. */
export function difference(from: Side, to: Side, after: Key = ''): Batches<Delta> {
  const all = ({ state, collection }: Side) =>
    collection ? documents(state, collection, after) : batchesOf<Revision>();
  if (!from.collection || !to.collection) return compare(all(from), all(to));
  const { journal } = from.state.history;
  const { id } = to.collection;
  const legs = from.collection.id === id ? legsBetween(from.state, to.state) : undefined;
  if (legs) {
    const changed = weigh(journal, legs.flat(), id).entries;
    if (changed === 0) return batchesOf();
    const streamed = weigh(journal, [...from.state.tail, ...to.state.tail], id).entries;
    const stored = to.state.manifests.get(id)?.documents ?? 0;
    if (changed < streamed / POINT_READ_COST.entries + stored / POINT_READ_COST.stored)
      return byEntries(from.state, to.state, to.collection, legs, after);
  }
  return byParts(from.state, from.collection, to.state, to.collection, after);
}
