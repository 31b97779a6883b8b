// Options and index definitions as named raw fields, so that a validator or a key pattern keeps its exact bytes.
import { deserialize } from 'bson';
import { bytesOf, documentOf, elementAt, elements, nameOf, serializeFields, Type, valueOf } from '../bson/raw.ts';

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
