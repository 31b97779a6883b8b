import { MongoClient } from 'mongodb';
import { expect, test } from 'vitest';
import { formReplicaSet } from '../../src/upstream/embedded/replica-set.ts';
import { startMongod } from '../support/mongod.ts';

test('the first member takes over where another has won the election', async () => {
  await using set = await startMongod({ members: 2 });
  const [leader, follower] = set.members;
  await formReplicaSet('rs0', [follower, leader]);
  await using client = await MongoClient.connect(`mongodb://127.0.0.1:${follower.port}/?directConnection=true`);
  expect(await client.db('admin').command({ hello: 1 })).toMatchObject({ isWritablePrimary: true });
});
