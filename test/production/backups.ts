// What the tests of backups and of restores share.
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { restoreBackup } from '../../src/features/backup/restore.ts';
import { numbered } from '../support/contents.ts';
import { temporaryDirectory } from '../support/temporary.ts';

export const watch = { signal: new AbortController().signal, progress() {} };
export const noisy = (count) => numbered(count, () => ({ noise: randomBytes(500) }));
export const c = (tilde, alias) => tilde.db(alias).collection('c');

export async function backUp(tilde) {
  const destination = temporaryDirectory();
  await tilde.run('backup', { destination });
  return destination;
}

export async function restored(source, more = {}) {
  const stateDir = temporaryDirectory();
  await restoreBackup({ source, stateDir, ...more }, watch);
  return stateDir;
}

export const chunkFiles = (directory) =>
  fs.globSync('**/*.zst', { cwd: directory }).map((name) => path.join(directory, name));

export async function snapshotted(tilde, count = 2000) {
  const main = await tilde.project();
  await c(tilde, main).insertMany(noisy(count));
  await tilde.run('snapshot.create', { ref: main });
  return main;
}
