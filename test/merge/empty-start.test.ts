import path from 'node:path';
import Database from 'better-sqlite3';
import { expect, test, vi } from 'vitest';
import { migrations } from '../../src/history/journal/schema.ts';
import { numbered } from '../support/contents.ts';
import { ids, set, useTilde } from './branching.ts';

const t = useTilde();
const emptyFork = (from) => t.fork(from, undefined, { empty: true });
const idsIn = async (alias, name = 'docs') => ids(await t.read(alias, name));
const summaryOf = async (ref, to = undefined) => (await t.run('diff', { ref, to })).summary;
const NOTHING = { added: 0, modified: 0, removed: 0, collections: 0 };

test('it brings its indexes and documents and removes nothing, again and after an undo', async () => {
  const main = await t.seeded(numbered(3));
  const blank = await emptyFork(main);
  await t.docs(blank).createIndex({ n: 1 });
  await t.docs(blank).insertMany([{ _id: 7 }, { _id: 8 }]);
  const summary = { ...NOTHING, added: 2, collections: 1 };
  expect(await summaryOf(blank)).toEqual(summary);
  const first = await t.run('diff', { ref: blank, limit: 1 });
  expect((await t.run('diff', { ref: blank, cursor: first.next })).changes).toMatchObject([{ id: 8 }]);
  expect(await summaryOf(main, blank)).toEqual({ ...summary, removed: 3 });

  await t.gc(main);
  const merged = await t.merge(blank);
  expect(merged.summary).toEqual(summary);
  await t.run('op.undo', { id: merged.operation });
  expect(await idsIn(main)).toEqual([0, 1, 2]);
  await t.merge(blank);
  expect(await t.docs(main).indexExists('n_1')).toBe(true);
  await t.docs(blank).deleteOne({ _id: 7 });
  await t.merge(blank);
  expect(await idsIn(main)).toEqual([0, 1, 2, 8]);
});

test('an _id that the target has too is one that both sides added', async () => {
  const main = await t.seeded([{ _id: 1, name: 'ours', kept: true }]);
  const blank = await emptyFork(main);
  await t.docs(blank).insertOne({ _id: 1, name: 'theirs', more: true });
  const plan = await t.preview(blank);
  expect(plan.items).toMatchObject([{ kind: 'field', path: ['name'], ours: 'ours', theirs: 'theirs' }]);
  await t.apply(plan, { strategy: 'theirs' });
  expect(await t.read(main)).toEqual([{ _id: 1, name: 'theirs', kept: true, more: true }]);
});

test('it takes in only what its parent has changed, in any order of merges', async () => {
  const main = await t.seeded(numbered(5));
  const blank = await emptyFork(main);
  await t.docs(blank).insertOne({ _id: 7 });
  await t.merge(blank);
  await set(t.docs(main), 0, { n: 10 });
  await t.docs(main).deleteOne({ _id: 1 });
  await t.docs(main).insertOne({ _id: 8 });
  await t.merge(main, blank);
  expect(await t.read(blank)).toEqual([{ _id: 0, n: 10 }, { _id: 7 }, { _id: 8 }]);
  expect(await summaryOf(blank)).toEqual(NOTHING);

  await t.docs(blank).deleteOne({ _id: 8 });
  await set(t.docs(main), 2, { n: 12 });
  // Each takes what the other had.
  const plans = [await t.preview(blank), await t.preview(main, blank)];
  for (const plan of plans) await t.apply(plan);
  await set(t.docs(blank), 2, { seen: true });
  expect((await t.merge(blank)).summary).toEqual({ ...NOTHING, modified: 1 });
  expect(await idsIn(main)).toEqual([0, 2, 3, 4, 7]);
});

test('its indexes and validators are tried on the documents that it never saw', async () => {
  const main = await t.seeded([{ _id: 1, n: 1, at: 'nowhere' }, { _id: 2 }]);
  const blank = await emptyFork(main);
  await t.docs(blank).createIndex({ at: '2dsphere' });
  await t.db(blank).command({ collMod: 'docs', validator: { n: { $exists: true } } });
  expect((await t.preview(blank)).items).toMatchObject([
    { kind: 'validator', id: 2 },
    { kind: 'index', id: 1 },
  ]);
});

test('a rename keeps the documents, and a drop is a conflict', async () => {
  const main = await t.seeded(async (db) => {
    for (const name of ['a', 'b', 'c']) await db.collection(name).insertOne({ _id: 1 });
  });
  const blank = await emptyFork(main);
  await t.db(blank).renameCollection('a', 'a2');
  await t.db(blank).dropCollection('b');
  await t.db(main).renameCollection('c', 'c2');
  await t.docs(blank, 'c').insertOne({ _id: 2 });
  const plan = await t.preview(blank);
  expect(plan.items).toMatchObject([{ kind: 'drop-modify', collection: 'b' }]);
  await t.apply(plan, { strategy: 'ours' });
  expect(await Promise.all(['a2', 'b', 'c2'].map((name) => idsIn(main, name)))).toEqual([[1], [1], [1, 2]]);
});

test('its children remove nothing either, and a reset to its fork point makes it an ordinary fork', async () => {
  const main = await t.seeded(numbered(2));
  const blank = await emptyFork(main);
  await t.docs(blank).insertOne({ _id: 5 });
  const [child, blankChild] = [await t.fork(blank), await emptyFork(blank)];
  await t.docs(child).insertOne({ _id: 6 });
  await t.docs(blankChild).insertOne({ _id: 7 });
  await t.merge(blankChild, main);
  expect(await idsIn(main)).toEqual([0, 1, 5, 7]);
  await t.merge(child, main);
  expect(await idsIn(main)).toEqual([0, 1, 5, 6, 7]);

  const other = await emptyFork(main);
  await t.run('reset', { alias: other, to: String(await t.head(main)) });
  await t.docs(other).deleteOne({ _id: 0 });
  expect((await t.merge(other)).summary).toEqual({ ...NOTHING, removed: 1 });
});

test('an older sibling gets what lay between their fork points, and can be merged after it is deleted', async () => {
  const [main, older] = await t.forked(numbered(3));
  await t.docs(main).insertOne({ _id: 3 });
  await t.docs(main, 'later').insertOne({ _id: 1 });
  const blank = await emptyFork(main);
  await t.docs(blank).insertOne({ _id: 7 });
  for (const target of [older, main]) await t.merge(blank, target);
  expect([await idsIn(older), await idsIn(older, 'later')]).toEqual([[0, 1, 2, 3, 7], [1]]);

  await t.run('branch.delete', { alias: blank });
  await t.docs(older).deleteOne({ _id: 0 });
  await t.docs(main).deleteOne({ _id: 1 });
  await t.gc(main);
  await t.merge(older);
  expect(await idsIn(main)).toEqual([2, 3, 7]);
});

test('the migration tells which forks of format 1 began empty, even after GC', async () => {
  const forks = [];
  for (const collected of [false, true]) {
    const [main, plain] = await t.forked(numbered(2));
    const blank = await emptyFork(main);
    await t.run('write', { alias: plain, collection: 'fresh', put: [{ _id: 1 }] });
    await t.docs(plain).deleteOne({ _id: 0 });
    await t.docs(blank).insertOne({ _id: 7 });
    for (const alias of [plain, blank]) await t.head(alias);
    if (collected) await t.gc(main);
    forks.push([plain, blank]);
  }
  await t.restart(async () => {
    const db = new Database(path.join(t.stateDir, 'journal.db'));
    db.exec('ALTER TABLE branches DROP COLUMN emptied');
    const own = migrations[1].split(';').filter((statement) => /(COLUMN|SET) emptied/.test(statement));
    db.exec(own.join(';'));
    db.close();
  });
  for (const [plain, blank] of forks) {
    expect(await summaryOf(plain)).toEqual({ added: 1, modified: 0, removed: 1, collections: 1 });
    expect(await summaryOf(blank)).toEqual({ ...NOTHING, added: 1 });
  }
});

test('its diff opens no more positions for many collections than for few', async () => {
  const opened = [];
  for (const count of [2, 8]) {
    const main = await t.seeded((db) =>
      Promise.all(numbered(count).map(({ n }) => db.collection(`c${n}`).insertOne({}))),
    );
    const empty = await t.fork(main, 'empty', { empty: true });
    await t.run('write', { alias: empty, collection: 'c1', put: [{ _id: 1 }] });
    using readers = vi.spyOn(t.parts.history.readers, 'enter');
    expect((await t.run('diff', { ref: empty })).summary).toMatchObject({ added: 1, removed: 0 });
    opened.push(readers.mock.calls.length);
  }
  expect(opened[1]).toBe(opened[0]);
});
