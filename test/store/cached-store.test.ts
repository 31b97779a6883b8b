import fs from 'node:fs';
import path from 'node:path';
import { expect, test, vi } from 'vitest';
import { cachedStore } from '../../src/history/store/cached-store.ts';
import { getChunk, hashOf, putChunk } from '../../src/history/store/cas.ts';
import { fileStore } from '../../src/history/store/file-store.ts';
import { key } from './contract.ts';
import { storeDirectory } from './directory.ts';

const chunk = Buffer.from('a chunk '.repeat(100));
const hash = hashOf(chunk);

async function setUp(maxBytes) {
  const [origin, directory] = [fileStore(storeDirectory()), storeDirectory()];
  const store = await cachedStore(origin, directory, maxBytes);
  return {
    origin,
    directory,
    store,
    fetches: vi.spyOn(origin, 'get'),
    files: () => new Set(fs.readdirSync(directory)),
  };
}

test('a chunk is fetched once, also across a restart, and goes when it is deleted', async () => {
  const { origin, directory, store, fetches, files } = await setUp();
  await putChunk(origin, hash, chunk);
  expect(await getChunk(store, hash)).toEqual(chunk);
  const restarted = await cachedStore(origin, directory);
  expect(await getChunk(restarted, hash)).toEqual(chunk);
  expect(fetches).toHaveBeenCalledTimes(1);
  await restarted.delete(hash);
  expect([await restarted.get(hash), files().size]).toEqual([undefined, 0]);
});

test('the least recently used chunks make room, and files of others are left alone', async () => {
  const { origin, directory, store, files } = await setUp(3 * 4096);
  for (const n of [1, 2, 3]) await store.put(key(n), Buffer.alloc(4000));
  await store.get(key(1));
  await store.put(key(4), Buffer.alloc(4000));
  await store.put(key(5), Buffer.alloc(20_000));
  expect(files()).toEqual(new Set([1, 3, 4].map(key)));
  expect(await store.get(key(2))).toHaveLength(4000);

  fs.writeFileSync(path.join(directory, 'notes'), '');
  fs.writeFileSync(path.join(directory, `${key(6)}.${crypto.randomUUID()}`), 'unfinished');
  fs.utimesSync(path.join(directory, key(1)), 4e9, 4e9);
  await cachedStore(origin, directory, 4096);
  expect(files()).toEqual(new Set([key(1), 'notes']));
});

test.each([
  ['damaged', (file) => fs.writeFileSync(file, 'garbage')],
  ['emptied', (file) => fs.truncateSync(file)],
  ['removed', (file) => fs.rmSync(file)],
])('a cached file that was %s heals at the next read', async (_, spoil) => {
  const { directory, store, fetches } = await setUp();
  await putChunk(store, hash, chunk);
  spoil(path.join(directory, hash));
  expect([await getChunk(store, hash), await getChunk(store, hash)]).toEqual([chunk, chunk]);
  expect(fetches).toHaveBeenCalledTimes(1);
});

test('a fresh read finds damage that the cache hides, and a repair of the origin reaches the cache', async () => {
  const { origin, store } = await setUp();
  await putChunk(store, hash, chunk);
  await origin.put(hash, Buffer.from('garbage'));
  expect(await getChunk(store, hash)).toEqual(chunk);
  await expect(getChunk(store, hash, { fresh: true })).rejects.toMatchObject({ code: 'CORRUPT' });
  await putChunk(origin, hash, chunk);
  expect(await getChunk(store, hash)).toEqual(chunk);
});

test('a cache that can no longer be written fails nothing', async () => {
  const { directory, store } = await setUp();
  fs.rmSync(directory, { recursive: true });
  await putChunk(store, hash, chunk);
  expect(await getChunk(store, hash)).toEqual(chunk);
});
