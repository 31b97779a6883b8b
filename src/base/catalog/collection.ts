import { arrayOf, documentOf, field, find, stringOf, Type } from '../bson/raw.ts';
import { IMAGES, MIXED_SCHEMA, storedIndex, storedOptions } from './canonical.ts';
import {
  type Fields,
  fieldsOf,
  listField,
  nestedField,
  onlyFields,
  plainField,
  sortedDocument,
  valueKey,
} from './fields.ts';

/** A collection or a view, apart from its documents. Options and indexes are as `canonical.ts` leaves them. */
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
/** To the views that stand on it, a time series is a view. */
export const countsAsView = (definition: Definition): boolean => isView(definition) || isTimeSeries(definition);
/** The scratch collection of a `$out` or a rename that is under way. */
export const isTemporary = has('temp');
export const hasImages = has(IMAGES);

/** Fixed when a collection is made. Where one differs, it is another collection. */
const FIXED_OPTIONS = [
  'capped',
  'clusteredIndex',
  'collation',
  'encryptedFields',
  'storageEngine',
  'indexOptionDefaults',
];

export function isSameKind(a: Definition, b: Definition): boolean {
  const fixed = ({ options }: Definition) => valueKey(onlyFields(options, ...FIXED_OPTIONS));
  return isView(a) === isView(b) && fixed(a) === fixed(b);
}

export const sameBytes = (a: Buffer | undefined, b: Buffer | undefined): boolean => (a && b ? a.equals(b) : a === b);

export function indexName(index: Buffer): string {
  const name = find(index, 'name');
  return name ? stringOf(index, name) : '';
}

export const sortIndexes = (indexes: Buffer[]): Buffer[] =>
  indexes.toSorted((a, b) => (indexName(a) < indexName(b) ? -1 : 1));

export function encodeSpec({ options, indexes }: Definition): Buffer {
  return documentOf([field(Type.document, 'options', options), field(Type.array, 'indexes', arrayOf(indexes))]);
}

export function decodeSpec(id: number, name: string, spec: Buffer): Collection {
  const fields = fieldsOf(spec);
  const options = storedOptions(nestedField(fields, 'options') ?? documentOf([]));
  return { id, name, options, indexes: listField(fields, 'indexes').map(storedIndex) };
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

/** What MongoDB stores for a capped collection whose limit on documents was lifted. */
export const NO_CAPPED_MAX = 2 ** 31 - 1;
const DEFAULTS = Object.entries({ ...VALIDATION_DEFAULTS, max: NO_CAPPED_MAX, [MIXED_SCHEMA]: false });

/** The options, without those that only spell out a default. */
export function meaningfulOptions({ options }: Definition): Fields {
  const fields = fieldsOf(options);
  for (const [name, value] of DEFAULTS) if (plainField(fields, name) === value) fields.delete(name);
  return fields;
}

/** Whether two collections behave alike, whatever their names. */
export function isEquivalent(a: Definition, b: Definition): boolean {
  const plain = (definition: Definition) => ({ ...definition, options: sortedDocument(meaningfulOptions(definition)) });
  return isSameSpec(plain(a), plain(b));
}

export const isUnaltered = (a: Definition | undefined, b: Definition | undefined): boolean =>
  a && b ? a.name === b.name && isEquivalent(a, b) : a === b;

export const byShownName = (a: Definition, b: Definition): number => (shownName(a.name) < shownName(b.name) ? -1 : 1);
