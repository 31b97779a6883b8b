// Merges, the jobs beside many merged branches, and the command line's start.
import { spawnSync } from 'node:child_process';
import { INDEXES, replacements, scattered } from './documents.ts';
import { interleave, launcher, startServer, timed } from './rig.ts';

const CHANGES = 10_000;
const MERGED = { many: 400, few: 40 };
/** The baseline's client holds so many documents at once. */
const SLICE = 100_000;
const number = (count) => count.toLocaleString('en');

const merge = async (server, alias) =>
  server.run('merge.apply', { plan: (await server.run('merge.preview', { alias })).plan });

/** Replaces each document of `plain` with the one in `source`. Only the writes are timed. */
async function rewriteMs(source, plain, count) {
  let ms = 0;
  for (let from = 0; from < count; from += SLICE) {
    const writes = await source
      .find({ _id: { $gte: from, $lt: from + SLICE } })
      .map((replacement) => ({ replaceOne: { filter: { _id: replacement._id }, replacement } }))
      .toArray();
    ms += await timed(() => plain.bulkWrite(writes));
  }
  return ms;
}

export async function* mergeRows(mongod, { rounds, documents }) {
  await using server = await startServer(mongod);
  const { main, name, orders } = await server.project(documents);
  // The server would otherwise take its own snapshot in the middle of a round.
  const settle = (ref) => server.run('snapshot.create', { ref });
  await settle(main);
  const plain = mongod.client.db('plain').collection('orders');
  await orders.aggregate([{ $out: { db: 'plain', coll: 'orders' } }]).toArray();
  await plain.createIndexes(INDEXES);
  const { alias } = await server.run('sandbox.create', { project: name });

  let stallMs = 0;
  const mergeMs = async () => {
    await server.barrier(alias);
    await server.stallMs();
    const ms = await timed(() => merge(server, alias));
    stallMs = Math.max(stallMs, await server.stallMs());
    return ms;
  };
  const changes = (round) => replacements(scattered(CHANGES, documents, 2000 + round), 2000 + round);
  const merged = (round) => server.orders(alias).bulkWrite(changes(round)).then(mergeMs);
  const direct = (round, writes = changes(round)) => timed(() => plain.bulkWrite(writes));
  const row = { against: 'a plain `bulkWrite`', unit: 'ms' };
  yield {
    ...row,
    work: `Preview and apply of ${number(CHANGES)} changes`,
    most: 1.5,
    ...(await interleave(rounds, merged, direct)),
  };

  await server.orders(alias).updateMany({}, { $set: { migrated: true } });
  await settle(alias);
  const subject = [await mergeMs()];
  const baseline = [await rewriteMs(orders, plain, documents)];
  yield { ...row, work: `Preview and apply of ${number(documents)} changes`, most: 2, subject, baseline };
  yield { work: 'Longest stall of the main thread in these merges', stallMs };
  yield { work: 'Memory in these merges', peakMiB: server.peakMiB() };
}

/** A project in which so many branches have been merged and kept, and the jobs to time in it. */
async function besideMerged(server, count) {
  const { main, name: project } = await server.project(100);
  let notes = 0;
  const worked = async () => {
    const alias = await server.fork(main);
    await server.run('write', { alias, collection: 'notes', put: [{ _id: notes++ }] });
    return alias;
  };
  const merged = async () => {
    const alias = await worked();
    await merge(server, alias);
    return alias;
  };
  while (notes < count) await merged();
  return {
    async 'A merge of one document'() {
      const alias = await worked();
      return await timed(() => merge(server, alias));
    },
    async '`branch delete` until reclaimed'() {
      const alias = await merged();
      // A GC waits for the reclaiming that the deletion has started.
      return await timed(() => server.run('branch.delete', { alias }).then(() => server.run('gc', { project })));
    },
    async 'A GC that reclaims'() {
      await merged();
      return await timed(() => server.run('gc', { project, retention: '0s' }));
    },
  };
}

export async function* branchRows(mongod, { rounds }) {
  await using server = await startServer(mongod);
  const [many, few] = [await besideMerged(server, MERGED.many), await besideMerged(server, MERGED.few)];
  await server.stallMs();
  for (const job of Object.keys(many)) {
    yield {
      work: `${job}, beside ${MERGED.many} merged branches`,
      against: `the same beside ${MERGED.few}`,
      unit: 'ms',
      // GC has to look at each branch once.
      most: job.includes('GC') ? MERGED.many / MERGED.few : 2,
      ...(await interleave(rounds, many[job], few[job])),
    };
  }
  yield { work: 'Longest stall of the main thread in these jobs', stallMs: await server.stallMs() };
}

export async function* cliRows(mongod, { rounds }) {
  await using server = await startServer(mongod);
  const { main } = await server.project(100);
  const runMs = (...args) =>
    timed(() => {
      const { status, stderr } = spawnSync(process.execPath, args);
      if (status !== 0) throw new Error(String(stderr));
    });
  const samples = await interleave(
    rounds * 3,
    () => runMs(launcher, 'status', main, '--state-dir', server.stateDir),
    () => runMs('--eval', ''),
  );
  yield { work: '`tilde status`', against: 'starting Node alone', unit: 'ms', ...samples };
}
