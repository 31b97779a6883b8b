import fs from 'node:fs';
import { afterAll, expect, test } from 'vitest';
import { numbered } from '../support/contents.ts';
import { startSecured } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';
import { expectFollowed, gapsOf, nameOf, SOON, unfollowed, uriFor } from './support.ts';

const [source, tilde] = await Promise.all([startSecured(), startTilde()]);
afterAll(() => tilde.stop().then(source.stop));

const told = async () => JSON.stringify([tilde.logged, await tilde.run('op.list'), await tilde.run('events')]);

test("a source's refusal does not quote the hidden value that was looked up", async () => {
  const db = source.root.db(uniqueName('s'));
  const user = uniqueName('u');
  await source.addUser(user, [{ role: 'read', db: db.databaseName }]);
  await db.collection('a').insertOne({ _id: 1 });
  await db.collection('b').insertOne({ order: 'hidden-id' });
  await db.collection('orders').insertOne({ _id: 'hidden-id', a: 1 });
  const privileges = [
    { resource: { db: db.databaseName, collection: 'b' }, actions: ['find'] },
    { resource: { db: db.databaseName, collection: '' }, actions: ['listCollections'] },
  ];
  const admin = source.root.db('admin');
  await admin.command({ createRole: user, privileges, roles: [] });
  tilde.on('scanned', () => admin.command({ updateUser: user, roles: [user] }));
  const mask = `collections:
    { a: { sample: 50% }, b: { references: { order: orders } }, orders: { references: { a: a } } }`;
  const error = await tilde.project({ follow: uriFor(source, user, db), mask }).catch((each) => each);
  expect(error.message).toMatch(/not authorized/);
  expect(error.message + (await told())).not.toContain('hidden-id');
});

test.each([
  ['remove', { gone: null }, { gone: new Date() }],
  ['{ value: false }', { gone: false }, { gone: true }],
  ['{ value: active }', { gone: 'active' }, { gone: 'closed' }],
])('the rule %s is refused where it would let documents into a partial unique index', async (rule, filter, outside) => {
  const db = source.root.db(uniqueName('s'));
  await db.collection('c').insertMany(numbered(2, () => ({ email: 'same', ...outside })));
  await db.collection('c').createIndex({ email: 1 }, { unique: true, partialFilterExpression: filter });
  const mask = `collections: { c: { fields: { gone: ${rule} } } }`;
  await expect(tilde.project({ follow: uriFor(source, 'root', db), mask })).rejects.toThrow(/could let duplicates in/);
});

test('a mistyped URI is refused without its password', async () => {
  const main = await tilde.project({ follow: uriFor(source, 'root', source.root.db('replicated')) });
  const host = source.members[0].host;
  for (const uri of [
    `mongo://u:hunter2@${host}/shop`,
    `MongoDB://u:hunter2@${host}/shop`,
    `u:hunter2@${host}/shop`,
    `"mongodb://u:hunter2@${host}/shop"`,
    `mongodb://u:hunter2/x@${host}/shop`,
    `mongodb://u:x@hunter2@${host}/shop`,
    `mongodb://u:hunter2%@${host}/shop`,
    `mongodb://u:hunter2@${host}/%`,
  ]) {
    for (const [name, input] of [
      ['project.create', { name: uniqueName(), follow: uri }],
      ['project.create', { name: uniqueName(), import: uri }],
      ['project.set', { name: nameOf(main), source: uri }],
      ['mask.suggest', { source: uri }],
    ]) {
      const { code, message, hint } = await tilde.run(name, input).catch((each) => each);
      expect.soft(`${code} ${message} ${hint}`, uri).toMatch(/^INVALID_(?!.*hunter2)/);
    }
  }
  expect.soft(await told()).not.toContain('hunter2');
  await tilde.run('project.delete', { name: nameOf(main), yes: true });
});

test('a source that is restored from an earlier image of its disk is rescanned', { timeout: 120_000 }, async () => {
  const db = source.root.db(uniqueName('s'));
  const c = db.collection('c');
  await c.insertMany(numbered(3));
  const main = await tilde.project({ follow: uriFor(source, 'root', db) });
  const [member] = source.members;
  const { dbPath } = (await source.root.db('admin').command({ getCmdLineOpts: 1 })).parsed.storage;
  const image = temporaryDirectory();
  const admin = source.root.db('admin');
  await admin.command({ fsync: 1, lock: true });
  fs.cpSync(dbPath, image, { recursive: true });
  await admin.command({ fsyncUnlock: 1 });
  await c.insertOne({ _id: 'undone' });
  await expectFollowed(tilde, main, db);
  await unfollowed(tilde, main, async () => {
    await member.stop('SIGKILL');
    fs.rmSync(dbPath, { recursive: true });
    fs.cpSync(image, dbPath, { recursive: true });
    await member.start();
    await expect.poll(() => c.updateOne({ _id: 0 }, { $set: { n: 'later' } }), SOON).toBeDefined();
  });
  await expectFollowed(tilde, main, db);
  await c.insertOne({ _id: 'since' });
  await expectFollowed(tilde, main, db);
  await tilde.restart();
  await expectFollowed(tilde, main, db);
  expect(await gapsOf(tilde, main)).toMatchObject([{ reason: expect.stringMatching(/older/) }]);
});
