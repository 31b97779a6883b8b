// A failure or a race around one copy costs no other branch anything, and leaves nothing behind.
import { expect, test, vi } from 'vitest';
import { copiesOf, liveCopy, transition } from '../../src/copies/copy.ts';
import { releaseIdle } from '../../src/copies/idle.ts';
import { branchOf } from '../../src/features/branches/locate.ts';
import { COUNT, changeAll, seedLarge } from '../changes/large.ts';
import { all, numbered } from '../support/contents.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';

const databaseOf = async (tilde, alias) => (await tilde.run('status', { alias })).database;
const releaseAll = ({ parts }) => releaseIdle({ ...parts, settings: { ...parts.settings, idleMs: 0 } });

test('a copy that cannot be released does not keep the others', async () => {
  await using tilde = await startTilde({ maxCopies: 3 });
  const main = await tilde.project();
  const [stuck, second, third] = [await tilde.fork(main), await tilde.fork(main), await tilde.fork(main)];
  for (const alias of [stuck, second]) await tilde.run('checkout', { alias });
  const failNextRelease = () => tilde.on('detaching', () => Promise.reject(new Error('stuck')));
  failNextRelease();
  await tilde.run('checkout', { alias: third });
  expect(await databaseOf(tilde, second)).toBeNull();

  failNextRelease();
  await expect(releaseAll(tilde)).rejects.toThrow('stuck');
  expect((await tilde.run('status')).live).toHaveLength(2);
});

test('a past copy that comes into use while others are released keeps its cursor', async () => {
  await using tilde = await startTilde();
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertMany(numbered(5));
  await tilde.run('checkout', { alias: await tilde.fork(main) });
  const past = tilde.db(`${main}:${await tilde.head(main)}`).collection('c');
  await past.findOne();
  const cursor = past.find().batchSize(2);
  tilde.on('detaching', () => cursor.next());
  await releaseAll(tilde);
  expect(await cursor.toArray()).toHaveLength(4);
});

test('a reset moves a copy that a failure has left settling', async () => {
  await using tilde = await startTilde();
  const alias = await tilde.project();
  const c = tilde.db(alias).collection('c');
  await c.insertOne({ _id: 1 });
  const to = String(await tilde.head(alias));
  await c.insertOne({ _id: 2 });
  const { journal, capture } = tilde.parts;
  const { id } = branchOf(tilde.parts, alias);
  await capture.at(() => transition(journal, liveCopy(journal, id)!, 'settling'));
  await tilde.run('reset', { alias, to });
  expect(await all(c)).toEqual([{ _id: 1 }]);
});

test('a spare moves to a document that MongoDB refuses as a replacement', async () => {
  await using tilde = await startTilde();
  const main = await tilde.project();
  const c = tilde.db(main).collection('c');
  await c.insertOne({ _id: 1, $price: 1 });
  const fork = await tilde.fork(main);
  const { database } = await tilde.run('checkout', { alias: fork });
  await tilde.run('release', { alias: fork });
  await c.deleteOne({ _id: 1 });
  await c.insertOne({ _id: 1, $price: 2 });
  const next = await tilde.fork(main);
  expect(await all(tilde.db(next).collection('c'))).toEqual([{ _id: 1, $price: 2 }]);
  expect(await databaseOf(tilde, next)).toBe(database);
});

test("a project's deletion also takes the copy that was being built for it", async () => {
  await using tilde = await startTilde();
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertMany(numbered(5));
  const past = tilde.db(`${main}:${await tilde.head(main)}`).collection('c');
  const { journal } = tilde.parts;
  const { project } = branchOf(tilde.parts, main);
  let deleting = Promise.resolve();
  tilde.on('moved', async () => {
    deleting = tilde.run('project.delete', { name: main.split('~')[0], yes: true });
    await vi.waitFor(() => expect(copiesOf(journal, project)).toHaveLength(1), 30_000);
  });
  await expect(past.findOne()).rejects.toThrow(/There is no/);
  await deleting;
  expect(copiesOf(journal, project)).toEqual([]);
});

test('a refused reset leaves no backup, so the same command can be given again', async () => {
  await using tilde = await startTilde();
  const db = tilde.direct.db(uniqueName('legacy'));
  await seedLarge(db);
  const alias = await tilde.project({ adopt: db.databaseName });
  const input = { alias, to: String(await tilde.head(alias)), backup: 'saved' };
  await changeAll(db.collection('docs'));
  await expect(tilde.run('reset', input)).rejects.toMatchObject({ code: 'CONFIRMATION_REQUIRED' });
  const { backup } = await tilde.run('reset', { ...input, writersStopped: true });
  expect(await tilde.db(backup).collection('docs').countDocuments({ merged: true })).toBe(COUNT);
});
