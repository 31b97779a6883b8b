// Each kind of read, compared with the model. A place is `{ branch, entry }`: an entry as a branch names it.
import assert from 'node:assert/strict';
import { documentKey } from '../../src/base/bson/key.ts';
import { isCapped } from '../../src/base/catalog/collection.ts';
import { hasCode } from '../../src/base/errors.ts';
import { branchById } from '../../src/history/branches.ts';
import { difference, estimateDifference } from '../../src/history/documents/difference.ts';
import { lookUp } from '../../src/history/documents/lookup.ts';
import { documents, documentsInOrder } from '../../src/history/documents/materialize.ts';
import { State } from '../../src/history/documents/state.ts';
import { readLog } from '../../src/history/log/log.ts';
import { lsnAt } from '../../src/history/positions.ts';
import { ancestry, differenceOf, documentsOf, entryAtLsn, entryAtTime, logOf } from './model.ts';
import { bson } from './samples.ts';

export const all = async (batches) => (await Array.fromAsync(batches)).flat();
export const positionOf = ({ branch, entry }) => ({ branch: branch.id, lsn: entry.lsn });

const anyKey = ({ ids }, dice) => documentKey(bson({ _id: dice.pick(ids) }));
const anyStart = (game, dice) => (dice.oneIn(4) ? anyKey(game, dice) : '');
const anyTime = ({ rig }, dice) => rig.nowMs - dice.below(rig.nowMs - rig.main.createdAt + 3);

/** Any place at all: a head, a fork point, a pin, or a past, inherited or discarded position. */
export function anyPlace({ model }, dice, branch = dice.pick(model.branches)) {
  if (dice.oneIn(2))
    return { branch, entry: dice.pick([branch.head, branch.head, branch.base, ...branch.pins.values()]) };
  const lsn = dice.pick([...branch.entries, ...ancestry(branch.base)])?.lsn ?? 0;
  return { branch, entry: entryAtLsn(branch, lsn) ?? branch.head };
}

/** Gives undefined if `read` is refused as reclaimed, which is right only where the model promises nothing. */
export function unlessReclaimed({ model, seen }, entry, read) {
  try {
    return read();
  } catch (error) {
    if (!hasCode(error, 'HISTORY_RECLAIMED') || (entry && model.isPromised(entry))) throw error;
    assert.match(error.message, /reclaimed\. The oldest readable position of that branch is shop~\w+:\d+/);
    seen.add('a refusal');
    return undefined;
  }
}

/** `{ state, entry }`, or undefined. */
export function open(game, place) {
  const state = unlessReclaimed(game, place.entry, () => new State(game.rig.history, positionOf(place)));
  if (state && place.entry.lsn < place.entry.branch?.floor) game.seen.add('a read below the floor');
  return state && { state, entry: place.entry, [Symbol.dispose]: () => state[Symbol.dispose]() };
}

const shownDocuments = (list) => list.map(({ key, image, order }) => [key, image, order]);

function checkCatalog({ state, entry }) {
  const shown = (catalog) =>
    [...catalog]
      .map(([key, { id, name, options, indexes }]) => [id, key, name, options, indexes])
      .sort(([a], [b]) => a - b);
  assert.deepEqual(shown(state.catalog), shown(entry.state));
}

export async function checkState(game, dice, { state, entry }) {
  checkCatalog({ state, entry });
  for (const [name, collection] of state.catalog) {
    const expected = entry.state.get(name);
    const after = anyStart(game, dice);
    const found = await all(documents(state, collection, after));
    assert.deepEqual(shownDocuments(found), shownDocuments(documentsOf(expected, after)));
    assert.ok(state.estimate(collection).documents >= expected.documents.size);
    if (isCapped(collection)) {
      assert.deepEqual(
        (await all(documentsInOrder(state, collection))).map(({ image }) => image),
        documentsOf(expected)
          .sort((a, b) => a.order - b.order)
          .map(({ image }) => image),
      );
    }
    const keys = Array.from({ length: 3 }, () => anyKey(game, dice));
    assert.deepEqual(
      await lookUp(state, collection, keys),
      keys.map((key) => expected.documents.get(key)?.image),
    );
  }
}

/** Starts the difference of each pair of collections that share an identity or a name. Returns what finishes it. */
export function beginDifference(game, dice, from, to) {
  const [ours, theirs] = [[...from.state.catalog.values()], [...to.state.catalog.values()]];
  const pairs = [
    ...ours.map((a) => [a, theirs.find((b) => b.id === a.id) ?? theirs.find((b) => b.name === a.name)]),
    ...theirs.filter((b) => !ours.some((a) => a.id === b.id)).map((b) => [undefined, b]),
  ];
  const checks = pairs.map(([a, b]) => {
    const after = anyStart(game, dice);
    const deltas = difference({ state: from.state, collection: a }, { state: to.state, collection: b }, after);
    const expected = differenceOf(from.entry.state.get(a?.name), to.entry.state.get(b?.name), after);
    if (a && a.id === b?.id) {
      const estimate = estimateDifference(from.state, to.state, a.id);
      assert.ok(estimate === undefined || estimate >= expected.length);
      if (estimate === undefined && expected.length > 0) game.seen.add('a difference across a floor');
    }
    return async () => assert.deepEqual(await all(deltas), expected);
  });
  return async () => {
    for (const check of checks) await check();
  };
}

async function checkLog(game, dice, place) {
  const past = ancestry(place.entry);
  const sample = dice.pick(past);
  const filter = {};
  if (sample?.collection && dice.oneIn(2)) {
    filter.collections = [...new Set([sample.collection, dice.pick(past).collection ?? sample.collection])];
    if (dice.oneIn(2)) filter.key = sample.key;
  }
  if (dice.oneIn(4)) filter.sinceMs = anyTime(game, dice);
  if (dice.oneIn(4)) filter.untilMs = anyTime(game, dice);
  if (dice.oneIn(4)) filter.before = dice.pick(past)?.lsn;
  const limit = dice.pick([1, 3, 10, 1000]);
  // Only the log of one document has the results of patches.
  const imageOf = ({ patch, image }) => (patch && filter.key === undefined ? documentKey(image) : image);
  const shown = ({ entries, ...page }) => ({
    ...page,
    entries: entries.map((e) => [
      e.lsn,
      e.op,
      e.time,
      e.txn,
      e.actor,
      e.collection ?? null,
      e.name ?? null,
      imageOf(e),
    ]),
  });
  const page = await readLog(game.rig.history, positionOf(place), filter, limit);
  assert.deepEqual(shown(page), shown(logOf(place.entry, filter, limit)));
}

function checkNaming(game, branch, at, expected) {
  const { history, journal } = game.rig;
  const resolve = () => lsnAt(history, branchById(journal, branch.id), at);
  const read = (lsn) => {
    using state = new State(history, { branch: branch.id, lsn });
    assert.ok(expected, `${JSON.stringify(at)} names no state, yet it was read`);
    checkCatalog({ state, entry: expected });
    assert.equal(lsn, expected.lsn);
  };
  // Below a floor it is no longer known which entry a number or a time meant, even if that entry was kept.
  let forgotten = false;
  for (let on = branch; on; on = on.parent) {
    const floor = on.entries.find(({ lsn }) => lsn === on.floor);
    const [own, below] =
      at.kind === 'time'
        ? [at.timeMs >= on.createdAt, at.timeMs < floor?.time]
        : [at.lsn > on.base.lsn, at.lsn > on.base.lsn && at.lsn < on.floor && at.lsn !== expected?.lsn];
    forgotten ||= below;
    if (own) break;
  }
  try {
    unlessReclaimed(game, forgotten ? undefined : expected, () => read(resolve()));
  } catch (error) {
    if (expected || !hasCode(error, 'POSITION_INVALID')) throw error;
    game.seen.add(`an invalid ${at.kind}`);
  }
}

function checkNames(game, dice, branch) {
  const near = dice.pick([...branch.entries, ...ancestry(branch.base)]);
  const lsn = Math.min((near?.lsn ?? 0) + dice.below(2), game.model.lastLsn);
  checkNaming(game, branch, { kind: 'lsn', lsn }, entryAtLsn(branch, lsn));
  const timeMs = anyTime(game, dice);
  checkNaming(game, branch, { kind: 'time', timeMs }, entryAtTime(branch, timeMs));
}

/** One of each kind of read. */
export async function checkReads(game, dice, place = anyPlace(game, dice)) {
  using here = open(game, place);
  using there = open(game, anyPlace(game, dice));
  if (here) await checkState(game, dice, here);
  if (here && there) await beginDifference(game, dice, there, here)();
  await checkLog(game, dice, place);
  checkNames(game, dice, place.branch);
}

/** Every position that may never be refused can be opened, and every head is where the model has it. */
export function checkPromises(game) {
  for (const branch of game.model.branches) {
    assert.equal(branchById(game.rig.journal, branch.id).head, branch.head.lsn);
    const edges = branch.entries.filter(({ lsn, op }) => lsn === branch.floor || op === 'reset');
    for (const entry of new Set([branch.head, branch.base, ...branch.pins.values(), ...edges])) {
      using opened = open(game, { branch, entry });
      if (opened) checkCatalog(opened);
    }
  }
}
