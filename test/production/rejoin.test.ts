// The first start of a restored state directory, beside the deployment that has moved on.
import { expect, test } from 'vitest';
import { samePlaceFor } from '../../src/features/backup/resume.ts';
import { Journal } from '../../src/history/journal/journal.ts';
import { clusterTimeNow, parseEvent, streamStage } from '../../src/upstream/change-stream.ts';
import { readCheckpoint, saveCheckpoint } from '../../src/upstream/checkpoint.ts';
import { Upstream } from '../../src/upstream/connection.ts';
import { RawCursor } from '../../src/upstream/cursor.ts';
import { dieAt } from '../support/crashing.ts';
import { sharedMongod } from '../support/mongod.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';
import { backUp, c, restored } from './backups.ts';

/** The first events of some databases. */
async function eventsOf(upstream, start, databases, count) {
  const pipeline = [
    streamStage(start, { allChangesForCluster: true }),
    { $match: { 'ns.db': { $in: databases }, operationType: 'insert' } },
  ];
  await using cursor = new RawCursor(upstream, 'admin');
  const events = (await cursor.open({ aggregate: 1, pipeline, cursor: {} })).documents;
  while (events.length < count) events.push(...(await cursor.more()).documents);
  return events.slice(0, count).map(parseEvent);
}

/** A backup whose place in the stream is a write to `other`, as it is whenever that was the last write. */
async function movedOn(fate) {
  const old = await startTilde();
  const main = await old.project();
  await c(old, main).insertMany(Array.from({ length: 200 }, (_, _id) => ({ _id, n: 0 })));
  const other = await old.fork(main);
  const { databaseName } = await old.physical(other);
  const before = await clusterTimeNow(old.parts.upstream);
  await c(old, other).insertOne({ _id: 'last' });
  const [last] = await eventsOf(old.parts.upstream, before, [databaseName], 1);
  const source = await backUp(old);
  for (const n of [1, 2, 3]) await c(old, main).updateOne({ _id: 0 }, { $set: { n } });
  await fate(old, other, main);
  await old.stop();

  const stateDir = await restored(source);
  const journal = new Journal(`${stateDir}/journal.db`);
  saveCheckpoint(journal, { ...readCheckpoint(journal), start: last.token });
  journal.close();
  return { stateDir, main, other };
}

async function expectCaughtUp(tilde, main) {
  expect(
    (await tilde.run('log', { ref: main, collection: 'c', id: 0 })).entries.map(({ document }) => document.n),
  ).toEqual([3, 2, 1, 0]);
  expect((await tilde.run('status', { alias: main })).gaps).toEqual([]);
  expect((await tilde.run('verify')).problems).toEqual([]);
}

const fates = {
  released: (old, alias) => old.run('release', { alias }),
  deleted: (old, alias) => old.run('branch.delete', { alias }),
  reset: (old, alias, main) => old.run('reset', { alias, to: `${main}:100` }),
};

test.for(Object.keys(fates))('a branch catches up although another was %s', async (fate) => {
  const { stateDir, main } = await movedOn(fates[fate]);
  await using tilde = await startTilde({ stateDir });
  await expectCaughtUp(tilde, main);
});

test("a branch does not catch up with what its copy held as another's", async () => {
  const old = await startTilde();
  const main = await old.project();
  await c(old, main).insertMany(Array.from({ length: 2000 }, (_, _id) => ({ _id })));
  const [first, second] = [await old.fork(main), await old.fork(main)];
  const { databaseName } = await old.physical(first);
  const source = await backUp(old);
  await c(old, first).insertOne({ _id: 'secret' });
  await old.run('branch.delete', { alias: first });
  const spares = () => old.parts.journal.column("SELECT database FROM copies WHERE role = 'spare'");
  await expect.poll(spares, { timeout: 30_000 }).toEqual([databaseName]);
  await c(old, second).insertOne({ _id: 'own' });
  expect((await old.physical(second)).databaseName).toBe(databaseName);
  await old.stop();

  await using tilde = await startTilde({ stateDir: await restored(source) });
  const versions = async (id) => (await tilde.run('log', { ref: second, collection: 'c', id })).entries;
  expect([await versions('own'), await versions('secret')].map(({ length }) => length)).toEqual([1, 0]);
  expect((await tilde.run('status', { alias: main })).gaps).toEqual([]);
});

test('a place inside a transaction is kept for the databases that remain', async () => {
  await using upstream = new Upstream(sharedMongod().uri);
  const [kept, gone] = [uniqueName(), uniqueName()];
  const insert = (name, options) => upstream.client.db(name).collection('c').insertOne({}, options);
  for (const name of [kept, gone]) await insert(name, {});
  const before = (await clusterTimeNow(upstream)) + 1n;
  const order = [gone, kept, gone, kept];
  await upstream.client.withSession((session) =>
    session.withTransaction(async () => {
      for (const name of order) await insert(name, { session });
    }),
  );
  const events = await eventsOf(upstream, before, [kept, gone], order.length);
  for (const [saved, next] of [
    [0, 1],
    [1, 3],
    [2, 3],
  ]) {
    const start = await samePlaceFor(upstream, events[saved].token, [kept]);
    expect((await eventsOf(upstream, start, [kept], 1))[0].id).toEqual(events[next].id);
  }
});

test.for(['restore claimed', 'restore journaled', 'restore orphaned', 'restore taken over'])(
  'a crash at "%s" changes nothing',
  async (step) => {
    let orphan;
    const { stateDir, main, other } = await movedOn(async (old, alias, from) => {
      orphan = (await old.physical(await old.fork(from))).databaseName;
      await fates.released(old, alias);
    });
    await dieAt(stateDir, step);
    await using tilde = await startTilde({ stateDir });
    await expectCaughtUp(tilde, main);
    expect((await tilde.run('status', { alias: other })).gaps).toHaveLength(1);
    const claim = await tilde.direct.db('tilde_meta').collection('copies').findOne({ _id: orphan });
    expect(claim.installation).toBe('orphaned');
    expect(await tilde.direct.db(orphan).collection('c').countDocuments()).toBe(200);
  },
);
