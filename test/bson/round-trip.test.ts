// Documents and ids that only raw BSON can hold, through every surface and through MongoDB.
import * as fc from 'fast-check';
import { beforeAll, expect, test } from 'vitest';
import { documentKey } from '../../src/base/bson/key.ts';
import { parseId, parseValue } from '../../src/base/bson/parse.ts';
import { asBuffer, find, idDocument, stringValue, Type, valueOf } from '../../src/base/bson/raw.ts';
import { createClient } from '../../src/surfaces/client/index.ts';
import { exactValue } from '../../src/upstream/raw-values.ts';
import { useTilde } from '../merge/branching.ts';
import { runCli } from '../support/cli.ts';
import { startAgent } from '../support/mcp.ts';
import { parseDocuments } from '../support/parse.ts';
import { codeWithScope, decimal, encoded, hex, nested, oddFields, oddId, pairs, SEED } from './samples.ts';
import { insertRaw } from './upstream.ts';

const t = useTilde();
const collection = 'docs';

const NAMED_IDS = [
  { type: Type.string, value: stringValue(Buffer.from('caf\xe9', 'latin1')) },
  hex(Type.date, '0100000000000040'),
  nested(['u', hex(Type.undefined, '')]),
  hex(Type.dbPointer, `020000006300${'01'.repeat(12)}`),
  // An index scan for this one aborts MongoDB 8.0.
  codeWithScope('a', pairs(['a', decimal('-9007199254740993.1')], ['b', decimal('1E+5967')])),
  encoded(2n ** 40n),
  encoded('42'),
];
const drawn = [...NAMED_IDS, ...(await fc.sample(oddId, { seed: SEED, numRuns: 120 }))];
const ids = [...new Map(drawn.map((id) => [documentKey(pairs(['_id', id])), id])).values()];
const fields = await fc.sample(oddFields, { seed: SEED, numRuns: ids.length });
const documents = ids.map((id, at) => pairs(['_id', id], ...fields[at]));

const sorted = (all) => all.map((bytes) => asBuffer(bytes).toString('hex')).sort();
const stored = async (alias, name = collection) => sorted(await t.docs(alias, name).find({}, { raw: true }).toArray());
const filled = (all) => async (db) => expect(await insertRaw(db, collection, all)).toEqual([]);

let ref;
beforeAll(async () => {
  ref = await t.seeded(filled(documents));
});

const cli = async (args, stdin = '') => {
  const { stdout, stderr, code } = await runCli([...args, '--state-dir', t.stateDir], { stdin });
  expect(code, stderr).toBe(0);
  return stdout;
};

const copiers = {
  async text(to) {
    await cli(['write', ref, to, '--put', '-'], await cli(['show', ref, collection, '--all']));
  },
  async json(to) {
    const shown = JSON.parse(await cli(['show', ref, collection, '--all', '--json']));
    await cli(['write', ref, to, '--put', '-'], JSON.stringify(shown.documents));
  },
  async client(to) {
    const client = createClient({ stateDir: t.stateDir });
    const shown = await client.show({ ref, collection, limit: 1000 });
    await client.write({ alias: ref, collection: to, put: shown.documents });
  },
  async mcp(to) {
    const { call } = await startAgent(t.stateDir, '--allow-write', ref);
    const shown = await call('show', { ref, collection, limit: ids.length });
    await call('write', { alias: ref, collection: to, put: shown.documents });
  },
  async runCommand(to) {
    const show = { tilde: 'show', ref, collection, limit: 1000n };
    const shown = await t.db('admin').command(show, { raw: true });
    const put = shown.documents
      .map(asBuffer)
      .map((bytes) => exactValue(bytes, { type: Type.document, value: 0, end: bytes.length }));
    await t.db('admin').command({ tilde: 'write', alias: ref, collection: to, put });
  },
};

test.each(Object.keys(copiers))('what show gives by %s, write stores as the same bytes', async (surface) => {
  await copiers[surface](surface);
  expect(await stored(ref, surface)).toEqual(sorted(documents));
});

test("the log's ids read back, as JSON and from a driver", async () => {
  const expected = sorted(documents.map(idDocument));
  const { entries } = await t.run('log', { ref, collection, limit: 1000 });
  const puts = entries.filter(({ op }) => op === 'put');
  expect(sorted(puts.flatMap(({ id }) => parseId(JSON.stringify(id))))).toEqual(expected);
  const reply = await t.db('admin').command({ tilde: 'log', ref, collection, limit: 1000 }, { raw: true });
  const raw = reply.entries.map(asBuffer).flatMap((entry) => {
    const id = find(entry, 'id');
    return id ? pairs(['_id', { type: id.type, value: valueOf(entry, id) }]) : [];
  });
  expect(sorted(raw)).toEqual(expected);
});

test('documents with any _id are compared, merged, reset and undone, and their conflicts read back', async () => {
  const version = (value) => ids.map((id) => pairs(['_id', id], ['n', value]));
  const [main, fork] = await t.forked(filled(version(encoded(0))));
  await t.docs(fork).updateMany({}, { $set: { n: 1n } });
  await t.docs(main).updateMany({}, { $set: { n: 2 } });
  const before = await t.head(main);

  const plan = await t.preview(fork);
  const { items } = await t.run('merge.show', { plan: plan.plan, limit: 1000 });
  const read = (shown) => parseValue(JSON.stringify(shown));
  expect(sorted(items.map(({ id, theirs }) => pairs(['_id', read(id)], ['n', read(theirs)])))).toEqual(
    sorted(version(encoded(1n))),
  );
  const { operation } = await t.apply(plan, { strategy: 'theirs' });
  expect(await stored(main)).toEqual(sorted(version(encoded(1n))));
  await t.run('op.undo', { id: operation });
  expect(await stored(main)).toEqual(sorted(version(encoded(2))));

  await t.run('write', { alias: main, collection, delete: items.map(({ id }) => JSON.stringify(id)) });
  expect(await stored(main)).toEqual([]);
  const { changes } = await t.run('diff', { ref: main, to: `${main}:${before}`, limit: 1000 });
  expect(sorted(changes.flatMap(({ fields: [whole] }) => parseDocuments([whole.after])))).toEqual(
    sorted(version(encoded(2))),
  );
  await t.run('reset', { alias: main, to: String(before) });
  expect(await stored(main)).toEqual(sorted(version(encoded(2))));
  expect(await t.run('status', { alias: main })).toMatchObject({ capture: 'ok', gaps: [] });
  expect((await t.run('verify', { alias: main })).problems).toEqual([]);
});

test('an update is captured for any _id, beside a repeated name', async () => {
  const version = (n) =>
    ids.map((id) =>
      pairs(
        ['_id', id],
        ['n', encoded(n)],
        ['twice', nested(['a', encoded(1)], ['a', encoded(2)])],
        ['pad', encoded('x'.repeat(100))],
      ),
    );
  const main = await t.seeded(filled(version(0)));
  await t.docs(main).updateMany({}, { $inc: { n: 1 } });
  expect(await stored(await t.fork(main))).toEqual(sorted(version(1)));
});
