// For each document that a selection of entries touched: what it is now, and what it is without them.
import { type Batches, rebatch } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { byIdentity, isTimeSeries } from '../../base/catalog/collection.ts';
import { takesTransactions } from '../../changes/record.ts';
import { meets } from '../../history/authors/lsn-runs.ts';
import type { DocumentEntry } from '../../history/block.ts';
import { blockIds, inSpan, readBlock } from '../../history/blocks.ts';
import { versionAbove } from '../../history/documents/chains.ts';
import { LOOKUP_BATCH, lookUp, typicalBytes } from '../../history/documents/lookup.ts';
import { type Revision, Sorter } from '../../history/documents/sorter.ts';
import type { State } from '../../history/documents/state.ts';
import type { History } from '../../history/history.ts';
import { blocksOfKeys, entriesOfKey, epochsOf } from '../../history/key-index.ts';
import type { Span } from '../../history/lineage.ts';
import type { Life } from './collections.ts';
import { isSelected, type Selection } from './selection.ts';
import { FieldTrail, type Retraced, type Trail, unknownDocument, WholeTrail, type Write } from './trails.ts';

export interface Reversal extends Retraced {
  key: Key;
  /** Any image with its `_id`. */
  sample: Buffer;
  /** As it was below the range. */
  old: Buffer | undefined;
}

const HEADER_BYTES = 7;
const [PATCH, DELETED, SELECTED] = [1, 2, 4];

/** An entry as a sort carries it: behind its transaction and its kind, and as a patch, so that none is folded away. */
function revisionOf({ lsn, txn, image, deleted, patch }: DocumentEntry, key: Key, selected: boolean): Revision {
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + image.length);
  bytes[bytes.writeUIntLE(txn, 0, 6)] = (patch ? PATCH : 0) | (deleted ? DELETED : 0) | (selected ? SELECTED : 0);
  bytes.set(image, HEADER_BYTES);
  return { key, image: bytes, deleted: false, order: 0, patchLsn: lsn };
}

function writeOf({ image, patchLsn = 0 }: Revision): Write {
  const kind = image[HEADER_BYTES - 1] ?? 0;
  return {
    lsn: patchLsn,
    txn: image.readUIntLE(0, 6),
    patch: (kind & PATCH) !== 0,
    deleted: (kind & DELETED) !== 0,
    selected: (kind & SELECTED) !== 0,
    image: image.subarray(HEADER_BYTES),
  };
}

/** Up to so many documents, the key index finds their other entries faster than reading all blocks does. */
const FEW_KEYS = 8192;
/** Past so many, their keys are not held, and all other entries are sorted too. */
const MAX_HELD_KEYS = 250_000;

/** The blocks of a span that may hold entries of some documents, oldest first. */
async function blocksHolding({ journal }: History, span: Span, id: number, keys: Set<Key> | undefined) {
  if (!keys || keys.size > FEW_KEYS) return blockIds(journal, span, id);
  const found = new Set<number>();
  for (const { epoch } of epochsOf(journal, span, id)) {
    for (const block of blocksOfKeys(journal, span, id, epoch, [...keys], (key) => key)) found.add(block.id);
    await breathe();
  }
  return blockIds(journal, span, id).filter((block) => found.has(block));
}

/** Sorts the entries of a collection from the start of the range on. Each block is read once, in order. */
async function gather(history: History, selection: Selection, id: number, sorter: Sorter): Promise<void> {
  const { range, cancelled = [] } = selection;
  const { inside, later } = range;
  let keys: Set<Key> | undefined = new Set();
  for (const span of [...later, ...inside].toReversed()) {
    const isInside = inside.includes(span);
    if (!isInside && keys?.size === 0) return;
    for (const block of await blocksHolding(history, span, id, isInside ? undefined : keys)) {
      const revisions: Revision[] = [];
      for (const entry of readBlock(history, block).entries) {
        if (!inSpan(span, entry.lsn)) continue;
        const [key, selected] = [documentKey(entry.image), isInside && isSelected(selection, span.branch, entry)];
        if (selected && keys && keys.add(key).size > MAX_HELD_KEYS) keys = undefined;
        if (isInside || !keys || keys.has(key))
          revisions.push(revisionOf(entry, key, selected || meets(cancelled, entry.lsn)));
      }
      await sorter.add(revisions);
    }
  }
}

/** A document's entries are held up to this. Past it they are passed on, before it is known whether any is selected. */
const HELD = { items: 256, bytes: 2 ** 20 };

/** Some consecutive entries of one document. */
interface Stretch {
  key: Key;
  writes: Write[];
  bytes: number;
}

/** Leaves out most documents that have no selected entry, so that those need not be looked up. */
async function* stretchesOf(sorted: Batches<Revision>): AsyncGenerator<Stretch[]> {
  let last: Stretch | undefined;
  let wanted = false;
  for await (const batch of sorted) {
    const stretches: Stretch[] = [];
    for (const revision of batch) {
      const { key } = revision;
      const goesOn = last?.key === key;
      if (!last || !goesOn || last.writes.length >= HELD.items || last.bytes >= HELD.bytes) {
        if (last && (wanted || goesOn)) stretches.push(last);
        [last, wanted] = [{ key, writes: [], bytes: 0 }, goesOn];
      }
      const write = writeOf(revision);
      last.writes.push(write);
      last.bytes += write.image.length;
      wanted ||= write.selected;
    }
    yield stretches;
  }
  if (last && wanted) yield [last];
}

/** In key order. `before` is the state below the range. */
export async function* reversals(before: State, selection: Selection, life: Life): AsyncGenerator<Reversal[]> {
  await using sorter = new Sorter(before.history);
  // An undo puts measurements and a capped collection's documents back in other places than they had.
  const cancelled = takesTransactions(life.last) ? selection.cancelled : [];
  await gather(before.history, { ...selection, cancelled }, life.id, sorter);

  const existing = byIdentity(before.catalog).get(life.id);
  const typical = existing ? typicalBytes(before, existing) : 0;
  // A bucket's fields mean nothing apart.
  const rules = isTimeSeries(life.last) ? undefined : selection.byField;
  let open: { key: Key; sample: Buffer; old: Buffer | undefined; trail: Trail; isSelected: boolean } | undefined;
  const close = (reversed: Reversal[]) => {
    if (!open?.isSelected) return reversed;
    const { left, found, overwrittenAt, kept } = open.trail.end();
    reversed.push({ key: open.key, sample: open.sample, old: open.old, left, found, overwrittenAt, kept });
    return reversed;
  };
  for await (const batch of rebatch(stretchesOf(sorter.sorted()), LOOKUP_BATCH, ({ bytes }) => bytes + typical)) {
    const keys = batch.map(({ key }) => key);
    const olds = await lookUp(before, existing, keys);
    const reversed: Reversal[] = [];
    for (const [at, { key, writes }] of batch.entries()) {
      if (open?.key !== key) {
        close(reversed);
        const [sample, old] = [(writes[0] as Write).image, olds[at]];
        const trail = rules ? new FieldTrail(sample, old, rules) : new WholeTrail(sample, old);
        open = { key, sample, old, trail, isSelected: false };
      }
      for (const write of writes) {
        open.trail.take(write);
        open.isSelected ||= write.selected;
      }
      if (at % 32 === 31 || writes.length > 32) await breathe();
    }
    yield reversed;
  }
  yield close([]);
}

/** How each unbroken run of a document's selected entries left it and found it, newest first. */
export function* selectedRuns(history: History, selection: Selection, id: number, { key, old }: Reversal) {
  const { inside } = selection.range;
  const imageOf = (entry: DocumentEntry) => {
    if (!entry.patch) return entry.deleted ? undefined : entry.image;
    const upToIt = inside.map((span) => ({ ...span, upTo: Math.min(span.upTo, entry.lsn) }));
    const { image, unfitAt } = versionAbove(history, upToIt, id, key, old);
    if (unfitAt > 0) throw unknownDocument(entry.image, entry.lsn);
    return image;
  };
  let newest: DocumentEntry | undefined;
  for (const { entry, block } of inside.values().flatMap((span) => entriesOfKey(history, span, id, key))) {
    if (isSelected(selection, block.branch, entry)) {
      newest ??= entry;
    } else if (newest) {
      yield { left: imageOf(newest), found: imageOf(entry) };
      newest = undefined;
    }
  }
  if (newest) yield { left: imageOf(newest), found: old };
}
