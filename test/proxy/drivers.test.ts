import mongoose from 'mongoose';
import { expect, onTestFinished, test } from 'vitest';
import { TildeError } from '../../src/base/errors.ts';
import { sharedMongod } from '../support/mongod.ts';
import { connect, newName, startFixture } from './support.ts';

const numbered = (count, more = {}) => Array.from({ length: count }, (_, _id) => ({ _id, ...more }));

test.each(['', '?directConnection=true', '?compressors=zlib', '?readPreference=secondary'])(
  'a URI ending in "%s" reaches the working copy',
  async (query) => {
    const { uri, branch, calls } = await startFixture();
    const copy = branch('shop~main');
    const client = await connect(`${uri}/Shop~Main${query}`);
    await client.db().collection('c').insertMany(numbered(250));
    expect(await client.db().collection('c').find().batchSize(7).toArray()).toEqual(numbered(250));
    expect((await client.db().command({ find: 'c', singleBatch: true })).cursor.ns).toBe('Shop~Main.c');
    expect(await (await connect(sharedMongod().uri)).db(copy).collection('c').countDocuments()).toBe(250);
    expect(calls.resolve).toEqual(['shop~main']);
  },
);

test('hello is that of a router, and starts no checkout', async () => {
  const { connect: open, calls } = await startFixture();
  const hello = await (await open()).db('shop~main').command({ hello: 1 });
  expect(hello).toMatchObject({ msg: 'isdbgrid', isWritablePrimary: true, logicalSessionTimeoutMinutes: 30 });
  expect(['hosts', 'me', 'primary', 'setName', 'electionId'].filter((name) => name in hello)).toEqual([]);
  expect(calls.resolve).toEqual([]);
});

test('mongoose builds its indexes and commits a transaction', async () => {
  const { uri, branch } = await startFixture();
  branch('shop~main');
  const connection = await mongoose.createConnection(`${uri}/shop~main`).asPromise();
  onTestFinished(() => connection.close());
  const User = connection.model('User', new mongoose.Schema({ email: { type: String, unique: true } }));
  await User.init();
  await connection.transaction((session) => User.create([{ email: 'a' }], { session }));
  await expect(User.create({ email: 'a' })).rejects.toThrow('shop~main.users');
});

test.each(['a~b', `long~${'x'.repeat(50)}`])('batches of 16 MB pass both ways through %s', async (alias) => {
  const { connect: open, branch } = await startFixture();
  branch(alias);
  const collection = (await open()).db(alias).collection('c');
  const documents = numbered(5).map(({ _id }) => ({ _id, text: String(_id).repeat(7_000_000) }));
  await collection.insertMany(documents);
  const found = await collection.find().toArray();
  expect(found.map(({ _id, text }) => text === documents[_id].text)).toEqual([true, true, true, true, true]);
  expect((await collection.s.db.command({ find: 'c', limit: 1 })).cursor.ns).toBe(`${alias}.c`);
});

test('a mapped name is routed, and other databases pass through', async () => {
  const { connect: open, branch } = await startFixture({ mapped: ['app'] });
  const copy = branch('app', { alias: 'shop~main' });
  const plain = newName('plain');
  const [client, direct] = [await open(), await connect(sharedMongod().uri)];
  await client.db('APP').collection('c').insertOne({ _id: 1 });
  await client.db(plain).collection('c').insertOne({ _id: 2 });
  expect(await direct.db(copy).collection('c').distinct('_id')).toEqual([1]);
  expect(await direct.db(plain).collection('c').distinct('_id')).toEqual([2]);
});

test('an unknown alias is an error on a connection that stays usable', async () => {
  const { connect: open } = await startFixture();
  const client = await open({ maxPoolSize: 1 });
  let closed = 0;
  client.on('connectionClosed', () => closed++);
  const collection = client.db('no~such').collection('c');
  await expect(collection.findOne()).rejects.toMatchObject({
    code: 26,
    message: 'tilde: There is no no~such. Create it.',
  });
  await collection.insertOne({}, { writeConcern: { w: 0 } });
  expect((await client.db('admin').command({ ping: 1 })).ok).toBe(1);
  expect(closed).toBe(0);
});

test.each([
  ['INVALID_REFERENCE', 26],
  ['POSITION_INVALID', 26],
  ['DISK_FULL', 96],
  ['STORE_UNAVAILABLE', 96],
  ['CORRUPT', 96],
  ['LIMIT_EXCEEDED', 96],
  ['HISTORY_RECLAIMED', 96],
  ['NOT_OWNER', 96],
] as const)('a checkout that fails with %s has code %i', async (cause, code) => {
  const { connect: open, host } = await startFixture();
  host.resolve = () => Promise.reject(new TildeError(cause, 'It failed.', 'Mend it.'));
  const reading = (await open()).db('shop~main').collection('c').findOne();
  await expect(reading).rejects.toMatchObject({ code, message: 'tilde: It failed. Mend it.' });
});

test('a driver retries a write whose checkout found the upstream down', async () => {
  const { connect: open, branch, host } = await startFixture();
  branch('shop~main');
  const { resolve } = host;
  host.resolve = async () => {
    host.resolve = resolve;
    throw new TildeError('UPSTREAM_UNAVAILABLE', 'MongoDB is down.', 'Wait.');
  };
  const collection = (await open()).db('shop~main').collection('c');
  await collection.insertOne({ _id: 1 });
  expect(await collection.countDocuments()).toBe(1);
});

test('a name that resolves without ever getting a route is refused', async () => {
  const { connect: open, host } = await startFixture();
  host.resolve = async () => {};
  await expect((await open()).db('a~b').command({ ping: 1 })).rejects.toMatchObject({ code: 6 });
});

test('an operation runs on any database, without a checkout', async () => {
  const { connect: open, calls, host } = await startFixture();
  const db = (await open()).db('no~such');
  expect(await db.command({ tilde: 'branch.list' })).toEqual({ ok: 1, got: 'branch.list', user: null });
  host.command = () => Promise.reject(new TildeError('CONFLICT', 'It clashes.', 'Resolve it.'));
  await expect(db.command({ tilde: 'merge.apply' })).rejects.toThrow('tilde: It clashes. Resolve it.');
  expect(calls.resolve).toEqual([]);
});

test('a port that is taken is refused with the next step', async () => {
  const { proxy } = await startFixture();
  const second = startFixture({ listen: { host: '127.0.0.1', port: proxy.port } });
  await expect(second).rejects.toMatchObject({ code: 'STARTUP_FAILED', hint: expect.stringContaining('--listen') });
});

test('large requests that overlap keep their own bytes', async () => {
  const { connect: open, branch } = await startFixture();
  branch('a~b');
  const collection = (await open()).db('a~b').collection('c');
  const textOf = (_id) => `${_id},`.repeat(600_000 + 20_000 * _id);
  async function write(first) {
    for (let _id = first; _id < 24; _id += 6) await collection.insertOne({ _id, text: textOf(_id) });
  }
  await Promise.all([0, 1, 2, 3, 4, 5].map(write));
  const intact = await collection
    .find()
    .map(({ _id, text }) => text === textOf(_id))
    .toArray();
  expect(intact).toEqual(Array(24).fill(true));
});
