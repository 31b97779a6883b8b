// The entries that merges have written, until they have been given their authors.
import type { Journal } from '../journal/journal.ts';
import type { Span } from '../lineage.ts';
import { type Runs, unionOf, without } from './lsn-runs.ts';

/** One transaction of a merge. */
export interface Unsigned extends Span {
  plan: number;
  /** The LSNs that are still to do. Those of other branches may be among them. */
  lsns: Runs;
}

/** For the commit that publishes them. `others` are the LSNs in the span that are not the merge's own. */
export function noteMerged(
  journal: Journal,
  { plan, branch, after, upTo }: Omit<Unsigned, 'lsns'>,
  others: number[] = [],
) {
  if (upTo <= after) return;
  const lsns = without([after + 1, upTo], unionOf(others.map((lsn) => [lsn, lsn])));
  journal.run('INSERT INTO unsigned_merges VALUES (?, ?, ?, ?, ?)', plan, branch, after, upTo, JSON.stringify(lsns));
}

/** For use in a query. */
export const UNSIGNED_PLANS = 'SELECT plan FROM unsigned_merges';

export const unsignedPlans = (journal: Journal, project: number): number[] =>
  journal.column<number>(
    `SELECT plan FROM unsigned_merges CROSS JOIN branches b ON b.id = branch WHERE project = ?
     GROUP BY plan ORDER BY min(after)`,
    project,
  );

/** The projects in which a merge has ended and left such entries, as after a crash. */
export const projectsToSign = (journal: Journal): number[] =>
  journal.column<number>(`SELECT DISTINCT project FROM plans WHERE id IN (${UNSIGNED_PLANS}) AND state <> 'open'`);

const unsignedWhere = (journal: Journal, condition: string, parameters: object): Unsigned[] =>
  journal
    .all<Omit<Unsigned, 'lsns'> & { lsns: string }>(
      `SELECT * FROM unsigned_merges WHERE ${condition} ORDER BY after`,
      parameters,
    )
    .map((row) => ({ ...row, lsns: JSON.parse(row.lsns) as Runs }));

/** Oldest first. */
export const unsignedOf = (journal: Journal, plan: number): Unsigned[] =>
  unsignedWhere(journal, 'plan = @plan', { plan });

export const unsignedIn = (journal: Journal, span: Span): Unsigned[] =>
  unsignedWhere(journal, 'branch = @branch AND upTo > @after AND after < @upTo', span);

export function noteSigned(journal: Journal, unsigned: Unsigned, signed: Runs): void {
  const { plan, after } = unsigned;
  unsigned.lsns = without(unsigned.lsns, signed);
  if (unsigned.lsns.length === 0) journal.run('DELETE FROM unsigned_merges WHERE plan = ? AND after = ?', plan, after);
  else {
    const sql = 'UPDATE unsigned_merges SET lsns = ? WHERE plan = ? AND after = ?';
    journal.run(sql, JSON.stringify(unsigned.lsns), plan, after);
  }
}

export function forgetUnsigned(journal: Journal, branch: number): void {
  journal.run('DELETE FROM unsigned_merges WHERE branch = ?', branch);
}
