// Checkouts: whole ones, the first answer of a progressive one, and steps through the past.
import { encodedOrders, INDEXES, insertEncoded, order, scattered } from './documents.ts';
import { interleave, startServer, timed } from './rig.ts';

const SMALL = 10_000;
const POSITIONS = 20;
const SANDBOXES = 40;
const number = (count) => count.toLocaleString('en');

/** Times some work on a fork that has no copy, and leaves no spare, so that the next checkout is cold too. */
async function onColdFork(server, main, work) {
  const alias = await server.fork(main);
  const ms = await timed(() => work(alias));
  // A copy with a profile is dropped rather than kept.
  await (await server.physical(alias)).command({ profile: 1, slowms: 1e6 });
  await server.run('branch.delete', { alias });
  await server.run('project.delete', { name: (await server.project()).name, yes: true });
  return ms;
}

export const coldCheckoutMs = (server, { main }) =>
  onColdFork(server, main, (alias) => server.run('checkout', { alias }));

async function copyByOutMs(mongod, collections) {
  const plain = mongod.client.db('plain');
  const ms = await timed(async () => {
    for (const source of collections) {
      await source.aggregate([{ $out: { db: 'plain', coll: source.collectionName } }]).toArray();
      await plain.collection(source.collectionName).createIndexes(INDEXES);
    }
  });
  await plain.dropDatabase();
  return ms;
}

async function inTenCollections(server, documents) {
  const project = await server.project();
  const collections = Array.from({ length: 10 }, (_, n) => project.orders.db.collection(`orders${n}`));
  for (const [n, collection] of collections.entries()) {
    await insertEncoded(collection, encodedOrders(documents / 10, (n * documents) / 10));
    await collection.createIndexes(INDEXES);
  }
  await server.run('snapshot.create', { ref: project.main });
  return { ...project, collections };
}

/** Each position is 100 changes after the last. The first is a cold checkout, and is counted. */
async function stepsMs(server, { main, count }, seed) {
  const alias = await server.fork(main);
  const positions = [];
  for (let step = 0; step < POSITIONS; step++) {
    const put = scattered(100, count, seed * POSITIONS + step).map((id) => order(id, step + 1));
    positions.push(`${alias}:${(await server.run('write', { alias, collection: 'orders', put })).head}`);
  }
  const ms = await timed(async () => {
    for (const ref of positions) await server.orders(ref).findOne({ _id: 1 });
  });
  await server.run('branch.delete', { alias });
  return ms;
}

export async function* checkoutRows(mongod, { rounds, documents }) {
  await using server = await startServer(mongod);
  const few = Math.min(rounds, 3);
  const [large, small] = [await server.project(documents), await server.project(SMALL)];
  for (const { main, orders } of [large, small]) {
    await insertEncoded(orders.db.collection('few'), encodedOrders(10));
    await server.run('snapshot.create', { ref: main });
  }
  const firstAnswer = ({ main }) =>
    onColdFork(server, main, (alias) => server.client.db(alias).collection('few').findOne());
  yield {
    work: `First answer on a small collection, with no spare, beside ${number(documents)}`,
    against: `the same beside ${number(SMALL)}`,
    unit: 'ms',
    most: 1.5,
    ...(await interleave(
      few,
      () => firstAnswer(large),
      () => firstAnswer(small),
    )),
  };
  const cold = await interleave(
    few,
    () => coldCheckoutMs(server, large),
    () => copyByOutMs(mongod, [large.orders]),
  );
  yield {
    work: `Cold checkout of ${number(documents)}`,
    against: '`$out` plus index builds',
    unit: 'ms',
    most: 1.1,
    ...cold,
  };

  const ten = await inTenCollections(server, documents);
  yield {
    work: 'The same in ten collections',
    against: 'the same, one after another',
    unit: 'ms',
    most: 0.8,
    ...(await interleave(
      few,
      () => coldCheckoutMs(server, ten),
      () => copyByOutMs(mongod, ten.collections),
    )),
  };

  const steps = [];
  for (let round = 0; round < few; round++) steps.push(await stepsMs(server, large, round));
  yield {
    work: 'Twenty neighbouring past positions',
    against: 'one cold checkout',
    unit: 'ms',
    most: 2,
    subject: steps,
    baseline: cold.subject,
  };

  const { name } = await server.project(5 * SMALL);
  await Promise.all(Array.from({ length: SANDBOXES }, () => server.run('sandbox.create', { project: name })));
  yield {
    work: `Memory in these, and with ${SANDBOXES} sandboxes of ${number(5 * SMALL)} at once`,
    peakMiB: server.peakMiB(),
  };
}
