// The journal's record of a change that Tilde is making to a branch, and of others' writes that fell inside one.
import { TildeError } from '../base/errors.ts';
import { assignments, type Journal } from './journal/journal.ts';

export interface ChangeRecord {
  branch: number;
  operation: number;
  session: string;
  actor: string;
  /** JSON: the entries that end its transaction. */
  marks: string;
  plan: number | null;
  undoes: number | null;
  /** One MongoDB transaction; or many steps behind the gate, until the last of them are `committing`. */
  stage: 'transaction' | 'gated' | 'committing' | 'done';
  /** Once it is done, its entries lie above the first LSN, up to the second. One that was rolled back has no second. */
  startLsn: number;
  endLsn: number | null;
  /** Why it could be neither finished nor rolled back when that was last tried. */
  problem: string | null;
  /** JSON, for a gated change, as `staged.ts` reads it. */
  staging: string | null;
}

/** For use in a query: the operations whose change has not ended. */
export const CHANGING_OPERATIONS = `SELECT operation FROM changes UNION
  SELECT operation FROM online_changes JOIN operations ON id = operation WHERE undoneBy IS NULL`;

export const openChanges = (journal: Journal): ChangeRecord[] => journal.all<ChangeRecord>('SELECT * FROM changes');

export const changeOn = (journal: Journal, branch: number): ChangeRecord | undefined =>
  journal.get<ChangeRecord>('SELECT * FROM changes WHERE branch = ?', branch);

export const changeOf = (journal: Journal, operation: number): ChangeRecord | undefined =>
  journal.get<ChangeRecord>('SELECT * FROM changes WHERE operation = ?', operation);

export const addChange = (
  journal: Journal,
  change: Omit<ChangeRecord, 'endLsn' | 'problem' | 'staging'>,
): ChangeRecord =>
  journal.one<ChangeRecord>(
    `INSERT INTO changes (branch, operation, session, actor, marks, plan, undoes, stage, startLsn)
     VALUES (@branch, @operation, @session, @actor, @marks, @plan, @undoes, @stage, @startLsn) RETURNING *`,
    change,
  );

export function updateChange(journal: Journal, branch: number, fields: Partial<ChangeRecord>): void {
  journal.run(`UPDATE changes SET ${assignments(fields)} WHERE branch = @branch`, { ...fields, branch });
}

export function removeChange(journal: Journal, branch: number): void {
  journal.run('DELETE FROM changes WHERE branch = ?', branch);
  journal.run('DELETE FROM bypasses WHERE branch = ?', branch);
}

export function withheldError({ operation }: ChangeRecord, problem: string, cause?: unknown): TildeError {
  return new TildeError(
    'CONFLICT',
    `Operation ${operation} stopped halfway and could not be rolled back yet, so its branch is closed: ${problem}`,
    `Tilde keeps trying. If the cause cannot be removed: tilde op abandon ${operation}`,
    { cause },
  );
}

/** Set while a branch holds part of a change that could not be rolled back. */
export function withheldOn(journal: Journal, branch: number): TildeError | undefined {
  const change = changeOn(journal, branch);
  return change?.problem ? withheldError(change, change.problem) : undefined;
}

/** Notes that an entry is not its gated change's own, so that a rollback leaves it alone. */
export function noteBypass(journal: Journal, branch: number, lsn: number): void {
  journal.run('INSERT OR IGNORE INTO bypasses VALUES (?, ?)', branch, lsn);
}

export const hasBypasses = (journal: Journal, branch: number): boolean =>
  journal.get('SELECT 1 FROM bypasses WHERE branch = ?', branch) !== undefined;

export const bypassesOn = (journal: Journal, branch: number): number[] =>
  journal.column<number>('SELECT lsn FROM bypasses WHERE branch = ?', branch);

export const isBypass = (journal: Journal, branch: number, lsn: number): boolean =>
  journal.get('SELECT 1 FROM bypasses WHERE branch = ? AND lsn = ?', branch, lsn) !== undefined;

/** Notes that from this time until a gated change ends, no position may show the branch as it was. */
export function noteMixed(journal: Journal, { id, head }: { id: number; head: number }, timeMs: number): void {
  const sql = 'UPDATE mixed_changes SET fromTime = min(fromTime, ?) WHERE branch = ? AND toTime IS NULL';
  if (journal.run(sql, timeMs, id).changes > 0) return;
  journal.run('INSERT INTO mixed_changes (branch, fromTime, before) VALUES (?, ?, ?)', id, timeMs, head);
}

/** The change has ended at this time, with the branch's last entry. */
export function endMixed(journal: Journal, { id, tip }: { id: number; tip: number }, timeMs: number): void {
  journal.run('UPDATE mixed_changes SET toTime = ?, lsn = ? WHERE branch = ? AND toTime IS NULL', timeMs, tip, id);
}

/** If no position shows the branch as it was at a time, returns the last that came before. */
export const beforeMixed = (journal: Journal, branch: number, timeMs: number): number | undefined =>
  journal.column<number>(
    'SELECT before FROM mixed_changes WHERE branch = @branch AND fromTime <= @timeMs AND ifnull(toTime > @timeMs, 1)',
    { branch, timeMs },
  )[0];

export const isMixedAbove = (journal: Journal, branch: number, lsn: number): boolean =>
  journal.get('SELECT 1 FROM mixed_changes WHERE branch = ? AND ifnull(lsn > ?, 1)', branch, lsn) !== undefined;

export function forgetMixed(journal: Journal, branch: number, upTo: number): void {
  journal.run('DELETE FROM mixed_changes WHERE branch = ? AND lsn <= ?', branch, upTo);
}
