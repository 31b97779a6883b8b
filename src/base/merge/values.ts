import type { Value } from '../bson/extended-json.ts';
import { elements, Type, valueOf } from '../bson/raw.ts';

export type { Value };

/** Keyed by the name's bytes as latin1, so that a name which is not valid UTF-8 survives. */
export type FieldMap = Map<string, Value>;

export const documentValue = (document: Buffer): Value => ({ type: Type.document, value: document });

export const imageValue = (image: Buffer | undefined): Value | undefined => image && documentValue(image);

/** The same type and the same bytes, or both absent. */
export function same(a: Value | undefined, b: Value | undefined): boolean {
  return a && b ? a.type === b.type && a.value.equals(b.value) : a === b;
}

/** Undefined for whatever counts as one value: anything but a document, and a document that repeats a name. */
export function fieldMap(document: Value | undefined): FieldMap | undefined {
  if (document?.type !== Type.document) return undefined;
  const bytes = document.value;
  const fields: FieldMap = new Map();
  for (const item of elements(bytes)) {
    const name = bytes.toString('latin1', item.start + 1, item.value - 1);
    if (fields.has(name)) return undefined;
    fields.set(name, { type: item.type, value: valueOf(bytes, item) });
  }
  return fields;
}

/** Turns the keys of field maps back into text. */
export const textPath = (names: string[]): string[] => names.map((name) => Buffer.from(name, 'latin1').toString());
