import { expect, test } from 'vitest';
import { numbered } from '../support/contents.ts';
import { refusal, set, useTilde } from './branching.ts';

const t = useTilde();

test('shows documents by field, and what happened to collections, indexes, validators and views', async () => {
  const [main, fix] = await t.forked(async (db) => {
    await db.collection('docs').insertMany([{ _id: 1, a: { b: 1, c: 1 } }, { _id: 2 }, { _id: 3, n: 1 }]);
    for (const name of ['old', 'gone', 'same']) await db.collection(name).insertOne({ _id: 1 });
  });
  const db = t.db(fix);
  await set(t.docs(fix), 1, { 'a.b': 2 });
  await t.docs(fix).deleteOne({ _id: 2 });
  for (const n of [2, 1]) await set(t.docs(fix), 3, { n });
  await t.docs(fix).insertOne({ _id: 4 });
  await t.docs(fix).createIndex({ n: 1 }, { sparse: true });
  await db.command({ collMod: 'docs', validator: { _id: { $type: 'int' } } });
  await db.renameCollection('old', 'new');
  await db.dropCollection('gone');
  await db.createCollection('view', { viewOn: 'docs', pipeline: [] });
  await t.docs(main).insertOne({ _id: 'not shown' });

  const diff = await t.run('diff', { ref: fix });
  expect(diff.summary).toEqual({ added: 1, modified: 1, removed: 2, collections: 4 });
  expect(diff.collections).toMatchObject([
    {
      name: 'docs',
      change: 'altered',
      options: [{ name: 'validator', after: { _id: { $type: 'int' } } }],
      indexes: [{ name: 'n_1', after: { key: { n: 1 }, sparse: true } }],
    },
    { name: 'gone', change: 'dropped', removed: 1 },
    { name: 'new', change: 'renamed', renamedFrom: 'old', added: 0, removed: 0 },
    { name: 'view', change: 'created', view: true },
  ]);
  expect(diff.changes.slice(0, 3)).toEqual([
    { collection: 'docs', id: 1, change: 'modified', fields: [{ path: ['a', 'b'], before: 1, after: 2 }] },
    { collection: 'docs', id: 2, change: 'removed', fields: [{ path: [], before: { _id: 2 } }] },
    { collection: 'docs', id: 4, change: 'added', fields: [{ path: [], after: { _id: 4 } }] },
  ]);
  expect((await t.run('diff', { ref: fix, to: main })).summary).toMatchObject({ added: 3, modified: 1, removed: 1 });
  expect((await t.run('diff', { ref: fix, collection: 'old' })).collections).toMatchObject([{ name: 'new' }]);
  await refusal(t.run('diff', { ref: fix, collection: 'typo' }), 'NOT_FOUND');
  await refusal(t.run('diff', { ref: main }), 'INVALID_ARGUMENT', /no parent/);
  await refusal(t.run('diff', { ref: main, to: await t.project() }), 'INVALID_REFERENCE');
});

test('pages keep to the positions of the first, and a page can be asked for again', async () => {
  const [, fix] = await t.forked([{ _id: 'seed' }]);
  for (const name of ['a', 'b']) await t.docs(fix, name).insertMany(numbered(25));
  const pages = [await t.run('diff', { ref: fix, limit: 10 })];
  await t.docs(fix, 'b').deleteMany({});
  while (pages.at(-1).next) pages.push(await t.run('diff', { ref: fix, limit: 10, cursor: pages.at(-1).next }));
  expect(pages.flatMap(({ changes }) => changes.map(({ collection, id }) => collection + id))).toEqual(
    ['a', 'b'].flatMap((name) => numbered(25).map(({ n }) => name + n)),
  );
  expect(await t.run('diff', { ref: fix, limit: 10, cursor: pages[1].next })).toEqual(pages[2]);
  await refusal(t.run('diff', { ref: fix, cursor: 'nonsense' }), 'INVALID_ARGUMENT');
});

test('across a GC floor it finds the same changes, and a merge the same conflict', async () => {
  const [main, fix] = await t.forked(numbered(500));
  await set(t.docs(fix), 7, { n: 'theirs' });
  await t.docs(fix).deleteOne({ _id: 400 });
  await set(t.docs(main), 7, { n: 'ours' });
  const past = await t.head(main);
  await set(t.docs(main), 8, { n: 'ours' });
  const before = await t.run('diff', { ref: fix });
  expect((await t.gc(main)).entries).toBeGreaterThan(500);
  expect(await t.run('diff', { ref: fix })).toEqual(before);
  expect((await t.preview(fix)).items).toMatchObject([{ id: 7, base: 7, ours: 'ours', theirs: 'theirs' }]);
  await refusal(t.run('diff', { ref: `${main}:${past}`, to: main }), 'HISTORY_RECLAIMED');
});

test('where two branches have merged each other, it starts from both bases', async () => {
  const [main, fix] = await t.forked([{ _id: 1, a: 'base', b: 'base' }]);
  await set(t.docs(main), 1, { a: 'main' });
  await set(t.docs(fix), 1, { b: 'fix' });
  for (const plan of [await t.preview(fix), await t.preview(main, fix)]) await t.apply(plan);
  await set(t.docs(fix), 1, { c: 'new' });
  const diff = await t.run('diff', { ref: fix });
  expect(diff.from).toMatch(/main:\d+ \+ /);
  expect(diff.changes).toMatchObject([{ id: 1, fields: [{ path: ['c'], after: 'new' }] }]);
});
