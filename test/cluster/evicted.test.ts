// What follows when a router dies or freezes, and is evicted.
import { expect, test, vi } from 'vitest';
import { allCopies } from '../../src/copies/copy.ts';
import { retirePast } from '../../src/copies/release.ts';
import { createCluster } from '../support/cluster.ts';
import { SOON } from '../support/secured.ts';

test('its mirror goes on following, and its past copy is dropped and not handed on', async () => {
  await using cluster = createCluster();
  const [leader, router] = await Promise.all([cluster.serve(), cluster.spawn('route')]);
  const source = await leader.project();
  const c = leader.db(source).collection('c');
  await c.insertOne({ _id: 1 });
  const { ref } = await leader.run('pin.create', { ref: source, name: 'kept' });
  const followed = await leader.project({ follow: source });
  const count = (alias) => leader.db(alias).collection('c').countDocuments();
  expect([await count(ref), await count(followed)]).toEqual([1, 1]);
  await router.stop('SIGKILL');
  // This answers once the router has been evicted.
  await leader.fork(source);

  await c.insertOne({ _id: 2 });
  const past = allCopies(leader.parts.journal, 'past').find(({ mirror }) => !mirror);
  await retirePast(leader.parts, past);
  const ids = () => allCopies(leader.parts.journal).map(({ id }) => id);
  await vi.waitFor(() => expect(ids()).not.toContain(past.id), SOON);
  await vi.waitFor(async () => expect(await count(followed)).toBe(2), SOON);
  expect(await count(ref)).toBe(1);
});

test('an operation that fails answers only when a frozen router can no longer serve the routes from before', async () => {
  await using cluster = createCluster();
  const [leader, router] = await Promise.all([cluster.serve(), cluster.spawn('route')]);
  const alias = await leader.project();
  await leader.db(alias).collection('c').insertOne({ _id: 1 });
  leader.on('detaching', () => {
    router.child.kill('SIGSTOP');
    leader.parts.proxy.reserveIndexes('any', ['a change to the table']);
    throw new Error('planted');
  });
  await expect(leader.run('release', { alias })).rejects.toThrow('planted');
  expect(await leader.parts.proxy.metrics()).toContain('tilde_router_evictions_total 1');
});
