import { expect, test } from 'vitest';
import { numbered } from '../support/contents.ts';
import { ids, refusal, set, useTilde } from './branching.ts';

const t = useTilde();
const named =
  (...names) =>
  (db) =>
    Promise.all(names.map((name) => db.collection(name).insertOne({ _id: 1, from: name })));
const names = async (alias) => Object.keys(await t.contents(alias)).sort();
const series = { timeseries: { timeField: 'at', metaField: 'sensor' } };

/** Where main has not changed, a merge makes it like the fork, and `op undo` makes it like itself. */
async function thereAndBack(main, fix) {
  const before = await t.contents(main);
  const { operation } = await t.merge(fix);
  expect(await t.contents(main)).toEqual(await t.contents(fix));
  await t.converges(main);
  await t.run('op.undo', { id: operation });
  expect(await t.contents(main)).toEqual(before);
}

test('renames, drops, indexes and views merge, and can be taken back', async () => {
  const [main, fix] = await t.forked(async (db) => {
    await named('a', 'b', 'c', 'd', 'e')(db);
    await db.collection('a').createIndexes([{ key: { x: 1 } }, { key: { at: 1 }, expireAfterSeconds: 1e6 }]);
    for (const name of ['changed', 'gone']) await db.createCollection(name, { viewOn: 'a', pipeline: [] });
  });
  const db = t.db(fix);
  await db.collection('a').dropIndex('x_1');
  await db.collection('a').createIndex({ from: 'text' });
  await db.command({ collMod: 'a', index: { name: 'at_1', expireAfterSeconds: 2e6 } });
  for (const [from, to] of [
    ['a', 'aside'],
    ['b', 'a'],
    ['aside', 'b'],
    ['c', 'd'],
  ]) {
    await db.renameCollection(from, to, { dropTarget: true });
  }
  await db.collection('c').insertOne({ _id: 'new' });
  for (const name of ['e', 'gone']) await db.dropCollection(name);
  await db.command({ collMod: 'changed', viewOn: 'b', pipeline: [{ $limit: 1 }] });
  await db.createCollection('e', { viewOn: 'c', pipeline: [] });
  await thereAndBack(main, fix);
});

test('a collection of another kind takes the place of the old one', async () => {
  const [main, fix] = await t.forked(async (db) => {
    await named('capped', 'series')(db);
    await db.createCollection('coarser', series);
    await db.collection('coarser').insertOne({ _id: 1, at: new Date(0), sensor: 1 });
  });
  const db = t.db(fix);
  for (const name of ['capped', 'series']) await db.dropCollection(name);
  await db.createCollection('capped', { capped: true, size: 4096 });
  await db.collection('capped').insertMany([{ _id: 3 }, { _id: 1 }, { _id: 2 }]);
  await db.createCollection('series', series);
  await db.collection('series').insertOne({ _id: 1, at: new Date(0), sensor: 1 });
  await db.command({ collMod: 'coarser', timeseries: { granularity: 'hours' } });
  await thereAndBack(main, fix);
});

test('writes follow a rename from either side, and both sides may create one collection', async () => {
  const [main, fix] = await t.forked(named('a', 'b'));
  await t.db(main).renameCollection('a', 'a2');
  await set(t.docs(fix, 'a'), 1, { theirs: true });
  await t.db(fix).renameCollection('b', 'b2');
  await set(t.docs(main, 'b'), 1, { ours: true });
  for (const [at, side] of [main, fix].entries()) {
    await t.docs(side).insertOne({ _id: at });
    await t.docs(side).createIndex({ n: 1 }, { name: `by_n_${at}` });
  }
  await t.merge(fix);
  expect(await names(main)).toEqual(['a2', 'b2', 'docs']);
  expect([...(await t.read(main, 'a2')), ...(await t.read(main, 'b2'))]).toMatchObject([
    { theirs: true },
    { ours: true },
  ]);
  expect(ids(await t.read(main))).toEqual([0, 1]);
  await t.merge(main, fix);
  expect(await t.contents(fix)).toEqual(await t.contents(main));
});

test('a collection that $out has replaced merges by document', async () => {
  const [main, fix] = await t.forked(numbered(3));
  await t
    .docs(fix)
    .aggregate([{ $match: { _id: { $lt: 2 } } }, { $set: { v: 2 } }, { $out: 'docs' }])
    .toArray();
  await set(t.docs(main), 0, { ours: true });
  await t.merge(fix);
  expect(await t.read(main)).toEqual([
    { _id: 0, n: 0, ours: true, v: 2 },
    { _id: 1, n: 1, v: 2 },
  ]);
});

test.each(['ours', 'theirs'])('conflicts on collections are settled as %s', async (strategy) => {
  const [main, fix] = await t.forked(named('theyDrop', 'weDrop', 'renamed', 'altered', 'kind'));
  await t.db(fix).dropCollection('theyDrop');
  await set(t.docs(main, 'theyDrop'), 1, { changed: true });
  await t.db(main).dropCollection('weDrop');
  await set(t.docs(fix, 'weDrop'), 1, { changed: true });
  await set(t.docs(main, 'kind'), 1, { changed: true });
  await t.db(fix).dropCollection('kind');
  await t.db(fix).createCollection('kind', { viewOn: 'altered', pipeline: [] });
  for (const [side, word] of [
    [main, 'ours'],
    [fix, 'theirs'],
  ]) {
    await t.db(side).renameCollection('renamed', word);
    await t.db(side).command({ collMod: 'altered', validator: { [word]: null } });
    await t.docs(side, 'altered').createIndex({ [word]: 1 }, { name: 'index' });
    await t.docs(side, 'altered').createIndex({ [word]: 'text' });
  }
  const expected = await t.contents(strategy === 'ours' ? main : fix);
  const plan = await t.preview(fix);
  expect(plan.items.map(({ kind, collection, path }) => [kind, collection, ...path].join(' ')).sort()).toEqual([
    'catalog altered indexes index',
    'catalog altered indexes ours_text',
    'catalog altered options validator',
    'catalog kind',
    'catalog ours name',
    'drop-modify theyDrop',
    'drop-modify weDrop',
  ]);
  expect(plan.items.find(({ path }) => path[0] === 'name')).toMatchObject({
    base: 'renamed',
    ours: 'ours',
    theirs: 'theirs',
  });
  await refusal(t.resolve(plan, { remove: [1] }), 'INVALID_ARGUMENT', /takes no value/);
  await t.apply(plan, { strategy });
  expect(await t.contents(main)).toEqual(expected);
});

test('a name that both sides gave away is a conflict, and so is the name that it would have freed', async () => {
  const [main, fix] = await t.forked(named('a'));
  await named('b')(t.db(main));
  await t.db(fix).renameCollection('a', 'b');
  await t.docs(fix, 'a').insertOne({ _id: 'new' });
  const before = await t.contents(main);
  const plan = await t.preview(fix);
  expect(plan.items.map(({ collection }) => collection)).toEqual(['b', 'a']);
  await refusal(t.apply(plan, { strategy: 'theirs' }), 'CONFLICT', /another collection called b/);
  await t.apply(plan, { strategy: 'ours' });
  expect(await t.contents(main)).toEqual(before);
});

test('a drop is stale once the collection has gained a document, and an untouched collection may go', async () => {
  const [main, fix] = await t.forked(named('a', 'untouched'));
  await t.db(fix).dropCollection('a');
  await t.gc(main);
  const plan = await t.preview(fix);
  await t.docs(main, 'a').insertOne({ _id: 2 });
  await refusal(t.apply(plan), 'STALE', /Collection a /);
  const again = await t.preview(fix);
  await t.db(main).dropCollection('untouched');
  await t.apply(again, { strategy: 'theirs' });
  expect(await names(main)).toEqual([]);
});

test('a capped collection gets their documents in their order, and a time series their measurements', async () => {
  const [main, fix] = await t.forked(async (db) => {
    await db.createCollection('docs', { capped: true, size: 4096, max: 4 });
    await db.collection('docs').insertMany([{ _id: 5 }, { _id: 6 }]);
    await db.createCollection('series', series);
  });
  for (const _id of [3, 1, 2]) await t.docs(fix).insertOne({ _id });
  for (const [sensor, side] of [main, fix].entries())
    await t.docs(side, 'series').insertOne({ _id: sensor, at: new Date(), sensor });
  await t.merge(fix);
  expect(ids(await t.docs(main).find().toArray())).toEqual([6, 3, 1, 2]);
  expect(ids(await t.read(main, 'series'))).toEqual([0, 1]);
  await t.converges(main);
});

const cappedOf = (max, held) => async (db) => {
  await db.createCollection('docs', { capped: true, size: 4096, max });
  await db.collection('docs').insertMany(held.map((_id) => ({ _id, v: 0 })));
};
const inOrder = (alias) => t.docs(alias).find().toArray();

test('op undo brings back what a merge evicted from a capped collection, as it was and in its order', async () => {
  const [main, fix] = await t.forked(cappedOf(4, [9, 5]));
  await t.docs(main).insertMany([{ _id: 7 }, { _id: 8 }]);
  await set(t.docs(fix), 9, { v: 1 });
  await t.docs(fix).insertMany([{ _id: 2 }, { _id: 1 }]);
  const merge = await t.merge(fix);
  expect(ids(await inOrder(main))).toEqual([7, 8, 2, 1]);
  const undo = await t.run('op.undo', { id: merge.operation });
  expect(await inOrder(main)).toEqual([{ _id: 7 }, { _id: 8 }, { _id: 9, v: 0 }, { _id: 5, v: 0 }]);
  await t.run('op.undo', { id: undo.operation });
  expect(ids(await inOrder(main))).toEqual([7, 8, 2, 1]);
  await t.converges(main);
});

test('op undo takes back a write that evicted its own documents, and says when GC has taken the evicted', async () => {
  const main = await t.seeded(cappedOf(2, [9, 5]));
  const write = (...put) => t.run('write', { alias: main, collection: 'docs', put: put.map((_id) => ({ _id })) });
  await t.run('op.undo', { id: (await write(1, 2, 3)).operation });
  expect(ids(await inOrder(main))).toEqual([9, 5]);
  const { operation } = await write(4);
  await t.run('op.pin', { id: operation });
  await t.gc(main);
  expect((await t.run('op.undo', { id: operation })).steps).toEqual([expect.stringMatching(/from docs stays gone/)]);
  expect(ids(await inOrder(main))).toEqual([5]);
});

test.for([
  [{ size: 65_536, max: 2 }, { cappedMax: 10 }],
  [{ size: 65_536, max: 2 }, { cappedMax: 0 }],
  [{ size: 4096 }, { cappedSize: 65_536 }],
])('a merge raises the cap %j to %j before it brings documents', async ([cap, raise]) => {
  const [main, fix] = await t.forked((db) => db.createCollection('docs', { capped: true, ...cap }));
  await t.db(fix).command({ collMod: 'docs', ...raise });
  await t.docs(fix).insertMany([3, 1, 4, 2].map((_id) => ({ _id, text: 'x'.repeat(2000) })));
  await t.merge(fix);
  expect(ids(await inOrder(main))).toEqual([3, 1, 4, 2]);
  await t.converges(main);
});

test('a merge lengthens a TTL before it brings documents, and shortens one after', async () => {
  const lifetimes = { longer: 9000, shorter: 1000 };
  const [main, fix] = await t.forked(async (db) => {
    for (const name in lifetimes) await db.collection(name).createIndex({ at: 1 }, { expireAfterSeconds: 5000 });
  });
  for (const [name, expireAfterSeconds] of Object.entries(lifetimes)) {
    await t.db(fix).command({ collMod: name, index: { name: 'at_1', expireAfterSeconds } });
    await t.docs(fix, name).insertOne({ _id: 1 });
  }
  const since = await t.head(main);
  await t.merge(fix);
  const { entries } = await t.run('log', { ref: main });
  const steps = entries.filter(({ lsn, collection }) => lsn > since && collection).toReversed();
  expect(steps.map(({ op, collection }) => `${op} ${collection}`)).toEqual([
    'alter longer',
    'put longer',
    'put shorter',
    'alter shorter',
  ]);
});
