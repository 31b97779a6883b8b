// Changes with --online. Batches begin at 64 documents and at most double, so `COUNT` takes three or more.
import { expect, onTestFinished, test } from 'vitest';
import { refusal, set, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';
import { crash } from '../support/crashing.ts';
import { viewOf } from '../support/views.ts';

const t = useTilde();
const COUNT = 300;
const LAST = COUNT - 1;
const online = true;
const seed = () => numbered(COUNT, () => ({ v: 'old', count: 10 }));
const stateOf = async ({ plan }) => (await t.run('merge.show', { plan })).state;
const tally = async (alias, field) =>
  Object.fromEntries(
    Object.entries(Object.groupBy(await t.read(alias), (document: any) => document[field])).map(([value, all]) => [
      value,
      all.length,
    ]),
  );

/** A plan that sets `v` and adds 5 to `count`, so that a batch which is applied twice shows. */
async function planned(more = async (_db) => {}, start: any = seed()) {
  const [main, db] = await t.adopted(start);
  const fix = await t.fork(main);
  await t.docs(fix).updateMany({}, { $set: { v: 'new' }, $inc: { count: 5 } });
  await more(t.db(fix));
  const plan = await t.run('merge.preview', { alias: fix, numbers: 'add' });
  return { main, fix, plan, db, docs: db.collection('docs') };
}

test('each batch is a position, writers pass between them, and the merge is recorded at the end', async () => {
  const { main, fix, plan, docs } = await planned();
  t.on('online batch', async () => {
    expect(await tally(await t.fork(main), 'v')).toEqual({ new: 64, old: COUNT - 64 });
    expect(await stateOf(plan)).toBe('open');
    await t.docs(main).updateMany({}, { $inc: { count: 1 } });
    await set(docs, LAST, { v: 'new' });
  });
  const { operation } = await t.apply(plan, { online });
  expect([await tally(main, 'v'), await tally(main, 'count')]).toEqual([{ new: COUNT }, { 16: COUNT }]);
  expect((await t.run('diff', { ref: fix })).changes).toEqual([]);
  await t.run('op.undo', { id: operation, online });
  expect([await tally(main, 'v'), await tally(main, 'count')]).toEqual([{ old: LAST, new: 1 }, { 11: COUNT }]);
  expect(await stateOf(plan)).toBe('undone');
  await t.converges(main);
});

test('a collision pauses it, a later apply goes on, and one undo takes back both', async () => {
  const { main, fix, plan, docs } = await planned((db) => db.collection('added').insertOne({ _id: 1 }));
  const before = await t.contents(main);
  t.on('online batch', () => set(docs, LAST, { v: 'late' }));
  await refusal(t.apply(plan, { online }), 'CONFLICT', /stopped after \d+ of 301.*1 new conflict/);
  const first = (await t.latest('merge.apply')).id;
  expect(await docs.findOne({ _id: LAST })).toMatchObject({ v: 'late', count: 10 });
  await refusal(t.preview(fix), 'IN_USE');
  await refusal(t.run('merge.discard', { plan: plan.plan }), 'IN_USE');
  await t.gc(main);
  const { operation } = await t.apply(plan, { strategy: 'theirs' });
  expect([await tally(main, 'v'), await tally(main, 'count')]).toEqual([{ new: COUNT }, { 15: COUNT }]);
  await refusal(t.run('op.undo', { id: first }), 'CONFLICT', /undone as one/);
  await t.run('op.undo', { id: operation });
  await set(docs, LAST, { v: 'old' });
  expect(await t.contents(main)).toEqual(before);
});

test('op cancel stops it, op undo takes that part back, and the plan then applies from the start', async () => {
  const { main, plan } = await planned();
  let cancelling: Promise<any>;
  t.on('online batch', async () => {
    cancelling = t.run('op.cancel', { id: (await t.latest('merge.apply')).id });
    await t.latest('op.cancel');
  });
  await refusal(t.apply(plan, { online }), 'CANCELLED', /stopped after 64 of 300/);
  const { cancelled: id } = await cancelling;
  await refusal(t.run('op.cancel', { id }), 'CONFLICT', /ended already/);
  await t.run('op.undo', { id });
  expect(await tally(main, 'count')).toEqual({ 10: COUNT });
  await t.apply(plan);
  expect(await tally(main, 'count')).toEqual({ 15: COUNT });
});

test('an op undo that was cancelled goes on from where it was', async () => {
  const { main, plan } = await planned();
  const { operation: id } = await t.apply(plan);
  await t.interrupted('op.undo', { id });
  expect(await tally(main, 'count')).toEqual({ 10: 64, 15: COUNT - 64 });
  await t.run('op.undo', { id });
  expect(await tally(main, 'count')).toEqual({ 10: COUNT });
  expect(await stateOf(plan)).toBe('undone');
});

test('status and merge list show a paused merge, and a paused undo of it, for as long as each stands', async () => {
  const { main, fix, plan } = await planned();
  const shown = async (name, input) => viewOf(name, await t.run(name, input));
  const warnings = async () => [await shown('status', { alias: main }), await shown('status', {})];
  const id = await t.interrupted('merge.apply', { plan: plan.plan });
  const paused = `Operation ${id} is paused on ${main}, after 64 documents. To go on: tilde merge apply ${plan.plan}`;
  expect(await warnings()).toEqual(Array(2).fill(expect.stringContaining(paused)));
  expect((await t.run('status', { alias: fix })).paused).toEqual([]);
  expect(await shown('merge.list', { project: main.split('~')[0] })).toContain(`paused in operation ${id}`);
  const { operation } = await t.apply(plan);
  await t.interrupted('op.undo', { id: operation });
  expect(await warnings()).toEqual(Array(2).fill(expect.stringContaining(`To go on: tilde op undo ${operation}`)));
  await t.run('op.undo', { id: operation });
  expect((await t.run('status', { alias: main })).paused).toEqual([]);
});

test('a paused merge starts afresh after a reset', async () => {
  const [main, fix] = await t.forked(seed());
  await t.docs(fix).updateMany({}, { $inc: { count: 5 } });
  const [plan, start] = [await t.preview(fix), await t.head(main)];
  await t.interrupted('merge.apply', { plan: plan.plan });
  await t.run('reset', { alias: main, to: String(start) });
  await t.apply(plan);
  expect(await tally(main, 'count')).toEqual({ 15: COUNT });
});

test('nothing else takes back a part of a paused merge, until it is given up', async () => {
  const { main, fix, plan } = await planned();
  const start = await t.head(main);
  const id = await t.interrupted('merge.apply', { plan: plan.plan });
  await refusal(t.run('reset', { alias: main, to: String(start) }), 'IN_USE', /paused/);
  await refusal(t.run('undo', { alias: main, from: start + 1 }), 'IN_USE', /paused/);
  await t.run('op.abandon', { id });
  expect([await stateOf(plan), await tally(main, 'count')]).toEqual(['stale', { 15: 64, 10: COUNT - 64 }]);
  expect((await t.preview(fix)).conflicts).toBe(64);
  const adding = () => t.run('merge.preview', { alias: fix, numbers: 'add' }).then(t.apply);
  await refusal(adding(), 'CONFLICT', /would add that part again/);
  await t.run('op.undo', { id });
  await adding();
  expect(await tally(main, 'count')).toEqual({ 15: COUNT });
});

test.each([
  ['change written', 2],
  ['change committed', 2],
  ['online written', 1],
])('after a crash at "%s" it goes on by itself, and applies no batch twice', async (step, nth) => {
  const { main, plan, docs } = await planned((db) => db.collection('docs').createIndex({ v: 1 }));
  const meanwhile = () => docs.updateMany({ _id: LAST }, { $inc: { count: 1 } });
  await crash(t, step, ['merge.apply', { plan: plan.plan, online }], { nth, meanwhile });
  await expect.poll(async () => (await t.latest('merge.apply')).outcome, { timeout: 30_000 }).toBe('succeeded');
  expect([await stateOf(plan), await tally(main, 'count')]).toEqual(['applied', { 15: LAST, 16: 1 }]);
  expect(await docs.indexExists('v_1')).toBe(true);
  await t.run('op.undo', { id: (await t.latest('merge.apply')).id });
  expect(await tally(main, 'count')).toEqual({ 10: LAST, 11: 1 });
  await t.converges(main);
});

test('collections, indexes and views come, go and are renamed, and op undo brings all back', async () => {
  const { main, fix, plan } = await planned(
    async (db) => {
      await db.collection('docs').dropIndex('count_1');
      await db.collection('docs').createIndex({ n: 1 }, { unique: true });
      await db.collection('docs').rename('moved');
      await db.collection('going').drop();
      await db.collection('coming').insertMany(numbered(3));
      await db.createCollection('view', { viewOn: 'moved', pipeline: [] });
    },
    async (db) => {
      await db.collection('docs').insertMany(seed());
      await db.collection('docs').createIndex({ count: 1 });
      await db.collection('going').insertMany(numbered(3));
    },
  );
  const before = await t.contents(main);
  await t.interrupted('merge.apply', { plan: plan.plan });
  const { operation } = await t.apply(plan, { online });
  expect(await t.contents(main)).toEqual(await t.contents(fix));
  await t.run('op.undo', { id: operation, online });
  expect(await t.contents(main)).toEqual(before);
  await t.converges(main);
});

test('a collection is not dropped with a document that came meanwhile', async () => {
  const { plan, db } = await planned(
    (fix) => fix.collection('going').drop(),
    (own) => Promise.all(['docs', 'going'].map((name) => own.collection(name).insertMany(numbered(3)))),
  );
  t.on('online written', () => db.collection('going').insertOne({ _id: 'late' }));
  await refusal(t.apply(plan, { online }), 'STALE', /stands. Collection going has changed/);
  expect(await db.collection('going').find().toArray()).toEqual([{ _id: 'late' }]);
  await db.collection('going').deleteMany();
  await t.apply(plan);
  expect(await db.listCollections({ name: 'going' }).toArray()).toEqual([]);
});

test('a capped collection is refused before anything changes', async () => {
  const { main, plan } = await planned(async (db) => {
    await (await db.createCollection('log', { capped: true, size: 4096 })).insertOne({ _id: 1 });
  });
  const head = await t.head(main);
  await refusal(t.apply(plan, { online }), 'UNSUPPORTED', /log cannot be changed online/);
  expect([await t.head(main), await stateOf(plan)]).toEqual([head, 'open']);
});

const withUnique = async (db) => {
  await db.collection('docs').insertMany(seed());
  await db.collection('docs').createIndex({ n: 1 }, { unique: true });
};
const renumber = (to) => async (db) => {
  await db.collection('docs').updateMany({}, { $inc: { n: -1000 } });
  await db.collection('docs').updateMany({}, [{ $set: { n: to } }]);
};

test.each([
  ['shifted', { $add: ['$_id', 1] }],
  ['reversed', { $subtract: [LAST, '$_id'] }],
])('unique values are %s across batches', async (_how, to) => {
  const { main, fix, plan } = await planned(renumber(to), withUnique);
  await t.apply(plan, { online });
  expect(await t.read(main)).toEqual(await t.read(fix));
});

test('a unique value that a writer takes meanwhile pauses it until the value is free', async () => {
  const { main, fix, plan, docs } = await planned(renumber({ $add: ['$_id', 500] }), withUnique);
  t.on('online batch', () => docs.insertOne({ _id: 'rival', n: 600 }));
  await refusal(t.apply(plan, { online }), 'WRITE_REJECTED', /unique value that document 100 of docs/);
  expect(await docs.findOne({ _id: 100 })).toMatchObject({ v: 'old' });
  await docs.deleteOne({ _id: 'rival' });
  await t.apply(plan);
  expect(await t.read(main)).toEqual(await t.read(fix));
});

test('documents that are written without a pause do not starve it', async () => {
  const { main, plan, docs } = await planned();
  let [writes, isDone] = [0, false];
  const writers = Array.from({ length: 4 }, async () => {
    for (; !isDone && writes < 50_000; writes++) await docs.updateOne({ _id: 100 }, { $inc: { count: 1 } });
  });
  await t.apply(plan, { online }).finally(() => (isDone = true));
  await Promise.all(writers);
  expect(await docs.findOne({ _id: 100 })).toEqual({ _id: 100, n: 100, v: 'new', count: 15 + writes });
  await t.converges(main);
});

/** Has a transaction hold the first document until the try that takes it before reading it. */
async function heldUntilHot(docs, update) {
  const session = t.direct.startSession();
  onTestFinished(() => session.endSession());
  session.startTransaction();
  await docs.updateOne({ _id: 0 }, update, { session });
  // Halving takes seven tries to come down to that document.
  const afterTries = (left) =>
    t.on('change recorded', () => (left > 0 ? void afterTries(left - 1) : session.commitTransaction()));
  afterTries(7);
}

test('a document that a transaction holds is written once that has ended, with no field but its own', async () => {
  const { main, plan, docs } = await planned();
  await using stream = docs.watch([{ $match: { 'documentKey._id': 0 } }]);
  await stream.tryNext();
  await heldUntilHot(docs, { $inc: { count: 1 } });
  await t.apply(plan, { online });
  const events = [await stream.next(), await stream.next(), await stream.next()];
  expect(events.map((event) => event.fullDocument ?? event.updateDescription.updatedFields)).toEqual([
    { count: 11 },
    { v: 'new' },
    { _id: 0, n: 0, v: 'new', count: 16 },
  ]);
  await t.converges(main);
});

test('the edit that holds a document is not made where its writer has set that field', async () => {
  const { main, plan, docs } = await planned();
  await heldUntilHot(docs, { $set: { v: 'mine' } });
  await t.apply(plan, { online, strategy: 'ours' });
  expect(await docs.findOne({ _id: 0 })).toEqual({ _id: 0, n: 0, v: 'mine', count: 15 });
  await t.converges(main);
});
