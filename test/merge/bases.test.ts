import { expect, test } from 'vitest';
import { numbered } from '../support/contents.ts';
import { ids, refusal, set, useTilde } from './branching.ts';

const t = useTilde();
const put = (alias, ...documents) => t.run('write', { alias, collection: 'docs', put: documents });
const rowsOf = (table, alias) =>
  t.parts.journal.all(
    `SELECT x.* FROM ${table} x JOIN branches b ON b.id = x.${table === 'branches' ? 'id' : 'branch'}
     JOIN projects p ON p.id = b.project WHERE p.name = ?`,
    alias.split('~')[0],
  );

test('a number goes back and forth without a conflict, as the base advances, also through GC', async () => {
  const [main, a] = await t.forked([{ _id: 1, n: 0 }]);
  const b = await t.fork(main);
  const route = [a, main, b, a, b, main, a];
  for (const [n, source] of route.slice(0, -1).entries()) {
    await t.docs(source).updateOne({ _id: 1 }, { $inc: { n: 1 } });
    if (n % 2) await t.gc(main);
    await t.merge(source, route[n + 1]);
  }
  expect(await t.read(a)).toEqual([{ _id: 1, n: 6 }]);
  await refusal(t.preview(a, a), 'INVALID_ARGUMENT');
});

test('where the two bases disagree, the field is a conflict, and elsewhere it is not', async () => {
  const [main, fix] = await t.forked([{ _id: 1, text: 'base', n: 0 }]);
  await set(t.docs(main), 1, { text: 'main', n: 1 });
  await set(t.docs(fix), 1, { text: 'fix' });
  for (const plan of [await t.preview(fix), await t.preview(main, fix)]) await t.apply(plan, { strategy: 'ours' });
  await set(t.docs(fix), 1, { n: 2 });
  const plan = await t.preview(fix);
  expect(plan.items).toMatchObject([
    { path: ['text'], base: { $ambiguous: expect.any(String) }, ours: 'main', theirs: 'fix' },
  ]);
  await t.apply(plan, { strategy: 'theirs' });
  expect(await t.read(main)).toEqual([{ _id: 1, text: 'fix', n: 2 }]);
});

test('a reset past a merge cancels it', async () => {
  const [main, fix] = await t.forked(numbered(1));
  await put(fix, { _id: 1 });
  const start = await t.head(main);
  const { plan } = await t.merge(fix);
  await t.run('reset', { alias: main, to: String(start) });
  expect(await t.run('merge.show', { plan })).toMatchObject({ state: 'undone' });
  expect(await t.merge(fix)).toMatchObject({ summary: { added: 1 } });
});

test('a plan outlives a source with a TTL, and needs no live target; then nothing of the source stays', async () => {
  const main = await t.seeded(numbered(1));
  const fix = await t.fork(main, 'fix', { ttl: '1h' });
  const target = await t.fork(main);
  await put(fix, { _id: 1 });
  const plan = await t.preview(fix, target);
  expect(await t.run('status', { alias: target })).toMatchObject({ database: null });
  await t.run('branch.delete', { alias: fix });
  await t.gc(main);
  await t.apply(plan);
  expect(ids(await t.read(target))).toEqual([0, 1]);
  await t.gc(main);
  expect(rowsOf('branches', main)).toHaveLength(2);
  expect(await t.merge(target)).toMatchObject({ summary: { added: 1 } });
});

test('a deleted branch stays readable for as long as it is a merge base, also through another deleted one', async () => {
  const [main, shared] = await t.forked([{ _id: 1, n: 0 }]);
  const [between, other] = [await t.fork(main), await t.fork(main)];
  await put(shared, { _id: 1, n: 1 });
  await t.merge(shared, between);
  await t.merge(between, main);
  await t.merge(shared, other);
  for (const alias of [between, shared]) await t.run('branch.delete', { alias });
  await put(other, { _id: 1, n: 2 });
  await t.gc(main);
  await t.merge(other);
  expect(await t.read(main)).toEqual([{ _id: 1, n: 2 }]);
  await t.run('branch.delete', { alias: other });
  await t.gc(main);
  expect([rowsOf('branches', main).length, rowsOf('snapshots', main).length]).toEqual([1, 1]);
});

test('a branch that is reset to its fork point after GC finds the base that it had there', async () => {
  const [main, fix] = await t.forked([{ _id: 1, n: 0 }]);
  await put(fix, { _id: 1, n: 1 });
  const { head } = await t.merge(fix);
  const child = await t.fork(main);
  await put(fix, { _id: 1, n: 2 });
  for (const target of [main, child]) await t.merge(fix, target);
  await put(fix, { _id: 1, n: 3 });
  await t.gc(main);
  await t.run('reset', { alias: child, to: String(head) });
  await t.merge(fix, child);
  expect(await t.read(child)).toEqual([{ _id: 1, n: 3 }]);
});

test('a pinned merge can be undone after GC, and the base before it is still there', async () => {
  const [main, fix] = await t.forked([{ _id: 1, n: 0 }]);
  await put(fix, { _id: 1, n: 1 });
  await t.merge(fix);
  await put(fix, { _id: 1, n: 2 });
  const { operation } = await t.merge(fix);
  await t.run('op.pin', { id: operation });
  await t.gc(main);
  await t.run('op.undo', { id: operation });
  expect(await t.merge(fix)).toMatchObject({ summary: { modified: 1 } });
});
