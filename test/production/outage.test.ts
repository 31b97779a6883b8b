// Upstreams that are unfit, down or going away, and a server that is told to stop.

import { once } from 'node:events';
import net from 'node:net';
import { MongoClient } from 'mongodb';
import { expect, test, vi } from 'vitest';
import { readAddress } from '../../src/base/state/address.ts';
import { runCli, startCli, startServe } from '../support/cli.ts';
import { sharedMongod } from '../support/mongod.ts';
import { loginUri, SOON, startSecured } from '../support/secured.ts';
import { startPlain } from '../support/sharded.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';
import { startLoad } from './load.ts';

async function health(adminUrl) {
  const [live, ready, metrics] = await Promise.all(
    ['healthz', 'readyz', 'metrics'].map((name) => fetch(`${adminUrl}/${name}`)),
  );
  const up = /^tilde_upstream_up (.*)$/m.exec(await metrics.text())?.[1];
  return { live: live.status, ready: `${ready.status} ${(await ready.text()).trim()}`, up };
}

const DOWN = { live: 200, ready: '503 Waiting for the upstream.', up: '0' };
const UP = { live: 200, ready: '200 ok', up: '1' };

test('a standalone server is refused, with the fix', async () => {
  await using mongod = await startPlain(process.env.TILDE_MONGOD, ['--dbpath', temporaryDirectory()]);
  await expect(
    startTilde({ upstream: `mongodb://${mongod.host}`, stateDir: temporaryDirectory() }),
  ).rejects.toMatchObject({
    message: expect.stringContaining('is a standalone server'),
    hint: expect.stringContaining('--replSet'),
  });
});

test('a replica set that was never initiated is waited for, with the fix in the log', async () => {
  await using mongod = await startPlain(process.env.TILDE_MONGOD, [
    '--dbpath',
    temporaryDirectory(),
    '--replSet',
    'rs0',
  ]);
  const flags = ['--listen', '0', '--admin', '0', '--upstream', `mongodb://${mongod.host}`];
  const { child, prints } = startCli(['serve', '--state-dir', temporaryDirectory(), ...flags]);
  let log = '';
  child.stderr.on('data', (text) => (log += text));
  await expect.poll(() => log, SOON).toContain('run rs.initiate()');
  await using direct = new MongoClient(`mongodb://${mongod.host}/?directConnection=true`);
  await direct.db('admin').command({ replSetInitiate: {} });
  await prints(/Tilde is ready/);
});

test('while the upstream is down, at start or later, it stays up, says so, and recovers', async () => {
  await using upstream = await startSecured();
  const [member] = upstream.members;
  await member.stop();
  const stateDir = temporaryDirectory();
  const starting = startServe(stateDir, ['--upstream', upstream.uri, '--project', 'shop']);
  const adminUrl = await vi.waitUntil(() => readAddress(stateDir), SOON);
  expect(await health(adminUrl)).toEqual(DOWN);
  const tilde = (...args) => runCli([...args, '--json', '--state-dir', stateDir]);
  expect(await tilde('status')).toMatchObject({ code: 1, stderr: expect.stringContaining('UPSTREAM_UNAVAILABLE') });
  await member.start();
  const { uri } = await starting;
  expect(await health(adminUrl)).toEqual(UP);
  await using client = new MongoClient(loginUri(uri, 'root', 'shop~main'));
  await client.db().collection('c').insertOne({ _id: 1 });
  await tilde('pin', 'create', 'shop', '--name', 'one');

  await member.stop('SIGKILL');
  await expect.poll(() => health(adminUrl), SOON).toEqual(DOWN);
  const [status, past, backup, doctor] = await Promise.all([
    tilde('status'),
    tilde('show', 'shop~main:one', 'c'),
    tilde('backup', temporaryDirectory()),
    tilde('doctor'),
  ]);
  expect(JSON.parse(status.stdout)).toMatchObject({ capture: 'degraded' });
  expect(JSON.parse(past.stdout).documents).toEqual([{ _id: 1 }]);
  expect(backup).toMatchObject({ code: 0 });
  expect(doctor.code).toBe(1);
  expect(JSON.parse(doctor.stdout).checks[0]).toMatchObject({ name: 'topology', outcome: 'failed' });

  await member.start();
  await expect.poll(() => health(adminUrl), SOON).toEqual(UP);
  await client.db().collection('c').insertOne({ _id: 2 });
  expect(JSON.parse((await tilde('show', 'shop', 'c')).stdout).documents).toEqual([{ _id: 1 }, { _id: 2 }]);
});

test('SIGTERM lets a transaction commit, flushes capture and exits 0', async () => {
  const [stateDir, project] = [temporaryDirectory(), uniqueName()];
  const { uri, child, ended } = await startServe(stateDir, ['--upstream', sharedMongod().uri, '--project', project]);
  await using client = new MongoClient(`${uri}/${project}~main`, { serverSelectionTimeoutMS: 2000 });
  const c = await client.db().createCollection('c');
  const session = client.startSession();
  session.startTransaction();
  await c.insertOne({ _id: 1 }, { session });

  const adminPort = Number(new URL(readAddress(stateDir)).port);
  child.kill('SIGTERM');
  // The admin port closes at once, and the proxy's only when its transactions have ended.
  await vi.waitUntil(async () => {
    const socket = net.connect(adminPort, '127.0.0.1');
    return once(socket, 'connect').then(
      () => void socket.destroy(),
      () => true,
    );
  }, SOON);
  await c.insertOne({ _id: 2 }, { session });
  await session.commitTransaction();
  expect(await ended).toMatchObject({ code: 0, stderr: expect.not.stringContaining('"level":"error"') });

  // On another deployment there is no stream to catch up from, so only what was flushed is there.
  const copy = temporaryDirectory();
  expect(await runCli(['restore', stateDir, '--state-dir', copy])).toMatchObject({ code: 0 });
  await using other = await startSecured();
  await using restored = await startTilde({ upstream: other.uri, stateDir: copy });
  expect((await restored.run('show', { ref: project, collection: 'c' })).documents).toEqual([{ _id: 1 }, { _id: 2 }]);
});

test('an application goes on through restarts without an error', async () => {
  await using tilde = await startTilde();
  await using client = new MongoClient(`${tilde.uri}/${await tilde.project()}`);
  await using load = await startLoad(client, 0);
  for (let round = 0; round < 5; round++) {
    await load.advances();
    await tilde.restart();
  }
  await load.advances();
  await load.check(tilde.run);
});
