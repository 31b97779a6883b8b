// The two ways to put raw BSON into a command. The driver has no public one, so it is pinned, and this file is tested.
import { ObjectId } from 'bson';
import { DocumentSequence } from 'mongodb/lib/cmap/commands.js';
import { type Element, elements, nameOf, Type, valueOf } from '../base/bson/raw.ts';

/** An array of documents that travels byte for byte. Each item may hold several, back to back. Good for one send. */
export function sequence(name: string, documents: readonly Uint8Array[]): unknown {
  const result = new DocumentSequence(name);
  for (const bytes of documents) result.push({}, bytes);
  return result;
}

const ANY_ID = new Uint8Array(12);

/**
 * An ObjectId is the only value that the driver lets write its own bytes. This one writes another value's, and then
 * corrects the type byte that the driver has put before the field's name.
 */
class RawValue extends ObjectId {
  readonly #type: number;
  readonly #value: Buffer;
  readonly #name: string;

  constructor(bytes: Buffer, element: Element, name: string) {
    super(ANY_ID);
    this.#type = element.type;
    this.#value = valueOf(bytes, element);
    this.#name = name;
  }

  serializeInto(target: Uint8Array, at: number): number {
    target[target.lastIndexOf(Type.objectId, at - 2 - Buffer.byteLength(this.#name))] = this.#type;
    target.set(this.#value, at);
    return this.#value.length;
  }
}

/** A value that the driver sends byte for byte. Give `name` if the field that will hold it has a user's name. */
export const exactValue = (bytes: Buffer, element: Element, name = ''): unknown => new RawValue(bytes, element, name);

/** A document's fields, each sent byte for byte. A Map keeps the order of names that look like numbers. */
export function exactDocument(document: Buffer): Map<string, unknown> {
  return new Map(
    elements(document).map((element) => {
      const name = nameOf(document, element);
      return [name, exactValue(document, element, name)];
    }),
  );
}
