// The journal's record of each working copy.

import { isReserved } from '../base/database-names.ts';
import type { Journal } from '../history/journal/journal.ts';

export interface Copy {
  id: number;
  project: number;
  database: string;
  /**
   * A copy is captured while it is `live`, and while it is `settling`: on its way into or out of that role, when
   * Tilde changes its TTLs and its DDL is not history. A `past` copy serves one position, read-only.
   */
  role: 'moving' | 'settling' | 'live' | 'past' | 'spare' | 'dropping';
  branch: number | null;
  lsn: number | null;
  /** Whether clients have written to it. */
  used: 0 | 1;
  since: string | null;
  generation: string | null;
  changedAt: number;
}

export interface LiveCopy extends Copy {
  branch: number;
}

const CAPTURED = "role IN ('settling', 'live')";

export const capturedCopies = (journal: Journal): LiveCopy[] =>
  journal.all<LiveCopy>(`SELECT * FROM copies WHERE ${CAPTURED} ORDER BY id`);

export const capturedCopy = (journal: Journal, branch: number): LiveCopy | undefined =>
  journal.get<LiveCopy>(`SELECT * FROM copies WHERE branch = ? AND ${CAPTURED}`, branch);

export function liveCopy(journal: Journal, branch: number): LiveCopy | undefined {
  const copy = capturedCopy(journal, branch);
  return copy?.role === 'live' ? copy : undefined;
}

export const copiesOf = (journal: Journal, project: number, role?: Copy['role']): Copy[] =>
  journal
    .all<Copy>('SELECT * FROM copies WHERE project = ? ORDER BY id', project)
    .filter((copy) => !role || copy.role === role);

export function updateCopy<Changes extends Partial<Copy>>(
  journal: Journal,
  { id }: Copy,
  changes: Changes,
): Copy & Changes {
  const fields = Object.keys(changes).map((name) => `${name} = @${name}`);
  return journal.one(`UPDATE copies SET ${fields.join(', ')}, changedAt = @now WHERE id = @id RETURNING *`, {
    ...changes,
    now: Date.now(),
    id,
  });
}

/** Whether this is a user's own database, which Tilde never drops, releases, moves or reuses. */
export const isAdopted = (copy: Copy): boolean => !isReserved(copy.database);
