// The server is killed at each step of a copy's life. The next start must show the whole of an operation, or none of it.
import { afterAll, expect, test, vi } from 'vitest';
import { contents, numbered } from '../support/contents.ts';
import { crash } from '../support/crashing.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';

const tilde = await startTilde();
afterAll(() => tilde.stop());

async function seeded() {
  const main = await tilde.project();
  const c = tilde.db(main).collection('c');
  await c.insertMany(numbered(2000));
  await c.createIndex({ at: 1 }, { expireAfterSeconds: 60 });
  return { main, c };
}

/** Every database of this installation is one that the journal serves or keeps as a spare. */
async function expectNoOrphan() {
  const { journal, installation } = tilde.parts;
  await vi.waitFor(async () => {
    const { databases } = await tilde.direct.db().admin().listDatabases({ nameOnly: true });
    const known = journal.column("SELECT database FROM copies WHERE role IN ('live', 'past', 'spare')");
    expect(databases.filter(({ name }) => name.includes(installation) && !known.includes(name))).toEqual([]);
  }, 20_000);
}

test.each(['moved', 'attached'])('a checkout, at "%s"', async (step) => {
  const { main } = await seeded();
  const alias = await tilde.fork(main);
  await crash(tilde, step, ['checkout', { alias }]);
  expect(await contents(tilde.db(alias))).toEqual(await contents(tilde.db(main)));
  expect((await tilde.run('op.list')).operations[0]).toMatchObject({ name: 'checkout', outcome: 'interrupted' });
  await tilde.converges(alias);
  await expectNoOrphan();
});

test.each([
  ['detaching', false],
  ['moving', true],
  ['attached', true],
])('a reset, at "%s"', async (step, applied) => {
  const { main, c } = await seeded();
  const [to, before] = [String(await tilde.head(main)), await contents(tilde.db(main))];
  await c.deleteMany({ n: { $lt: 10 } });
  const after = await contents(tilde.db(main));
  await crash(tilde, step, ['reset', { alias: main, to }]);
  expect(await contents(tilde.db(main))).toEqual(applied ? before : after);
  expect((await tilde.run('op.list')).operations[0].outcome).toBe(applied ? 'succeeded' : 'interrupted');
  await tilde.converges(main);
  await expectNoOrphan();
});

test('deleting a branch, while its copy is still captured', async () => {
  const { main } = await seeded();
  const alias = await tilde.fork(main);
  await tilde.db(alias).collection('c').insertOne({ secret: true });
  await crash(tilde, 'detaching', ['branch.delete', { alias }]);
  await expect(tilde.db(alias).collection('c').findOne()).rejects.toMatchObject({ code: 26 });
  await expectNoOrphan();
  const leftOver = () => tilde.parts.journal.column('SELECT count(*) FROM branches WHERE deleted > 0');
  await vi.waitFor(() => expect(leftOver()).toEqual([0]), 20_000);
});

test('an adoption, in mid-scan', async () => {
  const db = tilde.direct.db(uniqueName('legacy'));
  await db.collection('c').insertMany(numbered(100));
  const input = { name: uniqueName(), adopt: db.databaseName };
  await crash(tilde, 'scanned', ['project.create', input]);
  await tilde.converges((await tilde.run('project.create', input)).alias);
  expect(await db.collection('c').countDocuments()).toBe(100);
});
