// Finds, opens and deletes stored blocks.
import { documentKey } from '../base/bson/key.ts';
import { TildeError } from '../base/errors.ts';
import { asErased, type Decoded, type DocumentEntry, decodeBlock, epochEnd, unpackBlock } from './block.ts';
import { branchById } from './branches.ts';
import type { History } from './history.ts';
import type { Journal } from './journal/journal.ts';
import type { Span } from './lineage.ts';

export interface Block {
  id: number;
  branch: number;
  collection: number;
  /** The collection's name when these entries were written. */
  name: string;
  firstLsn: number;
  lastLsn: number;
  entries: readonly DocumentEntry[];
  /** The same, with those that have been erased. */
  slots: readonly DocumentEntry[];
  decoded: Decoded;
}

/** What a decoded entry costs in memory besides its image. */
const ENTRY_BYTES = 300;

type Row = Omit<Block, 'entries' | 'slots' | 'decoded'> & { bytes: number };

function damaged(journal: Journal, row: Row, cause: unknown): TildeError {
  const where = `${branchById(journal, row.branch).alias}, collection ${row.name}, LSNs ${row.firstLsn} to ${row.lastLsn}`;
  return new TildeError('CORRUPT', `A block of the journal is damaged (${where}).`, 'Restore a backup.', { cause });
}

/** An erasure hides its entries from the moment that it takes effect, and rewrites their blocks afterwards. */
function withErasures({ journal, erasing }: History, row: Row, stored: DocumentEntry[]): DocumentEntry[] {
  let slots = stored;
  for (const { project, collections, keys, lsn } of erasing) {
    if (!collections.includes(row.collection) || branchById(journal, row.branch).project !== project) continue;
    const isCovered = (entry: DocumentEntry) => !entry.erased && entry.lsn <= lsn && keys.has(documentKey(entry.image));
    slots = slots.map((entry) => (isCovered(entry) ? asErased(entry) : entry));
  }
  return slots;
}

/** Pass `cached` for point reads. A scan would only push useful things out of the cache. */
export function readBlock(history: History, id: number, cached = false): Block {
  const { journal, cache } = history;
  const row = journal.one<Row>(
    'SELECT id, branch, collection, name, firstLsn, lastLsn, bytes FROM blocks WHERE id = ?',
    id,
  );
  // The newest block of a collection still grows, so its id alone does not name its bytes.
  const cacheKey = `${id}:${row.lastLsn}`;
  const known = cached ? cache.get(cacheKey) : undefined;
  if (known) return { ...row, entries: known.entries, slots: known.slots, decoded: known };
  try {
    const { data } = journal.one<{ data: Buffer }>('SELECT data FROM blocks WHERE id = ?', id);
    const slots = withErasures(history, row, decodeBlock(unpackBlock(data, row.bytes)));
    if (slots[0]?.lsn !== row.firstLsn || slots.at(-1)?.lsn !== row.lastLsn) throw new Error('it is misplaced');
    const entries = slots.some(({ erased }) => erased) ? slots.filter(({ erased }) => !erased) : slots;
    const decoded = { entries, slots };
    // A transaction may yet be rolled back, and its ids used again.
    if (cached && !journal.db.inTransaction)
      cache.set(cacheKey, decoded, { size: row.bytes + entries.length * ENTRY_BYTES });
    return { ...row, entries, slots, decoded };
  } catch (error) {
    throw damaged(journal, row, error);
  }
}

/** The blocks that overlap a span, for a query with the parameters of `overlap`. */
const OVERLAPS = 'branch = @branch AND lastLsn > @after AND lastLsn <= @end AND firstLsn <= @upTo';
const overlap = (span: Span, more?: object) => ({ ...span, end: epochEnd(span.upTo), ...more });

export const inSpan = (span: Span, lsn: number): boolean => lsn > span.after && lsn <= span.upTo;

/** A collection's blocks in a span, oldest first. */
export const blockIds = (journal: Journal, span: Span, collection: number): number[] =>
  journal.column<number>(
    `SELECT id FROM blocks WHERE collection = @collection AND ${OVERLAPS} ORDER BY lastLsn`,
    overlap(span, { collection }),
  );

/** The collections that have blocks in a span, with each name that they had there. */
export const collectionsIn = (journal: Journal, span: Span, collection?: number) =>
  journal.all<Pick<Block, 'collection' | 'name'>>(
    `SELECT DISTINCT collection, name FROM blocks
     WHERE ${collection === undefined ? '' : 'collection = @collection AND'} ${OVERLAPS}`,
    overlap(span, { collection }),
  );

export interface Weight {
  entries: number;
  /** So many of those are patches, which add no document. */
  patches: number;
  bytes: number;
}

/** An upper bound on what the spans hold, as it counts whole blocks. It is zero only if they hold nothing. */
export function weigh(journal: Journal, spans: readonly Span[], collection?: number): Weight {
  const total = { entries: 0, patches: 0, bytes: 0 };
  const only = collection === undefined ? '' : 'collection = @collection AND';
  for (const span of spans) {
    if (span.upTo <= span.after) continue;
    const { entries, patches, bytes } = journal.one<Weight>(
      `SELECT total(entries) AS entries, total(patches) AS patches, total(bytes) AS bytes
       FROM blocks WHERE ${only} ${OVERLAPS}`,
      overlap(span, { collection }),
    );
    total.entries += entries;
    total.patches += patches;
    total.bytes += bytes;
  }
  return total;
}

/** What a block must hold: a delete, or an entry of an actor that is not its branch's. */
export interface Holding {
  deletes?: boolean;
  otherActor?: string | undefined;
}

/** The blocks that overlap a span, by last LSN from the newest down, fetched a page at a time. */
export function* blocksNewestFirst(
  journal: Journal,
  span: Span,
  collection?: number,
  { deletes, otherActor }: Holding = {},
): Generator<Pick<Block, 'id' | 'firstLsn' | 'lastLsn'>> {
  const index = otherActor === undefined ? deletes && 'blocks_deletes' : 'blocks_actors';
  const conditions = [
    OVERLAPS,
    collection !== undefined && 'collection = @collection',
    deletes && 'deletes > 0',
    otherActor !== undefined && "actors IS NOT NULL AND (actors = 'unknown' OR instr(actors, @actor) > 0)",
  ];
  for (let end = epochEnd(span.upTo); ; ) {
    const page = journal.all<Pick<Block, 'id' | 'firstLsn' | 'lastLsn'>>(
      `SELECT id, firstLsn, lastLsn FROM blocks ${index ? `INDEXED BY ${index}` : ''}
       WHERE ${conditions.filter(Boolean).join(' AND ')} ORDER BY lastLsn DESC LIMIT 32`,
      { ...span, end, collection, actor: JSON.stringify(otherActor) },
    );
    yield* page;
    const last = page.at(-1);
    if (!last) return;
    end = last.lastLsn - 1;
  }
}

/** Deletes some of the blocks that hold no entry above an LSN. Returns whether there were any. */
export function forgetBlocks(journal: Journal, branch: number, upTo: number): boolean {
  const sql = 'DELETE FROM blocks WHERE id IN (SELECT id FROM blocks WHERE branch = ? AND lastLsn <= ? LIMIT 512)';
  return journal.run(sql, branch, upTo).changes > 0;
}
