// What a test suite does over and over: take a seeded sandbox, query it, write a little, and delete it.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { MongoClient } from 'mongodb';
import { startSecured } from '../support/secured.ts';
import { encodedOrders, INDEXES, insertEncoded } from './documents.ts';
import { median } from './report.ts';
import { launcher, startServer, timed } from './rig.ts';

const DOCUMENTS = 100_000;
const IN_A_ROW = 50;
/** A sandbox with a user of its own is built anew, so fewer are enough. */
const WITH_LOGINS = 5;
const LIMIT_MS = 100;

/** Each calls an operation. `word` is the argument that the command line takes by position. */
const WAYS = {
  'the client': (server, name, input) => server.run(name, input),
  '`runCommand`': (server, name, input) => server.client.db('admin').command({ tilde: name, ...input }),
  async 'the command line'({ stateDir }, name, input) {
    const args = [launcher, ...name.split('.'), ...Object.values(input), '--json', '--state-dir', stateDir];
    return JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
  },
};

async function cycles(server, project, call, count) {
  const times = { first: [], whole: [] };
  for (let n = 0; n < count; n++) {
    const start = performance.now();
    const { alias, uri } = await call(server, 'sandbox.create', { project });
    await using client = new MongoClient(uri);
    const orders = client.db().collection('orders');
    const found = await orders.findOne({ _id: 1 });
    times.first.push(performance.now() - start);
    if (found.status === 'tested') throw new Error(`${alias} has an earlier sandbox's write.`);
    await orders.updateOne({ _id: 1 }, { $set: { status: 'tested' } });
    await orders.deleteOne({ _id: 2 });
    await orders.insertOne({ status: 'new' });
    await call(server, 'branch.delete', { alias });
    times.whole.push(performance.now() - start);
  }
  return times;
}

async function seedAgainMs({ client }, batches) {
  const orders = client.db('plain').collection('orders');
  return await timed(async () => {
    await orders.db.dropDatabase();
    await insertEncoded(orders, batches);
    await orders.createIndexes(INDEXES);
    await orders.findOne({ _id: 1 });
  });
}

export async function* suiteRows(mongod, { rounds }) {
  const batches = [...encodedOrders(DOCUMENTS)];
  const seedings = [];
  while (seedings.length < rounds) seedings.push(await seedAgainMs(mongod, batches));
  const row = (work, subject) => ({
    ...{ work, against: 'dropping and seeding again', unit: 'ms', subject },
    baseline: subject.map(() => median(seedings)),
  });
  for (const [way, call] of Object.entries(WAYS)) {
    await using server = await startServer(mongod);
    const { name } = await server.project(DOCUMENTS);
    await server.run('project.set', { name, spares: 1 });
    const { first, whole } = await cycles(server, name, call, IN_A_ROW);
    yield row(`Each of fifty sandboxes of 100,000, through ${way}, to its first query`, first);
    yield { work: 'The slowest of those', waitMs: Math.max(...first), limitMs: LIMIT_MS };
    yield row('The same with three writes and the deletion', whole);
  }
  {
    await using server = await startServer(mongod);
    const { name } = await server.project(DOCUMENTS);
    const [cold, ...later] = (await cycles(server, name, WAYS['the client'], IN_A_ROW)).first;
    yield row('With no spare asked for, the first sandbox', [cold]);
    yield row('Each of the others', later);
  }
  await using secured = await startSecured();
  await using server = await startServer({ uri: secured.uri, client: secured.root });
  const { name } = await server.project(DOCUMENTS);
  yield row('A sandbox with logins', (await cycles(server, name, WAYS['the client'], WITH_LOGINS)).first);
  await server.run('project.set', { name, spares: WITH_LOGINS });
  yield row('The same from ready spares', (await cycles(server, name, WAYS['the client'], WITH_LOGINS)).first);
}
