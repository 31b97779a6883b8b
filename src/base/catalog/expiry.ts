// A copy that must not change by itself is built without its TTLs. History keeps their true values.
import { type Catalog, type Collection, indexName } from './collection.ts';
import { fieldsOf, plainField, sortedDocument } from './fields.ts';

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

export const isAmong = (expiry: Expiry, list: readonly Expiry[]): boolean =>
  list.some((e) => e.collection === expiry.collection && e.index === expiry.index && e.seconds === expiry.seconds);

/** The collection as a copy holds it. A TTL whose value has since been changed is no longer the one in `held`. */
export function withoutExpiries(collection: Collection, held: readonly Expiry[]): Collection {
  if (!held.some((expiry) => expiry.collection === collection.id)) return collection;
  const lifted = new Set(expiriesOf(collection).flatMap((expiry) => (isAmong(expiry, held) ? [expiry.index] : [])));
  const strip = (document: Buffer, index: string | null): Buffer => {
    if (!lifted.has(index)) return document;
    const fields = fieldsOf(document);
    fields.delete('expireAfterSeconds');
    return sortedDocument(fields);
  };
  return {
    ...collection,
    options: strip(collection.options, null),
    indexes: collection.indexes.map((index) => strip(index, indexName(index))),
  };
}
