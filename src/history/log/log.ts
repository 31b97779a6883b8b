import { breathe } from '../../base/async/breathe.ts';
import type { Key } from '../../base/bson/key.ts';
import { BUCKETS } from '../../base/catalog/collection.ts';
import { hasCode } from '../../base/errors.ts';
import { Authors, isBy, namesAuthor } from '../authors/authors.ts';
import { type AuthorFilter, partsBy } from '../authors/commands.ts';
import { meets, type Runs } from '../authors/lsn-runs.ts';
import type { DocumentEntry } from '../block.ts';
import { type Block, blocksNewestFirst, inSpan, readBlock } from '../blocks.ts';
import { branchById } from '../branches.ts';
import { imageAfter } from '../documents/lookup.ts';
import { Version } from '../documents/version.ts';
import { gapFinder } from '../gaps.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import { entriesOfKey } from '../key-index.ts';
import { type Leg, lineage, type Position, type Span } from '../lineage.ts';
import type { MetaEntry } from '../meta-entries.ts';
import { lastEntryAt } from '../positions.ts';

export type Entry =
  MetaEntry | (DocumentEntry & { op: 'put' | 'delete'; branch: number; collection: number; name: string });

export interface LogFilter extends AuthorFilter {
  /** Collection identities. */
  collections?: number[] | undefined;
  key?: Key | undefined;
  actor?: string | undefined;
  op?: 'put' | 'delete' | undefined;
  sinceMs?: number | undefined;
  untilMs?: number | undefined;
  /** Only entries below this LSN. LSNs fall along a lineage, so this is all that a page needs. */
  before?: number | undefined;
  /** Only entries above this LSN. */
  after?: number | undefined;
}

/** Whether other entries can lie between two that a filter lets through. */
export const skipsEntries = (filter: LogFilter): boolean =>
  namesAuthor(filter) || (filter.actor ?? filter.op) !== undefined;

export const LOG_PAGE_BYTES = 16 * 2 ** 20;

/** The collections that have had a name, or any name, on the way to a position. */
export function identitiesNamed(journal: Journal, position: Position, name?: string): number[] {
  const named = name === undefined ? 'collection IS NOT NULL' : 'name IN (@name, @buckets)';
  const branches = new Set(lineage(journal, position).map(({ branch }) => branch));
  const ids = branches.values().flatMap((branch) =>
    journal.column<number>(
      `SELECT collection FROM marks WHERE branch = @branch AND ${named} UNION SELECT collection
       FROM snapshots s JOIN snapshot_collections c ON c.snapshot = s.id WHERE s.branch = @branch AND ${named}`,
      { branch, name, buckets: BUCKETS + name },
    ),
  );
  return [...new Set(ids)];
}

const toEntry = (entry: DocumentEntry, { branch, collection, name }: Block): Entry => ({
  ...entry,
  op: entry.deleted ? 'delete' : 'put',
  branch,
  collection,
  name,
});

/** The part of a leg that the filter's bounds leave. It takes in the reset that starts the leg. */
export function narrow(
  history: History,
  leg: Leg,
  { sinceMs, untilMs, after = 0, before = Number.POSITIVE_INFINITY }: LogFilter,
): Span {
  const branch = branchById(history.journal, leg.branch);
  const lsnAt = (timeMs: number) => lastEntryAt(history, branch, timeMs)?.lsn ?? 0;
  return {
    branch: leg.branch,
    after: Math.max(leg.after - 1, leg.floor, after, sinceMs === undefined ? 0 : lsnAt(sinceMs - 1)),
    upTo: Math.min(leg.upTo, before - 1, untilMs === undefined ? leg.upTo : lsnAt(untilMs)),
  };
}

/** The newest entries found so far, within a count and a size. */
class Newest {
  entries: Entry[] = [];
  /** Entries at or below this can no longer be among them. */
  bar = 0;
  readonly #limit: number;

  constructor(limit: number) {
    this.#limit = limit;
  }

  add(found: Entry[]): void {
    if (found.length === 0) return;
    const entries = [...this.entries, ...found.filter(({ lsn }) => lsn > this.bar)]
      .sort((a, b) => b.lsn - a.lsn)
      // An entry that two commands may have made is found through both.
      .filter(({ lsn }, at, sorted) => lsn !== sorted[at - 1]?.lsn);
    let bytes = 0;
    const cut = entries.findIndex((entry, index) => {
      if (index >= this.#limit || bytes >= LOG_PAGE_BYTES) return true;
      bytes += 'image' in entry ? entry.image.length : 0;
      return false;
    });
    if (cut >= 0) this.bar = entries.splice(cut)[0]?.lsn ?? 0;
    this.entries = entries;
  }
}

/** One page's search. `isWanted` judges what the queries cannot. */
interface Search {
  history: History;
  filter: LogFilter;
  limit: number;
  newest: Newest;
  isWanted: (entry: Entry) => boolean;
}

function collectMarks({ history, filter, limit, newest, isWanted }: Search, span: Span): void {
  const { collections, actor = null } = filter;
  const only = collections ? 'AND (collection IS NULL OR collection IN (SELECT value FROM json_each(@ids)))' : '';
  const found = history.journal.all<MetaEntry>(
    `SELECT * FROM marks WHERE branch = @branch AND lsn > @after AND lsn <= @upTo AND actor = ifnull(@actor, actor) ${only}
     ORDER BY lsn DESC LIMIT @limit`,
    { ...span, actor, ids: JSON.stringify(collections), limit: namesAuthor(filter) ? -1 : limit + 1 },
  );
  newest.add(found.filter(isWanted));
}

/** With `lsns`, it opens only the blocks that hold one of those. */
async function collect(search: Search, span: Span, lsns?: Runs): Promise<void> {
  const { history, filter, newest, isWanted } = search;
  const { journal } = history;
  const { collections, key, op, actor } = filter;
  if (key === undefined && op === undefined) collectMarks(search, span);
  const holding = {
    deletes: op === 'delete',
    otherActor: actor === branchById(journal, span.branch).actor ? undefined : actor,
  };
  for (const collection of collections ?? [undefined]) {
    if (key !== undefined && collection !== undefined) {
      for (const { entry, block } of entriesOfKey(history, span, collection, key)) {
        if (entry.lsn <= newest.bar) break;
        newest.add([toEntry({ ...entry, image: Buffer.from(entry.image) }, block)].filter(isWanted));
        await breathe();
      }
      continue;
    }
    for (const { id, firstLsn, lastLsn } of blocksNewestFirst(journal, span, collection, holding)) {
      if (lastLsn <= newest.bar) break;
      if (lsns && !meets(lsns, firstLsn, lastLsn)) continue;
      const block = readBlock(history, id);
      const entries = block.entries.filter(({ lsn }) => (lsns ? meets(lsns, lsn) : inSpan(span, lsn)));
      newest.add(entries.map((entry) => toEntry(entry, block)).filter(isWanted));
      await breathe();
    }
  }
}

/** The index of commands leads to an author's entries, unless that of keys leads to fewer. */
async function collectIn(search: Search, span: Span): Promise<void> {
  const { history, filter, newest } = search;
  if (!namesAuthor(filter) || filter.key !== undefined) return await collect(search, span);
  for await (const { lsns, ceiling } of partsBy(history, span, filter)) {
    if (ceiling <= newest.bar) return;
    if (lsns.length > 0) await collect(search, { ...span, after: lsns[0]! - 1, upTo: lsns.at(-1)! }, lsns);
  }
}

export interface LogPage {
  entries: Entry[];
  more: boolean;
  /** Where the log ends at reclaimed history: the LSN up to which it was. */
  reclaimed: number | null;
}

/**
 * Gives one document's entries their whole images, and ends the page where those fill it. An entry stays a patch where
 * history does not know the document.
 */
async function withImages(history: History, page: LogPage, key: Key, hasHoles: boolean): Promise<LogPage> {
  const versions = new Map<number, Version>();
  const isInGap = gapFinder(history.journal);
  /** Oldest first. */
  const entries: (Entry & DocumentEntry)[] = [];
  let bytes = 0;
  for (const entry of page.entries.toReversed()) {
    if (!('image' in entry)) continue;
    let version = hasHoles ? undefined : versions.get(entry.collection);
    if (entry.patch && isInGap(entry.branch, entry.lsn, entry.collection)) {
      versions.delete(entry.collection);
      version = undefined;
    } else if (version) {
      version.take(entry);
    } else {
      version = new Version(entry.patch ? await imageAfter(history, entry, entry.collection, key) : undefined);
      if (!entry.patch) version.take(entry);
      versions.set(entry.collection, version);
    }
    const image = entry.patch && version?.read().image;
    entries.push(image ? { ...entry, image, patch: false } : entry);
    bytes += (image || entry.image).length;
    while (bytes - (entries[0]?.image.length ?? 0) >= LOG_PAGE_BYTES) bytes -= entries.shift()?.image.length ?? 0;
    if (bytes > 2 ** 16 || entries.length % 256 === 0) await breathe();
  }
  const cut = entries.length < page.entries.length;
  return { ...page, entries: entries.reverse(), ...(cut && { more: true, reclaimed: null }) };
}

async function findEntries(history: History, position: Position, filter: LogFilter, limit: number): Promise<LogPage> {
  const { journal } = history;
  const [newest, authors, { actor, op }] = [new Newest(limit), new Authors(history), filter];
  const isWanted: Search['isWanted'] = (entry) =>
    entry.op === (op ?? entry.op) &&
    entry.actor === (actor ?? entry.actor) &&
    (!namesAuthor(filter) || isBy(authors.of(entry.branch, entry.lsn), filter));
  const search = { history, filter, limit, newest, isWanted };
  for (const leg of [...lineage(journal, position)]) {
    const span = narrow(history, leg, filter);
    if (span.upTo > span.after) await collectIn(search, span);
    if (newest.bar > 0) return { entries: newest.entries, more: true, reclaimed: null };
    // A floor that lies on the reset which starts the leg has taken that entry too.
    if (leg.floor > 0 && leg.floor >= leg.after)
      return { entries: newest.entries, more: false, reclaimed: Math.min(leg.floor, leg.upTo) };
  }
  return { entries: newest.entries, more: false, reclaimed: null };
}

/**
 * The entries that lead to a position, newest first, across forks. A `key` needs `collections`, and only with it do
 * patches come as whole images.
 */
export async function readLog(
  history: History,
  position: Position,
  filter: LogFilter,
  limit: number,
): Promise<LogPage> {
  using _reader = history.readers.enter(branchById(history.journal, position.branch).project);
  if (filter.key === undefined) return await findEntries(history, position, filter, limit);
  const hasHoles = skipsEntries(filter);
  const floors = () => Array.from(lineage(history.journal, position), ({ floor }) => floor).join();
  for (;;) {
    const before = floors();
    try {
      return await withImages(history, await findEntries(history, position, filter, limit), filter.key, hasHoles);
    } catch (error) {
      // An image needs the state at its entry, which GC may have taken since the page was read.
      if (!hasCode(error, 'HISTORY_RECLAIMED') || floors() === before) throw error;
    }
  }
}
