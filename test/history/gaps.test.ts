import { expect, test } from 'vitest';
import { forkBranch } from '../../src/history/branching/fork.ts';
import { State } from '../../src/history/documents/state.ts';
import { closeGap, findOpenGap, openGap } from '../../src/history/gaps.ts';
import { appendTo } from '../../src/history/writer.ts';
import { Rig } from './rig.ts';
import { bson, plain } from './samples.ts';

test('a gap hides one collection from its start until its rescan, and cannot be forked', () => {
  using rig = new Rig();
  const { history, journal, main } = rig;
  const [lost, other] = appendTo(history, main.id, (writer) => {
    const made = [writer.create(plain('lost')), writer.create(plain('other'))];
    openGap(journal, writer, made[0], 'the oplog rolled over');
    writer.put(made[0], bson({ _id: 1 }));
    closeGap(journal, writer, findOpenGap(journal, main.id, made[0].id));
    return made;
  });
  const hidden = (collection) =>
    [2, 3, 4, 5].filter((lsn) => {
      using state = new State(history, { branch: main.id, lsn });
      return state.gapOver(collection);
    });
  expect([hidden(lost), hidden(other)]).toEqual([[3, 4], []]);
  expect(() => forkBranch(history, { parent: main, lsn: 4, name: 'fix', frozen: false })).toThrow(
    expect.objectContaining({ code: 'HISTORY_GAP', hint: 'Use shop~main:2, or shop~main:5.' }),
  );
});
