// Connections that stay open and carry nothing. The tests mostly wait, so they run side by side.
import { afterAll, test } from 'vitest';
import { Upstream } from '../../src/upstream/connection.ts';
import { isTransient } from '../../src/upstream/errors.ts';
import { startMongod } from '../support/mongod.ts';
import { SOON } from '../support/secured.ts';
import { startStandIn } from '../support/stand-in.ts';
import { startTilde } from '../support/tilde.ts';

const mongod = await startMongod();
afterAll(() => mongod.stop());

/** Silences the connection of the next command that matches. */
function silenceNext(relay, matches, from = 'request') {
  const { promise, resolve } = Promise.withResolvers<void>();
  relay.silences = (command) => {
    if (!matches(command)) return undefined;
    relay.silences = () => undefined;
    resolve();
    return from;
  };
  return promise;
}

test.concurrent.for([
  ['its connection goes silent', () => undefined],
  ['MongoDB does not say what it is running', ({ pipeline }) => pipeline?.[0].$currentOp && { ok: 0, code: 8000 }],
] as const)('a stream is unready and then replaced when %s', async ([, answer], { expect }) => {
  using relay = Object.assign(await startStandIn(mongod.port), { answer });
  await using tilde = await startTilde({ upstream: relay.uri });
  const main = await tilde.project();
  const ready = async () => (await fetch(`${tilde.adminUrl}/readyz`)).status;
  await silenceNext(relay, ({ getMore }) => getMore);
  await tilde.db(main).collection('c').insertOne({ _id: 1 });
  await expect.poll(ready, SOON).toBe(503);
  await expect.poll(ready, SOON).toBe(200);
  expect((await tilde.run('show', { ref: main, collection: 'c' })).documents).toEqual([{ _id: 1 }]);
  expect(await tilde.run('status', { alias: main })).toMatchObject({ capture: 'ok', gaps: [] });
});

test.concurrent.for([
  ['a marker', ({ update }) => update === 'installations', 'request'],
  ['the reply to a load', ({ insert }) => insert === 'c', 'reply'],
] as const)('a checkout outlives the loss of %s', async ([, matches, from], { expect }) => {
  using relay = await startStandIn(mongod.port);
  await using tilde = await startTilde({ upstream: relay.uri });
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertOne({ _id: 1 });
  const fork = await tilde.fork(main);
  await Promise.all([silenceNext(relay, matches, from), tilde.run('checkout', { alias: fork })]);
  expect(await tilde.db(fork).collection('c').find().toArray()).toEqual([{ _id: 1 }]);
});

test.concurrent("a command of the driver's own ends too", async ({ expect }) => {
  using relay = await startStandIn(mongod.port);
  await using upstream = new Upstream(relay.uri);
  void silenceNext(relay, ({ createIndexes }) => createIndexes);
  const building = upstream.client.db('silent').collection('c').createIndex({ n: 1 });
  await expect(building).rejects.toSatisfy(isTransient);
});

test.concurrent('a command that MongoDB is working on is left alone, while a later one is ended', async ({
  expect,
}) => {
  using relay = await startStandIn(mongod.port);
  await using upstream = new Upstream(relay.uri);
  const c = mongod.client.db('slow').collection('c');
  await c.insertOne({ n: 1 });
  // The index build waits for this transaction.
  await using session = mongod.client.startSession();
  session.startTransaction();
  await c.insertOne({ n: 2 }, { session });
  const building = upstream.run('slow', { createIndexes: 'c', indexes: [{ key: { n: 1 }, name: 'n' }] });
  relay.silences = ({ ping }) => ping && 'request';
  await expect
    .poll(() => mongod.client.db('admin').command({ currentOp: 1, ns: /^slow\./, 'command.createIndexes': 'c' }), SOON)
    .toMatchObject({ inprog: [{}] });
  await expect(upstream.run('admin', { ping: 1 })).rejects.toThrow('gone silent');
  await session.commitTransaction();
  expect(await building).toMatchObject({ ok: 1 });
});
