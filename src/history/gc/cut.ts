// Finds what must stay readable below new floors, snapshots it, and raises them. `reclaim.ts` does the deleting.

import { breathe } from '../../base/async/breathe.ts';
import type { Task } from '../../base/async/task.ts';
import { hasCode } from '../../base/errors.ts';
import { awaitedSources, signMerges } from '../authors/sign-merges.ts';
import { takeSignedSnapshot } from '../authors/sign-snapshots.ts';
import { type Branch, branchById, findBranchById, hasBranchRow, setFloor } from '../branches.ts';
import { retireSnapshot } from '../documents/snapshots.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import { holderOf, lineage, type Position } from '../lineage.ts';
import { reclaimed } from '../positions.ts';
import { isReadable } from '../recipe.ts';
import { OPEN_PLANS } from '../records/plans.ts';
import { positionKey } from '../roots.ts';
import { basesToKeep } from './bases.ts';
import { reclaim } from './reclaim.ts';
import { type Cut, type Floors, measureCut } from './sizes.ts';

/** For a query on `branches b`: those of `@project` that have not been deleted. */
export const OWN = 'b.project = @project AND b.deleted = 0';

/** The positions that something names outright. The floors in force are left out, since each has its snapshot. */
function rootsOf(history: History, project: number, floors: Floors): Position[] {
  const { journal } = history;
  // What an open plan would merge is the next merge's base.
  const named = journal.all<Position>(
    `SELECT parent AS branch, base AS lsn FROM branches b WHERE ${OWN} AND parent IS NOT NULL
     UNION SELECT branch, lsn FROM pins JOIN branches b ON b.id = branch WHERE ${OWN}
     UNION SELECT source, sourceLsn FROM (${OPEN_PLANS}) JOIN branches b ON b.id = source WHERE ${OWN}`,
    { project },
  );
  // Positions above the floor replay from the targets of the resets among them.
  const resets = journal.all<Position & { source: number | null; target: number }>(
    `SELECT branch, lsn, source, target FROM branches b CROSS JOIN marks INDEXED BY marks_op
     ON branch = b.id AND op = 'reset' AND lsn > floor WHERE ${OWN}`,
    { project },
  );
  return [
    ...floors.entries().map(([branch, { lsn }]) => ({ branch, lsn })),
    ...named,
    ...awaitedSources(history, project).flatMap(({ parent, base }) => (parent ? { branch: parent, lsn: base } : [])),
    ...resets
      .filter(({ branch, lsn }) => lsn > (floors.get(branch)?.lsn ?? 0))
      .map(({ branch, source, target }) => ({ branch: source ?? branch, lsn: target })),
  ];
}

/** The positions at or below a floor that must stay readable, oldest first. Each needs a snapshot of its own. */
async function positionsToKeep(journal: Journal, project: number, floors: Floors, roots: Position[]) {
  const branches = journal.all<Pick<Branch, 'id' | 'floor' | 'deleted'>>(
    'SELECT id, floor, deleted FROM branches WHERE project = ?',
    project,
  );
  // A base on a deleted branch, which has no floor here, may still replay from a fork point that this cut gives up.
  const after = new Map(
    branches.map(({ id, floor, deleted }) => [id, deleted ? Infinity : (floors.get(id)?.lsn ?? floor)]),
  );
  const kept = new Map<number, Position>();
  for (const root of [...roots, ...(await basesToKeep(journal, project, floors))]) {
    const { branch, lsn } = holderOf(journal, root);
    if (lsn > 0 && lsn <= (after.get(branch) ?? 0)) kept.set(lsn, { branch, lsn });
    await breathe();
  }
  return [...kept.values()].sort((a, b) => a.lsn - b.lsn);
}

function snapshotsBelow(journal: Journal, project: number, floors: Floors, keep: Position[]): number[] {
  const kept = new Set(keep.map(({ lsn }) => lsn));
  return journal
    .all<Position & { id: number; floor: number }>(
      `SELECT s.id, branch, lsn, floor FROM snapshots s JOIN branches b ON b.id = branch
       WHERE ${OWN} AND lsn IS NOT NULL AND (lsn < floor OR branch IN (SELECT value FROM json_each(@rising)))`,
      { project, rising: JSON.stringify([...floors.keys()]) },
    )
    .filter(({ branch, lsn, floor }) => lsn < (floors.get(branch)?.lsn ?? floor) && !kept.has(lsn))
    .map(({ id }) => id);
}

/** The positions that need a snapshot for a cut at these floors, or undefined if it would take nothing. */
async function planCut(journal: Journal, project: number, floors: Floors, roots: Position[]) {
  // The search for merge bases visits every branch, and is of no use to a cut that takes nothing.
  if (floors.size === 0 && snapshotsBelow(journal, project, floors, roots).length === 0) return undefined;
  return await positionsToKeep(journal, project, floors, roots);
}

/** If a cut would make a position unreadable: the branch whose floor would do that, with that floor. */
function takenBy(journal: Journal, floors: Floors, kept: Set<number>, position: Position): Branch | undefined {
  if (!hasBranchRow(journal, position.branch)) return undefined;
  for (const leg of lineage(journal, position)) {
    if (kept.has(leg.upTo)) return undefined;
    // A deleted branch has no floor and no fork point that is kept, so what it replays from decides.
    const branch = findBranchById(journal, leg.branch);
    if (!branch) continue;
    const floor = floors.get(branch.id)?.lsn ?? branch.floor;
    return leg.upTo < floor && isReadable(journal, position) ? { ...branch, floor } : undefined;
  }
  return undefined;
}

const NO_CUT: Cut = { entries: 0, snapshots: 0, bytes: 0 };

/** What cutting at these floors would delete. */
export async function forecastCut(history: History, project: number, wanted: Floors): Promise<Cut> {
  const { journal, locks } = history;
  using _turn = await locks.gc.acquire(project);
  const floors = stillRising(journal, wanted);
  const keep = await planCut(journal, project, floors, rootsOf(history, project, floors));
  return keep ? measureCut(journal, floors, snapshotsBelow(journal, project, floors, keep)) : NO_CUT;
}

/** Another cut, or a deletion, may have come since the floors were chosen. */
const stillRising = (journal: Journal, wanted: Floors): Floors =>
  new Map([...wanted].filter(([id, { lsn }]) => lsn > (findBranchById(journal, id)?.floor ?? lsn)));

/**
 * Snapshots take long, so the roots are judged again in the step that raises the floors. If something that the cut would
 * take has been used meanwhile, it may have become a root, with merge bases of its own. The cut then admits no more such
 * uses, waits for those under way, and plans again.
 */
async function snapshotAndRaise(history: History, project: number, wanted: Floors, task?: Task): Promise<Cut> {
  const { journal, roots } = history;
  using _turn = await history.locks.gc.acquire(project);
  await signMerges(history, project);
  using lookout = roots.lookOut(project);
  for (;;) {
    const floors = stillRising(journal, wanted);
    const named = rootsOf(history, project, floors);
    const keep = await planCut(journal, project, floors, named);
    if (!keep) return NO_CUT;
    await history.hook?.('gc planned');
    // A floor needs its snapshot. A damaged branch keeps the entries that it has, so that they can be rescued.
    const damaged = new Set<number>();
    for (const position of keep) {
      const { branch, lsn } = position;
      if (!isReadable(journal, position)) {
        if (floors.get(branch)?.lsn === lsn) damaged.add(branch);
      } else if (!damaged.has(branch)) {
        await takeSignedSnapshot(history, position, task).catch((error: unknown) => {
          if (!hasCode(error, 'HISTORY_GAP') || !floors.has(branch)) throw error;
          damaged.add(branch);
        });
      }
      await breathe();
    }
    await history.hook?.('gc snapshotted');
    for (const branch of damaged) wanted.delete(branch);
    if (damaged.size > 0) continue;

    const [planned, kept] = [new Set(named.map(positionKey)), new Set(keep.map(({ lsn }) => lsn))];
    const isTaken = (position: Position) => takenBy(journal, floors, kept, position) !== undefined;
    const newlyNamed = rootsOf(history, project, floors).filter((root) => !planned.has(positionKey(root)));
    if (![...lookout.drain(), ...newlyNamed].some(isTaken)) {
      return journal.transaction(() => raiseFloors(journal, floors, snapshotsBelow(journal, project, floors, keep)));
    }
    lookout.refuse = (position) => {
      const branch = takenBy(journal, floors, kept, position);
      if (branch) throw reclaimed(branch, `${branchById(journal, position.branch).alias}:${position.lsn}`);
    };
    await history.hook?.('gc held up');
    await roots.outlast(project, isTaken);
    task?.signal.throwIfAborted();
    // What those calls have committed is in the next plan.
    lookout.drain();
  }
}

/** Snapshots what must stay, raises the floors, and deletes what lies below them. A damaged branch leaves `wanted`. */
export async function cutAt(history: History, project: number, wanted: Floors, task?: Task): Promise<Cut> {
  const cut = await snapshotAndRaise(history, project, wanted, task);
  await history.hook?.('gc raised');
  await reclaim(history, project, true);
  return cut;
}

function raiseFloors(journal: Journal, floors: Floors, retired: number[]): Cut {
  const cut = measureCut(journal, floors, retired);
  for (const id of retired) retireSnapshot(journal, id);
  for (const [branch, floor] of floors) setFloor(journal, branch, floor);
  return cut;
}
