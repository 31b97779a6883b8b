import { expect, test, vi } from 'vitest';
import { all, numbered } from '../support/contents.ts';
import { startTilde } from '../support/tilde.ts';

const liveAliases = async (tilde) => (await tilde.run('status')).live.map(({ alias }) => alias).sort();

test('an idle copy is released, but not main, a protected branch, or one with a cursor or a transaction', async () => {
  await using tilde = await startTilde({ idleMs: 1000 });
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertMany(numbered(5));
  const [guarded, reading, writing, idle] = await Promise.all(
    ['a', 'b', 'c', 'd'].map((name) => tilde.fork(main, name)),
  );
  await tilde.run('branch.protect', { alias: guarded });
  await tilde.run('checkout', { alias: guarded });
  const cursor = tilde.db(reading).collection('c').find().batchSize(2);
  await cursor.next();
  await using session = tilde.client.startSession();
  await tilde.run('checkout', { alias: writing });
  session.startTransaction();
  await tilde.db(writing).collection('c').deleteMany({}, { session });
  await tilde.db(idle).collection('c').insertOne({ _id: 'last' });

  await vi.waitFor(
    async () => expect(await liveAliases(tilde)).toEqual([guarded, reading, writing, main].sort()),
    30_000,
  );
  expect(await cursor.toArray()).toHaveLength(4);
  await session.commitTransaction();
  expect(await tilde.db(idle).collection('c').countDocuments()).toBe(6);
});

test('at the limit the longest idle copy makes room, and with none idle the refusal says what to do', async () => {
  await using tilde = await startTilde({ maxCopies: 3 });
  const main = await tilde.project();
  const forks = await Promise.all(['a', 'b', 'c', 'd'].map((name) => tilde.fork(main, name)));
  for (const alias of forks) await tilde.db(alias).collection('c').insertOne({ _id: alias });
  expect(await liveAliases(tilde)).toEqual([forks[2], forks[3], main]);
  for (const alias of forks) expect(await all(tilde.db(alias).collection('c'))).toEqual([{ _id: alias }]);

  for (const alias of forks.slice(2)) await tilde.run('branch.protect', { alias });
  await expect(tilde.db(forks[0]).collection('c').findOne()).rejects.toThrow(/--max-copies/);
  await expect(tilde.run('project.set', { name: main.split('~')[0], spares: 1 })).rejects.toThrow(/no room/);
  expect((await tilde.run('project.list')).projects).toMatchObject([{ spares: 0 }]);
});
