import { expect, test } from 'vitest';
import { set, useTilde } from '../merge/branching.ts';
import { crash, dieAt } from '../support/crashing.ts';
import { COUNT, changeAll, preload, seedLarge } from './large.ts';

const t = useTilde();
const lastApply = () => t.latest('merge.apply');

test('a large merge is all or nothing, wherever the server is killed', { timeout: 300_000 }, async () => {
  const [main, fix] = await t.forked(async (db) => {
    await seedLarge(db);
    await db.collection('docs').createIndex({ dropped: 1 });
    for (const name of ['dropped', 'renamed']) await db.collection(name).insertOne({ _id: name });
    await db.createCollection('view', { viewOn: 'docs', pipeline: [] });
    await db.createCollection('capped', { capped: true, size: 4096, max: 3 });
    await db.collection('capped').insertMany([{ _id: 3 }, { _id: 1 }, { _id: 2 }]);
  });
  const db = t.db(fix);
  await changeAll(t.docs(fix));
  await t.docs(fix).dropIndex('dropped_1');
  await t.docs(fix).createIndex({ merged: 1 });
  await db.command({ collMod: 'dropped', validator: { _id: { $exists: true } } });
  for (const name of ['dropped', 'view']) await db.dropCollection(name);
  await db.renameCollection('renamed', 'dropped');
  for (const name of ['created', 'capped']) await db.collection(name).insertOne({ _id: 0 });
  const { plan } = await t.preview(fix);
  const [before, merged] = [await t.contents(main), await t.contents(fix)];
  const apply = ['merge.apply', { plan }];

  const dieRollingBack = () => dieAt(t.stateDir, 'rolling back', undefined, { preload });
  for (const [step, options] of [
    ['change recorded', {}],
    ['change renamed', {}],
    ['change created', {}],
    ['change batch', { nth: 2 }],
    ['change indexed', { meanwhile: dieRollingBack }],
  ]) {
    await crash(t, step, apply, { ...options, preload });
    // The gate holds this read until the rollback has finished.
    expect(await t.contents(main), step).toEqual(before);
    expect(await lastApply(), step).toMatchObject({ outcome: 'interrupted', inverse: null });
  }

  const start = await t.head(main);
  await crash(t, 'change committed', apply, { preload });
  expect(await t.contents(main)).toEqual(merged);
  expect(await lastApply()).toMatchObject({ outcome: 'succeeded', inverse: 'change' });
  expect(await t.run('merge.show', { plan })).toMatchObject({ state: 'applied' });
  const head = await t.head(main);
  for (const lsn of [start - COUNT, head - COUNT, head - 1]) {
    const read = t.run('show', { ref: `${main}:${lsn}`, collection: 'docs' });
    await expect(read).rejects.toMatchObject({ code: 'POSITION_INVALID' });
  }
  await t.converges(main);
});

test.for(['change appended', 'change published'])('it is finished after a kill at "%s"', async (step) => {
  const [main, fix] = await t.forked(seedLarge);
  await changeAll(t.docs(fix));
  const { plan } = await t.preview(fix);
  await crash(t, step, ['merge.apply', { plan }], { preload });
  expect(await t.contents(main)).toEqual(await t.contents(fix));
  expect(await lastApply()).toMatchObject({ outcome: 'succeeded', inverse: 'change' });
  await t.converges(main);
});

test('a merge that is a single transaction is all or nothing too', async () => {
  const [main, fix] = await t.forked([{ _id: 1 }]);
  await set(t.docs(fix), 1, { merged: true });
  const { plan } = await t.preview(fix);
  await crash(t, 'change recorded', ['merge.apply', { plan }]);
  expect(await t.read(main)).toEqual([{ _id: 1 }]);
  await crash(t, 'change committed', ['merge.apply', { plan }]);
  expect(await t.read(main)).toEqual([{ _id: 1, merged: true }]);
  expect(await t.run('merge.show', { plan })).toMatchObject({ state: 'applied' });
  await t.run('op.undo', { id: (await lastApply()).id });
  expect(await t.read(main)).toEqual([{ _id: 1 }]);
});
