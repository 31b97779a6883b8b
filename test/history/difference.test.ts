// The model test's collections are small, so it seldom takes the path that visits only the changed documents.
import { expect, test, vi } from 'vitest';
import { difference } from '../../src/history/documents/difference.ts';
import { takeSnapshot } from '../../src/history/documents/snapshots.ts';
import { appendTo } from '../../src/history/writer.ts';
import { edits, penFor, pickWeighted } from './edits.ts';
import { Model, tipOf } from './model.ts';
import { all, beginDifference, open, positionOf } from './reads.ts';
import { Rig } from './rig.ts';
import { bson, dice as diceFor, IDS, plain } from './samples.ts';

const BULK = [...IDS, ...Array.from({ length: 700 }, (_, n) => 1000 + n)];

async function loaded(rig) {
  const model = new Model();
  const branch = model.addBranch({ id: rig.main.id, name: 'main', createdAt: rig.nowMs });
  const game = { rig, model, ids: IDS, seen: new Set(), names: 0 };
  const put = (ids, value) => {
    appendTo(rig.history, branch.id, (writer) => {
      const pen = penFor(game, branch, writer);
      if (pen.collections().length === 0) pen.create(plain('large'));
      for (const _id of ids) pen.put(pen.collections()[0], bson({ _id, value }));
    });
    branch.head = tipOf(branch);
    return { branch, entry: branch.head };
  };
  const start = put(BULK, '');
  await takeSnapshot(rig.history, positionOf(start));
  return { game, start, put };
}

const sizes = { blockBytes: 120, recentKeys: 24, chunkBytes: 500, sortBytes: 2 ** 20 };

test.each([1, 2, 3, 4, 5, 6, 7, 8])(
  'few changes to a large collection differ as in the model (seed %i)',
  async (seed) => {
    using rig = new Rig({ sizes });
    const { game, start } = await loaded(rig);
    const dice = diceFor(seed);
    const places = [start];
    const nearby = () => dice.pick(places.filter(({ branch }) => game.model.branches.includes(branch)));
    for (let step = 0; step < 20; step++) {
      pickWeighted(dice, edits)(game, dice);
      places.push(...game.model.branches.map((branch) => ({ branch, entry: branch.head })));
      using from = open(game, nearby());
      using to = open(game, nearby());
      await beginDifference(game, dice, from, to)();
    }
  },
);

test('the difference of one change opens one chunk', async () => {
  using rig = new Rig({ sizes });
  const { game, start, put } = await loaded(rig);
  using from = open(game, start);
  using to = open(game, put([1300], 'new'));
  const reads = vi.spyOn(rig.store, 'get');
  const side = ({ state }) => ({ state, collection: state.catalog.get('large') });
  expect(await all(difference(side(from), side(to)))).toMatchObject([
    { before: bson({ _id: 1300, value: '' }), after: bson({ _id: 1300, value: 'new' }) },
  ]);
  expect(reads).toHaveBeenCalledTimes(1);
});
