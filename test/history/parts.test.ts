// Seeded histories of partial merges. The model knows no merge base: a state is the set of writes that it has had, and a
// merge adds those that it selects. Each write shows in the state, and would show twice in a counter.
import assert from 'node:assert/strict';
import { deserialize } from 'bson';
import { expect, test } from 'vitest';
import { documentKey } from '../../src/base/bson/key.ts';
import { indexName, sameBytes, sortIndexes } from '../../src/base/catalog/collection.ts';
import { hasCode } from '../../src/base/errors.ts';
import { isAmbiguous } from '../../src/base/merge/fields.ts';
import { documentValue } from '../../src/base/merge/values.ts';
import { openBase, pastBetween } from '../../src/features/merge/bases/open-base.ts';
import { outcomeOf } from '../../src/features/merge/plans/outcome.ts';
import { closingOf, storedBases } from '../../src/features/merge/plans/record.ts';
import { reverseMerges } from '../../src/features/merge/plans/reverse.ts';
import { compareSides } from '../../src/features/merge/preview/compare-sides.ts';
import { PartSelection } from '../../src/features/merge/preview/part.ts';
import { branchById, markDeleted } from '../../src/history/branches.ts';
import { forkBranch } from '../../src/history/branching/fork.ts';
import { appendReset } from '../../src/history/branching/reset.ts';
import { lookUp } from '../../src/history/documents/lookup.ts';
import { State } from '../../src/history/documents/state.ts';
import { collectGarbage } from '../../src/history/gc/gc.ts';
import { holderOf } from '../../src/history/lineage.ts';
import { headOf } from '../../src/history/positions.ts';
import { appendTo } from '../../src/history/writer.ts';
import { pickWeighted } from './edits.ts';
import { all } from './reads.ts';
import { Rig } from './rig.ts';
import { bson, dice as diceFor, plain } from './samples.ts';

const SEED = Number(process.env.TILDE_TEST_SEED ?? 1);
const SCALE = Number(process.env.TILDE_TEST_SCALE ?? 1);
const NAMES = ['a', 'b'];
const KEY = documentKey(bson({ _id: 1 }));
const task = { signal: new AbortController().signal, progress() {} };

/** A branch has `stops`: the positions on the way to its head, each with its writes. */
const now = (branch) => branch.stops.at(-1);
const head = ({ rig }, { id }) => holderOf(rig.journal, headOf(branchById(rig.journal, id)));
const arrive = (game, branch, writes) => branch.stops.push({ position: head(game, branch), writes });

/** Below a floor, nothing promises that a position or its merge bases can be read. */
const inWindow = ({ rig }, branch) =>
  branch.stops.filter(
    (stop) =>
      stop === now(branch) ||
      (stop.position.branch === branch.id && stop.position.lsn >= branchById(rig.journal, branch.id).floor),
  );

/** Each collection has one document. A write gives it a field and counts it, or makes an index. */
function expected(game, writes, name) {
  const own = [...writes].filter((write) => write.collection === name);
  const fields = own.filter(({ isIndex }) => !isIndex);
  return {
    document: {
      _id: 1,
      n: game.counts ? fields.length : 0,
      ...Object.fromEntries(fields.map((write) => [write.name, true])),
    },
    indexes: own.flatMap((write) => (write.isIndex ? write.name : [])).sort(),
  };
}

const shown = (collection, image) => ({
  document: deserialize(image),
  indexes: collection.indexes.map(indexName).sort(),
});

async function read(game, position, name) {
  using state = new State(game.rig.history, position);
  const collection = state.catalog.get(name);
  return { collection, image: (await lookUp(state, collection, [KEY]))[0] };
}

async function write(game, dice, branch) {
  const made = { name: `w${game.names++}`, collection: dice.pick(NAMES), isIndex: dice.oneIn(4) };
  const { collection, image } = await read(game, head(game, branch), made.collection);
  const [old, index] = [deserialize(image), bson({ v: 2, key: { [made.name]: 1 }, name: made.name })];
  appendTo(game.rig.history, branch.id, (writer) => {
    if (made.isIndex) writer.alter(collection, { ...collection, indexes: sortIndexes([...collection.indexes, index]) });
    else writer.put(collection, bson({ ...old, n: old.n + Number(game.counts), [made.name]: true }));
  });
  arrive(game, branch, new Set([...now(branch).writes, made]));
}

/** Logs the collections' new states as one transaction. */
async function log(game, branch, states, marks) {
  const olds = await Promise.all(states.map(({ collection }) => read(game, head(game, branch), collection.name)));
  appendTo(game.rig.history, branch.id, (writer) => {
    writer.atomically();
    for (const [at, { collection, image }] of states.entries()) {
      const old = olds[at];
      if (!Buffer.concat(collection.indexes).equals(Buffer.concat(old.collection.indexes)))
        writer.alter(old.collection, collection);
      if (image && !sameBytes(image, old.image)) writer.put(old.collection, image);
    }
    for (const { op, ...fields } of marks) writer.meta(op, fields);
  });
}

/** Returns the target's writes after a merge of any part, or undefined if there was none to apply. */
async function applyPart(game, dice, target) {
  const { history, journal } = game.rig;
  const source = dice.pick(game.branches.filter((branch) => branch !== target));
  if (!source) return undefined;
  const stops = inWindow(game, source);
  const to = dice.oneIn(3) ? dice.pick(stops) : now(source);
  const from = dice.oneIn(2) ? dice.pick(stops.filter(({ position }) => position.lsn < to.position.lsn)) : undefined;
  const request = { collection: dice.oneIn(3) ? [dice.pick(NAMES)] : undefined, schemaOnly: dice.oneIn(5) };
  const rules = { numbers: 'add' };
  const isSelected = (each) =>
    !from?.writes.has(each) &&
    (request.collection?.includes(each.collection) ?? true) &&
    (each.isIndex || !request.schemaOnly);
  const brought = new Set(to.writes.values().filter(isSelected)).difference(now(target).writes);
  game.played.push(JSON.stringify({ source: source.id, from: from?.position, to: to.position, ...request }));

  using ours = new State(history, head(game, target));
  using theirs = new State(history, to.position);
  const past = pastBetween(history, ours.position, theirs.position, from?.position);
  using base = openBase(history, past, target.id);
  const shared = now(target)
    .writes.union(from?.writes ?? new Set())
    .intersection(to.writes);
  for (const name of game.counts ? [] : NAMES) {
    const collection = base.catalog.get(name);
    const [image] = await base.images(collection, [KEY]);
    // GC does not keep the base of two merge bases, and without it what they disagree on is unknown.
    if (game.hasCollected && isAmbiguous(documentValue(image))) {
      game.tally.conflicts++;
      return undefined;
    }
    assert.deepEqual(shown(collection, image), expected(game, shared, name));
  }

  const plan = { id: ++game.plans, project: game.rig.project, rules: JSON.stringify(rules) };
  const asked = { ...request, plan: plan.id, from: from?.position, rules, source: 'theirs', target: 'ours' };
  const selection = new PartSelection(asked, { base, ours, theirs });
  using _outputs = { [Symbol.dispose]: () => journal.run('DELETE FROM outputs') };
  const compared = await compareSides(
    history,
    plan,
    { base, ours, theirs, selection },
    async () => new Map(),
    task,
  ).catch((error) => (hasCode(error, 'INVALID_ARGUMENT') ? assert.equal(brought.size, 0) : Promise.reject(error)));
  if (!compared) return undefined;
  if (compared.conflicts > 0) {
    // A counter on which two merge bases disagree is a conflict, as it is between whole merges.
    assert.ok(game.counts && (past.positions.length > 1 || past.pieces.length > 0));
    game.tally.conflicts++;
    return undefined;
  }
  const outcome = await outcomeOf(history, plan, compared.slots);
  const documents = await all(outcome.documents());
  const states = outcome.collections.map(({ after }, at) => ({
    collection: after,
    image: documents.find(({ collection }) => collection === at)?.after,
  }));
  const part = selection.part(compared.slots);
  const row = { ...plan, source: to.position.branch, sourceLsn: to.position.lsn, bases: storedBases(past) };
  await log(game, target, states, closingOf({ ...row, part: part ? JSON.stringify(part) : null }));
  game.tally.merges++;
  if (past.pieces.some(({ pick }) => pick)) game.tally.afterPicks++;
  return now(target).writes.union(brought);
}

/** Some are taken back at once, whole or for one collection, and some of those are brought back. */
async function merge(game, dice, branch) {
  let before = now(branch);
  const writes = await applyPart(game, dice, branch);
  if (!writes) return;
  let after = { position: head(game, branch), writes };
  while (dice.oneIn(3)) {
    const only = dice.oneIn(2) ? dice.pick(NAMES) : undefined;
    const names = only ? [only] : NAMES;
    game.played.push(`undo ${only}`);
    const marks = reverseMerges(game.rig.journal, after.position, before.position, after.position, undefined, only);
    await log(game, branch, await Promise.all(names.map((name) => read(game, before.position, name))), marks);
    const those = ({ writes: held }, isUndone) =>
      [...held].filter((each) => names.includes(each.collection) === isUndone);
    [before, after] = [
      after,
      { position: head(game, branch), writes: new Set([...those(before, true), ...those(after, false)]) },
    ];
  }
  arrive(game, branch, after.writes);
}

function fork(game, dice, parent) {
  if (game.branches.length > 3) return;
  const stop = dice.pick(inWindow(game, parent));
  const row = branchById(game.rig.journal, parent.id);
  const lsn = stop === now(parent) ? row.head : stop.position.lsn;
  const { id } = forkBranch(game.rig.history, { name: `b${game.names++}`, parent: row, lsn, frozen: false });
  game.branches.push({ id, parent, stops: [stop] });
}

function reset(game, dice, branch) {
  const stop = dice.pick(inWindow(game, branch));
  appendReset(game.rig.history, branch.id, stop.position, []);
  branch.stops.length = branch.stops.indexOf(stop) + 1;
  arrive(game, branch, stop.writes);
}

function refresh(game, _dice, branch) {
  if (!branch.parent) return;
  appendReset(game.rig.history, branch.id, now(branch.parent).position, []);
  branch.stops = [];
  arrive(game, branch, now(branch.parent).writes);
}

function remove(game, _dice, branch) {
  if (!branch.parent || game.branches.some(({ parent }) => parent === branch)) return;
  markDeleted(game.rig.journal, branchById(game.rig.journal, branch.id));
  game.branches.splice(game.branches.indexOf(branch), 1);
}

function collect(game, dice) {
  game.hasCollected = true;
  return collectGarbage(game.rig.history, game.rig.project, { retentionMs: dice.pick([0, 3, 10]), maxBytes: null });
}

const steps = [
  [write, 14],
  [merge, 12],
  [fork, 3],
  [reset, 1],
  [refresh, 1],
  [remove, 1],
  [collect, 2],
];

/** Main with its collections, and one fork. */
function begin(counts, tally) {
  const rig = new Rig();
  const main = { id: rig.main.id, stops: [] };
  const game = { rig, counts, tally, branches: [main], names: 0, plans: 0, played: [] };
  appendTo(rig.history, main.id, (writer) => {
    for (const name of NAMES) writer.put(writer.create(plain(name)), bson({ _id: 1, n: 0 }));
  });
  arrive(game, main, new Set());
  fork(game, diceFor(0), main);
  return game;
}

async function play(seed, counts, tally) {
  const [dice, game] = [diceFor(seed), begin(counts, tally)];
  using rig = game.rig;
  try {
    for (let count = 0; count < 40; count++, rig.nowMs++) {
      const [step, branch] = [pickWeighted(dice, steps), dice.pick(game.branches)];
      game.played.push(`\n${step.name} ${branch.id}@${head(game, branch).lsn}`);
      await step(game, dice, branch);
      for (const name of step === merge ? NAMES : []) {
        const { collection, image } = await read(game, head(game, branch), name);
        assert.deepEqual(shown(collection, image), expected(game, now(branch).writes, name));
      }
    }
  } catch (cause) {
    throw new Error(`Seed ${seed}, after ${game.played.join(' ')}`, { cause });
  }
}

test.each([
  ['the base holds just the writes that both sides have had', false],
  ['a counter gets each write exactly once', true],
])('through partial merges, picks, undos and GC, %s', { timeout: 120_000 * SCALE }, async (_what, counts) => {
  const tally = { merges: 0, afterPicks: 0, conflicts: 0 };
  for (let count = 0; count < 80 * SCALE; count++) await play(SEED * 1_000_000 + count, counts, tally);
  expect(tally.afterPicks).toBeGreaterThan(tally.merges / 20);
  expect(tally.conflicts).toBeLessThan(tally.merges / 10);
});

test('GC keeps what a pick needs while its source lives, and nothing once that has gone', async () => {
  const game = begin(false, {});
  using rig = game.rig;
  const dice = diceFor(1);
  const [main, fix] = game.branches;
  for (let count = 0; count < 4; count++) await write(game, dice, fix);
  const [, from, to] = fix.stops.map(({ position }) => position);
  const part = JSON.stringify({ plan: 1, pick: { from, rules: {}, since: 0 } });
  await log(game, main, [], [{ op: 'merge', source: fix.id, target: to.lsn, part }]);
  const outcome = head(game, main);
  await write(game, dice, main);
  const kept = async () => {
    await collectGarbage(rig.history, rig.project, { retentionMs: 0, maxBytes: null });
    return rig.journal.column('SELECT lsn FROM snapshots ORDER BY lsn');
  };
  const ends = [fix.stops[0].position, from, to, head(game, fix), outcome, head(game, main)];
  expect(await kept()).toEqual(ends.map(({ lsn }) => lsn));
  remove(game, dice, fix);
  expect(await kept()).toEqual([head(game, main).lsn]);
});
