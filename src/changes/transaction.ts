// A change that is one MongoDB transaction.

import type { ClientSession } from 'mongodb';
import { batchesOf } from '../base/async/batches.ts';
import type { Task } from '../base/async/task.ts';
import { TildeError } from '../base/errors.ts';
import { isAdopted, type LiveCopy } from '../copies/copy.ts';
import { shutGate } from '../copies/gate.ts';
import type { Parts } from '../copies/parts.ts';
import { updateChange } from '../history/changes.ts';
import { appendTo } from '../history/writer.ts';
import { retrying } from '../upstream/retry.ts';
import { type Application, recordChange } from './application.ts';
import { type ChangeSet, type DocumentChange, differs, hasSide, ownerOf, storeDocuments } from './change-set.ts';
import {
  compare,
  currentImages,
  inTransaction,
  isContended,
  type Manner,
  needsFreshStart,
  type Target,
  writeCompared,
} from './compare-and-write.ts';
import { settleTransaction } from './conclude.ts';
import type { ChangeParts, Destination } from './destination.ts';
import { mergeHeld } from './hot-document.ts';
import { completeChange } from './record.ts';
import { CollisionError, type Remerge, remergeAll, standsFor } from './remerge.ts';
import { validated } from './validators.ts';

/** A transaction that a failover cuts off is tried again, once capture has shown that it did not commit. */
export const TRANSACTION_TRIES = 3;
/** Enough for a small change to get past a passing write, and too little for a large one to be tried twice. */
const GATE_OPEN_MS = 20;

/** No gate holds those writers. */
export const outrun = (copy: LiveCopy, cause: unknown): TildeError =>
  new TildeError(
    'TIMEOUT',
    `Writers that reach ${copy.database} past the proxy keep changing or holding these documents, so nothing was applied.`,
    'Repeat this with --online, which goes in short batches.',
    { cause },
  );

interface Transaction {
  target: Target;
  changes: DocumentChange[];
  how: Application;
  /** The collections as the change leaves them, where the target does not have them so yet. */
  results?: Target['collections'];
  /** For a single document that is written without a pause: takes it before it is read. */
  holdsFirst?: boolean;
  /** Runs when all is written, and before the commit. It runs again if the transaction is repeated. */
  beforeCommit: (remerge: Remerge, writingSinceMs: number) => void | Promise<void>;
}

/** The change as it is to be made from the documents that this transaction sees. */
async function upToDate({ target, changes, how, results, holdsFirst }: Transaction, session: ClientSession) {
  const { remerge, plan } = how;
  if (!remerge) {
    await compare(target, changes, session);
    return { made: changes, collisions: [] };
  }
  // A source applies its own validators.
  const judges = plan === undefined || target.validate ? [] : (results ?? target.collections);
  const merge = (images: (Buffer | undefined)[]) =>
    validated(target, judges, changes, remergeAll(changes, images, target.collections, remerge));
  const held = holdsFirst && (await mergeHeld(target, changes[0] as DocumentChange, remerge, session, merge));
  return held || (await merge(await currentImages(target, changes, session)));
}

async function write(transaction: Transaction, manner: Manner, session: ClientSession) {
  const { target, how, beforeCommit } = transaction;
  const result = await upToDate(transaction, session);
  if (result.collisions.length > 0 && !how.skip) throw new CollisionError(result.collisions, target.collections);
  const sinceMs = performance.now();
  await writeCompared(target, result.made, manner, session);
  await beforeCommit(result, sinceMs);
  return result;
}

/** Either it has committed and is in history, or this throws and it never will. */
export async function commit(parts: ChangeParts, copy: Destination, transaction: Transaction): Promise<void> {
  const { journal, history, capture } = parts;
  const { target, how } = transaction;
  const change = recordChange(parts, copy.branch, how, 'transaction', target.session);
  let last: Remerge = { made: [], collisions: [] };
  let failure: { error: unknown } | undefined;
  const attempt = (manner: Manner) =>
    inTransaction(target, async (session) => {
      last = await write(transaction, manner, session);
      await parts.hook?.('change written');
    });
  try {
    await parts.hook?.('change recorded');
    await attempt('in place').catch((error: unknown) => {
      if (!needsFreshStart(error)) throw error;
      return attempt('afresh');
    });
    await parts.hook?.('change committed');
    // A router may answer before each shard has logged its part. A read in a later transaction waits for that.
    if (how.writeBack && target.upstream.kind === 'sharded')
      await inTransaction(target, (session) => currentImages(target, transaction.changes, session));
    // With no write there is no event to hang the closing entries on.
    if (!last.made.some(differs)) {
      await capture.at(() =>
        appendTo(history, copy.branch, (writer) => completeChange(journal, writer.atomically(how.actor), change)),
      );
    }
  } catch (error) {
    failure = { error };
  }
  // Whatever the driver said, the stream tells whether it committed.
  if (!(await settleTransaction(parts, change, failure !== undefined)) && failure) throw failure.error;
  if (last.collisions.length > 0) await how.skip?.(last.collisions);
}

/** Under traffic a large transaction would never pass, so after a write conflict it is repeated behind the gate. */
export async function inOneTransaction(parts: Parts, copy: LiveCopy, set: ChangeSet, how: Application, task: Task) {
  const { journal, history, upstream } = parts;
  const changes = (await Array.fromAsync(set.documents())).flat();
  const collections = set.collections.map(({ after }) => after);
  const owner = ownerOf(journal, how.operation, copy.branch);
  let replaced = false;
  const beforeCommit = async ({ made }: Remerge) => {
    replaced ||= !changes.every((planned, at) => standsFor(planned, made[at] ?? planned, how.remerge ?? {}));
    if (!replaced) return;
    await storeDocuments(history, owner, batchesOf(made.filter(hasSide)));
    // An output reaches the disk only with a later write.
    updateChange(journal, copy.branch, { stage: 'transaction' });
  };
  const attempt = async (conflictMs?: number) => {
    await using session = upstream.client.startSession();
    const target = { upstream, database: copy.database, collections, session, validate: how.validate ?? false };
    await commit(parts, copy, { target: { ...target, conflictMs }, changes, how, beforeCommit });
  };
  const tried = (conflictMs?: number) => retrying(task.signal, () => attempt(conflictMs), TRANSACTION_TRIES);
  try {
    if (!how.gateShut) return await tried(GATE_OPEN_MS);
  } catch (error) {
    if (!isContended(error)) throw error;
  }
  task.signal.throwIfAborted();
  const names = collections.flatMap((definition) => definition?.name ?? []);
  using _gate = how.gateShut ? undefined : await shutGate(parts, copy, { only: names });
  await tried().catch((cause: unknown) => {
    if (!isContended(cause) || !isAdopted(copy) || !how.remerge) throw cause;
    throw outrun(copy, cause);
  });
}
