// What a merge or a diff starts from: one state, or several merge bases merged into a virtual one, as Git does.
import { type Batches, batchesOf, joinByKey, rebatch } from '../../../base/async/batches.ts';
import type { Key } from '../../../base/bson/key.ts';
import { documentOf, field, Type } from '../../../base/bson/raw.ts';
import { type Catalog, type Collection, sameBytes } from '../../../base/catalog/collection.ts';
import { fieldsOf } from '../../../base/catalog/fields.ts';
import { ambiguousDocument, virtualBase } from '../../../base/merge/fields.ts';
import {
  type Delta,
  deltaBytes,
  difference,
  estimateDifference,
  type Side,
  touchedAmong,
} from '../../../history/documents/difference.ts';
import { LOOKUP_BATCH, lookUp } from '../../../history/documents/lookup.ts';
import { State } from '../../../history/documents/state.ts';
import { mergeDefinitions, type PartConflict, type Triple, tripleUp } from './definitions.ts';

type Images = (Buffer | undefined)[];

export interface Base extends Disposable {
  catalog: Catalog;
  /** The catalog by which a side's collections are matched with these. */
  catalogOf: (side: State) => Catalog;
  /** The documents in which a side differs from one of its collections, in key order. */
  deltas(collection: Collection | undefined, side: Side, after?: Key): Batches<Delta>;
  images(collection: Collection | undefined, keys: Key[]): Promise<Images>;
  /** An upper bound on how many deltas there are, where one is known without reading them. */
  estimate(collection: Collection | undefined, side: Side): number | undefined;
  /** Where there is an estimate: some keys, less those in which the side is known not to differ. */
  touched?(side: State, collection: Collection, keys: Key[]): Promise<Set<Key>>;
  checkKnown(collection?: Collection): void;
  /** The single bases that a virtual one is made of, each with its own form of a collection. */
  singles?(collection: Collection | undefined): { base: Base; collection: Collection | undefined }[] | undefined;
}

/** It takes over the state. */
export function stateBase(state: State): Base {
  return {
    catalog: state.catalog,
    catalogOf: (side) => side.catalog,
    deltas: (collection, side, after) => difference({ state, collection }, side, after),
    images: (collection, keys) => lookUp(state, collection, keys),
    estimate: (collection, side) =>
      collection && collection.id === side.collection?.id
        ? estimateDifference(state, side.state, collection.id)
        : undefined,
    touched: (side, { id }, keys) => touchedAmong(state, side, id, keys),
    checkKnown: (collection) => state.checkKnown(collection ?? null),
    [Symbol.dispose]: () => state[Symbol.dispose](),
  };
}

/** Bytes that equal no real part, and that still name their index. */
function ambiguousPart({ path: [kind, name = ''], ours, theirs }: PartConflict): Buffer {
  const unknown = (label: string) => field(Type.minKey, label, Buffer.alloc(0));
  if (kind === 'name') return Buffer.from(`${String(ours)}, or ${String(theirs)}`);
  if (kind === 'options') return unknown(name);
  return documentOf([unknown('ambiguous'), ...fieldsOf(ours ?? theirs ?? documentOf([])).values()]);
}

/** Without `under`, their own base, whatever `a` and `b` disagree on is ambiguous. */
export function virtual(a: Base, b: Base, under: Base | undefined): Base {
  const catalog: Catalog = new Map();
  const sources = new Map<Collection | undefined, Triple>();
  for (const triple of tripleUp(under?.catalog ?? new Map(), a.catalog, b.catalog)) {
    const { base, ours, theirs } = triple;
    const either = ours ?? theirs;
    // What one side dropped counts as dropped. If the other had changed it, that shows again as a creation.
    if (!either || (base && !(ours && theirs))) continue;
    const collection = {
      ...(ours && theirs ? mergeDefinitions(base, ours, theirs, ambiguousPart) : either),
      id: either.id,
    };
    catalog.set(collection.name, collection);
    sources.set(collection, triple);
  }
  const images = async (collection: Collection | undefined, keys: Key[]): Promise<Images> => {
    const source = sources.get(collection);
    const [ours, theirs] = [await a.images(source?.ours, keys), await b.images(source?.theirs, keys)];
    const base = await under?.images(source?.base, keys);
    return keys.map((_key, at) => {
      const either = ours[at] ?? theirs[at];
      if (!either || sameBytes(ours[at], theirs[at])) return either;
      return base ? virtualBase(base[at], ours[at], theirs[at]) : ambiguousDocument(either);
    });
  };
  async function* deltas(collection: Collection | undefined, side: Side, after?: Key) {
    const source = sources.get(collection);
    const [left, right] = [a.deltas(source?.ours, side, after), b.deltas(source?.theirs, side, after)];
    const candidates = joinByKey(left, right, (_key, x, y) => x ?? y);
    for await (const batch of rebatch(candidates, LOOKUP_BATCH, deltaBytes)) {
      const keys = batch.map(({ key }) => key);
      const before = await images(collection, keys);
      yield batch.flatMap((delta, at) => (sameBytes(before[at], delta.after) ? [] : { ...delta, before: before[at] }));
    }
  }
  return {
    catalog,
    catalogOf: a.catalogOf,
    images,
    deltas: (collection, side, after) =>
      collection || side.collection ? deltas(collection, side, after) : batchesOf(),
    estimate: () => undefined,
    singles(collection) {
      const { ours, theirs } = sources.get(collection) ?? {};
      return [...(a.singles?.(ours) ?? [{ base: a, collection: ours }]), { base: b, collection: theirs }];
    },
    checkKnown(collection) {
      a.checkKnown(sources.get(collection)?.ours);
      b.checkKnown(sources.get(collection)?.theirs);
    },
    [Symbol.dispose]: () => [a, b, under].forEach((each) => each?.[Symbol.dispose]()),
  };
}
