import { Timestamp } from 'bson';
import { expect, test } from 'vitest';
import { sharedMongod } from '../support/mongod.ts';
import { connect, newCopy, routeTo, startFixture } from './support.ts';

/** `a~b` is writable, and `a~b:1` shares its copy under the given rules. */
async function start(rules = {}) {
  const fixture = await startFixture();
  const copy = newCopy();
  fixture.proxy.setRoute(routeTo('a~b', copy));
  fixture.proxy.setRoute(routeTo('a~b:1', copy, rules));
  const client = await fixture.connect();
  await client.db('a~b').collection('c').insertOne({ _id: 1 });
  return { ...fixture, copy, client, db: client.db('a~b:1'), writable: client.db('a~b'), admin: client.db('admin') };
}

const aggregate = (...pipeline) => ({ aggregate: 'c', pipeline, cursor: {} });
const functions = { map: 'function () { emit(1, 1); }', reduce: 'function () { return 1; }' };

test('a read-only route refuses every kind of write', async () => {
  const { db, writable, admin } = await start({ readOnly: true });
  const writes = [
    [db, { insert: 'c', documents: [{}] }],
    [db, { update: 'c', updates: [{ q: {}, u: { a: 1 } }] }],
    [db, { delete: 'c', deletes: [{ q: {}, limit: 0 }] }],
    [db, { findandmodify: 'c', remove: true }],
    [db, { create: 'd' }],
    [db, { createIndexes: 'c', indexes: [{ key: { a: 1 }, name: 'a' }] }],
    [db, { collMod: 'c' }],
    [db, { convertToCapped: 'c', size: 4096 }],
    [db, { drop: 'c' }],
    [db, { dropDatabase: 1 }],
    [db, { aCommandOfTheFuture: 'c' }],
    [db, aggregate({ $out: 'd' })],
    [db, aggregate({ $merge: 'd' })],
    [db, aggregate({ $merge: { into: { coll: 'd' } } })],
    [db, aggregate({ $merge: { into: { db: '', coll: 'd' } } })],
    [db, { mapReduce: 'c', ...functions, out: 'd' }],
    [writable, aggregate({ $out: { db: 'a~b:1', coll: 'd' } })],
    [admin, { renameCollection: 'a~b:1.c', to: 'a~b.d' }],
    [admin, { renameCollection: 'a~b.c', to: 'a~b:1.d' }],
    [admin, { bulkWrite: 1, ops: [{ insert: 0, document: {} }], nsInfo: [{ ns: 'a~b:1.c' }] }],
    [admin, { applyOps: [{ op: 'i', ns: 'a~b:1.c', o: { _id: 2 } }] }],
  ];
  for (const [on, write] of writes) await expect(on.command(write)).rejects.toThrow('"a~b:1" is read-only');
  await expect(db.collection('c').insertOne({})).rejects.toThrow('create a branch from it');
  expect(await db.collection('c').find().toArray()).toEqual([{ _id: 1 }]);
});

test('a read-only route can be read, explained and copied from', async () => {
  const { db, writable } = await start({ readOnly: true });
  expect((await db.command({ mapReduce: 'c', ...functions, out: { inline: 1 } })).results).toHaveLength(1);
  await db.command({ explain: { delete: 'c', deletes: [{ q: {}, limit: 0 }] } });
  await db.command(aggregate({ $out: { db: 'a~b', coll: 'saved' } }));
  expect(await writable.collection('saved').countDocuments()).toBe(1);
});

test('a protected route refuses only dropDatabase', async () => {
  const { db, admin } = await start({ protected: true });
  await expect(db.dropDatabase()).rejects.toThrow('is protected');
  const applyOps = [{ op: 'c', ns: 'a~b:1.$cmd', o: { dropDatabase: 1 } }];
  await expect(admin.command({ applyOps })).rejects.toThrow('is protected');
  expect(await db.collection('c').drop()).toBe(true);
});

test('an unreadable collection gives its reason, however it is reached', async () => {
  const { db } = await start({ unreadable: [{ collection: 'gap', reason: 'Its history has a gap.' }] });
  const reads = [
    { find: 'gap' },
    { count: 'gap' },
    { explain: { distinct: 'gap', key: 'a' } },
    aggregate({ $unionWith: 'gap' }),
    aggregate({ $facet: { a: [{ $lookup: { from: 'c', as: 'a', pipeline: [{ $unionWith: { coll: 'gap' } }] } }] } }),
    aggregate({ $lookup: { from: 'gap', as: 'a', pipeline: [] } }),
  ];
  for (const read of reads) await expect(db.command(read)).rejects.toThrow('tilde: Its history has a gap.');
  expect(await db.collection('c').countDocuments()).toBe(1);
});

test('read times and resume tokens from before the handover are refused', async () => {
  const { db, proxy, copy, writable } = await start();
  const streamFrom = (from) => db.command(aggregate({ $changeStream: from }));
  const { operationTime: before } = await writable.command({ insert: 'c', documents: [{ _id: 2 }] });
  const { operationTime: since } = await writable.command({ insert: 'c', documents: [{ _id: 3 }] });
  const [old, recent] = (await streamFrom({ startAtOperationTime: before })).cursor.firstBatch;
  proxy.setRoute(routeTo('a~b:1', copy, { since: { t: since.t, i: since.i } }));
  await proxy.activity();
  const readAt = (atClusterTime) => db.command({ find: 'c', readConcern: { level: 'snapshot', atClusterTime } });
  await expect(readAt(before)).rejects.toMatchObject({ code: 239 });
  for (const from of [
    { startAtOperationTime: new Timestamp({ t: 1, i: 1 }) },
    { resumeAfter: old._id },
    { startAfter: old._id },
  ]) {
    await expect(streamFrom(from)).rejects.toMatchObject({ code: 286 });
  }
  expect((await readAt(since)).cursor.firstBatch).toHaveLength(3);
  expect((await streamFrom({ resumeAfter: recent._id })).ok).toBe(1);
});

test('a suspended TTL is shown, and declaring it again leaves it suspended', async () => {
  const suspended = [
    { collection: 'c', index: 'at_1', seconds: 60 },
    { collection: 'series', index: null, seconds: 90 },
  ];
  const { db, writable, copy } = await start({ suspended });
  await writable.collection('c').createIndex({ at: 1 });
  await writable.createCollection('series', { timeseries: { timeField: 't' } });
  await db.collection('c').createIndex({ at: 1 }, { expireAfterSeconds: 60 });
  await db.createCollection('series', { timeseries: { timeField: 't' }, expireAfterSeconds: 90 });
  await expect(db.collection('c').createIndex({ at: 1 }, { expireAfterSeconds: 5 })).rejects.toMatchObject({
    code: 85,
  });

  const expiries = async (on) => [
    ...(await on.collection('c').listIndexes({ batchSize: 1 }).toArray()).map((index) => index.expireAfterSeconds),
    (await on.listCollections({ name: 'series' }).next()).options.expireAfterSeconds,
  ];
  expect(await expiries(db)).toEqual([undefined, 60, 90]);
  expect(await expiries((await connect(sharedMongod().uri)).db(copy))).toEqual([undefined, undefined, undefined]);
});
