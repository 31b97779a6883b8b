// A base whose collections come from several others.
import { batchesOf } from '../../../base/async/batches.ts';
import type { Catalog, Collection } from '../../../base/catalog/collection.ts';
import type { Base } from './base.ts';

/** The part of a base that reads documents. */
export type Documents = Pick<Base, 'deltas' | 'images' | 'estimate' | 'touched' | 'checkKnown' | 'singles'>;

/** A collection as it is defined, and where its documents are: in `collection` of `base`, or nowhere. */
export interface Route {
  defined: Collection;
  base: Documents;
  collection: Collection | undefined;
}

export const routeTo = (base: Documents, collection: Collection): Route => ({ defined: collection, base, collection });

/** `others` answers for the collections that it lacks. It takes over `held`, which has all the bases. */
export function routed(routes: Route[], others: Base, held: DisposableStack): Base {
  const catalog: Catalog = new Map();
  for (const { defined } of routes) {
    // A rename that has come only in part can leave two with one name. Identities tell them apart.
    catalog.set(catalog.has(defined.name) ? `${defined.name}\0${defined.id}` : defined.name, defined);
  }
  const byDefinition = new Map<Collection | undefined, Route>(routes.map((route) => [route.defined, route]));
  const byIdentity = new Map(routes.map((route) => [route.collection?.id, route]));
  const routeOf = (collection: Collection | undefined) =>
    byDefinition.get(collection) ?? { base: others, collection: undefined };
  const owned = held.move();
  return {
    catalog,
    catalogOf: others.catalogOf,
    deltas(defined, side, after) {
      const { base, collection } = routeOf(defined);
      return collection || side.collection ? base.deltas(collection, side, after) : batchesOf();
    },
    images: (defined, keys) => routeOf(defined).base.images(routeOf(defined).collection, keys),
    estimate: (defined, side) => routeOf(defined).base.estimate(routeOf(defined).collection, side),
    touched: async (side, own, keys) =>
      (await byIdentity.get(own.id)?.base.touched?.(side, own, keys)) ?? new Set(keys),
    singles(defined) {
      const { base, collection } = routeOf(defined);
      return base.singles?.(collection);
    },
    checkKnown: (defined) => routeOf(defined).base.checkKnown(routeOf(defined).collection),
    [Symbol.dispose]: () => owned.dispose(),
  };
}
