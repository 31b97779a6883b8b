// Turns a selection of entries into the change that takes them back.
import { type Batches, batchesOf, countItems, joinByKey, mapBatches, rebatch } from '../async/batches.ts';
import type { Key } from '../bson/key.ts';
import { idDocument } from '../bson/raw.ts';
import { isCapped, sameBytes, shownName } from '../catalog/collection.ts';
import type { ChangeSet, CollectionChange, DocumentChange } from '../changes/change-set.ts';
import { weigh } from '../history/blocks.ts';
import { lookUp } from '../history/lookup.ts';
import { documents, documentsInOrder } from '../history/materialize.ts';
import { State } from '../history/state.ts';
import {
  type Life,
  livesOf,
  planRestorations,
  type Restoration,
  type Selection,
  wasCreatedBySelection,
} from './collections.ts';
import { type Reversal, reversals } from './documents.ts';

export interface Skipped {
  collection: string;
  /** Absent where a change to the collection itself was skipped. */
  id?: Buffer | undefined;
  reason: string;
}

export interface Undo {
  before: State;
  head: State;
  selection: Selection;
  skip(skipped: Skipped[]): Promise<void>;
}

const overwritten = (collection: string, { sample, overwrittenAt }: Reversal): Skipped => ({
  collection: shownName(collection),
  id: idDocument(sample),
  reason: `It was written again at LSN ${overwrittenAt}.`,
});

const reversalsOf = ({ before, selection }: Undo, life: Life | undefined): Batches<Reversal> =>
  life ? reversals(before, selection.range, life.id, selection.actor) : batchesOf();

/** What a dropped collection held, without the selected writes. */
async function* restored(
  undo: Undo,
  life: Life | undefined,
  ordered: boolean,
): AsyncGenerator<{ key: Key; image: Buffer }[]> {
  if (!life?.dropped) return;
  const { history } = undo.head;
  using last = new State(history, life.dropped.at);
  last.checkKnown(life.last);
  if (ordered && isCapped(life.last) && weigh(history.journal, undo.selection.range.inside, life.id).entries === 0) {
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
  if (!living)
    return yield* mapBatches(restored(undo, dropped, true), ({ image }) => ({
      collection,
      before: undefined,
      after: image,
    }));
  const joined = joinByKey(reversalsOf(undo, living), restored(undo, dropped, false), (key, reversal, old) => ({
    key,
    reversal,
    old: old?.image,
  }));
  const bytesOf = ({ reversal, old }: { reversal: Reversal | undefined; old: Buffer | undefined }) =>
    (reversal?.sample.length ?? 0) + (old?.length ?? 0);
  for await (const batch of rebatch(joined, { items: 512, bytes: 2 ** 22 }, bytesOf)) {
    const present = (
      await lookUp(
        undo.head,
        living.last,
        batch.flatMap(({ key, reversal }) => (reversal ? [] : key)),
      )
    ).values();
    const skipped: Skipped[] = [];
    yield batch.flatMap(({ reversal, old }) => {
      const before = reversal ? reversal.left : present.next().value;
      const after = reversal ? (reversal.found ?? old) : old;
      if (reversal?.overwrittenAt !== undefined) skipped.push(overwritten(wanted.name, reversal));
      else if (sameBytes(before, after)) return [];
      else if (reversal || !before) return { collection, before, after };
      else
        skipped.push({
          collection: shownName(wanted.name),
          id: idDocument(before),
          reason: 'It has been inserted anew since.',
        });
      return [];
    });
    await undo.skip(skipped);
  }
}

/** Its `collections` are complete once `documents` has been read to the end, which may be done once. */
export function compensate(undo: Undo): ChangeSet {
  const collections: CollectionChange[] = [];
  async function* all(): AsyncGenerator<DocumentChange[]> {
    const notes: Skipped[] = [];
    const note = (collection: string, reason: string) => void notes.push({ collection: shownName(collection), reason });
    const lives = livesOf(undo.before, undo.selection);
    for (const plan of planRestorations(lives, undo.head, note)) {
      const { living, dropped, wanted } = plan;
      for (const life of [living, dropped]) if (life) undo.before.checkKnown(life.last);
      if (living) undo.head.checkKnown(living.last);
      if (!living && collections.some(({ after }) => after && shownName(after.name) === shownName(wanted.name))) {
        note(wanted.name, 'Another collection has its name now.');
        continue;
      }
      let [removed, others] = [0, 0];
      for await (const batch of changesFor(undo, plan, collections.length)) {
        for (const { after } of batch) after ? others++ : removed++;
        yield batch;
      }
      // A collection that the selection created goes, unless someone else has made use of it.
      const own = living ?? dropped;
      const unused =
        own &&
        !(living && dropped) &&
        wasCreatedBySelection(own) &&
        own.steps.every(({ selected }) => selected) &&
        others === 0;
      const goes = unused && (!living || (await countItems(documents(undo.head, living.last))) === removed);
      const change = { before: living?.last, after: goes ? undefined : wanted };
      if (removed + others > 0 || (change.before ?? change.after)) collections.push(change);
    }
    for (const life of lives.filter(({ dropped }) => dropped && !dropped.selected)) {
      const reason = 'Its collection was dropped later.';
      for await (const batch of reversalsOf(undo, life)) {
        await undo.skip(
          batch.map(({ sample }) => ({ collection: shownName(life.last.name), id: idDocument(sample), reason })),
        );
      }
    }
    await undo.skip(notes);
  }
  return { collections, documents: all };
}
