import { expect, test } from 'vitest';
import { batchesOf } from '../../src/base/async/batches.ts';
import { loadChangeSet, storeChangeSet } from '../../src/changes/change-set.ts';
import {
  addInverse,
  beginOperation,
  closeInterrupted,
  finishOperation,
  forgetOldRecords,
  KEPT_OPERATIONS,
  operationById,
} from '../../src/history/records/operations.ts';
import { ageOutputs, noteUse, outputsOf, readOutput, writeOutput } from '../../src/history/records/outputs.ts';
import { all } from '../history/reads.ts';
import { Rig } from '../history/rig.ts';
import { bson, plain } from '../history/samples.ts';

const records = (count) => Array.from({ length: count }, (_, _id) => bson({ _id, pad: 'x'.repeat(1000) }));
const begin = ({ journal, project }) => ({ operation: beginOperation(journal, 'write', 'test', {}), project });

test.each([0, 3, 1200])('an output of %i records can be read from any of them', async (count) => {
  using rig = new Rig();
  const name = { ...begin(rig), name: 'list' };
  await writeOutput(rig.history, name, batchesOf(records(count)));
  for (const skip of [0, 2, 511, 512, 513, 1199, 1200]) {
    const read = await all(readOutput(rig.history, name, skip));
    expect(Buffer.concat(read).equals(Buffer.concat(records(count).slice(skip)))).toBe(true);
  }
});

test('an output that was cut at its cap says so, and never serves as a change', async () => {
  using rig = new Rig();
  const owner = begin(rig);
  const changes = records(100).map((after) => ({ collection: 0, after }));
  const set = { collections: [{ after: plain('docs') }], documents: () => batchesOf(changes) };
  const task = { signal: new AbortController().signal, progress() {} };
  await expect(storeChangeSet(rig.history, owner, set, task, 50_000)).rejects.toMatchObject({
    code: 'LIMIT_EXCEEDED',
  });
  expect(outputsOf(rig.journal, owner.operation)[0]).toMatchObject({ truncated: 1, records: 47 });
  await expect(loadChangeSet(rig.history, owner.operation)).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
});

test('for a budget, outputs that are no inverse go first, then the least recently used, and never a running one', async () => {
  using rig = new Rig();
  const { journal, history, project } = rig;
  const ids = {};
  for (const label of ['running', 'used', 'unused', 'no inverse']) {
    const owner = begin(rig);
    rig.nowMs++;
    ids[label] = owner.operation;
    await writeOutput(history, { ...owner, name: 'changes' }, batchesOf(records(1)));
    if (label !== 'no inverse') addInverse(journal, owner.operation, { kind: 'change' });
    if (label !== 'running') finishOperation(journal, owner.operation, 'succeeded', {});
  }
  noteUse(history, ids.used);
  const kept = () => Object.keys(ids).filter((label) => !outputsOf(journal, ids[label])[0].agedOut);
  for (const expected of [['running', 'used', 'unused'], ['running', 'used'], ['running'], ['running']]) {
    ageOutputs(history, project, 0, 1);
    expect(kept()).toEqual(expected);
  }
});

test('an operation that a crash cut short stays visible, and old ones are forgotten unless they are pinned', () => {
  using rig = new Rig();
  const [cut, pinned] = [begin(rig).operation, begin(rig).operation];
  rig.restart();
  const { journal } = rig;
  closeInterrupted(journal);
  expect(operationById(journal, cut).outcome).toBe('interrupted');
  journal.run('UPDATE operations SET pinned = 1 WHERE id = ?', pinned);
  journal.run("UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'operations'", KEPT_OPERATIONS);
  const { operation } = begin(rig);
  forgetOldRecords(journal);
  expect(journal.column('SELECT id FROM operations')).toEqual([pinned, operation]);
});
