// The upstream. Its members know each other by their relays' ports, so every connection to them can be cut.
import path from 'node:path';
import { MongoClient } from 'mongodb';
import { findMongod } from '../../src/upstream/embedded/binary.ts';
import { startMongodProcess } from '../../src/upstream/embedded/process.ts';
import { formReplicaSet } from '../../src/upstream/embedded/replica-set.ts';
import { startRelay } from './relay.ts';
import { until } from './until.ts';

const NAME = 'soak';
const OPLOG_MIB = 4;
const ARGS = [
  ...['--wiredTigerCacheSizeGB', '0.25', '--oplogSize', String(OPLOG_MIB), '--syncdelay', '2'],
  ...['--setParameter', 'diagnosticDataCollectionEnabled=false'],
];
const QUICK_ELECTIONS = { electionTimeoutMillis: 2000, heartbeatIntervalMillis: 500 };
const FILLER = 'x'.repeat(2 ** 18);

async function startMember(stack, directory) {
  const options = { binary: await findMongod(console.error), directory, replicaSet: NAME, args: ARGS };
  let mongod = await startMongodProcess(options);
  stack.defer(() => mongod.stop('SIGKILL'));
  const relay = stack.use(await startRelay(() => mongod.port));
  const client = stack.use(new MongoClient(`mongodb://127.0.0.1:${relay.port}/?directConnection=true`));
  return {
    relay,
    client,
    admin: (command) => client.db('admin').command(command),
    async killAndRestart() {
      await mongod.stop('SIGKILL');
      mongod = await startMongodProcess({ ...options, preferredPort: mongod.port });
    },
  };
}

export async function startReplicaSet(stack, directory, count) {
  const members = [];
  for (let index = 0; index < count; index++) members.push(await startMember(stack, path.join(directory, `${index}`)));
  const uri = await formReplicaSet(
    NAME,
    members.map(({ relay }) => relay),
  );
  const client = stack.use(new MongoClient(uri, { writeConcern: { w: 'majority' } }));
  const admin = (command) => client.db('admin').command(command);
  await until('quick elections', async () => {
    const { config } = await admin({ replSetGetConfig: 1 });
    const settings = { ...config.settings, ...QUICK_ELECTIONS };
    return admin({ replSetReconfig: { ...config, version: config.version + 1, settings } });
  });

  /** Waits until every member is well. */
  const primary = () =>
    until('the replica set', async () => {
      const hellos = await Promise.all(members.map((member) => member.admin({ hello: 1 })));
      const well = hellos.every((hello) => hello.isWritablePrimary || hello.secondary);
      return well && members[hellos.findIndex((hello) => hello.isWritablePrimary)];
    });

  async function stepDown() {
    const member = await primary();
    const command = { replSetStepDown: 5, secondaryCatchUpPeriodSecs: count > 1 ? 4 : 0, force: count === 1 };
    await until('a step-down', async () => (await primary()).admin(command));
    // It may stand again at once, and a lone member must.
    await member.admin({ replSetFreeze: 0 }).catch(() => {});
  }

  /** Writes until the primary's oplog holds nothing from before this call. */
  async function rollOplog() {
    const fill = (writeConcern) =>
      client
        .db('filler')
        .collection('filler')
        .replaceOne({ _id: 0 }, { FILLER, at: performance.now() }, { upsert: true, writeConcern });
    const { operationTime } = await until('the upstream', () => admin({ ping: 1 }));
    await until('the oplog to roll over', async () => {
      // No member may fall off the oplog itself.
      for (let written = 0; written < OPLOG_MIB * 2 ** 19; written += FILLER.length) await fill({ w: count });
      // Only what lies before a checkpoint is cut.
      await admin({ fsync: 1 });
      const oldest = await client
        .db('local')
        .collection('oplog.rs')
        .findOne({}, { projection: { ts: 1 } });
      return oldest.ts.greaterThan(operationTime);
    });
  }

  await primary();
  return { uri, client, members, primary, stepDown, rollOplog };
}
