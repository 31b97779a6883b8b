// A command is held up on its way to MongoDB, and Tilde stops waiting for it. The branch gives up its copy, and only
// then does MongoDB run the command there.
import { Long } from 'mongodb';
import { expect, test } from 'vitest';
import { throughRelay } from '../lease/support.ts';
import { createCluster } from '../support/cluster.ts';
import { startTilde } from '../support/tilde.ts';

async function holdUp(relay, text, command) {
  using trap = relay.trap(text);
  const outcome = command().catch((error) => error);
  return { link: await trap.caught, outcome };
}

test('a router that was evicted meanwhile passes on no reply from a copy that has been dropped', async () => {
  using way = await throughRelay();
  await using cluster = createCluster({ upstream: way.uri });
  const [leader, router] = await Promise.all([cluster.serve(), cluster.spawn('route')]);
  const main = await leader.project();
  await leader.db(main).collection('c').insertOne({ _id: 'late read' });
  const [released, committing] = [await leader.fork(main), await leader.fork(main)];
  for (const alias of [released, committing]) await leader.run('checkout', { alias });
  const c = (alias) => router.db(alias).collection('c');
  await using session = router.client.startSession();
  session.startTransaction();
  await c(committing).insertOne({}, { session });
  const held = [
    await holdUp(way.relay, 'late read', () => c(released).findOne({ _id: 'late read' })),
    await holdUp(way.relay, 'stranded write', () => c(released).insertOne({ _id: 'stranded write' })),
    await holdUp(way.relay, 'kept write', () => c(main).insertOne({ _id: 'kept write' })),
    await holdUp(way.relay, 'commitTransaction', () => session.commitTransaction()),
  ];

  router.child.kill('SIGSTOP');
  const { database } = await leader.run('status', { alias: released });
  await leader.run('release', { alias: released });
  await expect.poll(() => leader.parts.upstream.client.db(database).collections()).toEqual([]);
  for (const { link } of held) link.resume();
  router.child.kill('SIGCONT');

  const unknown = { code: 96, message: expect.stringContaining('may or may not be in the branch') };
  expect(await Promise.all(held.map(({ outcome }) => outcome))).toMatchObject([
    { _id: 'late read' },
    unknown,
    { insertedId: 'kept write' },
    unknown,
  ]);
  expect(await c(main).countDocuments()).toBe(2);
  await leader.converges(main);
});

test.each([
  { insert: 'c', documents: [{ _id: 'held up' }] },
  { update: 'c', updates: [{ q: { _id: 'held up' }, u: { n: 1 }, upsert: true }] },
  { findAndModify: 'c', query: { _id: 'held up' }, update: { n: 1 }, upsert: true },
])('a retry is not told that a write was made, if that was in a dropped copy: %j', async (write) => {
  using way = await throughRelay();
  await using tilde = await startTilde({ upstream: way.uri });
  const alias = await tilde.fork(await tilde.project());
  await using session = tilde.client.startSession();
  const send = (number) => tilde.db(alias).command({ ...write, txnNumber: Long.fromInt(number) }, { session });
  await tilde.run('checkout', { alias });
  await send(1);
  await tilde.db(alias).collection('c').deleteMany();
  await tilde.run('release', { alias });
  // That release waited for every write.
  expect(await send(1)).toMatchObject({ ok: 1 });

  const { link, outcome } = await holdUp(way.relay, 'held up', () => send(2));
  link.hangUp();
  expect(await outcome).toMatchObject({ errorLabels: expect.arrayContaining(['RetryableWriteError']) });
  await tilde.run('release', { alias });
  expect(await link.deliver()).toBe(true);
  await expect(send(2)).rejects.toMatchObject({ code: 96, errorLabels: [] });
  expect(await tilde.db(alias).collection('c').countDocuments()).toBe(0);
  await send(3);
  expect(await tilde.db(alias).collection('c').countDocuments()).toBe(1);
});
