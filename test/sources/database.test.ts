import fs from 'node:fs';
import path from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { restoreBackup } from '../../src/features/backup/restore.ts';
import { all, contents, numbered } from '../support/contents.ts';
import { passwordOf, startSecured } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';
import { expectFollowed, gapsOf, nameOf, SOON, unfollowed, uriFor } from './support.ts';

const [source, tilde] = await Promise.all([startSecured(), startTilde()]);
afterAll(() => tilde.stop().then(source.stop));

/** A database with three documents in `c`, and a user who may only read it. */
async function seeded() {
  const db = source.root.db(uniqueName('s'));
  const user = uniqueName('u');
  await source.addUser(user, [{ role: 'read', db: db.databaseName }]);
  await db.collection('c').insertMany(numbered(3));
  return { db, c: db.collection('c'), user, follow: uriFor(source, user, db) };
}

async function followed(on = tilde) {
  const made = await seeded();
  return { ...made, main: await on.project({ follow: made.follow }) };
}

test('documents and every kind of definition are followed, with no gap and no write to the source', async () => {
  const { db, c, main, user } = await followed();
  await db.command({ profile: 2 });
  await c.updateMany({}, { $inc: { n: 1 } });
  await c.createIndex({ n: 1 }, { unique: true });
  await db.command({ collMod: 'c', validator: { n: { $gte: 0 } } });
  await db.createCollection('log', { capped: true, size: 4096, max: 3 });
  for (const _id of [5, 1, 4, 2]) await db.collection('log').insertOne({ _id });
  await db.createCollection('series', { timeseries: { timeField: 't' } });
  for (const v of [1, 2]) await db.collection('series').insertOne({ t: new Date(1000 * v), v });
  await db.createCollection('view', { viewOn: 'c', pipeline: [{ $match: { n: 2 } }] });
  await c.aggregate([{ $out: 'out' }]).toArray();
  await db.collection('out').rename('renamed');
  await db.collection('gone').insertOne({});
  await db.collection('gone').drop();
  await expectFollowed(tilde, main, db);
  await db.command({ profile: 0 });
  const seen = await db.collection('system.profile').distinct('op', { user: `${user}@admin` });
  expect(seen.filter((op) => ['insert', 'update', 'remove'].includes(op))).toEqual([]);
  await db.dropDatabase();
  await c.insertOne({ _id: 'again' });
  await expectFollowed(tilde, main, db);
  expect(await gapsOf(tilde, main)).toEqual([]);
});

test('writes during the first copy are in it, and in the copy that was loaded beside it', async () => {
  const { db, c, follow } = await seeded();
  await c.createIndex({ n: 1 }, { unique: true });
  tilde.on('scanned', async () => {
    await c.deleteOne({ _id: 0 });
    await c.updateOne({ _id: 1 }, { $set: { n: 0 } });
    await c.insertOne({ _id: 9, n: 1 });
  });
  const main = await tilde.project({ follow });
  const [spare] = tilde.parts.journal.column("SELECT database FROM copies WHERE role = 'spare' ORDER BY id DESC");
  const fork = await tilde.fork(main);
  expect((await tilde.run('checkout', { alias: fork })).database).toBe(spare);
  expect(await contents(tilde.db(fork))).toEqual(await contents(db));
  await tilde.converges(fork);
});

test('a time series that is there already needs a privilege beside read, which the refusal spells out', async () => {
  const { db, user, follow } = await seeded();
  await db.createCollection('series', { timeseries: { timeField: 't' } });
  await db.collection('series').insertOne({ t: new Date(1000) });
  await expect(tilde.project({ follow })).rejects.toMatchObject({
    message: expect.stringMatching(/series/),
    hint: expect.stringMatching(/system_buckets/),
  });
  const privileges = [{ resource: { db: db.databaseName, system_buckets: '' }, actions: ['find', 'listIndexes'] }];
  await source.root.db('admin').command({ createRole: user, privileges, roles: [] });
  await source.root.db('admin').command({ grantRolesToUser: user, roles: [user] });
  const main = await tilde.project({ follow });
  await db.collection('series').insertOne({ t: new Date(2000) });
  await expectFollowed(tilde, main, db);
});

test('a transaction is published whole, on a source that writes nothing after it', async () => {
  const { c, main } = await followed();
  const before = await tilde.head(main);
  const count = 5000;
  await using session = source.root.startSession();
  let between;
  tilde.on('followed', () => {
    between = tilde.parts.journal.get('SELECT head, tip FROM branches WHERE open IS NOT NULL');
  });
  await session.withTransaction(() => c.insertMany(numbered(count + 3).slice(3), { session }));
  expect(await tilde.head(main)).toBe(before + count);
  expect(between.head).toBe(before);
  expect(between.tip).toBeLessThan(before + count);
});

test('main refuses every change, and its working copy keeps up', async () => {
  const { db, c, main } = await followed();
  await c.createIndex({ at: 1 }, { expireAfterSeconds: 86_400 });
  const branch = await tilde.fork(main);
  await tilde.db(branch).collection('c').insertOne({ _id: 7 });
  await c.createIndex({ n: 1 }, { unique: true });
  const { plan } = await tilde.run('merge.preview', { alias: branch });
  const start = await tilde.head(main);
  await c.deleteOne({ _id: 0 });
  for (const [name, input] of [
    ['write', { alias: main, collection: 'other', put: [{ _id: 1 }] }],
    ['merge.apply', { plan }],
    ['undo', { alias: main, from: start + 1 }],
    ['revert', { alias: main, collection: 'c', to: String(start) }],
    ['reset', { alias: main, to: String(start) }],
  ]) {
    await expect(tilde.run(name, input), name).rejects.toMatchObject({
      code: 'READ_ONLY',
      hint: expect.stringMatching(/project detach|--write-back/),
    });
  }
  await expect(tilde.db(main).collection('c').insertOne({})).rejects.toThrow(/read-only/);
  const { database } = await tilde.run('checkout', { alias: main });
  const ttl = (await tilde.direct.db(database).collection('c').indexes()).find(({ name }) => name === 'at_1');
  expect(ttl.expireAfterSeconds).not.toBe(86_400);
  await c.insertOne({ _id: 'late', n: 50 });
  await db.collection('more').insertOne({ _id: 1 });
  await expect.poll(() => contents(tilde.db(main)), SOON).toEqual(await contents(db));
  expect((await tilde.run('status', { alias: main })).database).toBe(database);

  expect(await tilde.run('project.detach', { name: nameOf(main) })).toMatchObject({ warnings: [] });
  await c.insertOne({ _id: 'unseen', n: 51 });
  await tilde.db(main).collection('c').insertOne({ _id: 'own', n: 52 });
  expect((await all(tilde.db(main).collection('c'))).map(({ _id }) => _id)).toEqual([1, 2, 'late', 'own']);
  await tilde.converges(main);
  await expect(tilde.run('project.detach', { name: nameOf(main) })).rejects.toThrow(/follows no source/);
});

test('a restart in the middle of a batch loses and repeats nothing', async () => {
  await using own = await startTilde();
  const { db, c, main } = await followed(own);
  const before = await own.head(main);
  await own.restart(async () => {
    await using session = source.root.startSession();
    await session.withTransaction(() => c.insertMany(numbered(4203).slice(3), { session }));
    await c.updateMany({ _id: { $lt: 10 } }, { $push: { list: 1 } });
    own.on('followed', () => Promise.reject(new Error('planted')));
  });
  await expect.poll(() => own.logged.join(), SOON).toMatch(/planted/);
  await expect.poll(() => own.head(main), SOON).toBe(before + 4210);
  await expectFollowed(own, main, db);
});

test('where the oplog has passed, it records a gap and rescans', async () => {
  const { db, c, main } = await followed();
  const before = await tilde.head(main);
  await unfollowed(tilde, main, async () => {
    await c.updateOne({ _id: 0 }, { $set: { n: 'new' } });
    await c.deleteOne({ _id: 1 });
    await db.collection('made').createIndex({ a: 1 });
    const data = { failCommands: ['aggregate'], errorCode: 286 };
    await source.root.db('admin').command({ configureFailPoint: 'failCommand', mode: { times: 1 }, data });
  });
  await expectFollowed(tilde, main, db);
  expect(await gapsOf(tilde, main)).toMatchObject([
    { from: before + 1, to: expect.any(Number), reason: expect.stringMatching(/oplog/) },
  ]);
  await expect(tilde.fork(`${main}:${before + 1}`)).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  await c.updateOne({ _id: 0 }, { $set: { later: 1 } });
  await expectFollowed(tilde, main, db);
});

test('credentials are nowhere in the clear, and can be replaced but not pointed elsewhere', async () => {
  await using own = await startTilde();
  const { db, c, main, user, follow } = await followed(own);
  const [name, other] = [nameOf(main), await seeded()];
  await source.root.db('admin').command({ dropUser: user });
  await c.insertOne({ _id: 'missed' });
  await expect(own.fork(main)).rejects.toMatchObject({
    code: 'SOURCE_UNAVAILABLE',
    message: expect.stringMatching(/--source URI/),
  });
  const status = await own.run('status', { alias: main });
  expect(status).toMatchObject({
    capture: 'degraded',
    following: { problem: expect.stringMatching(/could not be read/) },
  });
  expect((await own.run('doctor')).checks).toContainEqual(
    expect.objectContaining({ name: `source of ${name}`, outcome: 'failed' }),
  );
  expect(await own.parts.metrics.text()).toContain(`source_up{project="${name}"} 0`);
  await own.fork(`${main}:${status.head}`);
  await own.run('project.set', { name, stale: 'allow' });
  await own.fork(main);
  await own.run('project.set', { name, stale: 'refuse' });

  await expect(own.run('project.set', { name, source: follow })).rejects.toThrow(/Authentication failed/);
  await expect(own.run('project.set', { name, source: other.follow })).rejects.toThrow(/is not the database/);
  await own.run('project.set', { name, source: uriFor(source, 'root', db) });
  await expectFollowed(own, main, db);
  expect(await gapsOf(own, main)).toEqual([]);

  const key = path.join(own.stateDir, 'secrets.key');
  await own.restart(async () => fs.rmSync(key));
  await expect(own.fork(main)).rejects.toThrow(/credentials are missing/);
  await own.run('project.set', { name, source: other.follow, rescan: true });
  await expectFollowed(own, main, other.db);
  expect(await gapsOf(own, main)).toHaveLength(1);

  const sealed = own.direct.db('tilde_meta').collection('secrets');
  const files = ['journal.db', 'journal.db-wal'].map((file) =>
    fs.readFileSync(path.join(own.stateDir, file), 'latin1'),
  );
  const said = [status, own.logged, await own.run('project.list'), await own.run('events'), await all(sealed)];
  expect(JSON.stringify([files, said])).not.toContain(passwordOf(''));
  await own.run('project.delete', { name, yes: true });
  expect(await sealed.countDocuments({ _id: { $regex: `^${name}/` } })).toBe(0);
});

test('a source that is down is waited for, and followed again once it is back', async () => {
  const { db, c, main } = await followed();
  const [member] = source.members;
  await member.stop('SIGTERM');
  await tilde.run('project.set', { name: nameOf(main), stale: 'allow' });
  await tilde.fork(main);
  await tilde.run('project.set', { name: nameOf(main), stale: 'refuse' });
  await member.start();
  await c.insertOne({ _id: 'after' });
  await expect.poll(async () => (await tilde.run('status', { alias: main })).capture, SOON).toBe('ok');
  await expectFollowed(tilde, main, db);
  expect(await gapsOf(tilde, main)).toEqual([]);
});

test('a backup in the middle of a transaction goes on from there, once it has its key again', async () => {
  const own = await startTilde({ stateDir: temporaryDirectory() });
  const { db, c, main } = await followed(own);
  const [backup, stateDir] = [temporaryDirectory(), temporaryDirectory()];
  const taken = Promise.withResolvers();
  own.on('followed', () => own.run('backup', { destination: backup }).then(taken.resolve));
  await using session = source.root.startSession();
  await session.withTransaction(() => c.insertMany(numbered(4203).slice(3), { session }));
  await taken.promise;
  await own.stop();
  await restoreBackup({ source: backup, stateDir }, { signal: new AbortController().signal, progress() {} });
  await using restored = await startTilde({ stateDir });
  await expect(restored.fork(main)).rejects.toThrow(/credentials are missing/);
  fs.copyFileSync(path.join(own.stateDir, 'secrets.key'), path.join(stateDir, 'secrets.key'));
  await expect.poll(async () => (await restored.run('status', { alias: main })).capture, SOON).toBe('ok');
  await expectFollowed(restored, main, db);
  expect(await gapsOf(restored, main)).toEqual([]);
});
