// When a TTL makes a document due.

import type { Key } from '../../../base/bson/key.ts';
import { documentOf, elements, nameOf, Type, valueOf } from '../../../base/bson/raw.ts';
import { type Collection, indexName } from '../../../base/catalog/collection.ts';
import { type Expiry, expiriesOf } from '../../../base/catalog/expiry.ts';
import { fieldsOf, nestedField, valueKey } from '../../../base/catalog/fields.ts';
import { collationOf, indexedPaths } from '../../../base/catalog/indexes.ts';
import { seriesOf } from '../../../base/catalog/series.ts';
import { META_DATABASE } from '../../../base/database-names.ts';
import { documentValue, type Value } from '../../../base/merge/values.ts';
import type { Upstream } from '../../../upstream/connection.ts';
import { keysMatching } from '../../../upstream/evaluate.ts';
import { exactDocument } from '../../../upstream/raw-values.ts';

export interface Ttl extends Expiry {
  /** Of the date that counts. */
  path: string[];
  filter: Buffer | undefined;
  collation: Buffer | undefined;
}

export function ttlsOf(collection: Collection | undefined): Ttl[] {
  if (!collection) return [];
  return expiriesOf(collection).map((expiry) => {
    const index = collection.indexes.find((each) => indexName(each) === expiry.index);
    const [indexed = '_id'] = index ? indexedPaths(index) : [];
    const series = seriesOf(collection);
    return {
      ...expiry,
      // A bucket goes when its newest measurement is due.
      path: series ? ['control', 'max', series.timeField] : indexed.split('.'),
      filter: index && nestedField(fieldsOf(index), 'partialFilterExpression'),
      collation: index && collationOf(index),
    };
  });
}

const scopeOf = ({ path, filter }: Ttl) => `${path.join('.')} ${valueKey(filter ?? documentOf([]))}`;

/** The TTLs that both lists have, each with the longer of its two times. */
export const sharedTtls = (some: Ttl[], others: Ttl[]): Ttl[] =>
  some.flatMap((ttl) =>
    others.flatMap((other) =>
      scopeOf(other) === scopeOf(ttl) ? { ...ttl, seconds: Math.max(ttl.seconds, other.seconds) } : [],
    ),
  );

/** Of several dates the earliest counts, and any other value never expires. */
function earliestMs({ type, value }: Value, path: string[]): number {
  const [name, ...rest] = path;
  if (type === Type.date && name === undefined) return Number(value.readBigInt64LE());
  if (type !== Type.document && type !== Type.array) return Infinity;
  return elements(value).reduce((least, element) => {
    const inner = { type: element.type, value: valueOf(value, element) };
    if (nameOf(value, element) === name) return Math.min(least, earliestMs(inner, rest));
    return type === Type.array && inner.type !== Type.array ? Math.min(least, earliestMs(inner, path)) : least;
  }, Infinity);
}

/** The documents that one of the TTLs had made due, each by its own time. */
export async function dueAmong<Item extends { key: Key; image: Buffer; timeMs: number }>(
  upstream: Upstream,
  ttls: Ttl[],
  items: Item[],
): Promise<Item[]> {
  const engine = { upstream, database: META_DATABASE };
  const due = new Set<Item>();
  for (const { path, seconds, filter, collation } of ttls) {
    const old = items.filter(({ image, timeMs }) => earliestMs(documentValue(image), path) + seconds * 1000 <= timeMs);
    const images = old.map(({ image }) => image);
    // Only MongoDB can tell what a partial index covers.
    const keys = filter && (await keysMatching(engine, images, exactDocument(filter), collation));
    for (const item of old) if (!keys || keys.has(item.key)) due.add(item);
  }
  return [...due];
}
