// The two ways to put raw BSON into a command. The driver has no public one, so it is pinned, and this file is tested.
import { deserialize } from 'bson';
import { DocumentSequence } from 'mongodb/lib/cmap/commands.js';
import { bytesOf, documentOf, type Element, elements, nameOf, Type, valueOf } from '../base/bson/raw.ts';

/** An array of documents that travels byte for byte. Each item may hold several, back to back. Good for one send. */
export function sequence(name: string, documents: readonly Uint8Array[]): unknown {
  const result = new DocumentSequence(name);
  for (const bytes of documents) result.push({}, bytes);
  return result;
}

/** BSON's dates reach further than JavaScript's, and the driver would send those beyond as 1970. */
function dateAt(timeMs: number): Date {
  const date = new Date(timeMs);
  return Number.isNaN(date.getTime()) ? Object.assign(date, { getTime: () => timeMs }) : date;
}

/**
 * A value that the driver encodes back to the same bytes. A Map keeps the order of names that look like numbers.
 * The driver cannot write `undefined` or a DBPointer, and rounds a date past 2^53 ms unless it is the first or the last.
 */
export function exactValue(bytes: Buffer, element: Element): unknown {
  if (element.type === Type.document) return exactDocument(valueOf(bytes, element));
  if (element.type === Type.array) return elements(bytes, element.value).map((item) => exactValue(bytes, item));
  if (element.type === Type.date) return dateAt(Number(bytes.readBigInt64LE(element.value)));
  const options = { promoteValues: false, bsonRegExp: true };
  return Object.values(deserialize(documentOf([bytesOf(bytes, element)]), options))[0];
}

export function exactDocument(document: Buffer): Map<string, unknown> {
  return new Map(elements(document).map((element) => [nameOf(document, element), exactValue(document, element)]));
}
