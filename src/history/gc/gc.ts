// Chooses new floors by a project's retention and budget, and reports what is left. `cut.ts` raises them.

import type { Task } from '../../base/async/task.ts';
import { type Branch, findBranchById, SELECT_BRANCHES } from '../branches.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import { lastWholeEntryAt, lastWholeEntryBefore } from '../positions.ts';
import { findProjectById } from '../projects.ts';
import { OPEN_PLANS } from '../records/plans.ts';
import { cutAt, forecastCut, OWN } from './cut.ts';
import { type Cut, type Floors, storedBytes } from './sizes.ts';

function floorsAt(history: History, project: number, boundaryMs: number): Floors {
  const floors: Floors = new Map();
  const withOldEntries = `${SELECT_BRANCHES} WHERE ${OWN} AND tip > max(base, floor) AND (
    EXISTS (SELECT 1 FROM blocks INDEXED BY blocks_time WHERE branch = b.id AND firstTime <= @boundaryMs)
    OR EXISTS (SELECT 1 FROM marks INDEXED BY marks_time WHERE branch = b.id AND time <= @boundaryMs AND lsn > floor))`;
  for (const branch of history.journal.all<Branch>(`${withOldEntries} ORDER BY b.id`, { project, boundaryMs })) {
    let entry = lastWholeEntryAt(history, branch, boundaryMs);
    // An author that comes after its entry has gone would be lost.
    const unclaimed = history.unclaimedFrom?.(branch.id) ?? Infinity;
    if (entry && entry.lsn >= unclaimed) entry = lastWholeEntryBefore(history, branch, unclaimed);
    if (entry) floors.set(branch.id, entry);
  }
  return floors;
}

/** The earliest boundary after `fromMs` that frees so many bytes, by bisection. `nowMs` if none does. */
async function boundaryFreeing(history: History, project: number, bytes: number, fromMs: number, nowMs: number) {
  const oldest = findProjectById(history.journal, project)?.createdAt ?? nowMs;
  let [low, high] = [Math.max(fromMs, oldest), nowMs];
  for (let step = 0; step < 12 && high - low > 1; step++) {
    const middle = Math.floor((low + high) / 2);
    if ((await forecastCut(history, project, floorsAt(history, project, middle))).bytes >= bytes) high = middle;
    else low = middle;
  }
  return high;
}

/** A position that stays readable below its branch's floor. */
export interface Older {
  ref: string;
  reason: string;
}

const MAX_OLDER = 100;

/** Oldest first. A dry run does not know the merge bases, which only their snapshots show. */
function olderPositions(journal: Journal, project: number, floors: Map<number, number>, dryRun = false): Older[] {
  return journal
    .all<Older>(
      `WITH kept (branch, lsn, rank, reason) AS (
       SELECT branch, lsn, 1, 'pin ' || name FROM pins
       UNION ALL SELECT parent, base, 2, 'the fork point of ' || name FROM branches b WHERE ${OWN}
       UNION ALL SELECT source, sourceLsn, 3, 'open plan ' || id FROM (${OPEN_PLANS})
       UNION ALL SELECT branch, lsn, 4, 'a merge base, or the target of a reset' FROM snapshots WHERE NOT @dryRun
     ), rising AS MATERIALIZED (SELECT value ->> 0 AS branch, value ->> 1 AS floor FROM json_each(@floors))
     SELECT p.name || '~' || b.name || ':' || lsn AS ref, reason, min(rank)
     FROM kept JOIN branches b ON b.id = kept.branch JOIN projects p ON p.id = b.project LEFT JOIN rising USING (branch)
     WHERE ${OWN} AND lsn > b.base AND lsn < max(b.floor, ifnull(rising.floor, 0))
     GROUP BY lsn ORDER BY lsn LIMIT ${MAX_OLDER}`,
      { project, floors: JSON.stringify([...floors]), dryRun: Number(dryRun) },
    )
    .map(({ ref, reason }) => ({ ref, reason }));
}

export interface Policy {
  retentionMs: number;
  maxBytes: number | null;
  dryRun?: boolean;
}

export interface Collected extends Omit<Cut, 'bytes'> {
  bytesBefore: number;
  /** In a dry run this leaves out the snapshots that the cut would write. */
  bytesAfter: number;
  overBudget: boolean;
  floors: { branch: Branch; lsn: number }[];
  older: Older[];
}

/** A cut writes a snapshot, which gives back some of what it freed. After this many tries the whole window goes. */
const BUDGET_ROUNDS = 4;

export async function collectGarbage(
  history: History,
  project: number,
  { retentionMs, maxBytes, dryRun }: Policy,
  task?: Task,
): Promise<Collected> {
  const { journal } = history;
  // Skewed clocks must not keep the newest entries from a retention of zero.
  const [newestMs] = journal.column<number | null>(`SELECT max(tipTime) FROM branches b WHERE ${OWN}`, { project });
  const nowMs = Math.max(history.now(), newestMs ?? 0);
  const bytesBefore = storedBytes(journal, project);
  const total = { entries: 0, snapshots: 0, bytesBefore, bytesAfter: bytesBefore };
  const raised = new Map<number, number>();
  const excess = () => total.bytesAfter - (maxBytes ?? Number.POSITIVE_INFINITY);

  let boundaryMs = retentionMs === 0 ? nowMs : history.now() - retentionMs;
  for (let round = 0; ; round++) {
    const floors = floorsAt(history, project, boundaryMs);
    const cut = dryRun ? await forecastCut(history, project, floors) : await cutAt(history, project, floors, task);
    for (const [branch, { lsn }] of floors) raised.set(branch, lsn);
    // Each round of a dry run measures from the same start.
    total.entries = cut.entries + (dryRun ? 0 : total.entries);
    total.snapshots = cut.snapshots + (dryRun ? 0 : total.snapshots);
    total.bytesAfter = dryRun ? bytesBefore - cut.bytes : storedBytes(journal, project);
    if (excess() <= 0 || boundaryMs >= nowMs) break;
    const needed = excess() + (dryRun ? cut.bytes : 0);
    boundaryMs = round < BUDGET_ROUNDS ? await boundaryFreeing(history, project, needed, boundaryMs, nowMs) : nowMs;
  }
  const floors = [...raised].flatMap(([id, lsn]) => {
    const branch = findBranchById(journal, id);
    return branch ? [{ branch, lsn: Math.max(lsn, branch.floor) }] : [];
  });
  return { ...total, overBudget: excess() > 0, floors, older: olderPositions(journal, project, raised, dryRun) };
}
