import { crc32c } from '@node-rs/crc32';
import { expect, test } from 'vitest';
import { sharedMongod } from '../support/mongod.ts';
import { bodySection, command, connect, frame, int32, query, rawClient, sequence, startFixture } from './support.ts';

const [CHECKSUM, MORE_TO_COME, EXHAUST_ALLOWED] = [1, 2, 1 << 16];
const ping = { ping: 1, $db: 'admin' };

function withChecksum(body, offBy = 0) {
  const bytes = command(body, { flags: CHECKSUM, sections: [int32(0)] });
  bytes.writeUInt32LE((crc32c(bytes.subarray(0, -4)) ^ offBy) >>> 0, bytes.length - 4);
  return bytes;
}

async function start(options = {}) {
  const fixture = await startFixture(options);
  return { ...fixture, copy: fixture.branch('a~b'), raw: await rawClient(fixture.proxy.port) };
}

test('OP_QUERY serves what MongoDB still serves that way, and nothing else', async () => {
  const { raw } = await start();
  raw.socket.write(query('a~b.$cmd', { $query: { isMaster: 1, compression: ['zlib', 'snappy'] } }));
  const hello = await raw.read();
  expect(hello).toMatchObject({ opCode: 1, responseTo: 9, body: { ismaster: true, msg: 'isdbgrid' } });
  expect(hello.body.compression).toBeUndefined();
  raw.socket.write(query('a~b.$cmd', { buildinfo: 1 }));
  expect(await raw.read()).toMatchObject({ opCode: 1, body: { ok: 1, version: expect.any(String) } });
  raw.socket.write(query('tilde_meta.$cmd', { buildInfo: 1 }));
  expect(await raw.read()).toMatchObject({ opCode: 1, body: { code: 13 } });
  for (const refused of [query('a~b.$cmd', { insert: 'c', documents: [{}] }), query('a~b.c', { isMaster: 1 })]) {
    raw.socket.write(refused);
    expect(await raw.read()).toMatchObject({ opCode: 1, body: { code: 352 } });
  }
});

test('a checksum is verified, and a section may come before the body', async () => {
  const { raw } = await start();
  raw.socket.write(
    frame(2013, [int32(0), sequence('documents', [{ _id: 1 }]), bodySection({ insert: 'c', $db: 'a~b' })]),
  );
  expect((await raw.read()).body.n).toBe(1);
  raw.socket.write(withChecksum({ find: 'c', $db: 'a~b' }));
  expect((await raw.read()).body.cursor).toMatchObject({ ns: 'a~b.c', firstBatch: [{ _id: 1 }] });
});

test.each([10, 100_000])('every reply of an exhaust chain is rewritten, with documents of %i bytes', async (size) => {
  const { raw } = await start();
  await raw.run({ insert: 'c', documents: Array.from({ length: 7 }, () => ({ text: 'x'.repeat(size) })), $db: 'a~b' });
  const { cursor } = await raw.run({ find: 'c', batchSize: 0, $db: 'a~b' });
  const getMore = { getMore: cursor.id, collection: 'c', batchSize: 3, $db: 'a~b' };
  raw.socket.write(command(getMore, { flags: EXHAUST_ALLOWED, id: 5 }));
  const chain = [await raw.read(), await raw.read(), await raw.read()];
  expect(chain.map(({ responseTo }) => responseTo)).toEqual([5, chain[0].id, chain[1].id]);
  expect(chain.map(({ flags, body }) => [flags, body.cursor.ns, body.cursor.nextBatch.length])).toEqual([
    [MORE_TO_COME, 'a~b.c', 3],
    [MORE_TO_COME, 'a~b.c', 3],
    [0, 'a~b.c', 1],
  ]);
  expect((await raw.run(ping)).ok).toBe(1);
});

test("every reply to a monitor's streaming hello is a router's", async () => {
  const { raw } = await start();
  const { topologyVersion } = await raw.run({ hello: 1, $db: 'admin' });
  raw.socket.write(command({ hello: 1, topologyVersion, maxAwaitTimeMS: 5, $db: 'admin' }, { flags: EXHAUST_ALLOWED }));
  for (let count = 0; count < 3; count++) {
    const { flags, body } = await raw.read();
    expect([flags, body.msg, body.hosts]).toEqual([MORE_TO_COME, 'isdbgrid', undefined]);
  }
});

test('unacknowledged writes get no reply, and all land though the client leaves at once', async () => {
  const { raw, proxy, copy } = await start();
  const insert = (_id) =>
    command({ insert: 'c', documents: [{ _id }], writeConcern: { w: 0 }, $db: 'a~b' }, { flags: MORE_TO_COME });
  raw.socket.write(Buffer.concat([insert(-1), insert(-2), command({ count: 'c', $db: 'a~b' }, { id: 3 })]));
  expect(await raw.read()).toMatchObject({ responseTo: 3, body: { n: 2 } });
  const leaving = await rawClient(proxy.port);
  leaving.socket.end(Buffer.concat(Array.from({ length: 200 }, (_, _id) => insert(_id))));
  const collection = (await connect(sharedMongod().uri)).db(copy).collection('c');
  await expect.poll(() => collection.countDocuments(), { timeout: 30_000 }).toBe(202);
});

test('a broken frame ends its own connection only', async () => {
  const { raw, proxy, metric } = await start();
  const cutShort = command(ping);
  cutShort.writeInt32LE(500, 21);
  const unknownType = command(ping);
  unknownType[25] = 0x55;
  const broken = [
    int32(48_000_001),
    Buffer.from('GET / HTTP/1.1\r\n\r\n'),
    frame(2012, [Buffer.alloc(30)]),
    frame(2013, []),
    frame(2004, [int32(0), Buffer.from('admin.$cmd\0')]),
    frame(2013, [int32(0), sequence('documents', [{}])]),
    command(ping, { sections: [bodySection(ping)] }),
    command(ping, { flags: 4 }),
    withChecksum(ping, 1),
    cutShort,
    unknownType,
  ];
  await raw.run(ping);
  for (const bytes of broken) {
    const other = await rawClient(proxy.port);
    other.socket.write(bytes);
    expect(await other.read()).toBeNull();
  }
  expect((await raw.run(ping)).ok).toBe(1);
  expect(await metric('dropped_connections_total{reason="malformed"}')).toBe(broken.length);
  expect(await metric('connections')).toBe(1);
});

test('a client that does not read stops its own requests, and loses none of the replies', async () => {
  const { raw, metric, connect: open } = await start();
  const collection = (await open()).db('a~b').collection('c');
  await collection.insertOne({ text: 'x'.repeat(4_000_000) });
  raw.socket.write(Buffer.concat(Array.from({ length: 30 }, (_, id) => command({ find: 'c', $db: 'a~b' }, { id }))));
  // Time enough for all 30, had nothing pushed back.
  for (let count = 0; count < 30; count++) await collection.aggregate().toArray();
  expect(await metric('request_duration_seconds_count{command="find"}')).toBeLessThan(15);
  for (let id = 0; id < 30; id++) {
    const { responseTo, body } = await raw.read();
    expect([responseTo, body.cursor.firstBatch[0].text.length]).toEqual([id, 4_000_000]);
  }
});

test('connections past the limit are closed, and so is one that never says anything', async () => {
  const { raw, proxy, metric } = await start({ limits: { connections: 2, handshakeMs: 1000, sweepMs: 20 } });
  await raw.run(ping);
  const [silent, third] = [await rawClient(proxy.port), await rawClient(proxy.port)];
  expect(await third.run(ping)).toBeUndefined();
  expect(await silent.read()).toBeNull();
  expect((await raw.run(ping)).ok).toBe(1);
  expect(await metric('dropped_connections_total{reason="limit"}')).toBe(1);
  expect(await metric('dropped_connections_total{reason="idle"}')).toBe(1);
});
