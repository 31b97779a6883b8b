import { MongoClient } from 'mongodb';
import { expect, test } from 'vitest';
import { LIMITS } from '../../proxy/limits.ts';
import { serve } from '../../proxy/server.ts';
import { startProxy } from '../../proxy/start.ts';
import { readNodes } from '../../src/server/routers/nodes.ts';
import { SOON, startRig } from './support.ts';

test('a gate waits for a transaction on one router, and holds commands on all, a newcomer too', async () => {
  const rig = await startRig();
  const main = rig.branch('shop~main');
  const { fleet } = await rig.lead({ routes: [main] });
  const [a, b] = await Promise.all([rig.route(), rig.route({ run: startProxy })]);
  await a.c('shop~main').insertOne({ _id: 0 });
  const session = b.client.startSession();
  session.startTransaction();
  await b.c('shop~main').insertOne({ _id: 1 }, { session });
  expect(await fleet.activity()).toMatchObject([{ database: main.database, users: 1 }]);

  let isShut = false;
  const shutting = fleet.shut(main.database).finally(() => (isShut = true));
  await fleet.applied();
  expect(isShut).toBe(false);
  await session.commitTransaction();
  expect(await shutting).toEqual({ quiet: true });

  const all = [a, b, await rig.route()];
  const writes = all.map((router) => router.c('shop~main').insertOne({}));
  for (const router of all) await expect.poll(router.held, SOON).toBe(1);
  expect(await rig.direct(main).countDocuments()).toBe(2);
  const next = rig.branch('shop~main');
  fleet.updateRoutes({ version: 0, set: [next], removed: [] });
  fleet.open(main.database);
  await Promise.all(writes);
  expect([await rig.direct(main).countDocuments(), await rig.direct(next).countDocuments()]).toEqual([2, 3]);
  expect(rig.logged).toEqual([]);
});

test("bars, reservations and a gate for some collections outlast their leader, until the next one's table", async () => {
  const rig = await startRig();
  const routes = ['a~main', 'b~main', 'c~main', 'd~main'].map((name) => rig.branch(name));
  const first = await rig.lead({ routes });
  first.fleet.bar(routes[0].database, 'It is withheld.');
  first.fleet.reserveIndexes(routes[1].database, ['c']);
  await first.fleet.shut(routes[2].database, ['c']);
  expect(await first.resign()).toEqual({ cursors: [], quiet: routes.map(({ database }) => database) });

  const router = await rig.route();
  await expect(router.c('a~main').findOne()).rejects.toThrow('It is withheld.');
  await router.client.db('c~main').collection('other').insertOne({});
  await router.c('d~main').insertMany([{}, {}]);
  const cursor = router.c('d~main').find({}, { batchSize: 1 });
  await cursor.next();
  const [index, write] = [router.c('b~main').createIndex({ n: 1 }), router.c('c~main').insertOne({})];
  await expect.poll(router.held, SOON).toBe(2);

  const { fleet } = await rig.lead({ routes, shut: [routes[2].database] });
  await index;
  expect(await router.c('a~main').findOne()).toBeNull();
  expect(await cursor.next()).not.toBeNull();
  expect(await router.held()).toBe(1);
  fleet.open(routes[2].database);
  await write;
});

test('a router that cannot reach the leader is evicted, says so, and what it could reach is not quiet', async () => {
  const rig = await startRig();
  const main = rig.branch('shop~main');
  const leader = await rig.lead({ routes: [main] });
  const router = await rig.route();
  const c = router.c('shop~main');
  await c.insertMany([{}, {}]);
  const cursor = c.find({}, { batchSize: 1 });
  await cursor.next();
  const session = router.client.startSession();
  session.startTransaction();
  await c.insertOne({}, { session });

  leader.cutOff();
  expect(await leader.fleet.shut(main.database)).toEqual({ quiet: false });
  leader.fleet.open(main.database);
  await expect(c.findOne({}, { maxTimeMS: 50 })).rejects.toThrow('its lease');
  const problem = expect.stringContaining(`cannot reach the leader at ${leader.admin}`);
  await expect
    .poll(() => readNodes(rig.upstream, rig.installation), SOON)
    .toMatchObject([{ problem, connected: false }]);
  const later = rig.branch('shop~later');
  leader.set(later);
  expect(await leader.fleet.shut(later.database)).toEqual({ quiet: true });

  const waiting = c.countDocuments();
  leader.reachable = true;
  expect(await waiting).toBe(2);
  await expect(cursor.next()).rejects.toMatchObject({ code: 43 });
  await expect(session.commitTransaction()).rejects.toMatchObject({ code: 251 });
  expect((await leader.resign()).quiet).toEqual([later.database]);
  expect(await (await rig.lead({ routes: [main] })).fleet.evict(main.database)).toEqual({ quiet: false });
});

const shunningAtOnce = (options, host) => serve(options, host, { ...LIMITS, shunMs: 0, sweepMs: 20 });

test('drivers leave a router that has been evicted, and come back to it', async () => {
  const rig = await startRig();
  const main = rig.branch('shop~main');
  const leader = await rig.lead({ routes: [main] });
  const { port } = await rig.route({ run: shunningAtOnce });
  await using client = new MongoClient(`mongodb://127.0.0.1:${port}`, { heartbeatFrequencyMS: 500 });
  let server;
  client.on('serverDescriptionChanged', ({ newDescription }) => (server = newDescription));
  await client.connect();

  leader.cutOff();
  await leader.fleet.applied();
  await expect.poll(() => server.error?.message, SOON).toContain('has no lease');
  leader.reachable = true;
  await expect.poll(() => server.type, SOON).toBe('Mongos');
});

test('a lease that cannot be renewed only pauses, and a router that stops in order leaves copies quiet', async () => {
  const rig = await startRig();
  const main = rig.branch('shop~main');
  const { fleet } = await rig.lead({ routes: [main] });
  let outage = Promise.withResolvers<void>();
  outage.resolve();
  const run = (...call) => outage.promise.then(() => rig.upstream.run(call[0], call[1]));
  const router = await rig.route({ upstream: { hosts: rig.upstream.hosts, run }, run: shunningAtOnce });
  await router.c('shop~main').insertMany([{}, {}]);
  const cursor = router.c('shop~main').find({}, { batchSize: 1 });
  await cursor.next();

  outage = Promise.withResolvers();
  await expect.poll(() => router.problem(), SOON).toContain('waiting for MongoDB');
  const next = cursor.next();
  await expect.poll(router.held, SOON).toBe(1);
  await fleet.activity();
  expect(await router.client.db('admin').command({ hello: 1 })).toMatchObject({ ok: 1 });
  outage.resolve();
  expect(await next).not.toBeNull();

  await router.client.close();
  await router.close();
  expect(await fleet.shut(main.database)).toEqual({ quiet: true });
  expect(await readNodes(rig.upstream, rig.installation)).toEqual([]);
  expect(await fleet.metrics()).toContain('tilde_router_evictions_total 0');
});
