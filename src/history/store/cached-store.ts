import { randomUUID } from 'node:crypto';
import { mkdir, readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import pMap from 'p-map';
import { type ChunkStore, isHash } from './chunk-store.ts';
import { diskFailure } from './file-store.ts';

const CACHE_BYTES = 2 ** 30;
/** A file takes whole blocks, which also bounds how many there are. */
const BLOCK_BYTES = 4096;
const UNFINISHED = /^[0-9a-f]{64}\.[0-9a-f-]{36}$/;

const sizeOnDisk = (bytes: number): number => Math.max(1, Math.ceil(bytes / BLOCK_BYTES)) * BLOCK_BYTES;

/**
 * Keeps the chunks last used as files, which are not synced: the CAS checks what it reads, and asks for a fresh copy
 * of a damaged one. Once open, trouble with the cache's disk only makes reads go to the origin.
 */
export async function cachedStore(origin: ChunkStore, directory: string, maxBytes = CACHE_BYTES): Promise<ChunkStore> {
  const remove = (name: string) => rm(join(directory, name), { force: true }).catch(() => {});
  const evicted: string[] = [];
  const held = new LRUCache<string, true>({ maxSize: maxBytes, dispose: (_, hash) => evicted.push(hash) });
  const removeEvicted = () =>
    pMap(evicted.splice(0), (hash) => (held.has(hash) ? undefined : remove(hash)), { concurrency: 8 });

  function hold(hash: string, bytes: number): void {
    held.delete(hash);
    held.set(hash, true, { size: sizeOnDisk(bytes) });
    // One that is larger than the whole cache is not taken.
    if (!held.has(hash)) evicted.push(hash);
  }

  async function forget(hash: string): Promise<void> {
    held.delete(hash);
    await removeEvicted();
  }

  async function keep(hash: string, stored: Buffer): Promise<void> {
    const temporary = `${hash}.${randomUUID()}`;
    try {
      await writeFile(join(directory, temporary), stored, { mode: 0o600 });
      await rename(join(directory, temporary), join(directory, hash));
      hold(hash, stored.length);
    } catch {
      held.delete(hash);
      await remove(temporary);
    }
    await removeEvicted();
  }

  try {
    await mkdir(directory, { recursive: true, mode: 0o700 });
    const names = await readdir(directory);
    for (const name of names) if (UNFINISHED.test(name)) await remove(name);
    const describe = async (hash: string) => {
      const { size, mtimeMs } = await stat(join(directory, hash));
      return { hash, size, mtimeMs };
    };
    const files = await pMap(names.filter(isHash), describe, { concurrency: 8 });
    for (const { hash, size } of files.sort((a, b) => a.mtimeMs - b.mtimeMs)) hold(hash, size);
    await removeEvicted();
  } catch (error) {
    throw diskFailure(directory, error);
  }

  return {
    ...origin,

    async put(hash, stored) {
      await origin.put(hash, stored);
      await keep(hash, stored);
    },

    async get(hash, options) {
      const cached = !options?.fresh && held.get(hash) && (await readFile(join(directory, hash)).catch(() => {}));
      if (cached) return cached;
      const stored = await origin.get(hash);
      await (stored ? keep(hash, stored) : forget(hash));
      return stored;
    },

    async delete(hash) {
      await forget(hash);
      await origin.delete(hash);
    },
  };
}
