import { expect, test } from 'vitest';
import { ids, refusal, set, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';

const t = useTilde();
const undo = ({ operation }) => t.run('op.undo', { id: operation });
const latest = async () => ({ operation: (await t.run('op.list', { limit: 1 })).operations[0].id });

test('a merge is undone and redone any number of times, and each operation says where it stands', async () => {
  const [main, fix] = await t.forked(numbered(1));
  await set(t.docs(fix), 0, { n: 1 });
  const chain = [await t.merge(fix)];
  await t.docs(main).insertOne({ _id: 'unrelated' });
  for (const n of [0, 1, 0]) {
    chain.push(await undo(chain.at(-1)));
    expect(await t.read(main)).toEqual([{ _id: 0, n }, { _id: 'unrelated' }]);
    expect((await t.preview(fix)).summary.modified).toBe(1 - n);
  }
  const shown = await Promise.all(chain.map(({ operation }) => t.run('op.show', { id: operation })));
  expect(shown.map(({ undoneBy }) => undoneBy)).toEqual([chain[1].operation, null, chain[3].operation, null]);
  await refusal(undo(chain[0]), 'CONFLICT', /undone already/);
});

test('it refuses a target that has changed, been reset or gone, and an operation without an inverse', async () => {
  const [main, fix] = await t.forked(numbered(1));
  await refusal(undo(await latest()), 'UNSUPPORTED', /branch.create.* no inverse/);
  const start = await t.head(fix);
  const written = await t.run('write', { alias: fix, collection: 'docs', put: numbered(3, () => ({ written: true })) });
  await set(t.docs(fix), 2, { later: true });
  const hint = expect.stringContaining(`--from ${start + 1} --to ${written.head}`);
  await expect(undo(written)).rejects.toMatchObject({ code: 'STALE', hint });
  expect(await t.docs(fix).countDocuments({ written: true })).toBe(3);
  await t.run('reset', { alias: fix, to: main });
  await refusal(undo(written), 'STALE', /reset/);
  await t.run('branch.delete', { alias: fix });
  await refusal(undo(written), 'NOT_FOUND', /deleted/);
  await refusal(undo({ operation: 1e9 }), 'NOT_FOUND');
});

test.each(['seeded', 'adopted'])(
  'a reset of main (%s) is undone with its backup, until main is written',
  async (kind) => {
    const [main] = [await t[kind](numbered(1))].flat();
    const to = String(await t.head(main));
    await t.docs(main).insertOne({ _id: 1 });
    const undone = await undo(await t.run('reset', { alias: main, to, backup: 'saved' }));
    expect(undone.steps).toEqual([expect.stringContaining(main), expect.stringContaining('Deleted the backup')]);
    expect(ids(await t.read(main))).toEqual([0, 1]);
    const redone = await undo(undone);
    expect(ids(await t.read(main))).toEqual([0]);
    await t.docs(main).insertOne({ _id: 1, later: true });
    await refusal(undo(redone), 'STALE');
    await t.converges(main);
  },
);

test('creating and deleting a pin are undone, unless the name or its history has moved on', async () => {
  const main = await t.seeded(numbered(1));
  const pins = async () => (await t.run('pin.list', { project: main.split('~')[0] })).pins.map(({ lsn }) => lsn);
  const { lsn } = await t.run('pin.create', { ref: main, name: 'v1' });
  const created = await latest();
  await t.docs(main).insertOne({ _id: 1 });
  await t.run('pin.delete', { ref: `${main}:v1` });
  await undo(await latest());
  expect(await pins()).toEqual([lsn]);
  const removed = await undo(created);
  expect(await pins()).toEqual([]);
  await t.run('pin.create', { ref: main, name: 'v1' });
  await refusal(undo(removed), 'STALE');
  await t.run('pin.delete', { ref: `${main}:v1` });
  await t.gc(main);
  await refusal(undo(removed), 'HISTORY_RECLAIMED');
});
