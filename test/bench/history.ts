// The operations whose cost must follow the change and not the data.
import { replacements, scattered } from './documents.ts';
import { interleave, startServer, timed } from './rig.ts';

const SMALL = 10_000;
const CHANGES = 100;
const number = (count) => count.toLocaleString('en');

/** Each takes a project, does what it needs to unmeasured, and returns the time of the step that counts. */
export function smallSteps(server) {
  let seed = 0;
  const change = async (alias, count, changes = CHANGES) => {
    await server.orders(alias).bulkWrite(replacements(scattered(changes, count, ++seed), seed));
    await server.barrier(alias);
  };
  const onChangedFork = (work) => async (project) => {
    const { alias } = await server.run('sandbox.create', { project: project.name });
    await change(alias, project.count);
    const ms = await timed(() => work(alias, project));
    await server.run('branch.delete', { alias });
    return ms;
  };
  return {
    async 'Sandbox from a spare, until its first answer'({ name }) {
      let alias;
      const ms = await timed(async () => {
        ({ alias } = await server.run('sandbox.create', { project: name }));
        await server.orders(alias).findOne({ _id: 1 });
      });
      await server.run('branch.delete', { alias });
      return ms;
    },
    Fork: ({ main }) => timed(() => server.fork(main)),
    '`show --id`': ({ main, count }) =>
      timed(() => server.run('show', { ref: main, collection: 'orders', id: scattered(1, count, ++seed)[0] })),
    'Reset by 100 changes': onChangedFork((alias, { main }) => server.run('reset', { alias, to: main })),
    'Diff of 100 changes': onChangedFork((ref) => server.run('diff', { ref })),
    'Merge preview of 100 changes': onChangedFork((alias) => server.run('merge.preview', { alias })),
  };
}

export async function* historyRows(mongod, { rounds, documents }) {
  await using server = await startServer(mongod);
  const [large, small] = [await server.project(documents), await server.project(SMALL)];
  const { writtenBytes: firstBytes, bytes } = await server.run('snapshot.create', { ref: large.main });
  await server.run('snapshot.create', { ref: small.main });

  // Each sandbox hands its copy back when it is deleted, which leaves one spare and nothing to build meanwhile.
  for (const [work, step] of Object.entries(smallSteps(server))) {
    const samples = await interleave(
      rounds * 3,
      () => step(large),
      () => step(small),
    );
    const most = /Diff|preview/.test(work) ? 1.5 : 2;
    yield {
      work: `${work}, in ${number(documents)}`,
      against: `the same in ${number(SMALL)}`,
      unit: 'ms',
      most,
      ...samples,
    };
  }

  const written = [];
  for (let round = 1; round <= rounds; round++) {
    await large.orders.bulkWrite(replacements(scattered(CHANGES, documents, 1000 + round), 1000 + round));
    written.push((await server.run('snapshot.create', { ref: large.main })).writtenBytes / 1024);
  }
  const snapshots = { subject: written, baseline: written.map(() => (firstBytes || bytes) / 1024) };
  yield {
    work: `Snapshot after 100 changes in ${number(documents)}`,
    against: 'the first snapshot',
    unit: 'KiB',
    most: 3e4 / documents,
    ...snapshots,
  };
  yield { work: `Memory in all of these, with ${number(documents)}`, peakMiB: server.peakMiB() };
}
