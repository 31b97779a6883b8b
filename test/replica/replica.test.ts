import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import Database from 'better-sqlite3';
import { expect, test, vi } from 'vitest';
import { Journal } from '../../src/history/journal/journal.ts';
import { canLead, followReplica } from '../../src/history/replica/follower.ts';
import { segmentsOf } from '../../src/history/replica/mark.ts';
import { LIMITS } from '../../src/history/replica/order.ts';
import { Cluster, contentIn, contentOf, journalIn, SMALL } from './rig.ts';

const fill = (journal, key, bytes = 20_000) => journal.setMeta(key, randomBytes(bytes / 2).toString('hex'));

async function started(options = {}) {
  const cluster = new Cluster(undefined, { limits: LIMITS, ...options });
  const leader = await cluster.lead(cluster.node());
  await leader.shipper.shipped();
  const write = async (key, bytes?) => {
    fill(leader.journal, key, bytes);
    await leader.shipper.shipped();
  };
  const fileOf = (name) => path.join(cluster.url, 'one-replica', name);
  return { cluster, ...leader, write, fileOf };
}

test('a standby fetches only what it lacks, and a leader that has handed over fetches nothing', async () => {
  const { cluster, journal, write, close, stateDir } = await started();
  const standby = cluster.node();
  await cluster.follow(standby);
  await write('a');
  expect(await cluster.follow(standby)).toHaveLength(1);
  const content = contentOf(journal.db);
  expect(contentIn(standby)).toBe(content);
  await close();
  expect(await cluster.follow(stateDir)).toEqual([]);
  const next = await cluster.lead(standby);
  await next.shipper.shipped();
  expect(await cluster.follow(stateDir)).toHaveLength(1);
  expect(contentIn(stateDir)).toBe(contentOf(next.journal.db));
});

test('callers share a shipment, none is made for nothing, and commits that nobody waits for ship by themselves', async () => {
  const { cluster, journal, shipper } = await started({ times: { lagMs: 20 } });
  const { last } = cluster.mark;
  await Promise.all(['a', 'b', 'c'].map((key) => (fill(journal, key), shipper.shipped())));
  await shipper.shipped();
  expect(cluster.mark.last).toBe(last + 1);
  fill(journal, 'd');
  expect(shipper.status().unshippedBytes).toBeGreaterThan(20_000);
  await vi.waitFor(() => expect(shipper.status()).toMatchObject({ mark: { last: last + 2 }, lagMs: 0 }));
});

test('a leader that crashed loses its commits past the cut, and fetches only the last segments', async () => {
  const { cluster, journal, write, crash, stateDir } = await started();
  await write('a');
  journal.emptyLog();
  await write('b');
  const content = contentOf(journal.db);
  fill(journal, 'unshipped');
  await crash();
  expect(new Set(await cluster.follow(stateDir))).toEqual(new Set(segmentsOf(cluster.mark).slice(-1)));
  expect(contentIn(stateDir)).toBe(content);
});

test.each(['Tilde', 'another program'])('a file into which %s has put commits past the cut is rebuilt', async (who) => {
  const { cluster, journal, write, crash, stateDir } = await started();
  await write('a');
  journal.emptyLog();
  const content = contentOf(journal.db);
  fill(journal, 'unshipped');
  if (who === 'Tilde') journal.emptyLog();
  await crash();
  if (who !== 'Tilde') new Database(journalIn(stateDir)).exec('SELECT * FROM meta').close();
  expect(await cluster.follow(stateDir)).toEqual(segmentsOf(cluster.mark));
  expect(contentIn(stateDir)).toBe(content);
});

test('a checkpoint by another program loses no page', async () => {
  const { cluster, journal, write, stateDir } = await started();
  fill(journal, 'a');
  const other = new Database(journalIn(stateDir));
  other.pragma('wal_checkpoint(TRUNCATE)');
  await write('b');
  other.close();
  const standby = cluster.node();
  await cluster.follow(standby);
  expect(contentIn(standby)).toBe(contentOf(journal.db));
});

test('a journal that is half applied is refused, until it has caught up', async () => {
  const { cluster, journal, write } = await started();
  const standby = cluster.node();
  await cluster.follow(standby);
  await write('a');
  await write('b');
  await expect(cluster.follow(standby, { hook: () => Promise.reject(new Error('killed')) })).rejects.toThrow('killed');
  expect(() => new Journal(journalIn(standby))).toThrow(/stopped while it took changes/);
  await cluster.follow(standby);
  expect(contentIn(standby)).toBe(contentOf(journal.db));
});

test('a standby that is stopped while it applies segments leaves a journal that can be read', async () => {
  const { cluster, journal, write } = await started();
  const stateDir = cluster.node();
  await cluster.follow(stateDir);
  await write('a');
  await write('b');
  let closed: Promise<void>;
  const hook = () => void (closed ??= follower.close());
  const follower = await followReplica({ stateDir, url: cluster.url, prefix: cluster.prefix, hook });
  await follower.catchUp(cluster.mark);
  await closed;
  const stopped = new Journal(journalIn(stateDir), { replicated: true });
  expect(contentOf(stopped.db)).toBe(contentOf(journal.db));
  stopped.close();
});

test("another server's history is not overwritten", async () => {
  const { cluster } = await started();
  const stranger = cluster.node();
  const journal = new Journal(journalIn(stranger));
  journal.run("INSERT INTO projects (name, stage, retentionMs, createdAt) VALUES ('shop', 'ready', 1, 1)");
  journal.close();
  const content = contentIn(stranger);
  await expect(cluster.follow(stranger)).rejects.toThrow(/written outside this cluster/);
  expect(contentIn(stranger)).toBe(content);
});

const DAMAGE = {
  'is missing': (file) => fs.rmSync(file),
  'is damaged, cut short': (file) => fs.truncateSync(file, 40),
  'is damaged, with the content of another': (file, other) => fs.copyFileSync(other, file),
};

test.each(Object.keys(DAMAGE))('a segment that %s is named, and the leader mends the replica', async (kind) => {
  const { cluster, journal, shipper, write, fileOf } = await started();
  const [standby, empty] = [cluster.node(), cluster.node()];
  await cluster.follow(standby);
  await write('a');
  await write('b');
  const [other, name] = segmentsOf(cluster.mark).slice(-2);
  DAMAGE[kind](fileOf(name), fileOf(other));
  const message = expect.stringMatching(`Segment ${name} .* ${kind.split(',')[0]}`);
  for (const node of [standby, empty])
    await expect(cluster.follow(node)).rejects.toMatchObject({ code: 'CORRUPT', message });
  expect(await shipper.check(new AbortController().signal)).toEqual([message]);
  expect(await shipper.check(new AbortController().signal)).toEqual([]);
  for (const node of [standby, empty]) {
    await cluster.follow(node);
    expect(contentIn(node)).toBe(contentOf(journal.db));
  }
});

test("a damaged replica leaves a former leader's journal as it was", async () => {
  const { cluster, journal, write, crash, stateDir, fileOf } = await started();
  journal.emptyLog();
  await write('a');
  await write('b');
  const content = contentOf(journal.db);
  await crash();
  fs.rmSync(fileOf(segmentsOf(cluster.mark).at(-1)));
  await expect(cluster.follow(stateDir)).rejects.toMatchObject({ code: 'CORRUPT' });
  const alone = new Journal(journalIn(stateDir));
  expect(contentOf(alone.db)).toBe(content);
  alone.close();
});

test('a leader notices a missing segment by itself', async () => {
  const { cluster, write, fileOf } = await started({ times: { sweepMs: 20 } });
  await write('a');
  const { last } = cluster.mark;
  fs.rmSync(fileOf(segmentsOf(cluster.mark)[0]));
  await vi.waitFor(() => expect(cluster.mark.first).toBeGreaterThan(last));
  expect(cluster.logged).toContainEqual(expect.stringContaining('is missing'));
});

test('a standby whose mark a new base has replaced goes on to the latest', async () => {
  const { cluster, journal, shipper, write } = await started();
  const [standby, old] = [cluster.node(), cluster.mark];
  await write('a');
  await shipper.renew();
  await cluster.follow(standby, {}, old);
  expect(contentIn(standby)).toBe(contentOf(journal.db));
});

test('a stalled store fails those who wait, holds a bounded backlog, and is caught up with', async () => {
  const cluster = new Cluster();
  const objects = await cluster.objects();
  const stall = Promise.withResolvers<void>();
  const put = (name, bytes) => stall.promise.then(() => objects.put(name, bytes));
  const { journal, shipper } = await cluster.lead(cluster.node(), {
    objects: { ...objects, put },
    times: { stallMs: 50 },
  });
  await expect(shipper.shipped()).rejects.toMatchObject({ code: 'STORE_UNAVAILABLE' });
  expect(shipper.status().problem).toMatch(/does not answer/);
  for (let round = 0; round < 100; round++) journal.withoutSync(() => fill(journal, 'a', 200_000));
  expect(shipper.status().unshippedBytes).toBeLessThan(2 ** 20);
  expect(fs.statSync(`${journal.db.name}-wal`).size).toBeLessThan(5 * 2 ** 20);
  stall.resolve();
  await vi.waitFor(() => shipper.shipped(), 10_000);
  const standby = cluster.node();
  await cluster.follow(standby);
  expect(contentIn(standby)).toBe(contentOf(journal.db));
});

test('segments do not pile up behind a store that is slower than the journal', async () => {
  const cluster = new Cluster();
  const objects = await cluster.objects();
  const { promise: finished, resolve: finish } = Promise.withResolvers<void>();
  let [putsLeft, most] = [0, 0];
  const put = async (name, bytes) => {
    // More than a round's pages change while each round is stored.
    if (putsLeft > 0 && putsLeft-- % 4 === 0) journal.withoutSync(() => fill(journal, 'a', 400_000));
    if (putsLeft === 1) finish();
    await objects.put(name, bytes);
    most = Math.max(most, (await Array.fromAsync(objects.list())).length);
  };
  const limits = { ...SMALL, unmarkedJournals: 2 };
  const { journal, shipper } = await cluster.lead(cluster.node(), { objects: { ...objects, put }, limits });
  const standby = cluster.node();
  fill(journal, 'a', 400_000);
  await shipper.shipped();
  const { mark } = cluster;
  await cluster.follow(standby);
  putsLeft = 400;
  fill(journal, 'a', 400_000);
  const shipped = shipper.shipped();
  await finished;
  expect(cluster.mark).toEqual(mark);
  expect(most).toBeLessThan(200);
  await cluster.follow(cluster.node());
  await shipped;
  await cluster.follow(standby);
  expect(contentIn(standby)).toBe(contentOf(journal.db));
});

test('pages that will not shrink are stored as they are, and the others compressed', async () => {
  const { cluster, journal, shipper, fileOf } = await started();
  journal.run('CREATE TABLE blobs (data BLOB)');
  const shipped = async (bytes) => {
    journal.run('INSERT INTO blobs VALUES (?)', bytes);
    await shipper.shipped();
    return fs.readFileSync(fileOf(segmentsOf(cluster.mark).at(-1)));
  };
  expect((await shipped(Buffer.alloc(2 ** 20))).length).toBeLessThan(2 ** 16);
  expect((await shipped(randomBytes(2 ** 20))).readUInt32LE(32)).toBe(journal.tracker.pageBytes);
  const standby = cluster.node();
  await cluster.follow(standby);
  expect(contentIn(standby)).toBe(contentOf(journal.db));
});

test('a deposed leader confirms nothing more, and the next one removes what it put', async () => {
  const { cluster, write, shipper } = await started();
  const next = await cluster.lead(cluster.node());
  await expect(write('late')).rejects.toMatchObject({ code: 'NOT_OWNER' });
  await expect(shipper.renew()).rejects.toMatchObject({ code: 'NOT_OWNER' });
  await next.shipper.renew();
  expect(next.journal.meta('late')).toBeUndefined();
  expect((await Array.fromAsync((await cluster.objects()).list())).sort()).toEqual(segmentsOf(cluster.mark).sort());
});

test('the replica stays within a few times the size of the journal', async () => {
  const cluster = new Cluster();
  const { journal, shipper } = await cluster.lead(cluster.node());
  for (let round = 0; round < 100; round++) {
    journal.withoutSync(() => fill(journal, `key ${round % 5}`, 40_000));
    await shipper.shipped();
    expect(cluster.mark.bytes).toBeLessThan(4 * journal.tracker.pageCount * journal.tracker.pageBytes);
  }
  const objects = await cluster.objects();
  await vi.waitFor(async () =>
    expect(await Array.fromAsync(objects.list())).toHaveLength(segmentsOf(cluster.mark).length),
  );
});

test('a node follows the journal of a later release, and knows that it cannot lead', async () => {
  const { cluster, journal, write } = await started();
  expect(canLead(cluster.mark)).toBe(true);
  journal.db.pragma('user_version = 99');
  await write('a');
  await cluster.follow(cluster.node());
  expect(canLead(cluster.mark)).toBe(false);
});
