// A refresh is a reset whose target lies on another branch, which the entry names as its `source`.
import type { At } from '../../base/refs/reference.ts';
import type { Journal } from '../journal/journal.ts';
import { lineage, type Position } from '../lineage.ts';
import { metaEntryAt } from '../meta-entries.ts';

/** The positions on deleted branches from which other branches still replay. */
export const orphanedTargets = (journal: Journal, project: number): Position[] =>
  journal.all<Position>(
    `SELECT DISTINCT s.id AS branch, m.target AS lsn FROM branches s JOIN marks m ON m.source = s.id
     JOIN branches b ON b.id = m.branch
     WHERE s.project = ? AND s.deleted = 1 AND m.op = 'reset' AND b.deleted = 0 AND m.lsn > b.floor`,
    project,
  );

/**
 * Where to look up an LSN or a time on the way to a head: on which branch, and no further than which LSN. Before a
 * refresh that way runs over another branch, whatever the refreshed one held then.
 */
export function wayAt(journal: Journal, head: Position, at: At): Position {
  let way = head;
  if (at.kind !== 'lsn' && at.kind !== 'time') return way;
  for (const { branch, after } of lineage(journal, head)) {
    const entry = metaEntryAt(journal, { branch, lsn: after });
    if (entry?.op !== 'reset' || entry.source === null || entry.target === null) continue;
    if (at.kind === 'lsn' ? at.lsn >= entry.lsn : at.timeMs >= entry.time) break;
    way = { branch: entry.source, lsn: entry.target };
  }
  return way;
}
