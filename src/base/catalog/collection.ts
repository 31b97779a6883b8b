import { arrayOf, documentOf, field, find, stringOf, Type } from '../bson/raw.ts';
import { type Fields, fieldsOf, listField, nestedField, plainField, setField, sortedDocument } from './fields.ts';

/** A collection or a view, apart from its documents. Options and indexes are in canonical form. */
export interface Definition {
  name: string;
  options: Buffer;
  /** In name order, without the `_id` index. */
  indexes: Buffer[];
}

export interface Collection extends Definition {
  /** The LSN that created it. Documents belong to this, and so follow a rename. */
  id: number;
}

/** By name. */
export type Catalog = Map<string, Collection>;

/** A time-series collection is kept as its buckets, which MongoDB stores under this prefix. */
export const BUCKETS = 'system.buckets.';

export const shownName = (name: string): string => (name.startsWith(BUCKETS) ? name.slice(BUCKETS.length) : name);

export const findCollection = (catalog: Catalog, name: string): Collection | undefined =>
  catalog.get(name) ?? catalog.get(BUCKETS + name);

export const byIdentity = (catalog: Catalog): Map<number, Collection> =>
  new Map([...catalog.values()].map((collection) => [collection.id, collection]));

/** MongoDB's own bookkeeping, such as `system.views`, is not history. */
export const isVersioned = (name: string): boolean =>
  !name.startsWith('system.') || name === 'system.js' || name.startsWith(BUCKETS);

const has = (option: string) => (definition: Definition) => find(definition.options, option) !== undefined;
export const isView = has('viewOn');
export const isCapped = has('capped');
export const isTimeSeries = has('timeseries');
/** The scratch collection of a `$out` or a rename that is under way. */
export const isTemporary = has('temp');
/** No built-in role allows `collMod` on `system.js`, so its few updates are recovered by snapshot reads. */
export const takesImages = (definition: Definition): boolean =>
  !isView(definition) && !isTimeSeries(definition) && definition.name !== 'system.js';

/** Fixed when a collection is made. Where one differs, it is another collection. */
const FIXED_OPTIONS = ['capped', 'clusteredIndex', 'collation', 'encryptedFields'];

export function isSameKind(a: Definition, b: Definition): boolean {
  const [ours, theirs] = [fieldsOf(a.options), fieldsOf(b.options)];
  return isView(a) === isView(b) && FIXED_OPTIONS.every((name) => sameBytes(ours.get(name), theirs.get(name)));
}

export const sameBytes = (a: Buffer | undefined, b: Buffer | undefined): boolean => (a && b ? a.equals(b) : a === b);

export function indexName(index: Buffer): string {
  const name = find(index, 'name');
  return name ? stringOf(index, name) : '';
}

export const sortIndexes = (indexes: Buffer[]): Buffer[] =>
  indexes.toSorted((a, b) => (indexName(a) < indexName(b) ? -1 : 1));

/** The same number arrives as an int, a long or a double, by who wrote it and who reports it. */
function normalizeNumbers(fields: Fields, names: string[]): void {
  for (const name of names) {
    const value = plainField(fields, name);
    if (typeof value === 'number') setField(fields, name, value);
  }
}

/** A collation names its server's ICU version, and other builds refuse that. */
function dropCollationVersion(fields: Fields): void {
  const collation = nestedField(fields, 'collation');
  if (!collation) return;
  const rest = fieldsOf(collation);
  rest.delete('version');
  fields.set('collation', field(Type.document, 'collation', documentOf([...rest.values()])));
}

function dropFalseFlags(fields: Fields, names: string[]): void {
  for (const name of names) if (!plainField(fields, name)) fields.delete(name);
}

/** Leaves out what is Tilde's or the server's own, so that an event and a listing of one collection agree. */
export function canonicalOptions(fields: Fields): Buffer {
  for (const name of ['changeStreamPreAndPostImages', 'idIndex', 'uuid', 'recordIdsReplicated']) fields.delete(name);
  const timeseries = nestedField(fields, 'timeseries');
  if (timeseries) {
    // MongoDB derives these two for the buckets.
    fields.delete('validator');
    fields.delete('clusteredIndex');
    const parameters = fieldsOf(timeseries);
    normalizeNumbers(parameters, ['bucketMaxSpanSeconds', 'bucketRoundingSeconds']);
    fields.set('timeseries', field(Type.document, 'timeseries', sortedDocument(parameters)));
  }
  dropFalseFlags(fields, ['capped', 'temp']);
  dropCollationVersion(fields);
  normalizeNumbers(fields, ['size', 'max', 'expireAfterSeconds']);
  return sortedDocument(fields);
}

export function canonicalIndex(fields: Fields): Buffer {
  fields.delete('ns');
  dropFalseFlags(fields, ['hidden', 'prepareUnique']);
  dropCollationVersion(fields);
  normalizeNumbers(fields, ['expireAfterSeconds']);
  return sortedDocument(fields);
}

export function encodeSpec({ options, indexes }: Definition): Buffer {
  return documentOf([field(Type.document, 'options', options), field(Type.array, 'indexes', arrayOf(indexes))]);
}

export function decodeSpec(id: number, name: string, spec: Buffer): Collection {
  const fields = fieldsOf(spec);
  return { id, name, options: nestedField(fields, 'options') ?? documentOf([]), indexes: listField(fields, 'indexes') };
}

export const isSameSpec = (a: Definition, b: Definition): boolean => encodeSpec(a).equals(encodeSpec(b));

/** Says in a few words how a collection's options and indexes changed. */
export function describeChange(before: Definition, after: Definition): string {
  const [was, is] = [fieldsOf(before.options), fieldsOf(after.options)];
  const options = [...new Set([...was.keys(), ...is.keys()])].filter((name) => !sameBytes(was.get(name), is.get(name)));
  const old = new Map(before.indexes.map((index) => [indexName(index), index]));
  const parts = options.length > 0 ? [`changed ${options.join(', ')}`] : [];
  for (const index of after.indexes) {
    const name = indexName(index);
    if (!sameBytes(old.get(name), index)) parts.push(`${old.has(name) ? 'changed' : 'created'} index ${name}`);
    old.delete(name);
  }
  return [...parts, ...[...old.keys()].map((name) => `dropped index ${name}`)].join('; ');
}

/** MongoDB writes these out once a validator has been touched, and cannot be made to forget them. */
export const VALIDATION_DEFAULTS: Record<string, string> = { validationLevel: 'strict', validationAction: 'error' };

/** The options, without those that only spell out a default. */
export function meaningfulOptions({ options }: Definition): Fields {
  const fields = fieldsOf(options);
  for (const [name, value] of Object.entries(VALIDATION_DEFAULTS))
    if (plainField(fields, name) === value) fields.delete(name);
  return fields;
}

/** Whether two collections behave alike, whatever their names. */
export function isEquivalent(a: Definition, b: Definition): boolean {
  const plain = (definition: Definition) => ({ ...definition, options: sortedDocument(meaningfulOptions(definition)) });
  return isSameSpec(plain(a), plain(b));
}

export const isUnaltered = (a: Definition | undefined, b: Definition | undefined): boolean =>
  a && b ? a.name === b.name && isEquivalent(a, b) : a === b;
