// The steps that take time: snapshots and GC, alone, overtaken by other steps, or cut short by a crash.

import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import { branchById, markDeleted } from '../../src/history/branches.ts';
import { shortenChains } from '../../src/history/documents/shorten.ts';
import { takeSnapshot } from '../../src/history/documents/snapshots.ts';
import { collectGarbage } from '../../src/history/gc/gc.ts';
import { storedBytes } from '../../src/history/gc/sizes.ts';
import { lsnAt } from '../../src/history/positions.ts';
import { isReadable } from '../../src/history/recipe.ts';
import { edits, fork, pickWeighted, pin, reset, write } from './edits.ts';
import { recordMerge } from './merges.ts';
import { floorAt, isMidTransaction } from './model.ts';
import { anyPlace, beginDifference, checkState, open, positionOf } from './reads.ts';
import { isCrash } from './rig.ts';

const anyEdit = (game, dice) => pickWeighted(dice, [...edits, [recordMerge, 3]])(game, dice);

async function snapshot(game, dice) {
  const place = anyPlace(game, dice);
  const opened = open(game, place);
  opened?.[Symbol.dispose]();
  if (opened) await takeSnapshot(game.rig.history, positionOf(place));
}

async function shorten({ rig, seen }) {
  while (await shortenChains(rig.history));
  if (rig.journal.get('SELECT 1 FROM folds')) seen.add('a fold');
}

function anyPolicy({ rig }, dice) {
  const maxBytes = dice.oneIn(4) ? dice.below(storedBytes(rig.journal, rig.project) * 1.5) : null;
  return { retentionMs: dice.pick([0, 2, 5, 10, 25, 10_000]), maxBytes };
}

/** The window alone sets the floors. A budget may raise them as far as the heads, and only for a reason. */
async function collect(game, policy) {
  const { rig, model, seen } = game;
  const { retentionMs, maxBytes } = policy;
  const [branches, lastLsn] = [[...model.branches], model.lastLsn];
  const byWindow = branches.map((branch) => floorAt(branch, rig.nowMs - retentionMs));
  const atHeads = branches.map((branch) => floorAt(branch, Infinity));
  // From here on, whatever overtakes the job may find these floors in force.
  for (const [index, branch] of branches.entries()) branch.floor = maxBytes === null ? byWindow[index] : Infinity;
  model.isOverBudget = maxBytes !== null;
  try {
    const result = await collectGarbage(rig.history, rig.project, policy);
    for (const [index, branch] of branches.entries()) {
      if (!model.branches.includes(branch)) continue;
      const { floor } = branchById(rig.journal, branch.id);
      const exhausted = result.overBudget && model.lastLsn === lastLsn;
      assert.ok(floor >= (exhausted ? atHeads : byWindow)[index], 'GC kept what it should have reclaimed');
      if (floor > byWindow[index]) seen.add('a window shortened by the budget');
    }
    return result;
  } finally {
    model.isOverBudget = false;
    for (const branch of model.branches) {
      const { floor } = branchById(rig.journal, branch.id);
      assert.ok(floor <= branch.floor, 'GC cut into the window');
      assert.ok(floor <= branch.head.lsn, 'GC cut above a head');
      branch.floor = floor;
    }
    // A refresh may lead over a deleted branch, none of whose entries is promised.
    for (const branch of new Set(model.entries.values().map((entry) => entry.branch))) {
      if (!model.branches.includes(branch))
        branch.floor = rig.journal.column('SELECT floor FROM branches WHERE id = ?', branch.id)[0] ?? Infinity;
    }
  }
}

/** After a GC that nothing disturbed, all that is stored has a reason to be. */
async function checkNothingLeft({ rig: { journal, store }, model }) {
  const none = (sql) => assert.deepEqual(journal.all(sql), [], sql);
  assert.equal(journal.all('SELECT id FROM branches WHERE deleted = 0').length, model.branches.length);
  none(`SELECT id FROM branches b WHERE deleted > 0 AND NOT EXISTS (SELECT 1 FROM marks WHERE source = b.id)
    AND NOT EXISTS (SELECT 1 FROM branches WHERE parent = b.id)`);
  const live = 'SELECT 1 FROM branches b WHERE b.id = branch';
  none(`SELECT id FROM blocks WHERE NOT EXISTS (${live} AND lastLsn > floor)`);
  none(`SELECT lsn FROM marks WHERE NOT EXISTS (${live} AND (lsn > floor OR op IN ('reset', 'merge', 'unmerge')))`);
  none(`SELECT id FROM folds WHERE NOT EXISTS (${live} AND lsn > floor)`);
  none('SELECT block FROM block_keys WHERE block NOT IN (SELECT id FROM blocks)');
  none('SELECT snapshot FROM snapshot_collections WHERE snapshot NOT IN (SELECT id FROM snapshots)');
  none('SELECT id FROM manifests WHERE id NOT IN (SELECT manifest FROM snapshot_collections)');
  none('SELECT manifest FROM manifest_chunks WHERE manifest NOT IN (SELECT id FROM manifests)');
  none('SELECT id FROM chunks WHERE id NOT IN (SELECT chunk FROM manifest_chunks)');
  const roots = [...model.roots()].map(({ lsn }) => lsn);
  for (const { branch, lsn } of journal.all('SELECT branch, lsn FROM snapshots')) {
    const floor = model.branches.find(({ id }) => id === branch)?.floor ?? Infinity;
    assert.ok(lsn !== null && (lsn >= floor || roots.includes(lsn)), `the snapshot at ${lsn} outlived its use`);
  }
  const hashes = journal.column('SELECT hash FROM chunks ORDER BY hash');
  assert.deepEqual((await Array.fromAsync(store.list())).sort(), hashes);
}

/** With only main left, and no pin or window, no merge base is kept: one snapshot is all that remains. */
export async function checkAllGone(game) {
  const { rig, model } = game;
  const [main, ...others] = model.branches;
  if (isMidTransaction(main)) return;
  rig.journal.run('DELETE FROM pins');
  for (const branch of others.toReversed()) markDeleted(rig.journal, branchById(rig.journal, branch.id));
  await collectGarbage(rig.history, rig.project, { retentionMs: 0, maxBytes: null });
  assert.deepEqual(rig.journal.all('SELECT id FROM blocks UNION ALL SELECT id FROM branches WHERE deleted = 1'), []);
  assert.deepEqual(
    rig.journal.column('SELECT lsn FROM snapshots WHERE lsn > 0'),
    main.head.lsn > 0 ? [main.head.lsn] : [],
  );
}

async function gc(game, dice) {
  const { rig } = game;
  const policy = anyPolicy(game, dice);
  const changes = () => rig.journal.column('SELECT total_changes()')[0];
  const before = changes();
  const dry = dice.oneIn(3) && (await collectGarbage(rig.history, rig.project, { ...policy, dryRun: true }));
  assert.equal(changes(), before);
  // The window goes first, so that what the budget takes besides can be told apart.
  const first = await collect(game, { ...policy, maxBytes: null });
  if (dry && policy.maxBytes === null) assert.deepEqual([dry.entries, dry.snapshots], [first.entries, first.snapshots]);
  if (policy.maxBytes !== null) {
    const second = await collect(game, policy);
    assert.equal(second.overBudget, storedBytes(rig.journal, rig.project) > policy.maxBytes);
    if (first.bytesAfter <= policy.maxBytes) assert.deepEqual(second.floors, []);
  }
  await checkNothingLeft(game);
}

/** Edits and snapshots start between GC's steps, and while it writes and deletes chunks. */
async function gcOvertaken(game, dice) {
  const { rig } = game;
  const snapshots = [];
  let left = 4;
  rig.onStore = async (method) => {
    if (left <= 0 || dice.oneIn(2)) return;
    left--;
    if (method === 'put') return anyEdit(game, dice);
    game.seen.add('a snapshot during a sweep');
    const job = snapshot(game, dice);
    snapshots.push(job);
    // It must wait for the sweep. If it does not, this lets it get ahead.
    await Promise.race([job, setImmediate()]);
  };
  rig.history.hook = () => (dice.oneIn(3) && left-- > 0 ? anyEdit(game, dice) : undefined);
  await collect(game, anyPolicy(game, dice));
  rig.onStore = rig.history.hook = undefined;
  await Promise.all(snapshots);
}

/** A GC with a longer window has chosen its floors when it has to wait for one with a shorter. */
async function twoGcs(game, dice) {
  const { rig, model } = game;
  const retentionMs = dice.below(6);
  await Promise.all([
    collect(game, { retentionMs, maxBytes: null }),
    collectGarbage(rig.history, rig.project, { retentionMs: retentionMs + 1 + dice.below(10), maxBytes: null }),
  ]);
  for (const { id, floor } of model.branches) assert.equal(branchById(rig.journal, id).floor, floor);
}

/** Two tries from one position, each after a reset to it, are compared. Chance alone seldom makes this shape. */
async function twoTries(game, dice) {
  const start = anyPlace(game, dice);
  const tryOnce = () => {
    reset(game, dice, start);
    write(game, dice, start.branch);
    return open(game, { branch: start.branch, entry: start.branch.head });
  };
  using first = tryOnce();
  using second = tryOnce();
  await beginDifference(game, dice, first, second)();
}

/** Opens two states and their difference. Returns what reads them to the end and closes them. */
function beginReads(game, dice) {
  const opened = [open(game, anyPlace(game, dice)), open(game, anyPlace(game, dice))].filter(Boolean);
  const finishDifference = opened.length === 2 ? beginDifference(game, dice, ...opened) : undefined;
  return async () => {
    await finishDifference?.();
    for (const each of opened) await checkState(game, dice, each);
    if (opened.length === 2) await beginDifference(game, dice, ...opened)();
    for (const each of opened) each[Symbol.dispose]();
  };
}

/** Runs `meanwhile` whenever a wait of GC's does not end at once. */
function whenWaiting(part, meanwhile) {
  part.outlast = async (...args) => {
    const finished = Object.getPrototypeOf(part).outlast.apply(part, args);
    if (await Promise.race([finished, setImmediate(true)])) await meanwhile();
    await finished;
  };
  return { [Symbol.dispose]: () => delete part.outlast };
}

/** GC gets as far as it can while reads are open. While it waits for them, others begin and history moves on. */
async function gcDuringReads(game, dice) {
  const { readers, roots } = game.rig.history;
  let finishReads = beginReads(game, dice);
  let left = 3;
  anyEdit(game, dice);
  const moveOn = (what) => async () => {
    game.seen.add(what);
    const finishEarlier = finishReads;
    finishReads = left-- > 0 ? beginReads(game, dice) : async () => {};
    for (let count = 0; count < 3; count++) anyEdit(game, dice);
    await finishEarlier();
  };
  {
    using _reads = whenWaiting(readers, moveOn('a GC that waits for a read'));
    using _roots = whenWaiting(roots, moveOn('a GC that waits for a root'));
    await collect(game, anyPolicy(game, dice));
  }
  await finishReads();
}

/** A call resolves a position before a GC or at one of its steps, and refers to it only when GC waits or has ended. */
async function gcDuringCall(game, dice) {
  const { history, journal } = game.rig;
  const go = Promise.withResolvers<void>();
  let call: Promise<void> | undefined;
  const begin = () =>
    history.roots.during(async () => {
      const place = anyPlace(game, dice);
      const at = { kind: 'lsn', lsn: place.entry.lsn } as const;
      lsnAt(history, branchById(journal, place.branch.id), at);
      if (!isReadable(journal, positionOf(place))) return;
      await go.promise;
      assert.ok(isReadable(journal, positionOf(place)), 'GC took a position that a call had resolved');
      dice.pick([fork, reset, pin])(game, dice, place);
    });
  const step = dice.pick(['before', 'gc planned', 'gc snapshotted', 'gc raised', 'reclaim hidden']);
  history.hook = (reached) => {
    if (reached === step) call ??= begin();
  };
  history.hook('before');
  using _roots = whenWaiting(history.roots, () => {
    game.seen.add('a GC that waits for a call');
    go.resolve();
    return call;
  });
  await collect(game, { ...anyPolicy(game, dice), maxBytes: null });
  history.hook = undefined;
  go.resolve();
  await call;
}

async function crash(game, dice) {
  const { rig, seen } = game;
  const job = dice.pick(['snapshot', 'GC', 'GC']);
  rig.fuse = dice.below(job === 'GC' ? dice.pick([10, 40]) : 8);
  try {
    await (job === 'GC' ? collect(game, anyPolicy(game, dice)) : snapshot(game, dice));
  } catch (error) {
    if (!isCrash(error)) throw error;
    seen.add(`a crash in a ${job}`);
  }
  rig.restart();
}

/** Each with its weight. */
export const jobs = [
  [snapshot, 4],
  [shorten, 4],
  [gc, 2],
  [gcOvertaken, 1],
  [gcDuringReads, 1],
  [gcDuringCall, 2],
  [twoGcs, 1],
  [twoTries, 1],
  [crash, 2],
];
