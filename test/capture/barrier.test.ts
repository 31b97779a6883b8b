import { serialize } from 'bson';
import pMap from 'p-map';
import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Markers } from '../../capture/markers.ts';
import { documentKey } from '../../src/base/bson/key.ts';
import { entriesOfKey } from '../../src/history/key-index.ts';
import { startServe } from '../support/cli.ts';
import { numbered } from '../support/contents.ts';
import { sharedMongod } from '../support/mongod.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde } from '../support/tilde.ts';

test('with --barrier each kind of write is in the journal when it is acknowledged', async () => {
  await using tilde = await startTilde({ barrier: true });
  const db = tilde.db(await tilde.project());
  const c = db.collection('c', { writeConcern: { w: 1 } });
  const writes = [
    () => c.insertOne({ _id: 1 }),
    () => c.findOneAndUpdate({}, { $set: { n: 1 } }),
    () => c.createIndex({ n: 1 }),
    () => tilde.client.withSession((session) => session.withTransaction(() => c.insertMany([{}, {}], { session }))),
    () => c.aggregate([{ $merge: 'merged' }]).toArray(),
    () => db.command({ convertToCapped: 'merged', size: 4096 }),
    () => c.deleteOne({ _id: 1 }),
    () => c.drop(),
  ];
  const { journal } = tilde.parts;
  const head = () => journal.column('SELECT head FROM branches')[0];
  for (const write of writes) {
    const before = head();
    await write();
    const acknowledged = head();
    expect(acknowledged, String(write)).toBeGreaterThan(before);
    await tilde.parts.capture.barrier([1]);
    expect(head(), String(write)).toBe(acknowledged);
  }
});

test('with --barrier each of many concurrent writes is in the journal when it is acknowledged', async () => {
  await using tilde = await startTilde({ barrier: true });
  const c = await tilde.db(await tilde.project()).createCollection('c');
  const { history, journal } = tilde.parts;
  const write = async (_id) => {
    await c.insertOne({ _id }, { writeConcern: { w: _id % 7 === 0 ? 1 : 'majority' } });
    const span = { branch: 1, after: 0, upTo: journal.column('SELECT head FROM branches')[0] };
    const [collection] = journal.column('SELECT collection FROM blocks');
    expect([...entriesOfKey(history, span, collection, documentKey(Buffer.from(serialize({ _id }))))]).toHaveLength(1);
  };
  await pMap(Array(1000).keys(), write, { concurrency: 32 });
});

test('kill -9 in the middle of a backlog loses and doubles nothing', async () => {
  const stateDir = temporaryDirectory();
  await using tilde = await startTilde({ stateDir });
  const alias = await tilde.project();
  const c = await (await tilde.physical(alias)).createCollection('c');
  await tilde.restart(async () => {
    for (let round = 0; round < 3; round++) {
      const server = await startServe(stateDir, ['--upstream', sharedMongod().uri]);
      const documents = numbered(9000).map(({ n }) => ({ _id: round * 9000 + n }));
      await tilde.direct.withSession((session) => session.withTransaction(() => c.insertMany(documents, { session })));
      server.child.kill('SIGKILL');
      await server.ended;
    }
  });
  const { head } = await tilde.run('status', { alias });
  expect([head, ...tilde.parts.journal.column('SELECT total(entries) FROM blocks')]).toEqual([27_001, 27_000]);
  await tilde.converges(alias);
});

test('those who come during a marker share the next, and never one that began before them', async () => {
  const writes = [];
  const markers = new Markers(
    0,
    (seq) => (writes[seq] = Promise.withResolvers()).promise,
    expect.unreachable,
    pino({ enabled: false }),
  );
  for (let n = 0; n < 4; n++) void markers.wait();
  expect(markers.due(1)).toHaveLength(1);
  writes[1].resolve();
  await vi.waitFor(() => expect(writes).toHaveLength(3));
  expect(markers.due(2)).toHaveLength(4);
});

test("a single write's own event answers its barrier, and a marker does where none comes", async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => vi.useRealTimers());
  const write = vi.fn(async () => {});
  const markers = new Markers(0, write, expect.unreachable, pino({ enabled: false }));
  const answered = [];
  for (const time of [5n, 6n]) void markers.waitForEvent(time).then(() => answered.push(time));
  markers.stored(5n);
  await vi.advanceTimersByTimeAsync(0);
  expect([answered, write.mock.calls]).toEqual([[5n], []]);
  await vi.runAllTimersAsync();
  expect([answered, write.mock.calls]).toEqual([[5n], [[1]]]);
  markers.due(1)[0].resolve(undefined);
  await vi.advanceTimersByTimeAsync(0);
  expect(answered).toEqual([5n, 6n]);
});

test('a barrier gives up when capture stalls, but not while it works through a backlog', async () => {
  using now = vi.spyOn(performance, 'now').mockReturnValue(0);
  const markers = new Markers(0, async () => {}, expect.unreachable, pino({ enabled: false }));
  const barrier = markers.wait();
  void markers.wait(() => {});
  now.mockReturnValue(25_000);
  markers.progress();
  now.mockReturnValue(50_000);
  markers.expire(undefined);
  expect(markers.due(9)).toHaveLength(2);
  now.mockReturnValue(60_000);
  markers.expire(undefined);
  await expect(barrier).rejects.toMatchObject({ code: 'TIMEOUT' });
  expect(markers.hasActions).toBe(true);
});
