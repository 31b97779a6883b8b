import path from 'node:path';
import type { Logger } from 'pino';
import { TildeError } from '../../base/errors.ts';
import { readStateFile, writeStateFile } from '../../base/state/files.ts';
import { findMongod } from './binary.ts';
import { startMongodProcess } from './process.ts';
import { formReplicaSet } from './replica-set.ts';

const REPLICA_SET = 'tilde';

interface Embedded {
  uri: string;
  /** Resolves if mongod ends without being asked to. */
  failed: Promise<TildeError>;
  stop(): Promise<void>;
}

/** A single-node replica set on loopback, kept in `mongodb/` of a state directory that the caller has locked. */
export async function startEmbedded(stateDir: string, log: Logger): Promise<Embedded> {
  const directory = path.join(stateDir, 'mongodb');
  const binary = await findMongod((message) => log.warn(message));
  log.info({ binary, directory }, 'Starting the embedded MongoDB');
  const preferredPort = Number(readStateFile(directory, 'port')) || undefined;
  const mongod = await startMongodProcess({ binary, directory, replicaSet: REPLICA_SET, preferredPort });
  if (preferredPort && mongod.port !== preferredPort) {
    log.warn(
      `Port ${preferredPort} is taken, so the embedded MongoDB moves to ${mongod.port}. This can take a minute.`,
    );
  }
  let stopping = false;
  const stop = () => {
    stopping = true;
    return mongod.stop();
  };
  const failed = new Promise<TildeError>((resolve) => {
    void mongod.exited.then((end) => {
      if (stopping) return;
      const hint = `See ${mongod.logPath}, then start Tilde again.`;
      resolve(new TildeError('UPSTREAM_UNAVAILABLE', `The embedded MongoDB ended with ${end}.`, hint));
    });
  });
  try {
    const formed = await Promise.race([formReplicaSet(REPLICA_SET, [mongod]), failed]);
    if (formed instanceof TildeError) throw formed;
    writeStateFile(directory, 'port', String(mongod.port));
    return { uri: formed, failed, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
