import { expect, test } from 'vitest';
import { ids, refusal, set, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';

const t = useTilde();
const next = async (alias) => (await t.head(alias)) + 1;
const undo = (alias, from, more = {}) => t.run('undo', { alias, from, ...more });

test('a range is taken back, apart from what was written later; a dry run only says so; and it can be undone', async () => {
  const main = await t.seeded(numbered(3));
  const from = await next(main);
  await t.docs(main).updateMany({}, { $set: { n: 'bad' } });
  await t.docs(main).deleteOne({ _id: 1 });
  await t.docs(main).insertOne({ _id: 3 });
  const to = await t.head(main);
  await set(t.docs(main), 2, { later: true });
  const [head, damaged] = [await t.head(main), await t.contents(main)];
  const reasons = [{ collection: 'docs', id: 2, reason: `It was written again at LSN ${head}.` }];
  expect(await undo(main, from, { to, dryRun: true })).toMatchObject({ reverted: 3, skipped: 1, reasons, head });
  expect(await t.contents(main)).toEqual(damaged);

  const done = await undo(main, from, { to });
  expect(done).toMatchObject({ reverted: 3, skipped: 1, reasons });
  expect(await t.read(main)).toEqual([...numbered(2), { _id: 2, n: 'bad', later: true }]);
  expect((await t.run('op.show', { id: done.operation, output: 'skipped' })).records).toHaveLength(1);
  await undo(main, head + 1);
  expect(await t.contents(main)).toEqual(damaged);
});

test('by time, by collection, and from a pin', async () => {
  const main = await t.seeded(numbered(1));
  await t.run('pin.create', { ref: main, name: 'good' });
  const times = [];
  for (const _id of [1, 2, 3]) {
    await t.docs(main).insertOne({ _id });
    times.push((await t.run('log', { ref: main, limit: 1 })).entries[0].time);
  }
  await t.docs(main, 'other').insertOne({ _id: 1 });
  expect(await undo(main, times[1], { to: times[1] })).toMatchObject({ reverted: 1 });
  expect(ids(await t.read(main))).toEqual([0, 1, 3]);
  await undo(main, 'good', { collection: 'docs' });
  expect([ids(await t.read(main)), ids(await t.read(main, 'other'))]).toEqual([[0], [1]]);
  expect(await undo(main, await next(main))).toMatchObject({ reverted: 0 });
  await refusal(undo(main, times[2], { to: times[0] }), 'INVALID_ARGUMENT', /ends before/);
  await refusal(undo(main, 1, { collection: 'typo' }), 'NOT_FOUND');
  await refusal(undo(main, 1, { actor: 'nobody' }), 'NOT_FOUND');
});

test("an agent's merged work is taken back on main, also once its branch has gone", async () => {
  const main = await t.seeded(numbered(3));
  const from = await next(main);
  const sandbox = await t.fork(main, 'sandbox', { actor: 'agent-7' });
  await t.docs(sandbox).updateMany({}, { $set: { agent: true } });
  await t.docs(sandbox).createIndex({ agent: 1 });
  await t.docs(sandbox, 'notes').insertOne({ _id: 1 });
  await set(t.docs(main), 0, { earlier: true });
  const { plan } = await t.merge(sandbox);
  await t.run('branch.delete', { alias: sandbox });
  await set(t.docs(main), 1, { later: true });
  await t.docs(main).insertOne({ _id: 3 });
  expect(await undo(main, from, { actor: 'agent-7' })).toMatchObject({ reverted: 3, skipped: 1 });
  expect(await t.read(main)).toEqual([
    { _id: 0, n: 0, earlier: true },
    { _id: 1, n: 1, agent: true, later: true },
    { _id: 2, n: 2 },
    { _id: 3 },
  ]);
  expect(Object.values(await t.contents(main))).toMatchObject([{ indexes: [{ name: '_id_' }] }]);
  expect(await t.run('merge.show', { plan })).toMatchObject({ state: 'undone' });
});

test('undoing a merge cancels it, and undoing that brings it back', async () => {
  const [main, fix] = await t.forked([{ _id: 1, n: 0 }]);
  await set(t.docs(fix), 1, { n: 1 });
  const from = await next(main);
  const { head, plan } = await t.merge(fix);
  await refusal(undo(main, head), 'POSITION_INVALID', /inside a transaction/);
  await undo(main, from);
  expect((await t.preview(fix)).summary.modified).toBe(1);
  await undo(main, head + 1);
  expect(await t.preview(fix)).toMatchObject({ conflicts: 0, summary: { modified: 0 } });
  expect(await t.run('merge.show', { plan })).toMatchObject({ state: 'applied' });
});

test('a range that cuts a transaction is refused in the words that it was given in', async () => {
  const main = await t.seeded(numbered(1));
  const first = await next(main);
  await t.run('write', { alias: main, collection: 'docs', put: [{ _id: 1 }, { _id: 2 }, { _id: 3 }] });
  const refused = (message, hint) => ({
    code: 'POSITION_INVALID',
    message: expect.stringContaining(message),
    hint: expect.stringContaining(hint),
  });
  await expect(undo(main, first + 2)).rejects.toMatchObject(refused(`--from ${first + 2} `, `--from ${first} `));
  await expect(undo(main, 1, { to: first })).rejects.toMatchObject(refused(`--to ${first} `, `--to ${first - 1} `));
  expect(await undo(main, first)).toMatchObject({ reverted: 3 });
});

test('a unique value that has been taken since is skipped, and the rest comes back', async () => {
  const main = await t.seeded(numbered(3));
  await t.docs(main).createIndex({ n: 1 }, { unique: true });
  const from = await next(main);
  await t.docs(main).deleteMany({});
  const to = await t.head(main);
  await t.docs(main).insertOne({ _id: 'new', n: 1 });
  const expected = { reverted: 2, skipped: 1, reasons: [{ id: 1, reason: expect.stringContaining('n_1') }] };
  expect(await undo(main, from, { to, dryRun: true })).toMatchObject(expected);
  expect(await undo(main, from, { to })).toMatchObject(expected);
  expect(ids(await t.read(main))).toEqual([0, 2, 'new']);
});

test('a range that reaches into reclaimed history is refused, and one that starts at the floor is not', async () => {
  const main = await t.seeded(numbered(2));
  await t.gc(main);
  const from = await next(main);
  await t.docs(main).deleteMany({});
  for (const tooEarly of [from - 1, '1h ago']) await refusal(undo(main, tooEarly), 'HISTORY_RECLAIMED', /reclaimed/);
  expect(await t.read(main)).toEqual([]);
  expect(await undo(main, from)).toMatchObject({ reverted: 2 });
});

test('an adopted database is undone as far as its adoption, and no further', async () => {
  const [main, db] = await t.adopted(numbered(2));
  await db.collection('docs').deleteOne({ _id: 0 });
  await refusal(undo(main, '1h ago'), 'POSITION_INVALID', /unknown/);
  expect(await undo(main, 0)).toMatchObject({ reverted: 1 });
  expect(await t.read(main)).toEqual(numbered(2));
});

test('a range passes over what a reset discarded, and into what a fork inherited', async () => {
  const main = await t.seeded(numbered(1));
  const from = await next(main);
  await t.docs(main).insertOne({ _id: 1 });
  const fix = await t.fork(main);
  await t.docs(fix).deleteOne({ _id: 0 });
  await t.run('reset', { alias: fix, to: String(from) });
  await t.docs(fix).insertOne({ _id: 2 });
  await t.run('release', { alias: fix });
  expect(await undo(fix, from)).toMatchObject({ reverted: 2, skipped: 0 });
  expect([ids(await t.read(fix)), ids(await t.read(main))]).toEqual([[0], [0, 1]]);
});
