import { afterAll, expect, test } from 'vitest';
import { all, numbered } from '../support/contents.ts';
import { startSecured } from '../support/secured.ts';
import { startSharded } from '../support/sharded.ts';
import { startTilde } from '../support/tilde.ts';
import { expectFollowed, gapsOf, SOON, shardedShop, uriWith } from './support.ts';

const tilde = await startTilde();
afterAll(tilde.stop);

test('a source is followed through an election', { timeout: 120_000 }, async () => {
  await using source = await startSecured({ members: 3 });
  const db = source.root.db('shop');
  await db.collection('c').insertOne({ _id: 0, list: [] });
  const main = await tilde.project({ follow: await uriWith(source, db, 'read') });
  const before = await tilde.head(main);
  for (let n = 0; n < 40; n++) {
    if (n === 20) await source.root.db('admin').command({ replSetStepDown: 60 });
    await db.collection('c').updateOne({ _id: 0 }, { $push: { list: n } });
  }
  await expectFollowed(tilde, main, db);
  expect([await tilde.head(main), await gapsOf(tilde, main)]).toEqual([before + 40, []]);
});

test('on a sharded source a document moves between shards, and an _id never repeats', {
  timeout: 180_000,
}, async () => {
  await using source = await startSharded();
  const { db, c } = await shardedShop(source);
  await c.insertMany([...numbered(20, () => ({ k: -1 })), { _id: 0, k: 1 }]);
  const follow = await uriWith(source, db, 'read');
  await expect(tilde.project({ follow })).rejects.toThrow(/more than one document with the _id 0 in c/);
  await c.deleteOne({ _id: 0, k: 1 });
  const main = await tilde.project({ follow });

  await using session = source.root.startSession();
  for (const k of [1, -1, 1]) {
    for (let _id = 0; _id < 20; _id++) {
      await session.withTransaction(async () => {
        await c.updateOne({ _id, k: -k }, { $push: { before: k } }, { session });
        await c.updateOne({ _id, k: -k }, { $set: { k } }, { session });
        await c.updateOne({ _id, k }, { $push: { after: k } }, { session });
      });
    }
    await expectFollowed(tilde, main, db);
  }
  expect(await gapsOf(tilde, main)).toEqual([]);

  await c.insertOne({ _id: 3, k: -1 });
  await db.collection('other').insertOne({ _id: 'goes on' });
  await expect(tilde.fork(main)).rejects.toMatchObject({
    code: 'HISTORY_GAP',
    message: expect.stringMatching(/same _id/),
  });
  expect(await tilde.run('status', { alias: main })).toMatchObject({
    capture: 'degraded',
    problem: expect.stringMatching(/_id in c/),
  });
  expect((await tilde.run('show', { ref: main, collection: 'other' })).documents).toHaveLength(1);
  await c.deleteOne({ _id: 3, k: 1 });
  await expect.poll(async () => (await tilde.run('status', { alias: main })).capture, SOON).toBe('ok');
  expect(await all(tilde.db(await tilde.fork(main)).collection('c'))).toEqual(await all(c));
});
