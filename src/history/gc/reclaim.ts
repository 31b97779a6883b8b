// Deletes what no reader can reach any more. Each step can be repeated, so after a crash it is simply run again.

import { breathe } from '../../base/async/breathe.ts';
import { leadsNowhere } from '../ancestry/ancestry.ts';
import { forgetCommands } from '../authors/command-pages.ts';
import { awaitedSources } from '../authors/sign-merges.ts';
import { takeSignedSnapshot } from '../authors/sign-snapshots.ts';
import { forgetSignatures } from '../authors/signatures.ts';
import { forgetUnsigned } from '../authors/unsigned-merges.ts';
import { forgetBlocks } from '../blocks.ts';
import { deleteBranchRow, deletedBranchIds, markReclaimed, raiseFloorToTip } from '../branches.ts';
import { orphanedTargets } from '../branching/refreshes.ts';
import { forgetMixed } from '../changes.ts';
import { forgetFolds } from '../documents/folds.ts';
import { deleteSnapshot, retireSnapshot, snapshotIdsOf } from '../documents/snapshots.ts';
import { deleteGapsOf } from '../gaps.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import { forgetKeys, indexedCollections } from '../key-index.ts';
import { DISPOSABLE_ENTRY, deleteMetaEntriesOf, forgetMetaEntries, forgetSource } from '../meta-entries.ts';
import { deletePinsOf } from '../pins.ts';
import { removeIfDeleted } from '../projects.ts';
import { isReadable } from '../recipe.ts';
import { OPEN_PLANS } from '../records/plans.ts';
import { basesToKeep } from './bases.ts';
import { sweepChunks } from './sweep.ts';

const EVERYTHING = Number.MAX_SAFE_INTEGER;

/** Repeats a bounded deletion until it finds nothing, so that no one commit holds up capture. */
async function deleteAll(journal: Journal, deleteSome: () => boolean): Promise<void> {
  while (journal.withoutOverwriting(() => journal.withoutSync(deleteSome))) await breathe();
}

async function deleteEntries(journal: Journal, branch: number, upTo: number): Promise<void> {
  await deleteAll(journal, () => forgetFolds(journal, branch, upTo));
  while (journal.withoutSync(() => forgetCommands(journal, branch, upTo))) await breathe();
  while (journal.withoutSync(() => forgetSignatures(journal, branch, upTo))) await breathe();
  // Keys go before their blocks, so that after a crash the blocks still show that work is left.
  for (const collection of indexedCollections(journal, branch))
    await deleteAll(journal, () => forgetKeys(journal, branch, collection, upTo));
  await deleteAll(journal, () => forgetBlocks(journal, branch, upTo));
  await deleteAll(journal, () => forgetMetaEntries(journal, branch, upTo));
  forgetMixed(journal, branch, upTo);
}

/**
 * Where two branches have both merged a deleted one, what they took is their merge base. A branch that was refreshed
 * from a deleted one replays from there. Returns the snapshots of such positions.
 */
async function keepSharedBases(history: History, project: number): Promise<{ id: number; branch: number }[]> {
  const { journal } = history;
  const deleted = new Set(deletedBranchIds(journal, project));
  // It takes two ways into a branch for two sides to meet there. Most have one, which spares the search.
  // A plan for a part may have two of its own: the ends of its range.
  const anyShared = `SELECT 1 FROM branches b WHERE project = ? AND deleted = 1
    AND (SELECT count(*) FROM marks WHERE source = b.id) + (SELECT count(*) FROM branches WHERE parent = b.id)
      + (SELECT total(1 + (part IS NOT NULL)) FROM (${OPEN_PLANS}) WHERE source = b.id) > 1`;
  const shared = journal.get(anyShared, project) ? await basesToKeep(journal, project) : [];
  const kept = [];
  for (const base of [...shared, ...orphanedTargets(journal, project)]) {
    if (deleted.has(base.branch) && isReadable(journal, base)) kept.push(await takeSignedSnapshot(history, base));
  }
  return kept;
}

function hideBranch(journal: Journal, id: number, keptSnapshots: number[]): void {
  raiseFloorToTip(journal, id);
  for (const snapshot of snapshotIdsOf(journal, id))
    if (!keptSnapshots.includes(snapshot)) retireSnapshot(journal, snapshot);
}

function retireBranch(journal: Journal, id: number, keptSnapshots: number[]): void {
  for (const snapshot of snapshotIdsOf(journal, id))
    if (!keptSnapshots.includes(snapshot)) deleteSnapshot(journal, snapshot);
  deleteGapsOf(journal, id);
  deletePinsOf(journal, id);
  forgetUnsigned(journal, id);
  if (keptSnapshots.length === 0) markReclaimed(journal, id);
}

/** Otherwise each search for a merge base would visit every branch that was ever merged and deleted. */
function forgetSources(journal: Journal, project: number): void {
  const merges = journal.all<{ branch: number; lsn: number; source: number; target: number }>(
    `SELECT m.branch, m.lsn, m.source, m.target FROM branches b JOIN marks m ON m.source = b.id
     WHERE b.project = ? AND b.deleted = 2 AND m.op <> 'reset' ORDER BY m.lsn`,
    project,
  );
  for (const { branch, lsn, source, target } of merges) {
    if (leadsNowhere(journal, { branch, lsn }, { branch: source, lsn: target })) forgetSource(journal, { branch, lsn });
  }
}

/** The row of a deleted branch stays while a merge, a refresh or a child's row leads through it. */
function removeUnneededRows(journal: Journal, project: number): void {
  const unneeded = journal.column<number>(
    `WITH RECURSIVE needed (id) AS (
       SELECT id FROM branches WHERE project = @project AND deleted < 2
       UNION SELECT source FROM (${OPEN_PLANS}) WHERE project = @project
       UNION SELECT parent FROM branches JOIN needed USING (id) WHERE parent IS NOT NULL
       UNION SELECT source FROM needed JOIN marks ON marks.branch = needed.id AND op IN ('merge', 'reset') AND source IS NOT NULL
     ) SELECT id FROM branches WHERE project = @project AND deleted = 2 AND id NOT IN needed`,
    { project },
  );
  for (const id of unneeded) {
    deleteMetaEntriesOf(journal, id);
    deleteBranchRow(journal, id);
  }
}

/** The deletion of a small branch leaves so many pages for reuse, until the next GC. */
const FREE_PAGES_KEPT = 16;

async function shrinkJournal(journal: Journal, thorough: boolean): Promise<void> {
  if (!thorough && journal.freePages <= FREE_PAGES_KEPT) return;
  for (let rounds = Math.ceil(journal.freePages / 2048); rounds > 0; rounds--) {
    journal.vacuum(2048);
    await breathe();
  }
  journal.emptyLog();
}

/**
 * Removes a project's deleted branches, entries below floors and retired snapshots, and gives the space back. With
 * `thorough`, no free page and nothing in SQLite's log is left to hold them.
 */
export async function reclaim(history: History, project: number, thorough = false): Promise<void> {
  const { journal } = history;
  using _turn = await history.locks.gc.acquire(project);
  // Only what is hidden by now is safe to delete after the wait.
  const branches = journal.all<{ id: number; deleted: 0 | 1; floor: number }>(
    `SELECT id, deleted, floor FROM branches b WHERE project = ? AND (
       deleted = 1 AND NOT EXISTS (SELECT 1 FROM copies WHERE branch = b.id AND role IN ('settling', 'live'))
         AND id NOT IN (SELECT value FROM json_each(?))
       OR deleted = 0 AND floor > 0 AND (
         EXISTS (SELECT 1 FROM blocks WHERE branch = b.id AND lastLsn <= floor)
         OR EXISTS (SELECT 1 FROM folds WHERE branch = b.id AND lsn <= floor)
         OR EXISTS (SELECT 1 FROM marks WHERE branch = b.id AND lsn <= floor AND ${DISPOSABLE_ENTRY})))
     ORDER BY id DESC`,
    ...[project, JSON.stringify(awaitedSources(history, project).map(({ id }) => id))],
  );
  const agedOut = journal.column<number>(
    'SELECT id FROM outputs WHERE project = ? AND agedOut = 1 AND manifest IS NOT NULL',
    project,
  );
  // A call that resolved a position before its branch was deleted may yet commit a plan or a merge that refers to it.
  const going = new Set(branches.flatMap(({ id, deleted }) => (deleted ? id : [])));
  await history.roots.outlast(project, ({ branch }) => going.has(branch));
  const bases = await keepSharedBases(history, project);
  const basesOn = (branch: number) => bases.filter((base) => base.branch === branch).map(({ id }) => id);
  for (const { id, deleted } of branches) if (deleted) journal.transaction(() => hideBranch(journal, id, basesOn(id)));
  const retired = journal.column<number>(
    'SELECT s.id FROM snapshots s JOIN branches b ON b.id = s.branch WHERE b.project = ? AND s.lsn IS NULL',
    project,
  );
  await history.hook?.('reclaim hidden');
  await history.readers.outlast(project);

  for (const { id, deleted, floor } of branches) {
    await deleteEntries(journal, id, deleted ? EVERYTHING : floor);
    if (deleted) journal.transaction(() => retireBranch(journal, id, basesOn(id)));
    await breathe();
  }
  const projectGone = journal.transaction(() => {
    forgetSources(journal, project);
    removeUnneededRows(journal, project);
    for (const id of agedOut) journal.run('UPDATE outputs SET manifest = NULL WHERE id = ?', id);
    for (const id of retired) deleteSnapshot(journal, id);
    return removeIfDeleted(journal, project);
  });
  await sweepChunks(history);
  await shrinkJournal(journal, thorough || projectGone);
  if (projectGone) journal.rewrite();
  // A large journal is not sent again for each GC. Its replica gives the space back with its next base.
  if (journal.isSmall && (projectGone || (thorough && branches.length > 0))) await journal.replica?.renew();
}
