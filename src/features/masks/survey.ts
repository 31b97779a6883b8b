// What a sample of a collection looks like: its paths, and a few values at each. It lives only in memory.
import { mapInTurns } from '../../base/async/breathe.ts';
import { measurementsOf } from '../../base/bson/bucket.ts';
import type { Value } from '../../base/bson/extended-json.ts';
import { elements, nameOf, Type, valueOf } from '../../base/bson/raw.ts';
import type { Definition } from '../../base/catalog/collection.ts';
import { seriesOf } from '../../base/catalog/series.ts';
import { ANY } from '../../base/masks/rules.ts';
import type { Source } from '../sources/source.ts';

export const SAMPLE_DOCUMENTS = 1000;
const SAMPLE_BUCKETS = 50;
const MAX_VALUES = 50;
const MAX_VALUE_BYTES = 512;
const MAX_PATHS = 5000;
/** With more names than this, most of them rare, a document is a map. */
const MAP_NAMES = 40;
/** An address, an id, a date or a phone number. */
const DATA_NAME = /.@.|^[0-9a-f-]{24,}$|\d{4}-\d\d|^\+?[\d ().-]{6,}$|\d{6}/i;

/** As names are compared when guessing what a field holds. */
export const plainName = (name: string): string => name.toLowerCase().replace(/[^a-z0-9]/g, '');

/** The warning for a map. */
export const namesAreData = (collection: string, path: string[]): string =>
  `The field names in ${[collection, ...path].join('.')} look like data, and a mask does not hide names.`;

export class Shape {
  readonly children = new Map<string, Shape>();
  /** How often it occurs. */
  count = 0;
  /** Some distinct values that are no documents, copied out of the sample. */
  readonly values = new Map<string, Value>();

  /** Whether its fields' names are themselves data. */
  get isMap(): boolean {
    if (this.children.keys().some((name) => DATA_NAME.test(name))) return true;
    const rare = this.children.values().filter(({ count }) => count <= Math.max(1, this.count / 50));
    return this.children.size > MAP_NAMES && this.count > 1 && [...rare].length > 0.8 * this.children.size;
  }

  /** In a map, the names that are fields all the same. */
  isField(name: string, isMap: boolean): boolean {
    const count = this.children.get(name)?.count ?? 0;
    return !isMap || name === '_id' || (!DATA_NAME.test(name) && count > 1 && count > this.count / 2);
  }
}

export function shapeOf(documents: Buffer[]): Shape {
  const root = new Shape();
  let paths = 0;
  const visit = (shape: Shape, bytes: Buffer, at: number, isArray: boolean) => {
    for (const element of elements(bytes, at)) {
      const name = isArray ? '' : nameOf(bytes, element);
      let its = isArray ? shape : shape.children.get(name);
      if (!its && (paths++ < MAX_PATHS || shape.children.size <= 2 * MAP_NAMES) && paths < 4 * MAX_PATHS)
        shape.children.set(name, (its = new Shape()));
      if (!its) continue;
      const { type } = element;
      if (type !== Type.array) its.count++;
      if (type === Type.array || type === Type.document) visit(its, bytes, element.value, type === Type.array);
      else if (type !== Type.null && its.values.size < MAX_VALUES && element.end - element.value <= MAX_VALUE_BYTES) {
        const value = Buffer.from(valueOf(bytes, element));
        its.values.set(`${type}:${value.toString('latin1')}`, { type, value });
      }
    }
  };
  for (const document of documents) visit(root, document, 0, false);
  root.count = documents.length;
  return root;
}

export interface Path {
  /** Fit to be shown: a name that is data is `*` here. */
  path: string[];
  /** One of the real paths that it stands for. */
  real: string[];
  values: Value[];
  isMap: boolean;
}

/** The root has the empty path. Of the names in a map, a few stand for all. */
export function pathsOf(root: Shape): Path[] {
  const found = new Map<string, Path>();
  const visit = (shape: Shape, path: string[], real: string[]) => {
    const { isMap } = shape;
    const entry = found.get(path.join('\0')) ?? { path, real, values: [], isMap };
    found.set(path.join('\0'), entry);
    entry.isMap ||= isMap;
    if (entry.values.length < MAX_VALUES) entry.values.push(...shape.values.values());
    for (const [name, child] of shape.children)
      visit(child, [...path, shape.isField(name, isMap) ? name : ANY], [...real, name]);
  };
  visit(root, [], []);
  return [...found.values()];
}

/** A time series gives measurements. */
export async function sampleOf(source: Source, definition: Definition): Promise<Buffer[]> {
  const series = seriesOf(definition);
  if (!series) return await source.sample(definition.name, SAMPLE_DOCUMENTS);
  const some = (bucket: Buffer) => measurementsOf(bucket, series.metaField).slice(0, SAMPLE_DOCUMENTS / SAMPLE_BUCKETS);
  return (await mapInTurns(await source.sample(definition.name, SAMPLE_BUCKETS), some)).flat();
}
