import { runAll } from '../../base/async/run-all.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';

/** Nothing may refer to a chunk that was put here until a later `sync` has resolved. */
export interface ChunkBatch extends Pick<ChunkStore, 'put'> {
  sync?(): Promise<void>;
}

/** Opaque bytes under a hash. Every method refuses a key that is not a hash. */
export interface ChunkStore {
  /** Atomic, and durable once it resolves. Replaces what was there, so writing a chunk again repairs it. */
  put(hash: string, stored: Buffer): Promise<void>;
  /** For a store that makes many chunks durable together for less. */
  batch?(): ChunkBatch;
  /** With `fresh`, it reads past any local cache, and replaces what that held. */
  get(hash: string, options?: { fresh?: boolean }): Promise<Buffer | undefined>;
  /** Succeeds if there is no such chunk. */
  delete(hash: string): Promise<void>;
  /** Lets a store that must record each deletion first do so for many at once. Dispose of it once they are over. */
  announceDeletions?(hashes: readonly string[]): Promise<AsyncDisposable>;
  /** Every hash, in no particular order. Chunks may be deleted meanwhile. */
  list(): AsyncIterable<string>;
  /** Atomically replaces the one named object, such as a backup's index. It is not a chunk, so `list` leaves it out. */
  putRoot(bytes: Buffer): Promise<void>;
  getRoot(): Promise<Buffer | undefined>;
  close(): Promise<void>;
}

const PARALLEL_DELETES = 8;
const DELETES_PER_ANNOUNCEMENT = 256;

/** After a failure it starts no more, but waits for those under way: a late one could take a chunk that was put anew. */
export async function deleteChunks(store: ChunkStore, hashes: Iterable<string>): Promise<void> {
  const all = [...hashes];
  for (let start = 0; start < all.length; start += DELETES_PER_ANNOUNCEMENT) {
    const some = all.slice(start, start + DELETES_PER_ANNOUNCEMENT);
    await using _announced = await store.announceDeletions?.(some);
    await runAll(some, PARALLEL_DELETES, (hash) => store.delete(hash));
  }
}

/** No prefix has a dot, so this cannot be another installation's folder. */
export const ROOT_NAME = 'root.bin';

export const isHash = (text: string): boolean => /^[0-9a-f]{64}$/.test(text);

/** Where a chunk lies within a store: `aa/bb/<hash>.zst`. */
export function chunkName(hash: string): string {
  if (isHash(hash)) return `${hash.slice(0, 2)}/${hash.slice(2, 4)}/${hash}.zst`;
  throw new TildeError(
    'CORRUPT',
    `${quote(hash)} is not a chunk's hash.`,
    'Run `tilde verify` to find what is damaged.',
  );
}

/** The inverse of `chunkName`. Undefined for any other object, such as one under another prefix. */
export function hashNamed(name: string): string | undefined {
  const hash = name.slice('aa/bb/'.length, -'.zst'.length);
  return isHash(hash) && chunkName(hash) === name ? hash : undefined;
}
