// The steps that change history at once. Each does the same to the real thing and to the model.
import assert from 'node:assert/strict';
import { documentKey } from '../../src/base/bson/key.ts';
import { documentOf, idDocument, serializeFields } from '../../src/base/bson/raw.ts';
import { isCapped, isView } from '../../src/base/catalog/collection.ts';
import { EPOCH_LSNS } from '../../src/history/block.ts';
import { branchById, markDeleted } from '../../src/history/branches.ts';
import { forkBranch } from '../../src/history/branching/fork.ts';
import { appendReset, checkResetTarget } from '../../src/history/branching/reset.ts';
import { checkWhole } from '../../src/history/documents/state.ts';
import { deletePin, insertPin, pinNamed } from '../../src/history/pins.ts';
import { append } from '../../src/history/writer.ts';
import { descendsFrom, isMidTransaction, tipOf } from './model.ts';
import { anyPlace, positionOf, unlessReclaimed } from './reads.ts';
import { bson, plain } from './samples.ts';

export const NAMES = ['a', 'b', 'c'];
const OPTIONS = [{}, {}, {}, { capped: true, size: 4096 }, { capped: true, size: 4096 }, { viewOn: 'a' }];

/** Writes to a branch and its model together. Collections are the model's. */
export function penFor({ model }, branch, writer) {
  const log = (op, collection, name, more) => model.append(branch, { ...writer.stamp, op, collection, name, ...more });
  return {
    collections: () => [...tipOf(branch).state.values()],
    put(collection, image, order = 0) {
      writer.put(collection, image, order);
      log('put', collection.id, collection.name, { image, order });
    },
    /** The model sees an update as a put of its result. */
    patch(collection, _id, value) {
      const old = collection.documents.get(documentKey(bson({ _id }))).image;
      writer.patch(collection, bson({ _id, d: { u: { value } } }));
      const image = documentOf([idDocument(old).subarray(4, -1), serializeFields({ value })]);
      log('put', collection.id, collection.name, { image, order: 0, patch: true });
    },
    delete(collection, image) {
      writer.delete(collection, image);
      log('delete', collection.id, collection.name, { image });
    },
    create(definition) {
      writer.create(definition);
      log('create', model.lastLsn + 1, definition.name, { definition });
    },
    alter(collection, definition) {
      writer.alter(collection, definition);
      log('alter', collection.id, collection.name, { definition });
    },
    rename(collection, name) {
      writer.alter(collection, { ...collection, name });
      log('rename', collection.id, name, { from: collection.name });
    },
    drop(collection) {
      writer.drop(collection);
      log('drop', collection.id, collection.name);
    },
    mark(op, fields) {
      writer.meta(op, fields);
      log(op, undefined, undefined, { [op === 'merge' ? 'source' : 'cancels']: model.entries.get(fields.target) });
    },
  };
}

function writeDocument(game, dice, pen) {
  const collection = dice.pick(pen.collections().filter((each) => !isView(each)));
  if (!collection) return pen.create(plain(dice.pick(NAMES), dice.pick(OPTIONS)));
  const _id = dice.pick(game.ids);
  if (dice.oneIn(4)) return pen.delete(collection, bson({ _id }));
  // Few values, so that a document often returns to what it was.
  const value = 'v'.repeat(dice.pick([0, 1, 40]));
  const image = bson({ _id, value });
  if (collection.documents.has(documentKey(image)) && !dice.oneIn(4)) return pen.patch(collection, _id, value);
  const placed = isCapped(collection) && (!collection.documents.has(documentKey(image)) || dice.oneIn(8));
  return pen.put(collection, image, placed ? (game.model.lastLsn + 1) * dice.pick([1, 1, -1]) : 0);
}

function changeCatalog(dice, pen) {
  const [collection, name] = [dice.pick(pen.collections()), dice.pick(NAMES)];
  const kind = collection ? dice.pick(['create', 'alter', 'rename', 'rename', 'drop']) : 'create';
  if (kind === 'create') pen.create(plain(name, dice.pick(OPTIONS)));
  else if (kind === 'drop') pen.drop(collection);
  else if (kind === 'rename' && name !== collection.name) pen.rename(collection, name);
  else {
    const indexes = [bson({ expireAfterSeconds: dice.below(3), key: { at: 1 }, name: 'at_1' })].slice(dice.below(2));
    pen.alter(collection, { name: collection.name, options: collection.options, indexes });
  }
}

/** One commit, as capture makes it: runs of entries on several branches, whose transactions may interleave. */
export function write(game, dice, only) {
  const { rig, model, seen } = game;
  append(rig.history, (writerFor) => {
    for (let runs = 1 + dice.below(3); runs > 0; runs--) {
      const branch = only ?? dice.pick(model.branches);
      const writer = writerFor(branch.id);
      const { time, txn, actor } = isMidTransaction(branch)
        ? tipOf(branch)
        : {
            time: rig.nowMs - dice.pick([0, 0, 0, 4]),
            txn: dice.oneIn(3) ? writer.nextLsn : 0,
            actor: dice.pick(NAMES),
          };
      writer.stamp = { time, txn, actor };
      if (txn) writer.withhold();
      const pen = penFor(game, branch, writer);
      for (let count = dice.pick([1, 1, 2, 4, 9]); count > 0; count--) {
        if (!txn) writer.stamp = { time: (rig.nowMs += dice.below(2)) - dice.pick([0, 0, 0, 4]), txn, actor };
        if (dice.oneIn(12)) changeCatalog(dice, pen);
        else writeDocument(game, dice, pen);
      }
      if (txn && dice.oneIn(4)) {
        seen.add('a transaction in parts');
      } else {
        writer.publish();
        branch.head = tipOf(branch);
      }
    }
  });
}

/** Fills a collection, so that a few changes are small beside it. */
function load(game, dice) {
  const branch = dice.pick(game.model.branches);
  if (isMidTransaction(branch)) return;
  append(game.rig.history, (writerFor) => {
    const pen = penFor(game, branch, writerFor(branch.id));
    pen.create(plain(dice.pick(NAMES)));
    const { name } = tipOf(branch);
    for (const _id of game.ids) pen.put(tipOf(branch).state.get(name), bson({ _id, value: '' }));
  });
  branch.head = tipOf(branch);
}

export function fork(game, dice, place = anyPlace(game, dice)) {
  const { rig, model, seen } = game;
  const { branch: parent, entry: base } = place;
  const [name, empty] = [`b${game.names++}`, dice.oneIn(6)];
  const request = { name, parent: branchById(rig.journal, parent.id), lsn: base.lsn, frozen: false, empty };
  const made = unlessReclaimed(game, base, () => forkBranch(rig.history, request));
  if (!made) return;
  if (!descendsFrom(parent.head, base)) seen.add('a fork of discarded history');
  model.noteRoot(base);
  const branch = model.addBranch({ id: made.id, name, parent, base, createdAt: rig.nowMs });
  if (!empty) return;
  // The order in which the collections are made anew is free.
  const order = rig.journal.column('SELECT name FROM marks WHERE branch = ? ORDER BY lsn', made.id);
  const emptied = [...base.state.values()].filter((collection) => !isView(collection));
  const stamp = { time: rig.nowMs, txn: model.lastLsn + 1, actor: name };
  for (const definition of emptied.sort((a, b) => order.indexOf(a.name) - order.indexOf(b.name))) {
    const fields = { op: 'create', collection: model.lastLsn + 1, name: definition.name, definition };
    branch.head = model.append(branch, { ...stamp, ...fields });
  }
}

export function reset(game, dice, place = anyPlace(game, dice)) {
  const { rig, model, seen } = game;
  const { branch, entry } = place;
  if (isMidTransaction(branch)) return;
  const check = () => checkResetTarget(rig.history, branchById(rig.journal, branch.id), positionOf(place)) ?? true;
  if (!descendsFrom(branch.head, entry)) {
    assert.throws(check, { code: 'POSITION_INVALID' });
    seen.add('a reset to discarded history');
  } else if (unlessReclaimed(game, entry, check)) {
    model.noteRoot(entry);
    appendReset(rig.history, branch.id, positionOf(place), []);
    branch.head = model.append(branch, { op: 'reset', previous: entry, time: rig.nowMs, txn: 0, actor: branch.name });
  }
}

/** A reset to any position of any branch. */
export function refresh(game, dice, place = anyPlace(game, dice)) {
  const { rig, model, seen } = game;
  const { entry } = place;
  const branch = dice.pick(model.branches.filter((each) => each.parent && !isMidTransaction(each)));
  if (!branch || !unlessReclaimed(game, entry, () => checkWhole(rig.history, positionOf(place)) ?? true)) return;
  model.noteRoot(entry);
  if (!descendsFrom(branch.head, entry)) seen.add('a refresh');
  appendReset(rig.history, branch.id, positionOf(place), []);
  branch.head = model.append(branch, { op: 'reset', previous: entry, time: rig.nowMs, txn: 0, actor: branch.name });
}

export function pin(game, dice, place = anyPlace(game, dice)) {
  const { history, journal, nowMs } = game.rig;
  if (!unlessReclaimed(game, place.entry, () => checkWhole(history, positionOf(place)) ?? true)) return;
  game.model.noteRoot(place.entry);
  const name = `p${game.names++}`;
  insertPin(journal, branchById(journal, place.branch.id), name, place.entry.lsn, nowMs);
  place.branch.pins.set(name, place.entry);
}

function unpin({ rig: { journal }, model }, dice) {
  const branch = dice.pick(model.branches.filter(({ pins }) => pins.size > 0));
  if (!branch) return;
  const name = dice.pick([...branch.pins.keys()]);
  deletePin(journal, pinNamed(journal, branchById(journal, branch.id), name));
  branch.pins.delete(name);
}

export function deleteBranch({ rig: { journal }, model }, dice, branch = dice.pick(model.branches.slice(1))) {
  if (!branch) return;
  const remove = () => markDeleted(journal, branchById(journal, branch.id));
  if (model.hasDependants(branch)) return assert.throws(remove, { code: 'IN_USE' });
  remove();
  model.deleteBranch(branch);
}

/** LSNs may have gaps. This one ends just short of a new epoch of blocks. */
function skipLsns({ rig, model }, dice) {
  model.lastLsn = (Math.floor((model.lastLsn + 8) / EPOCH_LSNS) + 1) * EPOCH_LSNS - 1 - dice.below(6);
  rig.journal.run('UPDATE projects SET lastLsn = ? WHERE id = ?', model.lastLsn, rig.project);
}

/** Each with its weight. */
export const edits = [
  [write, 12],
  [load, 1],
  [fork, 4],
  [reset, 4],
  [refresh, 3],
  [pin, 2],
  [unpin, 1],
  [deleteBranch, 2],
  [skipLsns, 1],
];

export const pickWeighted = (dice, table) => dice.pick(table.flatMap(([step, weight]) => Array(weight).fill(step)));
