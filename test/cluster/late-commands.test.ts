// A command is held up on its way to MongoDB, and Tilde stops waiting for it. The branch gives up its copy, and only
// then does MongoDB run the command there.
import { Long } from 'mongodb';
import { expect, test, vi } from 'vitest';
import { copyIn } from '../../src/copies/copy.ts';
import { changeAll, seedLarge } from '../changes/large.ts';
import { breakRollbacks } from '../changes/staging.ts';
import { throughRelay } from '../lease/support.ts';
import { createCluster } from '../support/cluster.ts';
import { SOON } from '../support/secured.ts';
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
  await expect.poll(() => copyIn(leader.parts.journal, database), SOON).toBeUndefined();
  for (const { link } of held) link.resume();
  router.child.kill('SIGCONT');

  const unknown = { code: 96, message: expect.stringContaining('may or may not be in the branch') };
  expect(await Promise.all(held.map(({ outcome }) => outcome))).toMatchObject([
    { _id: 'late read' },
    unknown,
    { insertedId: 'kept write' },
    undefined,
  ]);
  expect([await c(main).countDocuments(), await c(committing).countDocuments()]).toEqual([2, 2]);
  await leader.converges(main);
});

const [_id, upsert] = ['held up', true];
const WRITES = {
  insert: () => ({ insert: 'c', documents: [{ _id }] }),
  update: () => ({ update: 'c', updates: [{ q: { _id }, u: { n: 1 }, upsert }] }),
  findAndModify: () => ({ findAndModify: 'c', query: { _id }, update: { n: 1 }, upsert }),
  bulkWrite: (alias) => ({ bulkWrite: 1, ops: [{ insert: 0, document: { _id } }], nsInfo: [{ ns: `${alias}.c` }] }),
};

test.each([
  ['insert', 'release'],
  ['update', 'reset'],
  ['findAndModify', 'release'],
  ['bulkWrite', 'release'],
])('a retry is not told that its %s was made, if that was in the copy from before a %s', async (name, operation) => {
  using way = await throughRelay();
  await using tilde = await startTilde({ upstream: way.uri });
  const alias = await tilde.fork(await tilde.project());
  await using session = tilde.client.startSession();
  const db = tilde.db(name === 'bulkWrite' ? 'admin' : alias);
  const send = (number) => db.command({ ...WRITES[name](alias), txnNumber: Long.fromInt(number) }, { session });
  await tilde.run('checkout', { alias });
  const start = String(await tilde.head(alias));
  await send(1);
  await tilde.db(alias).collection('c').deleteMany();
  await tilde.run('release', { alias });
  // That release waited for every write.
  expect(await send(1)).toMatchObject({ ok: 1 });

  const { link, outcome } = await holdUp(way.relay, 'held up', () => send(2));
  link.hangUp();
  expect(await outcome).toMatchObject({ errorLabels: expect.arrayContaining(['RetryableWriteError']) });
  const { database } = await tilde.run('status', { alias });
  await tilde.run(operation, operation === 'reset' ? { alias, to: start } : { alias });
  // MongoDB would refuse the write while the drop is under way.
  await expect.poll(() => copyIn(tilde.parts.journal, database), SOON).toBeUndefined();
  expect(await link.deliver()).toBe(true);
  await expect(send(2)).rejects.toMatchObject({ code: 96, errorLabels: [] });
  expect(await tilde.db(alias).collection('c').countDocuments()).toBe(0);
  await send(3);
  expect(await tilde.db(alias).collection('c').countDocuments()).toBe(1);
});

test('giving up a withheld change waits for a write to another collection', async () => {
  using way = await throughRelay();
  await using tilde = await startTilde({ upstream: way.uri });
  const main = await tilde.project();
  await seedLarge(tilde.db(main));
  const other = tilde.db(main).collection('other');
  await other.insertOne({});
  const alias = await tilde.fork(main);
  await changeAll(tilde.db(alias).collection('docs'));
  const { plan } = await tilde.run('merge.preview', { alias });
  const { link, outcome } = await holdUp(way.relay, 'held up', () => other.insertOne({ _id }));
  tilde.on('change indexed', () => Promise.reject(new Error('It failed here.')));
  const mend = breakRollbacks(tilde);
  await expect(tilde.run('merge.apply', { plan })).rejects.toThrow('could not be rolled back');

  const shut = vi.spyOn(tilde.parts.proxy, 'shut');
  const abandoned = tilde.run('op.abandon', { id: (await tilde.run('op.list')).operations[0].id });
  await expect.poll(() => shut, SOON).toHaveBeenCalled();
  link.resume();
  await abandoned;
  mend();
  expect(await outcome).toMatchObject({ insertedId: _id });
  expect(await other.countDocuments()).toBe(2);
  await tilde.converges(main);
});
