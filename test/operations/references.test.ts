import { expect, test } from 'vitest';
import { refusal, useTilde } from '../merge/branching.ts';

const t = useTilde();
const namesOf = (alias) => alias.split('~');

test("beside another argument that names the project, a branch's own name is enough", async () => {
  const [main, fix] = await t.forked([{ _id: 1 }]);
  const [project, name] = namesOf(fix);
  await t.run('pin.create', { ref: fix, name: 'v1' });
  await t.docs(fix).insertOne({ _id: 2 });
  const fork = await t.run('branch.create', { alias: `${project}~a`, from: `${name}:v1` });
  expect([fork.parent, await t.read(fork.alias)]).toEqual([fix, [{ _id: 1 }]]);
  expect(await t.run('sandbox.create', { project, from: name })).toMatchObject({ parent: fix });
  expect(await t.preview(fix, 'main')).toMatchObject({ target: main });
  expect((await t.run('diff', { ref: fix, to: 'main' })).summary).toMatchObject({ added: 0, removed: 1 });
});

test('a name or a position that stands alone is refused with the way to write it', async () => {
  const main = await t.project();
  const [project] = namesOf(main);
  for (const [operation, input, hint] of [
    ['branch.create', { alias: `${project}~a`, from: '15m ago' }, `"${main}:15m ago"`],
    ['branch.create', { alias: 'lonely' }, 'PROJECT~lonely'],
    ['pin.delete', { ref: 'before' }, 'shop~main:eval-v1'],
  ]) {
    await expect(t.run(operation, input)).rejects.toMatchObject({ hint: expect.stringContaining(hint) });
  }
});

test("an undo's range is on its own branch, however that is written", async () => {
  const [main, fix] = await t.forked([{ _id: 1 }]);
  await t.docs(main).insertOne({ _id: 2 });
  const lsn = await t.head(main);
  const undo = (from) => t.run('undo', { alias: main, from, dryRun: true });
  for (const from of [lsn, `:${lsn}`, `${namesOf(main)[0]}:${lsn}`, `${main.toUpperCase()}:${lsn}`]) {
    expect(await undo(from), from).toMatchObject({ from: lsn, reverted: 1 });
  }
  for (const other of [fix, await t.project()])
    await refusal(undo(`${other}:${lsn}`), 'INVALID_REFERENCE', /is not on/);
});
