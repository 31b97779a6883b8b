import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { reclaim } from '../../src/history/gc/reclaim.ts';
import { createHistory } from '../../src/history/history.ts';
import { Journal } from '../../src/history/journal/journal.ts';
import { segmentsOf } from '../../src/history/replica/mark.ts';
import { getChunk, hashOf, putChunk } from '../../src/history/store/cas.ts';
import { deleteChunks } from '../../src/history/store/chunk-store.ts';
import { openInstalledStore } from '../../src/history/store/installed.ts';
import { STRAY_CHUNKS } from '../../src/history/store-turns.ts';
import { Cluster, journalIn } from './rig.ts';

const bytes = Buffer.from('a chunk');
const hash = hashOf(bytes);
const ROW = "INSERT INTO chunks (hash, firstKey, documents, bytes, stored) VALUES (?, '', 1, 1, 1)";

async function leaderOf(cluster) {
  const leader = await cluster.lead(cluster.node());
  const store = await openInstalledStore(leader.journal, leader.stateDir, cluster.url);
  const sweep = () => {
    leader.journal.setMeta(STRAY_CHUNKS, true);
    return reclaim(createHistory({ journal: leader.journal, store, spillDir: '' }), 1);
  };
  await leader.shipper.shipped();
  return { ...leader, store, sweep };
}

test("a deposed leader's late deletion does not take the chunk that the next one has written again", async () => {
  const cluster = new Cluster();
  const old = await leaderOf(cluster);
  await putChunk(old.store, hash, bytes);
  // It freezes with the deletion announced.
  await old.store.announceDeletions([hash]);
  const next = await leaderOf(cluster);
  const batch = next.store.batch();
  await putChunk(batch, hash, bytes);
  await batch.sync();
  await old.store.delete(hash);
  expect(await getChunk(next.store, hash)).toEqual(bytes);

  // A single server that goes on from this journal finds it too.
  await next.close();
  const alone = new Journal(journalIn(next.stateDir));
  expect(await getChunk(await openInstalledStore(alone, next.stateDir, cluster.url), hash)).toEqual(bytes);
  alone.close();
});

test('a deposed leader sweeps nothing, and no sweep takes a segment', async () => {
  const cluster = new Cluster();
  const old = await leaderOf(cluster);
  const next = await leaderOf(cluster);
  await putChunk(next.store, hash, bytes);
  await expect(old.sweep()).rejects.toMatchObject({ code: 'NOT_OWNER' });
  await expect(deleteChunks(old.store, [hash])).rejects.toMatchObject({ code: 'NOT_OWNER' });
  expect(await getChunk(next.store, hash)).toEqual(bytes);
  await next.sweep();
  expect(await next.store.get(hash)).toBeUndefined();
  expect(await cluster.follow(cluster.node())).toEqual(expect.arrayContaining(segmentsOf(cluster.mark)));
});

test('the first node moves its chunks to the store, also after a try that failed', async () => {
  const cluster = new Cluster();
  const stateDir = cluster.node();
  const single = new Journal(journalIn(stateDir));
  const local = await openInstalledStore(single, stateDir, undefined);
  await putChunk(local, hash, bytes);
  single.run(ROW, hash);
  single.close();

  const journal = new Journal(journalIn(stateDir), { replicated: true });
  const unfit = path.join(stateDir, 'a file');
  fs.writeFileSync(unfit, '');
  await expect(openInstalledStore(journal, stateDir, unfit)).rejects.toMatchObject({ code: 'STORE_UNAVAILABLE' });
  expect(await getChunk(local, hash)).toEqual(bytes);
  const logged = [];
  const log = { info: (line) => logged.push(line), warn: (line) => logged.push(line) };
  expect(await getChunk(await openInstalledStore(journal, stateDir, cluster.url, log), hash)).toEqual(bytes);
  expect(logged.at(-1)).toMatch(/1 of 1/);
  expect(await Array.fromAsync(local.list())).toEqual([]);
  journal.close();
});
