import { type Catalog, type Collection, decodeSpec } from '../base/catalog/collection.ts';
import type { Stamp } from './block.ts';
import type { Journal } from './journal/journal.ts';
import type { Position, Span } from './lineage.ts';

export type CatalogOp = 'create' | 'alter' | 'rename' | 'drop';

/** An entry that is not about one document. */
export interface MetaEntry extends Stamp {
  branch: number;
  lsn: number;
  op: CatalogOp | 'reset' | 'gap' | 'rescan' | 'adopt' | 'import' | 'merge' | 'unmerge';
  collection: number | null;
  /** The collection's name from here on. */
  name: string | null;
  /** For a merge, the branch that was merged. For a reset, the branch of its target, if that is another's. */
  source: number | null;
  /** A reset's target; the LSN that was merged from `source`; or the merge that an `unmerge` cancels. */
  target: number | null;
  /** JSON: for a merge of less than all that leads to `target`, its `Part`. */
  part: string | null;
  detail: string | null;
  /** For `create`, `alter` and `rename`: the collection's whole definition. */
  spec: Buffer | null;
}

const IS_CATALOG_OP = "op IN ('create', 'alter', 'rename', 'drop')";

export const metaEntryAt = (journal: Journal, { branch, lsn }: Position): MetaEntry | undefined =>
  journal.get<MetaEntry>('SELECT * FROM marks WHERE branch = ? AND lsn = ?', branch, lsn);

/** Oldest first. */
export const catalogEntries = (journal: Journal, { branch, after, upTo }: Span): MetaEntry[] =>
  journal.all<MetaEntry>(
    `SELECT * FROM marks WHERE branch = ? AND lsn > ? AND lsn <= ? AND +${IS_CATALOG_OP} ORDER BY lsn`,
    ...[branch, after, upTo],
  );

/** Those that give a collection a name or take it away, oldest first. */
export const namingEntries = (journal: Journal, { branch, after, upTo }: Span) =>
  journal.all<Pick<MetaEntry, 'branch' | 'lsn' | 'op' | 'collection' | 'name'>>(
    `SELECT branch, lsn, op, collection, name FROM marks INDEXED BY marks_op
     WHERE branch = ? AND op IN ('create', 'rename', 'drop') AND lsn > ? AND lsn <= ? ORDER BY lsn`,
    ...[branch, after, upTo],
  );

export const lastCatalogLsn = (journal: Journal, { branch, after, upTo }: Span): number | undefined =>
  journal.column<number>(
    `SELECT lsn FROM marks WHERE branch = ? AND lsn > ? AND lsn <= ? AND +${IS_CATALOG_OP} ORDER BY lsn DESC LIMIT 1`,
    ...[branch, after, upTo],
  )[0];

/** Where a collection's options or indexes changed, oldest first. */
export const alterationsOf = (journal: Journal, { branch, after, upTo }: Span, collection: number): Position[] =>
  journal.all<Position>(
    `SELECT branch, lsn FROM marks INDEXED BY marks_op
     WHERE branch = ? AND op = 'alter' AND lsn > ? AND lsn <= ? AND collection = ? ORDER BY lsn`,
    ...[branch, after, upTo, collection],
  );

/** Whether the catalog, or one collection's name, has changed above a position. */
export function hasCatalogEntry(
  journal: Journal,
  { branch, lsn }: Position,
  of?: Pick<Collection, 'id' | 'name'>,
): boolean {
  const which = of ? "op <> 'alter' AND (collection = @id OR name = @name)" : '1';
  const sql = `SELECT 1 FROM marks WHERE branch = @branch AND lsn > @lsn AND +${IS_CATALOG_OP} AND ${which} LIMIT 1`;
  return journal.get(sql, { branch, lsn, ...(of && { id: of.id, name: of.name }) }) !== undefined;
}

/** For use in a query. Resets and merges stay below a floor: they give the graph of positions its shape. */
export const DISPOSABLE_ENTRY = "+op NOT IN ('reset', 'unmerge') AND +source IS NULL";

/** Deletes some of the disposable ones up to an LSN. Returns whether there were any. */
export function forgetMetaEntries(journal: Journal, branch: number, upTo: number): boolean {
  const some = `SELECT rowid FROM marks WHERE branch = ? AND lsn <= ? AND ${DISPOSABLE_ENTRY} LIMIT 4096`;
  return journal.run(`DELETE FROM marks WHERE rowid IN (${some})`, branch, upTo).changes > 0;
}

export function forgetSource(journal: Journal, merge: Position): void {
  journal.run('UPDATE marks SET source = NULL WHERE branch = ? AND lsn = ?', merge.branch, merge.lsn);
}

export function deleteMetaEntriesOf(journal: Journal, branch: number): void {
  journal.run('DELETE FROM marks WHERE branch = ?', branch);
}

/** Applies catalog entries, oldest first. One that takes a name replaces the collection that had it. */
export function foldCatalog(catalog: Catalog, metaEntries: Iterable<MetaEntry>): void {
  const names = new Map([...catalog.values()].map(({ id, name }) => [id, name]));
  for (const { collection: id, name, spec } of metaEntries) {
    if (id === null || name === null) continue;
    const previous = names.get(id);
    if (previous !== undefined && catalog.get(previous)?.id === id) catalog.delete(previous);
    names.set(id, name);
    if (spec) catalog.set(name, decodeSpec(id, name, spec));
  }
}
