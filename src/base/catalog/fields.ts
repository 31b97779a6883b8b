// Options and index definitions as named raw fields, so that a validator or a key pattern keeps its exact bytes.
import { deserialize } from 'bson';
import { documentKey } from '../bson/key.ts';
import {
  bytesOf,
  documentOf,
  elementAt,
  elements,
  field,
  NUMBER_TYPES,
  nameOf,
  serializeFields,
  Type,
  valueOf,
} from '../bson/raw.ts';

/** Each value is a whole encoded field. */
export type Fields = Map<string, Buffer>;

export function fieldsOf(document: Buffer): Fields {
  return new Map(elements(document).map((element) => [nameOf(document, element), bytesOf(document, element)]));
}

/** In name order, so that equal definitions have equal bytes. */
export function sortedDocument(fields: Fields): Buffer {
  return documentOf([...fields].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, bytes]) => bytes));
}

export function setField(fields: Fields, name: string, value: unknown): void {
  fields.set(name, serializeFields({ [name]: value }));
}

/** A field's decoded value. For flags, names and numbers only. */
export function plainField(fields: Fields, name: string): unknown {
  const bytes = fields.get(name);
  return bytes && deserialize(documentOf([bytes]))[name];
}

/** The value of a field that holds a number of any type. */
export function numberField(fields: Fields, name: string): number | undefined {
  return NUMBER_TYPES.includes(fields.get(name)?.[0] ?? 0) ? Number(String(plainField(fields, name))) : undefined;
}

export const withoutFields = (document: Buffer, ...names: string[]): Buffer =>
  documentOf([...fieldsOf(document)].flatMap(([name, bytes]) => (names.includes(name) ? [] : bytes)));

export const onlyFields = (document: Buffer, ...names: string[]): Buffer =>
  documentOf([...fieldsOf(document)].flatMap(([name, bytes]) => (names.includes(name) ? bytes : [])));

/** Equal for two documents exactly when MongoDB finds them equal, as it does 1 and 1.0. */
export const valueKey = (document: Buffer): string => documentKey(documentOf([field(Type.document, '_id', document)]));

/** The document or array that a field holds. */
export function nestedField(fields: Fields, name: string): Buffer | undefined {
  const bytes = fields.get(name);
  if (!bytes) return undefined;
  const element = elementAt(bytes, 0, bytes.length);
  return element.type === Type.document || element.type === Type.array ? valueOf(bytes, element) : undefined;
}

/** The documents of an array field. */
export function listField(fields: Fields, name: string): Buffer[] {
  const list = nestedField(fields, name);
  return list ? elements(list).map((element) => valueOf(list, element)) : [];
}
