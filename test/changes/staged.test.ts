// Other collections' writes while a gated change runs, is appended, or is rolled back.
import { expect, test } from 'vitest';
import { refusal, set, useTilde } from '../merge/branching.ts';
import { COUNT } from './large.ts';
import { atTime, breakRollbacks, increment, moment, planned, shapeOf, stateAt } from './staging.ts';

const t = useTilde(async () => ({ barrier: true }));
const fail = () => Promise.reject(new Error('It failed here.'));
const inTransaction = (client, work) => client.withSession((session) => session.withTransaction(work));
const lastApply = async () => (await t.latest('merge.apply')).id;

test('they are published while it runs, and it follows them as one transaction', async () => {
  const { main, other, start, apply, entries } = await planned(t);
  let [fork, before, during] = ['', 0, 0];
  t.on('change batch', async () => {
    before = await moment();
    await increment(other);
    await t.db(main).collection('new').createIndex({ n: 1 });
    during = await moment();
    expect(await t.head(main)).toBeGreaterThan(start);
    await t.run('pin.create', { ref: main, name: 'during' });
    fork = await t.fork(main);
  });
  const { operation } = await apply();
  const log = await entries();
  expect(shapeOf(log)).toEqual(['other', 'new', 'new', 'docs']);
  expect(log[0].command).not.toBeNull();
  expect(await stateAt(t, atTime(main, before))).toEqual([0, 0]);
  for (const ref of [fork, `${main}:during`, atTime(main, during)]) expect(await stateAt(t, ref), ref).toEqual([0, 1]);
  expect(await stateAt(t, atTime(main, await moment()))).toEqual([COUNT, 1]);
  await refusal(stateAt(t, `${main}:${log.at(-2).lsn}`), 'POSITION_INVALID');
  await t.converges(main);
  const undone = await t.run('op.undo', { id: operation });
  expect(JSON.stringify(undone)).toContain(`LSNs ${log[2].lsn + 1} to ${log.at(-1).lsn}`);
  expect(await stateAt(t, main)).toEqual([0, 1]);
});

test('while it is appended they are acknowledged at once, and a reader waits for them', async () => {
  const { main, other, apply, entries } = await planned(t);
  let reading: Promise<unknown>;
  let between = 0;
  t.on('change appended', async () => {
    await increment(other);
    between = await moment();
    await inTransaction(t.client, async (session) => {
      await increment(other, { session });
      await increment(other, { session });
    });
    reading = stateAt(t, main);
    await t.parts.capture.barrier();
  });
  await apply();
  expect(await reading).toEqual([COUNT, 3]);
  const log = await entries();
  expect(shapeOf(log)).toEqual(['docs', 'other', 'other']);
  expect(log.slice(-3).map(({ command }) => command)).not.toContain(null);
  expect(await stateAt(t, atTime(main, between))).toEqual([COUNT, 1]);
  await t.converges(main);
});

test('a rollback keeps them, each with a position and a time of its own', async () => {
  const { main, other, apply, entries } = await planned(t);
  let between = 0;
  t.on('change batch', () => increment(other));
  t.on('change indexed', fail);
  t.on('rolling back', async () => {
    await increment(other);
    between = await moment();
    await increment(other);
  });
  await expect(apply()).rejects.toThrow('It failed here');
  expect(shapeOf(await entries())).toEqual(['other', 'docs', 'other', 'other']);
  expect(await stateAt(t, atTime(main, between))).toEqual([0, 2]);
  expect(await stateAt(t, main)).toEqual([0, 3]);
  await t.converges(main);
});

test('giving up a withheld change keeps those that wait behind it', async () => {
  const { main, other, apply } = await planned(t);
  t.on('change indexed', fail);
  let mend;
  t.on('rolling back', async () => {
    await increment(other);
    mend = breakRollbacks(t);
    throw new Error('No way back');
  });
  await refusal(apply(), 'CONFLICT', /rolled back yet/);
  expect((await t.run('verify', { alias: main })).problems).toEqual([]);
  expect(await t.run('op.abandon', { id: await lastApply() })).toMatchObject({ rebuilt: true });
  mend();
  expect(await stateAt(t, main)).toEqual([0, 1]);
  expect(await other.findOne()).toEqual({ _id: 0, n: 1 });
  await t.converges(main);
});

test.for([
  ['change batch', ['other', 'docs']],
  ['change batch', ['docs', 'other']],
  ['change appended', ['other', 'docs']],
])('at "%s", a transaction past the proxy on %s goes inside, with all that follows', async ([step, names]) => {
  const { main, fix, physical, other, apply, entries } = await planned(t, { adopt: true });
  let [before, after] = [0, 0];
  t.on(step, async () => {
    before = await moment();
    await increment(other);
    await inTransaction(t.direct, async (session) => {
      for (const name of names) await increment(physical.collection(name), { session });
    });
    after = await moment();
    await increment(other);
  });
  await apply();
  const log = await entries();
  expect(shapeOf(log)).toEqual(step === 'change batch' ? ['other', 'docs,other'] : ['docs,other']);
  const actors = Object.groupBy(log, ({ actor }) => actor);
  expect([actors.main.length, actors[fix.split('~')[1]].length]).toEqual([4, COUNT + 1]);
  expect(await stateAt(t, atTime(main, before))).toEqual([0, 0]);
  await refusal(stateAt(t, atTime(main, after)), 'POSITION_INVALID', /halfway through a change/);
  expect(await stateAt(t, main)).toEqual([COUNT, 3]);
  await t.converges(main);
});

test('a copy is not given up while its withheld change holds one of them', async () => {
  const { main, physical, other, apply } = await planned(t);
  t.on('change indexed', async () => {
    await set(physical.collection('docs'), 1, { direct: true });
    await increment(other);
    await fail();
  });
  const mend = breakRollbacks(t);
  await refusal(apply(), 'CONFLICT', /rolled back yet/);
  expect(await t.run('op.abandon', { id: await lastApply() })).toMatchObject({ rebuilt: false });
  mend();
  expect(await stateAt(t, main)).toEqual([COUNT, 1]);
  await t.converges(main);
});

test('a TTL that deletes from a changing collection does not hold them up', async () => {
  const { main, physical, other, apply, entries } = await planned(t);
  t.on('change batch', async () => {
    // This is all that the stream shows of an expiry.
    await physical.collection('docs').deleteOne({ _id: 0 });
    await increment(other);
    expect(await stateAt(t, main)).toEqual([0, 1]);
  });
  await apply();
  expect(shapeOf(await entries())).toEqual(['other', 'docs']);
  expect(await stateAt(t, main)).toEqual([COUNT - 1, 1]);
  await t.converges(main);
});
