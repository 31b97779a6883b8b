// A fold is a document as one of its patches left it, so that a point read need not go further back. Folds only save
// time: each can be made again from the entries, and goes with them.
import type { Key } from '../../base/bson/key.ts';
import { packBlock, unpackBlock } from '../block.ts';
import type { Journal } from '../journal/journal.ts';
import type { Span } from '../lineage.ts';

export interface Fold {
  id: number;
  lsn: number;
}

const IN_SPAN = 'branch = ? AND collection = ? AND lsn > ? AND lsn <= ?';

export const hasFolds = (journal: Journal, branch: number, collection: number): boolean =>
  journal.get('SELECT 1 FROM folds WHERE branch = ? AND collection = ? LIMIT 1', branch, collection) !== undefined;

export const lastFold = (journal: Journal, span: Span, collection: number, key: Key): Fold | undefined =>
  journal.get<Fold>(
    `SELECT id, lsn FROM folds INDEXED BY folds_key WHERE ${IN_SPAN} AND key = ? ORDER BY lsn DESC LIMIT 1`,
    ...[span.branch, collection, span.after, span.upTo, key],
  );

/** Undefined if it is damaged. The entries below it still tell the same. */
export function readFold(journal: Journal, { id }: Fold): Buffer | undefined {
  const row = journal.get<{ bytes: number; data: Buffer }>('SELECT bytes, data FROM folds WHERE id = ?', id);
  try {
    return row && unpackBlock(row.data, row.bytes);
  } catch {
    return undefined;
  }
}

export interface NewFold {
  branch: number;
  collection: number;
  key: Key;
  lsn: number;
  image: Buffer;
}

export function storeFolds(journal: Journal, folds: readonly NewFold[]): void {
  if (folds.length === 0) return;
  journal.transaction(() => {
    for (const { branch, collection, key, lsn, image } of folds) {
      journal.run(
        'INSERT OR REPLACE INTO folds (branch, collection, key, lsn, bytes, data) VALUES (?, ?, ?, ?, ?, ?)',
        ...[branch, collection, key, lsn, image.length, packBlock(image, 'zstd')],
      );
    }
  });
}

/** Deletes some of a branch's folds up to an LSN. Returns whether there were any. */
export function forgetFolds(journal: Journal, branch: number, upTo: number): boolean {
  const sql = 'DELETE FROM folds WHERE id IN (SELECT id FROM folds WHERE branch = ? AND lsn <= ? LIMIT 32)';
  return journal.run(sql, branch, upTo).changes > 0;
}

export function deleteFold(journal: Journal, { id }: Fold): void {
  journal.run('DELETE FROM folds WHERE id = ?', id);
}

export function deleteFolds(journal: Journal, branches: number[], collections: number[], keys: Key[]): void {
  const sql = 'DELETE FROM folds WHERE branch = ? AND collection = ? AND key = ?';
  for (const branch of branches) {
    for (const collection of collections.filter((each) => hasFolds(journal, branch, each)))
      for (const key of keys) journal.run(sql, branch, collection, key);
  }
}
