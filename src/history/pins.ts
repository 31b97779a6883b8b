import { TildeError } from '../base/errors.ts';
import { didYouMean } from '../base/suggest.ts';
import { type Branch, reload } from './branches.ts';
import type { Journal } from './journal/journal.ts';
import { assertReadable } from './recipe.ts';

export interface Pin {
  id: number;
  branch: number;
  name: string;
  lsn: number;
  createdAt: number;
}

export const findPin = (journal: Journal, branch: Branch, name: string): Pin | undefined =>
  journal.get<Pin>('SELECT * FROM pins WHERE branch = ? AND name = ?', branch.id, name);

export function pinNamed(journal: Journal, branch: Branch, name: string): Pin {
  const pin = findPin(journal, branch, name);
  if (pin) return pin;
  const [project] = branch.alias.split('~');
  const guess = didYouMean(
    name,
    journal.column('SELECT name FROM pins WHERE branch = ?', branch.id),
    `${branch.alias}:`,
  );
  throw new TildeError(
    'NOT_FOUND',
    `There is no pin ${branch.alias}:${name}.`,
    `${guess}See: tilde pin list ${project}`,
  );
}

export const pinsAfter = (journal: Journal, project: number, after: number, limit: number): Pin[] =>
  journal.all<Pin>(
    'SELECT p.* FROM pins p JOIN branches b ON b.id = p.branch WHERE b.project = ? AND p.id > ? ORDER BY p.id LIMIT ?',
    ...[project, after, limit],
  );

/** Naming the same position again changes nothing. The caller has checked that it is readable. */
export function insertPin(journal: Journal, branch: Branch, name: string, lsn: number, createdAt: number): Pin {
  const existing = findPin(journal, branch, name);
  if (existing?.lsn === lsn) return existing;
  if (existing) {
    throw new TildeError(
      'ALREADY_EXISTS',
      `Pin ${branch.alias}:${existing.name} already names LSN ${existing.lsn}.`,
      'Choose another name, or delete that pin first.',
    );
  }
  assertReadable(journal, { branch: reload(journal, branch).id, lsn });
  return journal.one<Pin>(
    'INSERT INTO pins (branch, name, lsn, createdAt) VALUES (?, ?, ?, ?) RETURNING *',
    ...[branch.id, name, lsn, createdAt],
  );
}

export function deletePin(journal: Journal, pin: Pin): void {
  journal.run('DELETE FROM pins WHERE id = ?', pin.id);
}

export function deletePinsOf(journal: Journal, branch: number): void {
  journal.run('DELETE FROM pins WHERE branch = ?', branch);
}
