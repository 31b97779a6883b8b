// A merge's entries keep the authors that their changes had on the source.
import { expect, test } from 'vitest';
import { COUNT, changeAll, preload, seedLarge } from '../changes/large.ts';
import { set, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';
import { crash } from '../support/crashing.ts';
import { appOn, blamed, documentEntries, listed } from './senders.ts';

const t = useTilde();
const as = (app, alias, name = 'docs') => appOn(t.uri, app).db(alias).collection(name);
const mergedOn = async (ref, { plan }) => (await documentEntries(t, { ref })).filter(({ merge }) => merge === plan);
const appsById = (entries) => Object.fromEntries(entries.map(({ id, app }) => [id, app]));

async function forked(documents) {
  const main = await t.project();
  await as('shop', main).insertMany(documents);
  return [main, await t.fork(main)];
}

test('one command is listed on the target under its id, and can be undone there', async () => {
  const [main, work] = await forked(numbered(5));
  await as('migrate', work).updateMany({}, { $set: { v: 2 } });
  await as('indexer', work).createIndex({ v: 1 });
  await as('seeder', work, 'more').insertOne({ _id: 1 });
  const [sent] = await listed(t, 'commands', { ref: work, app: 'migrate' });
  const plan = await t.merge(work);
  const { id, name, shape, time } = sent;
  expect(await listed(t, 'commands', { ref: main, app: 'migrate' })).toMatchObject([
    { id, name, shape, time, entries: 5, merge: plan.plan, branch: main },
  ]);
  const entries = (await listed(t, 'log', { ref: main })).filter(({ lsn }) => lsn > sent.to);
  expect(entries.every(({ merge }) => merge === plan.plan)).toBe(true);
  expect(entries.filter(({ app }) => app === 'seeder').map(({ op }) => op)).toContain('put');
  expect(entries.filter(({ app }) => app === 'indexer').map(({ op }) => op)).toEqual(['alter']);
  expect(await t.run('undo', { alias: main, command: id })).toMatchObject({ reverted: 5 });
  expect(await t.read(main)).toEqual(numbered(5));
});

test("each field keeps its author, through a second merge, the source's deletion and GC", async () => {
  const [main, middle] = await forked([1, 2, 3, 4, 5].map((_id) => ({ _id, a: 0, b: { x: 0, y: 0 }, c: 0 })));
  const work = await t.fork(middle);
  const [ann, bob] = [as('ann', work), as('bob', work)];
  await ann.updateMany({ _id: { $lt: 4 } }, { $set: { a: 1 } });
  await bob.replaceOne({ _id: 1 }, { a: 1, b: { x: 1, y: 0 }, c: 0 });
  await ann.updateOne({ _id: 2 }, { $unset: { c: 1 } });
  await set((await t.physical(work)).collection('docs'), 3, { c: 1 });
  await bob.deleteOne({ _id: 4 });
  await bob.updateOne({ _id: 5 }, { $unset: { 'b.y': 1 } });
  await ann.insertOne({ _id: 6, a: 1, b: { x: 1 } });
  await set(bob, 6, { 'b.y': 1 });
  await set(as('ours', main), 1, { c: 1 });
  await t.merge(work);
  await t.run('branch.delete', { alias: work });
  const last = await t.fork(middle);
  const plan = await t.preview(last, main);
  for (const alias of [last, middle]) await t.run('branch.delete', { alias });
  await t.gc(main, { retention: '1h' });
  await t.apply(plan);

  const entries = await mergedOn(main, plan);
  expect(appsById(entries)).toEqual({ 1: null, 2: 'ann', 3: null, 4: 'bob', 5: 'bob', 6: null });
  expect(entries.filter(({ command }) => command !== null).map(({ id }) => id)).toEqual([4, 5]);
  const check = async () => {
    expect(await blamed(t, main, 1)).toEqual({ _id: 'shop', a: 'ann', 'b.x': 'bob', 'b.y': 'shop', c: 'ours' });
    expect(await blamed(t, main, 3)).toMatchObject({ a: 'ann', c: null });
    expect(await blamed(t, main, 6)).toEqual({ _id: 'ann', a: 'ann', 'b.x': 'ann', 'b.y': 'bob' });
    const { fields } = await t.run('blame', { ref: main, collection: 'docs', id: 1 });
    expect(fields.map(({ merge }) => merge)).toEqual([null, plan.plan, plan.plan, null, null]);
  };
  await check();
  await t.gc(main);
  await check();
  const left = 'SELECT 1 FROM signatures UNION ALL SELECT 1 FROM branches WHERE deleted = 1';
  expect(t.parts.journal.all(left)).toEqual([]);
});

test("a second merge names only what it brings, also once GC has taken the source's entries", async () => {
  const [main, work] = await forked([{ _id: 1, a: 0, b: 0, c: 0 }]);
  await set(as('ann', work), 1, { a: 1 });
  await t.merge(work);
  await as('bob', work).updateOne({ _id: 1 }, { $set: { b: 1 }, $unset: { c: 1 } });
  const [{ id, name, time }] = await listed(t, 'commands', { ref: work, app: 'bob' });
  await t.gc(main);
  expect(appsById(await mergedOn(main, await t.merge(work)))).toEqual({ 1: 'bob' });
  expect(await listed(t, 'commands', { ref: main, app: 'bob' })).toMatchObject([{ id, name, time, shape: null }]);
  expect(await blamed(t, main, 1)).toEqual({ _id: 'shop', a: 'ann', b: 'bob' });
});

test.each([
  ['the only command', []],
  ['one of several', [2]],
])('what the source kept in a conflict is not the work of %s', async (_what, others) => {
  const [main, work] = await forked([1, 2].map((_id) => ({ _id, a: 0, b: 0 })));
  await set(as('ann', work), 1, { a: 1 });
  for (const id of others) await set(as('bob', work), id, { a: 1 });
  await as('ours', main).deleteOne({ _id: 1 });
  await t.apply(await t.preview(main, work), { strategy: 'ours' });
  await t.merge(work);
  expect(await blamed(t, main, 1)).toEqual({ _id: null, a: 'ann', b: null });
});

test('documents with one author each are signed beside those with several, merge after merge', async () => {
  const [main, work] = await forked([1, 2, 3].map((_id) => ({ _id, a: 0, b: 0 })));
  await as('ann', work).replaceOne({ _id: 1 }, { a: 1, b: 0 });
  await as('bob', work).replaceOne({ _id: 2 }, { a: 1, b: 0 });
  await as('ann', work).replaceOne({ _id: 3 }, { a: 1, b: 0 });
  await as('bob', work).replaceOne({ _id: 3 }, { a: 1, b: 1 });
  expect(appsById(await mergedOn(main, await t.merge(work)))).toEqual({ 1: 'ann', 2: 'bob', 3: null });
  await as('bob', work).replaceOne({ _id: 1 }, { a: 1, b: 1 });
  await as('cy', work).deleteOne({ _id: 2 });
  expect(appsById(await mergedOn(main, await t.merge(work)))).toEqual({ 1: 'bob', 2: 'cy' });
  for (const id of [1, 3]) expect(await blamed(t, main, id)).toEqual({ _id: 'shop', a: 'ann', b: 'bob' });
});

test("a reviewer's value is nobody's, and a sum is the source's", async () => {
  const [main, work] = await forked([1, 2, 3].map((_id) => ({ _id, a: 0, b: 0 })));
  await as('ann', work).updateMany({}, { $set: { a: 1, b: 1 } });
  await as('ours', main).updateMany({}, { $set: { a: 2 } });
  const plan = await t.preview(work);
  await t.resolve(plan, { set: [{ conflict: 1, value: 9 }], theirs: [2], ours: [3] });
  await t.apply(plan);
  expect(appsById(await mergedOn(main, plan))).toEqual({ 1: null, 2: 'ann', 3: 'ann' });
  const all = await Promise.all([1, 2, 3].map((id) => blamed(t, main, id)));
  expect(all.map(({ a, b }) => [a, b])).toEqual([
    [null, 'ann'],
    ['ann', 'ann'],
    ['ours', 'ann'],
  ]);

  await as('bob', work).updateOne({ _id: 2 }, { $inc: { b: 1 } });
  await as('ours', main).updateOne({ _id: 2 }, { $inc: { b: 5 } });
  await t.apply(await t.run('merge.preview', { alias: work, numbers: 'add' }));
  expect(await blamed(t, main, 2)).toMatchObject({ b: 'bob' });
});

test("what a reset of the source takes back is not its later writer's", async () => {
  const [main, work] = await forked(numbered(2));
  const start = await t.head(work);
  await set(as('ann', work), 0, { n: 7 });
  await t.merge(work);
  await t.run('reset', { alias: work, to: String(start) });
  await set(as('bob', work), 1, { n: 8 });
  const entries = await mergedOn(main, await t.merge(work));
  expect(entries.filter(({ app }) => app !== null).map(({ id, app }) => [id, app])).toEqual([[1, 'bob']]);
});

test('a source without authors still names the merge', async () => {
  const [main, work] = await forked(numbered(2));
  await (await t.physical(work)).collection('docs').updateMany({}, { $set: { v: 1 } });
  expect(appsById(await mergedOn(main, await t.merge(work)))).toEqual({ 0: null, 1: null });
});

test('an entry names its merge from the start, while its author is still to come', async () => {
  const [main, work] = await forked(numbered(2));
  await as('ann', work).updateMany({}, { $set: { v: 1 } });
  const plan = await t.preview(work);
  let early;
  t.on('merge signing', async () => {
    const { fields } = await t.run('blame', { ref: main, collection: 'docs', id: 1 });
    early = { apps: appsById(await mergedOn(main, plan)), merges: fields.map(({ merge }) => merge) };
  });
  await t.apply(plan);
  expect(early).toEqual({ apps: { 0: null, 1: null }, merges: [null, null, plan.plan] });
  expect(appsById(await mergedOn(main, plan))).toEqual({ 0: 'ann', 1: 'ann' });
});

async function large() {
  const main = await t.project();
  await seedLarge(appOn(t.uri, 'shop').db(main));
  const work = await t.fork(main);
  await changeAll(as('ann', work));
  return [main, work];
}

async function checkLarge(main, plan) {
  const entries = await mergedOn(main, plan);
  expect(new Set(entries.map(({ id }) => id)).size).toBe(COUNT);
  expect(new Set(entries.map(({ app }) => app))).toEqual(new Set(['ann']));
  // This one was taken out and put back, to swap a unique value.
  expect(await blamed(t, main, 0)).toMatchObject({ _id: 'shop', n: 'ann', merged: 'ann' });
}

test('a write past the proxy in the middle of a gated merge has no author', async () => {
  const [main, work] = await large();
  const past = (await t.physical(main)).collection('docs');
  // The second batch has been written by then.
  t.on('change batch', () => t.on('change batch', () => set(past, 15, { past: true })));
  const plan = await t.merge(work);
  await checkLarge(main, plan);
  const { fields } = await t.run('blame', { ref: main, collection: 'docs', id: 15 });
  expect(fields.at(-1)).toMatchObject({ path: ['past'], app: null, merge: null });
});

test("an online merge's batches keep their authors beside the application's writes", async () => {
  const [main, work] = await forked(numbered(300));
  await as('ann', work).updateMany({}, { $set: { a: 1 } });
  await as('bob', work).updateMany({ _id: { $gte: 100 } }, { $set: { b: 1 } });
  const plan = await t.preview(work);
  t.on('online batch', () => set(as('web', main), 299, { visits: 1 }));
  await t.apply(plan, { online: true });
  const entries = await mergedOn(main, plan);
  expect(entries).toHaveLength(300);
  expect(new Set(entries.map(({ transaction }) => transaction)).size).toBeGreaterThan(1);
  expect((await t.run('log', { ref: main, limit: 1 })).entries).toMatchObject([{ op: 'merge', merge: plan.plan }]);
  expect(await blamed(t, main, 299)).toMatchObject({ _id: 'shop', a: 'ann', b: 'bob', visits: 'web' });
  expect(await listed(t, 'commands', { ref: main, app: 'ann' })).toMatchObject([{ entries: 100, unsure: 200 }]);
});

test('a pick names its own writes, and the rest theirs', async () => {
  const [main, work] = await forked(numbered(1));
  const ends = [];
  for (const app of ['ann', 'bob', 'cy']) {
    await set(as(app, work), 0, { [app]: 1 });
    ends.push(String(await t.head(work)));
  }
  const pick = await t.apply(await t.run('merge.preview', { alias: work, from: ends[0], to: ends[1] }));
  expect(appsById(await mergedOn(main, pick))).toEqual({ 0: 'bob' });
  await t.merge(work);
  expect(await blamed(t, main, 0)).toMatchObject({ ann: 'ann', bob: 'bob', cy: 'cy' });
});

test.for(['change committed', 'merge signing'])('after a crash at "%s" the authors still come', async (step) => {
  const [main, work] = await large();
  const plan = await t.preview(work);
  await crash(t, step, ['merge.apply', { plan: plan.plan }], { preload });
  const apps = async () => new Set((await mergedOn(main, plan)).map(({ app }) => app));
  await expect.poll(apps, { timeout: 30_000 }).toEqual(new Set(['ann']));
  await checkLarge(main, plan);
});
