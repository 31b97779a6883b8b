// A fork that began empty has not removed its fork point's documents: it has never seen them. So as a side it changes
// only what it has held, and as a base it stands for its own documents on top of those.
import { type Batches, joinByKey, rebatch } from '../../../base/async/batches.ts';
import type { Key } from '../../../base/bson/key.ts';
import {
  type Catalog,
  type Collection,
  isSameKind,
  isTimeSeries,
  sameBytes,
} from '../../../base/catalog/collection.ts';
import { type EmptyStart, emptyStartOf, inheritedCatalog } from '../../../history/branching/empty-start.ts';
import {
  type Delta,
  deltaBytes,
  difference,
  estimateDifference,
  type Side,
} from '../../../history/documents/difference.ts';
import { LOOKUP_BATCH, lookUp } from '../../../history/documents/lookup.ts';
import { documents } from '../../../history/documents/materialize.ts';
import { State } from '../../../history/documents/state.ts';
import type { Position } from '../../../history/lineage.ts';
import type { Base } from './base.ts';
import { pairUp } from './definitions.ts';

/** The collection as a state can read it, given that of its inherited catalog. */
export const readable = (state: State, collection: Collection | undefined): Collection | undefined =>
  collection && state.catalog.get(collection.name);

/** Matching two catalogs visits all their collections, and each of those asks. */
const matches = new WeakMap<Catalog, WeakMap<Catalog, Map<string | undefined, Collection | undefined>>>();

function matched(here: Catalog, there: Catalog) {
  const known = matches.get(here) ?? new WeakMap<Catalog, Map<string | undefined, Collection | undefined>>();
  const byName =
    known.get(there) ?? new Map(pairUp(here.values(), there.values()).map(([own, other]) => [own?.name, other]));
  matches.set(here, known.set(there, byName));
  return byName;
}

/** The collection of `there` that is the same as one of `here`. */
export function counterpart(here: Catalog, there: Catalog, collection: Collection | undefined): Collection | undefined {
  const other = collection && matched(here, there).get(collection.name);
  const isAlike =
    collection && other && isSameKind(collection, other) && isTimeSeries(collection) === isTimeSeries(other);
  return isAlike ? other : undefined;
}

/** Whether `state` has left documents behind that `other` may hold. */
export function isBlindTo(state: State, other: State): boolean {
  const start = emptyStartOf(state);
  return start !== undefined && start.branch !== emptyStartOf(other)?.branch;
}

/** A state that began empty, as a base. `under` is its fork point. It takes over both. */
export function overForkPoint(state: State, under: Base): Base {
  const catalog = inheritedCatalog(state);
  const below = (collection: Collection | undefined) => counterpart(catalog, under.catalog, collection);
  async function* layered(own: Collection, lower: Collection, side: Side, after?: Key): Batches<Delta> {
    const candidates = joinByKey(documents(state, own, after), under.deltas(lower, side, after), (key, held, delta) =>
      held ? { key, before: held.image, after: undefined } : delta,
    );
    for await (const batch of rebatch(candidates, LOOKUP_BATCH, deltaBytes)) {
      const keys = batch.map(({ key }) => key);
      const now = await lookUp(side.state, side.collection, keys);
      yield batch.flatMap(({ key, before }, at) => (sameBytes(before, now[at]) ? [] : { key, before, after: now[at] }));
    }
  }
  return {
    catalog,
    catalogOf: inheritedCatalog,
    deltas(collection, side, after) {
      const [own, lower] = [readable(state, collection), below(collection)];
      if (own && lower && isBlindTo(state, side.state)) return layered(own, lower, side, after);
      return difference({ state, collection: own }, side, after);
    },
    async images(collection, keys) {
      const own = readable(state, collection);
      if (!own) return [];
      const lower = await under.images(below(collection), keys);
      return (await lookUp(state, own, keys)).map((image, at) => image ?? lower[at]);
    },
    estimate(collection, side) {
      const id = readable(state, collection)?.id;
      return id !== undefined && id === side.collection?.id ? estimateDifference(state, side.state, id) : undefined;
    },
    checkKnown: (collection) => state.checkKnown(readable(state, collection) ?? null),
    [Symbol.dispose]: () => [state, under].forEach((each) => each[Symbol.dispose]()),
  };
}

/**
 * Gives each side that began empty its own side of a base: without the documents that it has never seen. `shared` is
 * the base's own empty start, and `agreedWith` opens where the base last agreed with a position.
 */
export function withEmptySides(base: Base, shared: EmptyStart | undefined, agreedWith: (from: Position) => Base): Base {
  const held = new DisposableStack();
  held.use(base);
  /** By the branch that began empty. They serve all its collections. */
  const opened = new Map<number, { forkPoint: State; agreed: Base }>();
  async function* unseenLeftOut(start: EmptyStart, collection: Collection | undefined, side: Side, after?: Key) {
    const { forkPoint, agreed } = opened.get(start.branch) ?? {
      forkPoint: held.use(new State(side.state.history, start.from)),
      agreed: held.use(agreedWith(start.from)),
    };
    opened.set(start.branch, { forkPoint, agreed });
    const inherited = inheritedCatalog(forkPoint);
    const left = collection
      ? counterpart(base.catalog, inherited, collection)
      : counterpart(inheritedCatalog(side.state), inherited, side.collection);
    const old = counterpart(base.catalog, agreed.catalog, collection);
    const toForkPoint = deltas(collection, { state: forkPoint, collection: readable(forkPoint, left) }, after);
    const own = difference({ state: side.state, collection: undefined }, side, after);
    const candidates = joinByKey(toForkPoint, own, (key, apart, has) => ({ key, apart, image: has?.after }));
    const bytesOf = ({ apart, image }: { apart: Delta | undefined; image: Buffer | undefined }) =>
      (apart ? deltaBytes(apart) : 0) + (image?.length ?? 0);
    for await (const batch of rebatch(candidates, LOOKUP_BATCH, bytesOf)) {
      const apartKeys = batch.flatMap(({ key, apart }) => (apart ? [key] : []));
      const agreedImages = (await agreed.images(old, apartKeys)).values();
      yield batch.flatMap(({ key, apart, image }): Delta | [] => {
        // What the base has changed since it agreed with the fork point came to the side by a merge.
        if (apart && !sameBytes(apart.before, agreedImages.next().value))
          return sameBytes(apart.before, image) ? [] : { key, before: apart.before, after: image };
        if (image) return { key, before: undefined, after: image };
        // What the fork point has changed is in the side's past, and a merge records it as taken.
        return apart && side.collection ? apart : [];
      });
    }
  }
  const deltas: Base['deltas'] = (collection, side, after) => {
    const start = emptyStartOf(side.state);
    if (!start || start.branch === shared?.branch) return base.deltas(collection, side, after);
    return unseenLeftOut(start, collection, side, after);
  };
  return { ...base, catalogOf: inheritedCatalog, deltas, [Symbol.dispose]: () => held.dispose() };
}
