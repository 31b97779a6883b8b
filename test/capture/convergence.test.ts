// Whatever an application does, a branch that is rebuilt from history equals the live one. `npm run test:versions` runs
// this file on each supported MongoDB.
import { Binary, Code, Decimal128, Double, Long, MaxKey, MinKey, ObjectId, Timestamp, UUID } from 'mongodb';
import mongoose from 'mongoose';
import { afterAll, expect, test } from 'vitest';
import { all, contents, numbered } from '../support/contents.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';

const tilde = await startTilde();
afterAll(() => tilde.stop());
const [major] = tilde.parts.upstream.version;

/** Runs the work on a branch and on a plain database. Both must end up alike, with no gap unless one is expected. */
function converges(name, work, { gaps = false, alike = true } = {}) {
  test(name, async () => {
    const alias = await tilde.project();
    const plain = tilde.direct.db(uniqueName('plain'));
    await work(tilde.db(alias), tilde.client);
    await tilde.converges(alias);
    if (!gaps) expect((await tilde.run('status', { alias })).gaps).toEqual([]);
    if (!alike) return;
    await work(plain, tilde.direct);
    expect(await contents(tilde.db(alias))).toEqual(await contents(plain));
    await plain.dropDatabase();
  });
}

converges('every type of _id', async (db) => {
  const ids = [
    ...[1, 2.5, Long.fromString('9007199254740993'), new Decimal128('0.1'), Number.NaN, -Infinity, '', 'a\0b', 'é'],
    ...['x'.repeat(900), new ObjectId('0123456789abcdef01234567'), '0123456789abcdef01234567', null, true, new Date(0)],
    ...[new UUID('00112233445566778899aabbccddeeff'), new Binary(Buffer.of(1), 128), new Timestamp({ t: 1, i: 2 })],
    ...[new MinKey(), new MaxKey(), new Code('x'), { a: 1, b: 2 }, { b: 2, a: 1 }, { a: [1, { b: null }] }],
  ];
  const c = await db.createCollection('c');
  await c.insertMany(
    [...ids, 'gone'].map((_id) => ({ _id, n: 0 })),
    { forceServerObjectId: true },
  );
  await c.updateMany({}, { $inc: { n: 1 } });
  await c.deleteOne({ _id: 'gone' });
  await c.replaceOne({ _id: 1 }, { _id: new Double(1), retyped: true });
});

converges('updates right after an implicit create', async (db) => {
  for (let n = 0; n < 5; n++) {
    const c = db.collection(`c${n}`);
    await c.insertMany(numbered(20), { writeConcern: { w: 1 } });
    await c.updateMany({}, { $inc: { n: 1 } }, { writeConcern: { w: 1 } });
  }
});

converges('a pipeline update that moves a field', async (db) => {
  const c = await db.createCollection('c');
  await c.insertOne({ _id: 1, pad: 'x'.repeat(300), a: 1, b: 2 });
  await c.updateOne({}, [{ $replaceWith: { _id: '$_id', pad: '$pad', b: '$b', a: 7 } }]);
});

converges('a transaction that creates, updates and deletes in a new collection', async (db, client) => {
  await client.withSession((session) =>
    session.withTransaction(async () => {
      const c = db.collection('fresh');
      await c.insertMany(numbered(3), { session });
      await c.updateMany({}, { $inc: { n: 1 } }, { session });
      await c.deleteOne({ _id: 1 }, { session });
    }),
  );
});

converges('indexes of every kind, and changes to them', async (db) => {
  const c = await db.createCollection('c', { collation: { locale: 'en', strength: 2 } });
  await c.insertMany(numbered(5, (n) => ({ s: `S${n}`, at: new Date('2100-01-01'), place: [n, n] })));
  await c.createIndex({ s: 1 }, { unique: true });
  await c.createIndex({ s: -1 }, { collation: { locale: 'simple' } });
  await c.createIndex(
    new Map([
      ['n', 1],
      ['2', -1],
    ]),
    { partialFilterExpression: { n: { $gt: 1 } } },
  );
  await c.createIndex({ at: 1 }, { expireAfterSeconds: 60 });
  await c.createIndex({ place: '2dsphere' });
  await c.createIndex({ '$**': 1 }, { wildcardProjection: { s: 1 } });
  await c.createIndex({ h: 'hashed' });
  await c.createIndex({ gone: 1 });
  await db.collection('t').createIndex({ body: 'text', title: 'text' }, { weights: { title: 3 } });
  await c.dropIndex('gone_1');
  await db.command({ collMod: 'c', index: { keyPattern: { at: 1 }, expireAfterSeconds: 120 } });
  await db.command({ collMod: 'c', index: { name: 'h_hashed', hidden: true } });
  await c.createIndex({ n: 1 });
  await db.command({ collMod: 'c', index: { name: 'n_1', prepareUnique: true } });
  await db.command({ collMod: 'c', index: { name: 'n_1', unique: true } });
});

converges('validators, with documents that fail them', async (db) => {
  await db.collection('c').insertOne({ _id: 1 });
  await db.command({
    collMod: 'c',
    validator: { $jsonSchema: { required: ['n'], properties: { 1: { minimum: new Double(1) } } } },
  });
  await db.command({ collMod: 'c', validationLevel: 'moderate' });
  await db.createCollection('lifted', { validator: { a: /^x/ } });
  await db.command({ collMod: 'lifted', validator: {} });
});

converges('views', async (db) => {
  await db.collection('c').insertMany(numbered(3));
  await db.createCollection('v', { viewOn: 'c', pipeline: [{ $match: { n: 1 } }] });
  await db.createCollection('w', { viewOn: 'v', pipeline: [] });
  await db.createCollection('collated', { viewOn: 'c', pipeline: [], collation: { locale: 'fr' } });
  await db.createCollection('gone', { viewOn: 'c', pipeline: [] });
  await db.command({ collMod: 'v', viewOn: 'c', pipeline: [{ $project: { n: 1 } }] });
  await db.collection('gone').drop();
});

converges('dropDatabase with a view and a time series', async (db) => {
  await db.collection('c').insertOne({ _id: 1 });
  await db.createCollection('v', { viewOn: 'c', pipeline: [] });
  await db.createCollection('ts', { timeseries: { timeField: 't' } });
  await db.dropDatabase();
  await db.collection('after').insertOne({ _id: 1 });
});

converges('a capped collection keeps its order through rollover and resizing', async (db) => {
  const c = await db.createCollection('c', { capped: true, size: 4096, max: 5 });
  for (const _id of [9, 3, 7, 1, 8, 2, 6]) await c.insertOne({ _id, n: 0 });
  await c.updateOne({ _id: 8 }, { $set: { n: 1 } });
  await db.command({ collMod: 'c', cappedSize: 8192, cappedMax: 6 });
  await c.insertOne({ _id: 0 });
});

converges('convertToCapped and cloneCollectionAsCapped', async (db) => {
  await db.collection('c').insertMany([5, 1, 4, 2].map((_id) => ({ _id })));
  await db.command({ cloneCollectionAsCapped: 'c', toCollection: 'clone', size: 4096 });
  await db.command({ convertToCapped: 'c', size: 4096 });
  await db.collection('c').insertOne({ _id: 3 });
});

converges('capped collections that are gone before anyone can look at them', async (db) => {
  await db.collection('c').insertOne({ _id: 1 });
  for (let round = 0; round < 3; round++) {
    await (await db.createCollection('ring', { capped: true, size: 4096 })).drop();
    await db.command({ cloneCollectionAsCapped: 'c', toCollection: 'ring', size: 4096 });
    await db.command({ convertToCapped: 'ring', size: 8192 });
    await db
      .collection('c')
      .aggregate([{ $out: 'plain' }])
      .toArray();
    await db.renameCollection('plain', 'ring', { dropTarget: true });
    await db.dropCollection('ring');
  }
});

converges(
  'a capped collection that is still being filled when its creation is seen',
  async (db) => {
    await db.collection('c').insertMany(numbered(8000));
    await db.command({ convertToCapped: 'c', size: 2 ** 24 });
  },
  { alike: false },
);

converges('a clustered collection', async (db) => {
  const c = await db.createCollection('c', {
    clusteredIndex: { key: { _id: 1 }, unique: true },
    expireAfterSeconds: 3600,
  });
  await c.insertMany(numbered(5));
  await c.createIndex({ n: 1 });
  await c.updateMany({}, { $inc: { n: 1 } });
  await db.command({ collMod: 'c', expireAfterSeconds: 7200 });
});

converges('a time series', async (db) => {
  const c = await db.createCollection('ts', {
    timeseries: { timeField: 't', metaField: 'm' },
    expireAfterSeconds: 1e9,
  });
  for (let n = 0; n < 12; n++) await c.insertOne({ _id: n, t: new Date(1.7e12 + n * 1000), m: { s: n % 3 }, v: n });
  await c.createIndex({ 'm.s': 1, t: -1 });
  await c.deleteMany({ 'm.s': 2 });
  await db.command({ collMod: 'ts', timeseries: { granularity: 'minutes' } });
  await db.createCollection('gone', { timeseries: { timeField: 't' } });
  await db.collection('gone').drop();
});

converges('$out, $merge and renames', async (db) => {
  await db.collection('c').insertMany(numbered(10));
  await db.collection('out').createIndex({ n: 1 }, { unique: true });
  for (const $limit of [5, 3])
    await db
      .collection('c')
      .aggregate([{ $limit }, { $out: 'out' }])
      .toArray();
  await db
    .collection('c')
    .aggregate([{ $out: 'new' }])
    .toArray();
  await db.collection('new').updateMany({}, { $inc: { n: 1 } });
  await db
    .collection('c')
    .aggregate([{ $set: { m: 1 } }, { $merge: 'new' }])
    .toArray();
  await expect(
    db
      .collection('c')
      .aggregate([{ $set: { n: 1 } }, { $out: 'out' }])
      .toArray(),
  ).rejects.toThrow(/E11000/);
  await db.collection('c').rename('new', { dropTarget: true });
});

converges('a rename from another database', async (db, client) => {
  const other = client.db(uniqueName('other'));
  await other.collection('c').insertMany(numbered(4));
  await other.collection('c').createIndex({ n: 1 });
  await client.db('admin').command({ renameCollection: `${other.databaseName}.c`, to: `${db.databaseName}.c` });
  await db.collection('c').updateMany({}, { $inc: { n: 1 } });
});

converges('stored functions, and a collection whose images are turned on and off', async (db) => {
  await db.collection('system.js').insertOne({ _id: 'f', value: new Code('function () {}') });
  const c = await db.createCollection('c');
  await c.insertOne({ _id: 1 });
  await db.collection('system.js').updateOne({}, { $set: { n: 1 } });
  for (const enabled of [true, false]) {
    const images = { changeStreamPreAndPostImages: { enabled } };
    await db.command({ collMod: 'c', ...images });
    await db.createCollection(`created ${enabled}`, images);
    await db.createCollection(`changed ${enabled}`, { changeStreamPreAndPostImages: { enabled: !enabled } });
    await db.command({ collMod: `changed ${enabled}`, ...images });
  }
  await c.updateOne({}, { $set: { n: 1 } });
});

test('a document of exactly 16 MiB', async () => {
  const alias = await tilde.project();
  const c = await tilde.db(alias).createCollection('c');
  await c.insertOne({ _id: 1, n: 1, v: 'x'.repeat(16 * 2 ** 20 - 29) });
  await c.updateOne({}, { $inc: { n: 1 } });
  expect((await c.findOne({}, { raw: true })).length).toBe(16 * 2 ** 20);
  await tilde.run('snapshot.create', { ref: alias });
  await tilde.converges(alias);
});

test('an empty timestamp survives a checkout, where the server allows it', async () => {
  const alias = await tilde.project();
  const c = await tilde.db(alias).createCollection('c');
  await c.insertOne({ _id: 1 });
  await c.updateOne({}, { $set: { at: new Timestamp(0n) } });
  const [{ at }] = await all(tilde.db(await tilde.fork(alias)).collection('c'));
  expect(at.toBigInt() === 0n).toBe(major > 6);
});

test('a mongoose application', async () => {
  const alias = await tilde.project();
  const connection = await mongoose.createConnection(`${tilde.uri}/${alias}`).asPromise();
  const line = new mongoose.Schema({ sku: String, price: mongoose.Schema.Types.Decimal128 });
  const User = connection.model(
    'User',
    new mongoose.Schema({ email: { type: String, unique: true }, credit: Number }, { timestamps: true }),
  );
  const Order = connection.model(
    'Order',
    new mongoose.Schema({ user: { type: 'ObjectId', ref: 'User', index: true }, lines: [line] }),
  );
  const Audit = connection.model('Audit', new mongoose.Schema({ text: String }, { capped: { size: 4096, max: 3 } }));
  await Promise.all([User.init(), Order.init(), Audit.init()]);
  const users = await User.create(numbered(10).map(({ n }) => ({ email: `u${n}@example.com`, credit: 100 })));
  await expect(User.create({ email: 'u1@example.com' })).rejects.toThrow(alias);
  for (const user of users) {
    await connection.transaction(async (session) => {
      await Order.create([{ user, lines: [{ sku: 'a', price: '9.99' }] }], { session });
      await User.updateOne({ _id: user._id }, { $inc: { credit: -10 } }, { session });
    });
    await Audit.create({ text: user.email });
  }
  const order = await Order.findOne().populate('user');
  order.lines.push({ sku: 'b', price: '1' });
  await order.save();
  await User.syncIndexes();
  await connection.close();
  expect(order.user.credit).toBe(90);
  await tilde.converges(alias);
});
