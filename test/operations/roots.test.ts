// GC against the positions that operations use, and what shows when one has been lost.
import { BSON } from 'mongodb';
import { expect, onTestFinished, test, vi } from 'vitest';
import { documentKey } from '../../src/base/bson/key.ts';
import { readLog } from '../../src/history/log/log.ts';
import { ids, refusal, useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';
import { sharedMongod } from '../support/mongod.ts';

const t = useTilde();
const projectOf = (alias) => alias.split('~')[0];
const shown = async (ref) => ids((await t.run('show', { ref, collection: 'docs' })).documents);

async function put(alias, _id) {
  await t.docs(alias).insertOne({ _id });
  return await t.head(alias);
}

/** Resolves, with the function that lets it go on, once the next call of a method has been reached. */
function pauseAt(object, method) {
  const [reached, go] = [Promise.withResolvers<() => void>(), Promise.withResolvers<void>()];
  const original = object[method].bind(object);
  const spy = vi.spyOn(object, method).mockImplementation(async (...args) => {
    spy.mockRestore();
    reached.resolve(go.resolve);
    await go.promise;
    return original(...args);
  });
  return reached.promise;
}

/** Runs a GC, and lets a paused operation go on when the GC waits for it, or has passed it by. */
function gcAround(alias, go, meanwhile = async () => {}) {
  t.on('gc held up', () => meanwhile().finally(go));
  t.on('gc raised', go);
  onTestFinished(() => ['gc held up', 'gc raised'].forEach((step) => t.on(step, undefined)));
  return t.gc(alias);
}

test('GC waits for a reset that has resolved its target, and meanwhile admits no other old position', async () => {
  const main = await t.seeded(numbered(1));
  const [to, other] = [await put(main, 1), await put(main, 2)];
  await put(main, 3);
  const paused = pauseAt(t.parts.capture, 'barrier');
  const resetting = t.run('reset', { alias: main, to: String(to), backup: 'before' });
  await gcAround(main, await paused, () => refusal(shown(`${main}:${other}`), 'HISTORY_RECLAIMED'));
  const { backup } = await resetting;
  await t.gc(main);
  expect([await shown(main), await shown(backup)]).toEqual([
    [0, 1],
    [0, 1, 2, 3],
  ]);
  await t.converges(main);
});

test('a preview keeps the head that it read, though its source moves on and GC passes it', async () => {
  const [main, fix] = await t.forked(numbered(1));
  await t.run('snapshot.create', { ref: main });
  await t.docs(fix).updateOne({ _id: 0 }, { $set: { seen: true } });
  await put(fix, 1);
  const paused = pauseAt(t.parts.history.store, 'get');
  const previewing = t.preview(fix);
  const go = await paused;
  await put(fix, 2);
  await gcAround(main, go);
  await t.apply(await previewing);
  await t.merge(fix);
  expect(await shown(main)).toEqual([0, 1, 2]);
  expect((await t.run('verify')).problems).toEqual([]);
});

test.for(['gc planned', 'gc snapshotted'])('a pin, a fork and a sandbox that are made at "%s" stay', async (step) => {
  const main = await t.seeded(numbered(1));
  const refs = [];
  for (const _id of [1, 2, 3, 4]) refs.push(`${main}:${await put(main, _id)}`);
  const made = [];
  t.on(step, async () => {
    made.push((await t.run('pin.create', { ref: refs[0], name: 'late' })).ref, await t.fork(refs[1]));
    made.push((await t.run('sandbox.create', { project: projectOf(main), from: refs[2] })).alias);
  });
  await t.gc(main);
  expect((await Promise.all(made.map(shown))).map(({ length }) => length)).toEqual([2, 3, 4]);
});

test("a document's log that GC overtakes ends at the new floor", async () => {
  const main = await t.seeded(numbered(1));
  await t.docs(main).insertOne({ _id: 1, padding: 'x'.repeat(200) });
  for (const n of [1, 2, 3]) await t.docs(main).updateOne({ _id: 1 }, { $set: { n } });
  const head = await t.head(main);
  const { history, journal } = t.parts;
  const [{ branch, collection }] = journal.all('SELECT branch, collection FROM blocks ORDER BY id DESC LIMIT 1');
  const filter = { collections: [collection], key: documentKey(Buffer.from(BSON.serialize({ _id: 1 }))) };
  let reading: Promise<unknown> | undefined;
  // It finds the patches before the floor rises, and looks for the image below them afterwards.
  t.on('gc snapshotted', () => void (reading = readLog(history, { branch, lsn: head }, filter, 2)));
  await t.gc(main);
  expect(await reading).toEqual({ entries: [], more: false, reclaimed: head });
});

test('a lost position is named by verify, status and doctor, and GC does no more harm', async () => {
  const main = await t.seeded(numbered(1));
  const to = await put(main, 1);
  await t.run('pin.create', { ref: main, name: 'one' });
  const fix = await t.fork(main);
  await put(fix, 9);
  const { plan } = await t.preview(fix);
  const floor = await put(main, 2);
  await t.gc(main);
  await t.run('reset', { alias: main, to: 'one' });
  const head = await put(main, 3);
  const { journal } = t.parts;
  const own = `branch = (SELECT b.id FROM branches b JOIN projects p ON p.id = project WHERE p.name = ? AND parent IS NULL)`;
  journal.run(`UPDATE snapshots SET lsn = NULL WHERE lsn = ? AND ${own}`, to, projectOf(main));

  const { ok, problems } = await t.run('verify');
  expect([ok, problems.map((problem) => problem.split(/,| cannot/)[0])]).toEqual([
    false,
    [
      ...[`The head of ${main}`, `Pin ${main}:one`, `The merge base of plan ${plan}`],
      ...[`The fork point of ${fix}`, `The merge base of ${fix} and ${main}`],
    ],
  ]);
  for (const input of [{ alias: main }, {}])
    expect(await t.run('status', input)).toMatchObject({ capture: 'degraded' });
  const { checks } = await t.run('doctor');
  expect(checks.find(({ name }) => name === 'history')).toMatchObject({ outcome: 'failed' });

  expect(await t.gc(main)).toMatchObject({ floors: [], entries: 0 });
  expect(await t.run('status', { alias: main })).toMatchObject({ floor, head });
  await t.run('project.delete', { name: projectOf(main), yes: true });
  expect(await t.run('status')).toMatchObject({ capture: 'ok' });
});

test.for(['adopt', 'import'])('the past before an %s is unknown, also once GC has taken its entry', async (how) => {
  const own = t.direct.db(`${how}${Date.now()}`);
  await own.collection('docs').insertMany(numbered(2));
  const source = new URL(sharedMongod().uri);
  source.pathname = own.databaseName;
  const main = await t.project({ [how]: how === 'adopt' ? own.databaseName : source.href });
  await put(main, 2);
  for (const afterGc of [false, true]) {
    if (afterGc) await t.gc(main);
    for (const at of ['0', '1', '2020-01-01T00:00:00Z']) {
      const ref = `${main}:${at}`;
      const calls = {
        reset: { alias: main, to: at },
        'branch.create': { alias: `${projectOf(main)}~early`, from: ref },
        'pin.create': { ref, name: 'early' },
        undo: { alias: main, from: '0', to: at },
        diff: { ref, to: main },
        show: { ref, collection: 'docs' },
      };
      for (const [name, input] of Object.entries(calls)) await refusal(t.run(name, input), 'POSITION_INVALID');
      await expect(t.read(ref)).rejects.toThrow(/unknown|did not exist/);
    }
  }
  expect(ids(await t.read(main))).toEqual([0, 1, 2]);
});
