// A chunk is a run of documents in key order, back to back. In a capped collection each is followed by its place, as
// a double. So a checkout can send an ordinary chunk to MongoDB as it is.
import { breathe } from '../../base/async/breathe.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import { someOf } from '../../base/quote.ts';
import { type Branch, SELECT_BRANCHES } from '../branches.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import { getChunk, getChunks } from '../store/cas.ts';
import type { Revision } from './sorter.ts';

export interface Chunk {
  id: number;
  hash: string;
  firstKey: Key;
  lastKey: Key;
  documents: number;
  bytes: number;
  stored: number;
}

const ORDER_BYTES = 8;

export function encodeChunk(documents: Revision[], capped: boolean): Buffer {
  if (!capped) return Buffer.concat(documents.map(({ image }) => image));
  return Buffer.concat(
    documents.flatMap(({ image, order }) => {
      const place = Buffer.alloc(ORDER_BYTES);
      place.writeDoubleLE(order);
      return [image, place];
    }),
  );
}

export function decodeChunk(bytes: Buffer, capped: boolean): Revision[] {
  const documents: Revision[] = [];
  for (let at = 0; at < bytes.length; ) {
    const end = at + bytes.readInt32LE(at);
    const order = capped ? bytes.readDoubleLE(end) : 0;
    documents.push({ key: documentKey(bytes, at), image: bytes.subarray(at, end), deleted: false, order });
    at = capped ? end + ORDER_BYTES : end;
  }
  return documents;
}

/** Finds one document by bisection, without computing the other keys. */
export function findInChunk(bytes: Buffer, capped: boolean, key: Key): Buffer | undefined {
  const starts: number[] = [];
  for (let at = 0; at < bytes.length; at += bytes.readInt32LE(at) + (capped ? ORDER_BYTES : 0)) starts.push(at);
  for (let [low, high] = [0, starts.length - 1]; low <= high; ) {
    const middle = (low + high) >> 1;
    const at = starts[middle] ?? 0;
    const found = documentKey(bytes, at);
    if (found === key) return bytes.subarray(at, at + bytes.readInt32LE(at));
    if (found < key) low = middle + 1;
    else high = middle - 1;
  }
  return undefined;
}

const SELECT_CHUNKS = 'SELECT c.*, m.lastKey FROM manifest_chunks m JOIN chunks c ON c.id = m.chunk';

/** A manifest's chunks that reach above a key, in order. */
export function* chunksAfter(journal: Journal, manifest: number, after: Key): Generator<Chunk> {
  for (let from = after; ; ) {
    const page = journal.all<Chunk>(
      `${SELECT_CHUNKS} WHERE m.manifest = ? AND m.lastKey > ? ORDER BY m.lastKey LIMIT 256`,
      ...[manifest, from],
    );
    yield* page;
    const last = page.at(-1);
    if (!last) return;
    from = last.lastKey;
  }
}

/** The one chunk that would hold a key. */
export function chunkFor(journal: Journal, manifest: number, key: Key): Chunk | undefined {
  const chunk = journal.get<Chunk>(
    `${SELECT_CHUNKS} WHERE m.manifest = ? AND m.lastKey >= ? ORDER BY m.lastKey LIMIT 1`,
    ...[manifest, key],
  );
  return chunk && chunk.firstKey <= key ? chunk : undefined;
}

const BRANCHES_SHOWN = 20;

/** The branches with a snapshot that holds a chunk, and those forked from them at or above that snapshot. */
function branchesUsing(journal: Journal, chunk: number): string {
  const aliases = journal
    .all<Branch>(
      `WITH RECURSIVE affected (id, lsn) AS (
         SELECT s.branch, s.lsn FROM manifest_chunks m JOIN snapshot_collections c ON c.manifest = m.manifest OR c.authors = m.manifest
         JOIN snapshots s ON s.id = c.snapshot WHERE m.chunk = ?
         UNION SELECT b.id, a.lsn FROM branches b JOIN affected a ON b.parent = a.id AND b.base >= a.lsn
       ) ${SELECT_BRANCHES} WHERE b.deleted = 0 AND b.id IN (SELECT id FROM affected)`,
      chunk,
    )
    .map(({ alias }) => alias);
  return someOf(aliases, BRANCHES_SHOWN) || 'no branch';
}

export async function readChunk(
  { journal, store }: History,
  chunk: Pick<Chunk, 'id' | 'hash'> & { bytes?: number },
  options?: { fresh: boolean },
): Promise<Buffer> {
  await breathe();
  try {
    return await getChunk(store, chunk.hash, { ...options, bytes: chunk.bytes });
  } catch (error) {
    if (!hasCode(error, 'CORRUPT')) throw error;
    const message = `${error.message} It affects ${branchesUsing(journal, chunk.id)}.`;
    throw new TildeError('CORRUPT', message, error.hint, { cause: error });
  }
}

/** The stored bytes of all projects' chunks. */
export const chunkBytes = (journal: Journal): number =>
  journal.column<number>('SELECT total(stored) FROM chunks')[0] ?? 0;

export const chunkHashes = (journal: Journal): string[] => journal.column<string>('SELECT hash FROM chunks');

export const hasChunk = (journal: Journal, hash: string): boolean =>
  journal.get('SELECT 1 FROM chunks WHERE hash = ?', hash) !== undefined;

/** So many chunks are worth reading together. */
export const CHUNK_GROUP = { items: 8, bytes: 256 * 1024 };

export async function readChunks(history: History, chunks: Chunk[]): Promise<Buffer[]> {
  await breathe();
  const together = chunks.length > 1 ? await getChunks(history.store, chunks) : [];
  return await Promise.all(chunks.map(async (chunk, at) => together[at] ?? (await readChunk(history, chunk))));
}
