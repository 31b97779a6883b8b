// Data that should be gone is in no file of the state directory.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { refusal, set, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';
import { uniqueName } from '../support/tilde.ts';

const t = useTilde();
const projectOf = (alias) => alias.split('~')[0];

const filesWith = (text) =>
  fs.readdirSync(t.stateDir, { recursive: true, encoding: 'utf8' }).filter((name) => {
    const file = path.join(t.stateDir, name);
    return fs.statSync(file).isFile() && fs.readFileSync(file).includes(text);
  });

/** Puts a secret into an input, a result, an error and a resolution, as an `_id` and as a value. */
async function spread(secret) {
  const [main, fix] = await t.forked([{ _id: secret, v: 0 }]);
  const write = (alias, more) => t.run('write', { alias, collection: 'docs', ...more });
  await t.docs(main).createIndex({ v: 1 }, { unique: true });
  const { head } = await write(main, { put: [{ _id: secret, v: `${secret} ours` }] });
  await write(fix, { put: [{ _id: secret, v: `${secret} theirs` }] });
  await refusal(write(main, { put: [{ _id: 2, v: `${secret} ours` }] }), 'WRITE_REJECTED', new RegExp(secret));
  await refusal(write(main, { put: [{ _id: secret }, { _id: secret }] }), 'INVALID_ARGUMENT', new RegExp(secret));
  const plan = await t.preview(fix);
  expect(JSON.stringify(plan.items)).toContain(secret);
  await t.resolve(plan, { set: [{ conflict: 1, value: `"${secret} settled"` }] });
  await set(t.docs(main), secret, { later: true });
  const { reasons } = await t.run('undo', { alias: main, from: head, to: head });
  expect(JSON.stringify(reasons)).toContain(secret);
  await write(main, { delete: [`"${secret}"`] });
  expect(filesWith(secret)).not.toEqual([]);
  return [main, fix];
}

test('a deleted project leaves no document, id or value, while the server still runs', async () => {
  const secret = uniqueName('secret');
  const [main] = await spread(secret);
  await t.run('project.delete', { name: projectOf(main), yes: true });
  expect(filesWith(secret)).toEqual([]);
  const { operations } = await t.run('op.list');
  expect(operations[1]).toMatchObject({ name: 'write', input: { alias: main, put: 0, delete: 1 } });
});

test('nor does GC, once it has passed them and their plan is abandoned', async () => {
  const secret = uniqueName('secret');
  const [main, fix] = await spread(secret);
  await t.run('branch.delete', { alias: fix });
  expect(await t.gc(main)).toMatchObject({ older: [] });
  expect(filesWith(secret)).toEqual([]);
});

test('gc names what it keeps below a floor, and a plan that a later one replaced keeps nothing', async () => {
  const [main, fix] = await t.forked(numbered(1));
  const step = async (alias, _id) => (await t.run('write', { alias, collection: 'docs', put: [{ _id }] })).head;
  const base = await t.head(main);
  const replacedAt = await step(fix, 1);
  const replaced = await t.preview(fix);
  const plannedAt = await step(fix, 2);
  const { plan } = await t.preview(fix);
  await step(fix, 3);
  const pinnedAt = await step(main, 4);
  await t.run('pin.create', { ref: main, name: 'kept' });
  await step(main, 5);
  expect((await t.gc(main)).older).toEqual([
    { ref: `${main}:${base}`, reason: `the fork point of ${fix.split('~')[1]}` },
    { ref: `${fix}:${plannedAt}`, reason: `open plan ${plan}` },
    { ref: `${main}:${pinnedAt}`, reason: 'pin kept' },
  ]);
  await refusal(t.run('show', { ref: `${fix}:${replacedAt}`, collection: 'docs' }), 'HISTORY_RECLAIMED');
  await refusal(t.apply(replaced), 'AGED_OUT');
  expect(await t.apply({ plan })).toMatchObject({ state: 'applied' });
});
