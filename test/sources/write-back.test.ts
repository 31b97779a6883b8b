import fs from 'node:fs';
import path from 'node:path';
import { MongoClient, Timestamp } from 'mongodb';
import { afterAll, expect, test } from 'vitest';
import { backUp, restored } from '../production/backups.ts';
import { all, contents, numbered } from '../support/contents.ts';
import { crash } from '../support/crashing.ts';
import { passwordOf, startSecured } from '../support/secured.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';
import { viewOf } from '../support/views.ts';
import { expectFollowed, nameOf, uriWith } from './support.ts';

const [source, tilde] = await Promise.all([startSecured(), startTilde()]);
afterAll(() => tilde.stop().then(source.stop));

/** A followed database with documents in `c`, a branch of it, and the URI of a user with `readWrite` alone. */
async function followed({ count = 3, prepare = async (_db): Promise<unknown> => 0, ...input }: any = {}) {
  const db = source.root.db(uniqueName('s'));
  const c = db.collection('c');
  await c.insertMany(numbered(count, () => ({ n: 0 })));
  await prepare(db);
  const main = await tilde.project({ follow: await uriWith(source, db, 'read'), ...input });
  const branch = await tilde.fork(main);
  const writeBack = await uriWith(source, db, 'readWrite');
  const preview = async (more = {}) => (await tilde.run('merge.preview', { alias: branch, ...more })).plan;
  const apply = (plan, more = {}) => tilde.run('merge.apply', { plan, writeBack, ...more });
  return { db, c, main, branch, own: tilde.db(branch), writeBack, preview, apply };
}

const refusal = (promise) =>
  promise.then(
    () => expect.unreachable(),
    ({ code, message, hint }) => `${code}: ${message} ${hint}`,
  );

test('documents and schema reach the source beside its later writes, are recorded as a merge, and can be undone', async () => {
  const { db, c, main, own, writeBack, preview, apply } = await followed({
    prepare: (db) => db.collection('old').insertOne({ _id: 1 }),
  });
  await own.collection('c').updateOne({ _id: 0 }, { $set: { b: 'fixed', at: new Timestamp(0n) } });
  await using fixer = new MongoClient(tilde.uri, { appName: 'fixer' });
  await fixer.db(own.databaseName).collection('c').deleteOne({ _id: 1 });
  await own.collection('c').createIndex({ b: 1 });
  await own.collection('new').insertOne({ _id: 1 });
  await own.collection('old').drop();
  await own.createCollection('view', { viewOn: 'c', pipeline: [] });
  const plan = await preview();
  tilde.on('change planned', () => c.updateOne({ _id: 0 }, { $set: { a: 1 } }));
  const { operation, head } = await apply(plan);
  await own.collection('c').updateOne({ _id: 0 }, { $set: { a: 1 } });
  expect(await all(c)).toEqual(await all(own.collection('c')));
  expect(Object.keys(await contents(db)).sort()).toEqual(['c', 'new', 'view']);
  expect(await c.indexExists('b_1')).toBe(true);
  await expectFollowed(tilde, `${main}:${head}`, db);
  const { entries } = await tilde.run('log', { ref: main });
  expect(entries.find(({ op }) => op === 'merge')).toMatchObject({ lsn: head });
  const deleted = entries.find(({ op, collection }) => op === 'delete' && collection === 'c');
  expect(deleted.app).toBe('fixer');
  const again = await preview();
  expect((await tilde.run('merge.changes', { plan: again })).changes).toEqual([]);

  expect(await refusal(tilde.run('op.undo', { id: operation }))).toMatch(/READ_ONLY.*op undo \d+ --write-back URI/);
  await tilde.run('op.undo', { id: operation, writeBack });
  expect(await all(c)).toEqual([{ _id: 0, n: 0, a: 1 }, ...numbered(3, () => ({ n: 0 })).slice(1)]);
  expect((await db.listCollections().toArray()).map(({ name }) => name).sort()).toEqual(['c', 'old', 'system.views']);
  expect((await tilde.run('merge.show', { plan })).state).toBe('undone');

  const user = new URL(writeBack).username;
  const files = fs
    .readdirSync(tilde.stateDir, { recursive: true, withFileTypes: true })
    .filter((each) => each.isFile());
  const stored = files.map(({ parentPath, name }) => fs.readFileSync(path.join(parentPath, name), 'latin1'));
  expect([...stored, ...tilde.logged].filter((text) => text.includes(user) || text.includes(passwordOf(user)))).toEqual(
    [],
  );
});

test("the command line's hints name --write-back", async () => {
  const { own, preview, apply } = await followed();
  await own.collection('c').deleteOne({ _id: 1 });
  const plan = await preview();
  const shown = async (name, input) => viewOf(name, await tilde.run(name, input));
  expect(await shown('merge.show', { plan })).toContain(`tilde merge apply ${plan} --write-back URI`);
  const applied = await apply(plan);
  const id = applied.operation;
  const texts = [viewOf('merge.apply', applied), await shown('merge.show', { plan }), await shown('op.show', { id })];
  for (const text of texts) expect(text).toContain(`tilde op undo ${id} --write-back URI`);
});

test('the wrong target, database or user is refused before anything is written', async () => {
  const { db, main, branch, own, writeBack, preview, apply } = await followed();
  await own.collection('c').updateOne({ _id: 0 }, { $set: { n: 1 } });
  await own.command({ collMod: 'c', validator: { n: { $gte: 0 } } });
  const [plan, before] = [await preview(), await contents(db)];
  expect(await refusal(apply(plan, { writeBack: undefined }))).toMatch(/READ_ONLY.*apply \d+ --write-back URI/);
  const other = source.root.db(uniqueName('s'));
  expect(await refusal(apply(plan, { writeBack: await uriWith(source, other, 'readWrite') }))).toMatch(
    /is not the database/,
  );
  expect(await refusal(apply(plan, { writeBack: await uriWith(source, db, 'read') }))).toMatch(
    /FORBIDDEN.*lacks.*update/,
  );
  expect(await refusal(apply(plan))).toMatch(/FORBIDDEN.*lacks collMod.*dbAdmin/);
  expect(await refusal(apply(plan, { writeBack: writeBack.replace('secret', 'wrong') }))).not.toMatch(/wrong-of/);
  expect(await refusal(apply(await preview({ into: await tilde.fork(main) })))).toMatch(/follows no source/);
  expect(await contents(db)).toEqual(before);

  const second = await tilde.project({ follow: branch });
  const { plan: far } = await tilde.run('merge.preview', { alias: await tilde.fork(second) });
  expect(await refusal(apply(far))).toMatch(/not a branch.*merge it there/);
});

test('a write to a planned field becomes a conflict, even one that comes inside the run', async () => {
  const { c, own, preview, apply } = await followed();
  await own.collection('c').updateMany({}, { $set: { n: 1 } });
  const plan = await preview();
  tilde.on('change recorded', () => c.updateOne({ _id: 2 }, { $set: { n: 7 } }));
  expect(await refusal(apply(plan, { strategy: 'theirs' }))).toMatch(/CONFLICT.*1 new conflict/);
  expect(await c.distinct('n')).toEqual([0, 7]);
  await tilde.run('merge.resolve', { plan, ours: [1] });
  await apply(plan);
  expect((await all(c)).map(({ n }) => n)).toEqual([1, 1, 7]);
});

test("the source's unique indexes and validators judge, but not a validator that the plan replaces", async () => {
  const { db, c, own, preview, apply } = await followed({
    prepare: async (db) => {
      await db.collection('c').createIndex({ u: 1 }, { unique: true, sparse: true });
      await db.command({ collMod: 'c', validator: { n: { $exists: true } } });
    },
  });
  await own.command({ collMod: 'c', validator: { m: { $exists: true } } });
  await own.collection('c').updateMany({}, { $rename: { n: 'm' } });
  await own.collection('c').updateOne({ _id: 0 }, { $set: { u: 1 } });
  const [plan, writeBack] = [await preview(), await uriWith(source, db, 'readWrite', 'dbAdmin')];
  tilde.on('change recorded', () => c.insertOne({ _id: 9, n: 0, u: 1 }));
  expect(await refusal(apply(plan, { writeBack }))).toMatch(/WRITE_REJECTED.*duplicate key/);
  await c.deleteOne({ _id: 9 });
  expect(await c.distinct('m')).toEqual([]);
  await apply(plan, { writeBack });
  expect(await contents(db)).toEqual(await contents(own));

  await own.collection('c').updateOne({ _id: 0 }, { $set: { x: 1 } });
  const next = await preview();
  tilde.on('change recorded', () => db.command({ collMod: 'c', validator: { x: { $exists: false } } }));
  expect(await refusal(apply(next))).toMatch(/WRITE_REJECTED.*validation/);
});

test('a change too large for one transaction needs --online', { timeout: 120_000 }, async () => {
  const { c, own, preview, apply } = await followed();
  await own.collection('c').insertMany(Array.from({ length: 9 }, () => ({ text: 'x'.repeat(2 ** 22) })));
  const plan = await preview();
  expect(await refusal(apply(plan))).toMatch(/CONFIRMATION_REQUIRED.*--online/);
  await apply(plan, { online: true });
  expect(await c.countDocuments()).toBe(12);
});

test.for([
  ['change written', false],
  ['change committed', false],
  ['change committed', true],
  ['online written', true],
])('a repeat after a crash at "%s" adds nothing twice (online: %s)', { timeout: 120_000 }, async ([step, online]) => {
  const { db, c, main, own, writeBack, preview, apply } = await followed({ count: 100 });
  await own.collection('c').updateMany({}, { $inc: { n: 1 } });
  await c.updateMany({}, { $inc: { n: 10 } });
  const plan = await preview({ numbers: 'add' });
  await crash(tilde, step, ['merge.apply', { plan, writeBack, online }]);
  const [last] = (await tilde.run('op.list', { limit: 1 })).operations;
  expect(last.outcome).toBe('interrupted');
  expect(JSON.stringify(await tilde.run('op.show', { id: last.id }))).toContain(`merge apply ${plan} --write-back URI`);
  expect(await refusal(tilde.run('merge.discard', { plan }))).toMatch(/IN_USE/);
  if (step === 'change written')
    expect(await refusal(apply(plan, { writeBack: await uriWith(source, db, 'readWrite') }))).toMatch(
      /may still commit/,
    );
  const { operation } = await apply(plan);
  expect(await c.distinct('n')).toEqual([11]);
  await expectFollowed(tilde, main, db);
  await tilde.run('op.undo', { id: operation, writeBack });
  expect(await c.distinct('n')).toEqual([10]);
});

test('after a detach, a run that a crash cut short goes on in main and adds nothing twice', async () => {
  const { c, main, own, writeBack, preview } = await followed({ count: 100 });
  await own.collection('c').updateMany({}, { $inc: { n: 1 } });
  const plan = await preview({ numbers: 'add' });
  await crash(tilde, 'change committed', ['merge.apply', { plan, writeBack, online: true }]);
  await tilde.run('project.detach', { name: nameOf(main) });
  await tilde.run('merge.apply', { plan });
  expect(await tilde.db(main).collection('c').distinct('n')).toEqual([1]);
  expect(await c.countDocuments({ n: 1 })).toBe(64);
});

test('a run goes on after a gap in what is followed, and adds nothing twice', async () => {
  const { c, main, own, preview, apply } = await followed({ count: 100 });
  await own.collection('c').updateMany({}, { $inc: { n: 1 } });
  const plan = await preview({ numbers: 'add' });
  tilde.on('change committed', () => tilde.run('project.set', { name: nameOf(main), rescan: true }));
  await apply(plan, { online: true });
  expect(await c.distinct('n')).toEqual([1]);
  expect((await tilde.run('merge.show', { plan })).state).toBe('applied');
});

test('a commit whose answer is lost is made once, and the merge is recorded among constant transactions', async () => {
  const { db, c, main, own, preview, apply } = await followed();
  await own.collection('c').updateMany({}, { $inc: { n: 1 } });
  const plan = await preview({ numbers: 'add' });
  const data = {
    failCommands: ['commitTransaction'],
    appName: 'tilde',
    writeConcernError: { code: 91, errmsg: 'down' },
  };
  await source.root.db('admin').command({ configureFailPoint: 'failCommand', mode: { times: 2 }, data });
  const pairs = db.collection('pairs');
  await pairs.insertMany(numbered(2, () => ({ n: 0 })));
  const applying = apply(plan);
  let ended = false;
  void applying.finally(() => (ended = true)).catch(() => {});
  for (let n = 0; n < 5000 && !ended; n++)
    await source.root.withSession((session) =>
      session.withTransaction(() => pairs.updateMany({}, { $inc: { n: 1 } }, { session })),
    );
  const { head } = await applying;
  expect(await c.distinct('n')).toEqual([1]);
  expect(await tilde.db(`${main}:${head}`).collection('pairs').distinct('n')).toHaveLength(1);
});

test('an online run stops at a conflict, says so, and goes on once that is settled', async () => {
  const { c, main, own, preview, apply } = await followed({ count: 100 });
  await own.collection('c').updateMany({}, { $set: { n: 1 } });
  const plan = await preview();
  tilde.on('online batch', () => c.updateMany({ n: 0, _id: { $gte: 0 } }, { $set: { n: 7 } }));
  expect(await refusal(apply(plan, { online: true }))).toMatch(/stopped after 64 of 100.*op undo \d+ --write-back URI/);
  await apply(plan, { strategy: 'theirs' });
  expect(await c.distinct('n')).toEqual([1]);
  expect(
    await tilde
      .db(await tilde.fork(main))
      .collection('c')
      .distinct('n'),
  ).toEqual([1]);
});

test('a masked project writes back schema only, and shows no value of the source', async () => {
  const { c, own, preview, apply } = await followed({
    prepare: (db) => db.collection('hidden').insertMany(numbered(2, () => ({ email: 'private@example.com' }))),
    mask: 'collections: { c: { fields: { _id: keep } } }',
  });
  // The mask may have turned the 0 into any digit, so only a longer number is sure to be a change.
  await own.collection('c').updateOne({ _id: 0 }, { $set: { n: 50 } });
  await own.collection('c').createIndex({ n: 1 });
  expect(await refusal(apply(await preview()))).toMatch(/UNSUPPORTED.*masked.*--schema-only/);
  await apply(await preview({ schemaOnly: true }));
  expect([await c.indexExists('n_1'), await c.distinct('n')]).toEqual([true, [0]]);

  await own.collection('hidden').createIndex({ email: 1 }, { unique: true });
  const refused = await refusal(apply(await preview({ schemaOnly: true })));
  expect(refused).toMatch(/WRITE_REJECTED.*DuplicateKey/);
  expect(refused).not.toContain('private');
  await own.collection('hidden').drop();
  expect(await refusal(apply(await preview({ collection: ['hidden'] })))).toMatch(/drop the hidden documents/);
});

// It is last, since the restored server takes this one's place.
test('a restored journal adds and subtracts nothing again that was written back after its backup', async () => {
  const { c, main, branch, own, writeBack, preview, apply } = await followed();
  const increment = (db) => db.collection('c').updateMany({}, { $inc: { n: 1 } });
  const [numbers, later] = ['add', await tilde.fork(main)];
  await increment(own);
  const { operation } = await apply(await preview({ numbers }));
  await increment(own);
  const plan = await preview({ numbers });
  const backup = await backUp(tilde);
  await apply(plan);
  await increment(tilde.db(later));
  await apply(await preview({ alias: later, numbers }));
  await tilde.run('op.undo', { id: operation, writeBack });
  const stateDir = await restored(backup);
  fs.copyFileSync(path.join(tilde.stateDir, 'secrets.key'), path.join(stateDir, 'secrets.key'));
  await tilde.stop();
  await using again = await startTilde({ stateDir });
  expect(await refusal(again.run('merge.apply', { plan, writeBack }))).toMatch(/STALE/);
  async function merge(alias, more = {}) {
    const { plan } = await again.run('merge.preview', { alias, into: main, ...more });
    return await again.run('merge.apply', { plan, writeBack, strategy: 'ours' });
  }
  for (const alias of [branch, later, await again.fork(branch)])
    expect(await refusal(merge(alias, { numbers }))).toMatch(/CONFLICT.*may have been written back/);
  expect(await refusal(again.run('op.undo', { id: operation, writeBack }))).toMatch(/CONFLICT.*subtracted again/);
  expect(await c.distinct('n')).toEqual([2]);

  await merge(branch);
  for (const alias of [branch, await again.fork(main)]) {
    await increment(again.db(alias));
    await merge(alias, { numbers });
  }
  expect(await c.distinct('n')).toEqual([4]);
});
