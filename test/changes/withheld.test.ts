// A rollback that fails must not show half a change, to clients or in history.
import { expect, onTestFinished, test, vi } from 'vitest';
import { openChanges } from '../../src/history/changes.ts';
import { refusal, useTilde } from '../merge/branching.ts';
import { all, numbered } from '../support/contents.ts';
import { crash } from '../support/crashing.ts';
import { COUNT, changeAll, preload, seedLarge } from './large.ts';
import { breakRollbacks } from './staging.ts';

const t = useTilde();
const lastApply = () => t.latest('merge.apply');

async function isOpen(alias) {
  await expect.poll(async () => (await t.run('status', { alias })).capture, { timeout: 30_000 }).toBe('ok');
  // The journal knows a moment before the proxy's thread does.
  await t.parts.proxy.applied();
}

async function stopHalfway(main) {
  const fix = await t.fork(main);
  await changeAll(t.docs(fix));
  const plan = await t.preview(fix);
  const start = await t.head(main);
  t.on('change indexed', () => Promise.reject(new Error('It failed here.')));
  const mend = breakRollbacks(t);
  await refusal(t.apply(plan), 'CONFLICT', /could not be rolled back yet.*No way back/);
  return { plan, start, mend, id: (await lastApply()).id };
}

async function expectWithheld(alias, head) {
  await expect(t.docs(alias).findOne()).rejects.toMatchObject({
    code: 96,
    message: expect.stringContaining('op abandon'),
  });
  expect(await t.run('status', { alias })).toMatchObject({
    head,
    capture: 'degraded',
    problem: expect.stringContaining('No way back'),
  });
  expect(await t.read(await t.fork(alias))).toEqual(numbered(COUNT));
}

test('it is withheld, across GC and a restart, and rolled back as soon as it can be', async () => {
  const main = await t.seeded(seedLarge);
  const { plan, start, mend } = await stopHalfway(main);
  await expectWithheld(main, start);
  await refusal(t.run('release', { alias: main }), 'CONFLICT', /rolled back yet/);
  await t.gc(main);
  await t.restart();
  await expectWithheld(main, start);
  mend();
  await isOpen(main);
  expect(await t.read(main)).toEqual(numbered(COUNT));
  await t.apply(plan);
  await t.converges(main);
});

test('after a crash, one branch that cannot be rolled back holds up no other', async () => {
  const [main, fix] = await t.forked(seedLarge);
  await changeAll(t.docs(fix));
  const { plan } = await t.preview(fix);
  const start = await t.head(main);
  const mend = breakRollbacks(t);
  await crash(t, 'change batch', ['merge.apply', { plan }], { nth: 2, preload });
  await expectWithheld(main, start);
  expect(await t.docs(fix).countDocuments({ merged: true })).toBe(COUNT);
  expect(await lastApply()).toMatchObject({ outcome: 'running' });
  mend();
  await isOpen(main);
  expect(await t.read(main)).toEqual(numbered(COUNT));
  expect(await lastApply()).toMatchObject({ outcome: 'interrupted' });
});

test.each(['op.abandon', 'reset'])('%s rebuilds a branch from history', async (name) => {
  const main = await t.seeded(seedLarge);
  const { id, start, mend } = await stopHalfway(main);
  await t.run(name, name === 'reset' ? { alias: main, to: String(start) } : { id });
  mend();
  expect(await t.read(main)).toEqual(numbered(COUNT));
  await t.converges(main);
  await refusal(t.run('op.abandon', { id }), 'CONFLICT', /no change that is withheld/);
});

test('giving up keeps an adopted database as it is, from where it can be reset', async () => {
  const [main, db] = await t.adopted(seedLarge);
  const fix = await t.fork(main);
  await changeAll(t.docs(fix));
  const to = String(await t.head(main));
  t.on('change indexed', () => Promise.reject(new Error('It failed here.')));
  const mend = breakRollbacks(t);
  await refusal(t.apply(await t.preview(fix), { writersStopped: true }), 'CONFLICT');
  await refusal(t.run('reset', { alias: main, to }), 'CONFLICT', /rolled back yet/);
  expect(await t.run('op.abandon', { id: (await lastApply()).id })).toMatchObject({ rebuilt: false });
  mend();
  expect(await db.collection('docs').countDocuments({ merged: true })).toBe(COUNT);
  await t.converges(main);
  await t.run('reset', { alias: main, to, writersStopped: true });
  expect(await t.read(main)).toEqual(numbered(COUNT));
});

test('a branch can be deleted while its change is withheld', async () => {
  const branch = await t.fork(await t.seeded(seedLarge));
  const fix = await t.fork(branch);
  await changeAll(t.docs(fix));
  t.on('change indexed', () => Promise.reject(new Error('It failed here.')));
  const mend = breakRollbacks(t);
  await refusal(t.apply(await t.preview(fix)), 'CONFLICT');
  for (const alias of [fix, branch]) await t.run('branch.delete', { alias });
  await expect.poll(() => openChanges(t.parts.journal), { timeout: 30_000 }).toEqual([]);
  mend();
  expect((await t.run('verify', { alias: `${branch.split('~')[0]}~main` })).problems).toEqual([]);
});

test('the copy of a deleted branch is no spare if it holds half a change that history has not yet seen', async () => {
  const main = await t.seeded(async (db) => {
    await seedLarge(db);
    // This makes the copy worth keeping.
    await db.collection('other').insertMany(numbered(5000));
  });
  const branch = await t.fork(main);
  const fix = await t.fork(branch);
  await changeAll(t.docs(fix));
  const { upstream } = t.parts;
  const run = upstream.run.bind(upstream);
  t.on('change indexed', () => {
    // A rollback begins by ending the change's session.
    const spy = vi.spyOn(upstream, 'run');
    spy.mockImplementation((database, command: any, options) =>
      command.killSessions ? Promise.reject(new Error('No way back')) : run(database, command, options),
    );
    onTestFinished(() => spy.mockRestore());
    throw new Error('It failed here.');
  });
  await refusal(t.apply(await t.preview(fix)), 'CONFLICT', /No way back/);
  for (const alias of [fix, branch]) await t.run('branch.delete', { alias });
  const forks = [await t.fork(main), await t.fork(main)];
  for (const fork of forks) expect(await all((await t.physical(fork)).collection('docs'))).toEqual(numbered(COUNT));
  for (const fork of forks) expect(await t.read(fork)).toEqual(numbered(COUNT));
});
