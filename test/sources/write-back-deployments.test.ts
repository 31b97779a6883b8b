import { MongoClient } from 'mongodb';
import { afterAll, expect, test } from 'vitest';
import { all, numbered } from '../support/contents.ts';
import { startSecured } from '../support/secured.ts';
import { startSharded } from '../support/sharded.ts';
import { startTilde } from '../support/tilde.ts';
import { expectFollowed, shardedShop, uriWith } from './support.ts';

const tilde = await startTilde();
afterAll(tilde.stop);

test('elections before and after a commit add nothing twice', { timeout: 180_000 }, async () => {
  await using source = await startSecured({ members: 3 });
  const db = source.root.db('shop');
  const c = db.collection('c');
  await c.insertMany(numbered(100, () => ({ n: 0 })));
  const main = await tilde.project({ follow: await uriWith(source, db, 'read') });
  const alias = await tilde.fork(main);
  await tilde
    .db(alias)
    .collection('c')
    .updateMany({}, { $inc: { n: 1 } });
  const { plan } = await tilde.run('merge.preview', { alias, numbers: 'add' });
  const writeBack = await uriWith(source, db, 'readWrite');
  const elect = () => source.root.db('admin').command({ replSetStepDown: 60 });
  tilde.on('change written', elect);
  tilde.on('change committed', elect);
  await tilde.run('merge.apply', { plan, writeBack, online: true });
  expect(await c.distinct('n')).toEqual([1]);
  await expectFollowed(tilde, main, db);
});

test('on a sharded source one transaction spans shards, and may change shard keys', { timeout: 180_000 }, async () => {
  await using source = await startSharded();
  const { db, c } = await shardedShop(source);
  await c.insertMany(numbered(6, (n) => ({ k: n % 2 ? 1 : -1 })));
  const main = await tilde.project({ follow: await uriWith(source, db, 'read') });
  const [alias, writeBack] = [await tilde.fork(main), await uriWith(source, db, 'readWrite')];
  await using fixer = new MongoClient(tilde.uri, { appName: 'fixer' });
  const own = fixer.db(alias).collection('c');
  const preview = async () => (await tilde.run('merge.preview', { alias })).plan;
  for (const [filter, update] of [
    [{}, { $set: { x: 1 } }],
    [{ _id: 0 }, { $set: { k: 1 } }],
    [{}, { $mul: { k: 2 } }],
    [{}, { $mul: { k: -1 } }],
  ]) {
    await own.updateMany(filter, update);
    const { head } = await tilde.run('merge.apply', { plan: await preview(), writeBack });
    expect(await all(c)).toEqual(await all(own));
    expect(await all(tilde.db(`${main}:${head}`).collection('c'))).toEqual(await all(own));
  }
  const { entries } = await tilde.run('log', { ref: main, op: 'put', limit: 6 });
  expect(new Set(entries.map(({ app }) => app))).toEqual(new Set(['fixer']));

  await own.updateOne({ _id: 1 }, { $set: { x: 2 } });
  const plan = await preview();
  tilde.on('change recorded', () => c.insertOne({ _id: 1, k: 5 }));
  await expect(tilde.run('merge.apply', { plan, writeBack })).rejects.toThrow(/Several shards hold/);
  expect(await c.countDocuments({ x: 2 })).toBe(0);
});
