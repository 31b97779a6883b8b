// The proxy against HAProxy in TCP mode with one thread, both in front of the same mongod.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import getPort from 'get-port';
import { MongoClient } from 'mongodb';
import { order } from './documents.ts';

const LOOPBACK = '127.0.0.1';
const MAX_CONNECTIONS = 32;
/** Of about 500 bytes each, so that they fill two batches of 16 MB. */
const DOCUMENTS = 64_000;
const WARM_UP_MS = 1500;
/** A shared machine's speed drifts within a second, so a row of quick steps spends each round in so many shorter ones. */
const TURNS = 5;

async function startHaproxy(upstreamPort: number) {
  const port = await getPort({ host: LOOPBACK });
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'tilde-haproxy-'));
  const config = path.join(directory, 'haproxy.cfg');
  const lines = [
    'global\n nbthread 1\n maxconn 256',
    'defaults\n mode tcp\n timeout connect 10s\n timeout client 1h\n timeout server 1h',
    `listen mongod\n bind ${LOOPBACK}:${port}\n server mongod ${LOOPBACK}:${upstreamPort}\n`,
  ];
  fs.writeFileSync(config, lines.join('\n'));
  const child = spawn('haproxy', ['-db', '-f', config], { stdio: ['ignore', 'ignore', 'inherit'] });
  const stop = () => {
    child.kill();
    fs.rmSync(directory, { recursive: true });
  };
  await once(child, 'spawn').catch((cause) => {
    stop();
    throw new Error('The baseline needs haproxy on PATH. Install it.', { cause });
  });
  return { port, [Symbol.dispose]: stop };
}

async function openSide({ port, database }, documents) {
  // Without `directConnection` the driver would leave HAProxy for the address that mongod gives.
  const client = await MongoClient.connect(`mongodb://${LOOPBACK}:${port}/?directConnection=true`, {
    maxPoolSize: MAX_CONNECTIONS,
  });
  const [read, written] = ['bench_read', 'bench_written'].map((name) => client.db(database).collection(name));
  const drop = () => Promise.all([read.drop(), written.drop()]);
  await drop();
  await read.insertMany(documents.map((document, _id) => ({ _id, ...document })));
  await client.db(database).createCollection(written.collectionName);
  return { read, written, [Symbol.asyncDispose]: () => drop().finally(() => client.close()) };
}

async function run(side, { step, connections }, durationMs: number) {
  const latenciesMs = [];
  const startMs = performance.now();
  let started = 0;
  async function loop() {
    for (let nowMs = startMs; nowMs - startMs < durationMs; ) {
      await step(side, started++);
      latenciesMs.push(performance.now() - nowMs);
      nowMs = performance.now();
    }
  }
  await Promise.all(Array.from({ length: connections }, loop));
  return {
    perSecond: (started * 1000) / (performance.now() - startMs),
    p99Ms: latenciesMs.sort((a, b) => a - b)[Math.floor(started * 0.99)],
  };
}

function rowsOver(documents) {
  // A majority write would mostly measure the disk. The server makes the ids, so a document can be sent again.
  const unflushed = { writeConcern: { w: 1 }, forceServerObjectId: true };
  const findOne = ({ read }, count) => read.findOne({ _id: (count * 7919) % DOCUMENTS });
  const insertOne = ({ written }, count) => written.insertOne(documents[count % DOCUMENTS], unflushed);
  const scan = ({ read }) => read.find({}, { raw: true, batchSize: DOCUMENTS }).toArray();
  const bulkInsert = ({ written }) => written.insertMany(documents.slice(0, DOCUMENTS / 2), unflushed);
  return [
    { work: 'findOne, 1 connection', step: findOne, connections: 1, turns: TURNS },
    { work: 'findOne, 32 connections', step: findOne, connections: MAX_CONNECTIONS, turns: TURNS },
    { work: 'scan, 16 MB batches', step: scan, connections: 1 },
    { work: 'insertOne, 1 connection', step: insertOne, connections: 1, turns: TURNS },
    { work: 'insertOne, 32 connections', step: insertOne, connections: MAX_CONNECTIONS, turns: TURNS },
    { work: 'bulk insert, 16 MB batches', step: bulkInsert, connections: 1 },
  ];
}

export interface ProxyBench {
  /** A mongod on loopback, and a database on it. */
  upstream: { port: number; database: string };
  /** A running Tilde in front of it, and an alias. */
  tilde: { port: number; database: string };
  rounds?: number;
  sampleMs?: number;
  /** Awaited before each sample, so that none pays for what the last left to do. */
  settle: () => Promise<unknown>;
  /** Work for Tilde, such as a checkout. It is repeated during one more row of `findOne`, which is read for its p99. */
  background?: () => Promise<unknown>;
}

/** For each row, a sample a round from each proxy. It uses, and then drops, two collections in each database. */
export async function measureProxy({ upstream, tilde, rounds = 5, sampleMs = 1000, settle, background }: ProxyBench) {
  const documents = Array.from({ length: DOCUMENTS }, (_, index) => order(index)).map(({ _id, ...rest }) => rest);
  using haproxy = await startHaproxy(upstream.port);
  await using baseline = await openSide({ ...upstream, port: haproxy.port }, documents);
  await using subject = await openSide(tilde, documents);

  async function measure({ turns = 1, ...row }) {
    const result = { work: row.work, haproxy: [], tilde: [] };
    const sides = [
      [baseline, result.haproxy],
      [subject, result.tilde],
    ];
    for (const [side] of sides) await run(side, row, WARM_UP_MS);
    // Taking turns at going first evens out what one side leaves behind for the other.
    for (let round = 0; round < rounds * turns; round++, sides.reverse()) {
      for (const [side, samples] of sides) samples.push(await settle().then(() => run(side, row, sampleMs / turns)));
    }
    return result;
  }

  async function measureBusy(row) {
    let measuring = true;
    const busy = async () => {
      while (measuring) await background();
    };
    const [result] = await Promise.all([measure(row).finally(() => (measuring = false)), busy()]);
    return result;
  }

  const rows = rowsOver(documents);
  const results = [];
  if (background) results.push(await measureBusy({ ...rows[0], work: 'findOne, during background work', turns: 1 }));
  for (const row of rows) results.push(await measure(row));
  return results;
}
