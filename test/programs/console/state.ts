// State is true: of plans, of positions, and of what could not be read.
import { MongoClient } from 'mongodb';
import { expect, test } from 'vitest';
import { uniqueName } from '../../support/tilde.ts';
import {
  clipboard,
  confirm,
  eventually,
  linesOf,
  open,
  press,
  projectOf,
  review,
  rows,
  state,
  tilde,
} from './browser.ts';
import { shopWithConflicts } from './shop.ts';

test('a plan tells of later writes to its source, keeps its rules, and knows when it is undone or stale', async () => {
  const { main, branch } = await shopWithConflicts(tilde, uniqueName());
  const page = await review(branch, {}, { numbers: 'add' });
  await tilde.db(branch).collection('products').insertOne({ _id: 'late' });
  await page.getByText(`${branch} has been written since the preview.`).waitFor();
  await confirm(page, 'Preview again');
  await eventually(async () => (await linesOf(page, 'Changes')).join()).toContain('"late"');
  await page.getByText('numbers add', { exact: true }).waitFor();
  expect(await page.getByText('has been written since').count()).toBe(0);

  const before = await tilde.head(main);
  await confirm(page, 'Apply merge', () => page.getByLabel('open conflict').selectOption('theirs'));
  await eventually(() => state(page)).toBe('applied');
  await page.getByRole('button', { name: 'Theirs', pressed: true }).waitFor();
  await page.show(`#/merges/${main.split('~')[0]}?plan=${page.plan}`);
  await page.getByText('Another merge into the target has been applied').waitFor();
  expect(await state(page)).toBe('stale');
  await page.goBack();
  await tilde.run('undo', { alias: main, from: before + 1 });
  await eventually(() => state(page)).toBe('undone');
});

test.each([
  ['Continue merge', 'applied'],
  ['Undo the part', 'open'],
  ['Keep the part', 'stale'],
])('a paused online merge says that a part stands, and offers %s', async (action, end) => {
  const main = await tilde.project();
  const docs = (alias) => tilde.db(alias).collection('docs');
  await docs(main).insertMany(Array.from({ length: 3000 }, (_, _id) => ({ _id, v: 'base' })));
  const branch = await tilde.fork(main);
  await docs(branch).updateMany({}, { $set: { v: 'theirs' } });
  const page = await review(branch);
  tilde.on('online batch', () => docs(main).updateOne({ _id: 2999 }, { $set: { v: 'late' } }));
  await expect(tilde.run('merge.apply', { plan: page.plan, online: true })).rejects.toMatchObject({ code: 'CONFLICT' });
  await eventually(() => state(page)).toBe('paused');
  await page.getByText(`A part of this plan stands in ${main}.`).waitFor();
  expect(await page.locator('.actions > button').allInnerTexts()).toEqual([
    'Continue merge',
    'Undo the part',
    'Keep the part',
  ]);
  await confirm(page, action, async () => {
    if (end === 'applied') await page.getByLabel('open conflict').selectOption('ours');
  });
  await eventually(() => state(page)).toBe(end);
  expect(await page.getByText('was given up after it had begun').count()).toBe(Number(end === 'stale'));
});

test('the URI of a position connects, inside a transaction and at a time with milliseconds', async () => {
  const main = await tilde.project();
  await tilde.run('write', { alias: main, collection: 'docs', put: [{ _id: 1 }, { _id: 2 }, { _id: 3 }] });
  const { entries } = await tilde.run('log', { ref: main });
  await tilde.db(main).collection('docs').insertOne({ _id: 4 });
  const page = await open(`#/timeline/${main}:${entries[1].lsn}`);
  async function copied(scope) {
    await press(scope, 'Copy URI');
    await scope.getByText('Copied').waitFor();
    await using client = new MongoClient(await clipboard(page));
    return await client.db().collection('docs').countDocuments();
  }
  await page.getByText('lies inside a transaction').waitFor();
  expect(await copied(page.locator('.heading'))).toBe(3);
  expect(await copied(rows(page, 'Timeline').nth(2))).toBe(3);
  await page.show(`#/timeline/${main}:${entries[0].time}`);
  expect(await copied(page.locator('.heading'))).toBe(3);
});

test("a document's history shows the drop that ended it", async () => {
  const main = await tilde.project();
  const docs = tilde.db(main).collection('docs');
  await docs.insertOne({ _id: 1, v: 'old' });
  await docs.drop();
  await docs.insertOne({ _id: 1, v: 'new' });
  const page = await open(`#/document/${main}?collection=docs&id=1`);
  await eventually(() => linesOf(page, 'Versions')).toEqual([
    expect.stringMatching(/^put .* v absent "new"$/),
    expect.stringMatching(/^drop .* It went with its collection\. v "old" absent$/),
    expect.stringMatching(/^put .* v absent "old"$/),
  ]);
});

test("a document's history follows swapped names, and begins anew in an empty fork", async () => {
  const main = await tilde.project();
  const db = tilde.db(main);
  for (const name of ['a', 'b']) await db.collection(name).insertOne({ _id: 1, v: `of ${name}` });
  for (const [from, to] of ['at', 'ba', 'tb']) await db.renameCollection(from, to);
  const page = await open(`#/document/${main}?collection=a&id=1`);
  await eventually(async () => (await linesOf(page, 'Versions'))[0]).toMatch(/^rename .* "of b"$/);

  const alias = `${projectOf(main)}~empty`;
  await tilde.run('branch.create', { alias, empty: true });
  await tilde.db(alias).collection('a').insertOne({ _id: 1, v: 'own' });
  await page.show(`#/document/${alias}?collection=a&id=1`);
  await eventually(async () => (await linesOf(page, 'Versions'))[0]).toMatch(/^put .* v absent "own"$/);
});

test('Health is not green while the server is away or silent, and a deleted branch is not shown', async () => {
  const branch = await tilde.fork(await tilde.project());
  const page = await open(`#/timeline/${branch}`);
  await page.getByText('forked from').waitFor();
  await tilde.run('branch.delete', { alias: branch });
  await page.getByText('NOT_FOUND').waitFor();
  expect(await page.getByText('forked from').count()).toBe(0);

  await page.show('#/health');
  await page.getByText('capture ok').waitFor();
  async function isUnknown() {
    await page.getByText('This page shows how things stood at').first().waitFor();
    expect(await page.locator('.heading .badge').allInnerTexts()).toEqual(['unknown']);
  }
  await tilde.restart(isUnknown);
  await page.getByText('capture ok').waitFor();

  await page.clock.install();
  const asked = page.waitForRequest('**/status');
  await page.route('**/status', () => {});
  await page.clock.runFor(3000);
  await asked;
  await eventually(() => page.clock.runFor(16_000).then(() => page.getByRole('alert').count())).toBeGreaterThan(0);
  await isUnknown();
});
