// What an update costs, by the size of its document and by the number of its versions.
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { order } from './documents.ts';
import { interleave, journalBytes, startServer, timed } from './rig.ts';

const MIB = 2 ** 20;
const INCREMENT = { $inc: { n: 1 } };
const times = (count, make) => Array.from({ length: count }, (_, n) => make(n));

/** Writes through Tilde until they are journaled, beside the same on bare MongoDB. */
async function untilJournaled(server, mongod, rounds, prepare, write) {
  const { main, name } = await server.project();
  const [branch, plain] = [server.client.db(main), mongod.client.db('plain')];
  for (const db of [branch, plain]) await prepare(db);
  // The snapshot that would follow the load is not part of what is timed.
  await server.run('snapshot.create', { ref: main });
  const samples = await interleave(
    rounds,
    (round) => timed(() => write(branch, round).then(() => server.barrier(main))),
    (round) => timed(() => write(plain, round)),
  );
  await server.run('project.delete', { name, yes: true });
  await plain.dropDatabase();
  return { against: 'the same on bare MongoDB', unit: 'ms', ...samples };
}

async function* bulkRows(server, mongod, { rounds, events }) {
  for (const [size, padding, count] of [
    ['500 B', 0, events],
    ['4 KB', 3500, events / 2],
    ['100 KB', 99_500, events / 25],
  ]) {
    const prepare = async (db) => {
      const document = (_id) => ({ ...order(_id), n: 0, padding: randomBytes(padding) });
      for (let from = 0; from < count; from += 1000)
        await db.collection('c').insertMany(times(1000, (n) => document(from + n)));
    };
    const write = (db) => db.collection('c').updateMany({}, INCREMENT);
    const samples = await untilJournaled(server, mongod, rounds, prepare, write);
    yield { work: `\`updateMany\` until journaled, documents of ${size}`, most: 2, ...samples };
  }
  const prepare = (db) => db.createCollection('c', { timeseries: { timeField: 'at', metaField: 'sensor' } });
  const write = async (db, round) => {
    for (let step = round * 200; step < (round + 1) * 200; step++) {
      const at = new Date(1.79e12 + step * 1000);
      await db.collection('c').insertMany(times(100, (sensor) => ({ at, sensor, value: (step * sensor) % 97 })));
    }
  };
  const samples = await untilJournaled(server, mongod, rounds, prepare, write);
  yield { work: '200 writes to 100 time series, until journaled', ...samples };
}

function stateBytes(server) {
  const chunks = fs.globSync('cas/**/*.zst', { cwd: server.stateDir });
  return chunks.reduce((sum, name) => sum + fs.statSync(path.join(server.stateDir, name)).size, journalBytes(server));
}

async function largeDocumentRow(mongod) {
  await using server = await startServer(mongod);
  const { main, orders } = await server.project();
  const before = stateBytes(server);
  await orders.insertOne({ _id: 1, n: 0, padding: randomBytes(MIB) });
  for (let n = 0; n < 200; n++) await orders.updateOne({}, INCREMENT);
  await server.barrier(main);
  const work = 'State for a document of 1 MiB and 200 `$inc`';
  return { work, against: 'one megabyte', unit: 'B', most: 3, subject: [stateBytes(server) - before], baseline: [1e6] };
}

async function* versionRows(server, { rounds }) {
  const withVersions = async (count) => {
    const { main, orders } = await server.project();
    await orders.insertOne({ ...order(1), n: 0 });
    const updates = times(count - 1, () => ({ updateOne: { filter: { _id: 1 }, update: INCREMENT } }));
    await orders.bulkWrite(updates);
    await server.barrier(main);
    return main;
  };
  const [many, few] = [await withVersions(100_000), await withVersions(100)];
  const reads = {
    '`show --id`': (ref) => server.run('show', { ref, collection: 'orders', id: 1 }),
    'A page of `log`': (ref) => server.run('log', { ref, limit: 50 }),
    'A page of `log --id`': (ref) => server.run('log', { ref, collection: 'orders', id: 1, limit: 50 }),
  };
  for (const [name, read] of Object.entries(reads)) {
    const measure = (ref) => () => timed(() => read(ref));
    const samples = await interleave(rounds * 10, measure(many), measure(few));
    yield { work: `${name} at 100,000 versions`, against: 'at 100', unit: 'ms', most: 2, ...samples };
  }
}

export async function* updateRows(mongod, size) {
  yield await largeDocumentRow(mongod);
  await using server = await startServer(mongod);
  yield* versionRows(server, size);
  yield* bulkRows(server, mongod, size);
}
