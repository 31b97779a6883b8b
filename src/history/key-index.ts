// Which blocks hold a document. Keys are filed by epoch, where a small commit would dirty a page for each of them. So
// those of small commits first gather under an epoch of their own, and are always newer than the filed ones.
import { documentKey, type Key } from '../base/bson/key.ts';
import { type DocumentEntry, EPOCH_LSNS, epochEnd, epochOf } from './block.ts';
import { type Block, inSpan, readBlock } from './blocks.ts';
import type { History } from './history.ts';
import type { Journal } from './journal/journal.ts';
import { keyHash } from './key-hash.ts';
import type { Span } from './lineage.ts';

const RECENT = -1;
const FROM_RECENT = `FROM block_keys WHERE branch = ? AND collection = ? AND epoch = ${RECENT}`;

/** 24 signed bits, which SQLite stores in three bytes. A collision costs one more block read. */
const indexHash = (key: Key): number => keyHash(key) >> 8;

/** Adds the keys of entries that have just been stored in a block. */
export function indexKeys(
  { journal, sizes }: History,
  { branch, collection, block }: { branch: number; collection: number; block: number },
  epoch: number,
  keys: readonly Key[],
): void {
  const [gathered = 0] = journal.column<number>(`SELECT count(*) ${FROM_RECENT}`, branch, collection);
  const gathers = keys.length < sizes.recentKeys / 8 && gathered < sizes.recentKeys;
  if (gathered > 0 && !gathers) {
    journal.run(
      `INSERT OR IGNORE INTO block_keys SELECT branch, collection,
       (SELECT lastLsn / ${EPOCH_LSNS} FROM blocks WHERE id = block), hash, block ${FROM_RECENT}`,
      ...[branch, collection],
    );
    journal.run(`DELETE ${FROM_RECENT}`, branch, collection);
  }
  journal.run(
    'INSERT OR IGNORE INTO block_keys SELECT ?, ?, ?, value, ? FROM json_each(?)',
    ...[branch, collection, gathers ? RECENT : epoch, block, JSON.stringify(keys.map(indexHash))],
  );
}

/** Removes keys that a block no longer holds. `staying` are those that it does, which may share a hash with one. */
export function unindexKeys(
  journal: Journal,
  { id, branch, collection, lastLsn }: Block,
  keys: Key[],
  staying: Key[],
): void {
  const hashes = new Set(keys.map(indexHash)).difference(new Set(staying.map(indexHash)));
  const sql = `DELETE FROM block_keys WHERE branch = ? AND collection = ? AND epoch IN (${RECENT}, ?) AND hash = ? AND block = ?`;
  for (const hash of hashes) journal.run(sql, branch, collection, epochOf(lastLsn), hash, id);
}

/** The collections of which a branch has keys. Each is found by one seek, when it is asked for. */
export function* indexedCollections(journal: Journal, branch: number): Generator<number> {
  const sql = 'SELECT collection FROM block_keys WHERE branch = ? AND collection > ? LIMIT 1';
  const after = (collection: number) => journal.column<number>(sql, branch, collection)[0];
  for (let collection = after(-1); collection !== undefined; collection = after(collection)) yield collection;
}

/** Deletes some keys of the blocks that hold no entry above an LSN. Returns whether there were any. */
export const forgetKeys = (journal: Journal, branch: number, collection: number, upTo: number): boolean =>
  journal.run(
    `DELETE FROM block_keys WHERE branch = @branch AND collection = @collection AND (epoch, hash, block) IN (
       SELECT epoch, hash, block FROM block_keys WHERE branch = @branch AND collection = @collection
       AND epoch <= @epoch AND NOT EXISTS (SELECT 1 FROM blocks WHERE id = block AND lastLsn > @upTo) LIMIT 16384)`,
    { branch, collection, upTo, epoch: epochOf(upTo) },
  ).changes > 0;

/** The epochs that may hold a collection's keys in a span, newest first, each with the highest LSN that it can have. */
export function* epochsOf(
  journal: Journal,
  span: Span,
  collection: number,
): Generator<{ epoch: number; lastLsn: number }> {
  yield { epoch: RECENT, lastLsn: span.upTo };
  const first = epochOf(span.after + 1);
  const sql =
    'SELECT epoch FROM block_keys WHERE branch = ? AND collection = ? AND epoch < ? ORDER BY epoch DESC LIMIT 1';
  for (let epoch = epochOf(span.upTo); epoch >= first; ) {
    yield { epoch, lastLsn: Math.min(epochEnd(epoch * EPOCH_LSNS), span.upTo) };
    // Other branches and collections may have used up any number of epochs in between.
    epoch = epoch - 2 < first ? epoch - 1 : (journal.column<number>(sql, span.branch, collection, epoch)[0] ?? -1);
  }
}

/** An epoch's blocks in a span that may hold the keys of some items, newest first, each with those items. */
export function blocksOfKeys<Item>(
  journal: Journal,
  span: Span,
  collection: number,
  epoch: number,
  items: readonly Item[],
  keyOf: (item: Item) => Key,
): { id: number; lastLsn: number; holders: Item[] }[] {
  const byHash = Map.groupBy(items, (item) => indexHash(keyOf(item)));
  const rows = journal.all<{ id: number; lastLsn: number; hashes: string }>(
    `SELECT b.id, b.lastLsn, json_group_array(k.hash) AS hashes
     FROM json_each(?) h CROSS JOIN block_keys k CROSS JOIN blocks b ON b.id = k.block
     WHERE k.branch = ? AND k.collection = ? AND k.epoch = ? AND k.hash = h.value AND b.lastLsn > ? AND b.firstLsn <= ?
     GROUP BY b.id ORDER BY b.id DESC`,
    ...[JSON.stringify([...byHash.keys()]), span.branch, collection, epoch, span.after, span.upTo],
  );
  return rows.map(({ id, lastLsn, hashes }) => ({
    id,
    lastLsn,
    holders: (JSON.parse(hashes) as number[]).flatMap((hash) => byHash.get(hash) ?? []),
  }));
}

/** So many epochs are searched in one statement. */
const EPOCHS_AT_ONCE = 512;

/** All blocks in a span that may hold a key, oldest first, in lists. For a reader that needs every version. */
export function* allBlocksOfKey(journal: Journal, span: Span, collection: number, key: Key): Generator<number[]> {
  const search = (epochs: number[]) =>
    journal.column<number>(
      `SELECT k.block FROM json_each(?) e CROSS JOIN block_keys k CROSS JOIN blocks b ON b.id = k.block
       WHERE k.branch = ? AND k.collection = ? AND k.epoch = e.value AND k.hash = ? AND b.lastLsn > ? AND b.firstLsn <= ?
       ORDER BY k.block`,
      ...[JSON.stringify(epochs), span.branch, collection, indexHash(key), span.after, span.upTo],
    );
  // A block can be both recent and filed.
  const recent = search([RECENT]);
  const last = epochOf(span.upTo);
  for (let first = epochOf(span.after + 1); first <= last; first += EPOCHS_AT_ONCE) {
    const ids = search(Array.from({ length: Math.min(EPOCHS_AT_ONCE, last - first + 1) }, (_, at) => first + at));
    yield ids.filter((id) => id < (recent[0] ?? Infinity));
  }
  yield recent;
}

/** One document's entries in a block, newest first. */
export function entriesIn({ decoded }: Block, key: Key): readonly DocumentEntry[] {
  decoded.byKey ??= Map.groupBy(decoded.entries.toReversed(), ({ image }) => documentKey(image));
  return decoded.byKey.get(key) ?? [];
}

/** One document's entries in a span, newest first, each with its block. */
export function* entriesOfKey(
  history: History,
  span: Span,
  collection: number,
  key: Key,
): Generator<{ entry: DocumentEntry; block: Block }> {
  if (span.upTo <= span.after) return;
  const hash = indexHash(key);
  let lastRead = Infinity;
  for (const { epoch } of epochsOf(history.journal, span, collection)) {
    const ids = history.journal.column<number>(
      `SELECT k.block FROM block_keys k JOIN blocks b ON b.id = k.block
       WHERE k.branch = ? AND k.collection = ? AND k.epoch = ? AND k.hash = ? AND b.lastLsn > ? AND b.firstLsn <= ?
       ORDER BY k.block DESC`,
      ...[span.branch, collection, epoch, hash, span.after, span.upTo],
    );
    // A block that has been topped up can be both recent and filed.
    for (const id of ids.filter((each) => each < lastRead)) {
      lastRead = id;
      const block = readBlock(history, id, true);
      for (const entry of entriesIn(block, key)) if (inSpan(span, entry.lsn)) yield { entry, block };
    }
  }
}
