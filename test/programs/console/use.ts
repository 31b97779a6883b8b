// It can be used: at any width, with what a reader would type, and with an impatient hand.
import { expect, test } from 'vitest';
import { uniqueName } from '../../support/tilde.ts';
import {
  confirm,
  eventually,
  fitsEveryWidth,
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

const LONG = 'quarterly-price-migration-for-europe';

async function ask(page, label, text) {
  await page.getByLabel(label).fill(text);
  await page.keyboard.press('Enter');
}

test('long names and ids stay whole at every width, and each branch shows its parent', async () => {
  const { main, branch } = await shopWithConflicts(tilde, uniqueName());
  const project = projectOf(main);
  const aliases = [main];
  for (let n = 1; n <= 30; n++) aliases.push(await tilde.fork(aliases[n < 14 ? n - 1 : n % 5], `${LONG}-${n}`));
  for (const n of [1, 2]) {
    const put = [{ _id: `tenant/acme-industries/region/europe/order/2026-00000${n}`, n }];
    await tilde.run('write', { alias: branch, collection: `customer_subscription_events_archive_${n}`, put });
  }
  const page = await review(branch);
  const places = {
    plan: new URL(page.url()).hash,
    branches: `#/branches/${project}`,
    timeline: `#/timeline/${branch}`,
  };
  const others = { diff: `#/diff/${branch}`, operations: `#/operations?id=${page.plan}`, health: '#/health' };
  for (const [name, address] of Object.entries({ ...places, ...others })) {
    await page.show(address);
    await page.locator('.row').first().waitFor();
    await fitsEveryWidth(page, name);
  }
  await page.show(`${places.branches}?filter=europe-13`);
  await eventually(async () => (await linesOf(page, 'Branches')).at(-1)).toMatch(`+3 ${LONG}-13 ${LONG}-12:`);
});

test('the timeline keeps still under the pointer, and takes the local time that it shows', async () => {
  const main = await tilde.project();
  const docs = tilde.db(main).collection('docs');
  await docs.insertOne({ _id: 'first' });
  const page = await open(`#/timeline/${main}`, { timezoneId: 'Asia/Kolkata' });
  const top = rows(page, 'Timeline').first();
  await top.hover();
  const [text, box, time] = [await top.innerText(), await top.boundingBox(), await top.locator('time').innerText()];
  const at = Date.parse(await top.locator('time').getAttribute('datetime'));
  await eventually(() => Date.now()).toBeGreaterThan(at + 1000);
  await docs.insertOne({ _id: 'second' });
  await page.getByText('There have been writes').waitFor();
  expect([await top.innerText(), await top.boundingBox()]).toEqual([text, box]);
  await page.mouse.move(0, 0);
  await eventually(() => top.innerText()).toContain('"second"');
  await ask(page, 'Until', time);
  await eventually(() => top.innerText()).toContain('"first"');
});

test('Compare offers pins, and takes a short name', async () => {
  const { main, branch } = await shopWithConflicts(tilde, uniqueName());
  const page = await open(`#/diff/${branch}`);
  const offered = () => page.locator('datalist option').evaluateAll((all) => all.map(({ value }) => value));
  await eventually(offered).toEqual(['main:before-sale', 'main']);
  const { lsn } = await tilde.run('locate', { ref: `${main}:before-sale` });
  const head = await tilde.head(main);
  for (const [text, from] of [
    ['main', head],
    ['before-sale', lsn],
    [`main:${head}`, head],
    [String(lsn), lsn],
  ]) {
    await ask(page, 'Compare from', text);
    await eventually(() => page.locator('.side-names').innerText()).toContain(`${main}:${from}`);
  }
});

test("a double click acts once, and an operation's changes can be read and filtered, in a list that keeps still", async () => {
  const { main, branch } = await shopWithConflicts(tilde, uniqueName());
  const page = await review(branch);
  const sent = [];
  page.on('request', (request) => request.method() === 'POST' && sent.push(request.url().split('/').at(-1)));
  const twice = (scope, name) => scope.getByRole('button', { name, exact: true }).dblclick({ delay: 60 });
  await twice(rows(page, 'Conflicts').first(), 'Theirs');
  await page.getByText('1 of 2 open').waitFor();
  await twice(page, 'Apply merge');
  await page.getByLabel('open conflict').selectOption('theirs');
  await twice(page.getByRole('dialog'), 'Apply merge');
  await page.getByRole('link', { name: /Applied by operation/ }).click();
  expect(sent).toEqual(['resolutions', 'apply']);

  await page.getByRole('link', { name: 'Read its changes' }).click();
  await eventually(() => rows(page, 'Changes').count()).toBe(4);
  await ask(page, 'Collection', 'customers');
  await eventually(() => linesOf(page, 'Changes')).toEqual([expect.stringMatching(/tier "silver" "gold"$/)]);

  await page.getByLabel('Collection').fill('products');
  await ask(page, '_id', '"kettle-1l"');
  await eventually(() => linesOf(page, 'Changes')).toEqual([expect.stringContaining('"Spring kettle"')]);

  await page.show('#/operations');
  const top = rows(page, 'Operations').first();
  await top.hover();
  await tilde.run('pin.create', { ref: main, name: 'later' });
  await page.getByText('There have been writes').waitFor();
  expect(await top.innerText()).toContain('merge.apply');
  await press(page, 'Show the latest');
  await eventually(() => top.innerText()).toContain('pin.create');

  await page.show(`#/timeline/${main}`);
  await press(page, 'Preview merge');
  await press(page.getByRole('dialog'), 'Preview merge');
  await eventually(() => page.getByRole('alert').innerText()).toMatch(
    /has no parent\. Name the branch to merge into\./,
  );
});

test('a refusal that asks for an option offers it, and names no flag', async () => {
  const db = tilde.direct.db(uniqueName('own'));
  await db.collection('docs').insertOne({ _id: 1 });
  const branch = await tilde.fork(await tilde.project({ adopt: db.databaseName }));
  await tilde
    .db(branch)
    .collection('docs')
    .insertMany(Array.from({ length: 20_000 + 1 }, () => ({})));
  const page = await review(branch);
  await confirm(page, 'Apply merge');
  expect(await page.getByRole('alert').innerText()).not.toMatch(/--\w|tilde /);
  await page.getByLabel('Nothing writes to this database').check();
  await press(page.getByRole('dialog'), 'Apply merge');
  await eventually(() => state(page)).toBe('applied');
});
