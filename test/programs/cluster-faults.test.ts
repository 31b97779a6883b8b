// Faults that take a cluster seconds to ride out, since leases must run out.
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Database from 'better-sqlite3';
import { MongoClient } from 'mongodb';
import { expect, onTestFinished, test, vi } from 'vitest';
import { throughRelay } from '../lease/support.ts';
import { chunkFiles, noisy } from '../production/backups.ts';
import { expectFollowed } from '../sources/support.ts';
import { createCertificate } from '../support/certificate.ts';
import { createCluster } from '../support/cluster.ts';
import { numbered } from '../support/contents.ts';
import { SOON } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';

/** As if the lease had run out, and had been taken and given up. */
async function depose(direct, leader) {
  const change = { $inc: { epoch: 1 }, $set: { owner: null, expiresAt: new Date(0) } };
  await direct.db('tilde_meta').collection('leases').updateOne({ _id: leader.parts.installation }, change);
}

/** Holds a node at a step until this is disposed. */
function holdAt(node, step) {
  const [reached, goOn] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  node.on(step, () => (reached.resolve(), goOn.promise));
  return { reached: reached.promise, release: goOn.resolve, [Symbol.dispose]: () => goOn.resolve() };
}

test('a leader keeps the lead through an outage of MongoDB, although its standby finds MongoDB again first', async () => {
  using near = await throughRelay();
  using far = await throughRelay();
  await using cluster = createCluster();
  const leader = await cluster.serve({ upstream: far.uri });
  const standby = await cluster.serve({ upstream: near.uri });
  const main = await leader.project();
  await cluster.healthy();
  const { epoch } = await leader.run('cluster.status');
  {
    using _far = far.relay.shut();
    {
      using _near = near.relay.shut();
      await sleep(3500);
    }
    await vi.waitFor(() => standby.run('cluster.status'), SOON);
    await sleep(200);
  }
  await leader.converges(main);
  expect(await standby.run('cluster.status')).toMatchObject({ epoch });
});

test('a request for a leader that is frozen, and has no standby, fails in time', async () => {
  await using cluster = createCluster();
  const frozen = await cluster.spawn();
  const main = await frozen.project();
  const router = await cluster.route();
  await cluster.healthy();
  frozen.child.kill('SIGSTOP');
  const signal = AbortSignal.timeout(60_000);
  await expect(router.run('pin.create', { ref: main, name: 'p' }, { signal })).rejects.toMatchObject({
    code: 'NO_LEADER',
  });
  frozen.child.kill('SIGCONT');
  await router.run('pin.create', { ref: main, name: 'p' });
});

test('a leader gives way if it alone cannot write to the store, and not while nobody can', async () => {
  await using cluster = createCluster();
  const links = temporaryDirectory();
  const [far, near, nowhere] = ['far', 'near', 'nowhere'].map((name) => path.join(links, name));
  const point = (link, target) => {
    fs.symlinkSync(target, `${link}.new`);
    fs.renameSync(`${link}.new`, link);
  };
  fs.mkdirSync(cluster.store);
  fs.writeFileSync(nowhere, '');
  for (const link of [far, near]) point(link, cluster.store);
  const leader = await cluster.serve({ store: far });
  const standby = await cluster.serve({ store: near });
  const main = await leader.project();
  await cluster.healthy();

  for (const link of [far, near]) point(link, nowhere);
  await standby.db(main).collection('c').insertOne({ _id: 1 });
  await expect(standby.run('token.create', { name: 't', role: 'read' })).rejects.toMatchObject({
    code: 'STORE_UNAVAILABLE',
  });
  await sleep(10_000);
  expect(await standby.run('cluster.status')).toMatchObject({ epoch: 1 });

  point(near, cluster.store);
  await vi.waitFor(() => expect(standby.parts).toBeDefined(), SOON);
  await leader.converges(main);
  point(far, cluster.store);
  await cluster.healthy();
});

test('a leader whose disk is full gives way, but only to a standby that has room', async () => {
  await using cluster = createCluster();
  const leader = await cluster.serve();
  const standby = await cluster.serve();
  const main = await leader.project();
  await cluster.healthy();
  const full = Object.assign(fs.statfsSync(standby.stateDir), { bavail: 0 });
  const statfs = vi.spyOn(fs, 'statfsSync').mockReturnValue(full);
  syncBuiltinESMExports();
  onTestFinished(() => (statfs.mockRestore(), syncBuiltinESMExports()));

  const { capture, journal } = leader.parts;
  vi.spyOn(journal, 'transaction').mockImplementation(() => {
    throw new Database.SqliteError('database or disk is full', 'SQLITE_FULL');
  });
  await standby.db(main).collection('c').insertOne({ _id: 1 });
  await vi.waitFor(() => expect(capture.stopReason()).toMatchObject({ code: 'DISK_FULL' }), SOON);
  await sleep(7000);
  expect(await standby.run('cluster.status')).toMatchObject({ epoch: 1 });

  full.bavail = 2 ** 30;
  await vi.waitFor(() => expect(standby.parts).toBeDefined(), SOON);
  await leader.converges(main);
  await cluster.healthy();
});

test("a client's long write does not keep the cluster without a leader when a change is unfinished", async () => {
  await using cluster = createCluster();
  await using direct = new MongoClient(cluster.upstream);
  const first = await cluster.serve();
  const second = await cluster.serve();
  const main = await first.project();
  const [c, other] = ['c', 'other'].map((name) => second.db(main).collection(name));
  await Promise.all([c.insertOne({ _id: 1 }), other.insertOne({ _id: 1 })]);
  const branch = await first.fork(main);
  await first.db(branch).collection('c').drop();
  const { plan } = await first.run('merge.preview', { alias: branch });
  using hold = holdAt(first, 'change recorded');
  const merging = second.run('merge.apply', { plan }).catch(() => {});
  await hold.reached;

  const comment = uniqueName();
  const slow = other.updateOne({ $where: 'sleep(90000) || true' }, { $set: { n: 1 } }, { comment }).catch(() => {});
  const admin = direct.db('admin');
  const opid = await vi.waitFor(
    async () => (await admin.command({ currentOp: 1, 'command.comment': comment })).inprog[0].opid,
    SOON,
  );
  try {
    await depose(direct, first);
    await vi.waitFor(() => expect(first.parts).toBeUndefined(), SOON);
    hold.release();
    await merging;
    await second.project();
  } finally {
    await admin.command({ killOp: 1, op: opid });
  }
  await slow;
  await other.insertOne({ _id: 2 });
  await second.converges(main);
});

test('a single server collects garbage and makes a backup while MongoDB is away', async () => {
  using way = await throughRelay();
  await using tilde = await startTilde({ upstream: way.uri });
  const main = await tilde.project();
  const branch = await tilde.fork(main);
  await tilde.db(branch).collection('c').insertMany(noisy(300));
  await tilde.run('snapshot.create', { ref: branch });
  await tilde.run('release', { alias: branch });
  {
    using _outage = way.relay.shut();
    await vi.waitFor(() => expect(tilde.parts.capture.problem()).not.toBeNull(), SOON);
    // The lease runs out.
    await sleep(7500);
    const before = chunkFiles(tilde.stateDir).length;
    await tilde.run('branch.delete', { alias: branch });
    const done = Promise.all([
      tilde.run('gc', { project: main.split('~')[0] }),
      tilde.run('backup', { destination: temporaryDirectory() }),
    ]);
    expect(await Promise.race([done, sleep(20_000, 'stuck', { ref: false })])).not.toBe('stuck');
    expect(chunkFiles(tilde.stateDir).length).toBeLessThan(before);
  }
});

test('an online merge and a followed source go on under the next leader, while the deposed one still runs', async () => {
  await using cluster = createCluster();
  await using direct = new MongoClient(cluster.upstream);
  const first = await cluster.serve();
  const second = await cluster.serve();
  const source = direct.db(uniqueName('s'));
  await source.collection('c').insertOne({ _id: 1 });
  const followed = await first.project({ follow: cluster.upstream.replace('/?', `/${source.databaseName}?`) });
  const main = await first.project();
  await first
    .db(main)
    .collection('c')
    .insertMany(numbered(300, () => ({ n: 10 })));
  const fix = await first.fork(main);
  await first
    .db(fix)
    .collection('c')
    .updateMany({}, { $inc: { n: 5 } });
  const { plan } = await first.run('merge.preview', { alias: fix, numbers: 'add' });
  using hold = holdAt(first, 'online batch');
  const merging = second.run('merge.apply', { plan, online: true }).catch((error) => error);
  await hold.reached;
  await depose(direct, first);
  await source.collection('c').insertOne({ _id: 2 });
  await vi.waitFor(async () => expect((await second.run('merge.show', { plan })).state).toBe('applied'), SOON);
  await vi.waitFor(() => expect(first.logged.join()).toContain('so this one stands by'), SOON);
  hold.release();
  expect(await merging).toMatchObject({ code: 'SERVER_UNREACHABLE' });
  await cluster.healthy();
  await second.run('cluster.handover');
  expect(await first.db(main).collection('c').distinct('n')).toEqual([15]);
  await first.converges(main);
  await expectFollowed(first, followed, source);
});

test('over TLS, a request reaches the leader through a standby and a router', async () => {
  const { caFile, certFile, keyFile } = createCertificate('IP:127.0.0.1');
  await using cluster = createCluster({ caFile, tls: { certFile, keyFile } });
  const first = await cluster.serve();
  const [second, router] = await Promise.all([cluster.serve(), cluster.route()]);
  const main = await router.project();
  await router.db(main).collection('c').insertOne({ _id: 1 });
  await second.converges(main);
  await cluster.healthy();
  expect(await router.run('cluster.handover')).toEqual({ from: first.adminUrl, to: second.adminUrl });
  await first.converges(main);
});
