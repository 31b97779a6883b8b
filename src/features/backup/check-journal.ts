// A program that prints the first damage that it finds in a copy of the journal, or nothing. It has a process of its
// own, since SQLite's check is one long call that a thread could not be stopped in. On a full disk its status is ENOSPC.
import { constants } from 'node:os';
import Database from 'better-sqlite3';
import { isDiskFull } from '../../base/errors.ts';
import { decodeBlock, unpackBlock } from '../../history/block.ts';

interface Row {
  branch: string;
  name: string;
  firstLsn: number;
  lastLsn: number;
  bytes: number;
  data: Buffer;
}

/** What GC has hidden is never read again. */
const READABLE_BLOCKS = `SELECT p.name || '~' || b.name AS branch, k.name, firstLsn, k.lastLsn, bytes, data
  FROM blocks k JOIN branches b ON b.id = k.branch JOIN projects p ON p.id = b.project
  WHERE b.deleted = 0 AND k.lastLsn > b.floor`;
const UNLISTED_CHUNK = 'SELECT 1 FROM manifest_chunks WHERE chunk NOT IN (SELECT id FROM chunks) LIMIT 1';

function isWhole({ data, bytes, firstLsn, lastLsn }: Row): boolean {
  try {
    const entries = decodeBlock(unpackBlock(data, bytes));
    return entries[0]?.lsn === firstLsn && entries.at(-1)?.lsn === lastLsn;
  } catch {
    return false;
  }
}

function damageIn(path: string): string {
  const db = new Database(path, { readonly: true });
  const verdict = db.pragma('integrity_check(1)', { simple: true }) as string;
  if (verdict !== 'ok') return verdict;
  if (db.prepare(UNLISTED_CHUNK).get()) return 'a snapshot refers to a chunk that is not listed';
  for (const row of db.prepare<[], Row>(READABLE_BLOCKS).iterate()) {
    if (!isWhole(row))
      return `a block of ${row.branch}, collection ${row.name}, LSNs ${row.firstLsn} to ${row.lastLsn}`;
  }
  return '';
}

try {
  process.stdout.write(damageIn(process.argv[2] ?? ''));
} catch (error) {
  if (isDiskFull(error)) process.exit(constants.errno.ENOSPC);
  if (!(error instanceof Database.SqliteError && /^SQLITE_(CORRUPT|NOTADB|ERROR)/.test(error.code))) throw error;
  process.stdout.write(error.message);
}
