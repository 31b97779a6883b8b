// A patch is only as right as the document below it: what capture does where that is wrong, unknown or far away.
import { serialize } from 'bson';
import { afterAll, expect, test, vi } from 'vitest';
import { all, contents, numbered } from '../support/contents.ts';
import { sharedMongod } from '../support/mongod.ts';
import { startStandIn } from '../support/stand-in.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';
import { writeUnseen } from '../support/unseen.ts';

const relay = await startStandIn(sharedMongod().port);
const tilde = await startTilde({ upstream: relay.uri });
afterAll(() => tilde.stop().finally(() => relay[Symbol.dispose]()));

const show = async (ref, id) => (await tilde.run('show', { ref, collection: 'c', id })).documents[0];
const gapsOf = async (alias) => (await tilde.run('status', { alias })).gaps;
const metric = async (name) =>
  Number(new RegExp(`^tilde_${name} (\\d+)`, 'm').exec(await (await fetch(`${tilde.adminUrl}/metrics`)).text())[1]);

async function filled(options = {}) {
  const alias = await tilde.project();
  const db = await tilde.physical(alias);
  const c = await db.createCollection('c', options);
  await c.insertMany(numbered(3, () => ({ list: [1], m: 0 })));
  await tilde.head(alias);
  return { alias, db, c };
}

const setInAll = (fields) => ({ update: 'c', updates: [{ q: {}, u: { $set: fields }, multi: true }] });

async function whileUpdating(c, work, pauses = false) {
  let writing = true;
  const writer = (async () => {
    for (let n = 1; writing && (!pauses || n < 40); n++) await c.updateOne({ _id: 1 }, { $inc: { n: 1 } });
  })();
  await work().finally(() => (writing = false));
  await writer;
}

test('a patch that does not fit is a gap from its own LSN, and a rescan', async () => {
  const { alias, db, c } = await filled();
  await writeUnseen(tilde, db, setInAll({ inner: { a: 1 } }));
  await c.updateOne({ _id: 1 }, { $set: { 'inner.a': 2 } });
  const unfit = await tilde.head(alias);
  await c.insertOne({ _id: 'later' });
  await expect(show(alias, 1)).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  await tilde.converges(alias);
  expect(await gapsOf(alias)).toMatchObject([{ collection: 'c', from: unfit, to: expect.any(Number) }]);
  expect(await metric('capture_mismatches_total')).toBe(1);
  const { entries } = await tilde.run('log', { ref: alias, collection: 'c', id: 1 });
  expect(entries.map(({ document }) => document?.inner ?? document?.n)).toEqual([{ a: 2 }, undefined, 1]);
  // GC must be able to cut beside that position.
  await tilde.run('snapshot.create', { ref: alias });
  await tilde.run('gc', { project: alias.split('~')[0], retention: '0s' });
  await tilde.converges(alias);
});

test('a branch that was forked before such a gap was found is refused, and never lacks the document', async () => {
  const { alias, db, c } = await filled();
  await writeUnseen(tilde, db, { insert: 'c', documents: [{ _id: 'unseen' }] });
  await c.updateOne({ _id: 'unseen' }, { $set: { n: 1 } });
  await tilde.run('pin.create', { ref: alias, name: 'inside' });
  await c.insertOne({ _id: 'later' });
  const fork = await tilde.fork(alias);
  await expect(show(alias, '"unseen"')).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  await tilde.converges(alias);
  await expect(all(tilde.db(fork).collection('c'))).rejects.toThrow(/gap/);
  await expect(tilde.run('snapshot.create', { ref: fork })).rejects.toMatchObject({ code: 'HISTORY_GAP' });

  // A snapshot for the pin would lack the document, and the fork would be read from it. Other branches are still cut.
  const healthy = await tilde.fork(alias);
  await tilde.db(healthy).collection('c').insertOne({ _id: 'own' });
  const floorsAfterGc = async () => {
    await tilde.run('gc', { project: alias.split('~')[0], retention: '0s' });
    return Promise.all([alias, healthy].map(async (each) => (await tilde.run('status', { alias: each })).floor));
  };
  const [heldBack, cut] = await floorsAfterGc();
  expect([heldBack < (await gapsOf(alias))[0].from, cut]).toEqual([true, await tilde.head(healthy)]);
  await expect(all(tilde.db(fork).collection('c'))).rejects.toThrow(/gap/);
  await tilde.run('branch.delete', { alias: fork });
  expect((await floorsAfterGc())[0]).toBe(await tilde.head(alias));
});

test.each([
  ['is wrong', { update: 'c', updates: [{ q: { _id: 1 }, u: { $set: { m: 7 } } }] }, 1],
  ['is unknown', { insert: 'c', documents: [{ _id: 9, m: 7 }] }, 9],
])('a release puts right the only document that %s, though it is updated during the scan', async (_, write, _id) => {
  const { alias, db, c } = await filled();
  await writeUnseen(tilde, db, write);
  await c.updateOne({ _id }, { $set: { n: 'before' } });
  relay.holds = ({ find }) => {
    if (find !== 'c') return undefined;
    relay.holds = () => undefined;
    return c.updateOne({ _id }, { $set: { n: 'during' } });
  };
  await tilde.run('release', { alias });
  expect(await show(alias, _id)).toMatchObject({ m: 7, n: 'during' });
});

test('where a rescan came first, a reader of an earlier patch that does not fit widens its gap', async () => {
  const { alias, db, c } = await filled();
  await writeUnseen(tilde, db, { insert: 'c', documents: [{ _id: 'unseen' }] });
  await c.updateOne({ _id: 'unseen' }, { $set: { n: 1 } });
  const unfit = await tilde.head(alias);
  expect((await tilde.run('verify', { alias })).problems).toEqual([expect.stringContaining('"unseen"')]);
  await tilde.run('release', { alias });
  const [{ to }] = await gapsOf(alias);
  await expect(show(`${alias}:${unfit}`, '"unseen"')).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  expect(await gapsOf(alias)).toContainEqual(expect.objectContaining({ from: unfit, to }));
  await tilde.converges(alias);
});

test('the sample finds a wrong document on which patches fit, and no fault in a right one that is busy', async () => {
  const { alias, db, c } = await filled();
  await c.updateMany({}, { $inc: { n: 1 } });
  await tilde.head(alias);
  const before = { ...tilde.parts.capture.audited() };
  await whileUpdating(c, () => tilde.parts.capture.compareSample());
  expect(tilde.parts.capture.audited().compared).toBeGreaterThan(before.compared);
  expect(tilde.parts.capture.audited().mismatches).toBe(before.mismatches);

  await writeUnseen(tilde, db, setInAll({ m: 7 }));
  await c.updateOne({ _id: 1 }, { $inc: { n: 1 } });
  const suspect = await tilde.head(alias);
  // The rescan meets a document that never rests.
  await whileUpdating(c, async () => {
    await tilde.parts.capture.compareSample();
    expect(await gapsOf(alias)).toMatchObject([{ collection: 'c', from: suspect, to: expect.any(Number) }]);
  });
  expect(await show(alias, 1)).toMatchObject({ m: 7 });
  expect(await metric('capture_mismatches_total')).toBe(1);
  expect((await tilde.run('doctor')).checks).toContainEqual(
    expect.objectContaining({ name: 'updates', outcome: 'warning' }),
  );
  await tilde.converges(alias);
});

test('where MongoDB refuses to read the past, a document is read again until it rests', async () => {
  const { alias, db, c } = await filled({ capped: true, size: 4096 });
  await writeUnseen(tilde, db, setInAll({ m: 7 }));
  let refusals = 0;
  relay.answer = ({ readConcern }) => readConcern?.atClusterTime && ++refusals && { ok: 0, code: 246, errmsg: 'No.' };
  await whileUpdating(
    c,
    () => tilde.parts.capture.rescan(tilde.parts.journal.one('SELECT max(id) AS id FROM branches').id),
    true,
  );
  relay.answer = () => {};
  expect(refusals).toBeGreaterThan(0);
  await tilde.converges(alias);
});

test('an update of an unknown form is a gap, and is never applied', async () => {
  const { alias, c } = await filled();
  relay.rewrite.getMore = ({ cursor }) => {
    for (const { rawUpdateDescription: update } of cursor?.nextBatch ?? []) if (update) update.diff.z = {};
  };
  await c.updateOne({ _id: 1 }, { $set: { n: 'new' } });
  const gaps = await gapsOf(alias);
  delete relay.rewrite.getMore;
  expect(gaps).toMatchObject([{ collection: 'c', reason: expect.stringContaining('form') }]);
  await tilde.converges(alias);
});

test('adoption puts right the documents that were patched before the scan reached them, and alters nothing', async () => {
  const db = tilde.direct.db(uniqueName('own'));
  for (const name of ['a', 'b'])
    await db.collection(name).insertMany(numbered(3, () => ({ inner: { x: 1 }, gone: 1 })));
  // Neither of these fits the document that it leaves.
  tilde.on('scanned', async () => {
    for (const name of ['a', 'b']) {
      await db.collection(name).updateMany({}, { $set: { 'inner.x': 2 }, $unset: { gone: 1 } });
      await db.collection(name).updateOne({ _id: 1 }, { $set: { inner: 'flat' } });
    }
  });
  const main = await tilde.project({ adopt: db.databaseName });
  expect(await contents(tilde.db(`${main}:${await tilde.head(main)}`))).toEqual(await contents(db));
  expect(await gapsOf(main)).toEqual([]);
  expect((await db.listCollections().toArray()).map(({ options }) => options)).toEqual([{}, {}]);
});

test('a long chain gets folds, which a read uses, and does without where one is damaged', async () => {
  const { alias, c } = await filled();
  const first = await tilde.head(alias);
  await c.bulkWrite(Array(1000).fill({ updateOne: { filter: { _id: 0 }, update: { $inc: { n: 1 } } } }));
  await tilde.head(alias);
  const { journal, history } = tilde.parts;
  const folds = () => journal.column('SELECT lsn - ? FROM folds ORDER BY lsn', first);
  await vi.waitFor(() => expect(folds()).toHaveLength(7), 10_000);
  const middle = `${alias}:${first + folds()[3] + 5}`;
  expect(await show(middle, 0)).toMatchObject({ n: folds()[3] + 5 });

  const blockBelow = journal.one(
    'SELECT * FROM blocks WHERE branch = (SELECT max(id) FROM branches) ORDER BY id LIMIT 1',
  );
  journal.run("UPDATE blocks SET data = x'00000000' WHERE id = ?", blockBelow.id);
  history.cache.clear();
  expect(await show(alias, 0)).toMatchObject({ n: 1000 });
  journal.run('UPDATE blocks SET data = ? WHERE id = ?', blockBelow.data, blockBelow.id);

  journal.run('UPDATE folds SET data = ?', Buffer.from(serialize({ _id: 0, n: 'wrong' })));
  expect(await show(alias, 0)).toMatchObject({ n: 1000 });
  await vi.waitFor(() => expect(folds()).toHaveLength(7), 10_000);
  const { entries } = await tilde.run('log', { ref: alias, collection: 'c', id: 0, limit: 300 });
  expect(entries.map(({ document }) => document.n)).toEqual(Array.from({ length: 300 }, (_, age) => 1000 - age));
});

test("a page of one document's log ends where its whole versions fill it", async () => {
  const { alias, c } = await filled();
  await c.updateOne({ _id: 0 }, { $set: { large: 'x'.repeat(6 * 2 ** 20) } });
  for (const n of [1, 2, 3]) await c.updateOne({ _id: 0 }, { $set: { n } });
  const page = (cursor) => tilde.run('log', { ref: alias, collection: 'c', id: 0, cursor });
  const first = await page(undefined);
  const pages = [first, await page(first.next)].map(({ entries }) => entries.map(({ document }) => document.n));
  expect(pages).toEqual([
    [3, 2, 1],
    [0, 0],
  ]);
});

test('a copy that was live under journal format 1 keeps its images, with no entry, and doctor names them', async () => {
  const { alias, db, c } = await filled();
  const head = await tilde.head(alias);
  const images = (enabled) => ({ collMod: 'c', changeStreamPreAndPostImages: { enabled } });
  await writeUnseen(tilde, db, images(true), (journal) => journal.run('UPDATE branches SET keptImages = 1'));
  const finding = async () => (await tilde.run('doctor')).checks.find(({ name }) => name === 'images');
  expect(await finding()).toMatchObject({ outcome: 'warning', detail: expect.stringContaining(`${alias}.c`) });
  expect(await tilde.run('verify', { alias })).toMatchObject({ ok: true });
  expect(await tilde.head(alias)).toBe(head);
  expect(await c.options()).toEqual({ changeStreamPreAndPostImages: { enabled: true } });
  await db.command(images(false));
  expect(await finding()).toMatchObject({ outcome: 'ok' });
  expect(await all(tilde.db(await tilde.fork(alias)).collection('c'))).toEqual(await all(c));
});
