// Branches' logins, tildeDevelop and merge-only protection, on a deployment that demands a login.

import { MongoClient } from 'mongodb';
import { expect, onTestFinished, test } from 'vitest';
import { permissions } from '../../src/operations/permissions.ts';
import { refusal } from '../merge/branching.ts';
import { crash } from '../support/crashing.ts';
import { c, connect, REFUSED, useLogins } from '../support/logins.ts';
import { uniqueName } from '../support/tilde.ts';
import { holderOf, inputFor, names, projectOf, verdictOn } from './calls.ts';

const { upstream, tilde, root, userWith, filledProject } = await useLogins({ documents: 100 });

const databaseOf = async (alias) => (await tilde.run('checkout', { alias })).database;

async function loginFor(alias, more = {}) {
  const { uri } = await tilde.run('branch.credentials', { alias, ...more });
  const { username, password } = new URL(uri);
  const direct = connect(upstream.anonymousUri.replace('//', `//${username}:${password}@`));
  return { uri, password, client: connect(uri), direct };
}

test("a branch's login reaches that branch alone, through a reset, a release and a restart", async () => {
  const main = await filledProject();
  const alias = await tilde.fork(main);
  const { client, direct, password } = await loginFor(alias);
  const past = `${alias}:${await tilde.head(alias)}`;
  await c(client, alias).insertOne({ _id: 'a' });
  for (const other of [main, past]) await expect(c(client, other).findOne()).rejects.toMatchObject(REFUSED);
  await expect(c(direct, await databaseOf(main)).findOne()).rejects.toMatchObject(REFUSED);
  await expect(client.db(alias).command({ tilde: 'project.list' })).rejects.toMatchObject(REFUSED);
  await tilde.run('reset', { alias, to: past });
  await tilde.run('release', { alias });
  await tilde.restart();
  await c(client, alias).insertOne({ _id: 'a' });
  const { id } = (await tilde.run('op.list')).operations.find(({ name }) => name === 'branch.credentials');
  expect(JSON.stringify([await tilde.run('op.show', { id }), await tilde.run('events')])).not.toContain(password);
});

test('a repeat ends the earlier login with its open connections, and deleting the branch ends the last', async () => {
  const { alias, uri } = await tilde.run('sandbox.create', { project: projectOf(await filledProject()) });
  const first = connect(uri);
  await c(first, alias).insertOne({});
  const second = await loginFor(alias);
  await expect(c(first, alias).findOne()).rejects.toThrow();
  await c(second.client, alias).insertOne({});
  const reader = await loginFor(alias, { readOnly: true });
  await expect(c(second.client, alias).findOne()).rejects.toThrow();
  await tilde.parts.roles.review();
  expect(await c(reader.client, alias).countDocuments()).toBe(102);
  await expect(c(reader.client, alias).insertOne({})).rejects.toMatchObject(REFUSED);
  await expect(c(reader.direct, await databaseOf(alias)).insertOne({})).rejects.toMatchObject(REFUSED);
  await tilde.run('branch.delete', { alias });
  const { users } = await upstream.root.db('admin').command({ usersInfo: new URL(reader.uri).username });
  expect(users).toEqual([]);
});

test('a first login gets a working copy whose oplog shows nothing that the branch lacks', async () => {
  const alias = await tilde.fork(await filledProject());
  await c(root, alias).insertOne({ _id: 'removed' });
  await c(root, alias).deleteOne({ _id: 'removed' });
  await c(root, alias).insertOne({ _id: 'kept' });
  const before = await databaseOf(alias);
  const { client } = await loginFor(alias);
  const after = await databaseOf(alias);
  expect(after).not.toBe(before);
  const oplog = upstream.root.db('local').collection('oplog.rs');
  const mentions = (database) => oplog.countDocuments({ ns: `${database}.c`, 'o._id': 'removed' });
  expect([await mentions(before), await mentions(after)]).toEqual([2, 0]);
  expect(await c(client, alias).countDocuments()).toBe(101);
});

test('a first login loses no write of a busy client, also if the server dies in the middle', async () => {
  const alias = await tilde.fork(await filledProject());
  let [written, isIssued] = [0, false];
  const insert = () => c(root, alias).insertOne({ _id: `w${written++}` });
  await insert();
  await crash(tilde, 'detaching', ['branch.credentials', { alias }], { upstream: upstream.uri });
  const issuing = loginFor(alias).finally(() => (isIssued = true));
  const writer = async () => {
    while (!isIssued && written < 20_000) await insert();
  };
  const [{ client }] = await Promise.all([issuing, writer(), writer()]);
  expect(await c(client, alias).countDocuments()).toBe(100 + written);
  await tilde.run('verify', { alias });
});

test('protect warns of a login that goes on writing', async () => {
  const alias = await tilde.fork(await filledProject());
  const protect = async () => (await tilde.run('branch.protect', { alias })).warnings;
  await loginFor(alias);
  expect(await protect()).toEqual([expect.stringContaining(`branch credentials ${alias} --read-only`)]);
  await loginFor(alias, { readOnly: true });
  expect(await protect()).toEqual([]);
});

test('an adopted database gets a login in place, and a followed main none', async () => {
  const database = uniqueName('own');
  await c(upstream.root, database).insertOne({});
  const main = await tilde.project({ adopt: database });
  await c((await loginFor(main)).client, main).insertOne({});
  expect(await c(upstream.root, database).countDocuments()).toBe(2);
  await refusal(tilde.run('branch.credentials', { alias: await tilde.project({ follow: main }) }), 'READ_ONLY');
  expect((await tilde.run('branch.protect', { alias: main, mergeOnly: true })).warnings).toHaveLength(1);
  for (const name of [main, database]) await expect(c(root, name).insertOne({})).rejects.toThrow('merges only');
  await c(upstream.root, database).insertOne({});
  expect((await tilde.run('show', { ref: main, collection: 'c' })).documents).toHaveLength(3);
});

test('sandbox create --if-not-exists makes one sandbox, and leaves its login and expiry alone', async () => {
  const main = await filledProject();
  const create = (more = {}) =>
    tilde.run('sandbox.create', { project: projectOf(main), name: 'pr', ifNotExists: true, ...more });
  const both = await Promise.all([create(), create()]);
  const [made] = both.filter(({ created }) => created);
  expect(both.filter(({ created }) => !created)).toMatchObject([{ database: made.database }]);
  const again = await create({ ttl: '9h' });
  expect(again).toMatchObject({ created: false, expiresAt: made.expiresAt, warnings: [/branch credentials/] });
  await c(connect(made.uri), made.alias).insertOne({});
  await refusal(create({ name: 'main' }), 'ALREADY_EXISTS', /no sandbox/);
  await refusal(create({ name: undefined }), 'INVALID_ARGUMENT');
});

test('tildeDevelop reads its project, and writes to open branches only, past the proxy too', async () => {
  const [main, other] = [await filledProject(), await filledProject()];
  const { client, direct } = await userWith([`tildeDevelop:${projectOf(main)}`]);
  const alias = `${projectOf(main)}~work`;
  await client.db('admin').command({ tilde: 'branch.create', alias });
  await c(client, alias).insertOne({});
  expect(await c(client, `${main}:${await tilde.head(main)}`).countDocuments()).toBe(100);
  await expect(c(client, other).findOne()).rejects.toMatchObject(REFUSED);
  await tilde.run('branch.protect', { alias });
  for (const closed of [main, alias]) {
    expect(await c(client, closed).findOne()).not.toBeNull();
    await expect(c(client, closed).insertOne({})).rejects.toMatchObject(REFUSED);
    await expect(c(direct, await databaseOf(closed)).insertOne({})).rejects.toMatchObject(REFUSED);
  }
  await tilde.run('branch.unprotect', { alias });
  await c(client, alias).insertOne({});
});

test("tildeDevelop's runCommand is held to develop's column, and to its project", async () => {
  const [main, other] = [await filledProject(), await filledProject()];
  const { user, client } = await userWith([`tildeDevelop:${projectOf(main)}`]);
  const command = (name, input) => client.db('admin').command({ tilde: name, ...input });
  const { operation: id } = await tilde.run('write', { alias: main, collection: 'c', put: [{ _id: 'x' }] });
  const { plan } = await tilde.run('merge.preview', { alias: await tilde.fork(main) });
  for (const name of names) {
    const { about, develop } = permissions[name];
    const verdict = develop.on === 'anything' && about !== 'server' ? 'allowed' : 'refused';
    expect(await verdictOn(command(name, inputFor(name, { alias: main, id, plan }))), name).toBe(verdict);
  }
  expect((await command('project.list')).projects).toMatchObject([{ alias: main }]);
  await expect(command('log', { ref: other })).rejects.toMatchObject({ codeName: 'NOT_FOUND' });
  const { operation } = await command('write', { alias: await tilde.fork(main), collection: 'c', put: [{ _id: 'y' }] });
  expect(await tilde.run('op.show', { id: operation })).toMatchObject({ caller: `driver:${user}` });

  await tilde.run('project.delete', { name: projectOf(main), yes: true });
  await tilde.project({ name: projectOf(main) });
  await expect(command('project.list')).rejects.toMatchObject(REFUSED);
});

test('no login is recorded as a token is', async () => {
  const main = await filledProject();
  const { name, run } = await holderOf(tilde, 'admin');
  const user = `token:${name}`;
  await upstream.root.db('admin').command({ createUser: user, pwd: 'a-password', roles: ['root'] });
  const client = new MongoClient(tilde.uri, { auth: { username: user, password: 'a-password' } });
  onTestFinished(() => client.close());
  await c(client, main).insertOne({});
  await run('write', { alias: main, collection: 'c', put: [{ _id: 'x' }] });
  expect((await tilde.run('log', { ref: main, limit: 2 })).entries).toMatchObject([
    { user },
    { user: `${user}@admin` },
  ]);
});

test('a merge-only branch refuses clients and write, and takes merges and repairs', async () => {
  const main = await filledProject();
  const app = await userWith([`tildeReadWrite:${projectOf(main)}`]);
  const work = await tilde.fork(main);
  await tilde.run('branch.protect', { alias: main, mergeOnly: true });
  expect(await tilde.run('branch.protect', { alias: main })).toMatchObject({ protected: true, mergeOnly: true });
  await tilde.restart();
  const head = await tilde.head(main);
  const writes = [
    () => c(root, main).insertOne({}),
    () => c(root, main).createIndex({ n: 1 }),
    () => c(root, main).drop(),
    () =>
      c(root, work)
        .aggregate([{ $out: { db: main, coll: 'c' } }])
        .toArray(),
  ];
  for (const write of writes) await expect(write()).rejects.toThrow('takes merges only');
  await expect(c(app.direct, await databaseOf(main)).insertOne({})).rejects.toMatchObject(REFUSED);
  await refusal(tilde.run('write', { alias: main, collection: 'c', put: [{ _id: 'x' }] }), 'PROTECTED', /merges only/);
  expect(await tilde.head(main)).toBe(head);

  await c(app.client, work).insertOne({ _id: 'reviewed' });
  const { operation } = await tilde.run('merge.apply', {
    plan: (await tilde.run('merge.preview', { alias: work })).plan,
  });
  expect(await c(app.client, main).countDocuments()).toBe(101);
  await tilde.run('op.undo', { id: operation });
  expect(await c(app.client, main).countDocuments()).toBe(100);
  await c(app.client, await tilde.fork(main)).insertOne({});
  await tilde.run('branch.unprotect', { alias: main });
  await c(app.client, main).insertOne({});
});

test('a transaction that was open does not commit after protect --merge-only has returned', async () => {
  const main = await filledProject();
  await using session = root.startSession();
  session.startTransaction();
  await c(root, main).insertOne({ _id: 'late' }, { session });
  await tilde.run('branch.protect', { alias: main, mergeOnly: true });
  await expect(session.commitTransaction()).rejects.toThrow();
  expect(await c(root, main).findOne({ _id: 'late' })).toBeNull();
});
