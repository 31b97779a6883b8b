import { expect, test } from 'vitest';
import { snapshotter } from '../../src/features/projects/snapshotter.ts';
import { refusal, set, useTilde } from '../merge/branching.ts';

const t = useTilde();
const write = (alias, input) => t.run('write', { alias, collection: 'docs', ...input });

test.each(['live', 'not live'])(
  'on a branch that is %s, a write is one transaction that can be undone',
  async (kind) => {
    const [, fix] = await t.forked([{ _id: 1 }, { _id: 2 }]);
    if (kind === 'live') await t.run('checkout', { alias: fix });
    const put = ['{a: 1, _id: 1, at: Timestamp(0, 0)}', '{_id: 3, n: NumberLong(1)}'];
    const written = await write(fix, { put, delete: ['2', '9'], actor: 'script' });
    expect(written).toMatchObject({ put: 2, deleted: 1 });
    await write(fix, { collection: 'fresh', put: ['{_id: 1}'] });
    expect((await t.run('status', { alias: fix })).database === null).toBe(kind === 'not live');
    await refusal(t.run('show', { ref: `${fix}:${written.head - 1}`, collection: 'docs' }), 'POSITION_INVALID');
    expect((await t.run('log', { ref: `${fix}:${written.head}`, limit: 1 })).entries[0].actor).toBe('script');
    expect(await t.read(fix)).toMatchObject([
      { _id: 1, a: 1 },
      { _id: 3, n: 1 },
    ]);
    await t.converges(fix);
    await t.run('op.undo', { id: written.operation });
    expect(await t.read(fix)).toEqual([{ _id: 1 }, { _id: 2 }]);
  },
);

test('indexes and validators hold on a branch that is not live too, and bad input changes nothing', async () => {
  const [, fix] = await t.forked(async (db) => {
    await db.createCollection('docs', { validator: { n: { $type: 'int' } } });
    await db.collection('docs').createIndex({ n: 1 }, { unique: true });
    await db.createCollection('view', { viewOn: 'docs', pipeline: [] });
  });
  const head = await t.head(fix);
  await refusal(write(fix, { put: ['{_id: 1, n: 1}', '{_id: 2, n: 1}'] }), 'WRITE_REJECTED', /duplicate key/);
  await refusal(write(fix, { put: ['{_id: 1, n: 1}', '{_id: 2}'] }), 'WRITE_REJECTED', /validation/);
  await refusal(write(fix, { put: ['{_id: 1}', '{_id: 1.0}'] }), 'INVALID_ARGUMENT', /twice/);
  await refusal(write(fix, { put: ['{_id: 1}'], delete: ['1'] }), 'INVALID_ARGUMENT', /both/);
  await refusal(write(fix, { collection: 'view', put: ['{_id: 1}'] }), 'UNSUPPORTED');
  await refusal(write(fix, { collection: 'system.x', put: ['{_id: 1}'] }), 'INVALID_ARGUMENT');
  expect(await t.head(fix)).toBe(head);
});

test('a write that other documents cannot affect needs no checkout, and MongoDB still has the last word', async () => {
  const [main, fix] = await t.forked(async (db) => {
    await db.collection('docs').insertMany([{ _id: 'old' }, { _id: 'gone' }]);
    await db.command({ collMod: 'docs', validator: { n: { $type: 'int' } }, validationLevel: 'moderate' });
    await db.collection('docs').createIndexes([{ key: { a: 1, b: 1 } }, { key: { n: 1 } }]);
  });
  await write(fix, { put: ['{_id: 1, n: 1, a: [1]}'], delete: ['"gone"'] });
  expect(await t.run('status', { alias: fix })).toMatchObject({ database: null });
  await t.converges(fix);
  await refusal(write(await t.fork(main), { put: ['{_id: 2}'] }), 'WRITE_REJECTED', /validation/);
  await refusal(write(await t.fork(main), { put: ['{_id: 2, n: 2, a: [1], b: [1]}'] }), 'WRITE_REJECTED', /parallel/);
  // This level lets a document that is already invalid stay so, which an empty collection cannot know.
  expect(await write(await t.fork(main), { put: ['{_id: "old", still: "invalid"}'] })).toMatchObject({ put: 1 });
});

test.each(['{_id: [1]}', '{_id: /a/}', '{_id: {$a: 1}}', `{_id: 1, a: ${'['.repeat(190)}${']'.repeat(190)}}`])(
  'what MongoDB could not store never reaches history (%#)',
  async (document) => {
    const fix = await t.fork(await t.project());
    await refusal(write(fix, { put: [document] }), 'INVALID_DOCUMENT');
  },
);

test('a write that an application overtakes is tried again, and its inverse holds what it really replaced', async () => {
  const main = await t.seeded([{ _id: 1 }]);
  t.on('change recorded', () => set(t.docs(main), 1, { application: true }));
  const { operation } = await write(main, { put: ['{_id: 1, written: true}'] });
  expect(await t.read(main)).toEqual([{ _id: 1, written: true }]);
  await t.run('op.undo', { id: operation });
  expect(await t.read(main)).toEqual([{ _id: 1, application: true }]);
});

test('a branch that only `write` has filled gets a snapshot once it is quiet, so later writes replay little', async () => {
  const alias = await t.fork(await t.project());
  const put = Array.from({ length: 5 }, (_, _id) => ({ _id, pad: 'x'.repeat(2 ** 20) }));
  const { head } = await t.run('write', { alias, collection: 'docs', put });
  const look = snapshotter(t.parts);
  await look();
  await look();
  expect((await t.run('snapshot.list', { alias })).snapshots).toMatchObject([{ lsn: head }]);
  expect(await t.run('status', { alias })).toMatchObject({ database: null });
});
