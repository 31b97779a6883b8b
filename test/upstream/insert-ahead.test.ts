import { serialize } from 'bson';
import { MongoClient } from 'mongodb';
import { expect, test, vi } from 'vitest';
import { Upstream } from '../../src/upstream/connection.ts';
import { insertAhead } from '../../src/upstream/documents.ts';
import { startMongod } from '../support/mongod.ts';

const one = (_id) => [Buffer.from(serialize({ _id }))];

test('an insert that ran ahead is safe only once the majority has it', async () => {
  await using mongod = await startMongod({ members: 2 });
  await using upstream = new Upstream(mongod.uri);
  await using secondary = new MongoClient(`mongodb://127.0.0.1:${mongod.members[1].port}/?directConnection=true`);
  const replication = (mode) => secondary.db('admin').command({ configureFailPoint: 'stopReplProducer', mode });
  const place = { upstream, database: 'ahead', name: 'c' };
  await (await insertAhead(place, one(1)))();

  await replication('alwaysOn');
  const securing = (await insertAhead(place, one(2)))();
  const waiting = { currentOp: 1, 'command.delete': 'c', microsecs_running: { $gt: 200_000 } };
  await vi.waitFor(async () => expect((await upstream.run('admin', waiting)).inprog).toHaveLength(1), 30_000);
  await replication('off');
  await securing;
  const kept = mongod.client.db('ahead').collection('c', { readConcern: { level: 'majority' } });
  expect(await kept.countDocuments()).toBe(2);
});

test('it is not safe after an election, even one that the same member won', async () => {
  await using mongod = await startMongod();
  await using upstream = new Upstream(mongod.uri);
  const secure = await insertAhead({ upstream, database: 'ahead', name: 'c' }, one(1));
  await upstream.run('admin', { replSetStepDown: 1, secondaryCatchUpPeriodSecs: 0, force: true });
  await vi.waitFor(() => upstream.client.db('ahead').collection('other').insertOne({}), 30_000);
  await expect(secure()).rejects.toThrow('an election may have rolled an insert back');
});
