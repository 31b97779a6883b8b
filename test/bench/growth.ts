// How cost grows with documents, branches, ancestry, live copies, connections and collections.
import { once } from 'node:events';
import fs from 'node:fs';
import { MongoClient } from 'mongodb';
import pMap from 'p-map';
import { coldCheckoutMs } from './checkout.ts';
import { smallSteps } from './history.ts';
import { figure, median } from './report.ts';
import { startServer, timed } from './rig.ts';

/** MongoDB's copies, its oplog and Tilde's own files, for each document. */
const DISK_BYTES_PER_DOCUMENT = 1500;
const times = (count) => Array.from({ length: count }, (_, n) => n);

async function typical(measure, rounds = 7) {
  const samples = [];
  for (const round of times(rounds + 1)) samples.push(await measure(round));
  return median(samples.slice(1));
}

const restartMs = async (server) => {
  await server.stop();
  return await timed(() => server.start());
};

/** Grows something through its sizes on one server, and measures at each. */
async function table(mongod, title, sizes, prepare) {
  await using server = await startServer(mongod);
  const measureAt = await prepare(server);
  const columns = [];
  for (const [index, size] of sizes.entries()) {
    const measured = await measureAt(size, sizes[index - 1] ?? 0);
    columns.push({ ...measured, 'Start-up, ms': await restartMs(server), 'Peak memory, MiB': server.peakMiB() });
  }
  const rows = Object.keys(columns[0]).map(
    (name) => `| ${name} | ${columns.map((column) => figure(column[name])).join(' | ')} |`,
  );
  for (const { name } of (await server.run('project.list')).projects)
    await server.run('project.delete', { name, yes: true });
  return [
    `| ${title} | ${sizes.map((size) => size.toLocaleString('en')).join(' | ')} |`,
    `|---|${'--:|'.repeat(sizes.length)}`,
    ...rows,
    '',
  ].join('\n');
}

const documents = (server) => async (count) => {
  let project;
  const perDocument = async (ms) => ((await ms) * 1000) / count;
  const result = {
    'Load and capture, µs each': await perDocument(timed(async () => (project = await server.project(count)))),
  };
  result['Snapshot, µs each'] = await perDocument(timed(() => server.run('snapshot.create', { ref: project.main })));
  const cold =
    count > 1e6
      ? timed(() => smallSteps(server)['Sandbox from a spare, until its first answer'](project))
      : coldCheckoutMs(server, project);
  result['Cold checkout, µs each'] = await perDocument(cold);
  for (const [work, step] of Object.entries(smallSteps(server)))
    result[`${work}, ms`] = await typical(() => step(project));
  return result;
};

async function branches(server) {
  const { main, name } = await server.project(1000);
  const { head } = await server.run('status', { alias: main });
  return async (count, had) => {
    await pMap(times(count - had), () => server.fork(`${main}:${head}`), { concurrency: 4 });
    return {
      'Fork, ms': await typical(() => timed(() => server.fork(main))),
      'A page of `branch list`, ms': await typical(() => timed(() => server.run('branch.list', { project: name }))),
      'GC, ms': await typical(() => timed(() => server.run('gc', { project: name })), 3),
    };
  };
}

async function ancestry(server) {
  const { main } = await server.project(1000);
  let alias = main;
  return async (depth, had) => {
    for (const n of times(depth - had)) {
      alias = await server.fork(alias);
      await server.run('write', { alias, collection: 'notes', put: [{ _id: had + n }] });
    }
    return {
      'Fork, ms': await typical(() => timed(() => server.fork(alias))),
      '`show --id`, ms': await typical(() =>
        timed(() => server.run('show', { ref: alias, collection: 'orders', id: 7 })),
      ),
      'Merge preview into main, ms': await typical(() =>
        timed(() => server.run('merge.preview', { alias, into: main })),
      ),
    };
  };
}

async function liveBranches(server) {
  const { main, name } = await server.project(100);
  const aliases = [];
  return async (count) => {
    while (aliases.length < count) aliases.push((await server.run('sandbox.create', { project: name })).alias);
    const write = (n) => server.orders(aliases[n % count]).insertOne({ n });
    return {
      'A write and a barrier, ms': await typical((n) => timed(() => write(n).then(() => server.barrier(main)))),
      '2,000 writes over all until journaled, ms': await typical(
        () => timed(() => pMap(times(2000), write, { concurrency: 16 }).then(() => server.barrier(main))),
        3,
      ),
    };
  };
}

async function connections(server) {
  const { main } = await server.project(1000);
  return async (count) => {
    await using client = new MongoClient(`mongodb://127.0.0.1:${server.port}/${main}`, {
      minPoolSize: count,
      maxPoolSize: count,
      maxConnecting: 16,
    });
    const orders = client.db().collection('orders');
    let ready = 0;
    client.on('connectionReady', () => ready++);
    await client.connect();
    while (ready < count) await once(client, 'connectionReady');
    const burst = () =>
      timed(() => pMap(times(10_000), (n) => orders.findOne({ _id: n % 1000 }), { concurrency: count }));
    return { '10,000 reads over all, ms': await typical(burst, 3) };
  };
}

async function collections(server) {
  const project = await server.project(100);
  const db = server.client.db(project.main);
  return async (count, had) => {
    await pMap(times(count - had), (n) => db.collection(`c${had + n}`).insertOne({ n }), { concurrency: 4 });
    await server.barrier(project.main);
    const write = () => db.collection('c0').insertOne({});
    const alias = await server.fork(project.main);
    return {
      'Cold checkout, ms for each': (await timed(() => server.run('checkout', { alias }))) / count,
      'A write and a barrier, ms': await typical(() => timed(() => write().then(() => server.barrier(project.main)))),
      'Fork, ms': await typical(() => timed(() => server.fork(project.main))),
      'Diff, ms': await typical(() => timed(() => server.run('diff', { ref: alias }))),
    };
  };
}

export async function* growthTables(mongod, { documents: most }, only) {
  const { bavail, bsize } = fs.statfsSync(process.env.TMPDIR ?? '/tmp');
  const sizes = [most / 10, most, most * 10].filter((count) => count * DISK_BYTES_PER_DOCUMENT < (bavail * bsize) / 2);
  const tables = [
    ['Documents', sizes, documents],
    ['Branches', [100, 1000, 10_000], branches],
    ['Depth of ancestry', [2, 20, 200], ancestry],
    ['Live branches', [1, 10, 100], liveBranches],
    ['Connections', [20, 200, 2000], connections],
    ['Collections', [10, 100, 1000], collections],
  ];
  for (const [title, ...rest] of tables) if (only.test(title)) yield await table(mongod, title, ...rest);
}
