// Merges of a part, and merges in short batches.
import { expect, test } from 'vitest';
import { numbered } from '../../support/contents.ts';
import { confirm, eventually, fill, fitsEveryWidth, open, press, review, state, tilde } from './browser.ts';

test('a merge of one collection and a range, with the rules for numbers and arrays, and then of the schema', async () => {
  const main = await tilde.project();
  await tilde.db(main).collection('stock').insertOne({ _id: 1, n: 10, tags: [] });
  const branch = await tilde.fork(main);
  const [ours, theirs] = [tilde.db(main), tilde.db(branch)];
  await ours.collection('stock').updateOne({}, { $inc: { n: 1 }, $push: { tags: 'ours' } });
  await theirs.collection('notes').insertOne({ _id: 'other' });
  await theirs.collection('stock').insertOne({ _id: 'early' });
  const from = await tilde.head(branch);
  await theirs.collection('stock').updateOne({ _id: 1 }, { $inc: { n: 5 }, $push: { tags: 'theirs' } });
  const to = await tilde.head(branch);
  await theirs.collection('stock').insertOne({ _id: 'late' });

  const page = await open(`#/timeline/${branch}`);
  await confirm(page, 'Preview merge', async () => {
    await page.getByText('Merge only a part').click();
    const range = { 'From just after': String(from), 'Up to': String(to) };
    await fill(page, { 'Only these collections, one on each line': 'stock', ...range });
    await page.getByLabel('changed a number').check();
    await page.getByLabel('changed an array').check();
    await fitsEveryWidth(page, 'part');
  });
  await page.getByText(`only stock, after LSN ${from} and up to LSN ${to}`).waitFor();
  await confirm(page, 'Apply merge');
  await eventually(() => state(page)).toBe('applied');
  expect(await ours.collection('stock').find().toArray()).toEqual([{ _id: 1, n: 16, tags: ['ours', 'theirs'] }]);

  await theirs.collection('notes').createIndex({ at: 1 });
  await page.show(`#/timeline/${branch}`);
  await confirm(page, 'Preview merge', async () => {
    await page.getByText('Merge only a part').click();
    await page.getByLabel('Only the schema').check();
  });
  await confirm(page, 'Apply merge');
  await eventually(() => state(page)).toBe('applied');
  const notes = ours.collection('notes');
  expect([await notes.indexExists('at_1'), await notes.countDocuments()]).toEqual([true, 0]);
});

test.each(['merge', 'operation'])('a merge in batches is paused from the page of the %s, and goes on', async (noun) => {
  const main = await tilde.project();
  const docs = (alias) => tilde.db(alias).collection('docs');
  await docs(main).insertMany(numbered(300, () => ({ v: 'old' })));
  const branch = await tilde.fork(main);
  await docs(branch).updateMany({}, { $set: { v: 'new' } });
  const page = await review(branch);
  const [reached, held] = [Promise.withResolvers(), Promise.withResolvers()];
  tilde.on('online batch', () => {
    reached.resolve(undefined);
    return held.promise;
  });
  const applying = tilde.run('merge.apply', { plan: page.plan, online: true }).catch(({ code }) => code);
  await reached.promise;
  try {
    if (noun === 'operation') await page.getByRole('link', { name: /^Operation \d/ }).click();
    await confirm(page, `Pause ${noun}`);
    await eventually(async () => (await tilde.run('op.list')).operations[0].name).toBe('op.cancel');
  } finally {
    held.resolve(undefined);
  }
  expect(await applying).toBe('CANCELLED');
  if (noun === 'operation') {
    await page.getByRole('button', { name: 'Keep the part' }).waitFor();
    await page.goBack();
  }
  await eventually(() => state(page)).toBe('paused');
  expect(await docs(main).countDocuments({ v: 'new' })).toBe(64);

  await page.show(`#/timeline/${main}`);
  await page.getByText('has paused after 64 documents').getByRole('link').click();
  await confirm(page, 'Continue merge');
  await eventually(() => state(page)).toBe('applied');
  expect(await docs(main).countDocuments({ v: 'new' })).toBe(300);
});

test('an undo on an adopted database offers short batches once it needs them', async () => {
  const db = tilde.direct.db(`own-${(await tilde.project()).split('~')[0]}`);
  await db.collection('docs').insertOne({ _id: 'kept' });
  const main = await tilde.project({ adopt: db.databaseName });
  await tilde
    .db(main)
    .collection('docs')
    .insertMany(numbered(20_001, () => ({})));
  const page = await open(`#/timeline/${main}`);
  const dialog = page.getByRole('dialog');
  await press(page, 'Undo writes…');
  await fill(dialog, { From: '0' });
  await press(dialog, 'Dry run');
  await press(dialog, 'Undo');
  await dialog.getByLabel('Go in short batches').check();
  await press(dialog, 'Undo');
  await dialog.getByText('It took back 20,001 documents').waitFor();
  expect(await db.collection('docs').countDocuments()).toBe(1);
});
