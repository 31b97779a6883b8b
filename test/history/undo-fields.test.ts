// Undo by field against a model, on seeded histories in which selected writes and others alternate on a few documents.
import { deserialize } from 'bson';
import { expect, test } from 'vitest';
import { compensate } from '../../src/features/undo/compensate.ts';
import { rangeOf } from '../../src/features/undo/range.ts';
import { takeSnapshot } from '../../src/history/documents/snapshots.ts';
import { State } from '../../src/history/documents/state.ts';
import { appendTo } from '../../src/history/writer.ts';
import { all } from './reads.ts';
import { Rig } from './rig.ts';
import { bson, dice as diceFor, plain } from './samples.ts';

const SEED = Number(process.env.TILDE_TEST_SEED ?? 1);
const SCALE = Number(process.env.TILDE_TEST_SCALE ?? 1);

/** The model's documents are flat. `x` and `y` are stored inside a field, and only `a` and `b` may be absent. */
const VALUES = { a: ['p', 'q', undefined], b: ['p', 'q', undefined], n: [0, 1, 5], x: ['p', 'q'], y: ['p', 'q'] };
const FIELDS = Object.keys(VALUES);
const imageOf = (_id, { x, y, ...rest }) => bson({ _id, ...rest, inner: { x, y } });

function flat(image) {
  const { _id, inner, ...rest } = deserialize(image);
  return { ...rest, ...inner };
}

function patchOf(_id, before, name, value) {
  if (name === 'x' || name === 'y') return bson({ _id, d: { sinner: { u: { [name]: value } } } });
  if (value === undefined) return bson({ _id, d: { d: { [name]: false } } });
  return bson({ _id, d: { [before[name] === undefined ? 'i' : 'u']: { [name]: value } } });
}

/** Logs one write to a document, and returns what that leaves. */
function writeOne(dice, writer, collection, _id, before) {
  if (before && dice.oneIn(12)) return void writer.delete(collection, bson({ _id }));
  const name = dice.pick(FIELDS);
  const value = dice.pick(VALUES[name].filter((each) => each !== before?.[name]));
  const start = before ?? Object.fromEntries(FIELDS.map((each) => [each, dice.pick(VALUES[each])]));
  const after = { ...start, [name]: value };
  if (before && !dice.oneIn(5)) writer.patch(collection, patchOf(_id, before, name, value));
  else writer.put(collection, imageOf(_id, after));
  return after;
}

const isSame = (a, b) => (a && b ? FIELDS.every((name) => a[name] === b[name]) : a === b);

/** What is left once another's write has followed. `without` is the document as it would be with no selected write. */
function afterForeign(without, before, after, adds) {
  if (isSame(before, after)) return { without, skips: false };
  if (!without || !before || !after)
    return { without: after, skips: !isSame(without, before) && !isSame(without, after) };
  const [result, changed] = [{ ...without }, FIELDS.filter((name) => before[name] !== after[name])];
  for (const name of changed) result[name] = name === 'n' && adds ? without.n + after.n - before.n : after[name];
  const isKept = (name) => !(name === 'n' && adds) && without[name] !== before[name] && without[name] !== after[name];
  return { without: result, skips: changed.some(isKept) };
}

async function play(seed, seen) {
  const dice = diceFor(seed);
  const sizes = {
    blockBytes: dice.pick([1, 600]),
    recentKeys: dice.pick([1, 24]),
    chunkBytes: 200,
    chainBytes: 2 ** 18,
  };
  using rig = new Rig({ sizes: { ...sizes, sortBytes: dice.oneIn(10) ? 1500 : 2 ** 20 } });
  const { history, main } = rig;
  const collection = appendTo(history, main.id, (writer) => writer.create(plain('docs')));
  const adds = dice.oneIn(2);
  const [actual, expected, skipping] = [Array(3), Array(3), new Set()];
  const head = { branch: main.id, lsn: collection.id };

  /** Each is one write, or one transaction, to one document. */
  function writes(count, stage) {
    for (; count > 0; count--) {
      const [_id, actor, length] = [dice.below(3), dice.pick(['bad', 'good']), dice.pick([1, 1, 1, 3])];
      const before = actual[_id];
      appendTo(history, main.id, (writer) => {
        writer.stamp = { time: rig.nowMs, txn: length > 1 ? writer.nextLsn : 0, actor };
        for (let left = length; left > 0; left--) actual[_id] = writeOne(dice, writer, collection, _id, actual[_id]);
        head.lsn = writer.branch.tip;
      });
      if (stage === 'below') expected[_id] = actual[_id];
      if (stage === 'below' || (stage === 'inside' && actor === 'bad')) continue;
      const { without, skips } = afterForeign(expected[_id], before, actual[_id], adds);
      expected[_id] = without;
      if (skips) skipping.add(_id);
    }
    return head.lsn;
  }
  const below = writes(dice.below(8), 'below');
  if (dice.oneIn(3)) await takeSnapshot(history, head);
  const end = writes(1 + dice.below(10), 'inside');
  writes(dice.below(5), 'later');

  const range = rangeOf(history, head, below + 1, end);
  using before = new State(history, range.before);
  using now = new State(history, head);
  const skipped = new Set();
  const skip = async (batch) => batch.forEach(({ id }) => skipped.add(deserialize(id)._id));
  const selection = { range, actor: 'bad', cancelled: [], byField: { numbers: adds ? 'add' : undefined, undos: [] } };
  const result = [...actual];
  for (const change of await all(compensate({ before, head: now, selection, skip }).documents())) {
    const { _id } = deserialize(change.before ?? change.after);
    expect(change.before && flat(change.before), `seed ${seed}`).toEqual(actual[_id]);
    result[_id] = change.after && flat(change.after);
    seen.add(skipped.has(_id) || skipping.has(_id) ? 'in part' : 'whole');
  }
  expect([result, skipped], `seed ${seed}`).toEqual([expected, skipping]);
}

test('each field ends as the last write outside the selection left it', { timeout: 60_000 * SCALE }, async () => {
  const seen = new Set();
  for (let run = 0; run < 1500 * SCALE; run++) await play(SEED * 1e6 + run, seen);
  expect(seen).toEqual(new Set(['whole', 'in part']));
});
