// What capture does when the stream cannot tell it everything.
import { afterAll, expect, test, vi } from 'vitest';
import { BranchWriter } from '../../src/history/writer.ts';
import { all, numbered } from '../support/contents.ts';
import { startMongod } from '../support/mongod.ts';
import { startTilde } from '../support/tilde.ts';
import { writeUnseen } from '../support/unseen.ts';

// With the usual small cache, MongoDB sometimes refuses the largest writes here.
const mongod = await startMongod({ args: ['--wiredTigerCacheSizeGB', '1'] });
const tilde = await startTilde({ upstream: mongod.uri });
afterAll(() => tilde.stop().then(() => mongod.stop()));
const admin = mongod.client.db('admin');

const failCommand = (commands, data, mode = 'alwaysOn') =>
  admin.command({
    configureFailPoint: 'failCommand',
    mode,
    data: { failCommands: commands, appName: 'tilde', ...data },
  });
const stopFailing = () => admin.command({ configureFailPoint: 'failCommand', mode: 'off' });
/** The start has probed the deployment by the time that it listens. */
const failNextStream = (errorCode) =>
  tilde.on('listening', () => failCommand(['aggregate'], { errorCode }, { times: 1 }));
/** The next stream finds that the deployment refuses to show the documents that it copies into a capped collection. */
const hideCopiedDocuments = () => failNextStream(8000);
const loseOplog = () => failNextStream(286);
const TOO_LARGE = { _id: 'k'.repeat(8000), v: 'x'.repeat(16 * 2 ** 20 - 8023) };
const entriesOf = async (ref, input = {}) => (await tilde.run('log', { ref, limit: 10_000, ...input })).entries;

test('a transaction that spans batches is published whole, and no position inside it can be named', async () => {
  const alias = await tilde.project();
  const c = await tilde.db(alias).createCollection('c');
  const before = await tilde.head(alias);
  const { journal } = tilde.parts;
  // Every head that is ever committed passes through this.
  journal.db.exec(
    'CREATE TEMP TABLE heads (lsn); CREATE TEMP TRIGGER seen AFTER UPDATE OF head ON branches BEGIN INSERT INTO heads VALUES (new.head); END',
  );
  await tilde.client.withSession((session) =>
    session.withTransaction(() => c.insertMany(numbered(20_000), { session })),
  );
  const after = await tilde.head(alias);
  expect(journal.db.prepare('SELECT DISTINCT lsn FROM heads').pluck().all()).toEqual([before, after]);
  expect(after - before).toBe(20_000);
  await expect(tilde.run('show', { ref: `${alias}:${before + 5}`, collection: 'c' })).rejects.toThrow(
    /inside a transaction/,
  );
  journal.db.exec('DROP TRIGGER seen');
});

test('a transaction is published without anyone asking, and one over two branches is whole on each', async () => {
  const main = await tilde.project();
  await tilde.db(main).createCollection('c');
  const fork = await tilde.fork(main);
  await tilde.run('checkout', { alias: fork });
  await tilde.client.withSession((session) =>
    session.withTransaction(async () => {
      for (const [_id, alias] of [main, fork, main, fork].entries())
        await tilde.db(alias).collection('c').insertOne({ _id }, { session });
    }),
  );
  const unpublished = () =>
    tilde.parts.journal.column(
      'SELECT count(*) FROM branches WHERE tip > head OR (parent IS NOT NULL AND head = base)',
    );
  await vi.waitFor(() => expect(unpublished()).toEqual([0]), 4000);
  for (const alias of [main, fork]) {
    const [second, first] = await entriesOf(alias);
    expect([second.transaction, first.transaction]).toEqual([first.lsn, first.lsn]);
  }
});

test('writes made while the server is stopped arrive with their own times', async () => {
  const alias = await tilde.project();
  const c = await (await tilde.physical(alias)).createCollection('c');
  let betweenMs;
  await tilde.restart(async () => {
    await c.insertOne({ _id: 1, n: 1 });
    betweenMs = Date.now();
    await vi.waitFor(() => expect(Date.now()).toBeGreaterThan(betweenMs + 1));
    await c.updateOne({}, { $set: { n: 2 } });
  });
  const ref = `${alias}:${new Date(betweenMs).toISOString()}`;
  expect((await tilde.run('show', { ref, collection: 'c' })).documents).toEqual([{ _id: 1, n: 1 }]);
  await tilde.converges(alias);
});

test('a write that the stream cannot deliver leaves a gap in that collection alone', async () => {
  const alias = await tilde.project();
  const db = await tilde.physical(alias);
  await db.collection('good').insertOne({ _id: 1 });
  await tilde.db(alias).createCollection('v', { viewOn: 'bad', pipeline: [] });
  await tilde.restart(async () => {
    await db.collection('bad').insertMany(numbered(3));
    await tilde.direct.withSession((session) =>
      session.withTransaction(() => db.collection('bad').insertOne(TOO_LARGE, { session })),
    );
    await db.collection('bad').deleteOne({ _id: TOO_LARGE._id });
    await db.collection('bad').updateOne({ _id: 0 }, { $set: { n: 'last' } });
  });
  await tilde.converges(alias);
  const { gaps } = await tilde.run('status', { alias });
  expect(gaps).toEqual([
    {
      collection: 'bad',
      from: expect.any(Number),
      to: expect.any(Number),
      reason: expect.stringMatching(/did not show/),
    },
  ]);

  const inside = `${alias}:${gaps[0].from}`;
  await expect(tilde.run('show', { ref: inside, collection: 'bad' })).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  await expect(tilde.fork(inside)).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  expect(await all(tilde.db(inside).collection('good'))).toEqual([{ _id: 1 }]);
  await expect(all(tilde.db(inside).collection('bad'))).rejects.toThrow(/gap/);
  await expect(all(tilde.db(inside).collection('v'))).rejects.toThrow(/gap/);
  const joined = tilde
    .db(inside)
    .collection('good')
    .aggregate([{ $lookup: { from: 'bad', pipeline: [], as: 'bad' } }]);
  await expect(joined.toArray()).rejects.toThrow(/gap/);
  expect(await all(tilde.db(`${alias}:${gaps[0].from - 1}`).collection('bad'))).toEqual(numbered(3));
  expect((await all(tilde.db(`${alias}:${gaps[0].to}`).collection('bad')))[0].n).toBe('last');
});

test('after a lost oplog, a rescan finds documents and DDL, and the time between is a gap', async () => {
  const alias = await tilde.project();
  const db = await tilde.physical(alias);
  for (const name of ['kept', 'dropped', 'renamed']) await db.collection(name).insertMany(numbered(5));
  const before = await tilde.head(alias);
  let duringMs;
  await tilde.restart(async () => {
    await db.collection('kept').deleteOne({ _id: 1 });
    await db.collection('kept').updateOne({ _id: 2 }, { $set: { n: 'new' } });
    await db.collection('kept').createIndex({ n: 1 });
    duringMs = Date.now();
    await db.collection('dropped').drop();
    await db.collection('renamed').rename('moved');
    const capped = await db.createCollection('capped', { capped: true, size: 4096 });
    await capped.insertMany([3, 1, 2].map((_id) => ({ _id })));
    loseOplog();
  });
  await tilde.converges(alias);
  expect((await tilde.run('status', { alias })).gaps).toMatchObject([{ collection: null, from: before + 1 }]);
  const during = { ref: `${alias}:${new Date(duringMs).toISOString()}`, collection: 'kept' };
  await expect(tilde.run('show', during)).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  expect(await all(tilde.db(`${alias}:${before}`).collection('dropped'))).toEqual(numbered(5));
  expect(
    (await entriesOf(alias, { collection: 'kept' })).filter(({ lsn, id }) => lsn > before && id !== undefined),
  ).toHaveLength(2);
});

test('a rescan under writes leaves the head exact', async () => {
  const alias = await tilde.project();
  const c = await (await tilde.physical(alias)).createCollection('c');
  await c.insertMany(numbered(3000));
  await tilde.restart(async () => {
    await c.updateMany({}, { $inc: { n: 1 } });
    loseOplog();
  });
  let writing = true;
  const writer = (async () => {
    for (let n = 0; writing; n++)
      await c.bulkWrite([
        { updateOne: { filter: { _id: (n * 37) % 3000 }, update: { $inc: { n: 1 } } } },
        { deleteOne: { filter: { _id: 2999 - n } } },
      ]);
  })();
  await tilde.fork(alias);
  writing = false;
  await writer;
  await tilde.converges(alias);
});

test('an event that is too large for the stream is read another way, and stops no branch', async () => {
  const [alias, other] = [await tilde.project(), await tilde.project()];
  const c = await tilde.db(alias).createCollection('c');
  await c.insertOne(TOO_LARGE);
  await tilde.db(other).collection('c').insertOne({ _id: 1 });
  for (const each of [alias, other]) {
    await tilde.converges(each);
    expect((await tilde.run('status', { alias: each })).gaps).toEqual([]);
  }
});

test('an _id that no event has room for leaves a gap, after which the branch is right', async () => {
  const alias = await tilde.project();
  const c = await tilde.db(alias).createCollection('c');
  await c.insertOne({ _id: 'k'.repeat(6 * 2 ** 20) });
  const gaps = async () => (await tilde.run('status', { alias })).gaps;
  const closed = [{ reason: expect.stringContaining('too large'), to: expect.any(Number) }];
  await expect.poll(gaps, { timeout: 30_000 }).toMatchObject(closed);
  await tilde.converges(alias);
});

test('a branch whose rescan fails is degraded, says why, and recovers; others go on', async () => {
  const [alias, other] = [await tilde.project(), await tilde.project()];
  const db = await tilde.physical(alias);
  await tilde.restart(hideCopiedDocuments);
  // The next fail point replaces that one, so the stream must have opened.
  await tilde.head(alias);
  await failCommand(['find'], { errorCode: 2, namespace: `${db.databaseName}.c` });
  await db.createCollection('c', { capped: true, size: 4096 });
  expect(await tilde.run('status', { alias })).toMatchObject({
    capture: 'degraded',
    problem: expect.stringMatching(/failCommand/),
  });
  expect(await (await fetch(`${tilde.adminUrl}/metrics`)).text()).toContain('\ntilde_capture_degraded 1\n');
  await expect(tilde.run('release', { alias })).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  await tilde.db(other).collection('c').insertOne({ _id: 1 });
  await tilde.converges(other);
  await stopFailing();
  await vi.waitFor(
    () => expect(tilde.parts.journal.column('SELECT count(*) FROM gaps WHERE toLsn IS NULL')).toEqual([0]),
    10_000,
  );
  expect(await tilde.run('status', { alias })).toMatchObject({ capture: 'ok', gaps: [] });
});

test('verify reports a write that capture never saw, and release logs it', async () => {
  const alias = await tilde.fork(await tilde.project());
  const db = await tilde.physical(alias);
  await db.collection('c').insertMany(numbered(2));
  await tilde.head(alias);
  await writeUnseen(tilde, db, { insert: 'c', documents: [{ _id: 'unseen' }] });
  expect(await tilde.run('verify', { alias })).toMatchObject({
    ok: false,
    problems: [expect.stringContaining('"unseen"')],
  });
  await tilde.run('release', { alias });
  expect(await tilde.db(alias).collection('c').countDocuments()).toBe(3);
  expect((await tilde.run('status', { alias })).gaps).toHaveLength(1);
});

test('documents that came without events leave a gap, though they were evicted before the rescan', async () => {
  const alias = await tilde.project();
  const db = await tilde.physical(alias);
  await db.collection('c').insertMany(numbered(3));
  await tilde.restart(async () => {
    await db.command({ cloneCollectionAsCapped: 'c', toCollection: 'clone', size: 4096 });
    const plain = await db.createCollection('plain', { capped: true, size: 4096 });
    for (const collection of [db.collection('clone'), plain])
      for (const _id of ['a', 'b', 'c']) await collection.insertOne({ _id, pad: 'x'.repeat(3000) });
    hideCopiedDocuments();
  });
  const { lsn } = (await entriesOf(alias, { collection: 'clone' })).find(({ op }) => op === 'create');
  await expect(tilde.run('show', { ref: `${alias}:${lsn}`, collection: 'clone' })).rejects.toMatchObject({
    code: 'HISTORY_GAP',
  });
  expect((await tilde.run('status', { alias })).gaps).toMatchObject([{ collection: 'clone' }]);
  await tilde.converges(alias);
});

test('a clone that is dropped before capture has seen it has its documents in history', async () => {
  const alias = await tilde.project();
  const db = await tilde.physical(alias);
  await db.collection('c').insertMany(numbered(3));
  await tilde.restart(async () => {
    await db.command({ cloneCollectionAsCapped: 'c', toCollection: 'clone', size: 4096 });
    await db.dropCollection('clone');
  });
  const [{ lsn }] = await entriesOf(alias);
  expect(await all(tilde.db(`${alias}:${lsn - 1}`).collection('clone'))).toEqual(numbered(3));
});

test('a bug stops capture loudly at its event, and loses no history', async () => {
  const alias = await tilde.project();
  const c = await tilde.db(alias).createCollection('c');
  const head = await tilde.head(alias);
  {
    using _bug = vi.spyOn(BranchWriter.prototype, 'put').mockImplementation(() => {
      throw new TypeError('a bug');
    });
    await c.insertOne({ _id: 1 });
    await vi.waitFor(async () => expect((await fetch(`${tilde.adminUrl}/readyz`)).status).toBe(503), 10_000);
    expect(tilde.logged.at(-1)).toMatch(new RegExp(`"level":50.*insert event of c in ${alias}: TypeError: a bug`));
  }
  await tilde.parts.capture.barrier();
  expect(await tilde.run('status', { alias })).toMatchObject({ capture: 'ok', gaps: [], head: head + 1 });
});

test('views that go with system.views leave history too', async () => {
  const alias = await tilde.project();
  const db = await tilde.physical(alias);
  await db.createCollection('v', { viewOn: 'c', pipeline: [] });
  await entriesOf(alias);
  await db.dropCollection('system.views');
  expect((await entriesOf(alias))[0]).toMatchObject({ op: 'drop', collection: 'v' });
});
