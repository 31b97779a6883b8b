// Capture and the barrier.
import { calculateObjectSize } from 'bson';
import { clusterTimeNow, PATCHES, streamStage } from '../../src/upstream/change-stream.ts';
import { Upstream } from '../../src/upstream/connection.ts';
import { RawCursor } from '../../src/upstream/cursor.ts';
import { encodedOrders, insertEncoded, order } from './documents.ts';
import { interleave, journalBytes, startServer, timed } from './rig.ts';

const BULK = 200_000;

/** Reads the events that capture would, and throws them away. */
async function drain(upstream, database, from, count) {
  const pipeline = [streamStage(from, { allChangesForCluster: true, ...PATCHES }), { $match: { 'ns.db': database } }];
  await using cursor = new RawCursor(upstream, 'admin');
  let seen = (await cursor.open({ aggregate: 1, pipeline, cursor: { batchSize: 0 } })).documents.length;
  while (seen < count) seen += (await cursor.more({ batchSize: 4096 })).documents.length;
}

export async function* captureRows(mongod, { rounds, events }) {
  await using server = await startServer(mongod);
  await using upstream = new Upstream(mongod.uri);
  const batches = [...encodedOrders(Math.max(events, BULK))];
  const results = {
    inserts: { subject: [], baseline: [] },
    updates: { subject: [], baseline: [] },
    bytes: { subject: [], baseline: [] },
  };
  for (let round = 0; round <= rounds; round++) {
    const { main, name, orders } = await server.project();
    const writes = {
      inserts: () => insertEncoded(orders, batches.slice(0, events / 10_000)),
      updates: () => orders.updateMany({}, { $inc: { 'customer.id': 1 } }),
    };
    for (const [kind, write] of Object.entries(writes)) {
      const bytesBefore = journalBytes(server);
      // The backlog piles up while the server is frozen, so that both read it with nothing else running.
      process.kill(server.pid, 'SIGSTOP');
      const from = (await clusterTimeNow(upstream)) + 1n;
      await write();
      const drainMs = await timed(() => drain(upstream, orders.dbName, from, events));
      process.kill(server.pid, 'SIGCONT');
      const captureMs = await timed(() => server.barrier(main));
      if (round === 0) continue;
      results[kind].subject.push((events * 1000) / captureMs);
      results[kind].baseline.push((events * 1000) / drainMs);
      if (kind === 'inserts') continue;
      results.bytes.subject.push((journalBytes(server) - bytesBefore) / events);
      results.bytes.baseline.push(
        Array.from({ length: 1000 }, (_, n) => calculateObjectSize(order(n))).reduce((a, b) => a + b) / 1000,
      );
    }
    await server.run('project.delete', { name, yes: true });
  }
  for (const kind of ['inserts', 'updates']) {
    const least = kind === 'inserts' ? 0.9 : undefined;
    yield { work: `Capture of ${kind}`, against: 'draining the stream', unit: '/s', least, ...results[kind] };
  }
  yield { work: 'Journal bytes per update', against: "the document's size", unit: 'B', most: 0.15, ...results.bytes };

  const documents = Array.from({ length: BULK }, (_, n) => order(n));
  const encoded = batches.slice(0, BULK / 10_000);
  const inserts = [
    ['200,000 bulk inserts until journaled', 1.6, (orders) => orders.insertMany(documents)],
    // MongoDB streams an insert more slowly than it makes one, so a client that costs nothing outruns any capture.
    ['The same, from a client that encodes nothing', undefined, (orders) => insertEncoded(orders, encoded)],
  ];
  for (const [work, most, write] of inserts) {
    const journaled = async () => {
      const { main, name } = await server.project();
      const ms = await timed(() => write(server.orders(main)).then(() => server.barrier(main)));
      await server.run('project.delete', { name, yes: true });
      return ms;
    };
    const alone = async () => {
      const orders = await mongod.client.db('plain').createCollection('orders');
      const ms = await timed(() => write(orders));
      await orders.drop();
      return ms;
    };
    yield {
      work,
      against: 'the writing alone',
      unit: 'ms',
      most,
      ...(await interleave(rounds, journaled, alone)),
    };
  }
  yield { work: 'Memory while capturing', peakMiB: server.peakMiB() };
}

async function insertsPerSecond(collection, writers, sampleMs, w) {
  const documents = Array.from({ length: 1000 }, (_, n) => order(n)).map(({ _id, ...rest }) => rest);
  const options = { writeConcern: { w }, forceServerObjectId: true };
  let count = 0;
  const endMs = performance.now() + sampleMs;
  const writer = async () => {
    while (performance.now() < endMs) await collection.insertOne(documents[count++ % documents.length], options);
  };
  return (1000 / (await timed(() => Promise.all(Array.from({ length: writers }, writer))))) * count;
}

export async function* writeRows(mongod, { rounds, sampleMs }) {
  const plain = await mongod.client.db('plain').createCollection('written');
  for (const barrier of [true, false]) {
    await using server = await startServer(mongod, barrier ? ['--barrier'] : []);
    const { main } = await server.project();
    for (const writers of [1, 32]) {
      // What capture has yet to do must not be charged to the baseline's turn.
      const through = () =>
        insertsPerSecond(server.orders(main), writers, sampleMs, 'majority').finally(() => server.barrier(main));
      const samples = await interleave(rounds * 2, through, () =>
        insertsPerSecond(plain, writers, sampleMs, 'majority'),
      );
      const work = `${writers === 1 ? 'One writer' : '32 writers'} ${barrier ? 'with `--barrier`' : 'through Tilde, with capture'}`;
      const row = { work, against: 'majority writes to bare MongoDB' };
      if (!barrier || writers > 1) {
        yield { ...row, unit: '/s', least: barrier ? 0.7 : undefined, ...samples };
      } else {
        const latencies = (rates) => rates.map((rate) => 1000 / rate);
        yield {
          ...row,
          unit: 'ms',
          most: 3,
          subject: latencies(samples.subject),
          baseline: latencies(samples.baseline),
        };
      }
    }
  }
}
