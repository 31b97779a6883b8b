// Who wrote what, and taking it back: commands, blame, undo, revert, refresh and erasure.
import { MongoClient } from 'mongodb';
import { expect, test } from 'vitest';
import { confirm, eventually, fill, fitsEveryWidth, linesOf, open, press, projectOf, rows, tilde } from './browser.ts';

const orders = (alias) => tilde.db(alias).collection('orders');
const all = (alias) => orders(alias).find().sort({ _id: 1 }).toArray();
const tab = (page, name) => page.getByRole('navigation', { name: 'Branch' }).getByRole('link', { name }).click();

/** The app `cleanup` has closed every order, and one of them has been visited since. */
async function damaged() {
  const main = await tilde.project();
  await orders(main).insertMany([1, 2].map((_id) => ({ _id, status: 'open', visits: 0 })));
  await using cleanup = new MongoClient(tilde.uri, { appName: 'cleanup' });
  await cleanup
    .db(main)
    .collection('orders')
    .updateMany({}, { $set: { status: 'closed' } });
  await orders(main).updateOne({ _id: 1 }, { $inc: { visits: 1 } });
  return main;
}

test('a command is one click from its dry run, and only what was tried can be undone', async () => {
  const main = await damaged();
  const page = await open(`#/commands/${main}`);
  const row = rows(page, 'Commands').filter({ hasText: 'cleanup' });
  await eventually(() => row.innerText()).toMatch(/update #\d+\s+orders.*\s+cleanup\s+2/);
  await fitsEveryWidth(page, 'commands');
  const dialog = page.getByRole('dialog');
  // A dry run that takes long can be left.
  await page.route('**/undo', () => {});
  await press(row, 'Undo…');
  await dialog.getByText('Working…').waitFor();
  await Promise.all([
    page.waitForEvent('requestfailed', (request) => request.url().endsWith('/undo')),
    press(dialog, 'Cancel'),
  ]);
  await page.unrouteAll();
  await press(row, 'Undo…');
  await dialog.getByText('It would take back 1 document and skip 1').waitFor();
  await fitsEveryWidth(page, 'undo');
  await dialog.getByLabel('By field').check();
  await eventually(() => dialog.getByRole('button', { name: 'Undo', exact: true }).isDisabled()).toBe(true);
  await press(dialog, 'Dry run');
  await dialog.getByText('It would take back 2 documents and skip 0').waitFor();
  expect((await all(main)).map(({ status }) => status)).toEqual(['closed', 'closed']);
  await dialog.getByRole('button', { name: 'Undo', exact: true }).dblclick();
  await dialog.getByText('It took back 2 documents').waitFor();
  expect(await all(main)).toEqual([1, 2].map((_id) => ({ _id, status: 'open', visits: 2 - _id })));
  const { operations } = await tilde.run('op.list');
  expect(operations.filter(({ name, input }) => name === 'undo' && input.alias === main && !input.dryRun)).toHaveLength(
    1,
  );
});

test("blame leads to an author's timeline, whose undo keeps to the range of its dry run", async () => {
  const main = await damaged();
  const page = await open(`#/document/${main}?collection=orders&id=1`);
  await rows(page, 'Versions').first().waitFor();
  await fitsEveryWidth(page, 'document');
  await tab(page, 'Blame');
  await eventually(() => linesOf(page, 'Blame')).toContainEqual(
    expect.stringMatching(/^status "closed" cleanup update/),
  );
  await fitsEveryWidth(page, 'blame');
  await page.getByRole('link', { name: 'cleanup' }).click();
  await eventually(() => linesOf(page, 'Timeline')).toEqual(Array(2).fill(expect.stringContaining('cleanup')));

  await press(page, 'Undo writes…');
  const dialog = page.getByRole('dialog');
  await fill(dialog, { From: '1h ago' });
  await press(dialog, 'Dry run');
  await dialog.getByText('It would take back 1 document').waitFor();
  await using cleanup = new MongoClient(tilde.uri, { appName: 'cleanup' });
  await cleanup.db(main).collection('orders').insertOne({ _id: 3, status: 'unseen' });
  await press(dialog, 'Undo');
  await dialog.getByText('It took back 1 document').waitFor();
  expect((await all(main)).map(({ status }) => status)).toEqual(['closed', 'open', 'unseen']);
});

test('a version is brought back, a branch refreshed, and a document erased', async () => {
  const main = await damaged();
  const branch = await tilde.fork(main);
  const page = await open(`#/document/${branch}?collection=orders&id=1`);
  const dialog = page.getByRole('dialog');
  async function rehearsed(would, label, did) {
    await dialog.getByText(would).waitFor();
    await fitsEveryWidth(page, label);
    await press(dialog, label);
    await dialog.getByText(did).waitFor();
    await press(dialog, 'Close');
  }
  await press(rows(page, 'Versions').nth(2), 'Revert to this…');
  await rehearsed('It would revert orders', 'Revert', 'It reverted orders');
  expect((await all(branch)).map(({ status }) => status)).toEqual(['open', 'closed']);
  await press(page, 'Refresh…');
  await rehearsed('It would refresh', 'Refresh', 'It refreshed');
  expect(await all(branch)).toEqual(await all(main));

  // A position's head never moves, so only the erasure itself can tell this page to forget.
  await page.show(`#/document/${main}:${await tilde.head(main)}?collection=orders&id=2`);
  await page.getByText('read-only').waitFor();
  await page.getByText('"closed"').waitFor();
  await press(page, 'Erase…');
  await rehearsed('2 versions of 1 document in orders', 'Erase for good', 'This has been erased');
  await eventually(() => page.getByText('"closed"').count()).toBe(0);
  expect(await all(main)).toHaveLength(1);
});

test('erased values leave a hidden tab, an open dry run, and a tab whose place in the feed is refused', async () => {
  const main = await damaged();
  await orders(main).insertMany([3, 4].map((_id) => ({ _id, status: `secret ${_id}` })));
  const position = `${main}:${await tilde.head(main)}`;
  const page = await open(`#/query/${position}?collection=orders`);
  const setHidden = (value) =>
    page.evaluate(`Object.defineProperty(document, 'hidden', { value: ${value}, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'))`);
  async function erasedWhileHidden(id, text) {
    await page.getByText(text).first().waitFor();
    await Promise.all([page.waitForEvent('requestfailed', (each) => each.url().includes('/events')), setHidden(true)]);
    await tilde.run('erase', { project: projectOf(main), collection: 'orders', id: [id], yes: true });
    await setHidden(false);
    await eventually(() => page.getByText(text).count()).toBe(0);
  }
  await erasedWhileHidden(3, 'secret 3');
  await page.route('**/events?after=*', (route) => route.fulfill({ status: 410, body: '{}' }), { times: 1 });
  await erasedWhileHidden(4, 'secret 4');
  await eventually(() => rows(page, 'Results').count()).toBe(2);

  await page.show(`#/commands/${main}?app=cleanup`);
  await eventually(() => rows(page, 'Commands').count()).toBe(1);
  await rows(page, 'Commands').press('u');
  await erasedWhileHidden(2, '"closed"');
  await page.getByText('Documents have been erased since').waitFor();
});

test("an undo starts from the timeline's Until, and a position's collection is brought back", async () => {
  const main = await damaged();
  const [before, lsn] = [await all(main), await tilde.head(main)];
  await orders(main).deleteMany({});
  const page = await open(`#/timeline/${main}?until=${encodeURIComponent('1h ago')}`);
  const dialog = page.getByRole('dialog');
  await press(page, 'Undo writes…');
  expect(await dialog.getByLabel('To', { exact: true }).inputValue()).toBe('1h ago');
  await press(dialog, 'Dry run');
  await eventually(() => dialog.getByRole('alert').innerText()).toMatch(/needs “from”\. Give an LSN, .* “from” 1h\./);
  await press(dialog, 'Cancel');

  await page.show(`#/timeline/${main}:${lsn}`);
  await press(page, 'Revert to here…');
  await fill(dialog, { Collection: 'orders' });
  await press(dialog, 'Dry run');
  await press(dialog, 'Revert');
  await dialog.getByRole('link', { name: 'See operation' }).click();
  expect(await all(main)).toEqual(before);
  await confirm(page, 'Undo operation');
  await page.getByText('Undone by operation').waitFor();
  expect(await all(main)).toEqual([]);
});
