import { expect, test } from 'vitest';
import { recordCommands } from '../../src/history/authors/command-pages.ts';
import { branchNamed } from '../../src/history/branches.ts';
import { appOn, documentEntries, listed } from '../authors/senders.ts';
import { ids, refusal, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';

const t = useTilde();
const as = (app, alias, name = 'docs') => appOn(t.uri, app).db(alias).collection(name);
const lastCommand = async (ref, app) => (await listed(t, 'commands', { ref, app })).at(-1).id;
const undo = (alias, more) => t.run('undo', { alias, ...more });

test('one command is taken back by field while its documents are being written', async () => {
  const main = await t.seeded(numbered(500));
  const [web, script] = [as('web', main), as('script', main)];
  let [visits, stopped] = [0, false];
  const traffic = (async () => {
    for (; !stopped; visits++) await web.updateOne({ _id: (visits * 7) % 500 }, { $inc: { visits: 1 } });
  })();
  await script.updateMany({}, { $set: { n: 'bad' } });
  const done = await undo(main, { command: await lastCommand(main, 'script'), byField: true }).finally(
    () => (stopped = true),
  );
  await traffic;
  expect(done).toMatchObject({ reverted: 500, skipped: 0, unsure: 0 });
  const documents = await t.read(main);
  expect(documents.map(({ _id, n }) => ({ _id, n }))).toEqual(numbered(500));
  expect(documents.reduce((sum, each) => sum + (each.visits ?? 0), 0)).toBe(visits);
  await t.converges(main);
});

test("filters combine, and an application's writes go from between another's on one document", async () => {
  const main = await t.seeded([{ _id: 1, a: 0, b: 0 }]);
  const [web, script] = [as('web', main), as('script', main)];
  for (const n of [1, 2]) {
    await script.updateOne({}, { $set: { a: n } });
    await web.updateOne({}, { $set: { b: n } });
  }
  await as('script', main, 'other').insertOne({ _id: 1 });
  const command = await lastCommand(main, 'web');
  const damaged = await t.contents(main);
  await refusal(undo(main, { command: 1e9 }), 'NOT_FOUND', /no command 1000000000/);
  await refusal(undo(main, { command, app: 'script' }), 'NOT_FOUND', /no entry of command/);
  await refusal(undo(main, { from: 0, user: 'nobody' }), 'NOT_FOUND', /no entry of user/);
  await refusal(undo(main, { command, collection: 'other' }), 'NOT_FOUND', /no entry .*other/);
  expect(await t.contents(main)).toEqual(damaged);
  expect(await undo(main, { from: 0, app: 'script', dryRun: true })).toMatchObject({ reverted: 1, skipped: 1 });
  await undo(main, { from: 0, app: 'script', collection: 'docs', byField: true });
  expect([await t.read(main), ids(await t.read(main, 'other'))]).toEqual([[{ _id: 1, a: 0, b: 2 }], [1]]);
  await t.gc(main);
  await refusal(undo(main, { command }), expect.stringMatching(/NOT_FOUND|RECLAIMED/), /reclaimed/);
  await refusal(undo(main, { from: 1, app: 'web' }), 'HISTORY_RECLAIMED');
});

test('a drop is a command too', async () => {
  const main = await t.seeded(numbered(2));
  await as('script', main).drop();
  await undo(main, { command: await lastCommand(main, 'script') });
  expect(await t.read(main)).toEqual(numbered(2));
});

test("a write that may be another command's stays, and is reported", async () => {
  const main = await t.seeded(numbered(2));
  await (await t.physical(main)).collection('docs').updateMany({}, { $set: { n: 'bad' } });
  const [sure, unsure] = (await documentEntries(t, { ref: main })).slice(-2).map(({ lsn }) => lsn);
  const { history, journal } = t.parts;
  const origin = { name: 'update', user: 'alice', app: null, collections: ['docs'], shape: null };
  const { id } = branchNamed(journal, { project: main.split('~')[0], branch: 'main' });
  recordCommands(history, id, [{ origin, time: Date.now(), runs: [sure, sure], maybe: [unsure, unsure] }]);
  expect(await undo(main, { from: 0, user: 'alice' })).toMatchObject({
    ...{ reverted: 1, skipped: 0, unsure: 1 },
    reasons: [{ id: 1, reason: `Its write at LSN ${unsure} may be another's.` }],
  });
  expect((await t.read(main)).map(({ n }) => n)).toEqual([0, 'bad']);
});

test("a merge is cancelled only if all that it brought was the author's", async () => {
  const [main, alone] = await t.forked(numbered(1));
  const shared = await t.fork(main);
  await as('script', alone).insertOne({ _id: 'alone' });
  await as('script', shared).insertOne({ _id: 'shared' });
  await as('web', shared).insertOne({ _id: 'good' });
  const plans = [await t.merge(alone), await t.merge(shared)];
  await undo(main, { from: 0, app: 'script' });
  expect(ids(await t.read(main))).toEqual([0, 'good']);
  const states = await Promise.all(plans.map(async ({ plan }) => (await t.run('merge.show', { plan })).state));
  expect(states).toEqual(['undone', 'applied']);
});

test('an undo of one collection cancels the merge there, and the rest of it stands', async () => {
  const [main, fix] = await t.forked(numbered(1));
  await as('script', fix).insertOne({ _id: 1 });
  await as('web', fix, 'other').insertOne({ _id: 1 });
  await t.merge(fix);
  await undo(main, { from: 0, app: 'script', collection: 'docs' });
  expect((await t.preview(fix)).collections).toMatchObject([{ name: 'docs', added: 1 }]);
});

test('changes to collections that stay because their author is not certain are reported too', async () => {
  const main = await t.seeded(numbered(2));
  await appOn(t.uri, 'script').db(main).dropDatabase();
  const command = await lastCommand(main, 'script');
  for (const collection of [undefined, 'docs']) {
    expect(await undo(main, { command, collection })).toMatchObject({
      ...{ reverted: 0, unsure: 1 },
      reasons: [{ collection: 'docs', reason: expect.stringMatching(/^The drop at LSN \d+ may be another's/) }],
    });
  }
  const { from, to } = await undo(main, { command });
  await undo(main, { from, to });
  expect(await t.read(main)).toEqual(numbered(2));
});
