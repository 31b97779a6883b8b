// A write-back that a crash or an outage cut short. Its credentials are gone, so it cannot go on by itself. The followed
// stream tells how far it got, and it is then paused as any online change is.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, TildeError } from '../../base/errors.ts';
import { concludeChange, endSession } from '../../changes/conclude.ts';
import type { ChangeParts } from '../../changes/destination.ts';
import { checkOutcomeKnown } from '../../changes/online-batches.ts';
import { loadIntended, stop } from '../../changes/online-ending.ts';
import { decodeHow } from '../../changes/online-run.ts';
import type { Parts } from '../../copies/parts.ts';
import { findBranchById } from '../../history/branches.ts';
import { changeOf, removeChange } from '../../history/changes.ts';
import type { Journal } from '../../history/journal/journal.ts';
import { type OnlineChange, removeOnlineChange, unendedOnlineChanges } from '../../history/records/online-changes.ts';
import { finishOperation, operationById } from '../../history/records/operations.ts';
import { followingOn } from '../../history/sources.ts';
import type { Upstream } from '../../upstream/connection.ts';

/** MongoDB ends a transaction within 90 s. After this long, one that has not committed never will. */
const DOUBT_MS = 120_000;
const LOOK_MS = 500;

export const isWriteBack = (record: OnlineChange): boolean => decodeHow(record).writeBack !== undefined;

const leftoverOn = (journal: Journal, branch: number) =>
  unendedOnlineChanges(journal).find((record) => record.branch === branch && isWriteBack(record));

/** Tells whether a later run logs in as the same user, without keeping its name. */
export async function writerOf(upstream: Upstream, operation: number): Promise<string> {
  const { authInfo } = await upstream.run('admin', { connectionStatus: 1 });
  return createHash('sha256')
    .update(JSON.stringify([operation, authInfo.authenticatedUsers]))
    .digest('hex');
}

export function howToGoOn({ operation, plan, undoes }: OnlineChange): string {
  const command = plan === null ? `op undo ${undoes ?? operation}` : `merge apply ${plan}`;
  return `\`tilde ${command} --write-back URI\` goes on from there, and writes nothing twice.`;
}

/** For how much longer its last transaction might still commit. */
function doubtMs(journal: Journal, { operation, branch }: OnlineChange): number {
  if (changeOf(journal, operation)?.stage !== 'transaction' || !followingOn(journal, branch)) return 0;
  const { startedAt, durationMs } = operationById(journal, operation);
  return durationMs === null ? DOUBT_MS : startedAt + durationMs + DOUBT_MS - Date.now();
}

/** Only its own user can end a session, and nobody can end a transaction that shards have prepared. */
async function endDoubt({ journal, upstream }: ChangeParts, record: OnlineChange): Promise<void> {
  const { operation } = record;
  const change = changeOf(journal, operation);
  const isSameUser = decodeHow(record).writeBack?.writer === (await writerOf(upstream, operation));
  if (change && isSameUser) await endSession({ upstream }, change);
  const leftMs = doubtMs(journal, record);
  if (leftMs <= 0 || (isSameUser && upstream.kind !== 'sharded')) return;
  throw new TildeError(
    'IN_USE',
    `Operation ${operation} was cut short in a transaction that the source may still commit.`,
    `Repeat this in ${Math.ceil(leftMs / 1000)} s${upstream.kind === 'sharded' ? '' : ', or now as the same user'}.`,
  );
}

async function pause(parts: ChangeParts, branch: number): Promise<void> {
  const { journal, history, capture } = parts;
  await capture.at(() => concludeChange(journal, branch));
  const record = leftoverOn(journal, branch);
  if (!record) return;
  try {
    checkOutcomeKnown(journal, record);
  } catch (error) {
    if (!hasCode(error, 'HISTORY_GAP')) throw error;
    const hint = 'Look at what the source holds before you preview again, since numbers could be added twice.';
    finishOperation(journal, record.operation, 'failed', new TildeError(error.code, error.message, hint));
  }
  const set = await loadIntended(history, record.operation);
  await stop({ parts, set, how: decodeHow(record) });
}

/** Before a new write-back, whose credentials are in `parts`. The caller holds the branch's lock. */
export async function settleLeftover(parts: ChangeParts, branch: number): Promise<void> {
  const record = leftoverOn(parts.journal, branch);
  if (!record) return;
  if (doubtMs(parts.journal, record) > 0) await endDoubt(parts, record);
  await pause(parts, branch);
}

/** Settles one that is no longer in doubt, from the stream alone. The caller holds the branch's lock. */
export async function settleFromStream(parts: Parts, { id, project }: { id: number; project: number }): Promise<void> {
  const { journal, followers, jobs } = parts;
  const record = leftoverOn(journal, id);
  if (!record || doubtMs(journal, record) > 0) return;
  const at = <Result>(action: () => Result) => followers.at(project, action, jobs.signal);
  await pause({ ...parts, capture: { at, barrier: () => at(() => {}) } }, id);
}

/** Ends the operation, and settles its record in the background as soon as the source's stream allows. */
export function leaveOver(parts: Parts, { operation, branch }: OnlineChange, result: object): void {
  const { journal, jobs, locks, followers } = parts;
  if (operationById(journal, operation).outcome === 'running')
    finishOperation(journal, operation, result instanceof TildeError ? 'failed' : 'interrupted', result);
  async function look(record: OnlineChange): Promise<void> {
    const main = findBranchById(journal, branch);
    if (!main) {
      removeChange(journal, branch);
      return removeOnlineChange(journal, operation);
    }
    if (doubtMs(journal, record) > 0) return;
    // A source that is out of reach is not waited for under the lock.
    await followers.at(main.project, () => {}, jobs.signal);
    using _lock = await locks.branch.acquire(branch);
    await settleFromStream(parts, main);
  }
  jobs.start(`Settling operation ${operation}`, async () => {
    for (;;) {
      const record = leftoverOn(journal, branch);
      if (record?.operation !== operation) return;
      await look(record).catch((error: unknown) => {
        if (!hasCode(error, 'SOURCE_UNAVAILABLE')) throw error;
      });
      await sleep(LOOK_MS, undefined, { signal: jobs.signal });
    }
  });
}

/** At start. */
export function recoverWriteBack(parts: Parts, record: OnlineChange): void {
  const note = `The server stopped while this was writing to the source, where a part of it may stand. ${howToGoOn(record)}`;
  leaveOver(parts, record, { note });
  parts.log.warn({ operation: record.operation }, note);
}
