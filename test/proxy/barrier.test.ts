import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Barriers } from '../../proxy/gate/barriers.ts';
import { TildeError } from '../../src/base/errors.ts';
import { newName, routeTo, startFixture } from './support.ts';

async function start(barrier = true) {
  const fixture = await startFixture({ barrier });
  const [copy, other] = [fixture.branch('a~b'), fixture.branch('a~c')];
  const client = await fixture.connect();
  for (const name of ['a~b', 'a~c']) await client.db(name).collection('c').insertOne({ _id: 0 });
  async function barriersOf(work) {
    fixture.calls.barrier.length = 0;
    await work();
    return [...fixture.calls.barrier];
  }
  return { ...fixture, copy, other, client, c: client.db('a~b').collection('c'), barriersOf };
}

test("a write's reply waits for the barrier, and does not hold up the gate", async () => {
  const { host, proxy, copy, c } = await start();
  const [called, released] = [Promise.withResolvers(), Promise.withResolvers()];
  host.barrier = () => {
    called.resolve();
    return released.promise;
  };
  let acknowledged = false;
  const insert = c.insertOne({ _id: 1 }).then(() => (acknowledged = true));
  await called.promise;
  await proxy.shut(copy);
  proxy.open(copy);
  expect(await c.countDocuments()).toBe(2);
  expect(acknowledged).toBe(false);
  released.resolve();
  await insert;
});

test('each kind of write passes the barrier for what it wrote, and nothing else does', async () => {
  const { client, proxy, copy, other, c, barriersOf } = await start();
  const adopted = newName('adopted');
  proxy.setRoute(routeTo('old~main', adopted));
  const merge = [{ $merge: { into: { db: 'a~c', coll: 'd' } } }];
  expect(await barriersOf(() => c.createIndex({ a: 1 }))).toEqual([[copy]]);
  expect(await barriersOf(() => c.aggregate(merge).toArray())).toEqual([[other]]);
  expect(await barriersOf(() => client.db(adopted).collection('c').insertOne({}))).toEqual([[adopted]]);
  expect(await barriersOf(() => client.db(newName('plain')).collection('c').insertOne({}))).toEqual([]);
  expect(await barriersOf(() => c.aggregate().toArray())).toEqual([]);
  await client.withSession(async (session) => {
    const { cursor } = await client
      .db('a~b')
      .command({ aggregate: 'c', pipeline: merge, cursor: { batchSize: 0 } }, { session, useBigInt64: true });
    const getMore = () => client.db('a~b').command({ getMore: cursor.id, collection: 'c' }, { session });
    expect(await barriersOf(getMore)).toEqual([[other]]);
  });
});

test('a transaction passes the barrier at its commit', async () => {
  const { client, copy, other, c, barriersOf } = await start();
  await using session = client.startSession();
  session.startTransaction();
  expect(await barriersOf(() => c.insertOne({}, { session }))).toEqual([]);
  await client.db('a~c').collection('c').insertOne({}, { session });
  expect(await barriersOf(() => session.commitTransaction())).toEqual([[copy, other]]);
  expect(await barriersOf(() => session.commitTransaction())).toEqual([[copy, other]]);
});

test('a barrier that fails is a write concern error', async () => {
  const { host, c } = await start();
  host.barrier = () => Promise.reject(new TildeError('TIMEOUT', 'Capture is behind.', 'See its status.'));
  const failure = { name: 'MongoWriteConcernError', code: 64, message: expect.stringContaining('Capture is behind.') };
  await expect(c.insertOne({ _id: 1 })).rejects.toMatchObject(failure);
  expect(await c.countDocuments()).toBe(2);
});

test('declaring a suspended TTL passes the barrier first, even where writes do not wait for it', async () => {
  const { host, client, branch, barriersOf } = await start(false);
  const suspended = ['c', 'd'].map((collection) => ({ collection, index: 'at_1', seconds: 60 }));
  const copy = branch('a~frozen', { suspended });
  const db = client.db('a~frozen');
  const declare = (name) => db.collection(name).createIndex({ at: 1 }, { expireAfterSeconds: 60 });
  expect(await barriersOf(() => db.collection('c').insertOne({}))).toEqual([]);
  expect(await barriersOf(() => declare('c'))).toEqual([[copy]]);
  host.barrier = () => Promise.reject(new TildeError('TIMEOUT', 'Capture is behind.', 'See its status.'));
  await expect(declare('d')).rejects.toThrow('Capture is behind.');
  expect(await db.listCollections({ name: 'd' }).toArray()).toEqual([]);
});

function sharedBarriers() {
  const calls = [];
  const barriers = new Barriers({
    barrier([database], time) {
      calls.push({ database, time, ...Promise.withResolvers() });
      return calls.at(-1).promise;
    },
  });
  const outcomes = {};
  const pass = (time, database = 'a') =>
    void barriers.pass(database, time).then(
      () => (outcomes[time] = 'in'),
      () => (outcomes[time] = 'failed'),
    );
  return { calls, outcomes, pass };
}

test('one answer lets go of the writes up to the time that it names, in that database alone', async () => {
  const { calls, outcomes, pass } = sharedBarriers();
  for (const time of [3n, 9n, 5n, 7n]) pass(time);
  pass(4n, 'b');
  calls[0].resolve(5n);
  await setImmediate();
  expect(outcomes).toEqual({ 3: 'in', 5: 'in' });
  expect(calls.map(({ database, time }) => database + time)).toEqual(['a3', 'b4', 'a7']);
});

test('a marker or a failure answers only the writes that came before it was asked for', async () => {
  const { calls, outcomes, pass } = sharedBarriers();
  for (const time of [5n, 4n, 8n]) pass(time);
  calls[0].resolve(undefined);
  await setImmediate();
  pass(6n);
  calls[1].reject(new Error('stalled'));
  await setImmediate();
  expect(outcomes).toEqual({ 5: 'in', 4: 'failed', 8: 'failed' });
  expect(calls.map(({ time }) => time)).toEqual([5n, 4n, 6n]);
});

test('only a majority write of one document is waited for by its time', async () => {
  const { host, c } = await start();
  const times = [];
  host.barrier = async (_databases, time) => void times.push(typeof time);
  await c.insertOne({});
  await c.insertOne({}, { writeConcern: { w: 'majority' } });
  await c.insertOne({}, { writeConcern: { w: 1 } });
  await c.insertMany([{}, {}]);
  expect(times).toEqual(['bigint', 'bigint', 'undefined', 'undefined']);
});
