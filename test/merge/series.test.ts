import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { useTilde } from './branching.ts';

const t = useTilde();
const reading = (v, sensor: unknown = 'a') => ({ _id: v, at: new Date(1.7e12 + v * 100), sensor, v });
const measure = (alias, values, sensor = undefined) => t.docs(alias).insertMany(values.map((v) => reading(v, sensor)));
const valuesIn = async (alias, filter = {}) =>
  (await t.docs(alias).find(filter).toArray()).map(({ v }) => v).sort((a, b) => a - b);
const relabel = (alias, from, to) => t.docs(alias).updateMany({ sensor: from }, { $set: { sensor: to } });
const range = (from, count) => Array.from({ length: count }, (_, n) => from + n);

const seriesWith = (values, timeseries: object = { metaField: 'sensor' }) =>
  t.forked(async (db) => {
    await db.createCollection('docs', { timeseries: { timeField: 'at', ...timeseries } });
    await db.collection('docs').insertMany(values.map((v) => reading(v)));
  });

/** Appends as MongoDB does when it reopens a bucket, which it does only at times, and never before 6.3. */
async function appendInPlace(alias, before, added) {
  const db = await t.physical(alias);
  const [scratch, buckets] = [t.direct.db(`${db.databaseName}x`), db.collection('system.buckets.docs')];
  await scratch.createCollection('docs', { timeseries: { timeField: 'at', metaField: 'sensor' } });
  await scratch.collection('docs').insertMany([...before, ...added].map((v) => reading(v)));
  const { _id, ...packed } = (await scratch.collection('system.buckets.docs').findOne()) ?? {};
  await scratch.dropDatabase();
  expect(await buckets.replaceOne({ 'control.min.v': before[0] }, packed)).toMatchObject({ modifiedCount: 1 });
}

/** Before 7.0, MongoDB deletes only by the meta field. */
const deletesMeasurements = async () => (await t.direct.db().admin().serverInfo()).versionArray[0] >= 7;

test.for(['ours', 'theirs'])('both sides add to one bucket, with strategy %s', async (strategy) => {
  const [main, fix] = await seriesWith([0]);
  await measure(main, [1, 5]);
  await appendInPlace(fix, [0], [2, 2, 5]);
  const plan = await t.preview(fix);
  expect(plan.items).toEqual([]);
  // The bucket that MongoDB holds open is not in the plan.
  await measure(main, [6]);
  const { operation } = await t.apply(plan, { strategy });
  expect(await valuesIn(main)).toEqual([0, 1, 2, 2, 5, 5, 6]);
  await t.run('op.undo', { id: operation });
  expect(await valuesIn(main)).toEqual([0, 1, 5, 6]);

  await t.merge(fix);
  await measure(fix, [7]);
  await measure(main, [8]);
  for (const [from, into] of [
    [fix, main],
    [fix, main],
    [main, fix],
    [fix, main],
  ])
    await t.merge(from, into);
  for (const alias of [main, fix]) expect(await valuesIn(alias)).toEqual([0, 1, 2, 2, 5, 5, 6, 7, 8]);
  await t.converges(main);
});

test('a delete and an update reach measurements that an earlier merge put into another bucket', async () => {
  const [main, fix] = await seriesWith([0]);
  await measure(main, [1]);
  await appendInPlace(fix, [0], [2]);
  await t.merge(fix);
  const moved = { z: 1, a: 2 };
  await relabel(fix, 'a', moved);
  await t.merge(fix);
  expect([await valuesIn(main, { sensor: 'a' }), await valuesIn(main, { 'sensor.z': 1 })]).toEqual([[1], [0, 2]]);
  // MongoDB had the first bucket open, and must not write it back.
  await measure(main, [3]);
  await t.docs(fix).deleteMany({ 'sensor.z': 1 });
  await t.merge(fix);
  expect(await valuesIn(main)).toEqual([1, 3]);
  await t.converges(main);
});

test('the same update on both sides is made once, and two different ones conflict', async () => {
  const [main, fix] = await seriesWith([0, 1]);
  const other = await t.fork(main);
  await measure(main, [2]);
  await Promise.all([relabel(main, 'a', 'b'), relabel(fix, 'a', 'b'), relabel(other, 'a', 'c')]);
  await t.merge(fix);
  expect(await valuesIn(main)).toEqual([0, 1, 2]);
  const plan = await t.preview(other);
  expect(plan.items).toMatchObject([{ kind: 'field', path: ['meta'], ours: 'b', theirs: 'c' }]);
  await t.apply(plan, { strategy: 'theirs' });
  expect([await valuesIn(main), await valuesIn(main, { sensor: 'c' })]).toEqual([
    [0, 1, 2],
    [0, 1, 2],
  ]);
});

test('a bucket that ours filled and compressed, in a series with no meta field', async () => {
  const [main, fix] = await seriesWith(range(0, 600), {});
  await measure(main, range(600, 500));
  await measure(fix, [2000, 1999]);
  if (await deletesMeasurements()) await t.docs(fix).deleteMany({ v: { $lt: 100 } });
  const theirs = await valuesIn(fix);
  await t.merge(fix);
  expect(await valuesIn(main)).toEqual([...theirs.slice(0, -2), ...range(600, 500), 1999, 2000]);
  expect(await t.docs(main).findOne({ v: 300 })).toEqual(reading(300));
  expect(await (await t.physical(main)).command({ validate: 'system.buckets.docs' })).toMatchObject({
    valid: true,
    warnings: [],
  });
});

test.for(['ours', 'theirs'])('%s made the buckets coarser', async (side) => {
  const [main, fix] = await seriesWith([0]);
  await Promise.all([measure(main, [1]), measure(fix, [2])]);
  await t.db(side === 'ours' ? main : fix).command({ collMod: 'docs', timeseries: { granularity: 'hours' } });
  const from = (await t.head(main)) + 1;
  const { head } = await t.merge(fix);
  expect(await valuesIn(main)).toEqual([0, 1, 2]);
  expect((await t.docs(main).options()).timeseries.granularity).toBe('hours');
  await measure(main, [3], 'b');
  await t.run('undo', { alias: main, from, to: head });
  expect(await valuesIn(main)).toEqual([0, 1, 3]);
});

test('an undo takes only its own measurements out of a shared bucket, and puts deleted ones back once', async () => {
  const [main] = await seriesWith([0]);
  const undoOf = async (write) => {
    const from = (await t.head(main)) + 1;
    await write();
    const to = await t.head(main);
    return async () => expect(await t.run('undo', { alias: main, from, to })).toMatchObject({ skipped: 0 });
  };
  const undoInsert = await undoOf(() => measure(main, [1, 2]));
  await measure(main, [2, 3]);
  await undoInsert();
  expect(await valuesIn(main)).toEqual([0, 2, 3]);
  const undoDelete = await undoOf(() => t.docs(main).deleteMany({ sensor: 'a' }));
  await undoDelete();
  await measure(main, [4]);
  await undoDelete();
  expect(await valuesIn(main)).toEqual([0, 2, 3, 4]);
  await t.converges(main);
});

test('a fork that began empty adds its measurements, and takes none away', async () => {
  const [main] = await seriesWith([0]);
  const blank = await t.fork(main, undefined, { empty: true });
  await measure(blank, [1]);
  await measure(main, [2], 'b');
  // Each takes what the other had, so that there are two merge bases.
  for (const plan of [await t.preview(blank), await t.preview(main, blank)]) await t.apply(plan);
  await appendInPlace(main, [0], [3]);
  await t.merge(main, blank);
  await measure(blank, [4]);
  await t.merge(blank);
  expect(await valuesIn(main)).toEqual([0, 1, 2, 3, 4]);
});

test('an undo skips a measurement that was updated again, and says so', async () => {
  const [main] = await seriesWith([0]);
  const from = (await t.head(main)) + 1;
  await relabel(main, 'a', 'b');
  const to = await t.head(main);
  await relabel(main, 'b', 'c');
  expect(await t.run('undo', { alias: main, from, to })).toMatchObject({ reverted: 0, skipped: 1 });
  expect(await t.docs(main).find().toArray()).toEqual([reading(0, 'c')]);
});

test('random writes and merges in both directions keep what nobody deleted, once', async () => {
  const byValue = await deletesMeasurements();
  const step = fc.tuple(fc.constantFrom('add', 'add', 'add', 'delete', 'merge', 'cross'), fc.nat(1), fc.nat(99));
  const play = async (steps) => {
    const aliases = await seriesWith([0, 1, 2]);
    // What each branch has seen added and deleted.
    const sides = aliases.map(() => ({ added: [0, 1, 2], deleted: [] }));
    const expected = ({ added, deleted }) =>
      [...new Set<number>(added)].filter((v) => !deleted.includes(v)).sort((a, b) => a - b);
    for (const [at, [action, index, pick]] of steps.entries()) {
      const [alias, side, other] = [aliases[index], sides[index], sides[1 - index]];
      if (action === 'add') {
        await measure(alias, [10 + at], pick % 4 ? 'a' : 'b');
        side.added.push(10 + at);
      } else if (action === 'delete') {
        const filter = byValue ? { v: expected(side)[pick % expected(side).length] ?? -1 } : { sensor: 'b' };
        side.deleted.push(...(await valuesIn(alias, filter)));
        await t.docs(alias).deleteMany(filter);
      } else {
        const plans = [await t.preview(aliases[1 - index], alias)];
        if (action === 'cross') plans.push(await t.preview(alias, aliases[1 - index]));
        for (const plan of plans) await t.apply(plan);
        for (const part of ['added', 'deleted']) side[part].push(...other[part]);
        if (action === 'cross') Object.assign(other, structuredClone(side));
      }
      expect(await Promise.all(aliases.map((each) => valuesIn(each)))).toEqual(sides.map(expected));
    }
  };
  const histories = fc.array(step, { minLength: 14, maxLength: 14 });
  await fc.assert(fc.asyncProperty(histories, play), {
    seed: 7,
    numRuns: 3,
    endOnFailure: true,
  });
});
