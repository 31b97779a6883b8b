// Indexes that a copy has ahead of the change that adds them. History knows nothing of one until that switches it on.
import {
  byIdentity,
  type Catalog,
  type Collection,
  type Definition,
  indexName,
  isTemporary,
  sortIndexes,
} from '../../base/catalog/collection.ts';
import { indexMeaning } from '../../base/catalog/indexes.ts';
import type { Journal } from '../journal/journal.ts';

export interface PreparedIndex {
  id: number;
  branch: number;
  /** Its collection's identity, and the name which that had then. */
  collection: number;
  name: string;
  /** As it is built. */
  spec: Buffer;
}

export const addPrepared = (journal: Journal, index: Omit<PreparedIndex, 'id'>): PreparedIndex =>
  journal.one<PreparedIndex>(
    'INSERT INTO prepared_indexes (branch, collection, name, spec) VALUES (@branch, @collection, @name, @spec) RETURNING *',
    index,
  );

export function removePrepared(journal: Journal, { id }: PreparedIndex): void {
  journal.run('DELETE FROM prepared_indexes WHERE id = ?', id);
}

export const preparedOn = (journal: Journal, branch: number): PreparedIndex[] =>
  journal.all<PreparedIndex>('SELECT * FROM prepared_indexes WHERE branch = ?', branch);

export const branchesWithPrepared = (journal: Journal): number[] =>
  journal.column<number>('SELECT DISTINCT branch FROM prepared_indexes');

export const hasIndex = ({ indexes }: Definition, name: string): boolean =>
  indexes.some((index) => indexName(index) === name);

const isSameIndex = ({ spec }: PreparedIndex, index: Buffer) => indexMeaning(spec) === indexMeaning(index);

/** Where it is, unless history has an index of its name there. It follows a rename, and `$out` carries it over. */
export function collectionWith(prepared: PreparedIndex, catalog: Catalog): Collection | undefined {
  const collection = byIdentity(catalog).get(prepared.collection) ?? catalog.get(prepared.name);
  return collection && !hasIndex(collection, indexName(prepared.spec)) ? collection : undefined;
}

/** Whether an index that MongoDB has just built is a prepared one, or the copy that `$out` makes of it. */
export const isPreparation = (journal: Journal, branch: number, on: Collection, index: Buffer): boolean =>
  preparedOn(journal, branch).some(
    (each) => (each.collection === on.id || isTemporary(on)) && isSameIndex(each, index),
  );

/** The collection with its prepared index of this name, if it has one. */
export function withPrepared(
  journal: Journal,
  branch: number,
  catalog: Catalog,
  on: Collection,
  name: string,
): Collection {
  const prepared = preparedOn(journal, branch).find(
    (each) => indexName(each.spec) === name && collectionWith(each, catalog)?.id === on.id,
  );
  return prepared ? { ...on, indexes: sortIndexes([...on.indexes, prepared.spec]) } : on;
}

export function withoutPrepared(physical: Map<string, Definition>, prepared: PreparedIndex[], logged: Catalog) {
  const shown = new Map(physical);
  for (const each of prepared) {
    const holder = collectionWith(each, logged);
    const found = holder && shown.get(holder.name);
    if (found) shown.set(found.name, { ...found, indexes: found.indexes.filter((index) => !isSameIndex(each, index)) });
  }
  return shown;
}
