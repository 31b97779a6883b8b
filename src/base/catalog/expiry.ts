// A copy that must not change by itself is built without its TTLs. History keeps their true values.
import { documentOf, field, Type } from '../bson/raw.ts';
import { type Catalog, type Collection, type Definition, indexName, isTimeSeries } from './collection.ts';
import { fieldsOf, nestedField, plainField, withoutFields } from './fields.ts';

export interface Expiry {
  collection: number;
  /** Null for the expiry of a clustered or time-series collection itself. */
  index: string | null;
  seconds: number;
}

const secondsOf = (document: Buffer): unknown => plainField(fieldsOf(document), 'expireAfterSeconds');

export function expiriesOf({ id, options, indexes }: Collection): Expiry[] {
  const holders = [{ index: null, document: options }, ...indexes.map((i) => ({ index: indexName(i), document: i }))];
  return holders.flatMap(({ index, document }) => {
    const seconds = secondsOf(document);
    return typeof seconds === 'number' ? [{ collection: id, index, seconds }] : [];
  });
}

export const allExpiries = (catalog: Catalog): Expiry[] => [...catalog.values()].flatMap(expiriesOf);

/** Journal format 1 could hold a fraction of a second, which MongoDB cuts off. */
export const isAmong = ({ collection, index, seconds }: Expiry, list: readonly Expiry[]): boolean =>
  list.some((e) => e.collection === collection && e.index === index && Math.trunc(e.seconds) === Math.trunc(seconds));

/** Whether `collMod` can set the TTL of a collection's indexes. Otherwise the index has to be built again. */
export const takesTtlChanges = (definition: Definition): boolean => !isTimeSeries(definition);

/** An index of a time series repeats its TTL in the definition that its client gave. */
export function withoutTtl(optionsOrIndex: Buffer): Buffer {
  const fields = fieldsOf(withoutFields(optionsOrIndex, 'expireAfterSeconds'));
  const given = nestedField(fields, 'originalSpec');
  if (given) fields.set('originalSpec', field(Type.document, 'originalSpec', withoutTtl(given)));
  return documentOf([...fields.values()]);
}

/** The collection as a copy holds it. A TTL whose value has since been changed is no longer the one in `held`. */
export function withoutExpiries(collection: Collection, held: readonly Expiry[]): Collection {
  if (!held.some((expiry) => expiry.collection === collection.id)) return collection;
  const lifted = new Set(expiriesOf(collection).flatMap((expiry) => (isAmong(expiry, held) ? [expiry.index] : [])));
  const strip = (document: Buffer, index: string | null) => (lifted.has(index) ? withoutTtl(document) : document);
  return {
    ...collection,
    options: strip(collection.options, null),
    indexes: collection.indexes.map((index) => strip(index, indexName(index))),
  };
}
