// Masks, and a source with logins from the first copy to detaching.
import { expect, test } from 'vitest';
import { loginUri, passwordOf, startSecured } from '../../support/secured.ts';
import { uniqueName } from '../../support/tilde.ts';
import { confirm, eventually, fill, fitsEveryWidth, open, press, review, state, tilde } from './browser.ts';

test('a mask is suggested, checked and followed with, and a source is copied once', async () => {
  const main = await tilde.project();
  await tilde.db(main).collection('customers').insertOne({ email: 'ada@lovelace.org', country: 'UK' });
  const page = await open('#/masks');
  await fill(page, { Source: main });
  await press(page, 'Suggest a mask');
  await eventually(() => page.getByLabel('Mask', { exact: true }).inputValue()).toMatch(/email: email/);
  await press(page, 'Check the mask');
  await page.getByText('No problem was found.').waitFor();
  await fitsEveryWidth(page, 'masks');

  await fill(page, { Mask: 'collections:\n  customers:\n    fields: { email: emial }' });
  await page.getByText('Not checked yet').waitFor();
  expect(await page.getByRole('button', { name: 'Follow with this mask' }).count()).toBe(0);
  await press(page, 'Check the mask');
  await page.getByText(/line 3/i).waitFor();
  await fill(page, { Mask: 'collections:\n  customers:\n    fields: { email: email, country: keep }' });
  await press(page, 'Check the mask');
  const name = uniqueName();
  await confirm(page, 'Follow with this mask', () => fill(page, { 'Project name': name }));
  await page.getByText('has its first copy').waitFor();
  const copied = await tilde.db(`${name}~main`).collection('customers').findOne();
  expect(copied).toMatchObject({ country: 'UK', email: expect.not.stringContaining('lovelace') });

  await page.show('#/sources');
  await confirm(page, 'Follow a source', async () => {
    await fill(page, { 'Project name': `${name}-once`, Source: main });
    await page.getByLabel('Copy it once').check();
  });
  await page.getByText('has its first copy').waitFor();
  const once = tilde.db(`${name}-once~main`).collection('customers');
  expect((await once.deleteMany({ email: 'ada@lovelace.org' })).deletedCount).toBe(1);
});

test('a source is followed, written back to, given new credentials, lost and detached', async () => {
  await using source = await startSecured();
  const db = source.root.db(uniqueName('s'));
  await db.collection('docs').insertOne({ _id: 1, v: 'old' });
  const users = [];
  async function uriWith(role) {
    const user = uniqueName('u');
    users.push(user);
    await source.addUser(user, [{ role, db: db.databaseName }]);
    return `${loginUri(source.anonymousUri, user, db.databaseName)}&authSource=admin`;
  }
  const showsNoPassword = async (page) =>
    eventually(async () => {
      const html = page.url() + (await page.content());
      return users.filter((user) => html.includes(passwordOf(user)));
    }).toEqual([]);

  const name = uniqueName();
  const page = await open('#/sources');
  const card = page.getByRole('article', { name });
  await confirm(page, 'Follow a source', async () =>
    fill(page, { 'Project name': name, Source: await uriWith('read') }),
  );
  await card.getByText(/following, .* behind/).waitFor();
  await press(card, 'Replace credentials');
  await fill(page, { 'New URI': await uriWith('read') });
  await press(page.getByRole('dialog'), 'Replace credentials');
  await page.getByText('uses the new URI').waitFor();
  await showsNoPassword(page);
  await source.root.db('admin').command({ dropUser: users[0] });

  const branch = await tilde.fork(`${name}~main`);
  await tilde
    .db(branch)
    .collection('docs')
    .updateOne({}, { $set: { v: 'new' } });
  const plan = await review(branch);
  await confirm(plan, 'Apply merge');
  await fill(plan, { 'Write to the source as': await uriWith('readWrite') });
  await press(plan.getByRole('dialog'), 'Apply merge');
  await eventually(() => state(plan)).toBe('applied');
  expect(await db.collection('docs').findOne()).toEqual({ _id: 1, v: 'new' });
  await plan.getByRole('link', { name: 'Applied by operation' }).click();
  await plan.getByRole('heading', { name: 'Arguments' }).waitFor();
  await showsNoPassword(plan);

  await tilde.run('project.set', { name, stale: 'allow' });
  await Promise.all(source.members.map((member) => member.stop('SIGKILL')));
  await card.getByText(/degraded, .* behind/).waitFor();
  await fitsEveryWidth(page, 'sources');
  await press(card, 'Detach');
  await press(page.getByRole('dialog'), 'Detach');
  await page.getByText('no longer follows its source').waitFor();
  await card.waitFor({ state: 'detached' });
  await tilde.db(`${name}~main`).collection('docs').insertOne({ _id: 2 });
});
