// Decides what history must stay, and cuts below it. `reclaim.ts` does the deleting.
import type { Watch } from '../async/watch.ts';
import type { Journal } from '../journal/journal.ts';
import { basesToKeep, OPEN_PLANS } from './bases.ts';
import { type Branch, branchById, branchesOf } from './branches.ts';
import type { History } from './history.ts';
import { holderOf, type Position } from './lineage.ts';
import { lastEntryAt } from './positions.ts';
import { reclaim } from './reclaim.ts';
import { findSnapshot, takeSnapshot } from './snapshots.ts';
import { isReadable } from './state.ts';

/** The new floor of each branch that gets one. */
export type Floors = Map<number, { lsn: number; time: number }>;

function floorsAt(history: History, project: number, boundaryMs: number): Floors {
  const floors: Floors = new Map();
  for (const branch of branchesOf(history.journal, project)) {
    // Entries of a transaction share one time, so no floor falls inside one, unless it is not yet whole.
    const timeMs = branch.tip > branch.head ? Math.min(boundaryMs, branch.tipTime - 1) : boundaryMs;
    const entry = branch.tip > Math.max(branch.base, branch.floor) ? lastEntryAt(history, branch, timeMs) : undefined;
    if (entry) floors.set(branch.id, entry);
  }
  return floors;
}

/** The positions at or below a floor that must stay readable, oldest first. Each needs a snapshot of its own. */
function positionsToKeep(journal: Journal, project: number, floors: Floors): Position[] {
  const branches = new Map(branchesOf(journal, project).map((branch) => [branch.id, branch]));
  const floorOf = (id: number) => floors.get(id)?.lsn ?? branches.get(id)?.floor ?? 0;
  const roots = [...branches.values()].flatMap(({ id, parent, base }): Position[] => [
    { branch: id, lsn: floorOf(id) },
    ...(parent === null ? [] : [{ branch: parent, lsn: base }]),
    ...journal.all<Position>('SELECT branch, lsn FROM pins WHERE branch = ?', id),
    // What an open plan would merge is the next merge's base.
    ...journal.all<Position>(`SELECT source AS branch, sourceLsn AS lsn FROM (${OPEN_PLANS}) WHERE source = ?`, id),
    // Positions above the floor replay from the targets of the resets among them.
    ...journal.all<Position>(
      "SELECT branch, target AS lsn FROM marks WHERE branch = ? AND op = 'reset' AND lsn > ?",
      ...[id, floorOf(id)],
    ),
  ]);
  // A base on a deleted branch may still replay from a fork point that this cut gives up.
  const kept = [...roots, ...basesToKeep(journal, project, ({ id }) => floorOf(id))]
    .filter(({ lsn }) => lsn > 0)
    .map((root) => holderOf(journal, root))
    .filter(({ branch, lsn }) => lsn <= floorOf(branch) || !branches.has(branch));
  return [...new Map(kept.map((position) => [position.lsn, position])).values()].sort((a, b) => a.lsn - b.lsn);
}

function snapshotsBelow(journal: Journal, project: number, floors: Floors, keep: Position[]): number[] {
  const kept = new Set(keep.map(({ lsn }) => lsn));
  return branchesOf(journal, project).flatMap((branch) =>
    journal
      .all<{ id: number; lsn: number }>(
        'SELECT id, lsn FROM snapshots WHERE branch = ? AND lsn < ?',
        ...[branch.id, floors.get(branch.id)?.lsn ?? branch.floor],
      )
      .flatMap(({ id, lsn }) => (kept.has(lsn) ? [] : [id])),
  );
}

export interface Cut {
  entries: number;
  snapshots: number;
  /** Stored bytes of the blocks that go, and of the chunks that only the retired snapshots hold. */
  bytes: number;
}

/** What cutting at these floors would delete. */
function measureCut(journal: Journal, project: number, floors: Floors): Cut {
  const snapshots = snapshotsBelow(journal, project, floors, positionsToKeep(journal, project, floors));
  const [chunkBytes = 0] = journal.column<number>(
    `WITH retired AS (SELECT value FROM json_each(?))
     SELECT total(stored) FROM chunks WHERE id IN (
       SELECT chunk FROM snapshot_collections JOIN manifest_chunks USING (manifest) WHERE snapshot IN retired
     ) AND NOT EXISTS (
       SELECT 1 FROM manifest_chunks JOIN snapshot_collections USING (manifest)
       WHERE chunk = chunks.id AND snapshot NOT IN retired
     )`,
    JSON.stringify(snapshots),
  );
  const cut = { entries: 0, snapshots: snapshots.length, bytes: chunkBytes };
  for (const [branch, { lsn }] of floors) {
    const { entries, stored } = journal.one<{ entries: number; stored: number }>(
      `SELECT total(stored) AS stored,
         total(entries) + (SELECT count(*) FROM marks WHERE branch = @branch AND lsn > @floor AND lsn <= @lsn) AS entries
       FROM blocks WHERE branch = @branch AND lastLsn <= @lsn`,
      { branch, lsn, floor: branchById(journal, branch).floor },
    );
    cut.entries += entries;
    cut.bytes += stored;
  }
  return cut;
}

/** Snapshots what must stay, raises the floors, and deletes what lies below them. */
export async function cutAt(history: History, project: number, wanted: Floors, watch?: Watch): Promise<Cut> {
  const { journal } = history;
  let cut: Cut | undefined;
  {
    using _turn = await history.locks.acquire(`gc:${project}`);
    // A fork or a pin made while snapshots are written is one more to keep, so look until nothing is missing.
    while (!cut) {
      const current = new Map(branchesOf(journal, project).map((branch) => [branch.id, branch.floor]));
      const floors = new Map([...wanted].filter(([id, { lsn }]) => lsn > (current.get(id) ?? lsn)));
      const keep = positionsToKeep(journal, project, floors);
      const missing = keep.filter((position) => !findSnapshot(journal, position) && isReadable(journal, position));
      for (const position of missing) await takeSnapshot(history, position, watch);
      if (missing.length === 0) cut = journal.transaction(() => raiseFloors(journal, project, floors, keep));
    }
  }
  await reclaim(history, project);
  return cut;
}

function raiseFloors(journal: Journal, project: number, floors: Floors, keep: Position[]): Cut {
  const cut = measureCut(journal, project, floors);
  for (const id of snapshotsBelow(journal, project, floors, keep)) {
    journal.run('UPDATE snapshots SET lsn = NULL WHERE id = ?', id);
  }
  for (const [branch, { lsn, time }] of floors) {
    journal.run('UPDATE branches SET floor = ?, floorTime = ? WHERE id = ?', lsn, time, branch);
  }
  return cut;
}

/** The stored bytes of a project's blocks and chunks. */
export function storedBytes(journal: Journal, project: number): number {
  const [bytes = 0] = journal.column<number>(
    `WITH own AS (SELECT id FROM branches WHERE project = ?)
     SELECT (SELECT total(stored) FROM blocks WHERE branch IN own) + (SELECT total(stored) FROM chunks WHERE id IN (
       SELECT chunk FROM manifest_chunks WHERE manifest IN (
         SELECT manifest FROM snapshots s JOIN snapshot_collections c ON c.snapshot = s.id WHERE s.branch IN own)))`,
    project,
  );
  return bytes;
}

/** The earliest boundary after `fromMs` that frees so many bytes, by bisection. `nowMs` if none does. */
function boundaryFreeing(history: History, project: number, bytes: number, fromMs: number, nowMs: number): number {
  const [oldest = nowMs] = history.journal.column<number>('SELECT createdAt FROM projects WHERE id = ?', project);
  let [low, high] = [Math.max(fromMs, oldest), nowMs];
  for (let step = 0; step < 12 && high - low > 1; step++) {
    const middle = Math.floor((low + high) / 2);
    if (measureCut(history.journal, project, floorsAt(history, project, middle)).bytes >= bytes) high = middle;
    else low = middle;
  }
  return high;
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
}

/** A cut writes a snapshot, which gives back some of what it freed. After this many tries the whole window goes. */
const BUDGET_ROUNDS = 4;

export async function collectGarbage(
  history: History,
  project: number,
  { retentionMs, maxBytes, dryRun }: Policy,
  watch?: Watch,
): Promise<Collected> {
  const { journal } = history;
  // Skewed clocks must not keep the newest entries from a retention of zero.
  const nowMs = Math.max(history.now(), ...branchesOf(journal, project).map(({ tipTime }) => tipTime));
  const bytesBefore = storedBytes(journal, project);
  const total = { entries: 0, snapshots: 0, bytesBefore, bytesAfter: bytesBefore };
  const raised = new Map<number, number>();
  const excess = () => total.bytesAfter - (maxBytes ?? Number.POSITIVE_INFINITY);

  let boundaryMs = retentionMs === 0 ? nowMs : history.now() - retentionMs;
  for (let round = 0; ; round++) {
    const floors = floorsAt(history, project, boundaryMs);
    const cut = dryRun ? measureCut(journal, project, floors) : await cutAt(history, project, floors, watch);
    for (const [branch, { lsn }] of floors) raised.set(branch, lsn);
    // Each round of a dry run measures from the same start.
    total.entries = cut.entries + (dryRun ? 0 : total.entries);
    total.snapshots = cut.snapshots + (dryRun ? 0 : total.snapshots);
    total.bytesAfter = dryRun ? bytesBefore - cut.bytes : storedBytes(journal, project);
    if (excess() <= 0 || boundaryMs >= nowMs) break;
    const needed = excess() + (dryRun ? cut.bytes : 0);
    boundaryMs = round < BUDGET_ROUNDS ? boundaryFreeing(history, project, needed, boundaryMs, nowMs) : nowMs;
  }
  const floors = branchesOf(journal, project).flatMap((branch) => {
    const lsn = raised.get(branch.id);
    return lsn === undefined ? [] : [{ branch, lsn }];
  });
  return { ...total, overBudget: excess() > 0, floors };
}
