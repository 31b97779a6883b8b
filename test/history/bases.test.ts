// Merge bases on graphs that are denser and longer than the model's histories.
import { expect, test, vi } from 'vitest';
import { mergeBases, possibleBases } from '../../src/history/ancestry/ancestry.ts';
import { branchById, insertBranch, markDeleted } from '../../src/history/branches.ts';
import { basesToKeep } from '../../src/history/gc/bases.ts';
import { reclaim } from '../../src/history/gc/reclaim.ts';
import { headOf } from '../../src/history/positions.ts';
import { appendTo } from '../../src/history/writer.ts';
import * as model from './model.ts';
import { Rig } from './rig.ts';
import { dice as diceFor } from './samples.ts';

function graphOn(rig) {
  let names = 0;
  const head = (id) => headOf(branchById(rig.journal, id));
  const add = (id, op, fields) => appendTo(rig.history, id, (writer) => writer.meta(op, fields));
  const fork = (parent) => {
    const [name, base] = [`b${++names}`, head(parent).lsn];
    return insertBranch(rig.journal, { project: rig.project, name, parent, base, createdAt: 0 }).id;
  };
  return { head, add, fork };
}

test('merges, cancellations and resets at random have the bases of the model, and GC foresees them', async () => {
  let several = 0;
  for (let seed = 0; seed < 120; seed++) {
    using rig = new Rig();
    const [dice, { head, add, fork }] = [diceFor(seed), graphOn(rig)];
    const branches = [{ id: rig.main.id, entries: [model.ROOT] }];
    for (let step = 0; step < 60; step++) {
      const [{ id, entries }, other] = [dice.pick(branches), dice.pick(branches)];
      const append = (op, fields, links) =>
        entries.push({ lsn: add(id, op, fields), holder: id, op, previous: entries.at(-1), ...links });
      const [source, earlier] = [dice.pick(other.entries.slice(-3)), dice.pick(entries)];
      const cancels = dice.pick(model.activeMerges(entries.at(-1)));
      if (branches.length < 5 && dice.oneIn(4)) branches.push({ id: fork(id), entries: [entries.at(-1)] });
      else if (cancels && dice.oneIn(5)) append('unmerge', { target: cancels.lsn }, { cancels });
      else if (dice.oneIn(15)) append('reset', { target: earlier.lsn }, { previous: earlier });
      else if (source.lsn > 0) append('merge', { source: source.holder, target: source.lsn }, { source });
      else append('rescan');
    }
    const views = branches.map(({ id }) => ({ ...head(id), taker: `branch ${id}` }));
    const foreseen = (await possibleBases(rig.journal, views)).map(({ lsn }) => lsn);
    for (const [index, a] of branches.entries()) {
      for (const b of branches.slice(index + 1)) {
        const found = mergeBases(rig.journal, [head(a.id)], [head(b.id)]).map(({ lsn }) => lsn);
        expect(found, `seed ${seed}`).toEqual(
          model.mergeBases(a.entries.at(-1), b.entries.at(-1)).map(({ lsn }) => lsn),
        );
        expect(foreseen, `seed ${seed}`).toEqual(expect.arrayContaining(found));
        if (found.length > 1) several++;
      }
    }
  }
  expect(several).toBeGreaterThan(20);
});

/** How many queries each job makes beside so many branches that have been merged and kept. */
async function queriesBeside(count) {
  using rig = new Rig();
  const { journal, history, project, main } = rig;
  const { head, add, fork } = graphOn(rig);
  const worked = () => {
    const id = fork(main.id);
    return { source: id, target: add(id, 'rescan') };
  };
  const merged = Array.from({ length: count }, () => {
    const work = worked();
    add(main.id, 'merge', work);
    return work.source;
  });
  const spies = ['get', 'all', 'column'].map((method) => vi.spyOn(journal, method));
  const queries = async (job) => {
    for (const spy of spies) spy.mockClear();
    await job();
    return spies.reduce((sum, spy) => sum + spy.mock.calls.length, 0);
  };
  const { source } = worked();
  markDeleted(journal, branchById(journal, merged[0]));
  const counts = {
    merge: await queries(() => mergeBases(journal, [head(main.id)], [head(source)])),
    deletion: await queries(() => reclaim(history, project)),
    gc: await queries(() => basesToKeep(journal, project)),
  };
  for (const spy of spies) spy.mockRestore();
  return counts;
}

test('a merge and a deletion do not visit other merged branches, and GC visits each once', async () => {
  const [few, many] = [await queriesBeside(20), await queriesBeside(200)];
  expect(many).toMatchObject({ merge: few.merge, deletion: few.deletion });
  expect(many.gc).toBeLessThan(few.gc * 11);
});
