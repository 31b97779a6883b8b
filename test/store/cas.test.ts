import { randomBytes } from 'node:crypto';
import { zstdCompressSync, zstdDecompressSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { getChunk, getChunks, hashOf, MAX_CHUNK_BYTES, putChunk } from '../../src/history/store/cas.ts';
import { fileStore } from '../../src/history/store/file-store.ts';
import { storeDirectory } from './directory.ts';

const chunk = Buffer.from('a chunk '.repeat(8192));

test('the hash is BLAKE3', () => {
  expect(hashOf(Buffer.alloc(0))).toBe('af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262');
});

test.each([
  ['an empty chunk', Buffer.alloc(0)],
  ['a usual chunk', chunk],
  ['a large chunk that does not compress', randomBytes(1024 * 1024)],
])('%s is stored as zstd and read back', async (_, bytes) => {
  const store = fileStore(storeDirectory());
  const size = await putChunk(store, hashOf(bytes), bytes);
  const stored = await store.get(hashOf(bytes));
  expect(size).toBe(stored.length);
  expect(bytes.equals(zstdDecompressSync(stored))).toBe(true);
  expect(bytes.equals(await getChunk(store, hashOf(bytes)))).toBe(true);
});

test('a missing chunk is named', async () => {
  await expect(getChunk(fileStore(storeDirectory()), hashOf(chunk))).rejects.toMatchObject({
    code: 'CORRUPT',
    message: `Chunk ${hashOf(chunk)} is missing.`,
  });
});

test.each([
  ['emptied', Buffer.alloc(0)],
  ['cut short', zstdCompressSync(chunk).subarray(0, -3)],
  ['overwritten', Buffer.from('not zstd at all')],
  ['swapped for another', zstdCompressSync('another')],
])('a chunk that was %s is never served', async (_, stored) => {
  const store = fileStore(storeDirectory());
  await store.put(hashOf(chunk), stored);
  await expect(getChunk(store, hashOf(chunk))).rejects.toMatchObject({
    code: 'CORRUPT',
    message: expect.stringContaining('is damaged'),
  });
});

test('a chunk past the limit is neither written nor read', async () => {
  const store = fileStore(storeDirectory());
  const huge = Buffer.alloc(MAX_CHUNK_BYTES + 1);
  const hash = hashOf(huge);
  await expect(putChunk(store, hash, huge)).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
  await store.put(hash, zstdCompressSync(huge));
  await expect(getChunk(store, hash)).rejects.toMatchObject({ code: 'CORRUPT' });
});

test.each([
  ['nothing', undefined, [true, true, true]],
  ['a swapped chunk', zstdCompressSync(Buffer.alloc(2000, 9)), [true, false, true]],
  ['a longer chunk', zstdCompressSync(Buffer.alloc(9000, 9)), [false, false, false]],
  ['an overwritten chunk', Buffer.from('not zstd at all'), [expect.any(Boolean), false, false]],
])('chunks that are unpacked together, with %s among them, give their own bytes or none', async (_, damage, given) => {
  const store = fileStore(storeDirectory());
  const plain = [1, 2, 3].map((n) => Buffer.alloc(n * 1000, n));
  const chunks = plain.map((bytes) => ({ hash: hashOf(bytes), bytes: bytes.length }));
  for (const bytes of plain) await putChunk(store, hashOf(bytes), bytes);
  if (damage) await store.put(chunks[1].hash, damage);
  const found = await getChunks(store, chunks);
  expect(found.map((bytes) => bytes !== undefined)).toEqual(given);
  for (const [at, bytes] of found.entries()) if (bytes) expect(bytes).toEqual(plain[at]);
});
