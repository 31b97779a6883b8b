import type { Task } from '../base/async/task.ts';
import { idDocument } from '../base/bson/raw.ts';
import { isPrepared } from '../base/catalog/indexes.ts';
import { TildeError } from '../base/errors.ts';
import { isAdopted, type LiveCopy } from '../copies/copy.ts';
import type { Parts } from '../copies/parts.ts';
import type { Branch } from '../history/branches.ts';
import { changeOn, withheldOn } from '../history/changes.ts';
import { State } from '../history/documents/state.ts';
import { headOf } from '../history/positions.ts';
import { noteRules } from '../history/records/operations.ts';
import { appendTo } from '../history/writer.ts';
import { Code, isCode, isContentRejection } from '../upstream/errors.ts';
import { type Application, recordChange } from './application.ts';
import { altersCatalog, type ChangeSet, differs, loadChangeSet, type StoredChangeSet } from './change-set.ts';
import { fitsTransaction, Overtaken } from './compare-and-write.ts';
import { concludeChange } from './conclude.ts';
import { behindGate } from './gated.ts';
import { applyOnline } from './online.ts';
import { checkNotPaused } from './online-paused.ts';
import { catalogOf } from './online-run.ts';
import { discardPrepared } from './prepare-indexes.ts';
import { completeChange, takesTransactions } from './record.ts';
import { startingFrom } from './stale.ts';
import { inOneTransaction, outrun } from './transaction.ts';

function explainRefusal(error: unknown, branch: Branch, copy: LiveCopy): unknown {
  if (!isContentRejection(error)) return error;
  const message = `MongoDB refused the change, so nothing was applied: ${error.message.replaceAll(copy.database, branch.alias)}`;
  return new TildeError('WRITE_REJECTED', message, 'Check the unique indexes and the validator.', { cause: error });
}

/** A writer past the proxy can overtake a gated change, which is then rolled back, and merged again. */
const GATED_TRIES = 3;

async function gated(parts: Parts, copy: LiveCopy, stored: StoredChangeSet, how: Application, task: Task) {
  for (let [set, tries] = [stored, 1]; ; tries++) {
    try {
      return await behindGate(parts, copy, set, how, task);
    } catch (error) {
      if (!how.remerge || !(error instanceof Overtaken)) throw error;
      // A document that such a writer wrote keeps what the change put there, and a number must not be added twice.
      if (tries >= GATED_TRIES || how.remerge.numbers) throw outrun(copy, error);
      set = await loadChangeSet(parts.history, how.operation);
    }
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
  const { journal } = parts;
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
  await parts.hook?.('change planned');
  // It may have waited long for its lock, and its token may have been revoked meanwhile.
  task.signal.throwIfAborted();
  const catalog = catalogOf(parts, branch.id);
  if (how.restores !== undefined && how.undoes === undefined) {
    const identities = stored.collections.map(({ before }) => before && catalog.get(before.name)?.id);
    checkNotPaused(journal, branch.id, how.restores, identities);
  }
  if (how.remerge?.numbers || how.remerge?.arrays) noteRules(journal, how.operation, how.remerge);
  if (how.online || how.continues) {
    // MongoDB would take a hidden index that a failed change has left for the one that this change builds.
    await discardPrepared(parts, branch.id);
    return await applyOnline(parts, copy, stored, how, task).catch((error: unknown) => {
      throw explainRefusal(error, branch, copy);
    });
  }
  const set = { ...stored, collections: startingFrom(stored.collections, catalog) };
  const large = !fitsTransaction(set);
  if (large && isAdopted(copy) && !how.writersStopped) {
    throw new TildeError(
      'CONFIRMATION_REQUIRED',
      `${set.count} changes are too many for one transaction, and Tilde cannot hold writers that reach ${copy.database} past the proxy.`,
      how.remerge
        ? 'Repeat this with --online, which goes in short batches. Or stop those writers, and give --writers-stopped.'
        : 'Stop those writers, and repeat this with --writers-stopped. An undo or a revert can go with --online instead.',
    );
  }
  const simple = set.collections.every(
    (change) => !altersCatalog(change) && (!change.after || takesTransactions(change.after)),
  );
  try {
    if (!simple || large) return await gated(parts, copy, stored, how, task);
    task.progress({ step: 'Writing documents', done: 0, total: set.count });
    await inOneTransaction(parts, copy, set, how, task).catch((error: unknown) => {
      // Only behind the gate can a duplicate come back under `prepareUnique`.
      const prepared = set.collections.some(({ after }) => after?.indexes.some(isPrepared));
      if (how.validate || !prepared || !isCode(error, Code.duplicateKey)) throw error;
      return gated(parts, copy, stored, how, task);
    });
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
