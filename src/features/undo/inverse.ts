// `op undo`: takes an operation's inverse steps, newest first.

import type { OperationTask } from '../../base/async/task.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import type { MergeRules } from '../../base/merge/rules.ts';
import type { Application } from '../../changes/application.ts';
import { loadChangeSet, reversed, storeChangeSet } from '../../changes/change-set.ts';
import { PartlyApplied } from '../../changes/online.ts';
import { toContinue } from '../../changes/online-paused.ts';
import { stale } from '../../changes/stale.ts';
import { reviewPastNames } from '../../copies/past.ts';
import { checkNotUndoneUnseen } from '../../history/ancestry/restored-sources.ts';
import { type Branch, findBranchById } from '../../history/branches.ts';
import { checkWhole } from '../../history/documents/state.ts';
import { descendsFrom } from '../../history/lineage.ts';
import { deletePin, findPin, insertPin } from '../../history/pins.ts';
import { headOf } from '../../history/positions.ts';
import {
  addInverse,
  hasOpenChange,
  type InverseStep,
  inverseOf,
  markUndone,
  noteTaken,
  type OperationRecord,
  operationById,
} from '../../history/records/operations.ts';
import { caughtUp } from '../branches/locate.ts';
import { checkUnprotected } from '../branches/protection.ts';
import { deleteBranch } from '../branches/remove.ts';
import { resetBranch } from '../branches/reset.ts';
import { reverseMerges } from '../merge/plans/reverse.ts';
import type { Tilde } from '../tilde.ts';
import { openTarget } from '../write-back/target.ts';
import { checkNoneTaken } from './earlier.ts';
import { withEvictions } from './evictions.ts';

type Step<Kind> = Extract<InverseStep, { kind: Kind }>;

type UndoOptions = Pick<Application, 'writersStopped' | 'online'> & { writeBack?: string | undefined };

interface Undoing extends UndoOptions {
  parts: Tilde;
  undone: number;
  run: OperationTask;
}

async function undoChange(
  { parts, undone, run, writersStopped, online, writeBack }: Undoing,
  given: Branch,
  { startLsn, endLsn, closedFrom }: Step<'change'>,
) {
  const { journal, history } = parts;
  const original = await loadChangeSet(history, undone);
  using _lock = await parts.locks.branch.acquire(given.id);
  await using target = await openTarget(parts, given, { writeBack, command: `tilde op undo ${undone}` }, run);
  const [branch] = await caughtUp(parts, given);
  const start = { branch: branch.id, lsn: startLsn };
  const end = { branch: branch.id, lsn: endLsn };
  if (!descendsFrom(journal, headOf(branch), end)) {
    const hint = 'There is nothing left of it to take back.';
    throw new TildeError('STALE', `A reset has taken operation ${undone} off ${branch.alias}.`, hint);
  }
  // An online change writes no capped collection, and what others evicted meanwhile is not its doing.
  using done = closedFrom === undefined ? withEvictions(history, original, start, end) : undefined;
  const continues = toContinue(journal, { undoes: undone });
  const owner = { operation: run.operation, project: branch.project };
  const set = await storeChangeSet(history, owner, reversed(done?.set ?? original), run);
  const closing = reverseMerges(journal, headOf(branch), { ...start, lsn: closedFrom ?? startLsn }, end);
  const remerge = JSON.parse(operationById(journal, undone).rules) as MergeRules;
  const taken = { branch: branch.id, after: startLsn, upTo: endLsn };
  if (remerge.numbers) {
    checkNoneTaken(journal, headOf(branch), taken, continues?.operation);
    checkNotUndoneUnseen(journal, undone, end);
  }
  noteTaken(journal, run.operation, taken);
  const how = { operation: run.operation, actor: branch.actor, closing, undoes: undone, writersStopped };
  try {
    await target.apply(set, { ...how, restores: startLsn, remerge, online, continues });
  } catch (error) {
    if (!hasCode(error, 'STALE') || error instanceof PartlyApplied) throw error;
    const hint =
      closedFrom === undefined
        ? `To take back all but what has changed since, run: tilde undo ${branch.alias} --from ${startLsn + 1} --to ${endLsn}`
        : `Put that back as operation ${undone} left it, and try again. \`tilde blame\` shows what has changed.`;
    throw new TildeError('STALE', error.message, hint);
  }
  const reversal = `Reversed the changes to ${branch.alias} at LSNs ${startLsn + 1} to ${endLsn}.`;
  if (!done || done.unknown.length === 0) return reversal;
  return `${reversal} Whatever they evicted from ${done.unknown.join(', ')} stays gone, since history no longer has it.`;
}

async function undoReset({ parts, undone, run }: Undoing, given: Branch, { to, head }: Step<'reset'>) {
  const { journal } = parts;
  using _lock = await parts.locks.branch.acquire(given.id);
  const check = (branch: Branch) => {
    checkUnprotected(branch, 'reset');
    if (branch.head === head) return;
    throw new TildeError(
      'STALE',
      `${branch.alias} has been written since that reset.`,
      `Its earlier state can be forked with --from ${branch.alias}:${to}.`,
    );
  };
  const [branch] = await caughtUp(parts, given);
  check(branch);
  const before = (now: Branch) => {
    check(now);
    markUndone(journal, undone, run.operation);
  };
  await resetBranch(parts, branch, { operation: run.operation, target: { branch: branch.id, lsn: to }, before }, run);
  return `Took ${branch.alias} back to LSN ${to}.`;
}

/** A reset's backup goes only if nobody has made use of it. */
async function undoBackup({ parts }: Undoing, given: Branch) {
  try {
    await caughtUp(parts, given);
    await deleteBranch(parts, given, ({ head, base, alias }) => {
      if (head !== base) throw new TildeError('IN_USE', `${alias} has been written.`, '');
    });
    return `Deleted the backup ${given.alias}.`;
  } catch (error) {
    if (!hasCode(error, 'IN_USE', 'PROTECTED')) throw error;
    return `Kept the backup. ${error.message}`;
  }
}

function undoPin({ parts, undone, run }: Undoing, branch: Branch, step: Step<'create-pin' | 'delete-pin'>) {
  const { journal, history } = parts;
  const { kind, name, lsn } = step;
  const pin = findPin(journal, branch, name);
  if (kind === 'delete-pin' ? pin?.lsn !== lsn : pin) throw stale(`Pin ${branch.alias}:${name}`);
  if (!pin) checkWhole(history, { branch: branch.id, lsn });
  journal.transaction(() => {
    if (pin) deletePin(journal, pin);
    else insertPin(journal, branch, name, lsn, history.now());
    addInverse(journal, run.operation, { ...step, kind: pin ? 'create-pin' : 'delete-pin' });
    markUndone(journal, undone, run.operation);
  });
  reviewPastNames(parts, branch.project);
  return `${pin ? 'Deleted' : 'Restored'} pin ${branch.alias}:${name}.`;
}

export async function undoOperation(
  parts: Tilde,
  record: OperationRecord,
  run: OperationTask,
  options: UndoOptions = {},
): Promise<string[]> {
  const { id, name, undoneBy } = record;
  const steps = inverseOf(record).toReversed();
  if (undoneBy !== null) {
    throw new TildeError(
      'CONFLICT',
      `Operation ${id} has been undone already.`,
      `To have it back, run: tilde op undo ${undoneBy}`,
    );
  }
  if (record.outcome !== 'running' && hasOpenChange(parts.journal, id)) {
    const message = `Operation ${id} was cut short, and how much it wrote is not known yet.`;
    throw new TildeError('IN_USE', message, 'Try again in two minutes, once the source is being followed.');
  }
  if (steps.length === 0 || record.outcome === 'running') {
    const hint =
      'A finished merge, undo, reset or write that changed something has one, and so has creating or deleting a pin.';
    throw new TildeError('UNSUPPORTED', `Operation ${id} (${name}) has no inverse.`, hint);
  }
  if (options.writeBack !== undefined && steps.some(({ kind }) => kind !== 'change' && kind !== 'continued'))
    throw new TildeError(
      'INVALID_ARGUMENT',
      `Operation ${id} (${name}) wrote to no source.`,
      'Leave out --write-back.',
    );
  const undoing = { parts, undone: id, run, ...options };
  const done: string[] = [];
  for (const step of steps) {
    if (step.kind === 'continued') {
      const message = `Operation ${step.by} went on from operation ${id}, and the two are undone as one.`;
      throw new TildeError('CONFLICT', message, `Run: tilde op undo ${step.by}`);
    }
    const branch = findBranchById(parts.journal, step.branch);
    if (!branch && step.kind === 'delete-branch') continue;
    if (!branch)
      throw new TildeError('NOT_FOUND', `The branch of operation ${id} has been deleted.`, 'That cannot be undone.');
    if (step.kind === 'change') done.push(await undoChange(undoing, branch, step));
    else if (step.kind === 'reset') done.push(await undoReset(undoing, branch, step));
    else if (step.kind === 'delete-branch') done.push(await undoBackup(undoing, branch));
    else done.push(undoPin(undoing, branch, step));
  }
  return done;
}
