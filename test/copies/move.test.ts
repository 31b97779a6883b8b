// One copy serves checkout, time travel and reset, by moving from state to state.
import { afterAll, expect, test, vi } from 'vitest';
import { all, contents, numbered } from '../support/contents.ts';
import { startMongod } from '../support/mongod.ts';
import { startTilde } from '../support/tilde.ts';

const mongod = await startMongod({ args: ['--setParameter', 'ttlMonitorSleepSecs=1'] });
const tilde = await startTilde({ upstream: mongod.uri });
afterAll(() => tilde.stop().then(() => mongod.stop()));
const projectOf = (alias) => alias.split('~')[0];
const databaseOf = async (alias) => (await tilde.run('status', { alias })).database;
const uuidOf = async (alias, name) =>
  (await tilde.db(alias).listCollections({ name }).toArray())[0].info.uuid.toString();

/** Resolves once the TTL monitor has made a whole pass that began after the call. */
async function ttlPass() {
  const passes = async () => (await mongod.client.db('admin').command({ serverStatus: 1 })).metrics.ttl.passes;
  const goal = (await passes()) + 2;
  await vi.waitFor(async () => expect(await passes()).toBeGreaterThanOrEqual(goal), { timeout: 20_000, interval: 100 });
}

test('a reset takes back documents and all DDL in place, and clients keep their URI', async () => {
  const main = await tilde.project();
  const db = tilde.db(main);
  for (const name of ['a', 'b', 'big', 'dropped'])
    await db.collection(name).insertMany(numbered(name === 'big' ? 2000 : 4, () => ({ name })));
  await db.collection('big').createIndex({ n: 1 }, { unique: true });
  await db.collection('a').createIndex({ n: -1 });
  await db.createCollection('v', { viewOn: 'a', pipeline: [] });
  const capped = await db.createCollection('capped', { capped: true, size: 4096, max: 3 });
  await capped.insertMany([3, 1, 2].map((_id) => ({ _id })));
  const [lsn, before, database, uuid] = [
    await tilde.head(main),
    await contents(db),
    await databaseOf(main),
    await uuidOf(main, 'big'),
  ];

  for (const [_id, n] of [
    [0, -1],
    [1, 0],
    [0, 1],
  ])
    await db.collection('big').updateOne({ _id }, { $set: { n } });
  await db.collection('big').deleteOne({ _id: 5 });
  for (const [from, to] of [
    ['a', 'x'],
    ['b', 'a'],
    ['x', 'b'],
  ])
    await db.collection(from).rename(to);
  await db.collection('b').dropIndexes();
  await db.command({ collMod: 'a', validator: { n: { $exists: true } } });
  await db.command({ collMod: 'v', viewOn: 'b', pipeline: [] });
  await db.collection('dropped').drop();
  await db.collection('new').insertOne({});
  await capped.insertOne({ _id: 0 });
  const later = await contents(db);

  const { summary } = await tilde.run('reset', { alias: main, to: String(lsn), dryRun: true });
  expect(await contents(db)).toEqual(later);
  expect(summary).toMatchObject({ modified: 2, added: 6, removed: 2 });
  const { backup } = await tilde.run('reset', { alias: main, to: `${main}:${lsn}`, backup: 'saved' });
  expect(await contents(db)).toEqual(before);
  expect([await databaseOf(main), await uuidOf(main, 'big')]).toEqual([database, uuid]);
  expect(await contents(tilde.db(backup))).toEqual(later);
  await tilde.converges(main);
});

test('a write that arrives during a reset waits, and lands after it', async () => {
  const main = await tilde.project();
  const c = tilde.db(main).collection('c');
  await c.insertOne({ _id: 1 });
  const to = `${main}:${await tilde.head(main)}`;
  await c.insertOne({ _id: 2 });
  const writes = [];
  tilde.on('moving', async () => {
    writes.push(c.insertOne({ _id: 3 }));
    await tilde.client.db('admin').command({ ping: 1 });
  });
  await tilde.run('reset', { alias: main, to });
  await Promise.all(writes);
  expect(await all(c)).toEqual([{ _id: 1 }, { _id: 3 }]);
  await tilde.converges(main);
});

test('a reset whose move fails still stands, and the next command rebuilds the copy', async () => {
  const main = await tilde.project();
  const c = tilde.db(main).collection('c');
  await c.insertOne({ _id: 1 });
  const to = `${main}:${await tilde.head(main)}`;
  await c.insertOne({ _id: 2 });
  tilde.on('moving', () => Promise.reject(new Error('planted')));
  await tilde.run('reset', { alias: main, to });
  expect(await all(c)).toEqual([{ _id: 1 }]);
  await tilde.converges(main);
});

test('a deleted sandbox hands on its copy, and nothing else', async () => {
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertMany(numbered(5000));
  const first = await tilde.run('sandbox.create', { project: projectOf(main) });
  const db = tilde.db(first.alias);
  await db.collection('c').updateOne({ _id: 7 }, { $set: { secret: true } });
  await db.collection('c').createIndex({ secret: 1 });
  await db.createCollection('view', { viewOn: 'c', pipeline: [] });
  const { operationTime } = await db.command({ insert: 'notes', documents: [{ secret: true }] });
  const cursor = db.collection('c').find().batchSize(2);
  await cursor.next();
  await tilde.run('branch.delete', { alias: first.alias });

  const second = await tilde.run('sandbox.create', { project: projectOf(main) });
  expect(second.database).toBe(first.database);
  expect(await contents(tilde.db(second.alias))).toEqual(await contents(tilde.db(main)));
  await expect(cursor.toArray()).rejects.toThrow(/tilde/);
  const past = { find: 'notes', readConcern: { level: 'snapshot', atClusterTime: operationTime } };
  await expect(tilde.db(second.alias).command(past)).rejects.toThrow(/tilde/);
  await expect(tilde.db(second.alias).watch([], { startAtOperationTime: operationTime }).tryNext()).rejects.toThrow(
    /tilde/,
  );
});

test('a copy that has been profiled is not handed on', async () => {
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertMany(numbered(5000));
  const first = await tilde.run('sandbox.create', { project: projectOf(main) });
  await tilde.db(first.alias).command({ profile: 2 });
  await tilde.db(first.alias).collection('c').findOne({ secret: true });
  await tilde.run('branch.delete', { alias: first.alias });
  expect((await tilde.run('sandbox.create', { project: projectOf(main) })).database).not.toBe(first.database);
});

test('spares follow main, and a sandbox takes one', async () => {
  const main = await tilde.project();
  const c = tilde.db(main).collection('c');
  await c.insertMany(numbered(5000));
  await tilde.run('project.set', { name: projectOf(main), spares: 2 });
  const spares = () =>
    tilde.parts.journal.all(
      "SELECT database, lsn FROM copies WHERE role = 'spare' AND project = (SELECT max(id) FROM projects)",
    );
  const made = spares().map(({ database }) => database);
  expect(made).toHaveLength(2);
  await c.deleteOne({ _id: 1 });
  const head = await tilde.head(main);
  await vi.waitFor(() => expect(spares().map(({ lsn }) => lsn)).toEqual([head, head]), 20_000);
  const sandbox = await tilde.run('sandbox.create', { project: projectOf(main) });
  expect(made).toContain(sandbox.database);
  expect(await contents(tilde.db(sandbox.alias))).toEqual(await contents(tilde.db(main)));
  await vi.waitFor(() => expect(spares()).toHaveLength(2), 20_000);
  await tilde.run('project.set', { name: projectOf(main), spares: 0 });
  expect(spares()).toEqual([]);
});

test('a sandbox waits for the spare that is catching up, rather than build a copy', async () => {
  const main = await tilde.project();
  const project = projectOf(main);
  await tilde.db(main).collection('c').insertMany(numbered(5000));
  await tilde.run('project.set', { name: project, spares: 1 });
  const { journal } = tilde.parts;
  const [spare] = journal.column("SELECT database FROM copies WHERE role = 'spare' ORDER BY id DESC");
  const asked = Promise.withResolvers();
  tilde.on('moving', async () => {
    asked.resolve(tilde.run('sandbox.create', { project, name: 'eager' }));
    await vi.waitFor(() => expect(journal.get("SELECT 1 FROM branches WHERE name = 'eager'")).toBeDefined(), 20_000);
  });
  await tilde.db(main).collection('c').deleteOne({});
  expect(await asked.promise).toMatchObject({ database: spare });
  await tilde.run('project.set', { name: project, spares: 0 });
});

test('TTL indexes run on a head and its forks, and eat no pin, past position or spare', async () => {
  const main = await tilde.project();
  const admin = mongod.client.db('admin');
  const c = tilde.db(main).collection('c');
  await admin.command({ setParameter: 1, ttlMonitorEnabled: false });
  await c.insertMany(numbered(3000, (n) => ({ at: n < 2 ? new Date('0001-01-01') : new Date('2100-01-01') })));
  await c.createIndex({ at: 1 }, { expireAfterSeconds: 60 });
  const pin = (await tilde.run('pin.create', { ref: main, name: 'full' })).ref;
  const [frozen, moving] = [await tilde.fork(pin), await tilde.fork(main)];
  // Its copy, with the TTL running, becomes the spare that the pin takes.
  await tilde.run('checkout', { alias: moving });
  await tilde.run('release', { alias: moving });
  for (const ref of [pin, frozen, moving]) await tilde.db(ref).collection('c').findOne();
  await admin.command({ setParameter: 1, ttlMonitorEnabled: true });
  await ttlPass();

  const counts = (...refs) => Promise.all(refs.map((ref) => tilde.db(ref).collection('c').countDocuments()));
  expect(await counts(main, moving, pin, frozen)).toEqual([2998, 2998, 3000, 3000]);
  for (const ref of [pin, frozen])
    expect((await tilde.db(ref).collection('c').indexes())[1].expireAfterSeconds).toBe(60);
  await tilde.db(frozen).collection('c').createIndex({ at: 1 }, { expireAfterSeconds: 60 });
  for (const alias of [main, moving, frozen]) await tilde.converges(alias);

  await tilde.db(frozen).command({ collMod: 'c', index: { name: 'at_1', expireAfterSeconds: 60 } });
  await tilde.run('reset', { alias: main, to: pin });
  await ttlPass();
  expect(await counts(main, frozen, pin)).toEqual([2998, 2998, 3000]);
  for (const alias of [main, frozen]) await tilde.converges(alias);
});

test('a position between a capped insert and its eviction holds what history does', async () => {
  const main = await tilde.project();
  const c = await tilde.db(main).createCollection('c', { capped: true, size: 4096, max: 2 });
  for (const _id of [3, 1, 2]) await c.insertOne({ _id });
  const past = tilde.db(`${main}:${(await tilde.head(main)) - 1}`).collection('c');
  expect(await past.find().toArray()).toEqual([{ _id: 3 }, { _id: 1 }, { _id: 2 }]);
  expect(await past.options()).toMatchObject({ max: 2, size: 4096 });
});

test('a copy on which a TTL pass is under way is dropped, since it would go on losing documents unseen', async () => {
  const admin = mongod.client.db('admin');
  await admin.command({ setParameter: 1, ttlMonitorEnabled: false });
  const alias = await tilde.fork(await tilde.project());
  // With images MongoDB deletes one document at a time, so that the pass lasts.
  const images = { changeStreamPreAndPostImages: { enabled: true } };
  const c = await (await tilde.physical(alias)).createCollection('c', images);
  await c.createIndex({ at: 1 }, { expireAfterSeconds: 1 });
  const empty = await tilde.head(alias);
  await c.insertMany(numbered(30_000, () => ({ at: new Date(1e12) })));
  await tilde.head(alias);
  await admin.command({ setParameter: 1, ttlMonitorEnabled: true });
  await vi.waitFor(async () => expect(await c.estimatedDocumentCount()).toBeLessThan(30_000), {
    timeout: 20_000,
    interval: 5,
  });
  const database = await databaseOf(alias);
  await tilde.run('reset', { alias, to: String(empty) });
  expect(await all(tilde.db(alias).collection('c'))).toEqual([]);
  expect(await databaseOf(alias)).not.toBe(database);
});

test('a spare that cannot be moved gives way to a new copy', async () => {
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertMany(numbered(3));
  await tilde.run('project.set', { name: projectOf(main), spares: 1 });
  tilde.on('moved', () => Promise.reject(new Error('refused')));
  expect(await all(tilde.db(await tilde.fork(main)).collection('c'))).toEqual(numbered(3));
  await tilde.run('project.delete', { name: projectOf(main), yes: true });
});

test('a cancelled checkout waits for its last write, which would bring the dropped database back', async () => {
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertMany(numbered(3));
  const alias = await tilde.fork(main);
  const admin = mongod.client.db('admin');
  const { count } = await admin.command({ configureFailPoint: 'hangDuringBatchInsert', mode: 'alwaysOn' });
  const cancel = new AbortController();
  const steps = [];
  const checkout = tilde.run('checkout', { alias }, cancel.signal).catch(() => steps.push('cancelled'));
  await admin.command({ waitForFailPoint: 'hangDuringBatchInsert', timesEntered: count + 1, maxTimeMS: 30_000 });
  cancel.abort();
  await tilde.head(main);
  steps.push('written');
  await admin.command({ configureFailPoint: 'hangDuringBatchInsert', mode: 'off' });
  await checkout;
  expect(steps).toEqual(['written', 'cancelled']);
});

test("a large collection's indexes are built side by side, and listed in the order of their names", async () => {
  const main = await tilde.project();
  const names = ['a', 'b', 'c'];
  const source = tilde.db(main).collection('c');
  await source.insertMany(numbered(50_000));
  await source.createIndexes(names.toReversed().map((name) => ({ key: { n: 1, [name]: 1 }, name })));
  const copy = (await tilde.physical(await tilde.fork(main))).collection('c');
  expect((await copy.indexes()).map(({ name }) => name)).toEqual(['_id_', ...names]);
});
