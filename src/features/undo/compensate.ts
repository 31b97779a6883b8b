// Turns a selection of entries into the change that takes them back.
import {
  type Batches,
  batchesOf,
  countItems,
  firstItems,
  joinByKey,
  mapBatches,
  rebatch,
} from '../../base/async/batches.ts';
import type { Task } from '../../base/async/task.ts';
import type { Key } from '../../base/bson/key.ts';
import {
  type Definition,
  isCapped,
  isTimeSeries,
  isUnaltered,
  sameBytes,
  shownName,
} from '../../base/catalog/collection.ts';
import { altersCatalog, type ChangeSet, type CollectionChange, type DocumentChange } from '../../changes/change-set.ts';
import type { Scratch } from '../../copies/scratch.ts';
import { weigh } from '../../history/blocks.ts';
import { LOOKUP_BATCH, lookUp } from '../../history/documents/lookup.ts';
import { documents, documentsInOrder } from '../../history/documents/materialize.ts';
import { State } from '../../history/documents/state.ts';
import { type Life, livesOf, planRestorations, type Restoration, wasCreatedBySelection } from './collections.ts';
import { type Reversal, reversals } from './documents.ts';
import type { Selection } from './selection.ts';
import { overwritten, undoMeasurements } from './series.ts';
import { type Skipped, skippedDocument, writtenAgain } from './skipped.ts';

export interface Undo {
  before: State;
  head: State;
  selection: Selection;
  task: Task;
  scratch: Scratch;
  skip(skipped: Skipped[]): Promise<void>;
  /** The branch's live copy, which is made only if it is needed. */
  database(): Promise<string>;
}

const hasEntries = ({ head, selection }: Undo, { id }: Life): boolean =>
  weigh(head.history.journal, selection.range.inside, id).entries > 0;

const reversalsOf = ({ before, selection }: Undo, life: Life | undefined): Batches<Reversal> =>
  life ? reversals(before, selection, life) : batchesOf();

/** What a dropped collection held, without the selected writes. */
async function* restored(
  undo: Undo,
  life: Life | undefined,
  ordered: boolean,
): AsyncGenerator<{ key: Key; image: Buffer }[]> {
  if (!life?.dropped) return;
  using last = new State(undo.head.history, life.dropped.at);
  last.checkKnown(life.last);
  if (ordered && isCapped(life.last) && !hasEntries(undo, life)) {
    return yield* documentsInOrder(last, life.last);
  }
  yield* joinByKey(documents(last, life.last), reversalsOf(undo, life), (key, held, reversal) => {
    const image = reversal && reversal.overwrittenAt === undefined ? reversal.found : held?.image;
    return image && { key, image };
  });
}

async function* changesFor(
  undo: Undo,
  { living, dropped, wanted }: Restoration,
  collection: number,
): AsyncGenerator<DocumentChange[]> {
  if (!living) {
    const insertion = ({ image }: { image: Buffer }) => ({ collection, before: undefined, after: image });
    return yield* mapBatches(restored(undo, dropped, true), insertion);
  }
  const own = () => reversalsOf(undo, living);
  if (isTimeSeries(wanted) && !dropped && (await firstItems(overwritten(own()), 0)).more) {
    const reason = 'A measurement in this bucket was changed again later.';
    const skip = (ids: Buffer[]) => undo.skip(ids.map((id) => skippedDocument(wanted.name, id, reason)));
    return yield* mapBatches(undoMeasurements(undo, living.last, own, skip), (change) => ({ collection, ...change }));
  }
  const joined = joinByKey(own(), restored(undo, dropped, false), (key, reversal, old) => ({
    key,
    reversal,
    old: old?.image,
  }));
  const bytesOf = ({ reversal, old }: { reversal: Reversal | undefined; old: Buffer | undefined }) =>
    (reversal?.left?.length ?? 0) + (reversal?.found?.length ?? 0) + (old?.length ?? 0);
  for await (const batch of rebatch(joined, LOOKUP_BATCH, bytesOf)) {
    const untouchedKeys = batch.flatMap(({ key, reversal }) => (reversal ? [] : key));
    const present = (await lookUp(undo.head, living.last, untouchedKeys)).values();
    const skipped: Skipped[] = [];
    const skip = (document: Buffer, reason: string) => {
      skipped.push(skippedDocument(wanted.name, document, reason));
      return [];
    };
    yield batch.flatMap(({ reversal, old }) => {
      if (reversal?.overwrittenAt)
        return skip(reversal.sample, writtenAgain({ path: [], lsn: reversal.overwrittenAt }));
      if (reversal?.kept?.length) skip(reversal.sample, reversal.kept.map(writtenAgain).join(' '));
      const before = reversal ? reversal.left : present.next().value;
      const after = reversal?.found ?? old;
      if (sameBytes(before, after)) return [];
      return before && !reversal ? skip(before, 'It has been inserted anew since.') : { collection, before, after };
    });
    await undo.skip(skipped);
  }
}

/** A collection that the selection created goes, unless someone else has made use of it. */
async function isGoing(undo: Undo, life: Life): Promise<boolean> {
  if (!wasCreatedBySelection(life) || !life.steps.every(({ selected }) => selected)) return false;
  if (life.dropped) return life.dropped.selected && !(await firstItems(restored(undo, life, false), 0)).more;
  undo.head.checkKnown(life.last);
  let removed = 0;
  for await (const batch of reversalsOf(undo, life)) {
    const reverted = batch.filter(({ overwrittenAt }) => !overwrittenAt);
    if (reverted.some(({ found }) => found)) return false;
    removed += reverted.filter(({ left }) => left).length;
  }
  return removed === (await countItems(documents(undo.head, life.last)));
}

const isUntouched = (undo: Undo, { living, dropped, wanted }: Restoration): boolean =>
  living !== undefined && !dropped && !hasEntries(undo, living) && isUnaltered(living.last, wanted);

/** Its `collections` are complete once `documents` has been read to the end, which may be done once. */
export function compensate(undo: Undo): ChangeSet {
  const collections: CollectionChange[] = [];
  async function* take(plan: Restoration, after: Definition | undefined) {
    const change = { before: plan.living?.last, after };
    let count = 0;
    for await (const batch of changesFor(undo, plan, collections.length)) {
      count += batch.length;
      yield batch;
    }
    if (count > 0 || altersCatalog(change)) collections.push(change);
  }
  async function* all(): AsyncGenerator<DocumentChange[]> {
    const notes: Skipped[] = [];
    const note = (collection: string, reason: string) => {
      notes.push({ collection: shownName(collection), reason });
    };
    const lives = livesOf(undo.before, undo.selection);
    const going = new Set<Life>();
    for (const life of lives) {
      if (!(await isGoing(undo, life))) continue;
      going.add(life);
      if (!life.dropped) yield* take({ living: life, dropped: undefined, wanted: life.last }, undefined);
    }
    for (const plan of planRestorations(lives, going, undo.head, note)) {
      if (isUntouched(undo, plan)) continue;
      for (const life of [plan.living, plan.dropped]) if (life) undo.before.checkKnown(life.last);
      if (plan.living) undo.head.checkKnown(plan.living.last);
      yield* take(plan, plan.wanted);
    }
    for (const life of lives.filter(({ dropped }) => dropped && !dropped.selected)) {
      const reason = 'Its collection was dropped later.';
      for await (const batch of reversalsOf(undo, life)) {
        await undo.skip(batch.map(({ sample }) => skippedDocument(life.last.name, sample, reason)));
      }
    }
    await undo.skip(notes);
  }
  return { collections, documents: all };
}
