// How a change ends: in the course of things, after a failure, or at the start after a crash.
import { Binary } from 'mongodb';
import { hasCode, TildeError } from '../base/errors.ts';
import { type LiveCopy, liveCopy } from '../copies/copy.ts';
import type { Parts } from '../copies/parts.ts';
import { branchById } from '../history/branches.ts';
import type { Journal } from '../history/journal/journal.ts';
import { addInverse, markUndone } from '../history/operations.ts';
import { endLease } from '../history/outputs.ts';
import { appendTo } from '../history/writer.ts';
import { dropCollection } from '../upstream/ddl.ts';
import { retrying } from '../upstream/retry.ts';
import { type ChangeSet, loadChangeSet } from './change-set.ts';
import { canBeRenamed, droppedName } from './perform.ts';
import { type ChangeRecord, changeOn, completeChange, sessionId } from './record.ts';
import { rollBack } from './roll-back.ts';

/** Removes a branch's record of a change, and notes what that did if it was done. Returns whether it was. */
export function concludeChange(journal: Journal, branch: number): boolean {
  return journal.transaction(() => {
    const change = changeOn(journal, branch);
    journal.run('DELETE FROM changes WHERE branch = ?', branch);
    journal.run('DELETE FROM bypasses WHERE branch = ?', branch);
    if (!change || change.endLsn === null) return false;
    const { operation, startLsn, endLsn, plan, undoes } = change;
    journal.run('INSERT OR IGNORE INTO actors SELECT project, ? FROM branches WHERE id = ?', change.actor, branch);
    addInverse(journal, operation, { kind: 'change', branch, startLsn, endLsn });
    if (plan !== null) {
      journal.run("UPDATE plans SET state = 'applied', appliedBy = ? WHERE id = ?", operation, plan);
      endLease(journal, plan);
    }
    if (undoes !== null) markUndone(journal, undoes, operation);
    return true;
  });
}

/** Aborts what the change's session may still have open, so that nothing of it can commit later. */
async function endSession({ upstream, jobs }: Parts, { session }: ChangeRecord): Promise<void> {
  const id = new Binary(Buffer.from(session, 'hex'), Binary.SUBTYPE_UUID);
  await retrying(jobs.signal, () => upstream.run('admin', { killSessions: [{ id }] }));
}

/** Returns whether a change that was one transaction has been applied. */
export async function settleTransaction(parts: Parts, change: ChangeRecord, inDoubt: boolean): Promise<boolean> {
  if (inDoubt) await endSession(parts, change);
  return await parts.capture.at(() => concludeChange(parts.journal, change.branch));
}

/** A writer past the proxy can overtake a rollback, which then looks again. */
const ROLLBACK_TRIES = 50;

async function takeBack(parts: Parts, { branch, database }: LiveCopy, set: ChangeSet): Promise<void> {
  const { journal, upstream, capture } = parts;
  for (let tries = 1; ; tries++) {
    const change = journal.one<ChangeRecord>('SELECT * FROM changes WHERE branch = ?', branch);
    await endSession(parts, change);
    await using session = upstream.client.startSession();
    await capture.at(() => journal.run('UPDATE changes SET session = ? WHERE branch = ?', sessionId(session), branch));
    try {
      return await rollBack(parts, change, { upstream, database, session, validate: false }, set);
    } catch (error) {
      if (!hasCode(error, 'STALE') || tries >= ROLLBACK_TRIES) throw error;
    }
  }
}

async function dropSetAside({ upstream }: Parts, { database }: LiveCopy, operation: number, set: ChangeSet) {
  for (const [index, { before, after }] of set.collections.entries()) {
    if (!before || after || !canBeRenamed(before)) continue;
    await dropCollection({ upstream, database, name: droppedName(operation, index, before) });
  }
}

/** Finishes a gated change that got as far as committing, and rolls back any other. The gate is still shut. */
export async function finishGated(parts: Parts, copy: LiveCopy, set: ChangeSet): Promise<void> {
  const { journal, history, capture, jobs } = parts;
  const { branch } = copy;
  const change = changeOn(journal, branch);
  if (!change) return;
  const forward = change.stage === 'committing';
  let failure: TildeError | undefined;
  try {
    await retrying(jobs.signal, () =>
      forward ? dropSetAside(parts, copy, change.operation, set) : takeBack(parts, copy, set),
    );
  } catch (cause) {
    // The next start goes on from here.
    if (jobs.signal.aborted) throw cause;
    const { alias } = branchById(journal, branch);
    const why = (cause as Error).message.replaceAll(copy.database, alias);
    const message = `Operation ${change.operation} could not be ${forward ? 'tidied up' : 'rolled back whole'}: ${why}`;
    const hint = `See what is left with: tilde diff ${alias}:${change.startLsn} ${alias}`;
    failure = new TildeError('CONFLICT', message, hint, { cause });
  }
  await capture.barrier([branch]).catch(() => {});
  await capture.at(() => {
    appendTo(history, branch, (writer) => (forward ? completeChange(journal, writer, change) : writer.publish()));
    concludeChange(journal, branch);
  });
  if (failure) throw failure;
}

/** At start. The caller has shut the gates of the branches concerned, before any client could come. */
export async function recoverChange(parts: Parts, change: ChangeRecord): Promise<void> {
  const copy = liveCopy(parts.journal, change.branch);
  if (copy && (change.stage === 'gated' || change.stage === 'committing')) {
    await finishGated(parts, copy, await loadChangeSet(parts.history, change.operation));
  } else {
    await settleTransaction(parts, change, true);
  }
}
