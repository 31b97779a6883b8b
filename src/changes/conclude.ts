// How a change ends: it is finished, or rolled back.

import assert from 'node:assert';
import { hasCode, TildeError } from '../base/errors.ts';
import type { LiveCopy } from '../copies/copy.ts';
import type { Parts } from '../copies/parts.ts';
import { branchById } from '../history/branches.ts';
import { type ChangeRecord, changeOn, removeChange, updateChange } from '../history/changes.ts';
import type { Journal } from '../history/journal/journal.ts';
import { noteActor } from '../history/records/actors.ts';
import { concludeBatch, reviewPausedPlans } from '../history/records/online-changes.ts';
import { addInverse, markUndone } from '../history/records/operations.ts';
import { closePlan } from '../history/records/plans.ts';
import { markWhole } from '../upstream/claims.ts';
import { dropCollection } from '../upstream/ddl.ts';
import { isTransient } from '../upstream/errors.ts';
import { endSessions } from '../upstream/fences.ts';
import { retrying } from '../upstream/retry.ts';
import type { ChangeSet } from './change-set.ts';
import type { ChangeParts } from './destination.ts';
import { canBeRenamed, droppedName } from './perform.ts';
import { completeChange, sessionId } from './record.ts';
import { rollBack } from './roll-back.ts';
import { appendChange, endChange, whenAppended } from './staging.ts';
import { logSuspended } from './suspended.ts';

/** Closes the plan that a whole change has applied, or marks the operation that it has undone. */
export function noteFulfilled(
  journal: Journal,
  { operation, plan, undoes }: Pick<ChangeRecord, 'operation' | 'plan' | 'undoes'>,
) {
  if (plan !== null) closePlan(journal, plan, operation);
  if (undoes === null) return;
  markUndone(journal, undoes, operation);
  reviewPausedPlans(journal);
}

/** Removes a branch's record of a change, and notes what that did if it was done. Returns whether it was. */
export function concludeChange(journal: Journal, branch: number): boolean {
  return journal.transaction(() => {
    const change = changeOn(journal, branch);
    removeChange(journal, branch);
    if (!change || change.endLsn === null) return false;
    const { operation, startLsn, endLsn } = change;
    noteActor(journal, branch, change.actor);
    if (concludeBatch(journal, operation, endLsn)) return true;
    addInverse(journal, operation, { kind: 'change', branch, startLsn, endLsn });
    noteFulfilled(journal, change);
    return true;
  });
}

export const endSession = ({ upstream }: Pick<Parts, 'upstream'>, { session }: ChangeRecord): Promise<void> =>
  endSessions(upstream, [session]);

/** Returns whether a change that was one transaction has been applied. */
export async function settleTransaction(parts: ChangeParts, change: ChangeRecord, inDoubt: boolean): Promise<boolean> {
  // Only MongoDB can tell the outcome, so this waits out an outage. It holds up no client.
  if (inDoubt) await retrying(parts.jobs.signal, () => endSession(parts, change));
  return await parts.capture.at(() => concludeChange(parts.journal, change.branch));
}

/** A writer past the proxy can overtake a rollback, which then looks again. Past either limit, the change is withheld. */
const ROLLBACK_TRIES = 10;
/** For lack of a primary. Each try waits for longer than an election takes. */
const OUTAGE_TRIES = 8;

async function takeBack(parts: Parts, { branch, database }: LiveCopy, set: ChangeSet): Promise<void> {
  const { journal, upstream, capture } = parts;
  for (let tries = 1; ; tries++) {
    const change = changeOn(journal, branch);
    assert(change, 'Only a change that is on record is rolled back.');
    await endSession(parts, change);
    // Capture knows the staged events for the change's own by the session that is on record.
    await appendChange(parts, branch);
    await using session = upstream.client.startSession();
    await capture.at(() => updateChange(journal, branch, { session: sessionId(session) }));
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

/** For a gated change whose transaction has ended. Its record stays until the events behind it are entries too. */
export async function concludeGated({ journal, capture, routes }: Parts, branch: number): Promise<void> {
  await capture.appendStaged(branch);
  await capture.at(() => concludeChange(journal, branch));
  routes.catalogChanged(branch);
}

/** Ends a gated change's transaction with whatever it holds. Only one that got as far as committing counts as applied. */
export async function publishGated(parts: Parts, change: ChangeRecord, set?: ChangeSet): Promise<void> {
  const { journal, history } = parts;
  const { branch } = change;
  await retrying(parts.jobs.signal, () => markWhole(parts.upstream, parts.installation, branch));
  await whenAppended(parts, branch, (timeMs) =>
    endChange(history, branch, timeMs, (writer) => {
      if (change.stage !== 'committing') return;
      logSuspended(history, writer, set?.collections ?? []);
      completeChange(journal, writer, change);
    }),
  );
  await parts.hook?.('change published');
  await concludeGated(parts, branch);
}

/** Finishes a gated change that got as far as committing, and rolls back any other. A failed rollback publishes nothing. */
export async function finishGated(parts: Parts, copy: LiveCopy, set: ChangeSet): Promise<void> {
  const { journal, jobs } = parts;
  const change = changeOn(journal, copy.branch);
  if (!change) return;
  if (change.stage === 'done') return await concludeGated(parts, copy.branch);
  if (change.stage === 'committing') {
    await retrying(jobs.signal, () => dropSetAside(parts, copy, change.operation, set), OUTAGE_TRIES).catch(
      async (cause: unknown) => {
        if (jobs.signal.aborted || isTransient(cause)) throw cause;
        // The change is whole all the same.
        await appendChange(parts, copy.branch);
        const { alias, head } = branchById(journal, copy.branch);
        await publishGated(parts, change, set);
        const why = (cause as Error).message.replaceAll(copy.database, alias);
        const hint = `See what is left with: tilde diff ${alias}:${head} ${alias}`;
        throw new TildeError('CONFLICT', `Operation ${change.operation} could not be tidied up: ${why}`, hint, {
          cause,
        });
      },
    );
  } else {
    await retrying(jobs.signal, () => takeBack(parts, copy, set), OUTAGE_TRIES);
  }
  await publishGated(parts, change, set);
}
