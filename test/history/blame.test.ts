// Who last changed each field, against a model that keeps every version.
import { isDeepStrictEqual } from 'node:util';
import { expect, test } from 'vitest';
import { signIfBusy } from '../../src/history/authors/sign-snapshots.ts';
import { EPOCH_LSNS } from '../../src/history/block.ts';
import { branchById, markDeleted } from '../../src/history/branches.ts';
import { appendReset } from '../../src/history/branching/reset.ts';
import { takeSnapshot } from '../../src/history/documents/snapshots.ts';
import { closeGap, openGap, openGaps } from '../../src/history/gaps.ts';
import { checkStored } from '../../src/history/gc/integrity.ts';
import { storedBytes } from '../../src/history/gc/sizes.ts';
import { insertPin } from '../../src/history/pins.ts';
import { appendTo } from '../../src/history/writer.ts';
import { isCrash, Rig } from './rig.ts';
import { dice as diceFor, plain } from './samples.ts';
import { blame, collect, fork, head, send } from './signed.ts';

const SCALE = Number(process.env.TILDE_TEST_SCALE ?? 1);
const USERS = ['ann', 'bob', 'cy', null];
const IDS = [1, 2, 3, 'four', 'é'];

const create = (rig, options = {}) =>
  appendTo(rig.history, rig.main.id, (writer) => writer.create(plain('c', options)));
const isObject = (value) => typeof value === 'object' && !Array.isArray(value);
const authorsManifests = (rig) =>
  rig.journal.column('SELECT authors FROM snapshot_collections WHERE authors IS NOT NULL');

function anyObject(dice, depth = 0) {
  const value = () => (depth < 2 && dice.oneIn(3) ? anyObject(dice, depth + 1) : dice.pick([0, 1, [], [1]]));
  return Object.fromEntries(['a', 'b', 'ü'].filter(() => !dice.oneIn(3)).map((name) => [name, value()]));
}

/** Any of the ways in which an oplog could say it, with values that stay as they were among them. */
function diffOf(dice, before, after) {
  const diff = {};
  for (const name of Object.keys(before)) if (!(name in after)) (diff['d'] ??= {})[name] = false;
  for (const [name, value] of Object.entries(after)) {
    const old = before[name];
    if (isDeepStrictEqual(old, value) && !dice.oneIn(3)) continue;
    if (isObject(old) && isObject(value) && !dice.oneIn(3)) diff[`s${name}`] = diffOf(dice, old, value);
    else if (old?.length === 0 && value.length === 1) diff[`s${name}`] = { a: true, u0: 1 };
    else (diff[name in before && !dice.oneIn(4) ? 'u' : 'i'] ??= {})[name] = value;
  }
  return diff;
}

function leavesOf(value, path = []) {
  const names = isObject(value) ? Object.keys(value) : [];
  return names.length > 0 ? names.flatMap((name) => leavesOf(value[name], [...path, name])) : [[path.join('.'), value]];
}

function modelAfter(old, document, write) {
  const before = new Map(old ? leavesOf(old.document) : []);
  const by = leavesOf(document).map(([path, value]) => [
    path,
    isDeepStrictEqual(before.get(path), value) ? old.by[path] : write,
  ]);
  return { document, by: Object.fromEntries(by) };
}

async function play(seed) {
  const dice = diceFor(seed);
  const sizes = {
    blockBytes: dice.pick([1, 600, 4000]),
    recentKeys: dice.pick([1, 24, 512]),
    chunkBytes: dice.pick([200, 2000]),
    chainBytes: 2 ** 18,
    sortBytes: dice.pick([1500, 2 ** 20, 2 ** 20]),
  };
  using rig = new Rig({ sizes });
  const collection = create(rig, dice.oneIn(4) ? { capped: true, size: 4096 } : {});
  const branches = [{ ...rig.main, now: { collection, documents: new Map() }, past: [] }];
  const kept = [];

  function write(branch) {
    const [_id, user, fields] = [dice.pick(IDS), dice.pick(USERS), anyObject(dice)];
    const documents = new Map(branch.now.documents);
    const { _id: _, ...old } = documents.get(_id)?.document ?? {};
    const deletes = documents.has(_id) && dice.oneIn(8);
    const lsn = send(rig, branch, user, branch.now.collection, (pen) => {
      if (deletes) pen.delete(_id);
      else if (documents.has(_id) && !dice.oneIn(3)) pen.patch(_id, diffOf(dice, old, fields));
      else pen.put({ _id, ...fields });
    });
    if (deletes) documents.delete(_id);
    else documents.set(_id, modelAfter(documents.get(_id), { _id, ...fields }, { user, lsn }));
    branch.now = { ...branch.now, documents };
    branch.past.push({ lsn, now: branch.now });
  }

  async function check({ position, now }) {
    for (const _id of IDS) {
      const found = await blame(rig, position, now.collection.name, _id, (each) => each);
      const expected = now.documents.get(_id);
      expect(found?.document).toEqual(expected?.document);
      for (const [path, { user, lsn }] of Object.entries<any>(expected?.by ?? {})) {
        // Where nobody's name is known, GC need not keep the entry's place either.
        if (user === null && found.by[path] === null) continue;
        expect([path, found.by[path]?.signer.user, found.by[path]?.lsn]).toEqual([path, user, lsn]);
      }
    }
  }

  const here = (branch) => ({ position: head(rig, branch), now: branch.now });
  const steps = {
    fork(branch) {
      kept.push(here(branch));
      branches.push({ ...fork(rig, `b${kept.length}`, branch), now: branch.now, past: [] });
    },
    pin(branch) {
      kept.push(here(branch));
      insertPin(rig.journal, branchById(rig.journal, branch.id), `p${kept.length}`, head(rig, branch).lsn, rig.nowMs);
    },
    reset(branch) {
      const to = dice.pick(branch.past.filter(({ lsn }) => lsn >= branchById(rig.journal, branch.id).floor));
      if (!to) return;
      appendReset(rig.history, branch.id, { branch: branch.id, lsn: to.lsn }, []);
      Object.assign(branch, { now: to.now, past: branch.past.filter(({ lsn }) => lsn <= to.lsn) });
    },
    rename(branch) {
      const { collection: old } = branch.now;
      const renamed = appendTo(rig.history, branch.id, (writer) => writer.alter(old, { ...old, name: `${old.name}c` }));
      branch.now = { ...branch.now, collection: renamed };
    },
    async snapshot(branch) {
      await takeSnapshot(rig.history, head(rig, branch));
      if (!dice.oneIn(3)) await signIfBusy(rig.history, head(rig, branch));
    },
    skipEpochs: () => rig.journal.run('UPDATE projects SET lastLsn = lastLsn + ?', dice.pick([1, 700]) * EPOCH_LSNS),
    async gc() {
      if (dice.oneIn(3)) rig.fuse = dice.below(30);
      const retentionMs = dice.pick([0, 5, 20]);
      await collect(rig, retentionMs).catch((error) => {
        if (!isCrash(error)) throw error;
        rig.restart();
      });
      rig.fuse = Infinity;
    },
  };
  for (let step = 0; step < 90; step++) {
    const branch = dice.pick([branches[0], ...branches]);
    if (dice.oneIn(4)) await dice.pick([...Object.values(steps), steps.gc])(branch);
    else write(branch);
    if (dice.oneIn(10)) await check(here(branch));
  }
  for (const place of [...kept, ...branches.map(here)]) await check(place);
}

test('agrees with a model across forks, resets, renames, snapshots, GC and crashes', {
  timeout: 120_000 * SCALE,
}, async () => {
  for (let seed = 1; seed <= 60 * SCALE; seed++)
    await play(seed).catch((cause) => Promise.reject(new Error(`With seed ${seed}`, { cause })));
});

test('nothing inside a gap has an author, since the write before it may have been missed', async () => {
  using rig = new Rig();
  const c = create(rig);
  send(rig, rig.main, 'ann', c, (pen) => pen.put({ _id: 1, kept: 1, missed: 1, set: 1 }));
  appendTo(rig.history, rig.main.id, (writer) => openGap(rig.journal, writer, c, 'the oplog was lost'));
  send(rig, rig.main, 'bob', c, (pen) => pen.patch(1, { u: { set: 1 } }));
  send(rig, rig.main, 'bob', c, (pen) => pen.put({ _id: 1, kept: 1, missed: 2, set: 1 }));
  appendTo(rig.history, rig.main.id, (writer) => closeGap(rig.journal, writer, openGaps(rig.journal, rig.main.id)[0]));
  send(rig, rig.main, 'cy', c, (pen) => pen.patch(1, { i: { later: 1 } }));
  const by = { _id: 'ann', kept: 'ann', missed: null, set: null, later: 'cy' };
  expect((await blame(rig, head(rig), 'c', 1)).by).toEqual(by);
  await collect(rig);
  expect((await blame(rig, head(rig), 'c', 1)).by).toEqual(by);
});

test('authors are counted, verified and reclaimed like other chunks, and cost nothing where none is known', async () => {
  using rig = new Rig();
  const c = create(rig);
  const fill = (pen) => Array.from({ length: 3000 }, (_, _id) => pen.put({ _id, n: 0 }));
  send(rig, rig.main, null, c, fill);
  await collect(rig);
  expect(authorsManifests(rig)).toEqual([]);

  const work = fork(rig, 'work');
  send(rig, work, 'ann', c, (pen) => Array.from({ length: 3000 }, (_, _id) => pen.patch(_id, { u: { n: 1 } })));
  await collect(rig);
  const stored = () => rig.journal.column('SELECT total(stored) FROM chunks')[0];
  expect(storedBytes(rig.journal, rig.project)).toBe(stored());
  const chunksOf = ([manifest]) =>
    rig.journal.column('SELECT hash FROM manifest_chunks JOIN chunks ON id = chunk WHERE manifest = ?', manifest);
  const first = chunksOf(authorsManifests(rig));
  expect(first.length).toBeGreaterThan(5);

  send(rig, work, 'bob', c, (pen) => pen.patch(1500, { u: { n: 2 } }));
  await collect(rig);
  const added = chunksOf(authorsManifests(rig)).filter((hash) => !first.includes(hash));
  expect(added.length).toBeLessThanOrEqual(2);
  expect((await blame(rig, head(rig, work), 'c', 1500)).by).toEqual({ _id: null, n: 'bob' });

  await rig.store.put(added[0], Buffer.from('damaged'));
  const problems = [];
  await checkStored(rig.history, rig.project, (each) => problems.push(each), {
    signal: new AbortController().signal,
    progress() {},
  });
  expect(problems).toEqual([expect.stringContaining('It affects shop~work.')]);

  markDeleted(rig.journal, branchById(rig.journal, work.id));
  await collect(rig);
  const left = await Array.fromAsync(rig.store.list());
  expect(left.filter((hash) => [...first, ...added].includes(hash))).toEqual([]);
});

test('GC leaves the entries whose authors may still come', async () => {
  using rig = new Rig();
  const c = create(rig);
  const settled = send(rig, rig.main, 'ann', c, (pen) => pen.put({ _id: 1 }));
  const waiting = send(rig, rig.main, null, c, (pen) => pen.put({ _id: 2 }));
  rig.history.unclaimedFrom = () => waiting;
  await collect(rig);
  expect(branchById(rig.journal, rig.main.id).floor).toBe(settled);
});

test('a document with many versions is read without holding the thread', async () => {
  using rig = new Rig();
  const c = create(rig);
  send(rig, rig.main, 'ann', c, (pen) => pen.put({ _id: 1, list: [], n: 0 }));
  // Building each version whole would copy 50 GB.
  const last = send(rig, rig.main, 'bob', c, (pen) => {
    for (let n = 0; n < 100_000; n++) pen.patch(1, { u: { n: n + 1 }, slist: { a: true, [`u${n}`]: n } });
  });
  let turns = 0;
  const ticking = setInterval(() => turns++, 0);
  const { by, document } = await blame(rig, head(rig), 'c', 1, ({ signer, lsn }) => [signer.user, lsn]);
  clearInterval(ticking);
  expect(by).toEqual({ _id: ['ann', 2], list: ['bob', last], n: ['bob', last] });
  expect(document.list).toHaveLength(100_000);
  expect(turns).toBeGreaterThan(1);
});
