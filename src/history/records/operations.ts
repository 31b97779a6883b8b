// The operation journal: each operation that changes something is written down before it runs, and finished after.

import { TildeError } from '../../base/errors.ts';
import type { MergeRules } from '../../base/merge/rules.ts';
import { changeOf } from '../changes.ts';
import { emit, forgetOldEvents } from '../journal/events.ts';
import type { Journal } from '../journal/journal.ts';
import type { Span } from '../lineage.ts';
import { inSight } from '../sight.ts';
import { digest } from './digest.ts';
import { forgetDeadOnlineChanges, isOnlineUnended } from './online-changes.ts';
import { endLease, outputNamed, outputsOf } from './outputs.ts';

/** How to take back one thing that an operation did. */
export type InverseStep =
  /** Apply its outputs `collections` and `changes` backwards. Its entries lie above `startLsn`, up to `endLsn`. */
  | {
      kind: 'change';
      branch: number;
      startLsn: number;
      endLsn: number;
      /** Only for an online change, among whose entries lie those of others. Its closing entries lie above this LSN. */
      closedFrom?: number;
    }
  /** A later operation went on from this one, and its inverse takes back both. */
  | { kind: 'continued'; branch: number; by: number }
  /** Go back to `to`, if the head is still `head`. */
  | { kind: 'reset'; branch: number; to: number; head: number }
  | { kind: 'delete-branch'; branch: number }
  | { kind: 'delete-pin' | 'create-pin'; branch: number; name: string; lsn: number };

export interface OperationRecord {
  id: number;
  name: string;
  caller: string;
  /** What it was about, where that is known. */
  project: number | null;
  branch: number | null;
  input: string;
  startedAt: number;
  durationMs: number | null;
  outcome: 'running' | 'succeeded' | 'failed' | 'interrupted';
  result: string | null;
  inverse: string;
  undoneBy: number | null;
  pinned: 0 | 1;
  /** JSON: the rules by which its change was merged, and by which its inverse therefore is. */
  rules: string;
  /** JSON: for an undo, the writes that it set out to take back. */
  takes: string | null;
  /** A part of its change stands that its inverse does not hold. */
  leftPart: 0 | 1;
}

/** The writes in a span of a branch's past, or those of them that have these authors. */
export interface Taken
  extends Span,
    Partial<Record<'command' | 'user' | 'app' | 'actor', string | number | undefined>> {}

export const findOperation = (journal: Journal, id: number): OperationRecord | undefined =>
  journal.get<OperationRecord>('SELECT * FROM operations WHERE id = ?', id);

/** Those in sight, newest first. */
export function operationsBefore(journal: Journal, before: number, limit: number): OperationRecord[] {
  const [seen, sight] = inSight('project');
  return journal.all(
    `SELECT * FROM operations WHERE id < ? AND ${seen} ORDER BY id DESC LIMIT ?`,
    before,
    limit,
    sight,
  );
}

/** Refuses to pin one whose outputs have aged out. */
export function setPinned(journal: Journal, id: number, pinned: boolean): OperationRecord {
  if (pinned) for (const { name } of outputsOf(journal, id)) outputNamed(journal, id, name);
  journal.run('UPDATE operations SET pinned = ? WHERE id = ?', Number(pinned), id);
  return operationById(journal, id);
}

export const noSuchOperation = (id: number): TildeError =>
  new TildeError('NOT_FOUND', `There is no operation ${id}.`, 'See: tilde op list');

export function operationById(journal: Journal, id: number): OperationRecord {
  const record = findOperation(journal, id);
  if (!record) throw noSuchOperation(id);
  return record;
}

export const inverseOf = (record: OperationRecord): InverseStep[] => JSON.parse(record.inverse) as InverseStep[];

/** Where operations of some names have changed branches, above an LSN. It finds other projects' too. */
export const changeSpans = (journal: Journal, names: string[], above: number): Span[] =>
  journal.all<Span>(
    `SELECT step.value ->> 'branch' AS branch, step.value ->> 'startLsn' AS after, step.value ->> 'endLsn' AS upTo
     FROM operations o, json_each(o.inverse) step WHERE o.name IN (SELECT value FROM json_each(?)) AND upTo > ?`,
    ...[JSON.stringify(names), above],
  );

/** The operations that have set out to take back writes of these branches. */
export const undosOn = (journal: Journal, branches: number[]): OperationRecord[] =>
  journal.all<OperationRecord>(
    `SELECT * FROM operations WHERE name IN ('undo', 'op.undo', 'revert')
     AND coalesce(takes ->> 'branch', inverse ->> '$[0].branch') IN (SELECT value FROM json_each(?))`,
    JSON.stringify(branches),
  );

export function noteTaken(journal: Journal, id: number, taken: Taken): void {
  journal.run('UPDATE operations SET takes = ? WHERE id = ?', JSON.stringify(taken), id);
}

export function beginOperation(
  journal: Journal,
  name: string,
  caller: string,
  input: object,
  { project = null, branch = null }: Partial<Pick<OperationRecord, 'project' | 'branch'>> = {},
): number {
  const shown = digest(input);
  return journal.transaction(() => {
    const id = journal.insert(
      "INSERT INTO operations (name, caller, input, startedAt, project, branch, outcome) VALUES (?, ?, ?, ?, ?, ?, 'running')",
      ...[name, caller, shown, Date.now(), project, branch],
    );
    emit(journal, 'operation.started', { name, caller, input: JSON.parse(shown) as unknown }, id);
    return id;
  });
}

export function finishOperation(
  journal: Journal,
  id: number,
  outcome: OperationRecord['outcome'],
  result: object,
): void {
  journal.transaction(() => {
    const { name, caller, input } = journal.one<OperationRecord>(
      'UPDATE operations SET outcome = ?, result = ?, durationMs = ? - startedAt WHERE id = ? RETURNING *',
      ...[outcome, digest(result), Date.now(), id],
    );
    endLease(journal, id);
    emit(journal, 'operation.finished', { name, caller, input: JSON.parse(input) as unknown, outcome }, id);
  });
}

/** Call it in the transaction that does what the step takes back. */
export function addInverse(journal: Journal, operation: number, step: InverseStep): void {
  journal.run(
    "UPDATE operations SET inverse = json_insert(inverse, '$[#]', json(?)) WHERE id = ?",
    JSON.stringify(step),
    operation,
  );
}

export function noteRules(journal: Journal, id: number, { numbers, arrays }: MergeRules): void {
  journal.run('UPDATE operations SET rules = ? WHERE id = ?', JSON.stringify({ numbers, arrays }), id);
}

/** Whatever `undone` had itself reversed stands again, and whatever that had reversed falls again. */
export function markUndone(journal: Journal, undone: number, by: number): void {
  let [reverser, stands] = [by, false];
  for (let id: number | undefined = undone; id !== undefined; stands = !stands) {
    const record: OperationRecord | undefined = journal.get(
      'UPDATE operations SET undoneBy = ? WHERE id = ? RETURNING *',
      ...[stands ? null : reverser, id],
    );
    reverser = id;
    id = record?.name === 'op.undo' ? (JSON.parse(record.input) as { id: number }).id : undefined;
  }
}

/** Finishes an operation that a stop cut short. One that has its inverse had taken effect. */
export function finishInterrupted(journal: Journal, id: number): void {
  // A reset's backup is made before the reset itself.
  const applied = inverseOf(operationById(journal, id)).some(({ kind }) => kind !== 'delete-branch');
  const note = applied ? 'The server stopped after it had taken effect.' : 'The server stopped before it had finished.';
  finishOperation(journal, id, applied ? 'succeeded' : 'interrupted', { note });
}

/** Such an operation stays running until a start has rolled that change forward or back. */
export const hasOpenChange = (journal: Journal, id: number): boolean =>
  changeOf(journal, id) !== undefined || isOnlineUnended(journal, id);

/** At start, before any operation runs. */
export function closeInterrupted(journal: Journal): void {
  for (const id of journal.column<number>("SELECT id FROM operations WHERE outcome = 'running'")) {
    if (!hasOpenChange(journal, id)) finishInterrupted(journal, id);
  }
}

/** The journal keeps this many operations besides the pinned ones. */
export const KEPT_OPERATIONS = 100_000;

export function forgetOldRecords(journal: Journal): void {
  journal.transaction(() => {
    forgetOldEvents(journal);
    forgetDeadOnlineChanges(journal);
    const forgotten = journal.column<number>(
      `DELETE FROM operations WHERE id <= (SELECT max(id) FROM operations) - ? AND pinned = 0 AND outcome <> 'running'
       AND NOT EXISTS (SELECT 1 FROM outputs WHERE operation = operations.id AND (agedOut = 0 OR manifest IS NOT NULL)) RETURNING id`,
      KEPT_OPERATIONS,
    );
    for (const id of forgotten) {
      journal.run('DELETE FROM outputs WHERE operation = ?', id);
      journal.run('DELETE FROM plans WHERE id = ?', id);
    }
  });
}
