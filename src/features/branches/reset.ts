import type { Task } from '../../base/async/task.ts';
import { applyChange } from '../../changes/apply.ts';
import { storeChangeSet } from '../../changes/change-set.ts';
import type { LiveCopy } from '../../copies/copy.ts';
import { jump } from '../../copies/follow.ts';
import { shutGate } from '../../copies/gate.ts';
import { type Branch, reload } from '../../history/branches.ts';
import type { Position } from '../../history/lineage.ts';
import { addInverse } from '../../history/operations.ts';
import { headOf } from '../../history/positions.ts';
import { appendReset } from '../../history/reset.ts';
import { State } from '../../history/state.ts';
import { stateBase } from '../merge/base.ts';
import { changeSetBetween } from '../merge/diff.ts';
import { reverseMerges } from '../merge/reverse.ts';
import type { Tilde } from '../tilde.ts';

export interface Reset {
  operation: number;
  target: Position;
  /** Runs in the transaction that resets, with the branch as it is just before. It may refuse. */
  before: (branch: Branch) => void;
}

/** Takes a branch of Tilde's own to a position. The caller holds its lock. */
export async function resetBranch(
  tilde: Tilde,
  given: Branch,
  { operation, target, before }: Reset,
  task: Task,
): Promise<void> {
  const { journal, history } = tilde;
  using to = new State(history, target);
  to.checkKnown();
  const commit = () => {
    const branch = reload(journal, given);
    before(branch);
    const head = appendReset(history, branch.id, to.position.lsn);
    addInverse(journal, operation, { kind: 'reset', branch: branch.id, to: branch.head, head });
  };
  await jump(tilde, { branch: reload(journal, given), to, commit }, task);
}

/** An adopted database is never moved. It is changed as a merge would change it, and its history only grows. */
export async function resetAdopted(
  tilde: Tilde,
  given: Branch,
  copy: LiveCopy,
  { operation, target, before, writersStopped }: Reset & { writersStopped: boolean | undefined },
  task: Task,
): Promise<void> {
  const { journal, history } = tilde;
  // Writes that come through the proxy would otherwise keep making the change stale.
  using _gate = await shutGate(tilde, copy);
  await tilde.capture.barrier([given.id]);
  const branch = reload(journal, given);
  using from = stateBase(new State(history, headOf(branch)));
  using to = new State(history, target);
  const set = await storeChangeSet(history, { operation, project: branch.project }, changeSetBetween(from, to), task);
  journal.transaction(() => before(branch));
  const closing = reverseMerges(journal, headOf(branch), target, headOf(branch));
  await applyChange(
    tilde,
    branch,
    copy,
    set,
    { operation, actor: branch.actor, closing, writersStopped, gateShut: true },
    task,
  );
}
