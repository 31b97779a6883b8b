// Writes an online change's documents, in transactions so short that an application's write hardly waits for one.
import { setTimeout as sleep } from 'node:timers/promises';
import { batchesOf, mapBatches, rebatch } from '../base/async/batches.ts';
import { describeId } from '../base/bson/display.ts';
import { shownName } from '../base/catalog/collection.ts';
import { TildeError } from '../base/errors.ts';
import { branchById } from '../history/branches.ts';
import { gapsOf } from '../history/gaps.ts';
import type { Journal } from '../history/journal/journal.ts';
import {
  type Batch,
  concludeBatch,
  forgetNoted,
  giveUpOnline,
  noteDocuments,
  notedDocument,
  notedPlaces,
  type OnlineChange,
  updateOnlineChange,
} from '../history/records/online-changes.ts';
import { Code, isCode, isTransient } from '../upstream/errors.ts';
import { retrying } from '../upstream/retry.ts';
import { changeBytes, type DocumentChange, eitherSide } from './change-set.ts';
import { isContended, TRANSACTION } from './compare-and-write.ts';
import { changesValidation, checkWanted, located, type Run, recordOf } from './online-run.ts';
import { type Remerge, standsFor } from './remerge.ts';
import { staleCollection } from './stale.ts';
import { commit, TRANSACTION_TRIES } from './transaction.ts';

/** A batch is sized to hold its documents for about this long. */
const HOLD_MS = 20;
/** Distance alone can make each one slower than that, so only write conflicts take a batch below `least`. */
const BATCH = { first: 64, least: 256, items: 2000, bytes: 2 ** 20 };
/** One document is tried for this long while others write or hold it, with these pauses. */
const CONTENDED = { limitMs: 20_000, pauseMs: 5 };

interface Placed {
  place: number;
  change: DocumentChange;
}

/** Only the stream tells whether a batch in doubt has committed. Where it has a gap, going on could apply one twice. */
export function checkOutcomeKnown(journal: Journal, record: OnlineChange): void {
  const isLater = ({ toLsn }: { toLsn: number | null }) => toLsn === null || toLsn > record.endLsn;
  if (record.batch === null || !gapsOf(journal, record.branch).some(isLater)) return;
  journal.transaction(() => giveUpOnline(journal, record));
  throw new TildeError('HISTORY_GAP', 'A gap in history hides whether the last batch was written.', '');
}

/** Renames and drops come last, so each collection still has the name that it began with. */
function collectionsOf(run: Run) {
  const found = located(run);
  return run.set.collections.map(({ before, after }, index) => {
    const [expected, current] = [before ?? after, found[index]];
    return current?.name === expected?.name ? current : undefined;
  });
}

/** Returns for how long it held its documents. */
async function writeBatch(run: Run, documents: Placed[], batch: Batch, isHot = false): Promise<number> {
  const { parts, copy, set, how, task } = run;
  const { journal, upstream } = parts;
  const { operation } = how;
  checkWanted(run);
  const collections = collectionsOf(run);
  const changes = documents.map(({ change }) => change);
  const lost = set.collections[changes.find(({ collection }) => !collections[collection])?.collection ?? -1];
  if (lost) throw staleCollection(eitherSide(lost).name);
  const { writeBack } = how;
  // Holding a document bypasses its validator, which a source's user may not be allowed.
  const holdsFirst = isHot && !writeBack;
  // A source's validators judge what is written, but not one that this change is about to replace.
  const exempt = new Set(set.collections.filter(changesValidation).flatMap(({ before }) => before?.name ?? []));
  const results = set.collections.map((change, at) => (changesValidation(change) ? change.after : collections[at]));
  const rules = { validate: !!writeBack, exempt, conflictMs: writeBack?.whole ? undefined : 0 };
  let heldMs = 0;
  let noted: number[] = [];
  const beforeCommit = ({ made }: Remerge, sinceMs: number) => {
    const unplanned = documents.flatMap(({ place, change }, at) => {
      const actual = made[at] ?? change;
      return standsFor(change, actual, how.remerge ?? {}) ? [] : { ...actual, place };
    });
    if (unplanned.length + noted.length > 0) {
      journal.transaction(() => {
        forgetNoted(journal, operation, 'made', noted);
        noteDocuments(journal, operation, 'made', unplanned);
      });
    }
    noted = unplanned.map(({ place }) => place);
    heldMs = performance.now() - sinceMs;
  };
  const attempt = async () => {
    // The record of the transaction follows, and takes this to the disk.
    journal.withoutSync(() => {
      const places = documents.map(({ place }) => place);
      forgetNoted(journal, operation, 'made', places);
      updateOnlineChange(journal, operation, { batch: JSON.stringify(batch) });
    });
    await using session = upstream.client.startSession();
    const target = { upstream, database: copy.database, collections, session, ...rules };
    const transaction = { target, changes, how: { ...how, closing: [] }, results, holdsFirst, beforeCommit };
    await commit(parts, copy, transaction).catch((error: unknown) => {
      if (isTransient(error)) checkOutcomeKnown(journal, recordOf(run));
      throw error;
    });
  };
  await retrying(task.signal, attempt, TRANSACTION_TRIES);
  // MongoDB has said that it committed, even if a gap has kept that from capture.
  if (recordOf(run).batch !== null) settleBatch(run);
  await parts.hook?.('online batch');
  return heldMs;
}

const settleBatch = ({ parts: { journal }, copy, how }: Run) =>
  journal.transaction(() => concludeBatch(journal, how.operation, branchById(journal, copy.branch).head));

/** They count as done, and are written when the others have given up their unique values. */
function postpone(run: Run, documents: Placed[], batch: Batch): void {
  const { journal } = run.parts;
  journal.transaction(() => {
    const waiting = documents.map(({ place, change }) => ({ ...change, place }));
    noteDocuments(journal, run.how.operation, 'waiting', waiting);
    updateOnlineChange(journal, run.how.operation, { batch: JSON.stringify(batch) });
    settleBatch(run);
  });
}

/** Writes documents in their order, a part at a time. It keeps the size that suits from one call to the next. */
class Pacer {
  #size = BATCH.first;
  readonly #run: Run;

  constructor(run: Run) {
    this.#run = run;
  }

  async write(documents: Placed[], batchOf: (some: Placed[]) => Batch, refused: (some: Placed[]) => void) {
    let deadline: number | undefined;
    let isHot = false;
    for (let at = 0; at < documents.length; ) {
      const some = documents.slice(at, at + this.#size);
      try {
        const heldMs = await writeBatch(this.#run, some, batchOf(some), isHot);
        const fitting = Math.max(Math.floor((some.length * HOLD_MS) / Math.max(heldMs, 1)), BATCH.least);
        if (some.length === this.#size) this.#size = Math.min(fitting, 2 * this.#size, BATCH.items);
      } catch (error) {
        if (isContended(error)) {
          // Halving parts a hot document from the rest. Alone, it is held before it is read.
          this.#size = Math.ceil(some.length / 2);
          if (some.length > 1) continue;
          // Not every change has an edit that can hold its document, so both ways get their turn.
          isHot = !isHot;
          deadline ??= performance.now() + CONTENDED.limitMs;
          if (performance.now() > deadline) throw error;
          await sleep(CONTENDED.pauseMs);
          continue;
        }
        if (!isCode(error, Code.duplicateKey)) throw error;
        refused(some);
      }
      at += some.length;
      [deadline, isHot] = [undefined, false];
      const { task, set } = this.#run;
      task.progress({ step: 'Writing documents', done: recordOf(this.#run).done, total: set.count });
    }
  }
}

/** What no order of batches gets past: a value that another writer has taken, or a swap among very many. */
async function writeRefused(run: Run, documents: Placed[], batchOf: (some: Placed[]) => Batch): Promise<void> {
  const { parts, how, set } = run;
  for (let tries = 1; ; tries++) {
    try {
      await writeBatch(run, documents, batchOf(documents), tries > 1 && documents.length === 1);
      return;
    } catch (error) {
      if (isContended(error) && tries < TRANSACTION_TRIES) continue;
      if (!isCode(error, Code.duplicateKey) && !(isContended(error) && documents.length > 1)) throw error;
      break;
    }
  }
  const [{ place, change }] = documents as [Placed];
  if (documents.length > 1) {
    await writeRefused(run, documents.slice(0, documents.length >> 1), batchOf);
    await writeRefused(run, documents.slice(documents.length >> 1), batchOf);
  } else if (how.skip) {
    parts.journal.transaction(() => {
      noteDocuments(parts.journal, how.operation, 'made', [{ ...change, after: change.before, place }]);
      forgetNoted(parts.journal, how.operation, 'waiting', [place]);
    });
    await how.skip([{ ...change, current: change.before }]);
  } else {
    const name = shownName(eitherSide(set.collections[change.collection]!).name);
    const message = `Another document has a unique value that document ${describeId(eitherSide(change))} of ${name} is to get.`;
    throw new TildeError('WRITE_REJECTED', message, 'Change or remove that other document.');
  }
}

/** Passes go back and forth, so that a chain of values gives way from whichever end is free. */
async function writeWaiting(run: Run, pacer: Pacer): Promise<void> {
  const { journal } = run.parts;
  const { operation } = run.how;
  const { done, ordinal } = recordOf(run);
  const batchOf = (some: Placed[]) => ({ done, ordinal, frees: some.map(({ place }) => place) });
  const groups = (places: ReturnType<typeof notedPlaces>, limits: typeof TRANSACTION) =>
    mapBatches(
      rebatch(batchesOf(places), limits, ({ bytes }) => bytes),
      ({ place }) => ({ place, change: notedDocument(journal, operation, 'waiting', place) }),
    );
  let places = notedPlaces(journal, operation, 'waiting');
  for (let pass = 0, futile = 0; places.length > 0 && futile < 2; pass++) {
    for await (const group of groups(pass % 2 === 0 ? places.toReversed() : places, BATCH))
      await pacer.write(group, batchOf, () => {});
    const left = notedPlaces(journal, operation, 'waiting');
    futile = left.length < places.length ? 0 : futile + 1;
    places = left;
  }
  for await (const group of groups(places, TRANSACTION)) await writeRefused(run, group, batchOf);
}

async function writeWhole(run: Run, documents: Placed[], batchOf: (some: Placed[]) => Batch): Promise<void> {
  if (documents.length === 0) return;
  run.task.progress({ step: 'Writing documents', done: 0, total: documents.length });
  await writeBatch(run, documents, batchOf(documents)).catch((cause: unknown) => {
    if (!isContended(cause)) throw cause;
    const message = `Clients of ${run.copy.database} keep changing or holding these documents, so none of them was written.`;
    throw new TildeError('TIMEOUT', message, 'Repeat this with --online, which goes in short batches.', { cause });
  });
}

export async function writeInBatches(run: Run): Promise<void> {
  const pacer = new Pacer(run);
  let next = recordOf(run).done;
  const placed = mapBatches(run.set.documents(next), (change) => ({ place: next++, change }));
  const batchOf = (some: Placed[]): Batch => {
    const { place, change } = some.at(-1) as Placed;
    return { done: place + 1, ordinal: change.ordinal ?? place + 1, frees: [] };
  };
  if (run.how.writeBack?.whole) return await writeWhole(run, (await Array.fromAsync(placed)).flat(), batchOf);
  for await (const group of rebatch(placed, BATCH, ({ change }) => changeBytes(change)))
    await pacer.write(group, batchOf, (some) => postpone(run, some, batchOf(some)));
  await writeWaiting(run, pacer);
}
