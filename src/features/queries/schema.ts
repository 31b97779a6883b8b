// A collection's fields, as a sample shows them. It is read from history, so it needs no working copy and no login.
import { breathe } from '../../base/async/breathe.ts';
import { measurementsOf } from '../../base/bson/bucket.ts';
import { type Element, elements, nameOf, Type } from '../../base/bson/raw.ts';
import type { Collection } from '../../base/catalog/collection.ts';
import { seriesOf } from '../../base/catalog/series.ts';
import { openPart, type Part, parts } from '../../history/documents/materialize.ts';
import type { State } from '../../history/documents/state.ts';

const SAMPLE_DOCUMENTS = 100;
const SAMPLE_PARTS = 8;
const MAX_FIELDS = 200;
const MAX_PATH_CHARS = 256;
const MAX_LEVELS = 8;
const ITEMS_PER_ARRAY = 20;

/** As `$type` spells them, where that differs. */
const ALIASES: Record<string, string> = {
  ...{ document: 'object', binary: 'binData', boolean: 'bool', int32: 'int', int64: 'long', decimal128: 'decimal' },
  ...{ code: 'javascript', codeWithScope: 'javascriptWithScope' },
};
const TYPE_NAMES = new Map<number, string>(Object.entries(Type).map(([name, type]) => [type, ALIASES[name] ?? name]));

/** Evenly spaced, and with the last. */
const spread = <Item>(items: Item[], most: number): Item[] =>
  items.length <= most
    ? items
    : Array.from({ length: most }, (_, index) => items[Math.ceil(((index + 1) * items.length) / most) - 1]!);

/** Counts the documents, and takes some from all over the range of `_id`, since later ones often have other fields. */
export async function sampleOf(state: State, collection: Collection, signal: AbortSignal) {
  let kept: Part[] = [];
  let last: Part | undefined;
  let [documents, seen, stride] = [0, 0, 1];
  for await (const part of parts(state, collection)) {
    signal.throwIfAborted();
    documents += Array.isArray(part) ? part.length : part.documents;
    last = part;
    if (seen++ % stride === 0) kept.push(part);
    if (kept.length <= SAMPLE_PARTS) continue;
    kept = kept.filter((_, index) => index % 2 === 0);
    stride *= 2;
  }
  if (last && kept.at(-1) !== last) kept.push(last);
  const series = seriesOf(collection);
  const share = Math.floor(SAMPLE_DOCUMENTS / kept.length);
  const schema = new Schema();
  for (const part of kept) {
    for (const { image } of spread(await openPart(state.history, collection, part), share)) {
      for (const each of series ? measurementsOf(image, series.metaField).slice(-1) : [image]) schema.add(each);
      await breathe();
    }
  }
  return { documents: series ? null : documents, ...schema.summary() };
}

export class Schema {
  readonly #fields = new Map<string, { types: Set<string>; count: number; lastIn: number }>();
  #sampled = 0;
  #moreFields = false;

  add(document: Buffer): void {
    this.#sampled++;
    this.#addFields(document, 0, '', 1);
  }

  #addFields(bytes: Buffer, at: number, prefix: string, level: number): void {
    for (const element of elements(bytes, at)) this.#addValue(bytes, element, prefix + nameOf(bytes, element), level);
  }

  #addValue(bytes: Buffer, element: Element, path: string, level: number): void {
    if (
      !this.#fields.has(path) &&
      (this.#fields.size >= MAX_FIELDS || level > MAX_LEVELS || path.length > MAX_PATH_CHARS)
    ) {
      this.#moreFields = true;
      return;
    }
    const found = this.#fields.get(path) ?? { types: new Set(), count: 0, lastIn: 0 };
    this.#fields.set(path, found);
    if (found.lastIn !== this.#sampled) found.count++;
    found.lastIn = this.#sampled;
    const items = element.type === Type.array ? spread(elements(bytes, element.value), ITEMS_PER_ARRAY) : [];
    if (items.length === 0) found.types.add(TYPE_NAMES.get(element.type)!);
    for (const { type } of items) found.types.add(`${TYPE_NAMES.get(type)}[]`);
    for (const { type, value } of [element, ...items])
      if (type === Type.document) this.#addFields(bytes, value, `${path}.`, level + 1);
  }

  summary() {
    const fields = [...this.#fields].map(([path, { types, count }]) => ({ path, types: [...types], count }));
    return { sampled: this.#sampled, fields, moreFields: this.#moreFields };
  }
}
