// What can be done to an online change from outside it: going on after a crash, cancelling, and giving up.
import assert from 'node:assert';
import { TildeError } from '../base/errors.ts';
import { bringLive } from '../copies/checkout.ts';
import { backgroundTask, type Parts } from '../copies/parts.ts';
import { branchById } from '../history/branches.ts';
import { changeOf } from '../history/changes.ts';
import {
  giveUpOnline,
  type OnlineChange,
  onlineChangeOf,
  updateOnlineChange,
} from '../history/records/online-changes.ts';
import { finishOperation, hasOpenChange, operationById } from '../history/records/operations.ts';
import { takesWriteBack } from '../history/sources.ts';
import { explain } from '../upstream/errors.ts';
import { retrying } from '../upstream/retry.ts';
import { proceed } from './online.ts';
import { checkOutcomeKnown } from './online-batches.ts';
import { loadIntended } from './online-ending.ts';
import { decodeHow, recordOf } from './online-run.ts';

async function goOn(parts: Parts, record: OnlineChange): Promise<void> {
  const { journal, history } = parts;
  const task = backgroundTask(parts);
  assert(!changeOf(journal, record.operation), 'Its last batch has been settled.');
  const copy = await retrying(task.signal, () => bringLive(parts, branchById(journal, record.branch), task));
  const set = await loadIntended(history, record.operation);
  const run = { parts, copy, set, how: decodeHow(record), task };
  await proceed(run, () => checkOutcomeKnown(journal, recordOf(run)));
}

/** At start. It is next in line for its locks, behind whatever settles its last batch, and goes on in the background. */
export function resumeOnline(parts: Parts, record: OnlineChange): void {
  const { journal, locks, jobs, log } = parts;
  const { operation, plan, undoes } = record;
  const taken = [
    ...(undoes === null ? [] : [locks.operation.acquire(undoes)]),
    ...(plan === null ? [] : [locks.plan.acquire(plan)]),
    locks.branch.acquire(record.branch),
  ];
  jobs.start(`Going on with operation ${operation}`, async () => {
    using held = new DisposableStack();
    for (const lock of taken) held.use(await lock);
    try {
      await goOn(parts, record);
      finishOperation(journal, operation, 'succeeded', { note: 'It went on after the server had stopped.' });
    } catch (error) {
      if (hasOpenChange(journal, operation)) throw error;
      finishOperation(journal, operation, 'failed', explain(error));
    }
    log.warn({ operation }, 'An online change that the last stop cut short has ended');
  });
}

/** Returns once it has stopped. */
export async function cancelOnline({ journal, locks }: Parts, operation: number) {
  const { name, outcome } = operationById(journal, operation);
  const record = onlineChangeOf(journal, operation);
  if (!record || record.state === 'paused') {
    const why = outcome === 'running' ? 'is not writing in batches' : 'has ended already';
    const hint = 'Only a change with --online is cancelled this way, once it writes. Ctrl-C cancels any other.';
    throw new TildeError('CONFLICT', `Operation ${operation} (${name}) ${why}.`, hint);
  }
  const { alias } = branchById(journal, record.branch);
  updateOnlineChange(journal, operation, { state: 'stopping' });
  using _lock = await locks.branch.acquire(record.branch);
  return { cancelled: operation, alias, writeBack: takesWriteBack(journal, record.branch) };
}

/** Keeps what a paused change did, and frees its plan's branches for another. Undefined if it is not a paused one. */
export async function abandonPaused({ journal, locks }: Parts, operation: number) {
  const found = onlineChangeOf(journal, operation);
  if (found?.state !== 'paused') return undefined;
  using _lock = await locks.branch.acquire(found.branch);
  const record = onlineChangeOf(journal, operation);
  if (!record) return undefined;
  journal.transaction(() => giveUpOnline(journal, record, true));
  return { alias: branchById(journal, record.branch).alias, rebuilt: false };
}
