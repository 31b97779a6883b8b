import { describe, expect, test } from 'vitest';
import { MAX_OUTSTANDING } from '../../src/features/merge/preview/part.ts';
import { ids, refusal, set, useTilde } from './branching.ts';

const t = useTilde();

const preview = (alias, part = {}) => t.run('merge.preview', { alias, ...part });

/** Without a strategy there must be no conflict. */
async function merge(alias, part = {}, strategy = undefined) {
  const plan = await preview(alias, part);
  if (!strategy) expect(plan.items).toEqual([]);
  return await t.apply(plan, { strategy });
}

/** Two collections with a counter each. */
const counters = async (db) => {
  for (const name of ['a', 'b']) await db.collection(name).insertOne({ _id: 1, n: 0 });
};
const add = (alias, name, n) => t.docs(alias, name).updateOne({ _id: 1 }, { $inc: { n } });
const counts = (alias) => Promise.all(['a', 'b'].map(async (name) => (await t.read(alias, name))[0].n));
const missing = async (ref) => (await t.run('diff', { ref })).collections.map(({ name }) => name);
const names = async (alias) =>
  (await t.db(alias).listCollections().toArray())
    .map(({ name }) => name)
    .filter((name) => !name.startsWith('system.'))
    .sort();
const details = async (ref) =>
  (await t.run('log', { ref })).entries.flatMap(({ op, detail }) => (op === 'merge' ? detail : []));

/** Makes some writes, and returns their range. */
async function during(alias, write) {
  const from = await t.head(alias);
  await write();
  return { from, to: await t.head(alias) };
}

describe('by collection', () => {
  test('the rest comes once, in either direction and to a later fork', async () => {
    const [main, fix] = await t.forked(counters);
    for (const name of ['a', 'b']) await add(fix, name, 1);
    const applied = await merge(fix, { collection: ['a'] });
    expect(applied.part).toEqual({ collections: ['a'], schemaOnly: false, from: null, to: null });
    expect(await details(main)).toEqual([expect.stringMatching(/by plan \d+ \(only a\)$/)]);
    expect([await counts(main), await missing(fix)]).toEqual([[1, 0], ['b']]);

    await add(main, 'a', 10);
    const later = await t.fork(main);
    await merge(fix, { into: later });
    await merge(main, { into: fix });
    await merge(fix);
    for (const alias of [main, fix, later]) expect(await counts(alias)).toEqual([11, 1]);
    expect(await missing(fix)).toEqual([]);
  });

  test('a rename, a drop, a new collection and a view each come alone, under any of their names', async () => {
    const [main, fix] = await t.forked(counters);
    await add(fix, 'a', 1);
    await t.docs(fix, 'a').rename('z');
    await t.docs(fix, 'b').drop();
    await t.docs(fix, 'new').insertOne({ _id: 1, n: 0 });
    await t.db(fix).createCollection('view', { viewOn: 'new', pipeline: [] });
    for (const [name, expected] of [
      ['a', ['b', 'z']],
      ['new', ['b', 'new', 'z']],
      ['b', ['new', 'z']],
    ]) {
      await merge(fix, { collection: [name] });
      expect(await names(main)).toEqual(expected);
    }
    expect(await missing(fix)).toEqual(['view']);
    await t.docs(main, 'b').insertOne({ _id: 'own' });
    for (const name of ['z', 'new']) await Promise.all([add(main, name, 10), add(fix, name, 100)]);
    await merge(fix, { numbers: 'add' });
    expect(await names(main)).toEqual(['b', 'new', 'view', 'z']);
    expect([await t.read(main, 'z'), await t.read(main, 'view')]).toEqual([[{ _id: 1, n: 111 }], [{ _id: 1, n: 110 }]]);
  });

  test('a fork that began empty removes nothing', async () => {
    const main = await t.seeded(counters);
    const { alias: fix } = await t.run('branch.create', { alias: main.replace('main', 'blank'), empty: true });
    for (const name of ['a', 'b']) await t.docs(fix, name).insertOne({ _id: 2 });
    await merge(fix, { collection: ['a'] });
    await t.docs(fix, 'b').insertOne({ _id: 3 });
    await merge(fix, await during(fix, () => t.docs(fix, 'b').insertOne({ _id: 4 })));
    expect(ids(await t.read(main, 'b'))).toEqual([1, 4]);
    await t.docs(main, 'a').deleteOne({ _id: 2 });
    await t.docs(main, 'b').deleteOne({ _id: 4 });
    await merge(fix);
    expect([ids(await t.read(main, 'a')), ids(await t.read(main, 'b'))]).toEqual([[1], [1, 2, 3]]);
  });
});

describe('the schema alone', () => {
  test('it brings no document, and does not come again', async () => {
    const [main, fix] = await t.forked(counters);
    await add(fix, 'a', 1);
    await t.docs(fix, 'a').createIndex({ n: 1 });
    await t.docs(fix, 'b').rename('z');
    await t.docs(fix, 'b').insertOne({ _id: 1, n: 5 });
    await merge(fix, { schemaOnly: true });
    expect([await t.read(main, 'a'), await t.read(main, 'b'), await t.read(main, 'z')]).toEqual([
      [{ _id: 1, n: 0 }],
      [],
      [{ _id: 1, n: 0 }],
    ]);
    expect((await t.run('diff', { ref: fix })).summary).toEqual({ added: 1, modified: 1, removed: 0, collections: 0 });
    await t.docs(main, 'a').dropIndex('n_1');
    await merge(fix);
    expect([await counts(main), await t.docs(main, 'a').indexExists('n_1')]).toEqual([[1, 5], false]);
  });

  test('its rules are tried on the documents that the source has mended', async () => {
    const [, fix] = await t.forked([
      { _id: 1, k: 1 },
      { _id: 2, k: 1 },
      { _id: 3, k: 'x' },
    ]);
    await t.docs(fix).deleteMany({ _id: { $gt: 1 } });
    await t.docs(fix).createIndex({ k: 1 }, { unique: true });
    await t.db(fix).command({ collMod: 'docs', validator: { k: { $type: 'number' } } });
    const { items } = await preview(fix, { schemaOnly: true });
    expect(new Set(items.map(({ kind }) => kind))).toEqual(new Set(['unique', 'validator']));
  });

  test('a collection that is dropped and made again gets all its new documents', async () => {
    const [main, fix] = await t.forked(counters);
    await t.docs(fix, 'a').drop();
    await merge(fix, { schemaOnly: true });
    await t.docs(fix, 'a').insertOne({ _id: 1, n: 0 });
    await merge(fix, { schemaOnly: true });
    await merge(fix);
    expect(await counts(main)).toEqual([0, 0]);
  });

  test('it never empties a collection to change its kind', async () => {
    const [, fix] = await t.forked(counters);
    await t.docs(fix, 'a').drop();
    await t.db(fix).createCollection('a', { capped: true, size: 4096 });
    await refusal(preview(fix, { schemaOnly: true }), 'UNSUPPORTED', /definition of a cannot come/);
  });
});

describe('a range', () => {
  test('--to alone is an ordinary merge of that position', async () => {
    const [main, fix] = await t.forked(counters);
    const { to } = await during(fix, () => add(fix, 'a', 1));
    await add(fix, 'a', 10);
    await merge(fix, { to });
    expect([await counts(main), (await t.run('diff', { ref: fix })).from]).toEqual([[1, 0], `${fix}:${to}`]);
  });

  test('a picked write that the target has changed again stays changed, also after GC', async () => {
    const [main, fix] = await t.forked([{ _id: 1 }]);
    await set(t.docs(fix), 1, { before: 1 });
    const range = await during(fix, async () => {
      await set(t.docs(fix), 1, { picked: 'fix' });
      await t.docs(fix).createIndex({ picked: 1 });
    });
    await set(t.docs(fix), 1, { after: 1 });
    await merge(fix, range);
    expect(await t.read(main)).toEqual([{ _id: 1, picked: 'fix' }]);
    await set(t.docs(main), 1, { picked: 'main' });
    await t.docs(main).dropIndex('picked_1');
    await t.gc(main);
    const { changes } = await t.run('diff', { ref: fix });
    expect(changes[0].fields.map(({ path }) => path[0]).sort()).toEqual(['after', 'before']);
    await merge(fix);
    expect(await t.read(main)).toEqual([{ _id: 1, before: 1, picked: 'main', after: 1 }]);
    expect(await t.docs(main).indexExists('picked_1')).toBe(false);
  });

  test.each(['ours', 'theirs'])(
    'a document from before the range arrives in the end, after choosing %s',
    async (side) => {
      const [main, fix] = await t.forked([{ _id: 1 }]);
      await t.docs(fix).insertOne({ _id: 2, v: 'first' });
      await t.docs(fix, 'new').insertOne({ _id: 1 });
      const range = await during(fix, async () => {
        await set(t.docs(fix), 2, { v: 'picked' });
        await t.docs(fix, 'new').insertOne({ _id: 2 });
      });
      expect((await merge(fix, range, side)).conflicts).toBe(2);
      await set(t.docs(fix), 2, { v: 'last' });
      await merge(fix);
      expect(await t.contents(main)).toEqual(await t.contents(fix));
    },
  );

  test.each([
    ['ours', 0],
    ['theirs', 11],
    ['both', 10],
  ])('an increment from before the range comes once, after choosing %s', async (choice, picked) => {
    const [main, fix] = await t.forked(counters);
    await add(fix, 'a', 1);
    const plan = await preview(fix, await during(fix, () => add(fix, 'a', 10)));
    await t.resolve(plan, { [choice]: [1] });
    await t.apply(plan);
    expect(await counts(main)).toEqual([picked, 0]);
    await add(fix, 'a', 100);
    await merge(fix);
    expect(await counts(main)).toEqual([111, 0]);
  });

  test('measurements come once, and a pick that would leave out earlier ones is refused', async () => {
    const [main, fix] = await t.forked(async (db) => {
      await counters(db);
      await db.createCollection('series', { timeseries: { timeField: 'at' } });
    });
    const measure = (alias, v) => t.docs(alias, 'series').insertOne({ at: new Date(v), v });
    const values = async () => (await t.read(main, 'series')).map(({ v }) => v).sort();
    await add(fix, 'a', 1);
    await merge(fix, await during(fix, () => measure(fix, 1)));
    await measure(fix, 2);
    const range = await during(fix, () => measure(fix, 3));
    await refusal(preview(fix, range), 'UNSUPPORTED', /time series series, which has earlier writes/);
    await merge(fix, await during(fix, () => add(fix, 'b', 1)));
    await measure(main, 4);
    await merge(fix, { collection: ['series'], to: range.from });
    await merge(fix, range);
    await t.docs(fix, 'series').insertOne({ at: new Date(5), v: 5 });
    await merge(fix);
    expect([await values(), await counts(main)]).toEqual([
      [1, 2, 3, 4, 5],
      [1, 1],
    ]);
  });

  test.each(['delete', 'reset', 'refresh'])('two picks from one source meet after its %s and a GC', async (end) => {
    const [main, fix] = await t.forked(counters);
    const [other, start] = [await t.fork(main), await t.head(fix)];
    await add(fix, 'b', 1);
    const first = await during(fix, () => add(fix, 'a', 1));
    const second = await during(fix, () => add(fix, 'a', 10));
    await merge(fix, first);
    const open = await preview(fix, { from: first.from, to: second.to, into: other });
    await t.run('op.pin', { id: open.plan });
    if (end === 'reset') await t.run('reset', { alias: fix, to: String(start) });
    else await t.run(`branch.${end}`, { alias: fix });
    await t.gc(main);
    await t.apply(open);
    await add(main, 'a', 100);
    await t.gc(main);
    await merge(other, { numbers: 'add' });
    expect(await counts(main)).toEqual([111, 0]);
  });
});

describe('taking back', () => {
  test('an undo of one collection lets a merge bring it again, and can itself be undone', async () => {
    const [main, fix] = await t.forked(counters);
    for (const name of ['a', 'b']) await add(fix, name, 1);
    const { from } = await during(main, () => merge(fix));
    const undo = () => t.run('undo', { alias: main, from: from + 1, collection: 'a' });
    const { operation } = await undo();
    expect([await counts(main), await missing(fix)]).toEqual([[0, 1], ['a']]);
    expect((await details(main))[0]).toMatch(/\(without a\)$/);
    await t.run('op.undo', { id: operation });
    expect([await counts(main), await missing(fix)]).toEqual([[1, 1], []]);
    await undo();
    await add(main, 'b', 10);
    await t.gc(main);
    await merge(fix);
    expect(await counts(main)).toEqual([1, 11]);
  });

  test('so does an undo of a collection that several merges made, renamed or dropped', async () => {
    const [main, fix] = await t.forked(counters);
    const { from } = await during(main, async () => {
      await t.docs(fix, 'new').insertOne({ _id: 1, n: 0 });
      await t.docs(fix, 'a').rename('z');
      await merge(fix);
      await add(fix, 'new', 1);
      await t.docs(fix, 'b').drop();
      await merge(fix);
    });
    for (const collection of ['new', 'z', 'b']) await t.run('undo', { alias: main, from: from + 1, collection });
    expect([await names(main), await missing(fix)]).toEqual([
      ['a', 'b'],
      ['b', 'new', 'z'],
    ]);
    await merge(fix);
    expect(await t.contents(main)).toEqual(await t.contents(fix));
  });

  test('a pick that was applied online is recorded, and undone, as any other', async () => {
    const [main, fix] = await t.forked(counters);
    await add(fix, 'a', 1);
    const range = await during(fix, () => add(fix, 'a', 10));
    const pick = async () => await t.apply(await preview(fix, { ...range, numbers: 'add' }), { online: true });
    await t.run('op.undo', { id: (await pick()).operation, online: true });
    await pick();
    await add(main, 'a', 100);
    await merge(fix, { numbers: 'add' });
    expect(await counts(main)).toEqual([111, 0]);
  });

  test('an undo cancels a pick, and its own undo brings that back', async () => {
    const [main, fix] = await t.forked(counters);
    await add(fix, 'b', 1);
    const { plan, operation } = await merge(fix, await during(fix, () => add(fix, 'a', 1)));
    const seen = async () => [(await t.run('merge.show', { plan })).state, await missing(fix)];
    const { from } = await during(main, () => t.run('op.undo', { id: operation }));
    expect(await seen()).toEqual(['undone', ['a', 'b']]);
    const result = await t.run('undo', { alias: main, from: from + 1 });
    expect([result.reverted, await seen()]).toEqual([1, ['applied', ['b']]]);
  });
});

test('a plan goes stale once another has brought its part', async () => {
  const [, fix] = await t.forked(counters);
  await add(fix, 'a', 1);
  const plans = [await preview(fix, { numbers: 'add' }), await preview(fix, { numbers: 'add', collection: ['a'] })];
  await merge(fix, { collection: ['a'] });
  for (const plan of plans) await refusal(t.apply(plan), 'STALE', /merge base/);
});

test('a part that cannot be merged is refused by its cause, and makes no plan', async () => {
  const [main, fix] = await t.forked(counters);
  const first = await during(fix, () => add(fix, 'a', 1));
  const both = await during(fix, () => t.run('write', { alias: fix, collection: 'a', put: [{ _id: 2 }, { _id: 3 }] }));
  const gone = await during(fix, () => add(fix, 'a', 1));
  await t.run('reset', { alias: fix, to: String(both.to) });
  for (const [part, code, message] of [
    [{ collection: ['a', 'typo'] }, 'NOT_FOUND', /collection "typo"/],
    [{ collection: ['b'] }, 'INVALID_ARGUMENT', /selection is empty/],
    [{ schemaOnly: true }, 'INVALID_ARGUMENT', /selection is empty/],
    [{ from: first.to, to: first.to }, 'INVALID_ARGUMENT', /holds no write/],
    [{ from: both.to, to: first.to }, 'INVALID_ARGUMENT', /ends before it begins/],
    [{ from: both.to - 1 }, 'POSITION_INVALID', /inside a transaction/],
    [{ to: both.to - 1 }, 'POSITION_INVALID', /inside a transaction/],
    [{ to: gone.to }, 'POSITION_INVALID', /discarded/],
    [{ from: `${main}:1` }, 'INVALID_REFERENCE', /is not on/],
  ])
    await refusal(preview(fix, part), code, message);
  await t.gc(main);
  await refusal(preview(fix, { from: first.to }), 'HISTORY_RECLAIMED');
  expect((await t.run('merge.list', { project: main.split('~')[0] })).plans).toEqual([]);
});

test('only so many can be outstanding, and one that a later one covers does not count', async () => {
  const [main, fix] = await t.forked(counters);
  const insert = (_id) => during(fix, () => t.docs(fix, 'b').insertOne({ _id }));
  for (let round = 0; round < 3; round++) {
    await add(fix, 'a', 1);
    await merge(fix, { collection: ['a'] });
  }
  await insert('left out');
  for (let _id = 2; _id <= MAX_OUTSTANDING; _id++) await merge(fix, await insert(_id));
  await refusal(preview(fix, await insert('one more')), 'LIMIT_EXCEEDED', /32 partial merges/);
  expect((await merge(fix)).summary).toMatchObject({ added: 2, modified: 0 });
  await merge(fix, { collection: ['b'], ...(await insert('again')) });
  expect(await t.contents(main)).toEqual(await t.contents(fix));
});
