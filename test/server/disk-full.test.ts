import Database from 'better-sqlite3';
import { expect, test, vi } from 'vitest';
import { startTilde } from '../support/tilde.ts';

const SOON = { timeout: 30_000 };

/** Makes every write to the journal fail, until the result is called. */
function fillDisk({ journal }) {
  const spies = ['get', 'run'].map((method) => {
    const real = journal[method].bind(journal);
    return vi.spyOn(journal, method).mockImplementation((sql, ...parameters) => {
      if (!sql.startsWith('SELECT')) throw new Database.SqliteError('database or disk is full', 'SQLITE_FULL');
      return real(sql, ...parameters);
    });
  });
  return () => spies.forEach((spy) => spy.mockRestore());
}

const lastOperation = async (tilde) => (await tilde.run('op.list')).operations[0];

test('a checkout that meets a full disk is marked as failed, and its copy dropped, once there is room', async () => {
  await using tilde = await startTilde();
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertOne({ _id: 1 });
  const alias = await tilde.fork(main);
  let makeRoom;
  tilde.on('moved', () => {
    makeRoom = fillDisk(tilde.parts);
    tilde.parts.journal.run('DELETE FROM meta');
  });
  await expect(tilde.run('checkout', { alias })).rejects.toMatchObject({ code: 'DISK_FULL' });
  makeRoom();
  await expect.poll(() => lastOperation(tilde), SOON).toMatchObject({ name: 'checkout', outcome: 'failed' });
  await expect.poll(() => tilde.parts.journal.column('SELECT role FROM copies'), SOON).toEqual(['live']);
  await tilde.converges(alias);
});

test('a reset that has taken effect says so, though the disk filled before it could be marked as done', async () => {
  await using tilde = await startTilde();
  const alias = await tilde.project();
  const c = tilde.db(alias).collection('c');
  await c.insertOne({ _id: 1 });
  const to = `${alias}:${await tilde.head(alias)}`;
  await c.insertOne({ _id: 2 });
  let makeRoom;
  tilde.on('attached', () => void (makeRoom = fillDisk(tilde.parts)));
  expect(await tilde.run('reset', { alias, to })).toMatchObject({ summary: { removed: 1 } });
  makeRoom();
  await expect.poll(() => lastOperation(tilde), SOON).toMatchObject({ name: 'reset', outcome: 'succeeded' });
  expect(await c.distinct('_id')).toEqual([1]);
});

/** Releases a branch while the disk is full, and then makes room. */
async function releasedOnFullDisk(tilde) {
  const main = await tilde.project();
  await tilde.db(main).collection('c').insertOne({ _id: 1 });
  const alias = await tilde.fork(main);
  const { database } = await tilde.run('checkout', { alias });
  let makeRoom;
  tilde.on('moved', () => void (makeRoom = fillDisk(tilde.parts)));
  await tilde.run('release', { alias });
  makeRoom();
  return { alias, database, roles: () => tilde.parts.journal.column('SELECT role FROM copies ORDER BY id') };
}

test('a released copy that meets a full disk becomes a spare once there is room', async () => {
  await using tilde = await startTilde();
  const { alias, database, roles } = await releasedOnFullDisk(tilde);
  await expect.poll(roles, SOON).toEqual(['live', 'spare']);
  expect(await tilde.run('checkout', { alias })).toMatchObject({ database });
});

test('it is dropped instead if its project has gone by then', async () => {
  await using tilde = await startTilde();
  const { alias, roles } = await releasedOnFullDisk(tilde);
  await tilde.run('project.delete', { name: alias.split('~')[0], yes: true });
  await expect.poll(roles, SOON).toEqual([]);
});
