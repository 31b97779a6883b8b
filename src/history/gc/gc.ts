// Decides what history must stay, and cuts below it. `reclaim.ts` does the deleting.

import { breathe } from '../../base/async/breathe.ts';
import type { Task } from '../../base/async/task.ts';
import { hasCode } from '../../base/errors.ts';
import { awaitedSources, signMerges } from '../authors/sign-merges.ts';
import { takeSignedSnapshot } from '../authors/sign-snapshots.ts';
import { type Branch, branchById, findBranchById, hasBranchRow, SELECT_BRANCHES } from '../branches.ts';
import { FOLDS_UP_TO } from '../documents/folds.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import { holderOf, lineage, type Position } from '../lineage.ts';
import { lastWholeEntryAt, lastWholeEntryBefore, reclaimed } from '../positions.ts';
import { isReadable } from '../recipe.ts';
import { OPEN_PLANS } from '../records/plans.ts';
import { positionKey } from '../roots.ts';
import { basesToKeep } from './bases.ts';
import { reclaim } from './reclaim.ts';

/** The new floor of each branch that gets one. */
export type Floors = Map<number, { lsn: number; time: number }>;

const OWN = 'b.project = @project AND b.deleted = 0';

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

export interface Cut {
  entries: number;
  snapshots: number;
  /** Stored bytes of the blocks that go, and of the chunks that only the retired snapshots hold. */
  bytes: number;
}

function measureCut(journal: Journal, floors: Floors, retired: number[]): Cut {
  const [chunkBytes = 0] = journal.column<number>(
    `WITH retired AS (SELECT value FROM json_each(?))
     SELECT total(stored) FROM chunks WHERE id IN (
       SELECT chunk FROM snapshot_collections c CROSS JOIN manifest_chunks m ON m.manifest IN (c.manifest, c.authors)
       WHERE snapshot IN retired
     ) AND NOT EXISTS (
       SELECT 1 FROM manifest_chunks m CROSS JOIN snapshot_collections c ON c.manifest = m.manifest OR c.authors = m.manifest
       WHERE chunk = chunks.id AND snapshot NOT IN retired
     )`,
    JSON.stringify(retired),
  );
  const cut = { entries: 0, snapshots: retired.length, bytes: chunkBytes };
  for (const [branch, { lsn }] of floors) {
    const { entries, stored } = journal.one<{ entries: number; stored: number }>(
      `SELECT total(stored) + (SELECT total(length(data)) ${FOLDS_UP_TO})
         + (SELECT total(length(data)) FROM command_pages WHERE branch = @branch AND lastLsn <= @lsn)
         + (SELECT total(length(data)) FROM signatures WHERE branch = @branch AND lastLsn <= @lsn) AS stored,
         total(entries) + (SELECT count(*) FROM marks WHERE branch = @branch AND lsn > @floor AND lsn <= @lsn) AS entries
       FROM blocks WHERE branch = @branch AND lastLsn <= @lsn`,
      { branch, lsn, floor: branchById(journal, branch).floor },
    );
    cut.entries += entries;
    cut.bytes += stored;
  }
  return cut;
}

const NO_CUT: Cut = { entries: 0, snapshots: 0, bytes: 0 };

/** What cutting at these floors would delete. */
async function forecastCut(history: History, project: number, wanted: Floors): Promise<Cut> {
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
  for (const id of retired) journal.run('UPDATE snapshots SET lsn = NULL WHERE id = ?', id);
  for (const [branch, { lsn, time }] of floors) {
    journal.run('UPDATE branches SET floor = ?, floorTime = ? WHERE id = ?', lsn, time, branch);
  }
  return cut;
}

/** The stored bytes of a project's blocks, commands, folds and chunks. */
export function storedBytes(journal: Journal, project: number): number {
  const [bytes = 0] = journal.column<number>(
    `WITH own AS (SELECT id FROM branches WHERE project = ?)
     SELECT (SELECT total(stored) FROM blocks WHERE branch IN own)
       + (SELECT total(length(data)) FROM command_pages WHERE branch IN own)
       + (SELECT total(length(data)) FROM signatures WHERE branch IN own)
       + (SELECT total(length(data)) FROM folds WHERE branch IN own) + (SELECT total(stored) FROM chunks WHERE id IN (
       SELECT chunk FROM manifest_chunks WHERE manifest IN (
         SELECT m.id FROM snapshots s JOIN snapshot_collections c ON c.snapshot = s.id
         CROSS JOIN manifests m ON m.id IN (c.manifest, c.authors) WHERE s.branch IN own)))`,
    project,
  );
  return bytes;
}

/** The earliest boundary after `fromMs` that frees so many bytes, by bisection. `nowMs` if none does. */
async function boundaryFreeing(history: History, project: number, bytes: number, fromMs: number, nowMs: number) {
  const [oldest = nowMs] = history.journal.column<number>('SELECT createdAt FROM projects WHERE id = ?', project);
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
