// For each document that a selection of entries touched: what it is now, and what it was before them.
import { joinByKey, rebatch } from '../../base/async/batches.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { byIdentity, sameBytes } from '../../base/catalog/collection.ts';
import type { DocumentEntry } from '../../history/block.ts';
import { blockIds, inSpan, readBlock, weigh } from '../../history/blocks.ts';
import type { History } from '../../history/history.ts';
import { entriesOfKey } from '../../history/key-index.ts';
import type { Span } from '../../history/lineage.ts';
import { LOOKUP_BATCH, lookUp } from '../../history/lookup.ts';
import { Sorter } from '../../history/sorter.ts';
import type { State } from '../../history/state.ts';
import type { Range } from './range.ts';

export interface Reversal {
  key: Key;
  /** Any image with its `_id`. */
  sample: Buffer;
  /** As the selection left it, and as it found it. */
  left: Buffer | undefined;
  found: Buffer | undefined;
  /** As it was below the range. */
  old: Buffer | undefined;
  /** The LSN of a later write from outside the selection. */
  overwrittenAt: number | undefined;
}

const imageOf = ({ image, deleted }: Pick<DocumentEntry, 'image' | 'deleted'>) => (deleted ? undefined : image);

/**
 * Walks a document's entries, newest first, down to the first that is selected. Another's transaction that left the
 * document as it found it, as a change that was rolled back does, has not written it.
 */
function retrace(
  entries: Iterable<DocumentEntry>,
  isSelected: (entry: DocumentEntry) => boolean,
  firstLsn: number,
  old: Buffer | undefined,
): Pick<Reversal, 'found' | 'overwrittenAt'> {
  let foreign: DocumentEntry | undefined;
  for (const entry of entries) {
    if (entry.lsn < firstLsn) return { found: imageOf(entry), overwrittenAt: undefined };
    if (foreign?.txn === entry.txn && !isSelected(entry)) continue;
    if (foreign && !sameBytes(imageOf(foreign), imageOf(entry))) return { found: old, overwrittenAt: foreign.lsn };
    foreign = isSelected(entry) ? undefined : entry;
    if (foreign?.txn === 0) return { found: old, overwrittenAt: foreign.lsn };
  }
  return { found: old, overwrittenAt: undefined };
}

const selector = (range: Range, actor: string | undefined) => (entry: DocumentEntry) =>
  (actor === undefined || entry.actor === actor) && entry.lsn <= range.end.lsn;

/** How each unbroken run of a document's selected entries left it and found it, newest first. */
export function* selectedRuns(
  history: History,
  range: Range,
  id: number,
  actor: string | undefined,
  { key, old }: Reversal,
) {
  const isSelected = selector(range, actor);
  let newest: DocumentEntry | undefined;
  for (const { entry } of range.inside.values().flatMap((span) => entriesOfKey(history, span, id, key))) {
    if (isSelected(entry)) {
      newest ??= entry;
    } else if (newest) {
      yield { left: imageOf(newest), found: imageOf(entry) };
      newest = undefined;
    }
  }
  if (newest) yield { left: imageOf(newest), found: old };
}

/** In key order. `before` is the state below the range. */
export async function* reversals(
  before: State,
  range: Range,
  id: number,
  actor: string | undefined,
): AsyncGenerator<Reversal[]> {
  const { history } = before;
  const { journal } = history;
  const isSelected = selector(range, actor);
  // Here a change's `order` is its LSN: for selected entries that of the first, with the image of the last.
  await using selected = new Sorter(history, (earlier, later) =>
    earlier ? { ...later, order: earlier.order } : later,
  );
  await using others = new Sorter(history);
  for (const span of range.inside.toReversed()) {
    for (const block of blockIds(journal, span, id)) {
      const entries = readBlock(history, block).entries.filter(({ lsn }) => inSpan(span, lsn));
      const groups = Map.groupBy(entries, (entry) => (isSelected(entry) ? selected : others));
      for (const [sorter, own] of groups) {
        const kept = (image: Buffer) => (groups.size > 1 ? Buffer.from(image) : image);
        await sorter.add(
          own.map(({ image, deleted, lsn }) => ({ key: documentKey(image), image: kept(image), deleted, order: lsn })),
        );
      }
    }
  }

  const later = range.later.filter((span) => weigh(journal, [span], id).entries > 0);
  const existing = byIdentity(before.catalog).get(id);
  const entriesOf = (spans: Span[], key: Key) =>
    spans.values().flatMap((span) => entriesOfKey(history, span, id, key).map(({ entry }) => entry));
  const joined = joinByKey(selected.sorted(), others.sorted(), (_key, own, other) => own && { own, other });
  for await (const batch of rebatch(joined, LOOKUP_BATCH, ({ own }) => own.image.length)) {
    const keys = batch.map(({ own }) => own.key);
    const old = existing ? await lookUp(before, existing, keys) : [];
    yield batch.map(({ own, other }, at) => {
      const { key, image: sample, order: firstLsn } = own;
      const hasLater = (other && other.order > firstLsn) || entriesOf(later, key).some(() => true);
      const past = hasLater
        ? retrace(entriesOf([...later, ...range.inside], key), isSelected, firstLsn, old[at])
        : { found: other ? imageOf(other) : old[at], overwrittenAt: undefined };
      return { key, sample, left: imageOf(own), old: old[at], ...past };
    });
  }
}
