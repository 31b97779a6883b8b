// A copy that must not change by itself is built without its TTLs. History keeps their true values.
import { documentOf, elementAt, field, Type } from '../bson/raw.ts';
import { type Catalog, type Collection, type Definition, indexName, isTimeSeries } from './collection.ts';
import { fieldsOf, nestedField, plainField, withoutFields } from './fields.ts';
import { coverage, isText } from './indexes.ts';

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

/** Whether `collMod` can set an index's TTL. Otherwise the index has to be built again. */
export const takesTtlChanges = (of: Definition, index: Buffer): boolean => !isTimeSeries(of) && !isText(index);

/** An index of a time series repeats its TTL in the definition that its client gave. */
export function withoutTtl(optionsOrIndex: Buffer): Buffer {
  const fields = fieldsOf(withoutFields(optionsOrIndex, 'expireAfterSeconds'));
  const given = nestedField(fields, 'originalSpec');
  if (given) fields.set('originalSpec', field(Type.document, 'originalSpec', withoutTtl(given)));
  return documentOf([...fields.values()]);
}

/** MongoDB's key for an index on a time series' time has one bound of each bucket with a TTL, and both without. */
function withBothBounds(index: Buffer): Buffer {
  const fields = fieldsOf(index);
  const [[path, direction] = [], ...more] = Object.entries(plainField(fields, 'key') as Record<string, unknown>);
  const [, time] = /^control\.m(?:in|ax)\.(.*)$/s.exec(path ?? '') ?? [];
  if (time === undefined || more.length > 0) return index;
  const given = nestedField(fields, 'key') as Buffer;
  const { type, value, end } = elementAt(given, 4, given.length - 1);
  const bounds = Number(String(direction)) > 0 ? ['min', 'max'] : ['max', 'min'];
  const key = bounds.map((bound) => field(type, `control.${bound}.${time}`, given.subarray(value, end)));
  fields.set('key', field(Type.document, 'key', documentOf(key)));
  return documentOf([...fields.values()]);
}

/** An index as MongoDB would make it without its TTL, so that a client can declare it again. */
function suspendedIndex(of: Definition, index: Buffer): Buffer {
  const plain = withoutTtl(index);
  const wide = isTimeSeries(of) ? withBothBounds(plain) : plain;
  return wide !== plain && of.indexes.some((other) => coverage(other) === coverage(wide)) ? plain : wide;
}

/** The collection as a copy holds it. A TTL whose value has since been changed is no longer the one in `held`. */
export function withoutExpiries(collection: Collection, held: readonly Expiry[]): Collection {
  if (!held.some((expiry) => expiry.collection === collection.id)) return collection;
  const lifted = new Set(expiriesOf(collection).flatMap((expiry) => (isAmong(expiry, held) ? [expiry.index] : [])));
  return {
    ...collection,
    options: lifted.has(null) ? withoutTtl(collection.options) : collection.options,
    indexes: collection.indexes.map((index) =>
      lifted.has(indexName(index)) ? suspendedIndex(collection, index) : index,
    ),
  };
}
