// Deletes the manifests and the chunks that nothing names, of all projects.

import { breathe } from '../../base/async/breathe.ts';
import { hasChunk } from '../documents/chunks.ts';
import { releaseChunks, unnamedManifests } from '../documents/manifests.ts';
import type { History } from '../history.ts';
import { deleteChunks } from '../store/chunk-store.ts';
import { STRAY_CHUNKS } from '../store-turns.ts';

const STRAYS_AT_ONCE = 1024;

export async function sweepChunks({ journal, store, turns, settled }: History): Promise<void> {
  async function remove(hashes: string[]): Promise<void> {
    if (hashes.length > 0) await settled?.();
    await deleteChunks(store, hashes);
  }
  using _turn = await turns.sweep();
  const manifests = unnamedManifests(journal);
  const hadStrays = journal.meta<boolean>(STRAY_CHUNKS) ?? false;
  if (manifests.length === 0 && !hadStrays) return;

  // A row goes before its file, since a row without a file would be taken for a chunk that need not be written.
  journal.setMeta(STRAY_CHUNKS, true);
  for (const manifest of manifests) {
    for (let hashes = releaseChunks(journal, manifest); hashes; hashes = releaseChunks(journal, manifest)) {
      await remove(hashes);
      await breathe();
    }
    await breathe();
  }
  if (hadStrays) {
    const strays: string[] = [];
    for await (const hash of store.list()) {
      if (!hasChunk(journal, hash)) strays.push(hash);
      if (strays.length === STRAYS_AT_ONCE) await remove(strays.splice(0));
    }
    await remove(strays);
  }
  journal.setMeta(STRAY_CHUNKS, false);
}
