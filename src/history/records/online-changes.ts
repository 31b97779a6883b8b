// The journal's record of a change that goes in batches: how far it is, and the documents that did not go as planned.
import { TildeError } from '../../base/errors.ts';
import { assignments, type Journal } from '../journal/journal.ts';
import { markStale, noteLeftPart, setAppliedThrough } from './plans.ts';

export interface OnlineChange {
  operation: number;
  branch: number;
  /** The plan that it applies, or the operation that it reverses. With either, a later operation can go on from a pause. */
  plan: number | null;
  undoes: number | null;
  /** JSON: how it is applied. */
  how: string;
  /** JSON: the identity of each of its collections, or null for one that it creates. */
  identities: string;
  state: 'running' | 'stopping' | 'paused';
  phase: 'preparing' | 'writing' | 'finishing';
  /** So many of its documents are written, or wait. The last has this ordinal in the plan. */
  done: number;
  ordinal: number;
  /** JSON: the `Batch` whose outcome is not known yet. */
  batch: string | null;
  /** Its entries lie above the first LSN, up to the second, among those of others. */
  startLsn: number;
  endLsn: number;
}

/** What becomes true when a batch commits. */
export interface Batch extends Pick<OnlineChange, 'done' | 'ordinal'> {
  /** The places of the waiting documents that it writes. */
  frees: number[];
}

/** `waiting` for a unique value that another still holds, or `made` otherwise than it was planned. */
export type Noted = 'waiting' | 'made';

export interface NotedDocument {
  /** In the change set, from 0. */
  place: number;
  collection: number;
  before: Buffer | undefined;
  after: Buffer | undefined;
}

export const onlineChangeOf = (journal: Journal, operation: number): OnlineChange | undefined =>
  journal.get<OnlineChange>('SELECT * FROM online_changes WHERE operation = ?', operation);

export const isOnlineUnended = (journal: Journal, operation: number): boolean =>
  (onlineChangeOf(journal, operation)?.state ?? 'paused') !== 'paused';

export const unendedOnlineChanges = (journal: Journal): OnlineChange[] =>
  journal.all<OnlineChange>("SELECT * FROM online_changes WHERE state <> 'paused'");

/** For the holder of a plan's lock, who can meet an unended change only where a write-back was cut short. */
export function checkSettled(journal: Journal, plan: number): void {
  const operation = unendedOnlineChanges(journal).find((change) => change.plan === plan)?.operation;
  if (operation === undefined) return;
  throw new TildeError(
    'IN_USE',
    `Operation ${operation} was cut short, and how much of plan ${plan} it wrote is not known yet.`,
    `Go on with \`tilde merge apply ${plan} --write-back URI\`, or try again in two minutes.`,
  );
}

/** The one that stopped part of the way through a plan or an undo, unless that part has been undone. */
export const pausedChange = (journal: Journal, of: { plan?: number; undoes?: number }): OnlineChange | undefined =>
  journal.get<OnlineChange>(
    `SELECT c.* FROM online_changes c JOIN operations o ON o.id = c.operation
     WHERE state = 'paused' AND o.undoneBy IS NULL AND (plan = ? OR undoes = ?)`,
    ...[of.plan ?? null, of.undoes ?? null],
  );

/** Those that stand paused, on any branch. */
export const pausedChanges = (journal: Journal): OnlineChange[] =>
  journal.all<OnlineChange>(
    `SELECT c.* FROM online_changes c JOIN operations o ON o.id = c.operation
     WHERE state = 'paused' AND o.undoneBy IS NULL ORDER BY c.operation`,
  );

/** Those that stand paused on a branch, and have written above an LSN. */
export const pausedAbove = (journal: Journal, branch: number, lsn: number): OnlineChange[] =>
  pausedChanges(journal).filter((change) => change.branch === branch && change.endLsn > lsn);

export function addOnlineChange(journal: Journal, change: Omit<OnlineChange, 'state' | 'batch'>): void {
  journal.run(
    `INSERT INTO online_changes (operation, branch, plan, undoes, how, identities, state, phase, done, ordinal, startLsn, endLsn)
     VALUES (@operation, @branch, @plan, @undoes, @how, @identities, 'running', @phase, @done, @ordinal, @startLsn, @endLsn)`,
    change,
  );
}

export function updateOnlineChange(journal: Journal, operation: number, fields: Partial<OnlineChange>): void {
  const sql = `UPDATE online_changes SET ${assignments(fields)} WHERE operation = @operation`;
  journal.run(sql, { ...fields, operation });
}

export function removeOnlineChange(journal: Journal, operation: number): void {
  journal.run('DELETE FROM online_changes WHERE operation = ?', operation);
  journal.run('DELETE FROM online_documents WHERE operation = ?', operation);
}

/** A later operation takes over what a paused one did, and what it left waiting. */
export function handOver(journal: Journal, operation: number, to: number): void {
  journal.run("UPDATE online_documents SET operation = ? WHERE operation = ? AND kind = 'waiting'", to, operation);
  removeOnlineChange(journal, operation);
}

/** Call it in the transaction that learns that the operation's batch has committed. False if it has no batches. */
export function concludeBatch(journal: Journal, operation: number, endLsn: number): boolean {
  const change = onlineChangeOf(journal, operation);
  if (!change?.batch) return change !== undefined;
  const { done, ordinal, frees } = JSON.parse(change.batch) as Batch;
  forgetNoted(journal, operation, 'waiting', frees);
  updateOnlineChange(journal, operation, { done, ordinal, endLsn, batch: null });
  if (change.plan !== null) setAppliedThrough(journal, change.plan, ordinal);
  return true;
}

/** After an undo: a plan is applied in part only while the operation that did so stands. */
export function reviewPausedPlans(journal: Journal): void {
  const paused = journal.all<{ plan: number; through: number }>(
    `SELECT plan, max(iif(o.undoneBy IS NULL, ordinal, 0)) AS through
     FROM online_changes c JOIN operations o ON o.id = c.operation WHERE plan IS NOT NULL GROUP BY plan`,
  );
  for (const { plan, through } of paused) setAppliedThrough(journal, plan, through);
}

/** A part of a change stands that no inverse holds, so nothing may add or subtract its numbers again. */
export function noteUnknownPart(journal: Journal, { operation, plan }: Pick<OnlineChange, 'operation' | 'plan'>): void {
  journal.run('UPDATE operations SET leftPart = 1 WHERE id = ? AND leftPart = 0', operation);
  if (plan !== null) noteLeftPart(journal, plan, 0);
}

/**
 * What it has written stays, and nothing can go on from there. Its plan becomes stale. `isKnown` says that its inverse
 * holds all that it wrote.
 */
export function giveUpOnline(journal: Journal, { operation, plan, state }: OnlineChange, isKnown = false): void {
  if (!isKnown) noteUnknownPart(journal, { operation, plan });
  if (plan !== null) {
    setAppliedThrough(journal, plan, 0);
    markStale(journal, plan, `Operation ${operation} was given up after it had begun to apply the plan.`);
    if (isKnown) noteLeftPart(journal, plan, operation);
  }
  if (state === 'paused') removeOnlineChange(journal, operation);
  else updateOnlineChange(journal, operation, { state: 'stopping', plan: null, undoes: null });
}

/** For a journal that is older than its databases, where any of them may have gone further. */
export function giveUpAllOnline(journal: Journal): void {
  for (const change of journal.all<OnlineChange>('SELECT * FROM online_changes')) giveUpOnline(journal, change);
}

/** Those that are paused on a branch that is gone, or that have been undone and can no longer be brought back. */
export function forgetDeadOnlineChanges(journal: Journal): void {
  const dead = journal.column<number>(
    `SELECT operation FROM online_changes c WHERE state = 'paused' AND (
       NOT EXISTS (SELECT 1 FROM branches WHERE id = c.branch AND deleted = 0)
       OR NOT EXISTS (SELECT 1 FROM outputs WHERE operation = c.operation AND agedOut = 0))`,
  );
  for (const operation of dead) removeOnlineChange(journal, operation);
}

export function noteDocuments(journal: Journal, operation: number, kind: Noted, documents: NotedDocument[]): void {
  for (const { place, collection, before = null, after = null } of documents) {
    const sql = 'INSERT OR REPLACE INTO online_documents VALUES (?, ?, ?, ?, ?, ?)';
    journal.run(sql, operation, kind, place, collection, before, after);
  }
}

export function forgetNoted(journal: Journal, operation: number, kind: Noted, places: number[]): void {
  const sql =
    'DELETE FROM online_documents WHERE operation = ? AND kind = ? AND place IN (SELECT value FROM json_each(?))';
  if (places.length > 0) journal.run(sql, operation, kind, JSON.stringify(places));
}

/** In order, from one place to below another, with their sizes. */
export const notedPlaces = (journal: Journal, operation: number, kind: Noted, from = 0, below = 2 ** 52) =>
  journal.all<{ place: number; bytes: number }>(
    `SELECT place, ifnull(length(before), 0) + ifnull(length(after), 0) AS bytes FROM online_documents
     WHERE operation = ? AND kind = ? AND place >= ? AND place < ? ORDER BY place`,
    ...[operation, kind, from, below],
  );

export function notedDocument(journal: Journal, operation: number, kind: Noted, place: number): NotedDocument {
  const { collection, before, after } = journal.one<{
    collection: number;
    before: Buffer | null;
    after: Buffer | null;
  }>(
    'SELECT collection, before, after FROM online_documents WHERE operation = ? AND kind = ? AND place = ?',
    ...[operation, kind, place],
  );
  return { place, collection, before: before ?? undefined, after: after ?? undefined };
}
