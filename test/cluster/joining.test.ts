import fs from 'node:fs';
import { hostname } from 'node:os';
import path from 'node:path';
import { MongoClient } from 'mongodb';
import { expect, test, vi } from 'vitest';
import { restoreBackup } from '../../src/features/backup/restore.ts';
import { writeStanding } from '../../src/history/journal/standing.ts';
import { listMember } from '../../src/server/routers/stored-table.ts';
import { restored } from '../production/backups.ts';
import { runCli } from '../support/cli.ts';
import { createCluster } from '../support/cluster.ts';
import { SOON } from '../support/secured.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';

const idsIn = (db) => db.collection('c').distinct('_id');

test('a single server becomes a cluster with its history, and only a current directory can leave it', async () => {
  await using cluster = createCluster();
  const stateDir = cluster.newDirectory();
  const single = await startTilde({ stateDir });
  const main = await single.project();
  await single.db(main).collection('c').insertOne({ _id: 1 });
  const pin = await single.run('pin.create', { ref: main, name: 'single' });
  await single.run('snapshot.create', { ref: main });
  expect(await single.run('cluster.status')).toMatchObject({ name: null, nodes: [{ role: 'leader' }] });
  await expect(single.run('cluster.handover')).rejects.toMatchObject({ code: 'UNSUPPORTED' });
  await single.stop();

  const first = await cluster.serve({ stateDir });
  const second = await cluster.serve();
  await first.run('cluster.handover');
  await second.db(main).collection('c').insertOne({ _id: 2 });
  expect(await idsIn(second.db(pin.ref))).toEqual([1]);
  await first.stop();
  await second.run('pin.create', { ref: main, name: 'missed' });

  const alone = (directory) => startTilde({ stateDir: directory, store: cluster.store });
  await expect(alone(stateDir)).rejects.toThrow('is running on this deployment');
  await second.stop();
  await expect(alone(stateDir)).rejects.toThrow('lacks the last changes of its cluster');
  const left = await alone(second.stateDir);
  await left.db(main).collection('c').insertOne({ _id: 3 });
  await left.run('pin.create', { ref: main, name: 'alone' });
  // A router that starts after a leader has failed to take over would otherwise serve the old routes.
  const { upstream, installation } = left.parts;
  expect(await listMember(upstream, installation, 'late/1')).toMatchObject({ epoch: 0, routes: [] });
  await left.stop();

  // The standby of the earlier cluster must wait for the directory that has been served since.
  const stale = cluster.serve({ stateDir });
  const founder = await cluster.serve({ stateDir: second.stateDir });
  await stale;
  await founder.run('cluster.handover');
  expect(await idsIn(founder.db(`${main}:alone`))).toEqual([1, 2, 3]);
});

test("another installation's directory is refused, and left whole", async () => {
  await using cluster = createCluster();
  await cluster.serve();
  const stateDir = cluster.newDirectory();
  const other = await startTilde({ stateDir });
  const main = await other.project();
  await other.stop();
  await expect(cluster.serve({ stateDir })).rejects.toThrow('holds the history of another installation');
  await using again = await startTilde({ stateDir });
  await again.converges(main);
});

test("a cluster's directory is refused under another --cluster, and it and the replica stay whole", async () => {
  await using cluster = createCluster();
  await using other = createCluster();
  await using direct = new MongoClient(cluster.upstream);
  const [leader] = await Promise.all([cluster.serve(), other.serve()]);
  const main = await leader.project();
  await leader.db(main).collection('c').insertOne({ _id: 1 });
  await leader.stop();
  const { stateDir } = leader;
  const files = () => fs.readdirSync(cluster.store, { recursive: true }).sort();
  const before = files();
  const under = (name) => cluster.serve({ stateDir, cluster: { name } });

  const name = uniqueName('c');
  await expect(under(name)).rejects.toThrow(`has none named ${name}`);
  // Its first node has gone before it led.
  await direct.db('tilde_meta').collection('clusters').insertOne({ _id: name, installation: name, blank: true });
  await expect(under(name)).rejects.toThrow('history of another installation');
  const isRefused = other.serve({ stateDir }).then((node) => node.failed.finally(node.stop));
  expect(await isRefused.catch((error) => error)).toMatchObject({ code: 'STARTUP_FAILED' });
  expect(files()).toEqual(before);
  const again = await under(cluster.name);
  await again.converges(main);

  await again.stop();
  writeStanding(path.join(stateDir, 'journal.db'), { torn: true });
  await expect(restored(stateDir, { store: cluster.store })).rejects.toThrow('stopped while it took changes');
});

test('a machine with the same host name and state directory does not depose the leader', async () => {
  await using cluster = createCluster();
  await using direct = new MongoClient(cluster.upstream);
  const leader = await cluster.serve();
  const stateDir = cluster.newDirectory();
  const same = { $set: { 'owner.home': `${hostname()}:${stateDir}` } };
  await direct.db('tilde_meta').collection('leases').updateOne({ _id: leader.parts.installation }, same);
  const twin = await cluster.serve({ stateDir });
  await cluster.healthy();
  expect(await twin.run('cluster.status')).toMatchObject({ epoch: 1 });
});

const crashes = [
  ['at its first start', false],
  ['after a crash before its first shipment', true],
] as const;

test.each(crashes)('a damaged replica is reported, and a backup takes its place %s', async (_when, hasCrashed) => {
  await using cluster = createCluster();
  const leader = await cluster.serve();
  const main = await leader.project();
  await leader.db(main).collection('c').insertOne({ _id: 1 });
  await leader.run('pin.create', { ref: main, name: 'kept' });
  const [destination, stateDir] = [cluster.newDirectory(), cluster.newDirectory()];
  await leader.run('backup', { destination });
  await leader.stop();
  const [segment] = fs.globSync(path.join(cluster.store, '**/*.seg')).sort().reverse();
  fs.rmSync(segment);

  const empty = await cluster.serve();
  await vi.waitFor(async () => {
    const { nodes } = await empty.run('cluster.status');
    expect(nodes).toMatchObject([{ state: 'behind', problem: expect.stringContaining(path.basename(segment)) }]);
  }, SOON);
  await restoreBackup(
    { source: destination, stateDir, store: cluster.store },
    { signal: new AbortController().signal, progress() {} },
  );
  // A leader notes this just before it ships.
  if (hasCrashed) writeStanding(path.join(stateDir, 'journal.db'), {});
  const first = await cluster.serve({ stateDir });
  await cluster.healthy();
  await first.run('cluster.handover');
  expect(await idsIn(empty.db(`${main}:kept`))).toEqual([1]);
  await empty.converges(main);
});

test.each([
  [['serve', '--cluster', 'one', '--store', '/tmp/store'], {}, /needs --upstream/],
  [['serve', '--cluster', 'one', '--upstream', 'mongodb://127.0.0.1:1'], { TILDE_TOKEN: 'a' }, /needs --store/],
  [['route', '--cluster', 'one', '--upstream', 'mongodb://127.0.0.1:1'], {}, /needs TILDE_TOKEN/],
  [['route'], {}, /needs --cluster/],
  [['serve', '--cluster', 'one', '--advertise-admin', 'http://host/path'], {}, /not an admin port's URL/],
])('%j names what it lacks', async (args, env, message) => {
  expect(await runCli(args, { env })).toMatchObject({ code: 2, stderr: expect.stringMatching(message) });
});

test('a server with another token does not take the lead from the nodes that serve', async () => {
  await using cluster = createCluster();
  const leader = await cluster.serve();
  const main = await leader.project();
  await leader.db(main).collection('c').insertOne({ _id: 1 });
  await using direct = new MongoClient(cluster.upstream);
  await direct.db(cluster.name).collection('c').insertOne({});
  await expect(cluster.route({ maps: [{ database: cluster.name, alias: main }] })).rejects.toThrow('would hide');
  const router = await cluster.route();
  const stranger = cluster.serve({ token: 'another' });
  const problems = async () => (await router.run('cluster.status')).nodes.map(({ problem }) => problem).join();
  await vi.waitFor(async () => expect(await problems()).toMatch('TILDE_TOKEN'), SOON);
  await leader.stop();
  await vi.waitFor(async () => expect(await problems()).toMatch('The last leader refused it'), SOON);
  expect(await idsIn(router.db(main))).toEqual([1]);
  await router.stop();
  await vi.waitFor(async () => expect((await stranger).parts).toBeDefined(), SOON);
});
