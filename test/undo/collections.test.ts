import { expect, test } from 'vitest';
import { ids, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';

const t = useTilde();

async function seed(db) {
  await db.createCollection('docs', { validator: { n: { $exists: true } } });
  await db.collection('docs').createIndex({ n: 1 }, { unique: true });
  await db.collection('docs').insertMany(numbered(3));
}

/** Makes a project, does the damage, and returns the range that holds it. */
async function damaged(fill, damage) {
  const alias = await t.seeded(fill);
  const [before, start] = [await t.contents(alias), await t.head(alias)];
  await damage(t.db(alias));
  return { before, main: alias, range: { alias, from: start + 1, to: await t.head(alias) } };
}

test('dropDatabase is taken back whole, and so is that', async () => {
  const fill = async (db) => {
    await seed(db);
    await db.createCollection('view', { viewOn: 'docs', pipeline: [{ $limit: 1 }] });
    await db.createCollection('capped', { capped: true, size: 4096 });
    await db.collection('capped').insertMany([{ _id: 2 }, { _id: 1 }]);
    await db.createCollection('series', { timeseries: { timeField: 'at', metaField: 'sensor' } });
    await db.collection('series').insertOne({ _id: 1, at: new Date(), sensor: 1 });
  };
  const { before, main, range } = await damaged(fill, (db) => db.dropDatabase());
  const { operation, skipped } = await t.run('undo', range);
  expect([await t.contents(main), skipped]).toEqual([before, 0]);
  await t.converges(main);
  await t.run('op.undo', { id: operation });
  expect(await t.contents(main)).toEqual({});
});

test.each([
  [
    'a drop after writes',
    async (db) => (await db.collection('docs').deleteOne({ _id: 0 })) && db.dropCollection('docs'),
  ],
  [
    'a drop and new writes',
    async (db) => (await db.dropCollection('docs')) && db.collection('docs').insertOne({ _id: 1 }),
  ],
  [
    'a drop and a view',
    async (db) => (await db.dropCollection('docs')) && db.createCollection('docs', { viewOn: 'x' }),
  ],
  [
    'a rename and a new one',
    async (db) => (await db.renameCollection('docs', 'old')) && db.collection('docs').insertOne({}),
  ],
  ['a rename', (db) => db.renameCollection('docs', 'other')],
  [
    'a rename over it',
    async (db) => (await db.collection('x').insertOne({})) && db.renameCollection('x', 'docs', { dropTarget: true }),
  ],
  [
    '$out',
    (db) =>
      db
        .collection('docs')
        .aggregate([{ $limit: 2 }, { $set: { v: 2 } }, { $out: 'docs' }])
        .toArray(),
  ],
  ['convertToCapped', (db) => db.command({ convertToCapped: 'docs', size: 4096 })],
  ['dropIndexes', (db) => db.collection('docs').dropIndexes()],
])('%s is taken back', async (_name, damage) => {
  const { before, main, range } = await damaged(seed, damage);
  await t.run('undo', range);
  expect(await t.contents(main)).toEqual(before);
});

test('where the application has made the collection again, the old documents and indexes join it', async () => {
  const { before, main, range } = await damaged(seed, (db) => db.dropCollection('docs'));
  await t.docs(main).insertMany([
    { _id: 1, n: 'anew' },
    { _id: 8, n: 2 },
    { _id: 9, n: 9 },
  ]);
  const { reverted, reasons } = await t.run('undo', range);
  expect([reverted, reasons.map(({ id }) => id)]).toEqual([1, [1, 2]]);
  expect((await t.read(main)).map(({ n }) => n)).toEqual([0, 'anew', 2, 9]);
  expect((await t.contents(main)).docs).toMatchObject({ indexes: before.docs.indexes, options: before.docs.options });
});

test('a unique index that later documents break is skipped', async () => {
  const { main, range } = await damaged(seed, (db) => db.dropCollection('docs'));
  await t.docs(main).insertMany([
    { _id: 8, n: 2 },
    { _id: 9, n: 2 },
  ]);
  const reasons = [{ collection: 'docs', reason: 'Its documents now break the unique index n_1.' }];
  expect(await t.run('undo', range)).toMatchObject({ reverted: 3, skipped: 0, reasons });
});

test('what others have since made use of, dropped or renamed over is left, with the reason', async () => {
  const { main, range } = await damaged(seed, async (db) => {
    for (const name of ['used', 'dropped']) await db.collection(name).insertOne({ _id: 1 });
    await db.renameCollection('docs', 'renamed');
  });
  for (const name of ['used', 'docs']) await t.docs(main, name).insertOne({ _id: 2 });
  await t.db(main).dropCollection('dropped');
  expect((await t.run('undo', range)).reasons).toEqual([
    { collection: 'dropped', id: 1, reason: 'Its collection was dropped later.' },
    { collection: 'renamed', reason: 'Its old name docs has been taken since.' },
  ]);
  expect(ids(await t.read(main, 'used'))).toEqual([2]);
});

test('collections that the range never touched are no part of the undo, nor of its inverse', async () => {
  const fill = (db) => Promise.all([seed(db), db.createCollection('capped', { capped: true, size: 4096 })]);
  const { main, range } = await damaged(fill, (db) => db.collection('docs').deleteMany({}));
  const { operation } = await t.run('undo', range);
  await t.db(main).dropCollection('capped');
  await t.run('op.undo', { id: operation });
  expect(await t.read(main)).toEqual([]);
});
