import { randomBytes, randomUUID } from 'node:crypto';
import { MongoClient, ObjectId } from 'mongodb';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { chunkName } from '../../src/history/store/chunk-store.ts';
import { sharedMongod } from '../support/mongod.ts';
import { chunkStoreContract, key, opened } from './contract.ts';
import { failureOf, networkContract } from './faults.ts';

const client = new MongoClient(sharedMongod().uri);
afterAll(() => client.close());

function emptyDatabase(port = sharedMongod().port) {
  const db = client.db(`store_${randomUUID().slice(0, 8)}`);
  onTestFinished(() => db.dropDatabase());
  const url = `mongodb://127.0.0.1:${port}/${db.databaseName}?directConnection=true&connectTimeoutMS=2000`;
  return { url, parts: db.collection('tilde_parts') };
}

describe('as a chunk store', () => {
  const emptyUrl = (port) => emptyDatabase(port).url;
  chunkStoreContract(emptyUrl);
  networkContract(() => sharedMongod().port, emptyUrl);
});

const TWO_PARTS = 9 * 2 ** 20;

test('an object in parts is replaced whole under readers, and leaves no parts behind', async () => {
  const { url, parts } = emptyDatabase();
  const store = await opened({ url });
  const versions = [1, 2, 3].map((byte) => Buffer.alloc(TWO_PARTS, byte));
  const replace = async (bytes) => {
    await store.put(key(1), bytes);
    const read = await store.get(key(1));
    return versions.some((version) => version.equals(read));
  };
  expect(await Promise.all(versions.map(replace))).not.toContain(false);
  expect(await parts.countDocuments()).toBe(2);
  await store.delete(key(1));
  expect(await parts.countDocuments()).toBe(0);
});

test('a chunk that has lost a part is missing', async () => {
  const { url, parts } = emptyDatabase();
  const store = await opened({ url });
  await store.put(key(1), randomBytes(TWO_PARTS));
  await parts.deleteOne({ '_id.index': 1 });
  expect(await store.get(key(1))).toBeUndefined();
});

test("the first put removes a crash's old parts, but not those in use or just written", async () => {
  const { url, parts } = emptyDatabase();
  const name = chunkName(key(1));
  const [used, replaced, orphaned] = [1, 2, 3].map((seconds) => ObjectId.createFromTime(seconds));
  const recent = new ObjectId();
  await parts.db.collection('tilde_objects').insertOne({ _id: name, upload: used, parts: 1 });
  await parts.insertMany(
    [used, replaced, orphaned, recent].map((upload) => ({
      _id: { upload, index: 0, name: upload === orphaned ? 'other' : name },
      data: Buffer.of(1),
    })),
  );
  await (await opened({ url })).put(key(2), Buffer.of(2));
  expect(await parts.distinct('_id.upload')).toEqual([used, recent]);
});

test('a wrong password is reported without the password', async () => {
  const store = await opened({ url: emptyDatabase().url.replace('//', '//nobody:hunter2@') });
  expect(await failureOf(store.get(key(1)), 'hunter2')).toMatchObject({
    code: 'STORE_UNAVAILABLE',
    message: expect.stringMatching(/mongodb:\/\/127.0.0.1:\d+\/store_\w+: Authentication failed\.$/),
  });
});

test('a URL that asks for unacknowledged writes still gets durable ones', async () => {
  const { url, parts } = emptyDatabase();
  await parts.db.command({ profile: 2 });
  await (await opened({ url: `${url}&w=0` })).put(key(1), Buffer.of(1));
  const write = await parts.db.collection('system.profile').findOne({ 'command.findAndModify': 'tilde_objects' });
  expect(write.command.writeConcern).toMatchObject({ w: 'majority', j: true });
});
