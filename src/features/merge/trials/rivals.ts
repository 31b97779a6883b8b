// Finds the documents that could share a unique key with some others. It may find too many: MongoDB judges afterwards.
import { MinKey } from 'mongodb';
import { bytesOf, elements, idDocument, nameOf, Type, valueOf } from '../../../base/bson/raw.ts';
import { indexName } from '../../../base/catalog/collection.ts';
import { fieldsOf, nestedField, plainField } from '../../../base/catalog/fields.ts';
import { collationOf, indexedPaths, isOrdered, pathsInFilter } from '../../../base/catalog/indexes.ts';
import { documentValue, type Value } from '../../../base/merge/values.ts';
import type { DocumentChange } from '../../../changes/change-set.ts';
import { readAll } from '../../../upstream/cursor.ts';
import { findByIds, type Place } from '../../../upstream/documents.ts';
import { exactDocument, exactValue } from '../../../upstream/raw-values.ts';

const EVERY_ID = { _id: { $gte: new MinKey() } };
const NULL: Value = { type: Type.null, value: Buffer.alloc(0) };

const itemsOf = ({ value }: Value): [string, Value][] =>
  elements(value).map((item) => [nameOf(value, item), { type: item.type, value: valueOf(value, item) }]);

/** Every value that an index could take from a path. Arrays fan out, and what is missing counts as null. */
function valuesAt(value: Value, path: string[]): Value[] {
  const [name, ...rest] = path;
  const isArray = value.type === Type.array;
  if (name === undefined) {
    if (!isArray) return [value.type === Type.undefined ? NULL : value];
    const items = itemsOf(value).map(([, item]) => (item.type === Type.undefined ? NULL : item));
    return items.length > 0 ? items : [value];
  }
  if (!isArray && value.type !== Type.document) return [NULL];
  const found = itemsOf(value).flatMap(([own, item]) => [
    ...(own === name ? valuesAt(item, rest) : []),
    ...(isArray ? valuesAt(item, path) : []),
  ]);
  return found.length > 0 ? found : [NULL];
}

function anyOf(path: string, values: Value[]): unknown {
  const distinct = [...new Map(values.map((each) => [`${each.type} ${each.value.toString('latin1')}`, each])).values()];
  const exact = ({ type, value }: Value) =>
    exactValue(Buffer.concat([Buffer.of(type, 0), value]), { type, start: 0, value: 2, end: 2 + value.length });
  // `$in` would take a regular expression for a pattern, and refuses a document that starts with `$`.
  const { plain = [], special = [] } = Object.groupBy(distinct, ({ type }) =>
    type === Type.regex || type === Type.document ? 'special' : 'plain',
  );
  const tests = [{ $in: plain.map(exact) }, ...special.map((each) => ({ $eq: exact(each) }))];
  return { $or: tests.map((test) => new Map([[path, test]])) };
}

/** Tells whether a change leaves alone every field that some indexes read. Such a document meets no new rival. */
export function keepsKeys(indexes: Buffer[]): (change: DocumentChange) => boolean {
  const filters = indexes.flatMap((index) => nestedField(fieldsOf(index), 'partialFilterExpression') ?? []);
  const paths = [...indexes.flatMap(indexedPaths), ...filters.flatMap(pathsInFilter)];
  const read = new Set(paths.map((path) => path.split('.')[0]));
  const indexed = (document: Buffer) =>
    Buffer.concat(
      elements(document).flatMap((item) => (read.has(nameOf(document, item)) ? bytesOf(document, item) : [])),
    );
  return ({ before, after }) => before !== undefined && after !== undefined && indexed(before).equals(indexed(after));
}

export async function rivalsOf(
  { upstream, database, name }: Place,
  indexes: Buffer[],
  changes: DocumentChange[],
): Promise<Buffer[]> {
  const found: Buffer[][] = [];
  for (const index of indexes) {
    const fields = fieldsOf(index);
    const partial = nestedField(fields, 'partialFilterExpression');
    const paths = indexedPaths(index);
    const keysOf = (document: Buffer) => paths.map((path) => valuesAt(documentValue(document), path.split('.')));
    const isKept = keepsKeys([index]);
    const keys = changes.flatMap((change) => (change.after && !isKept(change) ? [keysOf(change.after)] : []));
    if (keys.length === 0) continue;
    const valuesOf = (at: number) => keys.flatMap((each) => each[at] ?? []);
    const tests = paths.map((path, at) => anyOf(path, valuesOf(at)));
    const collation = collationOf(index);
    // A hidden index cannot be used, and `notablescan` lets a collection be searched only along `_id`.
    const hidden = plainField(fields, 'hidden');
    const command = {
      find: name,
      filter: { $and: partial ? [...tests, exactDocument(partial)] : tests, ...(hidden ? EVERY_ID : {}) },
      collation: collation ? exactDocument(collation) : { locale: 'simple' },
      ...(!hidden && { hint: indexName(index) }),
    };
    found.push(await readAll(upstream, database, command));
  }
  return found.flat();
}

/** The `_id` of the one document whose key refused another. Without an index, their ids are equal under a collation. */
export async function rivalOf(place: Place, index: Buffer | undefined, refused: Buffer): Promise<Buffer | undefined> {
  if (index && !isOrdered(index)) return undefined;
  const [rival, another] = index
    ? await rivalsOf(place, [index], [{ collection: 0, before: undefined, after: refused }])
    : (await findByIds(place, [refused])).values();
  return rival && !another ? idDocument(rival) : undefined;
}
