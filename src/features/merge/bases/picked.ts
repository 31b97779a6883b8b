// After a pick, no position holds what the sides share. So the base is given the pick, as the target was.
import { type Batches, joinByKey, mapBatches, rebatch } from '../../../base/async/batches.ts';
import type { Key } from '../../../base/bson/key.ts';
import { documentOf } from '../../../base/bson/raw.ts';
import { decodeRecord, encodeRecord } from '../../../base/bson/record.ts';
import { type Collection, isTimeSeries, sameBytes } from '../../../base/catalog/collection.ts';
import {
  ambiguousPaths,
  bothSides,
  type FieldConflict,
  type FieldResolution,
  isAmbiguous,
  mergeDocument,
} from '../../../base/merge/fields.ts';
import { documentValue, fieldMap, same, type Value } from '../../../base/merge/values.ts';
import type { Picking } from '../../../history/ancestry/parts.ts';
import type { Piece } from '../../../history/ancestry/shared-past.ts';
import { emptyStartOf, inheritedCatalog } from '../../../history/branching/empty-start.ts';
import { type Delta, deltaBytes, type Side } from '../../../history/documents/difference.ts';
import { LOOKUP_BATCH, lookUp } from '../../../history/documents/lookup.ts';
import { Spool } from '../../../history/documents/spool.ts';
import { State } from '../../../history/documents/state.ts';
import type { History } from '../../../history/history.ts';
import { isReadable } from '../../../history/recipe.ts';
import { type Base, virtual } from './base.ts';
import { canBecome, mergeDefinitions, partOf, type Triple, tripleUp } from './definitions.ts';
import { counterpart, readable } from './empty-start.ts';
import { type Documents, type Route, routed, routeTo } from './routed.ts';

/** The sides of that merge: the start of the picked range, what is shared without it, and its end. */
type PickSides = Record<keyof Triple, Base>;

interface Replay {
  sides: PickSides;
  end: State;
  /** The target after the pick. */
  outcome: State | undefined;
  picking: Picking | undefined;
  /** Whether `sides.ours` has picks of its own. */
  isStacked: boolean;
}

type Images = Triple<Buffer> & { key: Key };

const valueAt = (document: Buffer | undefined, path: string[]) =>
  path.reduce<Value | undefined>(
    (value, name) => fieldMap(value)?.get(Buffer.from(name).toString('latin1')),
    document && documentValue(document),
  );

/**
 * A conflict here is a field that the source also wrote before the range. If the target still had the shared value after
 * the pick, neither write came, and both are still to be merged. If it had the pick's value, both came. Otherwise
 * a number or an array has had only the picked change, and any other value has been dealt with.
 */
async function withPickedWrites({ outcome, picking }: Replay, result: Collection | undefined, batch: Images[]) {
  const isContested = ({ base, ours, theirs }: Images) => !sameBytes(base, ours) && !sameBytes(base, theirs);
  const keys = batch.filter(isContested).map(({ key }) => key);
  const own = outcome && readable(outcome, result);
  const found = own && keys.length > 0 ? await lookUp(outcome, own, keys) : [];
  const results = new Map(keys.map((key, at) => [key, found[at]]));
  const combines = picking?.rules.numbers ?? picking?.rules.arrays;
  return batch.map(({ key, base, ours, theirs }) => {
    const settle = (conflict: FieldConflict): FieldResolution => {
      // A sum with an unknown term is unknown too.
      const unknown = combines && [conflict.ours, conflict.base].find((value) => value && isAmbiguous(value));
      if (unknown) return { value: unknown };
      const value = valueAt(results.get(key), conflict.path);
      if (!outcome || same(value, conflict.theirs)) return 'theirs';
      return same(value, conflict.ours) ? 'ours' : { value: bothSides(conflict) ?? conflict.theirs };
    };
    // Two unknown values have the same bytes, and need not be equal.
    const disputed = combines && ours && base ? ambiguousPaths(documentValue(ours)) : undefined;
    return mergeDocument(base, ours, theirs, { ...picking?.rules, settle, disputed }).merged;
  });
}

/** Reads a stream to its end first, so that the sorts behind it are over before the reader's own begin. */
async function* spooled(history: History, deltas: Batches<Delta>): Batches<Delta> {
  await using spool = new Spool(history);
  for await (const batch of deltas) await spool.add(batch.map((delta) => encodeRecord({ ...delta })));
  yield* mapBatches(spool.records(), (record) => decodeRecord<Delta>(record));
}

function pickedDocuments(pick: Replay, triple: Triple, result: Collection | undefined): Documents {
  const { sides, end } = pick;
  async function* deltas(side: Side, after?: Key): Batches<Delta> {
    const apart = sides.ours.deltas(triple.ours, side, after);
    const joined = joinByKey(
      pick.isStacked ? spooled(end.history, apart) : apart,
      sides.base.deltas(triple.base, { state: end, collection: readable(end, triple.theirs) }, after),
      (key, delta, picked) => ({ key, delta, picked }),
    );
    const bytesOf = ({ delta, picked }: Record<'delta' | 'picked', Delta | undefined>) =>
      (delta ? deltaBytes(delta) : 0) + (picked ? 2 * deltaBytes(picked) : 0);
    for await (const batch of rebatch(joined, LOOKUP_BATCH, bytesOf)) {
      // Where the side has no delta it is as was shared, unless it began empty and never saw that.
      const keys = batch.flatMap(({ key, delta }) => (delta ? [] : key));
      const shared = await sides.ours.images(triple.ours, keys);
      const held =
        emptyStartOf(side.state) && side.collection ? await lookUp(side.state, side.collection, keys) : shared;
      const unchanged = new Map(keys.map((key, at) => [key, { key, before: held[at], after: held[at] }]));
      const unseen = new Set(keys.filter((_key, at) => shared[at] && !held[at]));
      const own = batch.map(({ key, delta, picked }) => ({ ...((delta ?? unchanged.get(key)) as Delta), picked }));
      const contested = own.flatMap(({ key, before, picked }) =>
        picked && !unseen.has(key) ? { key, base: picked.before, ours: before, theirs: picked.after } : [],
      );
      const images = await withPickedWrites(pick, result, contested);
      const bases = new Map(contested.map(({ key }, at) => [key, images[at]]));
      yield own.flatMap(({ key, before: old, after: now }) => {
        const before = bases.has(key) ? bases.get(key) : old;
        return sameBytes(before, now) ? [] : { key, before, after: now };
      });
    }
  }
  return {
    deltas: (_collection, side, after) => deltas(side, after),
    async images(_collection, keys) {
      const base = await sides.base.images(triple.base, keys);
      const ours = await sides.ours.images(triple.ours, keys);
      const theirs = await sides.theirs.images(triple.theirs, keys);
      const batch = keys.map((key, at) => ({ key, base: base[at], ours: ours[at], theirs: theirs[at] }));
      return await withPickedWrites(pick, result, batch);
    },
    estimate: () => undefined,
    checkKnown() {
      for (const side of ['base', 'ours', 'theirs'] as const) sides[side].checkKnown(triple[side]);
    },
  };
}

function routeOf(pick: Replay, triple: Triple, series: Base): Route | undefined {
  const { sides, outcome, picking } = pick;
  const { base, ours, theirs } = triple;
  if (!theirs) return ours && !base ? routeTo(sides.ours, ours) : undefined;
  if (!ours && !base) return routeTo(sides.theirs, theirs);
  // A time series is picked only where nothing before the range is left out, so it holds what either holds.
  const joined = ours && isTimeSeries(theirs) && counterpart(sides.ours.catalog, series.catalog, ours);
  if (joined) return routeTo(series, joined);

  const result = outcome && counterpart(sides.theirs.catalog, inheritedCatalog(outcome), theirs);
  const isTargets = !ours && result && result.id <= (picking?.since ?? 0);
  // The pick took such a collection whole, or not at all.
  if (ours ? !canBecome(ours, theirs) : !isTargets)
    return result || !outcome ? routeTo(sides.theirs, theirs) : ours && routeTo(sides.ours, ours);
  const shared = ours ?? { ...theirs, options: documentOf([]), indexes: [] };
  const definition = mergeDefinitions(base, shared, theirs, (part) =>
    result && sameBytes(partOf(result, part.path), part.ours) ? part.ours : part.theirs,
  );
  const defined = { ...definition, id: shared.id };
  return routeTo(pickedDocuments(pick, triple, result), defined);
}

/** It takes over the sides. */
export function pickedBase(history: History, sides: PickSides, { to, pick: picking }: Piece, isStacked: boolean): Base {
  using held = new DisposableStack();
  const series = held.use(virtual(sides.ours, sides.theirs, sides.base));
  const after = picking?.outcome;
  const outcome = after && isReadable(history.journal, after) ? held.use(new State(history, after)) : undefined;
  const pick = { sides, end: held.use(new State(history, to)), outcome, picking, isStacked };
  const triples = tripleUp(sides.base.catalog, sides.ours.catalog, sides.theirs.catalog);
  return routed(
    triples.flatMap((triple) => routeOf(pick, triple, series) ?? []),
    sides.ours,
    held,
  );
}
