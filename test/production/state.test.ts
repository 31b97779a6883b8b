// State directories that must not serve, and a disk that is full.

import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import vm from 'node:vm';
import { expect, test } from 'vitest';
import { all, numbered } from '../support/contents.ts';
import { dieAt } from '../support/crashing.ts';
import { startMongod } from '../support/mongod.ts';
import { SOON } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde } from '../support/tilde.ts';

const refusal = (code, text) => ({ code, message: expect.stringContaining(text) });

/** Returns a copy of the state directory, as it is when the server has stopped. */
async function copyOf(tilde, meanwhile = async () => {}) {
  const copy = temporaryDirectory();
  await tilde.restart(async () => {
    fs.cpSync(tilde.stateDir, copy, { recursive: true });
    await meanwhile(copy);
  });
  return copy;
}

test('a stale state directory is refused, and the current one goes on', async () => {
  await using tilde = await startTilde();
  const main = await tilde.project();
  const stale = await copyOf(tilde);
  await tilde.db(main).collection('c').insertOne({ _id: 1 });
  await tilde.restart(() =>
    expect(startTilde({ stateDir: stale })).rejects.toMatchObject(refusal('NOT_OWNER', 'is stale')),
  );
  await tilde.converges(main);
});

test('a second server with a copy of the state directory is refused while the first runs', async () => {
  await using tilde = await startTilde();
  const main = await tilde.project();
  const second = startTilde({ stateDir: await copyOf(tilde) });
  await expect(second).rejects.toMatchObject(refusal('NOT_OWNER', 'Another server, at'));
  await tilde.db(main).collection('c').insertOne({ _id: 1 });
  await tilde.converges(main);
});

test('a state directory that was moved while stopped serves from its new place', async () => {
  const [stateDir, moved] = [temporaryDirectory(), temporaryDirectory()];
  const first = await startTilde({ stateDir });
  const main = await first.project();
  await first.db(main).collection('c').insertOne({ _id: 1 });
  await first.stop();
  fs.renameSync(stateDir, moved);
  await using second = await startTilde({ stateDir: moved });
  expect(await all(second.db(main).collection('c'))).toEqual([{ _id: 1 }]);
});

test('after a state directory is lost, no empty main takes its place, and the hint brings the data back', async () => {
  const lost = await startTilde();
  const main = await lost.project();
  const name = main.split('~')[0];
  await lost.db(main).collection('c').insertOne({ _id: 1 });
  await lost.stop();

  const owned = refusal('NOT_OWNER', 'belongs to another state directory');
  await expect(startTilde({ projects: [name], stateDir: temporaryDirectory() })).rejects.toMatchObject(owned);
  await using tilde = await startTilde();
  await expect(tilde.db(main).collection('c').findOne()).rejects.toThrow('belongs to another state directory');
  const error = await tilde.run('project.create', { name }).catch((cause) => cause);
  expect(error).toMatchObject(owned);
  const [, database] = /its main is in the database (\w+)/.exec(error.hint);
  const rescued = await tilde.project({ import: tilde.parts.settings.upstream.replace('/?', `/${database}?`) });
  expect(await all(tilde.db(rescued).collection('c'))).toEqual([{ _id: 1 }]);
});

test('a server names the projects that no running server owns, and its advice brings one back', async () => {
  await using mongod = await startMongod();
  const upstream = mongod.uri;
  await mongod.client.db('shop').collection('c').insertOne({ _id: 1 });
  await using living = await startTilde({ upstream, projects: ['living'] });
  await (await startTilde({ upstream, projects: ['stopped'] })).stop();
  const stateDir = temporaryDirectory();
  const lost = await startTilde({ upstream, stateDir });
  await lost.project({ name: 'crashed', adopt: 'shop' });
  await lost.run('checkout', { alias: await lost.fork('crashed~main', 'fix') });
  await lost.stop();
  const write = ['write', { alias: 'crashed~fix', collection: 'c', put: [{ _id: 2 }] }];
  await dieAt(stateDir, 'change recorded', write, { upstream });

  await using tilde = await startTilde({ upstream });
  expect((await fetch(`${tilde.adminUrl}/readyz`)).status).toBe(200);
  const [{ unowned }, { checks }] = await Promise.all([tilde.run('status'), tilde.run('doctor')]);
  expect(unowned.map(({ name }) => name).sort()).toEqual(['crashed', 'stopped']);
  expect(checks.find(({ name }) => name === 'projects')).toMatchObject({
    outcome: 'warning',
    detail: 'No running server owns stopped, crashed.',
  });
  expect(tilde.logged.map((line) => /owns project (\w+)/.exec(line)[1])).toEqual(['stopped', 'crashed']);

  const { fix, copies } = unowned.find(({ name }) => name === 'crashed');
  expect(fix).toContain(`${copies.find(({ alias }) => alias === 'crashed~fix').database} (crashed~fix)`);
  expect(fix).toContain('tilde project create crashed --adopt shop');
  const meta = mongod.client.db('tilde_meta');
  const db = { projects: meta.collection('projects'), copies: meta.collection('copies') };
  for (const statement of /`(db\.projects.*?)`/.exec(fix)[1].split(';'))
    await vm.compileFunction(`return ${statement}`, ['db'])(db);
  const main = await tilde.project({ name: 'crashed', adopt: 'shop' });
  expect(await all(tilde.db(main).collection('c'))).toEqual([{ _id: 1 }]);
  expect((await tilde.run('status')).unowned).toMatchObject([{ name: 'stopped' }]);
  expect(await living.run('status', { alias: 'living~main' })).toMatchObject({ capture: 'ok' });
});

test("another deployment's state directory is refused, and nothing is written there", async () => {
  await using other = await startMongod();
  await using tilde = await startTilde();
  const main = await tilde.project();
  const foreign = () => startTilde({ stateDir: tilde.stateDir, upstream: other.uri });
  await tilde.restart(() => expect(foreign()).rejects.toMatchObject(refusal('WRONG_DEPLOYMENT', 'another deployment')));
  const { databases } = await other.client.db().admin().listDatabases();
  expect(databases.map(({ name }) => name).sort()).toEqual(['admin', 'config', 'local']);
  await tilde.converges(main);
});

test('a full disk stops capture loudly, and capture resumes with every write once', async () => {
  await using tilde = await startTilde();
  const main = await tilde.project();
  const c = await tilde.db(main).createCollection('c');
  const start = await tilde.head(main);
  const { db } = tilde.parts.journal;
  db.pragma('max_page_count = 1');
  await c.insertMany(numbered(200, () => ({ noise: randomBytes(2000) })));

  const get = (route) => fetch(tilde.adminUrl + route);
  await expect.poll(async () => (await get('/readyz')).status, SOON).toBe(503);
  expect(await (await get('/metrics')).text()).toMatch(/^tilde_capture_running 0$/m);
  expect(tilde.logged.join()).toMatch(/disk is full.*Capture has stopped/);
  const [status, doctor] = await Promise.all([tilde.run('status', { alias: main }), tilde.run('doctor')]);
  expect(status).toMatchObject({ head: start, capture: 'degraded', problem: expect.stringContaining('disk is full') });
  expect(doctor.ok).toBe(false);
  expect(doctor.checks.find(({ name }) => name === 'capture').detail).toContain('disk is full');
  await c.insertOne({ _id: 'while full' });

  db.pragma('max_page_count = 1000000');
  await expect.poll(async () => (await get('/readyz')).status, SOON).toBe(200);
  expect(await tilde.run('status', { alias: main })).toMatchObject({ head: start + 201, gaps: [] });
  await tilde.converges(main);
});

test('doctor finds a broken chunk store and an open state directory, each with a fix', async () => {
  await using mongod = await startMongod();
  const store = temporaryDirectory();
  await using tilde = await startTilde({ upstream: mongod.uri, store });
  const findings = async () => (await tilde.run('doctor')).checks.filter(({ outcome }) => outcome !== 'ok');
  expect(await findings()).toEqual([]);

  fs.rmSync(store, { recursive: true });
  fs.writeFileSync(store, '');
  fs.chmodSync(tilde.stateDir, 0o755);
  expect(await findings()).toMatchObject([
    { name: 'chunk store', outcome: 'failed', fix: expect.stringContaining('--store') },
    { name: 'state directory', outcome: 'warning', fix: expect.stringContaining('0700') },
  ]);
  const names = async () => (await mongod.client.db().admin().listDatabases()).databases.map(({ name }) => name).sort();
  await expect.poll(names, SOON).toEqual(['admin', 'config', 'local', 'tilde_meta']);
});
