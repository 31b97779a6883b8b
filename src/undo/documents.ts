// For each document that a selection of entries touched: what it is now, and what it was before them.
import { joinByKey, rebatch } from '../async/batches.ts';
import { documentKey, type Key } from '../bson/key.ts';
import type { Collection } from '../catalog/collection.ts';
import { blockIds, entriesOfKey, inSpan, readBlock, weigh } from '../history/blocks.ts';
import { lookUp } from '../history/lookup.ts';
import { type Change, Sorter } from '../history/sorter.ts';
import type { State } from '../history/state.ts';
import type { Range } from './range.ts';

export interface Reversal {
  key: Key;
  /** Any image with its `_id`. */
  sample: Buffer;
  /** As the selection left it, and as it found it. */
  left: Buffer | undefined;
  found: Buffer | undefined;
  /** The LSN of a later write from outside the selection. */
  overwrittenAt: number | undefined;
}

const imageOf = ({ image, deleted }: Change) => (deleted ? undefined : image);

/** In key order. `before` is the state below the range. */
export async function* reversals(
  before: State,
  range: Range,
  id: number,
  actor: string | undefined,
): AsyncGenerator<Reversal[]> {
  const { history } = before;
  const { journal } = history;
  // Here a change's `order` is its LSN: for selected entries that of the first, with the image of the last.
  await using selected = new Sorter(history, (earlier, later) =>
    earlier ? { ...later, order: earlier.order } : later,
  );
  await using others = new Sorter(history);
  for (const span of range.inside.toReversed()) {
    for (const block of blockIds(journal, span, id)) {
      const entries = readBlock(history, block).entries.filter(({ lsn }) => inSpan(span, lsn));
      const groups = Map.groupBy(entries, (entry) =>
        actor === undefined || entry.actor === actor ? selected : others,
      );
      for (const [sorter, own] of groups) {
        const kept = (image: Buffer) => (groups.size > 1 ? Buffer.from(image) : image);
        await sorter.add(
          own.map(({ image, deleted, lsn }) => ({ key: documentKey(image), image: kept(image), deleted, order: lsn })),
        );
      }
    }
  }

  const later = range.later.filter((span) => weigh(journal, [span], id).entries > 0);
  const existing: Collection | undefined = before.catalog.values().find((collection) => collection.id === id);
  const joined = joinByKey(selected.sorted(), others.sorted(), (_key, own, other) => own && { own, other });
  for await (const batch of rebatch(joined, { items: 512, bytes: 2 ** 22 }, ({ own }) => own.image.length)) {
    const old = existing
      ? await lookUp(
          before,
          existing,
          batch.map(({ own }) => own.key),
        )
      : [];
    yield batch.map(({ own, other }, at) => {
      const [newest] = later.values().flatMap((span) => entriesOfKey(history, span, id, own.key));
      const overwrittenAt = newest?.entry.lsn ?? (other && other.order > own.order ? other.order : undefined);
      return {
        key: own.key,
        sample: own.image,
        left: imageOf(own),
        found: other ? imageOf(other) : old[at],
        overwrittenAt,
      };
    });
  }
}
