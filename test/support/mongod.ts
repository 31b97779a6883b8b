import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { MongoClient } from 'mongodb';
import { findMongod } from '../../src/upstream/embedded/binary.ts';
import { startMongodProcess } from '../../src/upstream/embedded/process.ts';
import { formReplicaSet } from '../../src/upstream/embedded/replica-set.ts';

const REPLICA_SET = 'rs0';
const TEST_ARGS = [
  ...['--wiredTigerCacheSizeGB', '0.25', '--setParameter', 'enableTestCommands=1'],
  ...['--setParameter', 'diagnosticDataCollectionEnabled=false'],
];

/**
 * A private replica set in a temporary directory. `port` is its first primary's. Each of `members` has `port`, `pid`,
 * `logPath` and `stop(signal)`. The processes end with the one that started them, however that ends.
 */
export async function startMongod({ args = [] as string[], members: count = 1 } = {}) {
  const binary = await findMongod(console.error);
  const root = fs.mkdtempSync(path.join(os.tmpdir(), 'tilde-mongod-'));
  const members = [];
  let client;
  async function stop() {
    await client?.close();
    await Promise.all(members.map((member) => member.stop('SIGKILL')));
    fs.rmSync(root, { recursive: true, force: true });
  }
  try {
    const defaults = args.includes(TEST_ARGS[0]) ? TEST_ARGS.slice(2) : TEST_ARGS;
    for (let index = 0; index < count; index++) {
      const directory = path.join(root, String(index));
      members.push(
        await startMongodProcess({ binary, directory, replicaSet: REPLICA_SET, args: [...defaults, ...args] }),
      );
    }
    const uri = await formReplicaSet(REPLICA_SET, members);
    client = await MongoClient.connect(uri);
    return { port: members[0].port, uri, client, members, stop, [Symbol.asyncDispose]: stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** The replica set that all test files share. Use database names of your own, and set no fail point on it. */
export function sharedMongod() {
  const uri = process.env.TILDE_TEST_UPSTREAM;
  if (!uri) throw new Error('The shared mongod is started by test/support/setup.ts: run this under vitest.');
  return { port: Number(new URL(uri).port), uri };
}
