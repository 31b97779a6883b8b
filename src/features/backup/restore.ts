import { existsSync } from 'node:fs';
import { open, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import pMap, { pMapIterable } from 'p-map';
import type { Task } from '../../base/async/task.ts';
import { redact, TildeError } from '../../base/errors.ts';
import { openStateDir } from '../../base/state/directory.ts';
import { syncFolderOf } from '../../base/state/files.ts';
import { chunkHashes } from '../../history/documents/chunks.ts';
import { Journal } from '../../history/journal/journal.ts';
import { refuseTorn } from '../../history/journal/standing.ts';
import { readyProjects } from '../../history/projects.ts';
import { deleteAllTokens } from '../../history/records/tokens.ts';
import { getChunk, putChunk } from '../../history/store/cas.ts';
import { LOCAL_STORE, openInstalledStore, RETIRED_NAMES, STORE_PREFIX } from '../../history/store/installed.ts';
import { BACKED_UP, type Backup, openBackup, PARALLEL_CHUNKS, RESTORED_FROM } from './format.ts';
import { RESTORED } from './rejoin.ts';

export interface Restore {
  /** A backup, or a state directory that no server is using. If its chunks are elsewhere, they are in `store`. */
  source: string;
  stateDir: string;
  store?: string | undefined;
}

async function journalFromBackup(
  { store: from, root }: Backup,
  source: string,
  path: string,
  { progress }: Task,
): Promise<string> {
  if (!root)
    throw new TildeError(
      'NOT_FOUND',
      `There is no backup at ${redact(source)}.`,
      'Give the destination that `tilde backup` was given.',
    );
  await using file = await open(path, 'w', 0o600);
  let done = 0;
  for await (const piece of pMapIterable(root.journal, (hash) => getChunk(from, hash), {
    concurrency: PARALLEL_CHUNKS,
  })) {
    await file.writeFile(piece);
    progress({ step: 'Reading the journal', done: ++done, total: root.journal.length });
  }
  await file.sync();
  return root.createdAt;
}

async function journalFromDirectory(source: string, path: string): Promise<string> {
  refuseTorn(join(source, 'journal.db'));
  const original = new Database(join(source, 'journal.db'));
  await original.backup(path).finally(() => original.close());
  return new Date().toISOString();
}

/** Fills an empty state directory. The journal is put in place last, so a restore that fails can simply be repeated. */
export async function restoreBackup({ source, stateDir, store }: Restore, task: Task) {
  const target = join(stateDir, 'journal.db');
  if (existsSync(target))
    throw new TildeError(
      'ALREADY_EXISTS',
      `${stateDir} holds a journal already.`,
      'Give --state-dir an empty directory.',
    );
  await using stack = new AsyncDisposableStack();
  const closing = <Part extends { close(): void | Promise<void> }>(part: Part) => stack.adopt(part, () => part.close());
  closing(openStateDir(stateDir));
  const backup = existsSync(join(source, 'journal.db')) ? undefined : stack.use(await openBackup(source));
  if (!backup) closing(openStateDir(source));
  const path = join(stateDir, 'spill', 'restored.db');
  await Promise.all(['', '-wal', '-shm'].map((suffix) => rm(path + suffix, { force: true })));
  const createdAt = await (backup ? journalFromBackup(backup, source, path, task) : journalFromDirectory(source, path));

  const journal = closing(new Journal(path));
  const isLocal = journal.meta('store') === LOCAL_STORE;
  const from = backup?.store ?? closing(await openInstalledStore(journal, source, isLocal ? undefined : store));
  // Under a prefix of its own, its GC and the original's cannot touch each other's chunks.
  journal.deleteMeta(STORE_PREFIX, RETIRED_NAMES, 'store');
  journal.setMeta(
    RESTORED_FROM,
    backup
      ? Date.parse(createdAt)
      : Math.max(journal.meta<number>(BACKED_UP) ?? 0, journal.meta<number>(RESTORED_FROM) ?? 0),
  );
  journal.setMeta(RESTORED, true);
  const to = closing(await openInstalledStore(journal, stateDir, store));
  const hashes = chunkHashes(journal);
  let done = 0;
  const copy = async (hash: string) => {
    task.signal.throwIfAborted();
    await putChunk(to, hash, await getChunk(from, hash));
    task.progress({ step: 'Copying chunks', done: ++done, total: hashes.length });
  };
  await pMap(hashes, copy, { concurrency: PARALLEL_CHUNKS });
  // A backup cannot know which tokens were revoked after it.
  const revokedTokens = deleteAllTokens(journal);
  const projects = readyProjects(journal).length;
  journal.close();
  await rename(path, target);
  syncFolderOf(target);
  return { stateDir, createdAt, projects, chunks: hashes.length, revokedTokens };
}
