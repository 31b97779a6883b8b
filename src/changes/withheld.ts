// A gated change that can be neither finished nor rolled back stays out of sight: history withholds its entries, and
// the proxy refuses the branch's commands. It is tried again until it ends, or somebody gives it up.

import { setTimeout as sleep } from 'node:timers/promises';
import { TildeError } from '../base/errors.ts';
import { capturedCopy, isAdopted, type LiveCopy } from '../copies/copy.ts';
import { abandon, hold } from '../copies/lifecycle.ts';
import type { Parts } from '../copies/parts.ts';
import { branchById, findBranchById } from '../history/branches.ts';
import { type ChangeRecord, changeOf, changeOn, updateChange, withheldError } from '../history/changes.ts';
import { finishInterrupted, operationById } from '../history/records/operations.ts';
import { discardStaged, stagingOf } from '../history/staged.ts';
import { explain } from '../upstream/errors.ts';
import { type ChangeSet, loadChangeSet } from './change-set.ts';
import { concludeChange, concludeGated, finishGated, publishGated, settleTransaction } from './conclude.ts';
import { strikeOut } from './staging.ts';

/** The pause between tries doubles from the first to the longest. */
const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 15_000;

/** Other collections' writes that wait behind it stay. */
async function endWithoutCopy(parts: Parts, { branch, stage }: ChangeRecord): Promise<void> {
  const { journal, history } = parts;
  if (findBranchById(journal, branch)) {
    if (stage !== 'done') strikeOut(history, branch);
    return await concludeGated(parts, branch);
  }
  journal.transaction(() => {
    discardStaged(journal, branch);
    concludeChange(journal, branch);
  });
}

async function finish(parts: Parts, change: ChangeRecord): Promise<void> {
  const copy = capturedCopy(parts.journal, change.branch);
  if (copy) await finishGated(parts, copy, await loadChangeSet(parts.history, change.operation));
  else await endWithoutCopy(parts, change);
}

function reopen({ journal, proxy, log }: Parts, { operation }: ChangeRecord, database: string | undefined): void {
  if (database) proxy.bar(database, null);
  // One that a stop cut short has had no answer yet.
  if (operationById(journal, operation).outcome === 'running') finishInterrupted(journal, operation);
  log.warn({ operation }, 'A change that was withheld has ended');
}

/** Returns what to tell the caller. */
function withhold({ journal, proxy, log }: Parts, copy: LiveCopy, change: ChangeRecord, cause: unknown): TildeError {
  const { alias } = branchById(journal, copy.branch);
  const problem = explain(cause).message.replaceAll(copy.database, alias);
  const error = withheldError(change, problem, cause);
  proxy.bar(copy.database, `${error.message} ${error.hint}`);
  if (problem !== change.problem) {
    log.error({ err: cause, alias, operation: change.operation }, 'A change could not be rolled back, and is withheld');
    updateChange(journal, copy.branch, { problem });
  }
  return error;
}

/** Resolves only if the change has ended. */
async function tryAgain(parts: Parts, copy: LiveCopy, operation: number): Promise<void> {
  using _lock = await parts.locks.branch.acquire(copy.branch);
  const change = changeOf(parts.journal, operation);
  if (!change) return;
  try {
    await finish(parts, change);
  } catch (cause) {
    parts.jobs.signal.throwIfAborted();
    if (changeOf(parts.journal, operation)) throw withhold(parts, copy, change, cause);
  }
  reopen(parts, change, copy.database);
}

async function keepTrying(parts: Parts, copy: LiveCopy, operation: number): Promise<void> {
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
    await sleep(pauseMs, undefined, { signal: parts.jobs.signal });
    try {
      return await tryAgain(parts, copy, operation);
    } catch {
      // The failure is in the log, and in the change's record.
    }
  }
}

async function orWithhold(parts: Parts, copy: LiveCopy, finishing: Promise<void>): Promise<void> {
  try {
    await finishing;
  } catch (cause) {
    const change = changeOn(parts.journal, copy.branch);
    // After a stop, the next start goes on from here.
    if (!change || parts.jobs.signal.aborted) throw cause;
    parts.jobs.start(`Rolling back operation ${change.operation}`, () => keepTrying(parts, copy, change.operation));
    throw withhold(parts, copy, change, cause);
  }
}

/** Ends a gated change behind its shut gate. Whatever happens, the gate may then be opened. */
export const endGated = (parts: Parts, copy: LiveCopy, set: ChangeSet): Promise<void> =>
  orWithhold(parts, copy, finishGated(parts, copy, set));

/** At start. The caller holds the branch's lock, and has shut its gate before any client could come. */
export async function recoverChange(parts: Parts, change: ChangeRecord): Promise<void> {
  const copy = capturedCopy(parts.journal, change.branch);
  if (change.staging === null) await settleTransaction(parts, change, true);
  else if (copy) await orWithhold(parts, copy, finish(parts, change));
  else await endWithoutCopy(parts, change);
}

/** An adopted database cannot be built again. Another copy would lose the writes to other collections inside the change. */
const mustStay = (copy: LiveCopy, change: ChangeRecord): boolean =>
  isAdopted(copy) || stagingOf(change)?.holdsOthers === true;

/** Writes to other collections may have been under way since before the change was withheld, and `mustStay` must see them. */
async function drained(parts: Parts, { branch, operation }: ChangeRecord): Promise<ChangeRecord> {
  const copy = capturedCopy(parts.journal, branch);
  // The bar lets no new command in, so the gate need not stay shut.
  if (copy) (await hold(parts, copy, []))[Symbol.dispose]();
  await parts.capture.at(() => {});
  return changeOf(parts.journal, operation) as ChangeRecord;
}

/** A branch is built again from history, or else stays as it is. Returns which it was. */
async function giveUp(parts: Parts, change: ChangeRecord): Promise<{ rebuilt: boolean }> {
  const copy = capturedCopy(parts.journal, change.branch);
  const rebuilt = !copy || !mustStay(copy, change);
  if (rebuilt) {
    if (copy) await abandon(parts, copy);
    await endWithoutCopy(parts, change);
  } else if (change.stage === 'done') {
    await concludeGated(parts, change.branch);
  } else {
    await publishGated(parts, change);
  }
  reopen(parts, change, copy?.database);
  return { rebuilt };
}

export async function abandonChange(parts: Parts, operation: number): Promise<{ alias: string; rebuilt: boolean }> {
  const { journal } = parts;
  const withheld = () => {
    const change = changeOf(journal, operationById(journal, operation).id);
    if (change?.problem) return change;
    throw new TildeError('CONFLICT', `Operation ${operation} has no change that is withheld.`, 'See: tilde status');
  };
  using _lock = await parts.locks.branch.acquire(withheld().branch);
  const change = await drained(parts, withheld());
  return { alias: branchById(journal, change.branch).alias, ...(await giveUp(parts, change)) };
}

/** A reset needs no rollback, but it must not publish half a change in a copy that stays. The caller holds the lock. */
export async function makeWayForReset(parts: Parts, branch: number): Promise<void> {
  const found = changeOn(parts.journal, branch);
  if (!found?.problem) return;
  const change = await drained(parts, found);
  const copy = capturedCopy(parts.journal, branch);
  if (copy && mustStay(copy, change)) throw withheldError(change, found.problem);
  await giveUp(parts, change);
}
