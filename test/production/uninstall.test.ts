import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import Database from 'better-sqlite3';
import { MongoClient } from 'mongodb';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { planUninstall, uninstall } from '../../src/features/uninstall/uninstall.ts';
import { isOutdated } from '../../src/history/journal/journal.ts';
import { migrations } from '../../src/history/journal/schema.ts';
import { addPrepared } from '../../src/history/records/prepared-indexes.ts';
import { enterCluster } from '../../src/server/cluster/record.ts';
import { enrol, renew } from '../../src/server/routers/nodes.ts';
import { listMember, StoredTable } from '../../src/server/routers/stored-table.ts';
import { openSite } from '../../src/server/stopped-site.ts';
import { readCatalog } from '../../src/upstream/catalog.ts';
import { Upstream } from '../../src/upstream/connection.ts';
import { sealSecret } from '../../src/upstream/secrets.ts';
import { runCli } from '../support/cli.ts';
import { createCluster } from '../support/cluster.ts';
import { contents } from '../support/contents.ts';
import { startSecured } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';
import { restored } from './backups.ts';

let upstream;
beforeAll(async () => {
  upstream = await startSecured();
});
afterAll(() => upstream.stop());

/** All that Tilde could leave behind. */
async function traces() {
  const [admin, meta] = ['admin', 'tilde_meta'].map((name) => upstream.root.db(name));
  const records = [];
  for (const { name } of await meta.listCollections().toArray())
    records.push(...(await meta.collection(name).distinct('_id')).map((id) => `${name} ${id}`));
  return {
    databases: (await admin.admin().listDatabases()).databases.map(({ name }) => name),
    users: await admin.collection('system.users').distinct('_id'),
    roles: await admin.collection('system.roles').distinct('_id'),
    records: records.sort(),
  };
}

async function usersDatabase() {
  const db = upstream.root.db(uniqueName('shop'));
  await db.collection('c').insertOne({ _id: 1 });
  return db;
}

/** A running installation with one of everything: an adopted database, a fork, a sandbox's login and a secret. */
async function install(db) {
  const t = await startTilde({ upstream: upstream.uri, stateDir: temporaryDirectory() });
  const name = uniqueName('Shop');
  const main = await t.project({ name, adopt: db.databaseName });
  const fork = await t.fork(main, 'fix');
  await t.run('checkout', { alias: fork });
  await t.run('write', { alias: fork, put: [{ _id: 2 }], collection: 'c' });
  await t.run('sandbox.create', { project: name });
  await sealSecret(t.parts, { name, createdAt: 1 }, 'source', Buffer.from('secret'));
  return Object.assign(t, { main, branch: fork });
}

const cli = (stateDir, ...flags) =>
  runCli(['uninstall', '--state-dir', stateDir, '--upstream', upstream.uri, ...flags]);

async function remove(stateDir, hook = undefined) {
  await using site = await openSite(stateDir, upstream.uri);
  site.history.hook = hook;
  return await uninstall(site, () => {});
}

test('it refuses a running server, says what would go, and then leaves the deployment as it was found', async () => {
  const db = await usersDatabase();
  const [before, documents] = [await traces(), await contents(db)];
  const t = await install(db);
  const elsewhere = temporaryDirectory();
  await t.parts.journal.db.backup(path.join(elsewhere, 'journal.db'));
  for (const refused of await Promise.all([cli(t.stateDir, '--yes'), cli(elsewhere, '--yes')]))
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringMatching(/is (?:still )?running/) });
  await t.stop();

  const installed = await traces();
  const { stdout } = await cli(t.stateDir, '--dry-run');
  expect(stdout).toMatch(
    new RegExp(`would leave MongoDB.*${t.branch} +tilde_.*adopted database ${db.databaseName}`, 's'),
  );
  expect(stdout).not.toMatch(/~main|secret-of/);
  expect(await cli(t.stateDir)).toMatchObject({ code: 1, stderr: expect.stringContaining('CONFIRMATION_REQUIRED') });
  expect(await traces()).toEqual(installed);

  expect(JSON.parse((await cli(t.stateDir, '--yes', '--json')).stdout)).toMatchObject({ found: true, last: true });
  expect([await traces(), await contents(db)]).toEqual([before, documents]);
  expect(await remove(t.stateDir)).toMatchObject({ found: false, branches: [] });

  await using again = await startTilde({ upstream: upstream.uri, stateDir: await restored(t.stateDir) });
  await using client = new MongoClient(upstream.rootUri.replace(/@[^/]+\/.*/, `@${new URL(again.uri).host}`));
  expect(await client.db(t.branch).collection('c').distinct('_id')).toEqual([1, 2]);
  await again.stop();
  await remove(again.stateDir);
});

test('after a crash at each step no server starts, a repeat finishes, and another installation stays whole', async () => {
  const [db, othersDb] = [await usersDatabase(), await usersDatabase()];
  const empty = await traces();
  const other = await install(othersDb);
  await other.stop();
  const before = await traces();
  const t = await install(db);
  await t.stop();
  await upstream.root.db('admin').command({ setParameter: 1, notablescan: true });
  const crashed = new Set();
  const crashOnce = (step) => {
    if (crashed.size < crashed.add(step).size) throw new Error('crash');
  };
  while (!(await remove(t.stateDir, crashOnce).catch(({ message }) => assert.equal(message, 'crash')))) {
    if (crashed.size > 1) continue;
    await expect(startTilde({ upstream: upstream.uri, stateDir: t.stateDir })).rejects.toThrow('no record of it');
  }
  await upstream.root.db('admin').command({ setParameter: 1, notablescan: false });
  expect(crashed.size).toBe(5);
  expect(await traces()).toEqual(before);

  const again = await startTilde({ upstream: upstream.uri, stateDir: other.stateDir });
  expect((await again.run('verify', { alias: other.branch })).problems).toEqual([]);
  await again.stop();
  await remove(other.stateDir);
  expect(await traces()).toEqual(empty);
});

test('a directory that has been replaced, or is restored and not yet served, is refused', async () => {
  const t = await install(await usersDatabase());
  await t.stop();
  const moved = await restored(t.stateDir);
  await expect(remove(moved)).rejects.toThrow('may lack the last changes');
  const next = await startTilde({ upstream: upstream.uri, stateDir: moved });
  await next.project();
  await next.stop();
  const before = await traces();
  await expect(remove(t.stateDir)).rejects.toThrow('may lack the last changes');
  expect(await traces()).toEqual(before);
  const markers = upstream.root.db('tilde_meta').collection('installations');
  await markers.updateOne({ _id: next.parts.installation }, { $set: { home: 'killed' } });
  expect((await remove(moved)).warnings).toEqual([expect.stringContaining('not stopped in order')]);
});

test('a cluster is removed by the directory of its last leader, and by no other', async () => {
  const before = await traces();
  await using cluster = createCluster({ upstream: upstream.uri });
  const [leader, standby] = [await cluster.serve(), await cluster.serve()];
  await cluster.healthy();
  await standby.stop();
  const late = await leader.project();
  await leader.stop();
  await expect(remove(standby.stateDir)).rejects.toThrow('may lack the last changes');
  {
    await using site = await openSite(leader.stateDir, upstream.uri);
    expect(await planUninstall(site)).toMatchObject({ branches: [{ alias: late }], warnings: [] });
  }
  await remove(leader.stateDir);
  expect(await traces()).toEqual(before);
});

/** The collections that the product's sources name in commands to the meta database. */
function metaCollections() {
  const files = fs.globSync(path.join(import.meta.dirname, '../../{src,proxy,capture}/**/*.ts'));
  const texts = files
    .map((file) => fs.readFileSync(file, 'utf8'))
    .filter((text) => /META_DATABASE|metaCollection/.test(text));
  const all = texts.join('');
  const uses = all.matchAll(
    /metaCollection<.*?>\(\w+, ('\w+'|[A-Z_]+)\)|\b(?:aggregate|update|insert|delete|findAndModify): ([A-Z_]+)\b/g,
  );
  const valueOf = (name) => (new RegExp(`const ${name} = '(\\w+)'`).exec(all) ?? /'(\w+)'/.exec(name))[1];
  return new Set([...uses].map(([, opened, commanded]) => valueOf(opened ?? commanded)));
}

test("it refuses while a cluster's router runs, and clears every collection that Tilde has in tilde_meta", async () => {
  const other = await install(await usersDatabase());
  await other.stop();
  const db = await usersDatabase();
  const before = await traces();
  const t = await install(db);
  await t.stop();
  const { installation } = t.parts;
  await using direct = new Upstream(upstream.uri);
  await enterCluster(direct, 'one', { installation, blank: false });
  await listMember(direct, installation, 'router/1');
  const large = { whole: true, epoch: 1, version: 1, padding: 'x'.repeat(100_000) };
  await new StoredTable(direct, installation, 1).publish(large, { whole: () => large });
  const line = { report: { role: 'router', admin: 'http://router' } };
  await enrol(direct, installation, 'router', 1, line);
  const added = (await traces()).records.filter((record) => !before.records.includes(record));
  const filled = new Set(added.map((record) => record.split(' ')[0]));
  expect(filled, 'Give the new collection a document here, which uninstall must delete').toEqual(metaCollections());

  {
    await using site = await openSite(t.stateDir, upstream.uri);
    // The router renews its lease before each look at it.
    const run = site.upstream.run.bind(site.upstream);
    let leftMs = 0;
    site.upstream.run = async (...call) => {
      const expiresAt = new Date(Date.now() + (leftMs += 60_000));
      await upstream.root.db('tilde_meta').collection('nodes').updateOne({ _id: 'router' }, { $set: { expiresAt } });
      return await run(...call);
    };
    await expect(uninstall(site, () => {})).rejects.toThrow('The node at http://router is still running');
  }
  await renew(direct, 'router', 1, line);
  await remove(t.stateDir);
  expect(await traces()).toEqual(before);
  await remove(other.stateDir);
});

test("it puts back what Tilde changed on an adopted database, and leaves the user's own alone", async () => {
  const db = await usersDatabase();
  const images = { changeStreamPreAndPostImages: { enabled: true } };
  await db.createCollection('own', images);
  await db.collection('own').createIndex({ a: 1 }, { hidden: true });
  await db.collection('c').createIndex({ at: 1 }, { expireAfterSeconds: 60 });
  const before = await contents(db);
  const t = await install(db);
  await t.stop();
  // As the first release, an undo and a merge that was cut short leave it.
  await db.command({ collMod: 'c', ...images });
  await db.collection('c').dropIndex('at_1');
  await db.collection('c').createIndexes([{ key: { at: 1 } }, { key: { b: 1 }, hidden: true }]);
  {
    await using site = await openSite(t.stateDir, upstream.uri);
    const { journal } = site.history;
    const [collection] = journal.column("SELECT collection FROM snapshot_collections WHERE name = 'c'");
    const [, spec] = (await readCatalog(site.upstream, db.databaseName)).get('c').indexes;
    addPrepared(journal, { branch: 1, collection, name: 'c', spec });
    const held = JSON.stringify([{ collection, index: 'at_1', seconds: 60 }]);
    journal.run('UPDATE branches SET keptImages = 1, heldExpiries = ? WHERE id = 1', held);
    journal.run(
      "INSERT INTO changes (branch, operation, session, actor, marks, stage, startLsn) VALUES (1, 7, '', '', '[]', 'gated', 0)",
    );
    await expect(uninstall(site, () => {})).rejects.toThrow('may hold part of operation 7');
    journal.run('DELETE FROM changes');
  }
  const { repairs, warnings } = await remove(t.stateDir);
  expect([repairs.length, warnings]).toEqual([2, [expect.stringContaining('.c keeps changeStreamPreAndPostImages')]]);
  expect(await db.collection('c').options()).toEqual(images);
  await db.command({ collMod: 'c', changeStreamPreAndPostImages: { enabled: false } });
  expect(await contents(db)).toEqual(before);
  expect(await db.collection('c').indexes()).toMatchObject([{ name: '_id_' }, { expireAfterSeconds: 60 }]);
});

test('a database that a restore left without a branch stays, with the record that protects it', async () => {
  const t = await install(await usersDatabase());
  const { database } = await t.run('checkout', { alias: t.branch });
  await t.stop();
  const claims = upstream.root.db('tilde_meta').collection('copies');
  await claims.updateOne({ _id: database }, { $set: { installation: 'orphaned' } });
  for (const _ of [1, 2])
    expect(await remove(t.stateDir)).toMatchObject({ last: false, kept: { orphans: [database] } });
  await upstream.root.db(database).dropDatabase();
  expect(await remove(t.stateDir)).toMatchObject({ last: true });
});

test('a directory that is no installation is refused, and not made', async () => {
  const missing = path.join(temporaryDirectory(), 'state');
  await expect(openSite(missing, upstream.uri)).rejects.toMatchObject({ code: 'NOT_FOUND' });
  expect(fs.existsSync(missing)).toBe(false);
});

test("it leaves the first release's journal in its format", async () => {
  const stateDir = temporaryDirectory();
  const file = path.join(stateDir, 'journal.db');
  const sql = `${migrations[0]}; PRAGMA user_version = 1; INSERT INTO meta VALUES ('installation', '"0123abcd"')`;
  new Database(file).exec(sql).close();
  await upstream.root.db('tilde_0123abcd_1').collection('c').insertOne({});
  expect(await remove(stateDir)).toMatchObject({ databases: ['tilde_0123abcd_1'] });
  expect([isOutdated(file), fs.readdirSync(path.join(stateDir, 'spill'))]).toEqual([true, []]);
});
