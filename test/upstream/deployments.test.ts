// Deployments that are not a plain MongoDB: an overloaded one, Atlas, a newer version, and one that forbids scans.
import Database from 'better-sqlite3';
import { afterAll, expect, test, vi } from 'vitest';
import { removeDeadNodes } from '../../src/server/routers/nodes.ts';
import { createCluster } from '../support/cluster.ts';
import { all, numbered } from '../support/contents.ts';
import { startMongod } from '../support/mongod.ts';
import { SOON } from '../support/secured.ts';
import { startStandIn } from '../support/stand-in.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';

// Every test here also shows that Tilde's own reads need no scan.
const mongod = await startMongod({ args: ['--setParameter', 'notablescan=1'] });
afterAll(() => mongod.stop());
const timeseries = { timeField: 't' };
const ready = async (tilde) => (await fetch(`${tilde.adminUrl}/readyz`)).status;
const checkOf = async (tilde, name) => (await tilde.run('doctor')).checks.find((check) => check.name === name);

/** Takes a project with each kind of collection through a checkout, a merge, a reset and a release. */
async function exercise(tilde, db) {
  await db.collection('c').insertMany(numbered(3));
  await db.collection('c').createIndex({ n: 1 }, { unique: true });
  await db.createCollection('clustered', { clusteredIndex: { key: { _id: 1 }, unique: true } });
  await db.createCollection('ring', { capped: true, size: 4096 });
  await db.createCollection('ts', { timeseries });
  for (const name of ['clustered', 'ring', 'ts']) await db.collection(name).insertOne({ _id: 0, t: new Date(0) });
  for (const name of ['c', 'clustered'])
    await db.collection(name).createIndex({ n: -1 }, { unique: true, hidden: true });
  const main = await tilde.project({ adopt: db.databaseName });
  const start = await tilde.head(main);
  await db.collection('late').insertOne({ _id: 0 });
  await db.collection('late').updateOne({ _id: 0 }, { $set: { n: 1 } });
  await db.collection('ts').insertOne({ t: new Date(1) });
  const fork = await tilde.fork(main);
  const physical = await tilde.physical(fork);
  for (const name of ['c', 'clustered']) await physical.collection(name).insertOne({ _id: 9, n: 9 });
  await tilde.run('merge.apply', { plan: (await tilde.run('merge.preview', { alias: fork })).plan });
  expect(await db.collection('clustered').countDocuments()).toBe(2);
  await tilde.run('reset', { alias: fork, to: `${main}:${start}` });
  await tilde.run('release', { alias: fork });
  expect((await tilde.run('verify')).problems).toEqual([]);
  expect(await tilde.run('status', { alias: main })).toMatchObject({ capture: 'ok', gaps: [] });
}

test('a cluster needs no scan either', async () => {
  await using cluster = createCluster({ upstream: mongod.uri });
  const leader = await cluster.serve();
  await cluster.serve();
  await cluster.healthy();
  await removeDeadNodes(leader.parts.upstream, leader.parts.installation);
});

test('every command that MongoDB turns away is sent again', async () => {
  using relay = await startStandIn(mongod.port);
  const errors = [{ code: 462 }, { code: 134 }, { code: 2, errorLabels: ['SystemOverloadedError', 'RetryableError'] }];
  const tries = new Map();
  relay.answer = (command) => {
    const [name] = Object.keys(command);
    if (!command.lsid || /^(hello|ismaster)$/i.test(name)) return undefined;
    // Each kind of command meets each error, three times in a row.
    const kind = `${name} ${command.readConcern?.level} ${typeof command[name] === 'string' && command[name]}`;
    tries.set(kind, (tries.get(kind) ?? -1) + 1);
    return errors[tries.get(kind)] && { ok: 0, errmsg: 'Later.', ...errors[tries.get(kind)] };
  };
  await using tilde = await startTilde({ upstream: relay.uri });
  await exercise(tilde, mongod.client.db(uniqueName()));
  expect([...tries.keys()].join()).toMatch(/getMore.*commitTransaction/);
  expect(tilde.logged.filter((line) => !line.includes('No running server'))).toEqual([]);
});

const refusal = (errmsg) => ({ ok: 0, code: 8000, codeName: 'AtlasError', errmsg });

/** What Atlas documents for its Free and Flex clusters. Each limit is a field, so that a test can lower it. */
function atlas(limits = { collections: 500 }) {
  const namespaces = new Set();
  return (command) => {
    const [name] = Object.keys(command);
    const text = JSON.stringify(command.pipeline ?? []);
    if (name === 'atlasVersion') return { ok: 1 };
    if (
      /"ns\.db":\{"\$in"|showMigrationEvents|\$currentOp/.test(text) ||
      command.$db === 'local' ||
      /^(.etClusterParameter|appendOplogNote|create(User|Role))$/.test(name)
    )
      return refusal(`${name} is not allowed or the syntax is incorrect`);
    if (!['create', 'insert', 'update'].includes(name)) return undefined;
    const namespace = `${command.$db}.${command[name]}`;
    if (command.$db.length > 38 || namespace.length > 95) return refusal(`${namespace} is too long`);
    if (!namespaces.has(namespace) && namespaces.size >= limits.collections)
      return refusal(`cannot create a new collection -- already using ${namespaces.size} collections`);
    namespaces.add(namespace);
    return undefined;
  };
}

test("Tilde keeps to Atlas's rules, and past its limits says what they are", async () => {
  const limits = { collections: 500 };
  using relay = Object.assign(await startStandIn(mongod.port), { answer: atlas(limits) });
  await using tilde = await startTilde({ upstream: relay.uri });
  await exercise(tilde, mongod.client.db(uniqueName()));
  expect(await tilde.run('doctor')).toMatchObject({ ok: true });
  expect(await checkOf(tilde, 'oplog')).toMatchObject({ fix: expect.stringContaining('Atlas') });

  const refused = (message) => ({
    message: expect.stringMatching(message),
    hint: expect.stringContaining('500 collections'),
  });
  const short = mongod.client.db(uniqueName('s'));
  await short.collection('n'.repeat(85)).insertOne({});
  const long = await tilde.fork(await tilde.project({ adopt: short.databaseName }));
  await expect(tilde.run('checkout', { alias: long })).rejects.toMatchObject(refused(/Atlas refused.*too long/));

  const main = await tilde.project();
  await tilde.db(main).collection('c').insertOne({ _id: 1 });
  const fork = await tilde.fork(main);
  limits.collections = 0;
  await expect(tilde.run('checkout', { alias: fork })).rejects.toMatchObject(refused(/already using/));
  limits.collections = 500;
  expect(await all(tilde.db(fork).collection('c'))).toEqual([{ _id: 1 }]);

  relay.answer = ({ update }) => update && refusal('you are over your space quota');
  await expect(tilde.fork(main)).rejects.toThrow('over your space quota');
  expect(await ready(tilde)).toBe(503);
  expect(tilde.logged.join()).toMatch(/space quota.*cannot write its marker/);
  relay.answer = atlas();
  await expect.poll(() => tilde.run('status', { alias: main }), SOON).toMatchObject({ capture: 'ok', gaps: [] });
});

const nine = (reply) => Object.assign(reply, { version: '9.0.0', versionArray: [9, 0, 0, 0] });

test('an untested major version needs the flag: at start, as a source, and after an upgrade', async () => {
  using relay = await startStandIn(mongod.port);
  await using tilde = await startTilde({ upstream: relay.uri });
  const source = mongod.client.db(uniqueName());
  await source.collection('c').insertOne({ _id: 1 });
  const input = { import: relay.uriOf(source.databaseName) };
  relay.rewrite.buildInfo = nine;
  const refused = {
    message: expect.stringContaining('9.0.0'),
    hint: expect.stringContaining('--allow-untested-mongodb'),
  };
  await expect(startTilde({ upstream: relay.uri })).rejects.toMatchObject(refused);
  await expect(tilde.project(input)).rejects.toMatchObject(refused);
  // A new live branch opens a new stream, though the last one never failed. The call ends when the server stops.
  tilde.project().catch(() => {});
  await expect.poll(() => tilde.parts.capture.problem(), SOON).toContain('9.0.0');
  expect(await ready(tilde)).toBe(503);

  await using daring = await startTilde({ upstream: relay.uri, allowUntestedMongodb: true });
  expect(await all(daring.db(await daring.project(input)).collection('c'))).toEqual([{ _id: 1 }]);
});

/** As on 9.0: no buckets are listed, and nothing about a time series is in the stream. */
function hideBuckets(relay) {
  const keeping =
    (wanted) =>
    ({ cursor = {} as any }) => {
      for (const batch of ['firstBatch', 'nextBatch']) if (cursor[batch]) cursor[batch] = cursor[batch].filter(wanted);
    };
  relay.rewrite.listCollections = keeping(({ name }) => !name.startsWith('system.buckets.'));
  relay.rewrite.getMore = relay.rewrite.aggregate = keeping(({ ns }) => !ns?.coll?.endsWith('odd'));
}

const listingAs = (change) => (relay) => {
  relay.rewrite.listCollections = ({ cursor }) =>
    cursor.firstBatch.filter(({ name }) => name === 'odd').forEach(change);
  // A checkout opens the stream again, so the event may be in its first batch.
  relay.rewrite.getMore = relay.rewrite.aggregate = ({ cursor }) => {
    for (const event of cursor?.firstBatch ?? cursor?.nextBatch ?? [])
      if (event.operationType === 'create' && event.ns.coll === 'odd') change({ options: event.operationDescription });
  };
};

test.for([
  ['a time series without buckets', { timeseries }, hideBuckets, true],
  ['an unknown type', {}, listingAs((entry) => Object.assign(entry, { type: 'graph' })), true],
  ['an unknown option', {}, listingAs(({ options }) => Object.assign(options, { columnar: true })), false],
] as const)('%s is refused by name, and on a live branch is a gap', async ([, options, disguise, untested]) => {
  using relay = await startStandIn(mongod.port);
  if (untested) relay.rewrite.buildInfo = nine;
  disguise(relay);
  await using tilde = await startTilde({ upstream: relay.uri, allowUntestedMongodb: untested });
  const source = mongod.client.db(uniqueName());
  await source.createCollection('odd', options);
  for (const input of [{ adopt: source.databaseName }, { import: relay.uriOf(source.databaseName) }])
    await expect(tilde.project(input)).rejects.toThrow('collection "odd"');

  const alias = await tilde.project();
  const odd = await (await tilde.physical(alias)).createCollection('odd', options);
  await expect(tilde.fork(alias)).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  expect(await tilde.run('status', { alias })).toMatchObject({
    capture: 'degraded',
    problem: expect.stringContaining('"odd"'),
  });
  await odd.drop();
  await expect.poll(() => tilde.run('status', { alias }), SOON).toMatchObject({ capture: 'ok' });
});

test('a full disk that keeps such a gap from being recorded does not end the rescans', async () => {
  using relay = await startStandIn(mongod.port);
  listingAs(({ options }) => Object.assign(options, { columnar: true }))(relay);
  await using tilde = await startTilde({ upstream: relay.uri });
  const alias = await tilde.project();
  const { journal } = tilde.parts;
  const [run, refused] = [journal.run.bind(journal), Promise.withResolvers<void>()];
  const odd = await (await tilde.physical(alias)).createCollection('odd');
  await expect(tilde.fork(alias)).rejects.toMatchObject({ code: 'HISTORY_GAP' });
  {
    using _full = vi.spyOn(journal, 'run').mockImplementation((sql, ...parameters) => {
      if (!sql.startsWith('UPDATE gaps')) return run(sql, ...parameters);
      refused.resolve();
      throw new Database.SqliteError('database or disk is full', 'SQLITE_FULL');
    });
    await refused.promise;
  }
  await odd.drop();
  await expect.poll(() => tilde.run('status', { alias }), SOON).toMatchObject({ capture: 'ok' });
});
