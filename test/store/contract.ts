import { randomBytes } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { getChunk, hashOf, putChunk } from '../../src/store/cas.ts';

const key = (n) => hashOf(Buffer.from(String(n)));
const listed = async (store) => (await Array.fromAsync(store.list())).sort();

/** What every back end must do. `emptyPlace` makes a new, empty location, and gives a function that opens it. */
export function chunkStoreContract(emptyPlace) {
  async function emptyStore() {
    const store = await (await emptyPlace())();
    onTestFinished(() => store.close());
    return store;
  }

  test('a new store holds nothing', async () => {
    const store = await emptyStore();
    expect(await store.get(key(1))).toBeUndefined();
    expect(await listed(store)).toEqual([]);
  });

  test.each([0, 1, 65_536, 17 * 1024 * 1024])('gives back %i bytes as they were put', async (length) => {
    const store = await emptyStore();
    const bytes = randomBytes(length);
    await store.put(key(1), bytes);
    expect(bytes.equals(await store.get(key(1)))).toBe(true);
  });

  test('a second put replaces the first', async () => {
    const store = await emptyStore();
    await store.put(key(1), Buffer.from('damaged'));
    await store.put(key(1), Buffer.from('good'));
    expect(String(await store.get(key(1)))).toBe('good');
    expect(await listed(store)).toEqual([key(1)]);
  });

  test('a reader never sees part of a chunk while writers race', async () => {
    const store = await emptyStore();
    const bytes = randomBytes(1024 * 1024);
    await store.put(key(1), bytes);
    const reads = Array.from({ length: 8 }, async () => {
      await store.put(key(1), bytes);
      return bytes.equals(await store.get(key(1)));
    });
    expect(await Promise.all(reads)).not.toContain(false);
  });

  test('delete removes one chunk, and can be repeated', async () => {
    const store = await emptyStore();
    await Promise.all([1, 2].map((n) => store.put(key(n), Buffer.of(n))));
    await store.delete(key(1));
    await store.delete(key(1));
    expect(await store.get(key(1))).toBeUndefined();
    expect(await listed(store)).toEqual([key(2)]);
  });

  test('lists every chunk once, also to a sweep that deletes as it goes', async () => {
    const store = await emptyStore();
    const keys = Array.from({ length: 60 }, (_, n) => key(n));
    await Promise.all(keys.map((hash) => store.put(hash, Buffer.of(1))));
    const swept = [];
    for await (const hash of store.list()) {
      swept.push(hash);
      await store.delete(hash);
    }
    expect(swept).toHaveLength(keys.length);
    expect(new Set(swept)).toEqual(new Set(keys));
    expect(await listed(store)).toEqual([]);
  });

  test('chunks outlive the store that wrote them, and stay in their own location', async () => {
    const open = await emptyPlace();
    const bytes = Buffer.from('kept');
    const writer = await open();
    await putChunk(writer, hashOf(bytes), bytes);
    await writer.close();
    const reader = await open();
    onTestFinished(() => reader.close());
    expect(await getChunk(reader, hashOf(bytes))).toEqual(bytes);
    expect(await listed(await emptyStore())).toEqual([]);
  });

  test.each(['', 'abc', `a/../${key(1).slice(5)}`, key(1).toUpperCase(), `${key(1)}\n`])(
    'refuses the key %j',
    async (text) => {
      const store = await emptyStore();
      await expect(store.put(text, Buffer.of(1))).rejects.toMatchObject({ code: 'CORRUPT' });
      await expect(store.get(text)).rejects.toMatchObject({ code: 'CORRUPT' });
      await expect(store.delete(text)).rejects.toMatchObject({ code: 'CORRUPT' });
    },
  );
}
