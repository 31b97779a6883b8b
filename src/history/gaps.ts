// A gap is a range of positions at which history does not know what a collection held.
import { type Collection, shownName } from '../base/catalog/collection.ts';
import { TildeError } from '../base/errors.ts';
import { branchById } from './branches.ts';
import { emit } from './journal/events.ts';
import type { Journal } from './journal/journal.ts';
import type { Position } from './lineage.ts';
import type { BranchWriter } from './writer.ts';

export interface Gap {
  id: number;
  branch: number;
  /** Null for every collection, and for the catalog itself. */
  collection: number | null;
  name: string | null;
  fromLsn: number;
  /** The first position that is known again. Null until a rescan has finished. */
  toLsn: number | null;
  reason: string;
  /** 0 for a suspicion, which leaves no trace if the rescan finds nothing. */
  certain: 0 | 1;
  /** Counts further losses, so that a rescan can tell that it has been overtaken. */
  misses: number;
}

export const gapsOf = (journal: Journal, branch: number): Gap[] =>
  journal.all<Gap>('SELECT * FROM gaps WHERE branch = ? AND certain = 1 ORDER BY id', branch);

export const openGaps = (journal: Journal, branch: number): Gap[] =>
  journal.all<Gap>('SELECT * FROM gaps WHERE branch = ? AND toLsn IS NULL ORDER BY id', branch);

export const findOpenGap = (journal: Journal, branch: number, collection: number | null): Gap | undefined =>
  journal.get<Gap>('SELECT * FROM gaps WHERE branch = ? AND toLsn IS NULL AND collection IS ?', branch, collection);

export const gapsAt = (journal: Journal, { branch, lsn }: Position): Gap[] =>
  journal.all<Gap>(
    'SELECT * FROM gaps WHERE branch = @branch AND fromLsn <= @lsn AND (toLsn IS NULL OR toLsn > @lsn)',
    { branch, lsn },
  );

/** For one read: tells whether an entry lies in a gap over its collection. It reads each branch's gaps once. */
export function gapFinder(journal: Journal): (branch: number, lsn: number, collection: number | null) => boolean {
  const byBranch = new Map<number, Gap[]>();
  return (branch, lsn, collection) => {
    let gaps = byBranch.get(branch);
    if (!gaps) byBranch.set(branch, (gaps = [...gapsOf(journal, branch), ...openGaps(journal, branch)]));
    return gaps.some(
      (gap) => gap.fromLsn <= lsn && lsn < (gap.toLsn ?? Infinity) && (gap.collection ?? collection) === collection,
    );
  };
}

export const countGaps = (journal: Journal): number =>
  journal.column<number>('SELECT count(*) FROM gaps WHERE certain = 1')[0] ?? 0;

export function deleteGapsOf(journal: Journal, branch: number): void {
  journal.run('DELETE FROM gaps WHERE branch = ?', branch);
}

export function gapError(journal: Journal, gap: Gap): TildeError {
  const { alias } = branchById(journal, gap.branch);
  const what = gap.name === null ? alias : `collection ${shownName(gap.name)} of ${alias}`;
  const later = gap.toLsn === null ? 'wait for the rescan, which tilde status shows' : `${alias}:${gap.toLsn}`;
  return new TildeError(
    'HISTORY_GAP',
    `The history of ${what} has a gap from LSN ${gap.fromLsn}: ${gap.reason}.`,
    `Use ${alias}:${gap.fromLsn - 1}, or ${later}.`,
  );
}

const UNFIT = 'a document that history holds is not the one that MongoDB updated';

export function unfitError(
  journal: Journal,
  branch: number,
  collection: Pick<Collection, 'name'>,
  lsn: number,
): TildeError {
  const { alias } = branchById(journal, branch);
  return new TildeError(
    'HISTORY_GAP',
    `The history of collection ${shownName(collection.name)} of ${alias} has a gap from LSN ${lsn}: ${UNFIT}.`,
    'Use an earlier position, or one after the rescan, which tilde status shows.',
  );
}

function insertGap(journal: Journal, writer: BranchWriter, of: Collection | null, reason: string, certain: 0 | 1) {
  journal.run(
    'INSERT INTO gaps (branch, collection, name, fromLsn, reason, certain) VALUES (?, ?, ?, ?, ?, ?)',
    ...[writer.branch.id, of?.id ?? null, of?.name ?? null, writer.branch.tip, reason, certain],
  );
}

/** Records that something was lost from here on. */
export function openGap(journal: Journal, writer: BranchWriter, collection: Collection | null, reason: string): void {
  const gap = findOpenGap(journal, writer.branch.id, collection?.id ?? null);
  if (gap) {
    journal.run('UPDATE gaps SET misses = misses + 1, certain = 1 WHERE id = ?', gap.id);
  } else {
    writer.meta('gap', { collection: collection?.id ?? null, name: collection?.name ?? null, detail: reason });
    insertGap(journal, writer, collection, reason, 1);
    emit(journal, 'gap.opened', { alias: writer.branch.alias, collection: collection?.name ?? null, reason });
  }
}

/** Records that the entry just written may not tell all. */
export function suspectGap(journal: Journal, writer: BranchWriter, collection: Collection, reason: string): void {
  insertGap(journal, writer, collection, reason, 0);
}

/**
 * Records, after the fact, the gap that a reader at `readLsn` has found. It ends where a later rescan has, or at the
 * tip if the collection is `gone`. Otherwise it stays open, if the branch is live and so can be rescanned.
 */
export function backdateGap(
  journal: Journal,
  writer: BranchWriter,
  collection: Collection,
  { fromLsn, readLsn, gone, isLive }: { fromLsn: number; readLsn: number; gone: boolean; isLive: boolean },
): void {
  const { id: branch, base, tip } = writer.branch;
  const from = Math.max(fromLsn, base + 1);
  const [rescanned] = journal.column<number | null>(
    'SELECT min(toLsn) FROM gaps WHERE branch = ? AND toLsn > ? AND ifnull(collection, ?) = ?',
    ...[branch, readLsn, collection.id, collection.id],
  );
  if (rescanned || gone) {
    journal.run(
      'INSERT INTO gaps (branch, collection, name, fromLsn, toLsn, reason, certain) VALUES (?, ?, ?, ?, ?, ?, 1)',
      ...[branch, collection.id, collection.name, from, rescanned ?? tip, UNFIT],
    );
    return;
  }
  if (!isLive) return;
  openGap(journal, writer, collection, UNFIT);
  journal.run(
    'UPDATE gaps SET fromLsn = min(fromLsn, ?) WHERE branch = ? AND toLsn IS NULL AND collection = ?',
    ...[from, branch, collection.id],
  );
}

export function renameOpenGap(journal: Journal, branch: number, { id, name }: Collection): void {
  journal.run('UPDATE gaps SET name = ? WHERE branch = ? AND toLsn IS NULL AND collection = ?', name, branch, id);
}

export function confirmGap(journal: Journal, gap: Gap): void {
  journal.run('UPDATE gaps SET certain = 1 WHERE id = ?', gap.id);
}

/** Ends a gap at the entry just written. A suspicion that can no longer be checked stands. */
export function endGap(journal: Journal, writer: BranchWriter, gap: Gap): void {
  journal.run('UPDATE gaps SET toLsn = ?, certain = 1 WHERE id = ?', writer.branch.tip, gap.id);
}

/** Ends a gap after a rescan. */
export function closeGap(journal: Journal, writer: BranchWriter, gap: Gap): void {
  if (gap.certain) {
    writer.meta('rescan', { collection: gap.collection, name: gap.name });
    endGap(journal, writer, gap);
    emit(journal, 'gap.closed', { alias: writer.branch.alias, collection: gap.name });
  } else {
    journal.run('DELETE FROM gaps WHERE id = ?', gap.id);
  }
}
