import fs from 'node:fs';
import path from 'node:path';
import { Decimal128, Long, ObjectId } from 'bson';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { nameOf, SOON, unfollowed } from '../sources/support.ts';
import { all, numbered } from '../support/contents.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';
import { sourceOn } from './support.ts';

let tilde;
beforeAll(async () => {
  tilde = await startTilde();
});
afterAll(() => tilde.stop());

/** A branch as it would be made now. */
const fresh = async (main) => tilde.db(await tilde.fork(main));
const ids = async (collection) => (await all(collection)).map(({ _id }) => _id);
const problemOf = async (main) => (await tilde.run('status', { alias: main })).following.problem;

async function expectNoSecret(main) {
  const told = [
    tilde.logged,
    await tilde.run('log', { ref: main, limit: 1000 }),
    await tilde.run('op.list'),
    await tilde.run('events'),
  ];
  expect(JSON.stringify(told)).not.toContain('secret');
  const files = fs.globSync('**/*', { cwd: tilde.stateDir }).map((file) => path.join(tilde.stateDir, file));
  for (const file of files.filter((each) => fs.statSync(each, { throwIfNoEntry: false })?.isFile()))
    expect(fs.readFileSync(file).includes('secret-'), file).toBe(false);
}

test('a followed project gets masked changes, keeps its joins and indexes, and holds nothing real', async () => {
  const { db, uri } = sourceOn(tilde);
  const [people, visits] = [db.collection('people'), db.collection('visits')];
  await people.insertMany(
    numbered(50, (n) => ({ _id: `secret-${n}`, email: `Secret-${n}@corp.example`, tier: 'gold', notes: 'secret-' })),
  );
  await people.createIndex({ email: 1 }, { unique: true, collation: { locale: 'en', strength: 2 } });
  await visits.insertMany(
    numbered(50, (n) => ({ email: `secret-${n}@corp.example`, by: [`secret-${n}`], n: Long.fromInt(n) })),
  );
  await db.collection('unlisted').insertOne({ note: 'secret-' });
  await db.createCollection('gold', { viewOn: 'people', pipeline: [{ $match: { tier: 'gold' } }] });
  const mask = `collections:
    people: { fields: { email: email, tier: keep, notes: remove } }
    visits: { fields: { email: email }, references: { by: people } }`;
  const { alias: main, warnings } = await tilde.run('project.create', { name: uniqueName(), follow: uri, mask });
  expect(warnings).toEqual(['Not listed in the mask, and so empty: unlisted.']);

  await people.updateMany(
    {},
    { $set: { notes: 'secret-later', 'home.street': 'secret-road' }, $push: { tags: 'secret-tag' } },
  );
  await people.replaceOne({ _id: 'secret-1' }, { email: 'secret-1@corp.example', tier: 'gold' });
  await Promise.all([people.deleteOne({ _id: 'secret-2' }), db.collection('unlisted').insertOne({ note: 'secret-' })]);
  await tilde.restart();
  await people.updateOne({ _id: 'secret-3' }, { $set: { 'tags.1': 'secret-after' } });

  const dev = await fresh(main);
  const joined = (localField, foreignField, collation = undefined) =>
    dev
      .collection('visits')
      .aggregate([{ $lookup: { from: 'people', localField, foreignField, as: 'who' } }, { $unwind: '$who' }], {
        collation,
      })
      .toArray();
  expect(await joined('by', '_id')).toHaveLength(49);
  expect(await joined('email', 'email', { locale: 'en', strength: 2 })).toHaveLength(49);
  expect(await dev.collection('visits').countDocuments({ $expr: { $eq: ['$_id', '$n'] } })).toBe(50);
  expect(await dev.collection('gold').countDocuments({ 'home.street': { $type: 'string' }, notes: null })).toBe(48);
  expect(await dev.collection('people').countDocuments({ tags: { $size: 2 } })).toBe(1);
  expect(await dev.collection('people').indexExists('email_1')).toBe(true);
  expect(await dev.collection('unlisted').countDocuments()).toBe(0);
  expect(JSON.stringify([await all(dev.collection('people')), await all(dev.collection('visits'))])).not.toMatch(
    /secret/i,
  );
  expect((await tilde.run('status', { alias: main })).gaps).toEqual([]);
  await expectNoSecret(main);
});

test('references keep a chain whole, as documents move into the sample and out of it', async () => {
  const { db, uri } = sourceOn(tilde);
  await db.collection('customers').insertMany(numbered(100));
  await db.collection('orders').insertMany(numbered(200, (n) => ({ customer: n % 100 })));
  await db
    .collection('lines')
    .insertMany([...numbered(400, (n) => ({ order: n % 200 })), { _id: 400, order: null }, { _id: 401, order: -1 }]);
  // A ring, and replies that hang on it.
  await db
    .collection('notes')
    .insertMany(numbered(300, (n) => (n < 100 ? { customer: n, parent: n } : { parent: n - 100 })));
  const mask = `keepTypes: [number]
collections:
  customers: { sample: 30% }
  orders: { references: { customer: customers } }
  lines: { references: { order: orders } }
  notes: { references: { customer: customers, parent: notes } }`;
  const main = await tilde.project({ follow: uri, mask });
  const kept = await ids((await fresh(main)).collection('customers'));
  expect(Math.abs(kept.length - 30)).toBeLessThan(22);
  async function expectWhole() {
    const dev = await fresh(main);
    const orders = (await all(db.collection('orders'))).filter(({ customer }) => kept.includes(customer));
    const lines = (await all(db.collection('lines'))).filter(
      ({ order }) => order === null || orders.some(({ _id }) => _id === order),
    );
    expect([await all(dev.collection('orders')), await all(dev.collection('lines'))]).toEqual([orders, lines]);
    expect(await ids(dev.collection('notes'))).toEqual([0, 100, 200].flatMap((from) => kept.map((n) => from + n)));
  }
  await expectWhole();
  const [inside, outside] = [kept[0], numbered(100).find(({ _id }) => !kept.includes(_id))._id];
  await db.collection('lines').updateOne({ _id: outside }, { $set: { order: kept[1] } });
  await db.collection('lines').updateOne({ _id: kept[2] }, { $set: { order: outside } });
  await db.collection('lines').updateMany({}, { $set: { seen: true } });
  await expectWhole();
  await db.collection('orders').updateOne({ _id: outside }, { $set: { customer: inside } });
  await db.collection('orders').updateOne({ _id: inside }, { $set: { customer: outside } });
  await expectWhole();
});

test('a collection that is renamed takes the rules of its new name', async () => {
  const { db, uri } = sourceOn(tilde);
  await db.collection('incoming').insertMany(numbered(3, () => ({ a: 'public', b: 'secret-' })));
  const mask = 'collections: { live: { fields: { _id: keep, n: keep, a: keep, b: remove } }, archive: {} }';
  const main = await tilde.project({ follow: uri, mask });
  await db.renameCollection('incoming', 'live');
  expect(await all((await fresh(main)).collection('live'))).toEqual(numbered(3, () => ({ a: 'public' })));
  await db.renameCollection('live', 'archive');
  const hiddenText = expect.not.stringMatching(/public|secret/);
  expect(await all((await fresh(main)).collection('archive'))).toMatchObject(
    Array(3).fill({ a: hiddenText, b: hiddenText }),
  );
  await db.renameCollection('archive', 'elsewhere');
  expect(await all((await fresh(main)).collection('elsewhere'))).toEqual([]);
});

test('indexes that can refuse a value build on masked ones, also when they come later', async () => {
  const { db, uri } = sourceOn(tilde);
  const places = db.collection('places');
  const ring = (n) => [
    [n, 80],
    [n + 1, 80],
    [n + 1.5, 81],
    [n + 1, 82.25],
    [n, 82],
    [n, 80],
  ];
  const crs = { type: 'name', properties: { name: 'urn:x-mongodb:crs:strictwinding:EPSG:4326' } };
  const shapes = (n) => [
    { type: 'Point', coordinates: [179.9 - n / 7, -89.5 + n / 3] },
    { type: 'LineString', coordinates: ring(n).slice(1) },
    { type: 'Polygon', coordinates: [ring(n)] },
    { type: 'MultiPolygon', coordinates: [[ring(n)], [ring(n + 5)]] },
    { type: 'GeometryCollection', geometries: [{ type: 'Polygon', coordinates: [ring(-n)] }] },
    { type: 'Point', coordinates: [n, 1], crs: { ...crs, properties: { name: 'EPSG:4326' } } },
  ];
  const document = (n) => ({
    ...{
      area: shapes(n)[n % 6],
      near: shapes(n)[n % 6],
      pair: [180 - n, new Decimal128(`-${n % 90}.123456789012345678`)],
    },
    ...{ words: 'secret- words', language: ['en', 'french', 'none'][n % 3], key: 1e300 / (n + 1) },
  });
  await places.insertMany(numbered(120, document));
  const main = await tilde.project({
    follow: uri,
    mask: 'collections: { places: { fields: { near: { jitter: 0.5 }, words: text } } }',
  });
  await places.updateOne({ _id: 2 }, { $set: { 'area.coordinates.0.2.0': 3.75 } });
  const keys = [{ area: '2dsphere' }, { near: '2dsphere' }, { pair: '2d' }, { words: 'text' }, { key: 'hashed' }];
  await places.createIndexes(keys.map((key) => ({ key })));
  const copy = (await fresh(main)).collection('places');
  expect([await copy.countDocuments(), (await copy.indexes()).length]).toEqual([120, 6]);
});

test('a unique index that a rule cannot hold is refused, at first and later', async () => {
  const { db, uri } = sourceOn(tilde);
  const mask = 'collections:\n  c:\n    fields: { who: name }';
  await db.collection('c').insertMany(numbered(3, (n) => ({ who: `secret-${n}` })));
  const main = await tilde.project({ follow: uri, mask });
  await db.collection('c').createIndex({ who: 1 }, { unique: true });
  const refusal = /Line 3 of the mask: c.who \(name\) could repeat in the unique index who_1/;
  await expect(tilde.project({ import: uri, mask })).rejects.toThrow(refusal);
  await vi.waitFor(async () => expect(await problemOf(main)).toMatch(refusal), SOON);
  await db.collection('c').dropIndex('who_1');
  await db.collection('c').insertOne({ _id: 3 });
  await vi.waitFor(async () => expect(await problemOf(main)).toBeNull(), SOON);
  expect(await (await fresh(main)).collection('c').countDocuments()).toBe(4);
});

test.for(['a database', 'a branch'])('a time series from %s is masked by measurement', async (kind) => {
  const origin = kind === 'a branch' ? await tilde.project() : undefined;
  const { db, uri } = origin ? { db: tilde.db(origin), uri: origin } : sourceOn(tilde);
  const measure = (from, count) =>
    numbered(count, (n) => ({
      ...{ _id: new ObjectId(), t: new Date(1.7e12 + (from + n) * 1000), m: { who: `secret-${n % 3}`, kind: 'pulse' } },
      ...{ v: 1000 + from + n, n: from + n, o: { note: `secret-${n}`, list: [n, { x: n / 4 }] }, gone: 1 },
    }));
  for (const name of ['moved', 'timed']) {
    await db.createCollection(name, { timeseries: { timeField: 't', metaField: 'm' } });
    await db.collection(name).insertMany(measure(0, 60));
  }
  const mask = 'collections: { moved: {}, timed: { fields: { t: keep, n: keep, m.kind: keep, gone: remove } } }';
  const main = await tilde.project({ follow: uri, mask });
  for (const name of ['moved', 'timed']) await db.collection(name).insertMany(measure(60, 30));
  const dev = await fresh(main);
  const read = (name, filter = {}) => dev.collection(name).find(filter).sort({ t: 1 }).toArray();
  const [moved, timed] = [await read('moved'), await read('timed')];
  expect(timed.map(({ t, n, m, gone }) => [t, n, m.kind, gone])).toEqual(
    measure(0, 90).map(({ t, n }) => [t, n, 'pulse', undefined]),
  );
  expect(new Set(moved.map(({ t }, at) => (t - timed[at].t) / 86_400_000))).toEqual(
    new Set([expect.toSatisfy((days) => days >= 30)]),
  );
  expect(moved.map(({ v, o }) => [v, o])).toEqual(timed.map(({ v, o }) => [v, o]));
  expect(JSON.stringify([moved, timed])).not.toContain('secret');
  // Each of these is answered from the buckets' bounds.
  for (const { v, o, t } of moved.slice(0, 90).filter((_, at) => at % 9 === 0))
    expect(await read('moved', { v, t, 'o.note': o.note })).toHaveLength(1);
  const physical = await tilde.physical(dev.databaseName);
  expect(await physical.command({ validate: 'system.buckets.moved' })).toMatchObject({
    valid: true,
    warnings: [],
  });
  await dev.collection('timed').insertMany(measure(90, 3));
  await tilde.converges(dev.databaseName);
});

const secretsOf = (name) =>
  tilde.direct
    .db('tilde_meta')
    .collection('secrets')
    .countDocuments({ _id: new RegExp(`^${name}/`) });

test('a project that has lost its key stops following, and is not keyed anew', async () => {
  const origin = await tilde.project();
  const people = tilde.db(origin).collection('people');
  await people.insertOne({ _id: 1, name: 'Ada Byron' });
  const main = await tilde.project({ follow: origin, mask: 'collections: { people: {} }' });
  const keyFile = path.join(tilde.stateDir, 'secrets.key');
  await unfollowed(tilde, main, () => fs.renameSync(keyFile, `${keyFile}.aside`));
  await people.insertOne({ _id: 2, name: 'Ada Byron' });
  await vi.waitFor(
    async () => expect(await problemOf(main)).toContain(`key of the mask of ${nameOf(main)} is missing`),
    SOON,
  );
  fs.renameSync(`${keyFile}.aside`, keyFile);
  await vi.waitFor(async () => expect(await problemOf(main)).toBeNull(), SOON);
  const [first, second] = await all((await fresh(main)).collection('people'));
  expect([first.name === 'Ada Byron', second.name]).toEqual([false, first.name]);
});

test('a misspelt name is refused with the nearest, and leaves no project', async () => {
  const { db, uri } = sourceOn(tilde);
  await db
    .collection('people')
    .insertMany([...numbered(20_000, () => ({ home: { street: 'secret-' } })), { home: { street2: 'rare' } }]);
  const name = uniqueName();
  const create = (mask) => tilde.run('project.create', { name, import: uri, mask: `collections:\n  ${mask}` });
  await expect(create('poeple: {}')).rejects.toMatchObject({
    message: expect.stringContaining('Line 2'),
    hint: 'Did you mean people?',
  });
  await expect(create('people:\n    fields: { hom.street: remove }')).rejects.toMatchObject({
    message: expect.stringContaining('Line 3'),
    hint: 'Did you mean home.street?',
  });
  await expect(tilde.run('project.create', { name, mask: 'collections: { a: keep }' })).rejects.toThrow(
    'needs a source',
  );
  const { warnings } = await create('people: { sample: 1%, fields: { home.street2: remove, future: keep } }');
  expect(warnings).toEqual([expect.stringContaining('has "future"')]);
  // An import has no further use for its key.
  expect(await secretsOf(name)).toBe(0);
});

test('a project that is detached forgets its key', async () => {
  const origin = await tilde.project();
  await tilde.db(origin).collection('people').insertOne({ _id: 1, name: 'Ada Byron' });
  const main = await tilde.project({ follow: origin, mask: 'collections: { people: {} }' });
  expect(await secretsOf(nameOf(main))).toBe(1);
  await tilde.run('project.detach', { name: nameOf(main) });
  expect(await secretsOf(nameOf(main))).toBe(0);
  await tilde.converges(main);
});

test.for(['a database', 'a branch'])(
  'replacing the middle of a chain in %s judges its dependants again',
  async (kind) => {
    const origin = kind === 'a branch' ? await tilde.project() : undefined;
    const { db, uri } = origin ? { db: tilde.db(origin), uri: origin } : sourceOn(tilde);
    await db.collection('customers').insertMany(numbered(60));
    await db.collection('orders').insertMany(numbered(60, (n) => ({ customer: n })));
    await db.collection('lines').insertMany(numbered(60, (n) => ({ order: n })));
    const mask = `keepTypes: [number]
collections:
  customers: { sample: 50% }
  orders: { references: { customer: customers } }
  lines: { references: { order: orders } }`;
    const main = await tilde.project({ follow: uri, mask });
    const turned = [{ $set: { customer: { $subtract: [59, '$customer'] } } }, { $out: 'orders' }];
    await db.collection('orders').aggregate(turned).toArray();
    const dev = await fresh(main);
    expect(await ids(dev.collection('lines'))).toEqual(await ids(dev.collection('orders')));
  },
);
