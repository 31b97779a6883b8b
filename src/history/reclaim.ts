// Deletes what no reader can reach any more. Each step can be repeated, so after a crash it is simply run again.
import pMap from 'p-map';
import { breathe } from '../async/breathe.ts';
import type { Journal } from '../journal/journal.ts';
import { epochOf } from './block.ts';
import type { History } from './history.ts';

const EVERYTHING = Number.MAX_SAFE_INTEGER;

/** Repeats a bounded `DELETE` until it finds nothing, so that no one commit holds up capture. */
async function deleteAll(journal: Journal, sql: string, ...parameters: unknown[]): Promise<void> {
  while (journal.run(sql, ...parameters).changes > 0) await breathe();
}

async function deleteEntries(journal: Journal, branch: number, upTo: number): Promise<void> {
  await deleteAll(
    journal,
    'DELETE FROM blocks WHERE id IN (SELECT id FROM blocks WHERE branch = ? AND lastLsn <= ? LIMIT 512)',
    ...[branch, upTo],
  );
  for (let collection = -1; ; ) {
    const [next] = journal.column<number>(
      'SELECT collection FROM block_keys WHERE branch = ? AND collection > ? LIMIT 1',
      ...[branch, collection],
    );
    if (next === undefined) break;
    collection = next;
    await deleteAll(
      journal,
      `DELETE FROM block_keys WHERE branch = @branch AND collection = @collection AND (epoch, hash, block) IN (
         SELECT epoch, hash, block FROM block_keys WHERE branch = @branch AND collection = @collection
         AND epoch <= @epoch AND NOT EXISTS (SELECT 1 FROM blocks WHERE id = block) LIMIT 16384)`,
      { branch, collection, epoch: epochOf(upTo) },
    );
  }
  // Resets stay: they give the tree of positions its shape.
  await deleteAll(
    journal,
    "DELETE FROM marks WHERE rowid IN (SELECT rowid FROM marks WHERE branch = ? AND lsn <= ? AND op <> 'reset' LIMIT 4096)",
    ...[branch, upTo],
  );
}

function deleteSnapshot(journal: Journal, id: number): void {
  journal.run('DELETE FROM snapshot_collections WHERE snapshot = ?', id);
  journal.run('DELETE FROM snapshots WHERE id = ?', id);
}

function deleteBranch(journal: Journal, id: number): void {
  for (const snapshot of journal.column<number>('SELECT id FROM snapshots WHERE branch = ?', id)) {
    deleteSnapshot(journal, snapshot);
  }
  for (const table of ['marks', 'gaps', 'pins']) journal.run(`DELETE FROM ${table} WHERE branch = ?`, id);
  journal.run('DELETE FROM branches WHERE id = ?', id);
}

async function sweepChunks({ journal, store, locks }: History): Promise<void> {
  using _turn = await locks.acquire('store');
  const manifests = journal.column<number>(
    'SELECT id FROM manifests WHERE NOT EXISTS (SELECT 1 FROM snapshot_collections WHERE manifest = manifests.id)',
  );
  const hadStrays = journal.meta<boolean>('strayChunks') ?? false;
  if (manifests.length === 0 && !hadStrays) return;

  // A row goes before its file, since a row without a file would be taken for a chunk that need not be written.
  journal.setMeta('strayChunks', true);
  for (const manifest of manifests) {
    for (let more = true; more; await breathe()) {
      const hashes = journal.transaction(() => {
        const released = journal.column<number>(
          `DELETE FROM manifest_chunks WHERE manifest = @manifest AND lastKey IN (
             SELECT lastKey FROM manifest_chunks WHERE manifest = @manifest LIMIT 2048) RETURNING chunk`,
          { manifest },
        );
        more = released.length > 0;
        if (!more) journal.run('DELETE FROM manifests WHERE id = ?', manifest);
        return journal.column<string>(
          `DELETE FROM chunks WHERE id IN (SELECT value FROM json_each(?))
           AND NOT EXISTS (SELECT 1 FROM manifest_chunks WHERE chunk = chunks.id) RETURNING hash`,
          JSON.stringify(released),
        );
      });
      await pMap(hashes, (hash) => store.delete(hash), { concurrency: 8 });
    }
  }
  if (hadStrays) {
    for await (const hash of store.list()) {
      if (!journal.get('SELECT 1 FROM chunks WHERE hash = ?', hash)) await store.delete(hash);
    }
  }
  journal.setMeta('strayChunks', false);
}

/** Pages that the journal keeps for reuse rather than give back. */
const FREE_PAGES_KEPT = 16;

async function shrinkJournal({ db }: Journal): Promise<void> {
  const freePages = () => db.pragma('freelist_count', { simple: true }) as number;
  if (freePages() <= FREE_PAGES_KEPT) return;
  for (let rounds = Math.ceil(freePages() / 2048); rounds > 0; rounds--) {
    db.exec('PRAGMA incremental_vacuum(2048)');
    await breathe();
  }
  db.pragma('wal_checkpoint(TRUNCATE)');
}

/** Removes a project's deleted branches, entries below floors and retired snapshots, and gives the space back. */
export async function reclaim(history: History, project: number): Promise<void> {
  const { journal } = history;
  using _turn = await history.locks.acquire(`gc:${project}`);
  // Only what is hidden by now is safe to delete after the wait.
  const branches = journal.all<{ id: number; deleted: 0 | 1; floor: number }>(
    'SELECT id, deleted, floor FROM branches WHERE project = ? AND (deleted = 1 OR floor > 0) ORDER BY id DESC',
    project,
  );
  const retired = journal.column<number>(
    'SELECT s.id FROM snapshots s JOIN branches b ON b.id = s.branch WHERE b.project = ? AND s.lsn IS NULL',
    project,
  );
  await history.readers.outlast(project);

  for (const { id, deleted, floor } of branches) {
    await deleteEntries(journal, id, deleted ? EVERYTHING : floor);
    if (deleted) journal.transaction(() => deleteBranch(journal, id));
  }
  journal.transaction(() => {
    for (const id of retired) deleteSnapshot(journal, id);
    journal.run(
      "DELETE FROM projects WHERE id = ? AND stage = 'deleted' AND NOT EXISTS (SELECT 1 FROM branches WHERE project = projects.id)",
      project,
    );
  });
  await sweepChunks(history);
  await shrinkJournal(journal);
}
