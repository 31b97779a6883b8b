import { randomBytes } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { addInverse, beginOperation } from '../../src/history/records/operations.ts';
import { LEASE_MS } from '../../src/history/records/outputs.ts';
import { refusal, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';

const t = useTilde();
const bulky = (count) => numbered(count, () => ({ text: randomBytes(1000).toString('hex') }));
const show = (id, more = {}) => t.run('op.show', { id, ...more });

test('an operation records who, what, when and how it ended, and reads are not recorded', async () => {
  const main = await t.project();
  const { operation } = await t.run('write', { alias: main, collection: 'docs', put: bulky(400) });
  await refusal(
    t.run('project.create', { name: 'no good', import: 'mongodb://ann:secret@127.0.0.1/db' }),
    'INVALID_REFERENCE',
  );
  await t.run('status', { alias: main });
  const [failed, written] = (await t.run('op.list', { limit: 2 })).operations;
  expect(written).toMatchObject({
    id: operation,
    name: 'write',
    caller: 'test',
    outcome: 'succeeded',
    inverse: 'change',
  });
  expect(written.durationMs).toBeGreaterThan(0);
  expect(await show(failed.id)).toMatchObject({
    outcome: 'failed',
    inverse: null,
    result: { code: 'INVALID_REFERENCE' },
  });
  expect(JSON.stringify([failed, await t.run('events', { limit: 100 })])).not.toContain('secret');

  const first = await show(operation, { output: 'changes', limit: 300 });
  expect(first.outputs[0]).toMatchObject({ name: 'changes', records: 400, truncated: false, leaseUntil: null });
  const { records, next } = await show(operation, { output: 'changes', limit: 300, cursor: first.next });
  expect([records.length, records[0], next]).toEqual([100, expect.stringContaining('"_id":300'), null]);
  await refusal(show(operation, { output: 'typo' }), 'NOT_FOUND');
});

test('outputs age out unless they are pinned, and their chunks go', async () => {
  const main = await t.project();
  const write = async (collection) => (await t.run('write', { alias: main, collection, put: bulky(50) })).operation;
  const [pinned, aging] = [await write('a'), await write('b')];
  await t.run('op.pin', { id: pinned });
  const { bytesAfter } = await t.gc(main);
  expect(await show(aging)).toMatchObject({
    inverse: null,
    outputs: [{ agedOut: true, records: 50 }, { agedOut: true }],
  });
  for (const name of ['op.undo', 'op.pin']) await refusal(t.run(name, { id: aging }), 'AGED_OUT');
  await refusal(show(aging, { output: 'changes' }), 'AGED_OUT');
  await t.run('op.undo', { id: pinned });
  expect(Object.keys(await t.contents(main))).toEqual(['b']);
  await t.run('op.unpin', { id: pinned });
  expect((await t.gc(main)).bytesAfter).toBeLessThan(bytesAfter / 2);
  const unreferenced = `SELECT id FROM manifests WHERE id NOT IN (SELECT manifest FROM snapshot_collections)
    AND id NOT IN (SELECT authors FROM snapshot_collections WHERE authors IS NOT NULL)
    AND id NOT IN (SELECT manifest FROM outputs WHERE agedOut = 0 AND manifest IS NOT NULL)`;
  expect(t.parts.journal.all(unreferenced)).toEqual([]);
});

test("an open plan's lease holds it through GC, until it runs out", async () => {
  const [main, fix] = await t.forked(numbered(1));
  await t.run('write', { alias: fix, collection: 'docs', put: bulky(50) });
  const plan = await t.preview(fix);
  await t.gc(main);
  expect((await t.run('merge.changes', { plan: plan.plan })).changes).toHaveLength(50);
  const { history } = t.parts;
  history.now = () => Date.now() + LEASE_MS;
  onTestFinished(() => void (history.now = Date.now));
  await t.gc(main);
  expect(await t.run('merge.show', { plan: plan.plan })).toMatchObject({ state: 'expired' });
  await refusal(t.apply(plan), 'AGED_OUT');
});

test('events go on across a restart with no gap and no repeat, and a reader can wait for the next', async () => {
  const { latest: start } = await t.run('events');
  await t.project();
  await t.restart();
  const waiting = t.run('events', { after: start + 2, wait: 60 });
  await t.project();
  expect((await waiting).events[0]).toMatchObject({ seq: start + 3, type: 'operation.started' });
  const first = await t.run('events', { after: start, limit: 3 });
  const events = [...first.events, ...(await t.run('events', { cursor: first.next })).events];
  expect(events.map(({ seq, type }) => `${seq - start} ${type}`)).toEqual([
    '1 operation.started',
    '2 operation.finished',
    '3 operation.started',
    '4 operation.finished',
  ]);
  await refusal(t.run('events', { after: start + 5 }), 'INVALID_ARGUMENT');
  t.parts.journal.run('DELETE FROM events WHERE seq <= ?', start + 1);
  await refusal(t.run('events', { after: start }), 'AGED_OUT');
});

test('a password stays out of the journal and of errors, also in a URI without its scheme', async () => {
  const error = await t
    .run('project.create', { name: 'x', import: 'ann:hunter2@127.0.0.1/db' })
    .catch((cause) => cause);
  expect(error.code).toBe('INVALID_ARGUMENT');
  expect(JSON.stringify([error, await t.run('op.list')])).not.toContain('hunter2');
});

test('a reset that had only made its backup when the server died did not succeed', async () => {
  const { journal } = t.parts;
  const id = beginOperation(journal, 'reset', 'test', {});
  addInverse(journal, id, { kind: 'delete-branch', branch: 1 });
  await t.restart();
  expect(await show(id)).toMatchObject({ outcome: 'interrupted' });
});

test('a merge of what only the source changed stores it once, and can be undone after its plan has gone', async () => {
  const original = numbered(50).map((each) => ({ ...each, pad: 'x'.repeat(1000) }));
  const [main, fix] = await t.forked(original);
  await t.docs(fix).updateMany({}, { $inc: { n: 1 } });
  await t.docs(fix).deleteOne({ _id: 3 });
  await t.docs(fix).insertOne({ _id: 'new' });
  const { plan, operation, summary } = await t.merge(fix);
  expect(summary).toMatchObject({ added: 1, modified: 49, removed: 1 });
  const sql = 'SELECT DISTINCT manifest FROM outputs WHERE operation IN (?, ?) AND manifest IS NOT NULL';
  expect(t.parts.journal.column(sql, plan, operation)).toHaveLength(1);
  await t.run('op.pin', { id: operation });
  await t.gc(main);
  await refusal(show(plan, { output: 'documents' }), 'AGED_OUT');
  await t.run('op.undo', { id: operation });
  expect(await t.read(main)).toEqual(original);
});
