// What only a stand-in can show of S3. The contract runs against MinIO, in `test/programs/stores.test.ts`.
import fs from 'node:fs';
import path from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Journal } from '../../src/history/journal/journal.ts';
import { deleteChunks } from '../../src/history/store/chunk-store.ts';
import { openInstalledStore, RETIRED_NAMES } from '../../src/history/store/installed.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { key, opened } from './contract.ts';
import { startS3, WRONG_REGION } from './s3-server.ts';

const HOUR_MS = 3_600_000;
const keys = Array.from({ length: 8 }, (_, index) => key(index));
const listed = async (store) => (await Array.fromAsync(store.list())).sort();

async function expectWorking(store) {
  await Promise.all(keys.map((hash) => store.put(hash, Buffer.from(hash))));
  expect((await Promise.all(keys.map((hash) => store.get(hash)))).map(String)).toEqual(keys);
  expect(await listed(store)).toEqual(keys.toSorted());
  await deleteChunks(store, keys);
  expect(await listed(store)).toEqual([]);
}

test.for(Object.keys(WRONG_REGION))("the bucket's region is learned once from %s", async (wrongRegion) => {
  const s3 = await startS3({ region: 'eu-west-1', wrongRegion });
  await expectWorking(await opened({ url: s3.url }));
  expect(s3.refusals).toEqual(keys.map(() => wrongRegion));
});

test('a region that could name another host is not followed', async () => {
  const s3 = await startS3({ region: 'a.invalid/b' });
  await expect((await opened({ url: s3.url })).get(key(0))).rejects.toMatchObject({ code: 'STORE_UNAVAILABLE' });
  expect(s3.refusals).toHaveLength(1);
});

test('a clock that is off is corrected, also beside a redirect, and when it jumps', async () => {
  const s3 = await startS3({ region: 'eu-west-1', aheadMs: HOUR_MS });
  const store = await opened({ url: s3.url });
  await expectWorking(store);
  s3.aheadMs = -HOUR_MS;
  s3.refusals.length = 0;
  await expectWorking(store);
  expect(new Set(s3.refusals)).toEqual(new Set(['RequestTimeTooSkewed']));
});

async function installed(s3, stateDir) {
  const journal = new Journal(path.join(stateDir, 'journal.db'));
  const store = await openInstalledStore(journal, stateDir, s3.url);
  onTestFinished(() => store.close().then(() => journal.close()));
  return { journal, store };
}

test.for(['a restart', 'a crash'])(
  'after %s, a late deletion does not take a chunk that was written again',
  async (end) => {
    const s3 = await startS3();
    const [first, second] = [temporaryDirectory(), temporaryDirectory()];
    const { store } = await installed(s3, first);
    await store.put(key(0), Buffer.of(0));
    const keepState = () => fs.cpSync(first, second, { recursive: true });
    s3.holdsDeletions = true;
    s3.onDelete = async () => {
      if (end === 'a crash' && s3.held.length === 0) keepState();
    };
    await deleteChunks(store, [key(0)]);
    if (end === 'a restart') keepState();

    const next = (await installed(s3, second)).store;
    await next.put(key(0), Buffer.of(1));
    expect(s3.deliver()).toHaveLength(1);
    expect(await next.get(key(0), { fresh: true })).toEqual(Buffer.of(1));
    expect(await listed(next)).toEqual([key(0)]);
  },
);

test('an object that stays under a retired name is swept, and answered deletions leave no record', async () => {
  const s3 = await startS3();
  const { journal, store } = await installed(s3, temporaryDirectory());
  await expectWorking(store);
  expect(journal.meta(RETIRED_NAMES)).toEqual({});

  await store.put(key(0), Buffer.of(0));
  const [[name, bytes]] = s3.objects;
  s3.holdsDeletions = true;
  await store.delete(key(0));
  s3.objects.set(name, bytes);
  await store.put(key(0), Buffer.of(1));
  await deleteChunks(
    store,
    (await listed(store)).filter((hash) => hash !== key(0)),
  );
  expect([...s3.objects.values()]).toEqual([Buffer.of(1)]);
});
