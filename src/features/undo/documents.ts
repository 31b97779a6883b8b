// For each document that a selection of entries touched: what it is now, and what it was before them.
import { joinByKey, rebatch } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import { describeId } from '../../base/bson/display.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { byIdentity, sameBytes } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import type { DocumentEntry } from '../../history/block.ts';
import { blockIds, inSpan, readBlock, weigh } from '../../history/blocks.ts';
import { versionAbove } from '../../history/chains.ts';
import type { History } from '../../history/history.ts';
import { entriesOfKey } from '../../history/key-index.ts';
import type { Span } from '../../history/lineage.ts';
import { LOOKUP_BATCH, lookUp, typicalBytes } from '../../history/lookup.ts';
import { type Revision, Sorter } from '../../history/sorter.ts';
import type { State } from '../../history/state.ts';
import { type Step, versionAfter } from '../../history/version.ts';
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

type ImageOf = (entry: Step) => Buffer | undefined;

/** Reads one document's entries as whole images. `old` is the document below the spans. */
const imagesOver =
  (history: History, spans: Span[], id: number, key: Key, old: Buffer | undefined): ImageOf =>
  (entry) => {
    if (!entry.patch) return entry.deleted ? undefined : entry.image;
    const upToIt = spans.map((span) => ({ ...span, upTo: Math.min(span.upTo, entry.lsn) }));
    const { image, unfitAt } = versionAbove(history, upToIt, id, key, old);
    if (unfitAt === 0) return image;
    const message = `History does not know what the document ${describeId(entry.image)} was at LSN ${entry.lsn}.`;
    throw new TildeError('HISTORY_GAP', message, 'Choose a range that begins after the gap, which tilde status shows.');
  };

const STEP_BYTES = 7;

/** An entry as a sort carries it: its LSN and whether it is a patch come before its image. */
function revisionOf({ lsn, image, deleted, patch }: Step): Revision {
  const bytes = Buffer.allocUnsafe(STEP_BYTES + image.length);
  bytes[bytes.writeUIntLE(lsn, 0, 6)] = Number(patch);
  bytes.set(image, STEP_BYTES);
  return { key: documentKey(image), image: bytes, deleted, order: lsn };
}

function stepOf({ image, deleted }: Revision): Step {
  return { lsn: image.readUIntLE(0, 6), patch: image[6] === 1, deleted, image: image.subarray(STEP_BYTES) };
}

/**
 * Walks a document's entries, newest first, down to the first that is selected. Another's transaction that left the
 * document as it found it, as a change that was rolled back does, has not written it.
 */
function retrace(
  entries: Iterable<DocumentEntry>,
  isSelected: (entry: DocumentEntry) => boolean,
  firstLsn: number,
  old: Buffer | undefined,
  imageOf: ImageOf,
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
  const imageOf = imagesOver(history, range.inside, id, key, old);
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
  // A revision stands for a document's last entry, and its `order` is the LSN of the first that is selected.
  await using selected = new Sorter(history, (earlier, later) =>
    earlier ? { ...later, order: earlier.order } : later,
  );
  await using others = new Sorter(history);
  for (const span of range.inside.toReversed()) {
    for (const block of blockIds(journal, span, id)) {
      const entries = readBlock(history, block).entries.filter(({ lsn }) => inSpan(span, lsn));
      for (const [sorter, own] of Map.groupBy(entries, (entry) => (isSelected(entry) ? selected : others)))
        await sorter.add(own.map(revisionOf));
    }
  }

  const later = range.later.filter((span) => weigh(journal, [span], id).entries > 0);
  const all = [...later, ...range.inside];
  const existing = byIdentity(before.catalog).get(id);
  const typical = existing ? typicalBytes(before, existing) : 0;
  const entriesOf = (spans: Span[], key: Key) =>
    spans.values().flatMap((span) => entriesOfKey(history, span, id, key).map(({ entry }) => entry));
  const joined = joinByKey(selected.sorted(), others.sorted(), (_key, own, other) => own && { own, other });
  for await (const batch of rebatch(joined, LOOKUP_BATCH, ({ own }) => Math.max(own.image.length, typical))) {
    const keys = batch.map(({ own }) => own.key);
    const olds = existing ? await lookUp(before, existing, keys) : [];
    const reversed: Reversal[] = [];
    for (const [at, { own, other }] of batch.entries()) {
      const [{ key, order: firstLsn }, last, old] = [own, stepOf(own), olds[at]];
      const imageOf = imagesOver(history, all, id, key, old);
      const hasLater = (other && other.order > firstLsn) || entriesOf(later, key).some(() => true);
      const past = hasLater
        ? retrace(entriesOf(all, key), isSelected, firstLsn, old, imageOf)
        : { found: other ? imageOf(stepOf(other)) : old, overwrittenAt: undefined };
      // Most documents have one entry, which needs no search.
      const left = (!other && last.lsn === firstLsn && versionAfter(old, [last]).image) || imageOf(last);
      reversed.push({ key, sample: last.image, left, old, ...past });
      if (at % 16 === 15) await breathe();
    }
    yield reversed;
  }
}
