import { serialize } from 'bson';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { startMongod } from '../support/mongod.ts';
import { command, rawClient, sequence, startFixture } from './support.ts';

// These writes would crowd the other tests out of the shared mongod's cache.
let mongod;
beforeAll(async () => {
  mongod = await startMongod({ args: ['--wiredTigerCacheSizeGB', '1'] });
});
afterAll(() => mongod?.stop());

async function start() {
  const fixture = await startFixture({ upstream: { hosts: [`127.0.0.1:${mongod.port}`] } });
  fixture.branch('a~b');
  return { ...fixture, raw: await rawClient(fixture.proxy.port) };
}

test('a message of the advertised size goes through, and one that outgrows MongoDB is refused', async () => {
  const { raw } = await start();
  const insertOf = (bytes) => {
    const build = (...sizes) =>
      command(
        { insert: 'c', $db: 'a~b' },
        {
          sections: [
            sequence(
              'documents',
              sizes.map((size) => ({ p: Buffer.alloc(size) })),
            ),
          ],
        },
      );
    return build(16e6, 16e6, bytes - 32e6 - build(0, 0, 0).length);
  };
  raw.socket.write(insertOf(48_000_000));
  expect((await raw.read()).body).toMatchObject({ code: 10334, errmsg: expect.stringContaining('smaller batches') });
  raw.socket.write(insertOf((await raw.run({ hello: 1, $db: 'admin' })).maxMessageSizeBytes));
  expect((await raw.read()).body).toMatchObject({ ok: 1, n: 3 });
});

test('a document of the largest size goes in and comes out under a name of any length', async () => {
  const { branch, connect: open } = await start();
  const [client, long] = [await open(), `a~${'b'.repeat(61)}`];
  branch(long, { database: branch('a~c') });
  const document = { _id: 1, p: Buffer.alloc(2 ** 24 - serialize({ _id: 1, p: Buffer.alloc(0) }).length) };
  await client.db('a~c').collection('c').insertOne(document);
  const found = await client.db(long).collection('c').findOne({}, { raw: true });
  expect(found.length).toBe(2 ** 24);
});

test('a full batch of events may grow past the size of a document', async () => {
  const { branch, raw } = await start();
  const long = `a~${'b'.repeat(61)}`;
  branch(long);
  const pipeline = [{ $changeStream: {} }];
  const { cursor } = await raw.run({ aggregate: 'c', pipeline, cursor: {}, $db: long });
  const documents = Array.from({ length: 2000 }, () => ({ p: Buffer.alloc(9000) }));
  await raw.run({ insert: 'c', $db: long }, { sections: [sequence('documents', documents)] });
  const { nextBatch } = (await raw.run({ getMore: cursor.id, collection: 'c', $db: long })).cursor;
  expect(nextBatch.reduce((sum, event) => sum + serialize(event).length, 0)).toBeGreaterThan(2 ** 24 + 2 ** 14);
  expect(new Set(nextBatch.map(({ ns }) => ns.db))).toEqual(new Set([long]));
});
