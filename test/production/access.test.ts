import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { zstdDecompressSync } from 'node:zlib';
import { expect, test, vi } from 'vitest';
import { tidyCopies } from '../../src/copies/tidy.ts';
import { c, connect, REFUSED, useLogins } from '../support/logins.ts';
import { loginUri, passwordOf, SOON } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde } from '../support/tilde.ts';
import { workout } from './workout.ts';

const { upstream, tilde, root, userWith, filledProject } = await useLogins({ documents: 1000 });

const projectOf = (alias) => alias.split('~')[0];
const spares = () => tilde.parts.journal.column("SELECT database FROM copies WHERE role = 'spare'");
const databaseOf = async (alias) => (await tilde.run('checkout', { alias })).database;

test('the roles of deploy/roles.json are enough for everything', async () => {
  const main = await workout(tilde, root);
  const { checks } = await tilde.run('doctor');
  expect(checks.filter(({ outcome }) => outcome !== 'ok')).toEqual([]);
  await tilde.run('project.delete', { name: projectOf(main), yes: true });
  const { roles } = await upstream.root.db('admin').command({ rolesInfo: 1 });
  expect(roles.filter(({ role }) => role.includes(projectOf(main)))).toEqual([]);
  expect(tilde.logged).toEqual([]);
});

test("a project's roles cover its branches and positions, across a restart, and nothing else", async () => {
  const [main, other] = [await filledProject(), await filledProject()];
  const writer = (await userWith([`tildeReadWrite:${projectOf(main)}`], main)).client;
  const reader = (await userWith([`tildeRead:${projectOf(main)}`], main)).client;
  const past = `${main}:${await tilde.head(main)}`;
  const branch = await tilde.fork(main);
  async function check(_id) {
    for (const alias of [main, branch]) {
      await c(writer, alias).insertOne({ _id });
      expect(await c(reader, alias).findOne({ _id })).toEqual({ _id });
      await expect(c(reader, alias).deleteOne({ _id })).rejects.toMatchObject(REFUSED);
    }
    for (const client of [writer, reader]) {
      expect(await c(client, past).countDocuments()).toBe(1000);
      await expect(c(client, other).findOne()).rejects.toMatchObject(REFUSED);
    }
  }
  await check('first');
  await tilde.run('release', { alias: branch });
  await check('after a release');
  await tilde.restart();
  await check('after a restart');
  const { databases } = await reader.db('admin').admin().listDatabases();
  expect(databases.map(({ name }) => name).sort()).toEqual([main, branch].sort());
});

test('past the proxy, a role reaches a copy only while that serves the project, and a past one only to read', async () => {
  const main = await filledProject();
  const { client, direct } = await userWith([`tildeReadWrite:${projectOf(main)}`]);
  const [first, second] = [await tilde.fork(main), await tilde.fork(main)];
  const database = await databaseOf(first);
  await c(direct, database).insertOne({ _id: 'first' });
  const past = `${first}:${await tilde.head(first)}`;
  await tilde.run('release', { alias: first });
  expect(spares()).toContain(database);
  await expect(c(direct, database).findOne()).rejects.toMatchObject(REFUSED);

  expect(await databaseOf(second)).toBe(database);
  await c(client, second).insertOne({ _id: 'second' });
  await tilde.run('release', { alias: second });
  expect(await c(client, past).findOne({ _id: 'first' })).not.toBeNull();
  expect(await c(direct, database).findOne({ _id: 'first' })).not.toBeNull();
  await expect(c(direct, database).insertOne({})).rejects.toMatchObject(REFUSED);
});

test("a sandbox's user reaches that sandbox alone, and dies with it", async () => {
  const main = await filledProject();
  const project = projectOf(main);
  const [box, neighbour] = [
    await tilde.run('sandbox.create', { project }),
    await tilde.run('sandbox.create', { project }),
  ];
  const agent = connect(box.uri);
  await agent.db().collection('c').insertOne({ _id: 'mine' });
  await agent.db().command({ collMod: 'c', validator: { _id: { $exists: true } } });
  for (const name of [main, neighbour.alias, `${box.alias}:1`, neighbour.database, 'tilde_meta', 'elsewhere']) {
    await expect(c(agent, name).findOne(), name).rejects.toMatchObject(REFUSED);
  }
  await expect(agent.db().command({ tilde: 'status' })).rejects.toMatchObject(REFUSED);
  expect((await agent.db().admin().listDatabases()).databases.map(({ name }) => name)).toEqual([box.alias]);

  await tilde.run('release', { alias: box.alias });
  await tilde.restart();
  expect(await agent.db().collection('c').countDocuments()).toBe(1001);
  await tilde.run('reset', { alias: box.alias, to: `${box.alias}:${box.head}` });
  expect(await agent.db().collection('c').countDocuments()).toBe(1000);

  await tilde.run('branch.delete', { alias: box.alias });
  await tilde.run('sandbox.create', { project, name: box.alias.split('~')[1] });
  await expect(agent.db().collection('c').findOne()).rejects.toMatchObject(REFUSED);
  await expect(connect(box.uri).connect()).rejects.toMatchObject({ code: 18 });

  await tilde.run('sandbox.extend', { alias: neighbour.alias, ttl: '0s' });
  const usersInfo = new URL(neighbour.uri).username;
  await expect.poll(async () => (await upstream.root.db('admin').command({ usersInfo })).users, SOON).toEqual([]);
});

test("a sandbox's user keeps its login through a refresh, and still reaches nothing else", async () => {
  const main = await tilde.project();
  const { alias, uri } = await tilde.run('sandbox.create', { project: projectOf(main) });
  const client = connect(uri);
  await c(client, alias).insertOne({ _id: 'own' });
  await c(root, main).insertOne({ _id: 'new' });
  await tilde.run('branch.refresh', { alias });
  expect(await c(client, alias).find().toArray()).toEqual([{ _id: 'new' }]);
  await expect(c(client, main).findOne()).rejects.toMatchObject(REFUSED);
});

test('a sandbox takes a fresh spare, and never a copy that clients have used', async () => {
  const main = await filledProject();
  const project = projectOf(main);
  const branch = await tilde.fork(main);
  const used = await databaseOf(branch);
  await tilde.run('branch.delete', { alias: branch });
  expect(spares()).toContain(used);
  expect((await tilde.run('sandbox.create', { project })).database).not.toBe(used);

  await tilde.run('project.set', { name: project, spares: 1 });
  const fresh = spares().filter((database) => database !== used);
  expect(fresh).toContain((await tilde.run('sandbox.create', { project })).database);
});

test("a sandbox's user gets no spare that has held anything which the sandbox lacks", async () => {
  const main = await filledProject();
  const project = projectOf(main);
  const { ref: pin } = await tilde.run('pin.create', { ref: main, name: 'early' });
  const spareAtHead = async () => {
    const lsn = await tilde.head(main);
    const sql =
      "SELECT database FROM copies WHERE role = 'spare' AND lsn = ? AND project = (SELECT max(id) FROM projects)";
    return await vi.waitUntil(() => tilde.parts.journal.column(sql, lsn)[0], SOON);
  };
  const sandbox = async (from) => (await tilde.run('sandbox.create', { project, from })).database;
  await tilde.run('project.set', { name: project, spares: 1 });
  await c(root, main).insertOne({ _id: 'secret' });
  const grown = await spareAtHead();
  expect(await sandbox(pin)).not.toBe(grown);
  expect(await sandbox(main)).toBe(grown);

  await spareAtHead();
  await c(root, main).deleteOne({ _id: 'secret' });
  const shrunk = await spareAtHead();
  expect(await sandbox(main)).not.toBe(shrunk);
  await tilde.run('project.set', { name: project, spares: 1 });
  const renewed = await spareAtHead();
  expect(await sandbox(main)).toBe(renewed);
  await tilde.run('project.set', { name: project, spares: 0 });
});

test('a branch keeps its grants through a reset, whatever else changes the roles meanwhile', async () => {
  const main = await filledProject();
  const { client } = await userWith([`tildeReadWrite:${projectOf(main)}`]);
  const to = String(await tilde.head(main));
  await c(client, main).insertOne({});
  let held = Promise.resolve(0);
  tilde.on('moving', async () => {
    await tilde.run('sandbox.create', { project: projectOf(main), from: `${main}:${to}` });
    held = c(client, main).countDocuments();
  });
  await tilde.run('reset', { alias: main, to });
  expect(await held).toBe(1000);
});

test('a sandbox whose deletion is refused keeps its user, and what an outage leaves is put right', async () => {
  const main = await filledProject();
  const project = projectOf(main);
  const { alias, uri } = await tilde.run('sandbox.create', { project });
  const admin = upstream.root.db('admin');
  const child = await tilde.fork(alias);
  await expect(tilde.run('branch.delete', { alias })).rejects.toMatchObject({ code: 'IN_USE' });
  expect(await c(connect(uri), alias).countDocuments()).toBe(1000);

  await tilde.run('branch.delete', { alias: child });
  const data = { failCommands: ['dropUser'], errorCode: 6 };
  await admin.command({ configureFailPoint: 'failCommand', mode: { times: 1 }, data });
  await tilde.run('branch.delete', { alias });
  await admin.command({ updateRole: `tildeRead:${project}`, roles: [] });
  await tidyCopies(tilde.parts);
  expect((await admin.command({ usersInfo: new URL(uri).username })).users).toEqual([]);
  expect((await admin.command({ rolesInfo: `tildeSandbox:${alias}` })).roles).toEqual([]);
  expect(await c((await userWith([`tildeRead:${project}`])).client, main).countDocuments()).toBe(1000);
});

test('no password reaches the journal, an event, the log or a backup', async () => {
  const main = await filledProject();
  const { uri } = await root.db('admin').command({ tilde: 'sandbox.create', project: projectOf(main) });
  await upstream.root.db('source').collection('c').insertOne({});
  await tilde.project({ import: `${loginUri(upstream.anonymousUri, 'root', 'source')}&authSource=admin` });
  const destination = temporaryDirectory();
  await tilde.run('backup', { destination });
  const files = [tilde.stateDir, destination].flatMap((directory) =>
    fs
      .readdirSync(directory, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile() && entry.name !== 'lock')
      .map(({ parentPath, name }) => path.join(parentPath, name)),
  );
  // Another process reads them: closing one of SQLite's files here would drop this process's locks on it.
  const read = (file) => execFileSync('cat', [file], { maxBuffer: 2 ** 28 });
  const stored = files.map((file) => (file.endsWith('.zst') ? zstdDecompressSync(read(file)) : read(file)));
  const shown = [
    await tilde.run('events', { after: 0, limit: 1000 }),
    await tilde.run('op.list'),
    await tilde.run('status'),
  ];
  const everything = [...stored, JSON.stringify(shown), ...tilde.logged].join();
  expect(everything).toContain('sandbox.create');
  for (const secret of [new URL(uri).password, passwordOf('root'), passwordOf('tilde')]) {
    expect(secret).not.toBe('');
    expect(everything.includes(secret), secret).toBe(false);
  }
});

test('runCommand needs its role, and the token too for what destroys or reaches out', async () => {
  const main = await filledProject();
  const project = projectOf(main);
  const { user, client } = await userWith(['tildeAdmin']);
  const run = (command) => client.db('admin').command(command);
  const writer = (await userWith([`tildeReadWrite:${project}`])).client;
  for (const db of [writer.db(main), tilde.db(main)]) {
    await expect(db.command({ tilde: 'status', token: tilde.token })).rejects.toMatchObject(REFUSED);
  }

  const alias = `${project}~fix`;
  await run({ tilde: 'branch.create', alias });
  expect((await tilde.run('op.list')).operations[0]).toMatchObject({ name: 'branch.create', caller: `driver:${user}` });
  await run({ tilde: 'pin.create', ref: main, name: 'v1' });
  await run({ tilde: 'branch.protect', alias });
  await run({ tilde: 'gc', project, dryRun: true });
  await run({ tilde: 'branch.delete', alias: (await run({ tilde: 'sandbox.create', project })).alias });
  for (const command of [
    { tilde: 'backup', destination: temporaryDirectory() },
    { tilde: 'project.set', name: project, retention: '1d' },
    { tilde: 'gc', project },
    { tilde: 'pin.delete', ref: `${main}:v1` },
    { tilde: 'branch.unprotect', alias },
    { tilde: 'branch.delete', alias },
    { tilde: 'project.delete', name: project, yes: true },
  ]) {
    await expect(run(command), command.tilde).rejects.toThrow('needs the admin token');
    await expect(run({ ...command, token: 'wrong' }), command.tilde).rejects.toThrow('The token is wrong');
    expect(await run({ ...command, token: tilde.token })).toMatchObject({ ok: 1 });
  }
  expect(JSON.stringify(await tilde.run('op.list'))).not.toContain(tilde.token);
});

test("the gate ends another user's cursor and transaction, which Tilde's own user could not", async () => {
  const branch = await tilde.fork(await filledProject());
  const { client } = await userWith([`tildeReadWrite:${projectOf(branch)}`]);
  await using cursor = c(client, branch).find().batchSize(1);
  await cursor.next();
  await using session = client.startSession();
  session.startTransaction();
  await c(client, branch).insertOne({ _id: 'uncommitted' }, { session });
  await tilde.run('release', { alias: branch });
  const { metrics, transactions } = await upstream.root.db('admin').command({ serverStatus: 1 });
  expect(transactions.currentOpen).toBe(0);
  expect(metrics.cursor.open.total).toBeLessThanOrEqual(1);
  await expect(session.commitTransaction()).rejects.toMatchObject({ code: 251 });
  await expect(cursor.next()).rejects.toMatchObject({ code: 43 });
  expect(await c(client, branch).countDocuments()).toBe(1000);
});

test('where Tilde may not create users, it says so and lends no login of its own', async () => {
  await upstream.addUser('hosted', ['readWriteAnyDatabase', 'dbAdminAnyDatabase']);
  await using hosted = await startTilde({ upstream: loginUri(upstream.anonymousUri, 'hosted') });
  expect(hosted.logged.join()).toContain('does not let Tilde create users');
  const main = await workout(hosted, connect(loginUri(hosted.uri, 'root')));
  const { uri, alias, warnings } = await hosted.run('sandbox.create', { project: projectOf(main) });
  expect(uri).toBe(`${hosted.uri}/${alias}`);
  expect(warnings).toEqual([expect.stringContaining('This URI has no user')]);
  await expect(connect(uri).db().collection('c').findOne()).rejects.toMatchObject(REFUSED);
  await c((await userWith(['readWriteAnyDatabase'], alias, hosted)).client, alias).insertOne({});
  const { ok, checks } = await hosted.run('doctor');
  expect(ok).toBe(true);
  expect(checks.find(({ name }) => name === 'privileges')).toMatchObject({ outcome: 'warning' });
});

test('a wrong password or a missing privilege stops the start, and is named', async () => {
  const start = (uri) => startTilde({ upstream: uri, stateDir: temporaryDirectory() });
  await expect(start(loginUri(upstream.anonymousUri, 'nobody'))).rejects.toThrow('refused the login');
  await expect(start(upstream.anonymousUri)).rejects.toThrow('demands a login');
  await upstream.addUser('weak', ['readWriteAnyDatabase']);
  await expect(start(loginUri(upstream.anonymousUri, 'weak'))).rejects.toThrow(/lacks .*collMod.*dropDatabase/);
});
