// Changes a live branch, all or nothing. Capture logs the writes like any others, as one transaction.
import type { ClientSession } from 'mongodb';
import { reporting } from '../base/async/reporting.ts';
import type { Task } from '../base/async/task.ts';
import { idDocument } from '../base/bson/raw.ts';
import { isPrepared } from '../base/catalog/indexes.ts';
import { TildeError } from '../base/errors.ts';
import { stateAtTip } from '../copies/compare.ts';
import { isAdopted, type LiveCopy } from '../copies/copy.ts';
import { shutGate } from '../copies/gate.ts';
import type { Parts } from '../copies/parts.ts';
import { weigh } from '../history/blocks.ts';
import { type Branch, branchById } from '../history/branches.ts';
import { addChange, type ChangeRecord, changeOn, updateChange, withheldOn } from '../history/changes.ts';
import { heldExpiriesAt } from '../history/held-expiries.ts';
import { headOf } from '../history/positions.ts';
import { State } from '../history/state.ts';
import { appendTo } from '../history/writer.ts';
import { markChanging } from '../upstream/claims.ts';
import { Code, isCode, isTransient, REFUSAL_CODES } from '../upstream/errors.ts';
import { retrying } from '../upstream/retry.ts';
import { altersCatalog, type ChangeSet, differs, type StoredChangeSet } from './change-set.ts';
import { compare, compareAndWrite, needsFreshStart, type Target, TRANSACTION } from './compare-and-write.ts';
import { concludeChange, settleTransaction } from './conclude.ts';
import { perform, stepsOf } from './perform.ts';
import { type ClosingEntry, completeChange, GATED, sessionId, takesTransactions } from './record.ts';
import { checkDocuments, checkKnown, staleCollection, startingFrom } from './stale.ts';
import { withoutSuspended } from './suspended.ts';
import { endGated } from './withheld.ts';

export interface Application {
  operation: number;
  actor: string;
  closing?: ClosingEntry[];
  plan?: number;
  undoes?: number;
  /** Have MongoDB apply the validators. */
  validate?: boolean;
  writersStopped?: boolean | undefined;
  /** The caller has shut the gate already. */
  gateShut?: boolean;
  /** For an undo: the LSN whose state it brings back. TTLs that were suspended there do not start. */
  restores?: number;
}

/** A transaction that a failover cuts off is tried again, once capture has shown that it did not commit. */
const TRANSACTION_TRIES = 3;

function recordChange(
  { journal }: Pick<Parts, 'journal'>,
  branch: number,
  how: Application,
  stage: ChangeRecord['stage'],
  session?: ClientSession,
) {
  const { operation, actor, closing = [], plan = null, undoes = null } = how;
  const [marks, startLsn] = [JSON.stringify(closing), branchById(journal, branch).head];
  return addChange(journal, {
    branch,
    operation,
    session: sessionId(session),
    actor,
    marks,
    plan,
    undoes,
    stage,
    startLsn,
  });
}

function explainRefusal(error: unknown, branch: Branch, copy: LiveCopy): unknown {
  if (!isCode(error) || isTransient(error) || REFUSAL_CODES.some((code) => code === error.code)) return error;
  const message = `MongoDB refused the change, so nothing was applied: ${error.message.replaceAll(copy.database, branch.alias)}`;
  return new TildeError('WRITE_REJECTED', message, 'Check the unique indexes and the validator.', { cause: error });
}

async function inOneTransaction(parts: Parts, copy: LiveCopy, set: ChangeSet, how: Application): Promise<void> {
  const { journal, history, upstream, capture } = parts;
  const changes = (await Array.fromAsync(set.documents())).flat();
  await using session = upstream.client.startSession();
  const collections = set.collections.map(({ after }) => after);
  const target = {
    upstream,
    database: copy.database,
    collections,
    session,
    validate: how.validate ?? false,
    gateOpen: !how.gateShut,
  };
  const change = recordChange(parts, copy.branch, how, 'transaction', session);
  let failure: { error: unknown } | undefined;
  try {
    await parts.hook?.('change recorded');
    await compareAndWrite(target, changes, 'in place').catch((error: unknown) => {
      if (!needsFreshStart(error)) throw error;
      return compareAndWrite(target, changes, 'afresh');
    });
    await parts.hook?.('change committed');
    // With no write there is no event to hang the closing entries on.
    if (!changes.some(differs)) {
      await capture.at(() =>
        appendTo(history, copy.branch, (writer) => completeChange(journal, writer.atomically(how.actor), change)),
      );
    }
  } catch (error) {
    failure = { error };
  }
  // Whatever the driver said, the stream tells whether it committed.
  if (!(await settleTransaction(parts, change, failure !== undefined)) && failure) throw failure.error;
}

/** Each batch compares again. This spares a change that is stale already all its steps, and their rollback. */
async function compareAll(target: Omit<Target, 'collections'>, set: ChangeSet, task: Task): Promise<void> {
  const collections = set.collections.map(({ before, after }) => after && before);
  for await (const batch of reporting(stepsOf(set, collections), task, 'Comparing documents')) {
    await compare({ ...target, collections }, batch);
  }
}

async function behindGate(
  parts: Parts,
  copy: LiveCopy,
  stored: StoredChangeSet,
  how: Application,
  task: Task,
): Promise<void> {
  const { journal, history, upstream, capture } = parts;
  const names = stored.collections.flatMap(({ before }) => before?.name ?? []);
  using _gate = how.gateShut ? undefined : await shutGate(parts, copy, names);
  await capture.barrier([copy.branch]);
  const branch = branchById(journal, copy.branch);
  using head = new State(history, headOf(branch));
  checkKnown(head, stored.collections);
  const set = { ...stored, collections: startingFrom(stored.collections, head.catalog) };
  await checkDocuments(head, set, ({ after }) => !after);
  await using session = upstream.client.startSession();
  const target = { upstream, database: copy.database, session, validate: how.validate ?? false };
  await compareAll(target, set, task);
  const change = await capture.at(() => {
    appendTo(history, copy.branch, (writer) => writer.atomically(how.actor).withhold(GATED));
    return recordChange(parts, copy.branch, how, 'gated', session);
  });
  try {
    await markChanging(upstream, copy.database, change, session);
    await parts.hook?.('change recorded');
    const suspended = how.restores === undefined ? [] : heldExpiriesAt(history, branch, how.restores);
    const collections = withoutSuspended(set.collections, suspended);
    await perform(parts, how.operation, target, { ...set, collections }, task);
    await capture.at(() => {
      // The gate cannot hold a writer that bypasses the proxy, and its write must not go with a dropped collection.
      const since = [{ branch: copy.branch, after: head.position.lsn, upTo: branchById(journal, copy.branch).tip }];
      for (const { before, after } of set.collections) {
        const dropped = before && !after && head.catalog.get(before.name);
        if (dropped && weigh(journal, since, dropped.id).entries > 0) throw staleCollection(dropped.name);
      }
      updateChange(journal, copy.branch, { stage: 'committing' });
    });
    await parts.hook?.('change committed');
  } finally {
    await endGated(parts, copy, set);
  }
}

/** The set must be stored as the operation's outputs, which become its inverse. The caller holds the branch's lock. */
export async function applyChange(
  parts: Parts,
  branch: Branch,
  copy: LiveCopy,
  stored: StoredChangeSet,
  how: Application,
  task: Task,
) {
  const { journal, history } = parts;
  if (changeOn(journal, branch.id)) {
    throw (
      withheldOn(journal, branch.id) ??
      new TildeError(
        'CONFLICT',
        `An earlier change to ${branch.alias} is still being finished.`,
        'See `tilde op list`.',
      )
    );
  }
  using state = stateAtTip(history, branch.id);
  const set = { ...stored, collections: startingFrom(stored.collections, state.catalog) };
  const large = set.count > TRANSACTION.items || set.bytes > TRANSACTION.bytes;
  if (large && isAdopted(copy) && !how.writersStopped) {
    throw new TildeError(
      'CONFIRMATION_REQUIRED',
      `${set.count} changes are too many for one transaction, and Tilde cannot hold writers that reach ${copy.database} past the proxy.`,
      'Stop those writers, and repeat this with --writers-stopped.',
    );
  }
  const simple = set.collections.every(
    (change) => !altersCatalog(change) && (!change.after || takesTransactions(change.after)),
  );
  try {
    if (!simple || large) return await behindGate(parts, copy, stored, how, task);
    task.progress({ step: 'Writing documents', done: 0, total: set.count });
    await retrying(task.signal, () => inOneTransaction(parts, copy, set, how), TRANSACTION_TRIES).catch(
      (error: unknown) => {
        // Only behind the gate can a duplicate come back under `prepareUnique`.
        const prepared = set.collections.some(({ after }) => after?.indexes.some(isPrepared));
        if (how.validate || !prepared || !isCode(error, Code.duplicateKey)) throw error;
        return behindGate(parts, copy, stored, how, task);
      },
    );
  } catch (error) {
    throw explainRefusal(error, branch, copy);
  }
}

/** Changes documents of a branch that is not live, in the journal alone. Nothing can refuse them or come between. */
export async function applyOffline(
  parts: Pick<Parts, 'journal' | 'history'>,
  branch: Branch,
  set: ChangeSet,
  how: Application,
) {
  const { journal, history } = parts;
  using state = new State(history, headOf(branch));
  const changes = (await Array.fromAsync(set.documents())).flat();
  journal.transaction(() => {
    const change = recordChange(parts, branch.id, how, 'transaction');
    appendTo(history, branch.id, (writer) => {
      writer.atomically(how.actor).withhold();
      const collections = set.collections.map(({ before, after }) =>
        before ? state.catalog.get(before.name) : after && writer.create(after),
      );
      for (const { collection: index, before, after } of changes.filter(differs)) {
        const collection = collections[index];
        if (!collection) continue;
        if (after) writer.put(collection, after);
        else if (before) writer.delete(collection, idDocument(before));
      }
      completeChange(journal, writer, change);
    });
    concludeChange(journal, branch.id);
  });
}
