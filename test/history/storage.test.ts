import fs from 'node:fs';
import path from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { documentKey } from '../../src/base/bson/key.ts';
import { branchById, markDeleted } from '../../src/history/branches.ts';
import { forkBranch } from '../../src/history/branching/fork.ts';
import { lookUp } from '../../src/history/documents/lookup.ts';
import { documents } from '../../src/history/documents/materialize.ts';
import { takeSnapshot } from '../../src/history/documents/snapshots.ts';
import { State } from '../../src/history/documents/state.ts';
import { collectGarbage } from '../../src/history/gc/gc.ts';
import { checkStored } from '../../src/history/gc/integrity.ts';
import { reclaim } from '../../src/history/gc/reclaim.ts';
import { storedBytes } from '../../src/history/gc/sizes.ts';
import { entriesOfKey } from '../../src/history/key-index.ts';
import { insertPin } from '../../src/history/pins.ts';
import { headOf } from '../../src/history/positions.ts';
import { cachedStore } from '../../src/history/store/cached-store.ts';
import { hashOf } from '../../src/history/store/cas.ts';
import { appendTo } from '../../src/history/writer.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { all } from './reads.ts';
import { Rig } from './rig.ts';
import { bson, dice, plain } from './samples.ts';

const EVERYTHING = { retentionMs: 0, maxBytes: null };
const range = (length) => Array.from({ length }, (_, n) => n);
const head = (rig, branch = rig.main) => headOf(branchById(rig.journal, branch.id));
const image = (_id, version) => bson({ _id, text: hashOf(Buffer.from(`${_id}:${version}`)) });
const create = (rig, branch = rig.main) => appendTo(rig.history, branch.id, (writer) => writer.create(plain('a')));
const fork = (rig, name) => forkBranch(rig.history, { parent: rig.main, lsn: head(rig).lsn, name, frozen: false });

function put(rig, collection, ids, version = 0, branch = rig.main) {
  appendTo(rig.history, branch.id, (writer) => {
    for (const id of ids) writer.put(collection, image(id, version));
  });
}

async function read(rig, position = head(rig)) {
  using state = new State(rig.history, position);
  return (await all(documents(state, state.catalog.get('a')))).map((document) => document.image);
}

async function readOne(rig, _id) {
  using state = new State(rig.history, head(rig));
  return await lookUp(state, state.catalog.get('a'), [documentKey(bson({ _id }))]);
}

async function problems(rig) {
  const found = [];
  const task = { signal: new AbortController().signal, progress() {} };
  await checkStored(rig.history, rig.project, (problem) => found.push(problem), task);
  return found;
}

function flipped(bytes, at) {
  const copy = Buffer.from(bytes);
  copy[at] ^= 0x10;
  return copy;
}

/** A few bits of a zstd frame mean nothing. A flip there may pass, but only with the right documents. */
async function expectEachFlipCaught(rig, bytes, write, message) {
  const expected = await read(rig);
  let harmless = 0;
  for (const at of range(bytes.length)) {
    await write(flipped(bytes, at));
    rig.history.cache.clear();
    const reported = await problems(rig);
    if (reported.length === 0) {
      expect(await read(rig)).toEqual(expected);
      harmless++;
      continue;
    }
    expect(reported).toEqual([expect.stringMatching(message)]);
    const refusal = { code: 'CORRUPT', message: reported[0] };
    await expect(read(rig)).rejects.toMatchObject(refusal);
    await expect(readOne(rig, 1)).rejects.toMatchObject(refusal);
  }
  expect(harmless).toBeLessThan(bytes.length / 20);
}

test('a flipped byte in a chunk is reported with the branches it affects, and never served', async () => {
  using rig = new Rig();
  const collection = create(rig);
  forkBranch(rig.history, { parent: rig.main, lsn: head(rig).lsn, name: 'before', frozen: false });
  put(rig, collection, range(5));
  await takeSnapshot(rig.history, head(rig));
  forkBranch(rig.history, { parent: rig.main, lsn: head(rig).lsn, name: 'after', frozen: false });
  const [hash] = await Array.fromAsync(rig.store.list());
  const write = (bytes) => rig.store.put(hash, bytes);
  await expectEachFlipCaught(rig, await rig.store.get(hash), write, /It affects shop~main, shop~after\.$/);
});

test('the check of the store covers a merge base that is kept on a deleted branch', async () => {
  using rig = new Rig();
  const collection = create(rig);
  const [gone, other] = [fork(rig, 'gone'), fork(rig, 'other')];
  put(rig, collection, [1], 0, gone);
  const taken = { source: gone.id, target: head(rig, gone).lsn };
  for (const { id } of [rig.main, other]) appendTo(rig.history, id, (writer) => writer.meta('merge', taken));
  markDeleted(rig.journal, gone);
  await reclaim(rig.history, rig.project);
  expect(await problems(rig)).toEqual([]);
  const [hash] = await Array.fromAsync(rig.store.list());
  await rig.store.delete(hash);
  expect(await problems(rig)).toEqual([expect.stringContaining(`${hash} is missing`)]);
});

test('the check of the store sees past a local cache', async () => {
  using rig = new Rig();
  const origin = rig.store;
  rig.store = await cachedStore(origin, temporaryDirectory());
  put(rig, create(rig), range(5));
  await takeSnapshot(rig.history, head(rig));
  for await (const hash of origin.list()) await origin.delete(hash);
  expect(await problems(rig)).toEqual([expect.stringContaining('is missing')]);
});

test.for([
  ['plain', 65_536],
  ['compressed', 1024],
])('a flipped byte in a %s block is reported and never served, and later writes are stored', async ([, blockBytes]) => {
  using rig = new Rig({ sizes: { blockBytes, recentKeys: 512, chunkBytes: 1024, sortBytes: 2 ** 20 } });
  const collection = create(rig);
  put(rig, collection, range(5));
  const [data] = rig.journal.column('SELECT data FROM blocks');
  const write = (bytes) => rig.journal.run('UPDATE blocks SET data = ?', bytes);
  await expectEachFlipCaught(rig, data, write, /damaged \(shop~main, collection a, LSNs 2 to 6\)/);
  put(rig, collection, [9]);
  expect(await readOne(rig, 9)).toEqual([image(9, 0)]);
  expect(await problems(rig)).toHaveLength(1);
});

test("only a collection's last block stays plain, and keys are found before and after they are filed", async () => {
  using rig = new Rig();
  const collection = create(rig);
  const key = documentKey(bson({ _id: 0 }));
  for (const version of range(600)) {
    put(rig, { ...collection, name: version < 550 ? 'a' : 'b' }, [0, version + 1], version);
    if (version % 25 > 0) continue;
    const span = { branch: rig.main.id, after: 0, upTo: head(rig).lsn };
    const found = [...entriesOfKey(rig.history, span, collection.id, key)].map(({ entry }) => entry.image);
    expect(found).toEqual(range(version + 1).map((age) => image(0, version - age)));
  }
  const plain = rig.journal.column('SELECT stored > bytes FROM blocks ORDER BY id');
  expect(plain.join('')).toMatch(/^0{3,}1$/);
  expect(rig.journal.column('SELECT DISTINCT epoch FROM block_keys ORDER BY epoch')).toEqual([-1, 0]);
});

test('the files shrink after GC, and an old pin holds only its own state', async () => {
  const directory = temporaryDirectory();
  using rig = new Rig({ directory });
  const bytesOf = (start) =>
    fs
      .readdirSync(directory, { recursive: true })
      .filter((name) => name.startsWith(start))
      .map((name) => fs.statSync(path.join(directory, name)))
      .reduce((total, file) => total + (file.isFile() ? file.size : 0), 0);
  const collection = create(rig);
  put(rig, collection, range(2000));
  const pinned = head(rig);
  insertPin(rig.journal, rig.main, 'first', pinned.lsn, rig.nowMs);
  for (let version = 1; version <= 20; version++) {
    put(rig, collection, range(2000), version);
    await takeSnapshot(rig.history, head(rig));
  }
  rig.journal.db.pragma('wal_checkpoint(TRUNCATE)');
  const before = { journal: bytesOf('journal'), chunks: bytesOf('cas') };
  await collectGarbage(rig.history, rig.project, EVERYTHING);
  expect(bytesOf('journal')).toBeLessThan(before.journal / 5);
  expect(bytesOf('cas')).toBeLessThan(before.chunks / 8);
  expect(await read(rig, pinned)).toEqual(range(2000).map((id) => image(id, 0)));
  expect(await read(rig)).toEqual(range(2000).map((id) => image(id, 20)));
});

test('a byte budget takes the oldest history, and not much more than it must', async () => {
  using rig = new Rig();
  const collection = create(rig);
  for (const version of range(40)) {
    rig.nowMs += 1000;
    put(rig, collection, range(300), version);
  }
  const maxBytes = Math.round(storedBytes(rig.journal, rig.project) / 2);
  const result = await collectGarbage(rig.history, rig.project, { retentionMs: 86_400_000, maxBytes });
  expect(result.bytesAfter).toBeLessThanOrEqual(maxBytes);
  expect(result.bytesAfter).toBeGreaterThan(maxBytes * 0.85);
});

test('a snapshot after 100 scattered changes rewrites about a chunk for each', async () => {
  using rig = new Rig({ sizes: { blockBytes: 65_536, recentKeys: 512, chunkBytes: 1024, sortBytes: 2 ** 24 } });
  const chunks = () => rig.journal.column('SELECT count(*) FROM chunks')[0];
  const collection = create(rig);
  const count = 60_000;
  put(
    rig,
    collection,
    range(count).map((n) => 2 * n),
  );
  const first = await takeSnapshot(rig.history, head(rig));
  const before = chunks();
  const { below } = dice(1);
  // An even id is updated or deleted, and an odd one inserted.
  put(
    rig,
    collection,
    range(70).map(() => below(2 * count)),
    1,
  );
  appendTo(rig.history, rig.main.id, (writer) => {
    for (let n = 0; n < 30; n++) writer.delete(collection, bson({ _id: 2 * below(count) }));
  });
  const second = await takeSnapshot(rig.history, head(rig));
  expect(chunks() - before).toBeLessThan(170);
  expect(second.writtenBytes).toBeLessThan(first.writtenBytes * 0.04);
});

test("one project's GC leaves the chunks that it shares with another", async () => {
  using rig = new Rig();
  const other = rig.addProject('other');
  const ours = create(rig);
  put(rig, ours, range(5));
  put(rig, create(rig, other), range(5), 0, other);
  await takeSnapshot(rig.history, head(rig));
  expect(await takeSnapshot(rig.history, head(rig, other))).toMatchObject({ writtenBytes: 0 });
  await collectGarbage(rig.history, other.project, EVERYTHING);
  put(rig, ours, range(5), 1);
  await collectGarbage(rig.history, rig.project, EVERYTHING);
  expect(await read(rig, head(rig, other))).toEqual(range(5).map((id) => image(id, 0)));
});

// A sweep has deleted a chunk's row, a snapshot wants the same chunk again, and then the sweep deletes its file.
test('a snapshot that starts during a sweep keeps its chunks', async () => {
  using rig = new Rig();
  const collection = create(rig);
  put(rig, collection, range(5));
  await takeSnapshot(rig.history, head(rig));
  put(rig, collection, range(5), 1);
  const snapshots = [];
  rig.onStore = async (method) => {
    if (method !== 'delete' || snapshots.length > 0) return;
    put(rig, collection, range(5));
    snapshots.push(takeSnapshot(rig.history, head(rig)));
    // It must wait for the sweep. If it does not, this lets it finish first.
    await Promise.race([...snapshots, setTimeout(100)]);
  };
  await collectGarbage(rig.history, rig.project, EVERYTHING);
  expect(await Promise.all(snapshots)).toMatchObject([{ created: true }]);
  expect(await read(rig)).toEqual(range(5).map((id) => image(id, 0)));
});

test('a GC with nothing to do runs the same number of statements, however many branches there are', async () => {
  async function statementsWith(branches) {
    using rig = new Rig();
    const collection = create(rig);
    for (const n of range(branches)) {
      put(rig, collection, [n]);
      insertPin(rig.journal, rig.main, `p${n}`, head(rig).lsn, rig.nowMs);
      fork(rig, `untouched${n}`);
      put(rig, collection, [n], 1, fork(rig, `old${n}`));
    }
    await collectGarbage(rig.history, rig.project, EVERYTHING);
    rig.nowMs += 100;
    for (const n of range(branches)) put(rig, collection, [n], 2, fork(rig, `recent${n}`));
    const spies = ['get', 'all', 'column', 'run'].map((method) => vi.spyOn(rig.journal, method));
    await collectGarbage(rig.history, rig.project, { retentionMs: 50, maxBytes: null });
    const count = spies.flatMap(({ mock }) => mock.calls).length;
    for (const spy of spies) spy.mockRestore();
    return count;
  }
  expect(await statementsWith(20)).toBe(await statementsWith(2));
});

// One deletion fails while another is slow, a snapshot wants the slow one's chunk again, and then that deletion arrives.
test('a sweep that fails keeps its turn until all of its deletions have ended', async () => {
  using rig = new Rig({ sizes: { blockBytes: 1024, recentKeys: 24, chunkBytes: 256, sortBytes: 2 ** 20 } });
  const collection = create(rig);
  put(rig, collection, range(50));
  await takeSnapshot(rig.history, head(rig));
  put(rig, collection, range(50), 1);
  const [failed, slow] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  let deletions = 0;
  rig.onStore = async (method) => {
    if (method !== 'delete') return;
    if (++deletions !== 2) return await slow.promise;
    failed.resolve();
    throw new Error('The store is down.');
  };
  const collecting = collectGarbage(rig.history, rig.project, EVERYTHING).catch((error) => error.message);
  await failed.promise;
  put(rig, collection, range(50));
  const snapshot = takeSnapshot(rig.history, head(rig));
  // It must wait for the sweep. If it does not, this lets it finish first.
  await Promise.race([snapshot, setTimeout(100)]);
  slow.resolve();
  expect(await collecting).toBe('The store is down.');
  await snapshot;
  expect(await read(rig)).toEqual(range(50).map((id) => image(id, 0)));
});
