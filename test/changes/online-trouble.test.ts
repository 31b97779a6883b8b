// An online change beside an election, a stop and a lost oplog. Each adds or subtracts, so a batch that is repeated shows.
import { once } from 'node:events';
import { afterAll, expect, test } from 'vitest';
import { refusal, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';
import { crash } from '../support/crashing.ts';
import { startMongod } from '../support/mongod.ts';

let mongod;
afterAll(() => mongod.stop());
const t = useTilde(async () => ({ upstream: (mongod = await startMongod()).uri }));
const COUNT = 200;
const online = true;
const admin = (command) => mongod.client.db('admin').command(command);
const stepDown = () => admin({ replSetStepDown: 1, secondaryCatchUpPeriodSecs: 0, force: true });
const fail = (command, data) =>
  admin({
    configureFailPoint: 'failCommand',
    mode: { times: 1 },
    data: { failCommands: [command], appName: 'tilde', ...data },
  });
const ended = (name) => expect.poll(async () => (await t.latest(name)).outcome, { timeout: 30_000 });
const counts = async (docs) => {
  const groups = await docs.aggregate([{ $sortByCount: '$count' }]).toArray();
  return Object.fromEntries(groups.map(({ _id, count }) => [_id, count]));
};

async function adopted() {
  const [main, db] = await t.adopted(numbered(COUNT, () => ({ count: 10 })));
  return { main, docs: db.collection('docs') };
}

async function planned() {
  const { main, docs } = await adopted();
  const fix = await t.fork(main);
  await t.docs(fix).updateMany({}, { $inc: { count: 5 } });
  await t.docs(fix).createIndex({ count: 1 });
  return { main, docs, plan: await t.run('merge.preview', { alias: fix, numbers: 'add' }) };
}

/** The input of an undo of one bad increment. */
async function bad(main, by) {
  const from = (await t.head(main)) + 1;
  await t.docs(main).updateMany({}, { $inc: { count: by } });
  return { alias: main, from, to: await t.head(main), numbers: 'add' };
}

/** Dies with its second batch in doubt, and finds the oplog lost at the next start. */
async function intoGap(name, input) {
  const meanwhile = async () => void t.on('listening', () => fail('aggregate', { errorCode: 286 }));
  await crash(t, 'change recorded', [name, { ...input, online }], { nth: 2, meanwhile, upstream: mongod.uri });
  await ended(name).toBe('failed');
}

test.for([
  ['change written', stepDown],
  ['change committed', stepDown],
  ['online written', () => fail('createIndexes', { errorCode: 11602 })],
])('it goes on through an election at "%s"', async ([step, elect]) => {
  const { main, docs, plan } = await planned();
  t.on(step, elect);
  await t.apply(plan, { online });
  expect([await counts(docs), await docs.indexExists('count_1')]).toEqual([{ 15: COUNT }, true]);
  await t.converges(main);
});

test('after a stop of the server it goes on by itself', async () => {
  const { main, docs, plan } = await planned();
  const { promise: reached, resolve } = Promise.withResolvers<void>();
  const { signal } = t.parts.jobs;
  t.on('change committed', async () => {
    resolve();
    await once(signal, 'abort');
  });
  const applying = t.apply(plan, { online }).catch(() => {});
  await reached;
  await t.restart(() => applying);
  await ended('merge.apply').toBe('succeeded');
  expect(await counts(docs)).toEqual({ 15: COUNT });
  await t.converges(main);
});

test('where a gap hides its last batch it stops for good, and nothing adds its part again', async () => {
  const { main, docs, plan } = await planned();
  await intoGap('merge.apply', { plan: plan.plan });
  await refusal(t.apply(plan), 'STALE');
  expect(await counts(docs)).toEqual({ 15: 64, 10: COUNT - 64 });
  await t.converges(main);
});

test('nor does anything subtract the part of such an undo again', async () => {
  const { main, docs } = await adopted();
  const undo = await bad(main, 100);
  await intoGap('undo', undo);
  await refusal(t.run('undo', undo), 'CONFLICT', /unknown part/);
  await t.run('undo', { ...undo, numbers: undefined, byField: true });
  expect(await counts(docs)).toEqual({ 10: COUNT });
});

test('an undo that was stopped is run again, whatever has been added to its numbers meanwhile', async () => {
  const { main, docs } = await adopted();
  const undo = await bad(main, 100.3);
  // Doubles that are summed in another order differ in their last digit.
  const add = (count) =>
    t.direct.withSession((session) =>
      session.withTransaction(() => docs.updateMany({}, { $inc: { count } }, { session })),
    );
  await add(0.7);
  t.on('change planned', () => add(0.1).then(() => add(1000.2)));
  await t.interrupted('undo', undo);
  await t.run('undo', { ...undo, online });
  for (const count of Object.keys(await counts(docs))) expect(Number(count)).toBeCloseTo(1011);
});

test('of two equal increments, each undo takes back its own', async () => {
  const { main, docs } = await adopted();
  for (const undo of [await bad(main, 100), await bad(main, 100)]) await t.run('undo', undo);
  expect(await counts(docs)).toEqual({ 10: COUNT });
});

test('an undo skips a number of which an earlier one has taken back a share', async () => {
  const { main, docs } = await adopted();
  const [first, second] = [await bad(main, 100), await bad(main, 7)];
  await t.run('undo', first);
  expect(await t.run('undo', { ...first, to: second.to })).toMatchObject({ reverted: 0, skipped: COUNT });
  await t.run('undo', second);
  expect(await counts(docs)).toEqual({ 10: COUNT });
});

test('an op undo that was given up is not repeated while its part stands', async () => {
  const { docs, plan } = await planned();
  const { operation: id } = await t.apply(plan);
  const part = await t.interrupted('op.undo', { id });
  await t.run('op.abandon', { id: part });
  await refusal(t.run('op.undo', { id }), 'CONFLICT', /subtracted again/);
  await t.run('op.undo', { id: part });
  await t.run('op.undo', { id });
  expect(await counts(docs)).toEqual({ 10: COUNT });
});
