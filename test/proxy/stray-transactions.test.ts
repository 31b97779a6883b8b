// A transaction stays open in MongoDB when the proxy restarts or loses its connection, but no gate waits for it then.
import { Long, UUID } from 'bson';
import { expect, test } from 'vitest';
import { sharedMongod } from '../support/mongod.ts';
import { connect, rawClient, startFixture } from './support.ts';

async function start() {
  const fixture = await startFixture();
  const copy = fixture.branch('a~b');
  const direct = (await connect(sharedMongod().uri)).db(copy).collection('c');
  await direct.insertOne({ _id: 0 });
  const fields = { lsid: { id: new UUID() }, txnNumber: Long.ONE, autocommit: false };
  const send = async (port, body) => (await rawClient(port)).run({ ...body, ...fields });
  const insert = (port, $db) => send(port, { insert: 'c', documents: [{ _id: 1 }], startTransaction: true, $db });
  const commit = (port, more = {}) => send(port, { commitTransaction: 1, ...more, $db: 'admin' });
  return { ...fixture, copy, direct, send, insert, commit, fields };
}

const RUN_AGAIN = { code: 251, errorLabels: ['TransientTransactionError'] };

test('one from before the proxy started cannot commit', async () => {
  const { proxy, copy, direct, insert, commit } = await start();
  await insert(sharedMongod().port, copy);
  expect(await commit(proxy.port)).toMatchObject(RUN_AGAIN);
  expect(await direct.distinct('_id')).toEqual([0]);
});

test('one that committed before the proxy started still says so', async () => {
  const { proxy, copy, insert, commit } = await start();
  await insert(sharedMongod().port, copy);
  await commit(sharedMongod().port);
  expect(await commit(proxy.port)).toMatchObject({ ok: 1 });
});

test.each(['shut', 'reopened'])('one whose first commit had no effect cannot commit past a %s gate', async (state) => {
  const { proxy, copy, direct, insert, commit } = await start();
  await insert(proxy.port, 'a~b');
  expect(await commit(proxy.port, { maxTimeMS: 'never' })).toMatchObject({ ok: 0 });
  await proxy.shut(copy);
  if (state === 'reopened') proxy.open(copy);
  expect(await commit(proxy.port)).toMatchObject(RUN_AGAIN);
  expect(await direct.distinct('_id')).toEqual([0]);
  proxy.open(copy);
});

// Whoever has shut the gate may be waiting for that transaction's locks, and its client for the gate.
test('one that no gate counts can be aborted while the gate is shut', async () => {
  const { proxy, copy, direct, send, insert, commit } = await start();
  await insert(proxy.port, 'a~b');
  await commit(proxy.port, { maxTimeMS: 'never' });
  await proxy.shut(copy);
  expect(await send(proxy.port, { abortTransaction: 1, $db: 'admin' })).toMatchObject({ ok: 1 });
  await direct.insertOne({ _id: 1 });
  proxy.open(copy);
});

test("one that no gate counts is aborted when its session's next one has to wait", async () => {
  const { proxy, copy, direct, insert, commit, fields } = await start();
  await insert(proxy.port, 'a~b');
  await commit(proxy.port, { maxTimeMS: 'never' });
  await proxy.shut(copy);
  const client = await rawClient(proxy.port);
  await client.run({ hello: 1, $db: 'admin' });
  const next = client.run({ find: 'c', ...fields, txnNumber: Long.fromInt(2), startTransaction: true, $db: 'a~b' });
  await direct.insertOne({ _id: 1 }, { maxTimeMS: 20_000 });
  proxy.open(copy);
  expect(await next).toMatchObject({ ok: 1 });
});
