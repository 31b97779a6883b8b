// How an online change ends. Whole or not, its outputs then hold just what it did, and are its inverse.

import type { Batches } from '../base/async/batches.ts';
import { branchById } from '../history/branches.ts';
import { removeChange } from '../history/changes.ts';
import type { History } from '../history/history.ts';
import type { Journal } from '../history/journal/journal.ts';
import { noteActor } from '../history/records/actors.ts';
import {
  type Noted,
  notedDocument,
  notedPlaces,
  type OnlineChange,
  removeOnlineChange,
  updateOnlineChange,
} from '../history/records/online-changes.ts';
import { addInverse } from '../history/records/operations.ts';
import { copyOutput, findOutput } from '../history/records/outputs.ts';
import { setAppliedThrough } from '../history/records/plans.ts';
import { appendTo } from '../history/writer.ts';
import { recordChange } from './application.ts';
import {
  altersCatalog,
  type DocumentChange,
  eitherSide,
  hasSide,
  loadChangeSet,
  ownerOf,
  type StoredChangeSet,
  storeCollections,
  storeDocuments,
} from './change-set.ts';
import { noteFulfilled } from './conclude.ts';
import { located, type Run, recordOf } from './online-run.ts';
import { completeChange } from './record.ts';
import { logSuspended } from './suspended.ts';

type Ending = Pick<Run, 'parts' | 'set' | 'how'>;

/** The output of a paused change that holds its collections as they were to become. */
export const INTENDED = 'intended';

/** An online change's set, with those collections if it has begun to stop. */
export const loadIntended = (history: History, operation: number): Promise<StoredChangeSet> =>
  loadChangeSet(history, operation, findOutput(history.journal, operation, INTENDED)?.name);

const untouched = (change: DocumentChange): DocumentChange => {
  const image = eitherSide(change);
  return { collection: change.collection, before: image, after: image };
};

/** The documents that a change has got to. Each keeps its place, so this can be stored again after a crash. */
export async function* documentsReached(
  journal: Journal,
  { operation, done }: OnlineChange,
  set: StoredChangeSet,
  waiting: 'untouched' | 'planned',
): Batches<DocumentChange> {
  let from = 0;
  for await (const batch of set.documents()) {
    const changes = batch.slice(0, done - from);
    const replace = (kind: Noted, by: (noted: DocumentChange, planned: DocumentChange) => DocumentChange) => {
      for (const { place } of notedPlaces(journal, operation, kind, from, from + changes.length))
        changes[place - from] = by(notedDocument(journal, operation, kind, place), batch[place - from]!);
    };
    replace('made', (made, planned) => (hasSide(made) ? made : untouched(planned)));
    replace('waiting', (noted) => (waiting === 'planned' ? noted : untouched(noted)));
    yield changes;
    from += changes.length;
    if (from >= done) return;
  }
}

/** The closing entries commit with the inverse, and only now. */
export async function complete(run: Ending): Promise<void> {
  const { parts, set, how } = run;
  const { journal, history, capture, routes } = parts;
  const record = recordOf(run);
  const { operation, branch, startLsn, plan } = record;
  if (notedPlaces(journal, operation, 'made').length > 0)
    await storeDocuments(
      history,
      ownerOf(journal, operation, branch),
      documentsReached(journal, record, set, 'untouched'),
    );
  await capture.at(() => {
    const closedFrom = branchById(journal, branch).head;
    const closing = recordChange(
      parts,
      branch,
      { operation, actor: how.actor, closing: how.closing ?? [], ...(plan !== null && { plan }) },
      'transaction',
    );
    appendTo(history, branch, (writer) => {
      writer.atomically(how.actor).withhold();
      if (how.restores !== undefined) logSuspended(history, writer, set.collections.filter(altersCatalog));
      completeChange(journal, writer, closing);
    });
    removeChange(journal, branch);
    const endLsn = branchById(journal, branch).head;
    removeOnlineChange(journal, operation);
    noteActor(journal, branch, how.actor);
    addInverse(journal, operation, { kind: 'change', branch, startLsn, endLsn, closedFrom });
    if (plan !== null) setAppliedThrough(journal, plan, 0);
    noteFulfilled(journal, record);
  });
  routes.catalogChanged(branch);
}

/** Ends it where it is. Returns whether it had changed anything. */
export async function stop(run: Ending): Promise<boolean> {
  const { parts, set, how } = run;
  const { journal, history, capture, routes } = parts;
  // From here on its outputs no longer hold the rest, so a start must not go on with it.
  updateOnlineChange(journal, how.operation, { state: 'stopping' });
  const record = recordOf(run);
  const { operation, branch, startLsn, done } = record;
  const owner = ownerOf(journal, operation, branch);
  if (set.collections.some(altersCatalog)) await capture.at(() => {});
  const found = located(run);
  const reached = set.collections.map((change, index) =>
    altersCatalog(change) ? { before: change.before, after: found[index] } : change,
  );
  if (done === 0 && !reached.some(altersCatalog)) {
    journal.transaction(() => removeOnlineChange(journal, operation));
    return false;
  }
  if (!findOutput(journal, operation, INTENDED))
    copyOutput(history, { ...owner, name: 'collections' }, { ...owner, name: INTENDED });
  await storeCollections(history, owner, reached);
  await storeDocuments(history, owner, documentsReached(journal, record, set, 'untouched'));
  journal.transaction(() => {
    const { head: endLsn } = branchById(journal, branch);
    noteActor(journal, branch, how.actor);
    addInverse(journal, operation, { kind: 'change', branch, startLsn, endLsn, closedFrom: endLsn });
    if (record.plan === null && record.undoes === null) removeOnlineChange(journal, operation);
    else updateOnlineChange(journal, operation, { state: 'paused', endLsn, batch: null });
  });
  routes.catalogChanged(branch);
  return true;
}
