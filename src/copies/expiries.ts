// TTLs run only while a copy is captured. Otherwise MongoDB would delete documents, and history would not know.
import { documentOf, field, Type } from '../base/bson/raw.ts';
import { byIdentity, type Catalog, type Definition } from '../base/catalog/collection.ts';
import { allExpiries, type Expiry, expiriesOf, isAmong, withoutExpiries } from '../base/catalog/expiry.ts';
import { type Fields, setField } from '../base/catalog/fields.ts';
import { type Branch, heldExpiriesOf } from '../history/branches.ts';
import type { Upstream } from '../upstream/connection.ts';
import { collMod } from '../upstream/ddl.ts';

/** An index cannot lose its TTL without being built again, so for the moment of a move it gets the longest: 68 years. */
const PAUSED_SECONDS = 2 ** 31 - 1;

/** The TTLs that the branch's copy enforces. */
export const runningExpiries = (branch: Branch, catalog: Catalog): Expiry[] =>
  allExpiries(catalog).filter((expiry) => !isAmong(expiry, heldExpiriesOf(branch)));

export async function setExpiries(
  { upstream, database }: { upstream: Upstream; database: string },
  catalog: Catalog,
  expiries: Expiry[],
  mode: 'pause' | 'run',
): Promise<void> {
  const collections = byIdentity(catalog);
  for (const { collection, index, seconds } of expiries) {
    const change: Fields = new Map();
    const paused = index === null ? 'off' : PAUSED_SECONDS;
    setField(change, 'expireAfterSeconds', mode === 'run' ? seconds : paused);
    if (index !== null) setField(change, 'name', index);
    const nested = new Map([['index', field(Type.document, 'index', documentOf([...change.values()]))]]);
    await collMod(
      { upstream, database, name: collections.get(collection)?.name ?? '' },
      index === null ? change : nested,
    );
  }
}

/** A physical collection, with the paused TTLs that are about to run again counted as absent. */
export function withoutPaused(physical: Definition, resuming: Expiry[]): Definition {
  const collection = { ...physical, id: 0 };
  const paused = expiriesOf(collection).filter(
    ({ index, seconds }) => seconds === PAUSED_SECONDS && resuming.some((expiry) => expiry.index === index),
  );
  return withoutExpiries(collection, paused);
}
