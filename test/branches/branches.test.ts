import { ObjectId } from 'mongodb';
import { afterAll, expect, test, vi } from 'vitest';
import { all, contents, numbered } from '../support/contents.ts';
import { startTilde } from '../support/tilde.ts';

const tilde = await startTilde();
afterAll(() => tilde.stop());
const projectOf = (alias) => alias.split('~')[0];
const refused = (name, input, code, message = /./) =>
  expect(tilde.run(name, input)).rejects.toMatchObject({ code, message: expect.stringMatching(message) });
const put = async (alias, _id) => {
  await tilde.db(alias).collection('c').insertOne({ _id });
  return await tilde.head(alias);
};

test('a fork writes one row, and its first commands share one checkout', async () => {
  const main = await tilde.project();
  await put(main, 1);
  const fork = await tilde.fork(main, 'Fix');
  expect(await tilde.run('status', { alias: fork })).toMatchObject({ database: null, parent: main });
  const read = (alias) => tilde.db(alias).collection('c').findOne();
  expect(await Promise.all([fork, fork.toLowerCase(), fork.toUpperCase()].map(read))).toEqual([
    { _id: 1 },
    { _id: 1 },
    { _id: 1 },
  ]);
  expect(
    tilde.parts.journal.column('SELECT count(*) FROM copies WHERE project = (SELECT max(id) FROM projects)'),
  ).toEqual([2]);
  await refused('branch.create', { alias: fork.toUpperCase() }, 'ALREADY_EXISTS');
  expect(await tilde.run('branch.create', { alias: fork, ifNotExists: true })).toMatchObject({ created: false });
});

test('an empty fork keeps the catalog alone, and its writes carry its actor', async () => {
  const main = await tilde.project();
  await put(main, 1);
  await tilde.db(main).collection('c').createIndex({ k: 1 }, { unique: true });
  const fork = await tilde.fork(main, 'blank', { empty: true, actor: 'agent 7' });
  expect(await contents(tilde.db(fork))).toEqual({ c: { ...(await contents(tilde.db(main))).c, documents: [] } });
  await put(fork, 2);
  expect((await tilde.run('log', { ref: fork, limit: 1 })).entries).toMatchObject([
    { op: 'put', id: 2, actor: 'agent 7' },
  ]);
});

test('deleting is refused for main, and names children and pins', async () => {
  const main = await tilde.project();
  const parent = await tilde.fork(main, 'parent');
  const child = await tilde.fork(parent, 'child');
  const { ref } = await tilde.run('pin.create', { ref: parent, name: 'keep' });
  await refused('branch.delete', { alias: main }, 'PROTECTED');
  await refused('branch.delete', { alias: parent }, 'IN_USE', new RegExp(`${child}.*${ref}`));
  await tilde.run('branch.delete', { alias: child });
  await tilde.run('pin.delete', { ref });
  await put(parent, 1);
  await tilde.run('branch.delete', { alias: parent });
  expect(await tilde.run('branch.delete', { alias: parent, ifExists: true })).toMatchObject({ deleted: false });
  expect(await all(tilde.db(await tilde.fork(main, 'parent')).collection('c'))).toEqual([]);
});

test('protection blocks delete, reset, expiry and dropDatabase', async () => {
  const main = await tilde.project();
  const alias = await tilde.fork(main, 'kept', { ttl: '1h' });
  await put(alias, 1);
  await tilde.run('branch.protect', { alias });
  await tilde.run('sandbox.extend', { alias, ttl: '0s' });
  await refused('branch.delete', { alias }, 'PROTECTED');
  await refused('reset', { alias, to: '0' }, 'PROTECTED');
  await refused('project.delete', { name: projectOf(main), yes: true }, 'PROTECTED');
  await expect(tilde.db(alias).dropDatabase()).rejects.toThrow(/protected/);
  expect(await tilde.run('sandbox.sweep', { project: projectOf(main) })).toMatchObject({
    deleted: [],
    kept: [{ alias }],
  });
  await tilde.run('sandbox.keep', { alias });
  await tilde.run('branch.unprotect', { alias });
  await tilde.db(alias).dropDatabase();
});

test('the server sweeps an expired family by itself', async () => {
  const main = await tilde.project();
  const project = projectOf(main);
  const parent = await tilde.run('sandbox.create', { project });
  const child = await tilde.run('sandbox.create', { project, from: parent.alias });
  const kept = await tilde.run('sandbox.create', { project, name: 'kept' });
  for (const { alias } of [parent, child]) await tilde.run('sandbox.extend', { alias, ttl: '0s' });
  const aliases = async () => (await tilde.run('branch.list', { project })).branches.map(({ alias }) => alias);
  await vi.waitFor(async () => expect(await aliases()).toEqual([main, kept.alias]), 20_000);
  await refused('sandbox.extend', { alias: main, ttl: '1h' }, 'INVALID_ARGUMENT');
});

test('neither pins nor sandboxes forked from it keep a sandbox, but an ordinary branch does', async () => {
  const main = await tilde.project();
  const project = projectOf(main);
  const sandbox = (more = {}) => tilde.run('sandbox.create', { project, ...more });
  const [parent, wanted] = [await sandbox(), await sandbox()];
  const child = await sandbox({ from: parent.alias, ttl: '30d' });
  await refused('sandbox.extend', { alias: parent.alias, ttl: '31d' }, 'LIMIT_EXCEEDED');
  await refused('sandbox.create', { project: parent.alias.split('~')[0], ttl: '31d' }, 'LIMIT_EXCEEDED');
  const extended = await tilde.run('sandbox.extend', { alias: child.alias, ttl: '30d' });
  expect([child.expiresAt, extended.expiresAt]).toEqual([parent.expiresAt, parent.expiresAt]);
  for (const { alias } of [parent, child, wanted]) await tilde.run('pin.create', { ref: alias, name: 'mine' });
  const keeper = await tilde.fork(wanted.alias);
  for (const { alias } of [child, parent, wanted]) await tilde.run('sandbox.extend', { alias, ttl: '0s' });
  await tilde.run('sandbox.sweep', { project });
  const { branches } = await tilde.run('branch.list', { project });
  expect(branches.map(({ alias }) => alias)).toEqual([main, wanted.alias, keeper]);
  expect((await tilde.run('pin.list', { project })).pins).toMatchObject([{ ref: `${wanted.alias}:mine` }]);
  await refused('sandbox.extend', { alias: wanted.alias, ttl: '1h' }, 'NOT_FOUND');
  await refused('sandbox.create', { project, from: wanted.alias }, 'NOT_FOUND');
});

test('a busy branch delays the expiry of no other', async () => {
  const main = await tilde.project();
  const [idle, busy] = [await tilde.fork(main, 'idle', { ttl: '1h' }), await tilde.fork(main, 'busy', { ttl: '1h' })];
  const { journal, locks } = tilde.parts;
  using _lock = await locks.branch.acquire(journal.column("SELECT id FROM branches WHERE name = 'busy'")[0]);
  journal.run("UPDATE branches SET expiresAt = 1 WHERE name IN ('idle', 'busy')");
  const aliases = async () =>
    (await tilde.run('branch.list', { project: projectOf(idle) })).branches.map(({ alias }) => alias);
  await vi.waitFor(async () => expect(await aliases()).toEqual([main, busy]), 20_000);
});

test('an LSN, a pin and a time name the same read-only database', async () => {
  const main = await tilde.project();
  const lsn = await put(main, 1);
  await tilde.run('pin.create', { ref: main, name: 'one' });
  // A database name cannot hold the dot of a fraction, so this needs a whole second.
  const second = Math.ceil(Date.now() / 1000) * 1000;
  await vi.waitFor(() => expect(Date.now()).toBeGreaterThan(second), 2000);
  await put(main, 2);
  for (const position of [lsn, 'one', new Date(second).toISOString().replace('.000', '')]) {
    const c = tilde.db(`${main}:${position}`).collection('c');
    expect(await all(c)).toEqual([{ _id: 1 }]);
    await expect(c.deleteMany({})).rejects.toThrow(/read-only/);
    await expect(c.aggregate([{ $merge: 'c' }]).toArray()).rejects.toThrow(/read-only/);
  }
  await expect(all(tilde.db(`${main}:2999-01-01T00:00:00Z`).collection('c'))).rejects.toThrow(/future/);
  await expect(all(tilde.db(`${main}:999999`).collection('c'))).rejects.toThrow(/has not reached/);

  await tilde.run('pin.delete', { ref: `${main}:one` });
  await expect(all(tilde.db(`${main}:one`).collection('c'))).rejects.toThrow(/no pin/);
  await tilde.run('pin.create', { ref: main, name: 'one' });
  expect(await all(tilde.db(`${main}:one`).collection('c'))).toHaveLength(2);
});

test('a position that was being served is refused once GC has reclaimed it', async () => {
  const main = await tilde.project();
  const past = tilde.db(`${main}:${await put(main, 1)}`).collection('c');
  expect(await all(past)).toHaveLength(1);
  const head = await put(main, 2);
  const input = { project: projectOf(main), retention: '0s' };
  expect(await tilde.run('gc', { ...input, dryRun: true })).toMatchObject({ floors: [{ alias: main, lsn: head }] });
  expect(await all(past)).toHaveLength(1);
  await tilde.run('gc', input);
  await expect(all(past)).rejects.toThrow(new RegExp(`reclaimed.*${main}:${head}`));
  expect(await tilde.run('log', { ref: main })).toMatchObject({ entries: [], reclaimed: head });
});

test('log and show page from where they began, and find a document by a bare id', async () => {
  const main = await tilde.project();
  const _id = new ObjectId();
  await tilde
    .db(main)
    .collection('c')
    .insertMany([...numbered(5), { _id }]);
  const fork = await tilde.fork(main);
  await tilde
    .db(fork)
    .collection('c')
    .updateOne({ _id }, { $set: { n: 1 } });
  const pages = async (name, field, input) => {
    const items = [];
    for (let cursor; cursor !== null; ) {
      const page = await tilde.run(name, { ...input, limit: 4, cursor });
      items.push(...page[field]);
      cursor = page.next;
      await tilde.db(fork).collection('c').insertOne({});
    }
    return items;
  };
  expect(await pages('show', 'documents', { ref: fork, collection: 'c' })).toHaveLength(6);
  expect(await pages('log', 'entries', { ref: fork, collection: 'c' })).toHaveLength(10);
  const { entries } = await tilde.run('log', { ref: fork, id: _id.toHexString() });
  expect(entries.map(({ branch, document }) => [branch, document.n])).toEqual([
    [fork, 1],
    [main, undefined],
  ]);
  await put(fork, _id.toHexString());
  await refused('show', { ref: fork, collection: 'c', id: _id.toHexString() }, 'INVALID_ARGUMENT', /both exist/);
  await refused('show', { ref: fork, collection: 'C' }, 'NOT_FOUND');
  await refused('log', { ref: fork, cursor: 'x' }, 'INVALID_ARGUMENT');
});

test('--map serves a branch under a plain name, and never hides a database', async () => {
  const settings = { projects: ['mapped'], maps: [{ database: 'fixedName', alias: 'mapped~main' }] };
  await using own = await startTilde(settings);
  await own.db('fixedName').collection('c').insertOne({ _id: 1 });
  expect(await all(own.db('mapped~main').collection('c'))).toEqual([{ _id: 1 }]);
  await own.direct.db('realName').collection('c').insertOne({});
  await expect(startTilde({ maps: [{ database: 'realname', alias: 'x~main' }] })).rejects.toMatchObject({
    hint: expect.stringContaining('--adopt realName'),
  });
});

test('a mistyped name gets a suggestion', async () => {
  const main = await tilde.project({ name: 'warehouse' });
  await tilde.run('pin.create', { ref: await tilde.fork(main, 'fix'), name: 'eval-v1' });
  const meant = {
    warehose: 'warehouse',
    'warehouse~fx': 'warehouse~fix',
    'warehouse~fix:eval_v1': 'warehouse~fix:eval-v1',
  };
  for (const [ref, name] of Object.entries(meant)) {
    await expect(tilde.run('log', { ref })).rejects.toMatchObject({
      hint: expect.stringContaining(`Did you mean ${name}?`),
    });
  }
  await expect(tilde.run('log', { ref: 'warehouse~other' })).rejects.toMatchObject({
    hint: expect.stringMatching(/^Create/),
  });
});
