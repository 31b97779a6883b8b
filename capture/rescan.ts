// The one cure for all that the stream cannot tell: compare the copy with history, and log the difference.

import { type Batches, countItems, joinByKey, rebatch } from '../src/base/async/batches.ts';
import { breathe } from '../src/base/async/breathe.ts';
import { type Collection, isCapped, isSameKind, isView } from '../src/base/catalog/collection.ts';
import { TildeError } from '../src/base/errors.ts';
import {
  catalogDifferences,
  catalogMovedSince,
  comparableCatalog,
  entriesSince,
  scanSorted,
  stateAtTip,
} from '../src/copies/compare.ts';
import { type LiveCopy, liveCopy } from '../src/copies/copy.ts';
import { withoutPending } from '../src/copies/pending.ts';
import { type Corrections, logCorrection, type RecheckParts, recheckPatched } from '../src/copies/recheck.ts';
import type { DocumentEntry } from '../src/history/block.ts';
import { blockIds, inSpan, readBlock } from '../src/history/blocks.ts';
import { branchById } from '../src/history/branches.ts';
import { documents } from '../src/history/documents/materialize.ts';
import type { Revision } from '../src/history/documents/sorter.ts';
import { closeGap, confirmGap, findOpenGap, type Gap, openGap } from '../src/history/gaps.ts';
import type { History } from '../src/history/history.ts';
import { lagging } from '../src/history/staged.ts';
import { appendTo, type BranchWriter } from '../src/history/writer.ts';
import { shardedCollections } from '../src/upstream/catalog.ts';
import { writeNothing } from '../src/upstream/documents.ts';
import { logAlter, logCreate, logDrop, type Needs } from './catalog-events.ts';
import type { Markers } from './markers.ts';

export interface RescanParts extends RecheckParts {
  markers: Markers;
}

const UNSEEN = 'a rescan found changes that the change stream had not shown';

/** Whether the copy has been live all along. Otherwise what was read from it says nothing about the branch. */
export const isStill = ({ journal }: History, copy: LiveCopy): boolean =>
  liveCopy(journal, copy.branch)?.generation === copy.generation;

/**
 * Brings history's catalog in line with the copy's. Returns false if DDL came between, and it must be tried again. It calls
 * `putOff` if it leaves out a collection whose events are staged.
 */
export async function rescanCatalog(
  { history, upstream, markers }: RescanParts,
  copy: LiveCopy,
  needs: Needs,
  putOff: () => void,
) {
  const { journal } = history;
  const { tip } = branchById(journal, copy.branch);
  const physical = await comparableCatalog(history, upstream, copy);
  await markers.wait();
  if (!isStill(history, copy)) return true;
  if (catalogMovedSince(history, copy.branch, tip)) return false;
  using state = stateAtTip(history, copy.branch);
  const lags = lagging(journal, copy.branch);
  if (lags()) putOff();
  const differences = catalogDifferences(
    branchById(journal, copy.branch),
    withoutPending(state.catalog, copy),
    physical,
  ).filter(({ logged, actual }) => !lags((logged ?? actual)?.name));
  if (differences.length === 0) return true;
  appendTo(history, copy.branch, (writer) => {
    const scope = { journal, writer: writer.atomically(), catalog: state.catalog, needs };
    for (const { logged, actual } of differences) {
      if (logged && actual && isSameKind(logged, actual)) logAlter(scope, logged, actual);
      else if (logged && !actual) logDrop(scope, logged);
      else if (actual) {
        const collection = logCreate(scope, actual);
        if (!isView(collection) && !findOpenGap(journal, copy.branch, null))
          openGap(journal, writer, collection, UNSEEN);
      }
    }
  });
  return true;
}

/** Whether no more has been lost since this gap was read. Only then may a rescan close it. */
export function isUnchanged({ journal }: History, gap: Gap): boolean {
  const now = findOpenGap(journal, gap.branch, gap.collection);
  return now?.id === gap.id && now.misses === gap.misses;
}

/** Returns false if the collection was renamed or dropped meanwhile, or missed another write. */
export async function rescanCollection(parts: RescanParts, copy: LiveCopy, id: number): Promise<boolean> {
  const { history, upstream, markers, signal } = parts;
  const { journal } = history;
  const { branch, database } = copy;
  await markers.wait();
  using state = stateAtTip(history, branch);
  const start = branchById(journal, branch).tip;
  const collection = state.catalog.values().find((each) => each.id === id);
  if (!collection || isView(collection)) return true;
  if ((await shardedCollections(upstream, database)).includes(collection.name)) {
    const message = `Collection ${collection.name} is sharded, and Tilde cannot keep the history of a sharded collection.`;
    throw new TildeError('UNSUPPORTED', message, 'Unshard it, or drop it.');
  }
  let gap = findOpenGap(journal, branch, id);
  const capped = isCapped(collection);
  // What fills a capped collection without events holds its lock until it has finished.
  if (capped) await writeNothing({ upstream, database, name: collection.name });
  await using scanned = await scanSorted(history, { upstream, database, name: collection.name }, { signal });
  await markers.wait();
  const isValid = () =>
    isStill(history, copy) &&
    !lagging(journal, branch)(collection.name) &&
    !catalogMovedSince(history, branch, start, collection);

  let differed = false;
  /** Returns false if the rescan must be done again. */
  const correct = ({ lsn, revisions }: Corrections): boolean =>
    isValid() &&
    (revisions.length === 0 ||
      appendTo(history, branch, (writer) => {
        if (!differed) gap = admitGap(history, writer, collection, gap);
        differed = true;
        return revisions.every((revision) => logCorrection(history, writer, collection, lsn, revision));
      }));
  /** Logs the revisions, which were right at an LSN, of the documents that have had no entry of some kind since the start. */
  const correctAll = async (lsn: number, source: Batches<Revision>, spoils: (entry: DocumentEntry) => boolean) => {
    for await (const batch of rebatch(source, { items: 2048, bytes: 2 ** 22 }, ({ image }) => image.length)) {
      signal.throwIfAborted();
      const now = branchById(journal, branch);
      const revisions = batch.filter(({ key }) => !entriesSince(history, now, start, collection, key).some(spoils));
      if (!correct({ lsn, revisions })) return false;
      await breathe();
    }
    return true;
  };
  let metUnfit = false;
  // A document that is unknown stands as its patch, which equals no stored document.
  const differing = joinByKey(
    documents(state, collection, '', (patch) => patch),
    scanned.sorted(),
    (_key, logged, actual) => {
      if (logged?.patchLsn) metUnfit = true;
      if (logged && !logged.patchLsn && actual?.image.equals(logged.image)) return undefined;
      if (actual) return capped ? actual : { ...actual, order: 0 };
      return logged && { ...logged, deleted: true, order: 0 };
    },
  );
  if (!(await correctAll(start, differing, () => true))) return false;
  // With no sign of a loss, a document that is too busy to be compared need not fail the rescan.
  const isDoubtful = () => differed || metUnfit || state.gapOver(collection) !== undefined;
  if (!isDoubtful() && !(await recheckPatched(parts, copy, collection, start, correct, false))) return false;
  if (isDoubtful() && !(await recheckPatched(parts, copy, collection, start, correct))) return false;
  const suspicion = findOpenGap(journal, branch, id);
  const sinceCreation = suspicion?.certain === 0 && suspicion.fromLsn === collection.id;
  if (sinceCreation && isValid() && (await hadUnseenDocuments(history, branch, collection))) {
    confirmGap(journal, suspicion);
    differed = true;
  }
  if (differed && capped) {
    // Only the scan knows where the documents that were missed belong, so all get their places from it.
    using now = stateAtTip(history, branch);
    const placed = joinByKey(
      documents(now, collection),
      scanned.sorted(),
      (_key, logged, actual) => logged && actual && { ...logged, order: actual.order },
    );
    if (!(await correctAll(now.position.lsn, placed, ({ deleted, order }) => deleted || order !== 0))) return false;
  }
  const found = gap;
  if (!isValid() || (found ? !isUnchanged(history, found) : findOpenGap(journal, branch, id))) return false;
  if (found)
    appendTo(history, branch, (writer) => closeGap(journal, writer, findOpenGap(journal, branch, id) ?? found));
  return true;
}

/**
 * For a capped collection that was created on this branch. A document that came without an event, and has been evicted
 * or updated since, is no difference to a scan. It shows in the count, which inserts less deletes otherwise give.
 */
async function hadUnseenDocuments(history: History, branch: number, collection: Collection): Promise<boolean> {
  using state = stateAtTip(history, branch);
  const span = { branch, after: collection.id, upTo: state.position.lsn };
  let unexplained = await countItems(documents(state, collection));
  for (const block of blockIds(history.journal, span, collection.id)) {
    for (const { lsn, deleted, order } of readBlock(history, block).entries) {
      if (!inSpan(span, lsn)) continue;
      if (deleted) unexplained++;
      else if (order > 0) unexplained--;
    }
    await breathe();
  }
  return unexplained !== 0;
}

/** The positions among a rescan's entries never existed, so a gap must cover them. */
function admitGap({ journal }: History, writer: BranchWriter, collection: Collection, gap: Gap | undefined) {
  const open = findOpenGap(journal, writer.branch.id, collection.id);
  if (open) confirmGap(journal, open);
  if (open || findOpenGap(journal, writer.branch.id, null)) return gap;
  openGap(journal, writer, collection, UNSEEN);
  return findOpenGap(journal, writer.branch.id, collection.id);
}
