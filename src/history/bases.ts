// Which merge bases GC must leave readable.

import { possibleBases, runAt, type View } from './ancestry.ts';
import { type Branch, branchesOf } from './branches.ts';
import type { Journal } from './journal/journal.ts';
import type { Position } from './lineage.ts';

export const OPEN_PLANS = `SELECT * FROM plans WHERE state = 'open'
  AND EXISTS (SELECT 1 FROM outputs WHERE operation = plans.id AND agedOut = 0)`;

/** `op undo` of a pinned operation can cancel or restore a merge long after it has left the window. */
const BEFORE_PINNED_MERGES = `SELECT b.id AS branch, step.value ->> 'startLsn' AS lsn
  FROM operations o, json_each(o.inverse) step JOIN branches b ON b.id = step.value ->> 'branch'
  WHERE o.pinned = 1 AND b.project = ? AND b.deleted = 0 AND EXISTS (
    SELECT 1 FROM marks WHERE branch = b.id AND lsn = step.value ->> 'endLsn' AND op IN ('merge', 'unmerge'))`;

/** The merge bases of the heads, and of whatever a fork, a reset, an undo or an open plan can make of them. */
export function basesToKeep(journal: Journal, project: number, floorOf = (branch: Branch) => branch.floor): Position[] {
  const branches = branchesOf(journal, project);
  const floors = new Map(branches.map((branch) => [branch.id, floorOf(branch)]));
  const own = ({ branch, lsn }: Position): View => ({ branch, lsn, taker: `branch ${branch}` });

  const viewsOf = ({ id, head, base }: Branch): View[] => {
    const floor = floors.get(id) ?? 0;
    const marks = 'FROM marks INDEXED BY marks_op WHERE branch = ? AND lsn > ?';
    const lsns = new Set([
      head,
      base,
      Math.max(floor, base),
      ...journal.column<number>('SELECT lsn FROM pins WHERE branch = ?', id),
      ...journal.column<number>(`SELECT target ${marks} AND op = 'reset'`, id, floor),
    ]);
    const merges = journal.all<{ lsn: number; source: number; target: number }>(
      `SELECT lsn, source, target ${marks} AND op = 'merge' AND source IS NOT NULL`,
      ...[id, floor],
    );
    return [
      ...lsns.values().map((lsn) => own({ branch: id, lsn })),
      // What was taken from inside its source's window is covered by the source's own views.
      ...merges
        .filter(({ source, target }) => target <= (floors.get(source) ?? Infinity))
        .map(({ lsn, source, target }) => ({
          branch: source,
          lsn: target,
          taker: runAt(journal, { branch: id, lsn }),
        })),
    ];
  };
  const plans = `SELECT source AS branch, sourceLsn AS lsn, 'plan ' || id AS taker FROM (${OPEN_PLANS}) WHERE project = ?`;
  return possibleBases(journal, [
    ...branches.flatMap(viewsOf),
    ...journal.all<Position>(BEFORE_PINNED_MERGES, project).map(own),
    ...journal.all<View>(plans, project),
  ]);
}
