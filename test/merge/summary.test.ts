// A plan's summary is true at every step of its life.
import * as fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { numbered } from '../support/contents.ts';
import { refusal, set, useTilde } from './branching.ts';

const t = useTilde();
const show = ({ plan }) => t.run('merge.show', { plan });

/** The summary and each collection's counts must be those of the changes that the plan lists. */
async function expectTrue(plan) {
  const { changes } = await t.run('merge.changes', { plan: plan.plan, limit: 10_000 });
  const count = (some) =>
    Object.fromEntries(
      ['added', 'modified', 'removed'].map((kind) => [kind, some.filter(({ change }) => change === kind).length]),
    );
  const { summary, collections } = await show(plan);
  expect(summary).toMatchObject(count(changes));
  for (const each of collections) expect(each).toMatchObject(count(changes.filter((c) => c.collection === each.name)));
}

/** Makes the journal refuse one kind of statement, until the result is called. */
function failing(pattern, when = () => true) {
  const { journal } = t.parts;
  const spies = ['get', 'run'].map((method) => {
    const real = journal[method].bind(journal);
    return vi.spyOn(journal, method).mockImplementation((sql, ...parameters) => {
      if (pattern.test(sql) && when()) throw new Error('The journal failed.');
      return real(sql, ...parameters);
    });
  });
  const restore = () => spies.forEach((spy) => spy.mockRestore());
  onTestFinished(restore);
  return restore;
}

test('the summary follows each resolution, of every kind of conflict and in any order', async () => {
  const [main, fix] = await t.forked(async (db) => {
    await db.collection('docs').insertMany(numbered(6, () => ({ a: 'base', b: 'base' })));
    await db.collection('mail').insertOne({ _id: 0, to: 'a' });
    await db.collection('gone').insertMany(numbered(3));
  });
  for (const side of [main, fix]) await t.docs(side).updateMany({ _id: { $lt: 2 } }, { $set: { a: side, b: side } });
  await t.docs(main).deleteOne({ _id: 2 });
  await t.docs(fix).deleteOne({ _id: 3 });
  await set(t.docs(main), 3, { a: 'ours' });
  for (const id of [2, 4]) await set(t.docs(fix), id, { a: 'theirs' });
  await t.docs(fix, 'mail').createIndex({ to: 1 }, { unique: true });
  await t.docs(fix, 'mail').insertOne({ _id: 3, to: 'b' });
  await t.docs(main, 'mail').insertMany([
    { _id: 1, to: 'a' },
    { _id: 2, to: 'b' },
  ]);
  await t.docs(main, 'gone').insertOne({ _id: 'ours' });
  await t.docs(fix, 'gone').drop();
  const plan = await t.preview(fix);
  expect(plan.items.map(({ kind }) => kind).join()).toBe(
    'drop-modify,field,field,field,field,edit-delete,edit-delete,unique,unique',
  );

  expect(await t.resolve(plan, { theirs: [1] })).toMatchObject({ summary: { removed: 4, collections: 2 } });
  expect((await show(plan)).collections).toContainEqual(expect.objectContaining({ name: 'gone', change: 'dropped' }));
  const answer = fc.tuple(fc.integer({ min: 1, max: plan.conflicts }), fc.constantFrom('ours', 'theirs', 'remove'));
  const answers = fc.uniqueArray(answer, { minLength: 1, maxLength: 4, selector: ([conflict]) => conflict });
  const follows = fc.asyncProperty(answers, async (round) => {
    const choices = { ours: [], theirs: [], remove: [] };
    for (const [conflict, choice] of round)
      choices[conflict === 1 && choice === 'remove' ? 'ours' : choice].push(conflict);
    await t.resolve(plan, choices);
    await expectTrue(plan);
  });
  await fc.assert(follows, { seed: 7, numRuns: 40 });
});

test('a resolution reads only the parts of the plan that hold its documents', async () => {
  const [main, fix] = await t.forked(numbered(3000, () => ({ pad: 'x'.repeat(1000) })));
  await t.docs(fix).updateMany({}, { $set: { side: 'theirs' } });
  await t.docs(main).updateMany({ _id: { $in: [0, 1, 1500, 2999] } }, { $set: { side: 'ours' } });
  const plan = await t.preview(fix);
  expect(await t.resolve(plan, { theirs: [4, 1, 2] })).toMatchObject({ summary: { modified: 2999 } });
  const reads = vi.spyOn(t.parts.history.store, 'get');
  onTestFinished(() => reads.mockRestore());
  expect(await t.resolve(plan, { theirs: [3] })).toMatchObject({ unresolved: 0, summary: { modified: 3000 } });
  expect(new Set(reads.mock.calls.map(([hash]) => hash)).size).toBe(1);
});

async function clashingSincePreview() {
  const [main, fix] = await t.forked((db) => db.collection('docs').createIndex({ n: 1 }, { unique: true }));
  await t.docs(fix).insertMany(numbered(2));
  const plan = await t.preview(fix);
  await t.docs(main).insertOne({ _id: 'late', n: 1 });
  return plan;
}

test('a conflict that a refused apply finds leaves the summary', async () => {
  const plan = await clashingSincePreview();
  await refusal(t.apply(plan), 'CONFLICT', /refuse 1 /);
  expect(await show(plan)).toMatchObject({ conflicts: 1, summary: { added: 1 } });
});

test('such a conflict is open even if the journal failed before it was counted', async () => {
  const plan = await clashingSincePreview();
  const restore = failing(/^UPDATE plans SET conflicts/);
  await refusal(t.apply(plan), 'INTERNAL');
  restore();
  await refusal(t.apply(plan), 'CONFLICT', /1 open conflict/);
  await expectTrue(plan);
});

test("a strategy's summary takes effect with the merge, and needs no write after it", async () => {
  const [main, fix] = await t.forked(numbered(1));
  for (const side of [main, fix]) await set(t.docs(side), 0, { side });
  const plan = await t.preview(fix);
  t.on('change recorded', () => Promise.reject(new Error('Not now.')));
  await refusal(t.apply(plan, { strategy: 'theirs' }), 'INTERNAL');
  expect(await show(plan)).toMatchObject({ state: 'open', summary: { modified: 0 } });

  let committed = false;
  t.on('change committed', () => void (committed = true));
  failing(/^UPDATE plans SET (?!state)/, () => committed);
  expect(await t.apply(plan, { strategy: 'theirs' })).toMatchObject({ state: 'applied', summary: { modified: 1 } });
});
