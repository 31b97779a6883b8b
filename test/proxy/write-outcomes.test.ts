// What a client is told of a write that meets a step-down or a lost connection.
import { UUID } from 'bson';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { startRelay } from '../soak/relay.ts';
import { failPoint as holdAt } from '../support/fail-point.ts';
import { startMongod } from '../support/mongod.ts';
import { SOON } from '../support/secured.ts';
import { command, connect, rawClient, startFixture } from './support.ts';

let mongod;
beforeAll(async () => {
  mongod = await startMongod();
});
afterAll(() => mongod?.stop());

const failPoint = (configureFailPoint, mode, data = {}) =>
  mongod.client.db('admin').command({ configureFailPoint, mode, data });
const failOnce = (name, data) => failPoint('failCommand', { times: 1 }, { failCommands: [name], ...data });
const nameOf = (body) => Object.keys(body)[0];
const retryable = () => ({ lsid: { id: new UUID() }, txnNumber: 1n });
const increment = { update: 'c', updates: [{ q: {}, u: { $inc: { n: 1 } }, multi: true }], $db: 'a~b' };

async function start(options = {}) {
  const fixture = await startFixture({ upstream: { hosts: [`127.0.0.1:${mongod.port}`] }, ...options });
  const copy = fixture.branch('a~b');
  const raw = await rawClient(fixture.proxy.port);
  await raw.run({ insert: 'c', documents: [{ _id: 1 }, { _id: 2 }], $db: 'a~b' });
  return { ...fixture, copy, raw };
}

test.each([
  [91, false],
  [189, true],
  [11602, false],
])('a write keeps its reply beside write concern error %i, with the barrier %s', async (code, barrier) => {
  const { raw, calls } = await start({ barrier });
  const { maxWireVersion, topologyVersion } = await raw.run({ hello: 1, $db: 'admin' });
  const transaction = { ...retryable(), autocommit: false };
  const bulk = { bulkWrite: 1, ops: [{ insert: 0, document: {} }], nsInfo: [{ ns: 'a~b.c' }], $db: 'admin' };
  const writes = [
    [increment, { nModified: 2 }],
    [{ insert: 'c', documents: [{ _id: 3 }], ...retryable(), $db: 'a~b' }, { n: 1 }],
    [
      { insert: 'c', documents: [{ _id: 4 }, { _id: 1 }], $db: 'a~b' },
      { n: 1, writeErrors: [{ errmsg: expect.stringContaining('a~b.c') }] },
    ],
    [{ findAndModify: 'c', query: { _id: 3 }, remove: true, $db: 'a~b' }, { value: { _id: 3 } }],
    [{ delete: 'c', deletes: [{ q: { _id: 4 }, limit: 0 }], $db: 'a~b' }, { n: 1 }],
    [{ createIndexes: 'e', indexes: [{ key: { n: 1 }, name: 'n' }], $db: 'a~b' }, { numIndexesAfter: 2 }],
    [{ aggregate: 'c', pipeline: [{ $merge: 'd' }], cursor: {}, $db: 'a~b' }, { cursor: { ns: 'a~b.c' } }],
    ...(maxWireVersion >= 25 ? [[bulk, { nInserted: 1 }]] : []),
    [{ commitTransaction: 1, ...transaction, $db: 'admin' }, {}],
  ];
  await raw.run({ insert: 't', documents: [{}], ...transaction, startTransaction: true, $db: 'a~b' });
  calls.barrier.length = 0;
  for (const [body, result] of writes) {
    await failOnce(nameOf(body), { writeConcernError: { code, errmsg: 'Cut short.', topologyVersion } });
    const reply = await raw.run(body);
    expect(reply).toMatchObject({ ok: 1, ...result, writeConcernError: { code } });
    expect([reply.topologyVersion, reply.writeConcernError.topologyVersion]).toEqual([undefined, undefined]);
  }
  expect(calls.barrier.length).toBe(barrier ? writes.length : 0);
});

test('only a command that cannot have changed anything is told to try again', async () => {
  const { proxy } = await start();
  const statement = { ...retryable(), autocommit: false, startTransaction: true };
  const cases = [
    [increment, /may have been made/],
    [{ ...increment, $db: 'plain' }, /may have been made/],
    [{ aggregate: 'c', pipeline: [{ $merge: 'd' }], cursor: {}, $db: 'plain' }, /may have been made/],
    [{ commitTransaction: 1, ...retryable(), autocommit: false, $db: 'admin' }, /may have been made/],
    [{ insert: 'c', documents: [{}], ...statement, $db: 'a~b' }, /Try again/],
    [{ find: 'c', $db: 'a~b' }, /Try again/],
  ];
  for (const failure of [{ closeConnection: true }, { errorCode: 11602 }]) {
    for (const [body, advice] of cases) {
      const raw = await rawClient(proxy.port);
      await failOnce(nameOf(body), failure);
      expect(await raw.run(body)).toMatchObject({ code: 11600, errmsg: expect.stringMatching(advice) });
      // Neither is sent, but the second may be a driver's repetition of one that was.
      expect((await raw.run(increment)).errmsg).toMatch(/Try again/);
      expect((await raw.run({ ...increment, ...retryable() })).errmsg).toMatch(/may have been made/);
    }
  }
});

test('a monitor hears again at once after an error that makes its driver wait for it', async () => {
  const { raw, proxy } = await start();
  const monitor = await rawClient(proxy.port);
  const { topologyVersion } = await monitor.run({ hello: 1, $db: 'admin' });
  const hello = { hello: 1, topologyVersion, maxAwaitTimeMS: 3_600_000, $db: 'admin' };
  monitor.socket.write(command(hello, { flags: 1 << 16, id: 5 }));
  await failOnce('update', { closeConnection: true });
  expect(await raw.run(increment)).toMatchObject({ code: 11600 });
  expect(await monitor.read()).toMatchObject({ id: 5, responseTo: 5, flags: 2, body: { msg: 'isdbgrid' } });
});

test('writes that await their write concern at a real step-down keep their results', async () => {
  const { raw, copy, connect: open, metric } = await start();
  const admin = (await connect(`mongodb://127.0.0.1:${mongod.port}/?directConnection=true`)).db('admin');
  const items = (await open()).db('a~b').collection('c');
  const stored = mongod.client.db(copy).collection('c');
  // The writes are made, and then wait at the fail point until the proxy has heard of the step-down.
  await failPoint('hangBeforeWaitingForWriteConcern', 'alwaysOn');
  const release = () => admin.command({ configureFailPoint: 'hangBeforeWaitingForWriteConcern', mode: 'off' });
  onTestFinished(release);
  const once = raw.run(increment);
  await expect.poll(() => stored.countDocuments({ n: 1 }), SOON).toBe(2);
  const retried = items.updateOne({ _id: 1 }, { $inc: { n: 1 } });
  await expect.poll(() => stored.countDocuments({ n: 2 }), SOON).toBe(1);
  const steppedDown = admin.command({ replSetStepDown: 1, secondaryCatchUpPeriodSecs: 0, force: true });
  await expect.poll(() => metric('upstream_changes_total'), SOON).toBe(1);
  await release();
  expect(await once).toMatchObject({ ok: 1, nModified: 2 });
  await steppedDown;
  expect((await retried).modifiedCount).toBe(1);
  expect((await stored.find().toArray()).map(({ n }) => n)).toEqual([2, 1]);
});

/** Runs `write` so that its member stops taking writes after it has let the command in. The member stays the primary. */
async function whileSteppingDown(name, write) {
  const point = await holdAt(mongod, name);
  const [one, other] = [await rawClient(mongod.port), await rawClient(mongod.port)];
  const result = write();
  await point.reached();
  // It waits in vain for a secondary, and takes no writes meanwhile.
  const attempt = one.run({ replSetStepDown: 60, secondaryCatchUpPeriodSecs: 59, $db: 'admin' });
  const run = (body) => other.run({ ...body, $db: 'admin' });
  await expect.poll(async () => (await run({ hello: 1 })).isWritablePrimary, SOON).toBe(false);
  await run({ configureFailPoint: name, mode: 'off' });
  const reply = await result;
  const { inprog } = await run({ currentOp: 1, 'command.replSetStepDown': 60 });
  await run({ killOp: 1, op: inprog[0].opid });
  await attempt;
  return reply;
}

test.each([
  ['a router', {}, 11600],
  ['a member', { replicaSet: {} }, 189],
])(
  'through %s, a retryable write whose statement meets a step-down is offered for a retry',
  async (_, options, code) => {
    using relay = await startRelay(() => mongod.port);
    const { proxy, copy } = await start({ upstream: { hosts: [`127.0.0.1:${relay.port}`] }, ...options });
    const run = async (body) => (await rawClient(proxy.port)).run(body);
    async function interrupted(name, body) {
      await run({ ping: 1, $db: 'admin' });
      // The proxy's monitor does not hear of the step-down first.
      using _stall = relay.stall();
      return await whileSteppingDown(name, () => run(body));
    }
    const update = { update: 'c', updates: [{ q: { _id: 1 }, u: { $inc: { n: 1 } } }], $db: 'a~b' };
    const bulk = { bulkWrite: 1, ops: [{ insert: 0, document: {} }], nsInfo: [{ ns: 'a~b.c' }], $db: 'admin' };
    const { maxWireVersion } = await run({ hello: 1, $db: 'admin' });
    // A write that is not retryable is told which of its statements were made.
    const kept = await interrupted('hangDuringBatchUpdate', update);
    expect(kept).toMatchObject({ ok: 1, n: 0, writeErrors: [{ index: 0, code: 189 }] });

    const writes = [
      ['hangDuringBatchUpdate', update],
      ...(maxWireVersion >= 25 ? [['hangDuringBatchInsert', bulk]] : []),
    ];
    for (const [name, body] of writes) {
      const write = { ...body, ...retryable() };
      expect(await interrupted(name, write)).toMatchObject({ ok: 0, code, errorLabels: ['RetryableWriteError'] });
      await expect.poll(async () => (await run(write)).ok, SOON).toBe(1);
    }
    const stored = await mongod.client.db(copy).collection('c').find().toArray();
    expect(stored.map(({ n }) => n)).toEqual([1, ...writes.map(() => undefined)]);
  },
);
