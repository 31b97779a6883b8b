import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { ObjectId } from 'mongodb';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { restoreBackup } from '../../src/features/backup/restore.ts';
import { signMerges } from '../../src/history/authors/sign-merges.ts';
import { shortenChains } from '../../src/history/documents/shorten.ts';
import { PLACES, STATE_ENTRIES } from '../../src/history/erasure/places.ts';
import { nameOf, SOON, unfollowed } from '../sources/support.ts';
import { all, contents, numbered } from '../support/contents.ts';
import { crash } from '../support/crashing.ts';
import { sharedMongod } from '../support/mongod.ts';
import { loginUri, startSecured } from '../support/secured.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';
import { holds, placesWith } from './search.ts';

const tilde = await startTilde();
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'tilde-erase-'));
afterAll(() => tilde.stop().then(() => fs.rmSync(scratch, { recursive: true })));

const secret = () => `secret${randomBytes(8).toString('hex')}`;
const c = (ref, name = 'c') => tilde.db(ref).collection(name);
const request = (main, id, more = {}) => ({ project: nameOf(main), collection: 'c', id: [id], yes: true, ...more });
const erase = (main, id, more = {}) => tilde.run('erase', request(main, id, more));
const traces = (text) => placesWith(tilde.stateDir, text, tilde.parts.journal.db);
const logOf = async (ref) => (await tilde.run('log', { ref, limit: 10_000 })).entries;
const idsIn = async (ref, name = 'c') => (await all(c(ref, name))).map(({ _id }) => _id);
const merge = async (alias) => tilde.run('merge.apply', { plan: (await tilde.run('merge.preview', { alias })).plan });

async function expectSound(...aliases) {
  for (const alias of aliases) {
    await tilde.converges(alias);
    expect((await tilde.run('status', { alias })).gaps).toEqual([]);
  }
}

test('every table, column and entry of the state directory is on the list of places', () => {
  const { journal } = tilde.parts;
  const tables = journal.column<string>(
    "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
  );
  const columns = tables.map((table) => [table, journal.column('SELECT name FROM pragma_table_info(?)', table).sort()]);
  const listed = Object.entries(PLACES).map(([table, { plain, holding = {} }]) => [
    table,
    [...plain.split(' ').filter(Boolean), ...Object.keys(holding)].sort(),
  ]);
  expect(Object.fromEntries(listed)).toEqual(Object.fromEntries(columns));
  expect(Object.keys(STATE_ENTRIES)).toEqual(expect.arrayContaining(fs.readdirSync(tilde.stateDir)));
  // Those that only some settings make are found in the source.
  const source = fs.globSync('src/**/*.ts').map((file) => fs.readFileSync(file, 'utf8'));
  const named = /join\((?:\w+\.)?stateDir, '([^']+)'/g;
  const made = source.flatMap((text) => [...text.matchAll(named)].map(([, name]) => name));
  expect(Object.keys(STATE_ENTRIES)).toEqual(expect.arrayContaining([...new Set(made)]));
});

test('a document and its _id leave every place, and all else is as it was', async () => {
  const [id, value] = [secret(), secret()];
  const main = await tilde.project();
  await tilde.run('project.set', { name: nameOf(main), spares: 1 });
  await c(main).insertMany([...numbered(600, () => ({ pad: 'x'.repeat(200) })), { _id: id, value }]);
  await c(main).updateOne({ _id: 1 }, { $unset: { [`likes.${id}`]: 1 }, $set: { n: -1 } });
  for (let n = 0; n < 140; n++) await c(main).updateOne({ _id: id }, { $set: { [value]: n } });
  await tilde.run('pin.create', { ref: main, name: 'old' });
  await shortenChains(tilde.parts.history);
  await tilde.run('snapshot.create', { ref: main });
  const [merged, open, gone] = [await tilde.fork(main), await tilde.fork(main), await tilde.fork(main)];
  await c(merged).updateMany({}, { $set: { touched: true } });
  await c(merged).updateOne({ _id: id }, { $set: { [`${value}2`]: 1 } });
  await merge(merged);
  await signMerges(tilde.parts.history, tilde.parts.journal.one<any>('SELECT max(id) AS id FROM projects').id);
  await c(open).updateOne({ _id: id }, { $set: { touched: value } });
  const { plan } = await tilde.run('merge.preview', { alias: open });
  await tilde.run('merge.resolve', { plan, set: [{ conflict: 1, value: JSON.stringify(value) }] });
  await tilde.run('write', { alias: gone, collection: 'c', put: [{ _id: id, value }] });
  await tilde.run('branch.delete', { alias: gone });
  await tilde.run('snapshot.create', { ref: main });
  const refs = [main, merged, open, `${main}:old`];
  const others = (ref) =>
    c(ref)
      .find({ _id: { $ne: id } }, { raw: true })
      .sort({ _id: 1 })
      .map((raw: any) => raw.toString('hex'))
      .toArray();
  const before = await Promise.all(refs.map(others));
  const log = await logOf(main);
  const destination = path.join(scratch, 'backup');
  await tilde.run('backup', { destination });
  expect(placesWith(destination, id)).not.toEqual([]);
  expect(traces(id)).toEqual(
    expect.arrayContaining([
      'blocks.data',
      'command_pages.data',
      'folds.key',
      'manifest_chunks.lastKey',
      'outputs.preview',
    ]),
  );
  expect(traces(value)).toContain('signatures.data');

  const { projects } = await erase(main, id);
  expect(projects).toMatchObject([{ documents: 1, plans: expect.arrayContaining([plan]) }]);
  expect([traces(id), traces(value)]).toEqual([[], []]);
  for (const [at, ref] of refs.entries()) {
    expect(await c(ref).countDocuments({ _id: id })).toBe(0);
    expect(await others(ref)).toEqual(before[at]);
  }
  expect(await logOf(main)).toEqual(log.filter((entry) => entry.id !== id));
  for (const { database } of tilde.parts.journal.all<any>('SELECT database FROM copies'))
    expect(await tilde.direct.db(database).collection('c').countDocuments({ _id: id })).toBe(0);
  await expect(tilde.run('merge.apply', { plan })).rejects.toMatchObject({ code: 'CONFLICT' });
  await expectSound(main, open);
  expect(fs.readdirSync(path.join(tilde.stateDir, 'spill'))).toEqual([]);

  await tilde.run('backup', { destination });
  expect([placesWith(destination, id), placesWith(destination, value)]).toEqual([[], []]);
  const restored = path.join(scratch, 'restored');
  await restoreBackup(
    { source: destination, stateDir: restored },
    { signal: new AbortController().signal, progress() {} },
  );
  expect(placesWith(restored, id)).toEqual([]);
});

test('what GC has left of it goes too: snapshots, their authors and a block that spans the floor', async () => {
  const [main, id] = [await tilde.project(), secret()];
  await c(main).insertMany([{ _id: id }, { _id: 'z' }]);
  await c(main, 'alone').insertOne({ _id: id });
  await tilde.run('gc', { project: nameOf(main), retention: '0' });
  const blamed = await tilde.run('blame', { ref: main, collection: 'c', id: 'z' });
  await erase(main, id);
  expect(await idsIn(main, 'alone')).toEqual([id]);
  await erase(main, id, { collection: 'alone' });
  expect(traces(id)).toEqual([]);
  expect((await tilde.run('blame', { ref: main, collection: 'c', id: 'z' })).fields).toEqual(blamed.fields);
  await expectSound(main);
});

test('no undo, reset, revert or merge brings it back, and a later insert is a new document', async () => {
  const [main, id] = [await tilde.project(), secret()];
  const write = (input) => tilde.run('write', { alias: main, collection: 'c', ...input });
  const { head: first } = await write({ put: [{ _id: id }, { _id: 1 }, { _id: 2 }] });
  const branch = await tilde.fork(main);
  await c(branch).updateMany({}, { $set: { n: 1 } });
  const { operation } = await write({ delete: [id, 2] });
  await erase(main, id);
  await tilde.run('op.undo', { id: operation });
  expect(await idsIn(main)).toEqual([1, 2]);
  await merge(branch);
  expect(await idsIn(main)).toEqual([1, 2]);
  await tilde.run('undo', { alias: main, from: first + 1 });
  expect(await idsIn(main)).toEqual([1, 2]);
  await tilde.run('revert', { alias: main, collection: 'c', to: first });
  await tilde.run('reset', { alias: main, to: `${main}:${first}` });
  await tilde.run('branch.refresh', { alias: branch });
  expect([await idsIn(main), await idsIn(branch), traces(id)]).toEqual([[1, 2], [1, 2], []]);
  await c(main).insertOne({ _id: id, fresh: 1 });
  await c(main).updateOne({ _id: id }, { $inc: { fresh: 1 } });
  await expectSound(main);
  expect(await c(await tilde.fork(main)).findOne({ _id: id })).toEqual({ _id: id, fresh: 2 });
});

test('it covers each name and identity of the collection, and no other collection', async () => {
  const [main, value] = [await tilde.project(), secret()];
  await c(main, 'first').insertOne({ _id: 7, value });
  await c(main, 'first').drop();
  const branch = await tilde.fork(main);
  await c(branch, 'first').insertMany([{ _id: 7, value }, { _id: 8 }]);
  await merge(branch);
  await c(main, 'first').rename('c');
  await c(main)
    .aggregate([{ $out: 'c' }])
    .toArray();
  await c(main, 'first').insertOne({ _id: 7 });
  await c(main, 'first').rename('unrelated');
  const { operation } = await tilde.run('write', { alias: main, collection: 'other', put: [{ _id: 7 }] });
  const { projects } = await erase(main, 7);
  expect(projects[0].collections).toEqual(['c', 'first']);
  expect(traces(value)).toEqual([]);
  expect([await idsIn(main), await idsIn(main, 'unrelated'), await idsIn(main, 'other')]).toEqual([[8], [7], [7]]);
  await tilde.run('op.undo', { id: operation });
  expect(await idsIn(main, 'other')).toEqual([]);
  await expectSound(main, branch);
});

test('it says first that it deletes from an adopted database, and a protection does not stop it', async () => {
  const [db, _id] = [tilde.direct.db(uniqueName('a')), new ObjectId()];
  await db.createCollection('c', { capped: true, size: 4096 });
  await db.collection('c').insertMany([{ _id: 3 }, { _id }, { _id: 1 }]);
  const main = await tilde.project({ adopt: db.databaseName });
  await tilde.run('branch.protect', { alias: main });
  const before = await contents(db);
  await expect(erase(main, String(_id), { yes: false })).rejects.toMatchObject({
    code: 'CONFIRMATION_REQUIRED',
    message: expect.stringContaining(`the adopted database ${db.databaseName}`),
  });
  const dry = await erase(main, String(_id), { dryRun: true });
  expect(dry.projects).toMatchObject([{ versions: 1, live: [{ alias: main, adopted: db.databaseName }] }]);
  expect(await contents(db)).toEqual(before);
  await erase(main, String(_id));
  expect(await db.collection('c').find().toArray()).toEqual([{ _id: 3 }, { _id: 1 }]);
  expect([traces(Buffer.from(_id.id)), traces(String(_id))]).toEqual([[], []]);
  await expectSound(main);
  expect((await erase(main, String(_id))).projects).toMatchObject([{ documents: 0, versions: 0, live: [] }]);
});

test('a time series, a view and an unknown collection are refused', async () => {
  const main = await tilde.project();
  await tilde.db(main).createCollection('series', { timeseries: { timeField: 't' } });
  await tilde.db(main).createCollection('view', { viewOn: 'c', pipeline: [] });
  for (const [collection, code] of Object.entries({ series: 'UNSUPPORTED', view: 'UNSUPPORTED', serie: 'NOT_FOUND' }))
    await expect(erase(main, 1, { collection })).rejects.toMatchObject({ code });
});

test('a snapshot, a fork and a client that come between are covered', async () => {
  const [main, id] = [await tilde.project(), secret()];
  await c(main).insertMany([{ _id: id }, { _id: 1 }]);
  await tilde.run('pin.create', { ref: main, name: 'old' });
  let fork;
  tilde.on('erase prepared', async () => {
    await c(main).insertOne({ _id: id, again: true });
    await tilde.run('snapshot.create', { ref: main });
    fork = await tilde.fork(main);
    await c(fork).updateOne({ _id: id }, { $set: { n: 1 } });
    await c(`${main}:old`).findOne();
  });
  await erase(main, id);
  for (const ref of [main, fork, `${main}:old`]) expect(await idsIn(ref)).toEqual([1]);
  expect(traces(id)).toEqual([]);
  await expectSound(main, fork);
});

test('it ends beside a client that keeps putting the document back', async () => {
  const [main, old] = [await tilde.project(), secret()];
  await c(main).insertOne({ _id: 1, old });
  const state = { stop: false };
  const writer = (async () => {
    while (!state.stop) await c(main).updateOne({ _id: 1 }, { $inc: { n: 1 } }, { upsert: true });
  })();
  await erase(main, 1).finally(() => (state.stop = true));
  await writer;
  expect(traces(old)).toEqual([]);
  await expectSound(main);
});

test('it reaches masked followers, and neither a later update nor a rescan brings it back', async () => {
  const source = await startSecured();
  onTestFinished(source.stop);
  const [db, id, user] = [source.root.db(uniqueName('s')), secret(), uniqueName('u')];
  await source.addUser(user, [{ role: 'read', db: db.databaseName }]);
  await db.collection('c').insertMany([
    { _id: id, n: 1 },
    { _id: 'other', n: 2 },
  ]);
  const main = await tilde.project({
    follow: `${loginUri(source.anonymousUri, user, db.databaseName)}&authSource=admin`,
  });
  const masked = await tilde.project({ follow: main, mask: 'collections:\n  c:\n    fields: { n: keep }\n' });
  const hidden = (await c(masked).findOne({ n: 1 }))._id;
  expect([hidden === id, await idsIn(main)]).toEqual([false, ['other', id]]);
  const { projects, outOfReach } = await erase(main, id);
  expect(projects.map(({ project, documents }) => [project, documents])).toEqual([
    [nameOf(main), 1],
    [nameOf(masked), 1],
  ]);
  expect(outOfReach[0]).toContain(db.databaseName);
  expect([await c(main).countDocuments(), await c(masked).countDocuments()]).toEqual([1, 1]);
  await db.collection('c').updateMany({}, { $inc: { n: 10 } });
  await db.collection('c').replaceOne({ _id: id }, { n: 0 });
  expect(await all(c(await tilde.fork(main)))).toEqual([{ _id: 'other', n: 12 }]);
  expect((await tilde.run('status', { alias: main })).gaps).toEqual([]);
  await unfollowed(tilde, main, async () => {
    await db.collection('c').updateOne({ _id: id }, { $set: { n: 3 } });
    // The look for the last event that was followed fails, and so does the stream.
    const data = { failCommands: ['aggregate'], errorCode: 286 };
    await source.root.db('admin').command({ configureFailPoint: 'failCommand', mode: { times: 2 }, data });
  });
  expect(await idsIn(await tilde.fork(main))).toEqual(['other']);
  expect((await tilde.run('status', { alias: main })).gaps).toHaveLength(1);
  expect(await c(await tilde.fork(masked)).distinct('n')).toEqual([12]);
  expect([traces(id), traces(hidden)]).toEqual([[], []]);
  await db.collection('c').deleteOne({ _id: id });
  await db.collection('c').insertOne({ _id: id, n: 5 });
  expect(await c(await tilde.fork(masked)).distinct('n')).toEqual([5, 12]);
  for (const alias of [masked, main]) await tilde.run('project.delete', { name: nameOf(alias), yes: true });
});

test('a paused online merge that holds it is given up, and a new plan brings the rest', async () => {
  const [main, id] = [await tilde.project(), secret()];
  await c(main).insertMany([...numbered(300), { _id: id }]);
  const branch = await tilde.fork(main);
  await c(branch).updateMany({}, { $set: { v: 'new' } });
  const { plan } = await tilde.run('merge.preview', { alias: branch });
  tilde.on('online batch', () => c(main).updateOne({ _id: id }, { $set: { v: 'late' } }));
  await expect(tilde.run('merge.apply', { plan, online: true })).rejects.toMatchObject({ code: 'CONFLICT' });
  await erase(main, id);
  expect(traces(id)).toEqual([]);
  await merge(branch);
  expect([await c(main).countDocuments(), await c(main).distinct('v')]).toEqual([300, ['new']]);
  await expectSound(main);
});

test('it leaves a remote store and its cache', async () => {
  const store = new URL(sharedMongod().uri);
  store.pathname = uniqueName('store');
  await using own = await startTilde({ store: store.href });
  const [main, id] = [await own.project(), secret()];
  const { journal, history } = own.parts;
  const stored = async () => {
    const hashes = await Array.fromAsync(history.store.list());
    return (await Promise.all(hashes.map((hash) => history.store.get(hash)))).filter((bytes) => holds(bytes, id));
  };
  await own.run('write', { alias: main, collection: 'c', put: [{ _id: id }, { _id: 1 }] });
  await own.run('snapshot.create', { ref: main });
  expect(await stored()).toHaveLength(1);
  expect(placesWith(path.join(own.stateDir, 'cache'), id)).toHaveLength(1);
  await own.run('erase', request(main, id));
  expect([placesWith(own.stateDir, id, journal.db), await stored()]).toEqual([[], []]);
  await own.converges(main);
});

test.each(['erase recorded', 'erase deleted', 'erase in effect', 'erase block', 'erase rewritten'])(
  'it is finished after a crash at "%s"',
  async (step) => {
    await using own = await startTilde();
    const [main, id] = [await own.project(), secret()];
    const of = (ref) => own.db(ref).collection('c');
    await of(main).insertMany([{ _id: id }, { _id: 1 }]);
    await own.run('pin.create', { ref: main, name: 'old' });
    await own.run('snapshot.create', { ref: main });
    const branch = await own.fork(main);
    await of(branch).updateMany({}, { $set: { n: 1 } });
    await of(`${main}:old`).findOne();
    await crash(own, step, ['erase', request(main, id)]);
    const { journal } = own.parts;
    await expect.poll(() => journal.column('SELECT finished FROM erasures'), SOON).toEqual([1]);
    for (const ref of [main, branch, `${main}:old`]) expect(await of(ref).distinct('_id')).toEqual([1]);
    expect(placesWith(own.stateDir, id, journal.db)).toEqual([]);
    await own.converges(branch);
  },
);

test('the journal shows how many ids an erasure had, and not as if that were an id', async () => {
  const main = await tilde.project();
  await c(main).insertMany(numbered(3));
  await tilde.run('erase', { project: nameOf(main), collection: 'c', id: [2], yes: true });
  const { input } = (await tilde.run('op.list')).operations.find(({ name }) => name === 'erase');
  expect([input.id, input.idCount]).toEqual([undefined, 1]);
});
