import { expect, test } from 'vitest';
import { isReserved } from '../../src/base/database-names.ts';
import { sharedMongod } from '../support/mongod.ts';
import { connect, newCopy, newName, routeTo, startFixture } from './support.ts';

async function start(options = {}) {
  const fixture = await startFixture(options);
  const [copy, otherCopy] = [fixture.branch('shop~main'), fixture.branch('shop~fix')];
  const [client, direct] = [await fixture.connect(), await connect(sharedMongod().uri)];
  const db = client.db('Shop~main');
  await db.collection('c').insertOne({ _id: 1 });
  return { ...fixture, copy, otherCopy, client, direct, db, admin: client.db('admin') };
}

const json = (value) => JSON.stringify(value, (_, item) => (typeof item === 'bigint' ? String(item) : item));

test('names outside $db lead to the working copy', async () => {
  const { client, direct, db, admin, otherCopy } = await start();
  const c = db.collection('c');
  await client.bulkWrite([{ namespace: 'shop~fix.bulk', name: 'insertOne', document: { _id: 1 } }]);
  await c.aggregate([{ $out: { db: 'shop~fix', coll: 'out' } }]).toArray();
  await c.aggregate([{ $merge: { into: { db: 'SHOP~FIX', coll: 'merged' } } }]).toArray();
  const functions = { map: 'function () { emit(1, 1); }', reduce: 'function () { return 1; }' };
  const { result } = await db.command({ mapReduce: 'c', ...functions, out: { replace: 'reduced', db: 'Shop~Fix' } });
  expect(result.db).toBe('Shop~Fix');
  await admin.command({ applyOps: [{ op: 'i', ns: 'shop~fix.out', o: { _id: 2, ns: 'shop~fix.out' } }] });
  expect((await admin.command({ dataSize: 'shop~main.c' })).numObjects).toBe(1);
  await admin.command({ renameCollection: 'shop~main.c', to: 'shop~fix.moved' });

  const collections = await direct.db(otherCopy).listCollections().toArray();
  expect(collections.map(({ name }) => name).sort()).toEqual(['bulk', 'merged', 'moved', 'out', 'reduced']);
  expect(await direct.db(otherCopy).collection('out').findOne({ _id: 2 })).toEqual({ _id: 2, ns: 'shop~fix.out' });
  expect(json(await direct.db().admin().listDatabases())).not.toMatch(/shop~/i);
});

test("replies use the client's spelling, and hold no physical name", async () => {
  const { client, db, copy } = await start();
  await db.createCollection('series', { timeseries: { timeField: 't' } });
  await db.command({ profile: 2 });
  const c = db.collection('c');
  const duplicate = { namespace: 'Shop~main.c', name: 'insertOne', document: { _id: 1 } };
  const lookup = { $lookup: { from: 'c', localField: 'a', foreignField: 'a', as: 'b' } };
  const replies = [
    await db.stats(),
    await db.command({ collStats: 'series' }),
    await db.command({ validate: 'c' }),
    await db.command({ listCollections: 1 }),
    await db.command({ listIndexes: 'c' }),
    await db
      .collection('series')
      .aggregate([{ $collStats: { storageStats: {} } }])
      .map(({ ns, storageStats }) => [ns, storageStats.timeseries])
      .toArray(),
    await c.aggregate([{ $listCatalog: {} }]).toArray(),
    await c.find().explain(),
    await c.aggregate([lookup, { $unionWith: 'c' }, { $out: 'out' }]).explain('queryPlanner'),
    await db.command({ aggregate: 'c', pipeline: [lookup, { $merge: 'out' }], explain: true }),
    await c.insertOne({ _id: 1 }).catch((error) => error.message),
    await client.bulkWrite([duplicate]).catch((error) => error.writeErrors.get(0).message),
    await db.createCollection('c', { capped: true, size: 4096 }).catch((error) => error.message),
    await db.collection('system.profile').findOne({ ns: 'Shop~main.c', op: 'insert' }),
    await db.command({ drop: 'c' }),
  ];
  await db.command({ profile: 0 });
  for (const reply of replies) {
    expect(json(reply)).toContain('Shop~main');
    expect(json(reply)).not.toContain(copy);
  }
});

test('operations in progress show under their alias', async () => {
  const { db, admin, copy } = await start();
  const stream = db.collection('c').watch([], { maxAwaitTimeMS: 50 });
  await stream.tryNext();
  const idle = await admin
    .aggregate([{ $currentOp: { idleCursors: true } }, { $match: { ns: 'shop~main.c' } }])
    .toArray();
  expect(idle).toMatchObject([{ ns: 'shop~main.c', cursor: { originatingCommand: { $db: 'shop~main' } } }]);
  const { totals } = await admin.command({ top: 1 });
  expect(Object.keys(totals)).toContain('shop~main.c');
  expect(json([idle, totals])).not.toContain(copy);
  expect(Object.keys(totals).filter((name) => isReserved(name.split('.')[0]))).toEqual([]);
  await stream.close();
});

test("a change stream of the whole cluster shows aliases, and nothing of Tilde's own", async () => {
  const { client, direct, db } = await start();
  const name = newName('watched');
  const stream = client.watch([{ $match: { 'ns.coll': name } }], { maxAwaitTimeMS: 50 });
  const filtered = client.watch([{ $match: { 'ns.db': 'shop~main', operationType: 'rename' } }], {
    maxAwaitTimeMS: 50,
  });
  await Promise.all([stream.tryNext(), filtered.tryNext()]);
  await direct.db(newCopy()).collection(name).insertOne({});
  await db.collection(name).insertOne({});
  await db.collection(name).rename('renamed');
  expect(await stream.next()).toMatchObject({ operationType: 'insert', ns: { db: 'shop~main' } });
  expect(await filtered.next()).toMatchObject({ ns: { db: 'shop~main' }, to: { db: 'shop~main' } });
});

test('reserved names cannot be addressed', async () => {
  const { client, db, admin, copy } = await start();
  const attempts = [
    () => client.db(copy).collection('c').findOne(),
    () => client.db('TILDE_META').collection('c').insertOne({}),
    () =>
      db
        .collection('c')
        .aggregate([{ $out: { db: copy, coll: 'c' } }])
        .toArray(),
    () => admin.command({ renameCollection: `${copy}.c`, to: 'elsewhere.c' }),
  ];
  for (const attempt of attempts) await expect(attempt()).rejects.toThrow('reserved for Tilde');
});

test('listDatabases shows aliases in place of copies, and filters by them', async () => {
  const { admin, calls } = await start();
  const { databases, totalSize } = await admin.command({ listDatabases: 1 });
  const names = databases.map(({ name }) => name);
  expect(names).toEqual(expect.arrayContaining(['admin', 'shop~fix', 'shop~main']));
  expect(names.filter((name) => name.startsWith('tilde_'))).toEqual([]);
  expect(totalSize).toBe(databases.reduce((sum, { sizeOnDisk }) => sum + sizeOnDisk, 0));
  const filtered = await admin.command({ listDatabases: 1, nameOnly: true, filter: { name: /^shop~/ } });
  expect(filtered.databases).toEqual([{ name: 'shop~fix' }, { name: 'shop~main' }]);
  await expect(admin.command({ listDatabases: 1, filter: { $bad: 1 } })).rejects.toThrow('$bad');
  expect(calls.resolve).toEqual(['shop~main']);
});

test('a branch takes no sharding and no grants of its own', async () => {
  const { db, admin } = await start();
  await expect(admin.command({ shardCollection: 'shop~main.c', key: { _id: 1 } })).rejects.toThrow('cannot be sharded');
  await expect(db.command({ createUser: 'u', pwd: 'p', roles: [] })).rejects.toThrow('tildeReadWrite:shop');
  const roles = [{ role: 'read', db: 'shop~main' }];
  await expect(admin.command({ createUser: 'u', pwd: 'p', roles })).rejects.toThrow('tildeRead:shop');
});

test('an adopted database keeps its plain name and its rules', async () => {
  const { proxy, client } = await start();
  const plain = newName('adopted');
  proxy.setRoute(routeTo('old~main', plain, { protected: true }));
  await client.db('old~main').collection('c').insertOne({ _id: 1 });
  expect((await client.db(plain).command({ find: 'c' })).cursor).toMatchObject({
    ns: `${plain}.c`,
    firstBatch: [{ _id: 1 }],
  });
  await expect(client.db(plain).dropDatabase()).rejects.toThrow('tilde branch unprotect old~main');
});

test('a cursor carries on while its database is adopted', async () => {
  const { proxy, client } = await start();
  const plain = newName('adopted');
  await client
    .db(plain)
    .collection('c')
    .insertMany([{ _id: 1 }, { _id: 2 }, { _id: 3 }]);
  const cursor = client.db(plain).collection('c').find().batchSize(1);
  await cursor.next();
  proxy.setRoute(routeTo('old~main', plain));
  await proxy.activity();
  expect(await cursor.toArray()).toEqual([{ _id: 2 }, { _id: 3 }]);
});
