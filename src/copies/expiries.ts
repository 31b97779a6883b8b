// TTLs run only while a copy is captured. Otherwise MongoDB would delete documents, and history would not know.
import assert from 'node:assert';
import { indexCollMod } from '../base/catalog/coll-mod.ts';
import { byIdentity, type Catalog, type Collection, type Definition, indexName } from '../base/catalog/collection.ts';
import {
  allExpiries,
  type Expiry,
  expiriesOf,
  isAmong,
  takesTtlChanges,
  withoutExpiries,
} from '../base/catalog/expiry.ts';
import { type Fields, setField } from '../base/catalog/fields.ts';
import { type Branch, heldExpiriesOf } from '../history/branches.ts';
import { readCatalog } from '../upstream/catalog.ts';
import type { Upstream } from '../upstream/connection.ts';
import { collMod, createIndexes, dropIndexes } from '../upstream/ddl.ts';
import type { Place } from '../upstream/documents.ts';

/** An index cannot lose its TTL without being built again, so for the moment of a move it gets the longest: 68 years. */
const PAUSED_SECONDS = 2 ** 31 - 1;

/** The TTLs that the branch's copy enforces. */
export const runningExpiries = (branch: Branch, catalog: Catalog): Expiry[] =>
  allExpiries(catalog).filter((expiry) => !isAmong(expiry, heldExpiriesOf(branch)));

type Mode = 'pause' | 'run';

/** Where `collMod` cannot set an index's TTL, the index is absent while it is paused. */
async function switchIndex(place: Place, collection: Collection, name: string, mode: Mode): Promise<void> {
  const physical = (await readCatalog(place.upstream, place.database, place.name)).get(place.name);
  const named = ({ indexes }: Definition) => indexes.filter((index) => indexName(index) === name);
  const wanted = mode === 'run' ? named(collection) : [];
  if (!physical || named(physical).some((index) => wanted[0]?.equals(index))) return;
  await dropIndexes(place, named(physical).map(indexName));
  await createIndexes(place, collection, wanted);
}

/** It can be repeated. */
export async function setExpiries(
  { upstream, database }: { upstream: Upstream; database: string },
  catalog: Catalog,
  expiries: Expiry[],
  mode: Mode,
): Promise<void> {
  const collections = byIdentity(catalog);
  for (const { collection: id, index, seconds } of expiries) {
    const collection = collections.get(id);
    assert(collection, 'A TTL belongs to a collection of its catalog.');
    const place = { upstream, database, name: collection.name };
    if (index === null) {
      const change: Fields = new Map();
      setField(change, 'expireAfterSeconds', mode === 'run' ? seconds : 'off');
      await collMod(place, change);
    } else if (collection.indexes.some((each) => indexName(each) === index && takesTtlChanges(collection, each))) {
      await collMod(place, indexCollMod(index, { expireAfterSeconds: mode === 'run' ? seconds : PAUSED_SECONDS }));
    } else {
      await switchIndex(place, collection, index, mode);
    }
  }
}

/** A collection as a move leaves it: with no TTL, and without the indexes that `setExpiries` is about to build. */
export function atRest(collection: Collection, resuming: Expiry[]): Definition {
  const isLater = (index: Buffer) =>
    !takesTtlChanges(collection, index) &&
    resuming.some((e) => e.collection === collection.id && e.index === indexName(index));
  const quiet = withoutExpiries(collection, expiriesOf(collection));
  return { ...quiet, indexes: quiet.indexes.filter((index) => !isLater(index)) };
}

/** A physical collection, with the paused TTLs that are about to run again counted as absent. */
export function withoutPaused(physical: Definition, resuming: Expiry[]): Definition {
  const collection = { ...physical, id: 0 };
  const paused = expiriesOf(collection).filter(
    ({ index, seconds }) => seconds === PAUSED_SECONDS && resuming.some((expiry) => expiry.index === index),
  );
  return withoutExpiries(collection, paused);
}
