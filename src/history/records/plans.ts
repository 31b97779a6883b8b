// The rows of merge plans, and of their conflicts' resolutions. A plan's records are its preview's outputs.
import { TildeError } from '../../base/errors.ts';
import type { MergeRules } from '../../base/merge/rules.ts';
import type { Journal } from '../journal/journal.ts';
import type { Position } from '../lineage.ts';
import { ageOut, endLease } from './outputs.ts';

export interface Plan {
  id: number;
  project: number;
  /** The position that is merged. */
  source: number;
  sourceLsn: number;
  sourceAlias: string;
  actor: string;
  target: number;
  targetAlias: string;
  /** The target's head at the preview, if that was recorded. */
  targetLsn: number | null;
  /** JSON: its `MergeRules`. */
  rules: string;
  /** The ordinal of the last document that an unfinished online run has applied, or 0. */
  appliedThrough: number;
  /** JSON, for a plan of less than a whole branch: what its preview asked for, and the `Part` that it is to record. */
  asked: string | null;
  part: string | null;
  /** JSON: the merge bases. */
  bases: string;
  state: 'open' | 'applied' | 'stale' | 'discarded';
  staleBecause: string | null;
  conflicts: number;
  /** JSON: a `Tally`. */
  overview: string;
  appliedBy: number | null;
  createdAt: number;
}

export interface Resolution {
  choice: 'ours' | 'theirs' | 'value' | 'remove' | 'both';
  /** A wrapped value: the one that was given, or what both sides come to. */
  value: Buffer | null;
}

export const rulesOf = ({ rules }: Pick<Plan, 'rules'>) => JSON.parse(rules) as MergeRules;

/** The merge bases, and then an item without a position for each partial merge. */
export const basesOf = ({ bases }: Pick<Plan, 'bases'>) => JSON.parse(bases) as Partial<Position>[];

export const OPEN_PLANS = `SELECT * FROM plans WHERE state = 'open'
  AND EXISTS (SELECT 1 FROM outputs WHERE operation = plans.id AND agedOut = 0)`;

export const noSuchPlan = (id: number): TildeError =>
  new TildeError('NOT_FOUND', `There is no merge plan ${id}.`, 'See: tilde merge list PROJECT');

export function planById(journal: Journal, id: number): Plan {
  const plan = journal.get<Plan>('SELECT * FROM plans WHERE id = ?', id);
  if (!plan) throw noSuchPlan(id);
  return plan;
}

/** Newest first. */
export const plansBefore = (journal: Journal, project: number, before: number, limit: number): Plan[] =>
  journal.all<Plan>(
    'SELECT * FROM plans WHERE project = ? AND id < ? ORDER BY id DESC LIMIT ?',
    project,
    before,
    limit,
  );

type Pair = Pick<Plan, 'project' | 'sourceAlias' | 'target'>;

const OF_PAIR = 'SELECT * FROM plans WHERE project = ? AND sourceAlias = ? AND target = ?';

/** Those of the same two branches, newest first. */
export const earlierPlans = (journal: Journal, { id, project, sourceAlias, target }: Plan, limit: number): Plan[] =>
  journal.all<Plan>(`${OF_PAIR} AND id < ? ORDER BY id DESC LIMIT ?`, project, sourceAlias, target, id, limit);

/** A plan of two branches that an online run has applied in part. */
export const begunPlan = (journal: Journal, { project, sourceAlias, target }: Pair): Plan | undefined =>
  journal.get<Plan>(`${OF_PAIR} AND state = 'open' AND appliedThrough > 0`, project, sourceAlias, target);

export function insertPlan(
  journal: Journal,
  plan: Omit<Plan, 'state' | 'staleBecause' | 'appliedBy' | 'appliedThrough'>,
): Plan {
  return journal.one<Plan>(
    `INSERT INTO plans
       (id, project, source, sourceLsn, sourceAlias, actor, target, targetAlias, bases, state, conflicts, overview, createdAt,
        targetLsn, rules, asked, part)
     VALUES (@id, @project, @source, @sourceLsn, @sourceAlias, @actor, @target, @targetAlias, @bases, 'open', @conflicts,
       @overview, @createdAt, @targetLsn, @rules, @asked, @part) RETURNING *`,
    plan,
  );
}

export const setOverview = (
  journal: Journal,
  { id, conflicts }: Pick<Plan, 'id' | 'conflicts'>,
  overview: object,
): Plan =>
  journal.one<Plan>(
    'UPDATE plans SET conflicts = ?, overview = ? WHERE id = ? RETURNING *',
    conflicts,
    JSON.stringify(overview),
    id,
  );

export function closePlan(journal: Journal, id: number, appliedBy: number): void {
  journal.run("UPDATE plans SET state = 'applied', appliedBy = ? WHERE id = ?", appliedBy, id);
  endLease(journal, id);
}

export function markStale(journal: Journal, id: number, because: string): void {
  journal.run("UPDATE plans SET state = 'stale', appliedBy = NULL, staleBecause = ? WHERE id = ?", because, id);
  endLease(journal, id);
}

export const openPlansInto = (journal: Journal, target: number): number[] =>
  journal.column<number>("SELECT id FROM plans WHERE target = ? AND state = 'open'", target);

export function markDiscarded(journal: Journal, id: number): void {
  journal.transaction(() => {
    journal.run("UPDATE plans SET state = 'discarded' WHERE id = ?", id);
    endLease(journal, id);
    ageOut(journal, id);
  });
}

export function setAppliedThrough(journal: Journal, id: number, ordinal: number): void {
  journal.run('UPDATE plans SET appliedThrough = ? WHERE id = ?', ordinal, id);
}

/** A part of the plan stays in its target, and no merge records that. `by` is the operation whose undo removes it, or 0. */
export function noteLeftPart(journal: Journal, id: number, by: number): void {
  journal.run('UPDATE plans SET leftBy = ? WHERE id = ?', by, id);
}

/** The plans of which such a part stands, and those but one that an online change has begun. */
export const partlyApplied = (journal: Journal, { project, id }: Pick<Plan, 'project' | 'id'>): Plan[] =>
  journal.all<Plan>(
    `SELECT * FROM plans p WHERE project = ? AND state <> 'applied' AND (appliedThrough > 0 AND id <> ?
       OR leftBy IS NOT NULL AND NOT EXISTS (SELECT 1 FROM operations WHERE id = p.leftBy AND undoneBy IS NOT NULL))`,
    ...[project, id],
  );

export function setResolution(journal: Journal, plan: number, conflict: number, { choice, value }: Resolution): void {
  const sql = 'INSERT OR REPLACE INTO resolutions (plan, conflict, choice, value) VALUES (?, ?, ?, ?)';
  journal.run(sql, plan, conflict, choice, value);
}

export function clearResolution(journal: Journal, plan: number, conflict: number): void {
  journal.run('DELETE FROM resolutions WHERE plan = ? AND conflict = ?', plan, conflict);
}

export const resolutionOf = (journal: Journal, plan: number, conflict: number): Resolution | undefined =>
  journal.get<Resolution>('SELECT choice, value FROM resolutions WHERE plan = ? AND conflict = ?', plan, conflict);

export const resolvedCount = (journal: Journal, plan: number): number =>
  journal.column<number>('SELECT count(*) FROM resolutions WHERE plan = ?', plan)[0] ?? 0;

/** Whether a reviewer has settled any conflict with a value that is neither side's, or by a removal. */
export const hasSetValues = (journal: Journal, plan: number): boolean =>
  journal.get("SELECT 1 FROM resolutions WHERE plan = ? AND choice IN ('value', 'remove')", plan) !== undefined;

export function deletePlansOf(journal: Journal, project: number): void {
  journal.run('DELETE FROM resolutions WHERE plan IN (SELECT id FROM plans WHERE project = ?)', project);
  journal.run('DELETE FROM plans WHERE project = ?', project);
}
