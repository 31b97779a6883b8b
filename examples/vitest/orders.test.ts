import { type Db, MongoClient } from 'mongodb';
import { createClient } from 'tilde-proxy';
import { test as base, expect } from 'vitest';

const tilde = createClient();

// Each test that names `db` gets its own copy of demo~main, which is deleted when the test ends.
const test = base.extend<{ db: Db }>({
  db: async ({ task }, use) => {
    await using box = await tilde.sandbox('demo', { ttl: '10m' });
    await using client = await MongoClient.connect(box.uri, { appName: task.id });
    await use(client.db());
  },
});

test.concurrent('one test adds an order', async ({ db }) => {
  const before = await db.collection('orders').countDocuments();
  await db.collection('orders').insertOne({ customer: 'Ada', total: 12 });
  expect(await db.collection('orders').countDocuments()).toBe(before + 1);
});

test.concurrent('while another deletes them all', async ({ db }) => {
  await db.collection('orders').deleteMany({});
  expect(await db.collection('orders').countDocuments()).toBe(0);
});

test('a diff shows everything that the code under test wrote', async ({ db }) => {
  await db.collection('orders').insertOne({ customer: 'Grace', total: 30 });
  const { summary, changes } = await tilde.diff({ ref: db.databaseName });
  expect(summary).toMatchObject({ added: 1, modified: 0, removed: 0 });
  expect(changes[0]?.collection).toBe('orders');
});
