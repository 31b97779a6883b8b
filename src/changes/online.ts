// A change that holds nobody at a gate. It gives up being atomic: each batch is a position that others see.

import type { Task } from '../base/async/task.ts';
import { TildeError } from '../base/errors.ts';
import { stateAtTip } from '../copies/compare.ts';
import { branchById } from '../history/branches.ts';
import { changeOf } from '../history/changes.ts';
import {
  addOnlineChange,
  handOver,
  type OnlineChange,
  onlineChangeOf,
  updateOnlineChange,
} from '../history/records/online-changes.ts';
import { addInverse } from '../history/records/operations.ts';
import { copyOutput } from '../history/records/outputs.ts';
import { explain, isContentRejection } from '../upstream/errors.ts';
import { retrying } from '../upstream/retry.ts';
import type { Application } from './application.ts';
import { loadChangeSet, ownerOf, type StoredChangeSet, storeDocuments } from './change-set.ts';
import type { ChangeParts, Destination } from './destination.ts';
import { writeInBatches } from './online-batches.ts';
import { checkSafeOnline, finishCatalog, prepareCatalog } from './online-catalog.ts';
import { complete, documentsReached, INTENDED, stop } from './online-ending.ts';
import { checkWanted, encodeHow, flagsFor, type Run, recordOf } from './online-run.ts';
import { CollisionError } from './remerge.ts';
import { checkDocuments, checkKnown, NOTHING_APPLIED, startingFrom } from './stale.ts';
import { TRANSACTION_TRIES } from './transaction.ts';

/** An online change has stopped, and a part of it stands. */
export class PartlyApplied extends TildeError {
  /** It stopped at a document that somebody had written. */
  readonly collided: boolean;
  /** How far it got, as a sentence. */
  readonly progress: string;

  constructor({ parts, copy, set, how }: Run, { operation, plan, undoes, done }: OnlineChange, thrown: unknown) {
    const cause = parts.reword?.(thrown) ?? thrown;
    const { code, message, hint } = explain(cause);
    const refused = isContentRejection(cause);
    const shown = how.writeBack ? copy.database : branchById(parts.journal, copy.branch).alias;
    const why = message.replace(NOTHING_APPLIED, '').replaceAll(copy.database, shown);
    const again = plan === null ? undoes && `tilde op undo ${undoes}` : `tilde merge apply ${plan}`;
    const next = [
      code === 'STALE' || code === 'CANCELLED' || refused ? '' : hint,
      `\`tilde op undo ${operation}${flagsFor(how)}\` takes that part back.`,
      again ? `\`${again}${flagsFor(how)}\` goes on from there.` : '',
    ];
    const progress = `Operation ${operation} stopped after ${done} of ${set.count} documents, and what it did so far stands.`;
    super(refused ? 'WRITE_REJECTED' : code, `${progress} ${why}`, next.filter(Boolean).join(' '), { cause });
    this.progress = progress;
    this.collided = cause instanceof CollisionError;
  }
}

/** Goes on from wherever the record says, after `first`. The caller holds the branch's lock. */
export async function proceed(run: Run, first?: () => void): Promise<void> {
  const { parts, how } = run;
  const enter = (phase: OnlineChange['phase']) => updateOnlineChange(parts.journal, how.operation, { phase });
  // An index build goes on through an election, and asking for it again waits for its end.
  const throughElections = (step: typeof finishCatalog) =>
    retrying(parts.jobs.signal, () => step(run), TRANSACTION_TRIES);
  try {
    first?.();
    checkWanted(run);
    if (recordOf(run).phase === 'preparing') {
      await throughElections(prepareCatalog);
      enter('writing');
    }
    if (recordOf(run).phase === 'writing') {
      await writeInBatches(run);
      enter('finishing');
    }
    await parts.hook?.('online written');
    await throughElections(finishCatalog);
    await complete(run);
  } catch (error) {
    // After a stop of the server, its next start goes on from here.
    if (parts.jobs.signal.aborted || !onlineChangeOf(parts.journal, how.operation)) throw error;
    // The outcome of its last batch is still unknown, so it cannot say where it has stopped.
    if (changeOf(parts.journal, how.operation)) throw error;
    const record = recordOf(run);
    throw (await stop(run)) ? new PartlyApplied(run, record, error) : error;
  }
}

/** Makes one set of what the paused change did and of the rest, so that this operation's inverse takes back both. */
async function takeOver(parts: ChangeParts, paused: OnlineChange, given: StoredChangeSet, how: Application) {
  const { journal, history } = parts;
  const { branch, plan, undoes, identities, phase, done, ordinal, startLsn, endLsn } = paused;
  const owner = ownerOf(journal, how.operation, branch);
  const earlier = await loadChangeSet(history, paused.operation);
  async function* documents() {
    yield* documentsReached(journal, paused, earlier, 'planned');
    // A plan leaves out what has been applied of it. An undo comes whole each time.
    yield* given.documents(plan === null ? done : 0);
  }
  await storeDocuments(history, owner, documents());
  copyOutput(history, { ...owner, operation: paused.operation, name: INTENDED }, { ...owner, name: 'collections' });
  journal.transaction(() => {
    handOver(journal, paused.operation, how.operation);
    addInverse(journal, paused.operation, { kind: 'continued', branch, by: how.operation });
    const progress = { identities, phase, done, ordinal, startLsn, endLsn };
    addOnlineChange(journal, { operation: how.operation, branch, plan, undoes, how: encodeHow(how), ...progress });
  });
  return await loadChangeSet(history, how.operation);
}

async function begin(parts: ChangeParts, copy: Destination, set: StoredChangeSet, how: Application) {
  const { journal, history } = parts;
  const { operation, plan = null, undoes = null } = how;
  using head = stateAtTip(history, copy.branch);
  checkKnown(head, set.collections);
  const collections = startingFrom(set.collections, head.catalog);
  await checkSafeOnline(copy.database, { ...set, collections }, !!how.writeBack);
  await checkDocuments(head, { ...set, collections }, ({ after }) => !after);
  const identities = JSON.stringify(collections.map(({ before }) => before && head.catalog.get(before.name)?.id));
  const { id: branch, head: lsn } = branchById(journal, copy.branch);
  const progress = { identities, phase: 'preparing', done: 0, ordinal: 0, startLsn: lsn, endLsn: lsn } as const;
  addOnlineChange(journal, { operation, branch, plan, undoes, how: encodeHow(how), ...progress });
  return set;
}

export async function applyOnline(
  parts: ChangeParts,
  copy: Destination,
  stored: StoredChangeSet,
  given: Application,
  task: Task,
): Promise<void> {
  const how = { ...given, remerge: given.remerge ?? {} };
  const set = how.continues ? await takeOver(parts, how.continues, stored, how) : await begin(parts, copy, stored, how);
  await proceed({ parts, copy, set, how, task });
}
