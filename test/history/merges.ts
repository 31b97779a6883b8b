// Merge and undo as steps. The real code decides each change, the model says what must come of it, and both log it.
import assert from 'node:assert/strict';
import { deserialize } from 'bson';
import { isCapped, isSameKind, isSameSpec, sameBytes } from '../../src/base/catalog/collection.ts';
import { openBase, pastBetween } from '../../src/features/merge/bases/open-base.ts';
import { outcomeOf } from '../../src/features/merge/plans/outcome.ts';
import { reverseMerges } from '../../src/features/merge/plans/reverse.ts';
import { compareSides } from '../../src/features/merge/preview/compare-sides.ts';
import { compensate } from '../../src/features/undo/compensate.ts';
import { rangeOf } from '../../src/features/undo/range.ts';
import { emptiedForks, emptyStartOf } from '../../src/history/branching/empty-start.ts';
import { State } from '../../src/history/documents/state.ts';
import { appendTo } from '../../src/history/writer.ts';
import { deleteBranch, fork, NAMES, penFor, write } from './edits.ts';
import { activeMerges, ancestry, entryAtLsn, isMidTransaction, mergeBases, tipOf } from './model.ts';
import { all, positionOf, unlessReclaimed } from './reads.ts';

const task = { signal: new AbortController().signal, progress() {} };
const headOf = (branch) => positionOf({ branch, entry: branch.head });
const withId = (state, id) => state.values().find((collection) => collection.id === id);
const imageIn = (collection, key) => collection?.documents.get(key)?.image;
const valueOf = (image) => image && deserialize(image).value;

/** Logs a change as capture would see it made: one transaction, which its marks end. */
function log(game, branch, actor, collections, documents, marks) {
  appendTo(game.rig.history, branch.id, (writer) => {
    const pen = penFor(game, branch, writer.atomically(actor));
    const named = (name) => tipOf(branch).state.get(name);
    const moves = collections.filter(({ before, after }) => before && after && before.name !== after.name);
    for (const { before, after } of collections) if (before && !after) pen.drop(named(before.name));
    for (const { before } of moves) pen.rename(named(before.name), `aside ${before.name}`);
    for (const { before, after } of collections) {
      if (!after) continue;
      const definition = { name: after.name, options: after.options, indexes: after.indexes };
      if (before?.name !== after.name) assert.ok(!named(after.name), `two collections would be called ${after.name}`);
      if (!before) pen.create(definition);
      else if (before.name !== after.name) pen.rename(named(`aside ${before.name}`), after.name);
      if (!isSameSpec(named(after.name), after)) pen.alter(named(after.name), definition);
    }
    for (const { collection, before, after } of documents) {
      const target = named(collections[collection].after?.name);
      if (!target || sameBytes(before, after)) continue;
      if (after) pen.put(target, after, isCapped(target) && !before ? writer.nextLsn : 0);
      else pen.delete(target, before);
    }
    for (const { op, ...fields } of marks) pen.mark(op, fields);
  });
  branch.head = tipOf(branch);
}

function assertAlike(state, expected) {
  const shown = (catalog) =>
    new Map(
      [...catalog].map(([name, { options, indexes, documents }]) => [
        name,
        [options, indexes, new Map([...documents].map(([key, { image }]) => [key, image]))],
      ]),
    );
  assert.deepEqual(shown(state), shown(expected));
}

/** The real merge bases of two heads. They are the model's, and readable, unless a side came from unpromised history. */
function checkBases({ rig, model, seen }, a, b) {
  const found = pastBetween(rig.history, headOf(a), headOf(b)).positions;
  if (model.hasUnpromisedRoots) return found;
  const expected = mergeBases(a.head, b.head);
  assert.deepEqual(
    found.map(({ lsn }) => lsn),
    expected.map(({ lsn }) => lsn),
  );
  for (const position of found) new State(rig.history, position)[Symbol.dispose]();
  if (expected.some(({ branch }) => !model.branches.includes(branch))) seen.add('a base on a deleted branch');
  if (expected.some(({ lsn, op, branch }) => lsn < branch.floor && op !== 'reset')) seen.add('a base below the floor');
  return found;
}

export function checkAllBases(game) {
  const { branches } = game.model;
  for (const [index, a] of branches.entries()) for (const b of branches.slice(index + 1)) checkBases(game, a, b);
}

function anyPair({ model }, dice) {
  const target = dice.pick(model.branches.filter((branch) => !isMidTransaction(branch)));
  const source = dice.pick(model.branches.filter((branch) => branch !== target && branch.head.lsn > 0));
  return target && source ? [target, source] : [];
}

const recordOf = (entry) => [{ op: 'merge', source: entry.branch.id, target: entry.lsn }];

/** A document has one field beside its `_id`. Returns what that must hold. */
function mergedValue(base, ours, theirs, strategy) {
  if (sameBytes(base, ours)) return valueOf(theirs);
  if (sameBytes(base, theirs)) return valueOf(ours);
  const [was, a, b] = [base, ours, theirs].map(valueOf);
  if (ours && theirs && (was === a || was === b)) return was === a ? b : a;
  return strategy === 'ours' ? a : b;
}

function checkMerged(result, bases, ours, theirs, strategy) {
  if (bases.length === 1 && bases[0] === ours) assertAlike(result, theirs.state);
  for (const our of ours.state.values()) {
    const [their, merged] = [withId(theirs.state, our.id), withId(result, our.id)];
    const olds = bases.map(({ state }) => withId(state, our.id));
    if (!their || olds.includes(undefined) || !isSameKind(our, their)) continue;
    for (const key of new Set([our, their, merged, ...olds].flatMap(({ documents }) => [...documents.keys()]))) {
      const [base, ...others] = olds.map((old) => imageIn(old, key));
      if (!others.every((other) => sameBytes(base, other))) continue;
      assert.equal(valueOf(imageIn(merged, key)), mergedValue(base, imageIn(our, key), imageIn(their, key), strategy));
    }
  }
}

async function merge(game, dice) {
  const { rig, model, seen } = game;
  const { history, journal } = rig;
  const [target, source] = anyPair(game, dice);
  if (!target) return;
  const positions = checkBases(game, target, source);
  using base = unlessReclaimed(game, undefined, () => openBase(history, { positions, pieces: [] }, target.id));
  if (!base) return;
  using ours = new State(history, headOf(target));
  using theirs = new State(history, headOf(source));
  const plan = { id: 1, project: rig.project, rules: '{}' };
  const { slots, conflicts } = await compareSides(history, plan, { base, ours, theirs }, async () => new Map(), task);
  // Theirs cannot settle a clash of names.
  const strategy = slots.some(({ clash }) => clash) ? 'ours' : dice.pick(['ours', 'theirs']);
  const outcome = await outcomeOf(history, plan, slots, () => ({ choice: strategy, value: null }));
  const [ourHead, bases] = [target.head, positions.map(({ lsn }) => model.entries.get(lsn))];
  const marks = bases.includes(source.head) ? [] : recordOf(source.head);
  log(game, target, source.name, outcome.collections, await all(outcome.documents()), marks);
  journal.run('DELETE FROM outputs');
  if (emptyStartOf(ours) || emptyStartOf(theirs)) seen.add('a merge with an empty start');
  else if (bases.length > 0 && !positions.some((each) => emptiedForks(journal, each).some(() => true)))
    checkMerged(target.head.state, bases, ourHead, source.head, strategy);
  if (conflicts > 0) seen.add('a conflict');
  if (bases.length > 1) seen.add('a virtual base');
}

/** A merge that keeps all of ours. It takes no time, so it can overtake a GC. */
export function recordMerge(game, dice) {
  const [target, source] = anyPair(game, dice);
  if (target) log(game, target, source.name, [], [], recordOf(source.head));
}

/** Two branches write, and then each takes what the other had. */
function crissCross(game, dice) {
  const [a, b] = anyPair(game, dice);
  if (!a) return;
  for (const branch of [a, b]) write(game, dice, branch);
  if (isMidTransaction(a) || isMidTransaction(b)) return;
  const [ofA, ofB] = [recordOf(a.head), recordOf(b.head)];
  log(game, a, b.name, [], [], ofB);
  log(game, b, a.name, [], [], ofA);
}

/** A new branch is merged as it grows, into one branch or several, and is then deleted. */
function shortLived(game, dice) {
  const others = game.model.branches.filter((branch) => !isMidTransaction(branch));
  const count = game.model.branches.length;
  fork(game, dice);
  const source = game.model.branches[count];
  if (!source || others.length === 0) return;
  for (let merged = 1 + dice.below(3); merged > 0; merged--) {
    if (dice.oneIn(2)) write(game, dice, source);
    if (source.head.lsn > 0) log(game, dice.pick(others), source.name, [], [], recordOf(source.head));
  }
  deleteBranch(game, dice, source);
}

/** What a document must be after an undo, given its entries from the range's start on, oldest first. */
function undoneImage(entries, isSelected) {
  const imageAt = (entry) => imageIn(withId(entry.state, entries[0].collection), entries[0].key);
  const first = entries.findIndex(isSelected);
  const foreign = entries.slice(first).filter((entry) => !isSelected(entry));
  const writes = [...Map.groupBy(foreign, (entry) => entry.txn || entry).values()];
  const counts = (write) => write[0].txn === 0 || !sameBytes(imageAt(write[0].previous), imageAt(write.at(-1)));
  return first < 0 || writes.some(counts) ? imageAt(entries.at(-1)) : imageAt(entries[first].previous);
}

async function undo(game, dice) {
  const branch = dice.pick(game.model.branches.filter((each) => !isMidTransaction(each)));
  const recent = branch ? ancestry(branch.head).slice(0, 25) : [];
  const stops = recent.filter((entry) => entryAtLsn(entry.branch, entry.lsn) === entry);
  if (stops.length === 0) return;
  const [start, end] = [dice.pick(stops), dice.oneIn(2) ? branch.head : dice.pick(stops)].sort((a, b) => a.lsn - b.lsn);
  const actor = dice.oneIn(2) ? undefined : dice.pick([...NAMES, dice.pick(recent).actor]);
  const old = branch.head;
  await undoRange(game, branch, start, end, actor);
  if (dice.oneIn(3)) await undoRange(game, branch, old, branch.head, undefined);
}

/** Takes back what lies above `start`, up to `end`. */
async function undoRange(game, branch, start, end, actor) {
  const { rig, model, seen } = game;
  const { history, journal } = rig;
  const since = ancestry(branch.head)
    .filter(({ lsn }) => lsn > start.lsn)
    .reverse();
  const isSelected = (entry) => entry.lsn <= end.lsn && (actor === undefined || entry.actor === actor);

  const isWhole = since.every((entry) => entry.op === 'reset' || entry.lsn > entry.branch.floor);
  const range = unlessReclaimed(game, undefined, () => rangeOf(history, headOf(branch), start.lsn + 1, end.lsn));
  assert.ok(range ? isWhole : [start, ...since].some((entry) => entry.lsn <= entry.branch.floor));
  using before = range && unlessReclaimed(game, start, () => new State(history, range.before));
  if (!before) return;
  using head = new State(history, headOf(branch));
  const skip = async (batch) => batch.length > 0 && seen.add('an undo that skips');
  const set = compensate({ before, head, selection: { range, actor }, skip });
  const documents = await all(set.documents());
  const marks = reverseMerges(journal, head.position, range.before, range.end, actor);
  const old = branch.head;
  log(game, branch, branch.name, set.collections, documents, marks);
  for (const { op } of marks) seen.add(op === 'merge' ? 'a merge brought back' : 'a merge cancelled');

  const result = branch.head.state;
  if (since.every(isSelected)) {
    assertAlike(result, start.state);
    const merged = (entry) => new Set(activeMerges(entry).map(({ source }) => source));
    // A merge whose source has been forgotten leaves no mark below the floor.
    if (!model.hasDeleted) assert.ok(merged(branch.head).symmetricDifference(merged(start)).size === 0);
  } else if (!since.some((entry) => isSelected(entry) && entry.collection && !entry.key)) {
    for (const { id, documents: held } of old.state.values()) {
      const expected = new Map([...held].map(([key, { image }]) => [key, image]));
      const own = since.filter((entry) => entry.collection === id && entry.key !== undefined);
      for (const [key, entries] of Map.groupBy(own, (entry) => entry.key))
        expected.set(key, undoneImage(entries, isSelected));
      for (const [key, image] of expected) assert.deepEqual(imageIn(withId(result, id), key), image);
    }
  }
}

/** Each with its weight. */
export const merges = [
  [merge, 6],
  [crissCross, 1],
  [shortLived, 2],
  [undo, 5],
];
