// Two proxies in front of one MongoDB, as a driver meets them: both in its URI, or behind one TCP balancer.
import { Long, UUID } from 'bson';
import { expect, onTestFinished, test } from 'vitest';
import { startRelay } from '../soak/relay.ts';
import { sharedMongod } from '../support/mongod.ts';
import { connect, newCopy, rawClient, routeTo, startFixture } from './support.ts';
import { hostOf, patiently, startWorkload } from './workload.ts';

/** Before it resumes a change stream, the driver waits this long to close its cursor on the router that is gone. */
const IMPATIENT = { serverSelectionTimeoutMS: 2000 };

async function relayTo(target) {
  const relay = await startRelay(target);
  onTestFinished(() => relay[Symbol.dispose]());
  return relay;
}

async function start() {
  const copy = newCopy();
  const routes = { version: 0, set: [routeTo('a~b', copy)], removed: [] };
  const routers = await Promise.all([0, 1].map(() => startFixture({ routes })));
  const direct = (await connect(sharedMongod().uri)).db(copy).collection('c');
  await direct.insertOne({ _id: 0, n: 0 });
  return { copy, routers, direct };
}

/** `lose` makes the router that next gets this text vanish, before the command reaches it or before its reply is back. */
async function startListed() {
  const started = await start();
  const relays = await Promise.all(started.routers.map(({ proxy }) => relayTo(() => proxy.port)));
  const client = await connect(`mongodb://${relays.map(hostOf).join()}/`, { ...IMPATIENT, localThresholdMS: 60_000 });
  const used = new Set();
  client.on('connectionCheckedOut', ({ address }) => used.add(address));
  await expect
    .poll(
      () =>
        client
          .db('a~b')
          .command({ ping: 1 })
          .then(() => used.size),
      patiently,
    )
    .toBe(2);
  async function lose(text, delivered) {
    const traps = relays.map((relay) => relay.trap(text));
    const [index, link] = await Promise.race(traps.map(async ({ caught }, at) => [at, await caught]));
    for (const trap of traps) trap[Symbol.dispose]();
    if (delivered) expect(await link.deliver()).toBe(true);
    relays[index].shut();
    return started.routers[1 - index];
  }
  return { ...started, client, items: client.db('a~b').collection('c'), lose };
}

const INCREMENT = [{ _id: 0 }, { $inc: { n: 1 } }] as const;

test.each([true, false])('a write is made once if its router dies (delivered: %s)', async (delivered) => {
  const { items, direct, lose } = await startListed();
  const [, result] = await Promise.all([lose('$inc', delivered), items.updateOne(...INCREMENT)]);
  expect([result.modifiedCount, await direct.findOne()]).toEqual([1, { _id: 0, n: 1 }]);
});

test.each([true, false])('a commit on another router tells the true outcome (delivered: %s)', async (delivered) => {
  const { client, items, direct, copy, lose } = await startListed();
  let runs = 0;
  const [survivor] = await Promise.all([
    lose('commitTransaction', delivered),
    client.withSession((session) =>
      session.withTransaction(() => {
        runs++;
        return items.updateOne(...INCREMENT, { session });
      }),
    ),
  ]);
  expect([runs, await direct.findOne()]).toEqual([delivered ? 1 : 2, { _id: 0, n: 1 }]);
  expect(await survivor.proxy.shut(copy)).toEqual({ quiet: true });
});

test('a change stream resumes on the other router, and misses nothing', async () => {
  const { items, direct, lose } = await startListed();
  await using stream = items.watch([], { maxAwaitTimeMS: 50 });
  await stream.tryNext();
  await direct.insertOne({ _id: 1 });
  const [, event] = await Promise.all([lose('getMore', true), stream.next()]);
  expect(event).toMatchObject({ ns: { db: 'a~b' }, documentKey: { _id: 1 } });
});

test('cursors stay on their routers, and a session reads its own writes on both', async () => {
  const { client, items, routers } = await startListed();
  await using session = client.startSession({ causalConsistency: true });
  const cursors = [];
  for (let _id = 1; _id <= 20; _id++) {
    await items.insertOne({ _id }, { session });
    cursors.push(items.find({}, { session, batchSize: 1, sort: { _id: -1 }, readConcern: { level: 'majority' } }));
    expect(await cursors.at(-1).next()).toEqual({ _id });
  }
  const open = () => Promise.all(routers.map(({ metric }) => metric('open_cursors')));
  expect((await open()).reduce((a, b) => a + b)).toBe(20);
  for (const [index, cursor] of cursors.entries()) {
    expect(await cursor.next()).toMatchObject({ _id: index });
    await cursor.close();
  }
  expect(await open()).toEqual([0, 0]);
});

test('a router in the URI stops in order, and no command fails', async () => {
  const { routers } = await start();
  const client = await connect(`mongodb://${routers.map(({ proxy }) => hostOf(proxy)).join()}/`, IMPATIENT);
  const workload = await startWorkload(client, 'a~b');
  await workload.progress();
  await routers[0].proxy.close();
  await workload.progress();
  await workload.check();
});

test('so does one behind a balancer', async () => {
  const { routers } = await start();
  let [ports, turn] = [routers.map(({ proxy }) => proxy.port), 0];
  const balancer = await relayTo(() => ports[turn++ % ports.length]);
  const client = await connect(`mongodb://${hostOf(balancer)}/?loadBalanced=true`, { monitorCommands: true });
  const services = new Set();
  client.on('commandSucceeded', ({ serviceId }) => services.add(String(serviceId)));
  const workload = await startWorkload(client, 'a~b');
  await workload.progress();
  expect(services.size).toBe(2);
  ports = ports.slice(1);
  await routers[0].proxy.close();
  await workload.progress();
  await workload.check();
});

test('behind a balancer, the cursors and the transaction of a connection end with it', async () => {
  const { routers, direct, copy } = await start();
  const [{ proxy, metric }] = routers;
  const client = await rawClient(proxy.port);
  expect(await client.run({ hello: 1, loadBalanced: true, $db: 'admin' })).toHaveProperty('serviceId');
  await client.run({ find: 'c', batchSize: 0, $db: 'a~b' });
  const fields = { lsid: { id: new UUID() }, txnNumber: Long.ONE, autocommit: false, startTransaction: true };
  await client.run({ insert: 'c', documents: [{ _id: 1 }], ...fields, $db: 'a~b' });
  expect([await metric('open_cursors'), await metric('open_transactions')]).toEqual([1, 1]);
  client.socket.destroy();
  await direct.insertOne({ _id: 1 }, { maxTimeMS: 20_000 });
  await expect.poll(async () => [await metric('open_cursors'), await metric('open_transactions')]).toEqual([0, 0]);
  expect(await proxy.shut(copy)).toEqual({ quiet: true });
});

/** A session's first transaction, whose commands the test sends to the routers that it chooses. */
function rawTransaction() {
  const fields = { lsid: { id: new UUID() }, txnNumber: Long.ONE, autocommit: false };
  return async ({ proxy }, body, $db = 'a~b') => (await rawClient(proxy.port)).run({ ...body, ...fields, $db });
}

const TRANSIENT = { errorLabels: ['TransientTransactionError'] };

// After such an error a driver unpins its session, so its abort may go to any router.
test("no gate waits for a transaction that MongoDB's error has ended", async () => {
  const { routers, direct } = await start();
  const send = rawTransaction();
  await send(routers[0], { find: 'c', startTransaction: true });
  await direct.updateOne(...INCREMENT);
  const update = { update: 'c', updates: [{ q: INCREMENT[0], u: INCREMENT[1] }] };
  expect(await send(routers[0], update)).toMatchObject({ codeName: 'WriteConflict', ...TRANSIENT });
  expect(await routers[0].metric('open_transactions')).toBe(0);
});

test("nor for one that the router's own refusal has ended", async () => {
  const { routers, direct, copy } = await start();
  const [{ proxy, metric }] = routers;
  const send = rawTransaction();
  await send(routers[0], { insert: 'c', documents: [{ _id: 1 }], startTransaction: true });
  await proxy.shut(copy, ['other']);
  proxy.open(copy);
  expect(await send(routers[0], { find: 'other' })).toMatchObject({ code: 251, ...TRANSIENT });
  await expect.poll(() => metric('open_transactions'), patiently).toBe(0);
  await direct.insertOne({ _id: 1 }, { maxTimeMS: 20_000 });
  expect(await proxy.shut(copy)).toEqual({ quiet: true });
});

test('nor for one whose client has hung up on a statement', async () => {
  const [{ proxy, metric, branch }] = (await start()).routers;
  const [client, shut] = [await rawClient(proxy.port), branch('a~shut')];
  await client.run({ find: 'c', $db: 'a~shut' });
  await proxy.shut(shut);
  const fields = { find: 'c', lsid: { id: new UUID() }, txnNumber: Long.ONE, autocommit: false };
  await client.run({ ...fields, startTransaction: true, $db: 'a~b' });
  client.run({ ...fields, $db: 'a~shut' }).catch(() => {});
  await expect.poll(() => metric('held_requests'), patiently).toBe(1);
  client.socket.destroy();
  await expect.poll(() => metric('open_transactions'), patiently).toBe(0);
});

test('a copy stays quiet if a transaction that the router aborts has ended through another', async () => {
  const { routers, copy } = await start();
  const send = rawTransaction();
  await send(routers[0], { insert: 'c', documents: [{ _id: 1 }], startTransaction: true });
  await send(routers[1], { abortTransaction: 1 }, 'admin');
  expect(await routers[0].proxy.evict(copy)).toEqual({ quiet: true });
});

test('a transaction that began on another router cannot read a copy as it was before its checkout', async () => {
  const { routers, copy } = await start();
  const [send, client, spare] = [rawTransaction(), await connect(sharedMongod().uri), newCopy()];
  const reused = client.db(spare).collection<any>('c');
  await reused.insertOne({ _id: 'of the last branch' });
  await send(routers[0], { find: 'c', startTransaction: true });
  await reused.deleteMany({});
  for (const { proxy } of routers) proxy.updateRoutes({ version: 1, set: [routeTo('a~next', spare)], removed: [] });
  expect(await send(routers[1], { find: 'c' }, 'a~next')).toMatchObject({ code: 251, ...TRANSIENT });
  await routers[0].proxy.evict(copy);
});

test('a router that has missed changes ends a cursor however long that has been idle', async () => {
  const { proxy, branch, connect: open } = await startFixture({ limits: { cursorIdleMs: 0 } });
  branch('a~b');
  const items = (await open()).db('a~b').collection('c');
  await items.insertMany([{}, {}]);
  const cursor = items.find({}, { batchSize: 1, noCursorTimeout: true });
  await cursor.next();
  proxy.forget();
  await expect(cursor.next()).rejects.toMatchObject({ codeName: 'CursorNotFound' });
});
