import { MongoClient } from 'mongodb';
import { expect, test } from 'vitest';
import { allCopies } from '../../src/copies/copy.ts';
import { createCertificate } from '../support/certificate.ts';
import { createCluster } from '../support/cluster.ts';
import { loginUri, SOON, startSecured } from '../support/secured.ts';

test('a frozen router holds up no reset, and its next write goes to the new copy', async () => {
  await using cluster = createCluster();
  const [leader, router] = await Promise.all([cluster.serve(), cluster.spawn('route')]);
  const main = await leader.project();
  const alias = await leader.fork(main);
  const c = router.db(alias).collection('c');
  const { head } = await leader.run('status', { alias });
  await c.insertOne({ _id: 'undone' });
  const before = (await leader.run('checkout', { alias })).database;

  router.child.kill('SIGSTOP');
  const write = c.insertOne({ _id: 'kept' });
  await leader.run('reset', { alias, to: String(head) });
  router.child.kill('SIGCONT');
  await write;
  expect(await leader.db(alias).collection('c').find().toArray()).toEqual([{ _id: 'kept' }]);
  expect((await leader.run('checkout', { alias })).database).not.toBe(before);
  await router.converges(alias);
  await router.client.close();
});

test('logins, TLS, a map, the barrier and runCommand work through a router, also across an election', async () => {
  await using secured = await startSecured();
  const { certFile, keyFile, caFile } = createCertificate('IP:127.0.0.1');
  await using cluster = createCluster({ upstream: secured.uri, caFile, tls: { certFile, keyFile } });
  const leader = await cluster.serve();
  const router = await cluster.route({ barrier: true, maps: [{ database: 'app', alias: 'shop~fix' }] });
  await router.run('project.create', { name: 'shop' });
  await secured.addUser('ada', ['tildeDevelop:shop']);
  await secured.addUser('eve', []);
  const as = (user) => new MongoClient(loginUri(router.uri, user), { tlsCAFile: caFile });
  await using ada = as('ada');
  await using eve = as('eve');

  await ada.db('admin').command({ tilde: 'branch.create', alias: 'shop~fix', from: 'shop~main' });
  const c = ada.db('app').collection<any>('c');
  await c.insertOne({ _id: 1 });
  const stored = () => leader.parts.journal.all("SELECT head FROM branches WHERE name = 'fix'")[0].head;
  const first = stored();
  await c.insertOne({ _id: 2 });
  expect(stored()).toBe(first + 1);
  await expect(eve.db('app').collection('c').findOne()).rejects.toMatchObject({ code: 13 });

  await secured.root.db('admin').command({ replSetStepDown: 4, secondaryCatchUpPeriodSecs: 0, force: true });
  await c.insertOne({ _id: 3 });
  await leader.run('branch.protect', { alias: 'shop~fix', mergeOnly: true });
  await expect(c.insertOne({ _id: 4 })).rejects.toThrow('takes merges only');
  expect(await c.countDocuments()).toBe(3);
  expect(await leader.parts.proxy.metrics()).toContain('tilde_router_evictions_total 0');
});

test('a leader that finds an erasure half done takes no grant away before the routers have its routes', async () => {
  await using secured = await startSecured();
  await using cluster = createCluster({ upstream: secured.uri });
  const [first, second] = [await cluster.serve(), await cluster.serve()];
  const alias = await first.project({ name: 'shop' });
  await first.run('write', { alias, collection: 'c', put: [{ _id: 'erased' }, { _id: 'kept' }] });
  await first.run('pin.create', { ref: alias, name: 'pin' });
  await first.run('find', { ref: `${alias}:pin`, collection: 'c' });
  const [{ database }] = allCopies(first.parts.journal, 'past');
  const isGranted = async () => {
    const { roles } = await secured.root.db('admin').command({ rolesInfo: 'tildeRead:shop' });
    return roles[0].roles.some(({ db }) => db === database);
  };
  await cluster.healthy();
  first.on('erase in effect', () => Promise.reject(new Error('planted')));
  const erase = { project: 'shop', collection: 'c', id: ['erased'], yes: true };
  await expect(first.run('erase', erase)).rejects.toThrow('planted');

  let wasGranted;
  second.on('listening', async () => (wasGranted = await isGranted()));
  await first.run('cluster.handover');
  expect(wasGranted).toBe(true);
  await expect.poll(isGranted, SOON).toBe(false);
});
