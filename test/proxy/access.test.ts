import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { MongoClient } from 'mongodb';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { findMongod } from '../../src/upstream/embedded/binary.ts';
import { startMongodProcess } from '../../src/upstream/embedded/process.ts';
import { command, connect, newName, rawClient, routeTo, startFixture } from './support.ts';

let [mongod, root, directory] = [];
beforeAll(async () => {
  directory = fs.mkdtempSync(path.join(os.tmpdir(), 'tilde-key-'));
  const keyFile = path.join(directory, 'key');
  fs.writeFileSync(keyFile, newName('key'), { mode: 0o400 });
  const args = ['--keyFile', keyFile, '--wiredTigerCacheSizeGB', '0.25'];
  mongod = await startMongodProcess({ binary: await findMongod(console.error), directory, replicaSet: 'rs0', args });
  const host = `127.0.0.1:${mongod.port}`;
  await using first = await MongoClient.connect(`mongodb://${host}/?directConnection=true`);
  await first.db('admin').command({ replSetInitiate: { _id: 'rs0', members: [{ _id: 0, host }] } });
  await vi.waitUntil(async () => (await first.db('admin').command({ hello: 1 })).isWritablePrimary, 60_000);
  await first.db('admin').command({ createUser: 'root', pwd: 'pw', roles: ['root'] });
  root = await MongoClient.connect(`mongodb://root:pw@${host}`);
  await root.db('admin').command({ createRole: 'tildeAdmin', privileges: [], roles: [] });
});
afterAll(async () => {
  await root?.close();
  await mongod?.stop('SIGKILL');
  fs.rmSync(directory, { recursive: true });
});

async function start(options = {}) {
  const upstream = { hosts: [`127.0.0.1:${mongod.port}`], authenticated: true };
  const fixture = await startFixture({ upstream, mapped: ['app'], ...options });
  const [shop, bank] = [newName('shop'), newName('bank')];
  const [main, box, past] = ['main', 'box', 'box:1'].map((branch) => fixture.branch(`${shop}~${branch}`));
  const vault = fixture.branch(`${bank}~main`);
  const admin = root.db('admin');
  const role = (createRole, name, ...databases) =>
    admin.command({ createRole, privileges: [], roles: databases.map((db) => ({ role: name, db })) });
  await role(`tildeRead:${shop}`, 'read', main, box, past);
  await role(`tildeReadWrite:${shop}`, 'readWrite', main, box);
  await role(`tildeSandbox:${shop}~box`, 'readWrite', box);
  await role(`tildeRead:${bank}`, 'read', vault);
  async function login(roles, database = `${shop}~main`) {
    const user = newName('user');
    await admin.command({ createUser: user, pwd: 'pw', roles });
    const client = await connect(`mongodb://${user}:pw@127.0.0.1:${fixture.proxy.port}/${database}`, {
      maxPoolSize: 1,
    });
    return Object.assign(client, { user });
  }
  return { ...fixture, shop, bank, main, admin, login };
}

const read = (client, name) => client.db(name).collection('c').findOne();
const listed = async (client, more = {}) =>
  (await client.db().admin().listDatabases(more)).databases.map(({ name }) => name);

/** The refusal, without the name that the client gave. */
const refusal = (client, name) =>
  read(client, name).then(
    () => 'allowed',
    (error) => `${error.code} ${error.message.replace(name, '')}`,
  );

test('a user in admin logs in through an alias, and MongoDB enforces the role', async () => {
  const { shop, main, login } = await start();
  const [writer, reader] = [
    await login([`tildeReadWrite:${shop}`], `${shop.toUpperCase()}~Main`),
    await login([`tildeRead:${shop}`]),
  ];
  await writer.withSession((session) =>
    session.withTransaction(() => writer.db().collection('c').insertOne({ _id: 1 }, { session })),
  );
  await writer
    .db()
    .collection('big')
    .insertOne({ text: 'x'.repeat(1_000_000) });
  expect(await read(reader, `${shop}~main`)).toEqual({ _id: 1 });
  const error = await reader
    .db()
    .collection('c')
    .insertOne({})
    .catch((thrown) => thrown);
  expect(error).toMatchObject({ code: 13, message: expect.stringContaining(`not authorized on ${shop}~main`) });
  expect(error.message).not.toContain(main);
  const status = await reader.db().command({ connectionStatus: 1, showPrivileges: true });
  expect(JSON.stringify(status)).toContain(`"db":"${shop}~main"`);
  expect(JSON.stringify(status)).not.toContain('tilde_');
});

test('those without a right get one answer for live, idle and missing names, and start no checkout', async () => {
  const { shop, bank, login, calls, connect: open, uri } = await start();
  await read(await login([`tildeRead:${shop}`]), `${shop}~main`);
  await expect(connect(uri.replace('//', '//root:wrong@') + `/${shop}~box`)).rejects.toMatchObject({ code: 18 });
  for (const client of [await open(), await login([]), await login([`tildeRead:${bank}`])]) {
    const answers = new Set();
    for (const name of [`${shop}~main`, `${shop}~box`, `${shop}~missing`, 'no~such'])
      answers.add(await refusal(client, name));
    expect([...answers]).toEqual([expect.stringMatching(/^13 tilde: /)]);
  }
  expect(await refusal(await open(), 'app')).toMatch(/^13 /);
  expect(calls.resolve).toEqual([`${shop}~main`]);
});

test("a sandbox's user reaches that sandbox alone", async () => {
  const { shop, login, calls } = await start();
  const agent = await login([`tildeSandbox:${shop}~box`], `${shop}~box`);
  await agent.db().collection('c').insertOne({ _id: 1 });
  for (const name of [`${shop}~main`, `${shop}~box:1`, 'app']) expect(await refusal(agent, name)).toMatch(/^13 /);
  const out = agent
    .db()
    .collection('c')
    .aggregate([{ $out: { db: `${shop}~main`, coll: 'c' } }]);
  await expect(out.toArray()).rejects.toMatchObject({ code: 13 });
  expect(await listed(agent)).toEqual([`${shop}~box`]);
  expect(await listed(agent, { filter: { name: /box/ } })).toEqual([`${shop}~box`]);
  expect(calls.resolve).toEqual([`${shop}~box`]);
});

test("a project's user sees its branches, and an any-database role sees all", async () => {
  const { shop, bank, login, connect: open } = await start();
  const [reader, anywhere] = [await login([`tildeRead:${shop}`]), await login(['readAnyDatabase'])];
  expect(await listed(reader)).toEqual([`${shop}~box`, `${shop}~box:1`, `${shop}~main`]);
  expect(await refusal(reader, `${shop}~missing`)).toMatch(/^26 /);
  expect(await listed(anywhere)).toContain(`${bank}~main`);
  expect(await refusal(anywhere, `${bank}~main`)).toBe('allowed');
  await expect(listed(await open())).rejects.toMatchObject({ code: 13 });
});

test('a mapped name needs the role of the branch behind it', async () => {
  const { shop, bank, main, login, branch } = await start();
  const outsider = await login([`tildeRead:${bank}`]);
  expect(await refusal(outsider, 'app')).toMatch(/^13 /);
  branch('app', { alias: `${shop}~main`, database: main });
  expect(await refusal(await login([`tildeRead:${shop}`], 'app'), 'app')).toBe('allowed');
  expect(await refusal(outsider, 'app')).toMatch(/^13 tilde: /);
  expect(await listed(outsider)).toEqual([`${bank}~main`]);
});

test("a user's own grant on an adopted database covers its alias", async () => {
  const { proxy, login, connect: open } = await start();
  const plain = newName('adopted');
  proxy.setRoute(routeTo('old~main', plain, { protected: true }));
  const owner = await login([{ role: 'readWrite', db: plain }], 'old~main');
  await owner.db().collection('c').insertOne({ _id: 1 });
  expect(await read(owner, plain)).toEqual({ _id: 1 });
  expect(await refusal(owner, 'old~other')).toMatch(/^13 /);
  for (const other of [await open(), await login([])]) {
    const error = await other
      .db(plain)
      .dropDatabase()
      .catch((thrown) => thrown);
    expect([error.code, error.message.includes('old~main')]).toEqual([13, false]);
  }
});

test('a grant or a revocation counts at once, on the same connection', async () => {
  const { shop, login, admin, calls } = await start();
  const client = await login([]);
  expect(await refusal(client, `${shop}~main`)).toMatch(/^13 /);
  await admin.command({ grantRolesToUser: client.user, roles: [`tildeRead:${shop}`] });
  expect(await refusal(client, `${shop}~main`)).toBe('allowed');
  await admin.command({ revokeRolesFromUser: client.user, roles: [`tildeRead:${shop}`] });
  for (const name of [`${shop}~box`, `${shop}~main`]) expect(await refusal(client, name)).toMatch(/^13 /);
  expect(calls.resolve).toEqual([`${shop}~main`]);
});

test('an operation needs tildeAdmin or root, in admin', async () => {
  const { shop, login, admin, connect: open } = await start();
  const run = (client) => client.db().command({ tilde: 'status' });
  const elsewhere = newName('other');
  await root.db(elsewhere).command({ createRole: 'tildeAdmin', privileges: [], roles: [] });
  const lacking = [[`tildeReadWrite:${shop}`], ['readWriteAnyDatabase'], [{ role: 'tildeAdmin', db: elsewhere }]];
  for (const roles of lacking) await expect(run(await login(roles))).rejects.toMatchObject({ code: 13 });
  await expect(run(await open())).rejects.toMatchObject({ code: 13 });
  for (const roles of [['tildeAdmin'], ['root']]) {
    const client = await login(roles);
    expect((await run(client)).user).toBe(client.user);
    await admin.command({ revokeRolesFromUser: client.user, roles });
    await expect(run(client)).rejects.toMatchObject({ code: 13 });
  }
});

test('before a login, a large frame or a long silence ends the connection', async () => {
  const { proxy } = await start({ limits: { idleBeforeLoginMs: 200, sweepMs: 20 } });
  const [large, idle] = [await rawClient(proxy.port), await rawClient(proxy.port)];
  large.socket.write(command({ ping: 1, padding: 'x'.repeat(70_000), $db: 'admin' }));
  expect(await large.read()).toBeNull();
  expect((await idle.run({ ping: 1, $db: 'admin' })).ok).toBe(1);
  expect(await idle.read()).toBeNull();
});
