// Commands are stored beside the entries that they made, many to a page. A page is JSON in a block's packing, and lies
// within one epoch. A command that spans epochs has a part in each, and every part describes the whole.

import { TildeError } from '../../base/errors.ts';
import { EPOCH_LSNS, epochEnd, epochOf, packBlock, unpackBlock } from '../block.ts';
import { branchById, findBranchById } from '../branches.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import type { Span } from '../lineage.ts';
import { projectById, setLastCommand } from '../projects.ts';
import { type CommandPart, decodePage, encodePage, firstOf, lastOf, type NewCommand } from './command.ts';
import { countOf, within } from './lsn-runs.ts';

export interface Page {
  id: number;
  firstLsn: number;
  lastLsn: number;
  firstId: number;
  lastId: number;
  /** It grows while the page is topped up. */
  bytes: number;
}

const PAGE_COMMANDS = 1024;
/** A trickle of commands tops up the last page, as long as rewriting that is cheap. */
const OPEN_PAGE_BYTES = 4096;
/** What a decoded part costs in memory besides its runs. */
const PART_BYTES = 200;
const PAGE = 'p.id, p.firstLsn, p.lastLsn, p.firstId, p.lastId, p.bytes';

export function readPage({ journal, commandPages }: History, { id, bytes }: Page): CommandPart[] {
  const key = `${id}:${bytes}`;
  const known = commandPages.get(key);
  if (known) return known as CommandPart[];
  const row = journal.one<Page & { branch: number; data: Buffer }>('SELECT * FROM command_pages WHERE id = ?', id);
  try {
    const parts = decodePage(unpackBlock(row.data, row.bytes));
    // A transaction may yet be rolled back, and its ids used again.
    if (!journal.db.inTransaction) commandPages.set(key, parts, { size: 4 * bytes + parts.length * PART_BYTES });
    return parts;
  } catch (cause) {
    const where = `${branchById(journal, row.branch).alias}, LSNs ${row.firstLsn} to ${row.lastLsn}`;
    throw new TildeError('CORRUPT', `A page of authors is damaged (${where}).`, 'Restore a backup.', { cause });
  }
}

/** What the pages are indexed by. A page matches if some command has each, not necessarily the same one. */
export interface Tags {
  user?: string | null | undefined;
  app?: string | null | undefined;
  collections?: string[] | undefined;
  minEntries?: number | undefined;
}

const sizeTag = (entries: number): string => `n${Math.floor(Math.log2(entries))}`;

const tagsOf = ({ user, app, collections = [], minEntries = 0 }: Tags): string[] => [
  ...(minEntries > 1 ? [sizeTag(minEntries)] : []),
  ...(typeof user === 'string' ? [`u${user}`] : []),
  ...(typeof app === 'string' ? [`a${app}`] : []),
  ...collections.map((name) => `c${name}`),
];

function tagPage(journal: Journal, branch: number, epoch: number, page: number, parts: CommandPart[]): void {
  const tags = new Set([...new Set(parts.map(({ origin }) => origin))].flatMap(tagsOf));
  const largest = parts.reduce((most, { entries, unsure }) => Math.max(most, entries + unsure), 0);
  for (let size = 2; size <= largest; size *= 2) tags.add(sizeTag(size));
  for (const tag of tags)
    journal.run('INSERT OR IGNORE INTO command_tags VALUES (?, ?, ?, ?)', branch, tag, epoch, page);
}

function storePage(history: History, branch: number, epoch: number, merged: number, added: CommandPart[]): void {
  const { journal } = history;
  const last = journal.get<Page & { merged: number }>(
    `SELECT ${PAGE}, merged FROM command_pages p WHERE branch = ? AND lastLsn BETWEEN ? AND ?
     ORDER BY lastLsn DESC LIMIT 1`,
    ...[branch, epoch * EPOCH_LSNS, epochEnd(epoch * EPOCH_LSNS)],
  );
  const open = last?.merged === merged && last.bytes < OPEN_PAGE_BYTES ? last : undefined;
  const parts = open ? [...readPage(history, open), ...added] : added;
  const encoded = encodePage(parts);
  const bounds = { firstLsn: Infinity, lastLsn: 0, firstId: Infinity, lastId: 0 };
  for (const part of parts) {
    bounds.firstLsn = Math.min(bounds.firstLsn, firstOf(part));
    bounds.lastLsn = Math.max(bounds.lastLsn, lastOf(part));
    bounds.firstId = Math.min(bounds.firstId, part.id);
    bounds.lastId = Math.max(bounds.lastId, part.id);
  }
  const page = journal.insert(
    `INSERT OR REPLACE INTO command_pages (id, branch, firstLsn, lastLsn, firstId, lastId, merged, bytes, data)
     VALUES (@id, @branch, @firstLsn, @lastLsn, @firstId, @lastId, @merged, @bytes, @data)`,
    { ...bounds, id: open?.id ?? null, branch, merged, bytes: encoded.length, data: packBlock(encoded, 'zstd') },
  );
  tagPage(journal, branch, epoch, page, added);
}

/** Stores commands of one branch: either all with ids or all without. Their entries must be stored already. */
export function recordCommands(history: History, branch: number, commands: NewCommand[]): void {
  const { journal } = history;
  const owner = commands.length > 0 && findBranchById(journal, branch);
  if (!owner) return;
  journal.join(() => {
    let lastId = projectById(journal, owner.project).lastCommand;
    const byEpoch = new Map<number, CommandPart[]>();
    for (const command of commands.toSorted((a, b) => firstOf(a) - firstOf(b))) {
      const { origin, time, runs, maybe = [], vouches = 0, id = ++lastId } = command;
      const [from, to, entries, unsure] = [firstOf(command), lastOf(command), countOf(runs), countOf(maybe)];
      const whole = { origin, id, time, from, to, entries, unsure, vouches, runs, maybe };
      for (let start = from; start <= to; start = epochEnd(start) + 1) {
        const [epoch, end] = [epochOf(start), epochEnd(start)];
        const isWhole = start === from && to <= end;
        const part = isWhole ? whole : { ...whole, runs: within(runs, start, end), maybe: within(maybe, start, end) };
        if (!byEpoch.has(epoch)) byEpoch.set(epoch, []);
        if (lastOf(part) > 0) byEpoch.get(epoch)?.push(part);
      }
    }
    const merged = Number(commands[0]?.id !== undefined);
    for (const [epoch, parts] of byEpoch) {
      for (let at = 0; at < parts.length; at += PAGE_COMMANDS)
        storePage(history, branch, epoch, merged, parts.slice(at, at + PAGE_COMMANDS));
    }
    if (!merged) setLastCommand(journal, owner.project, lastId);
  });
}

const OVERLAPS = 'p.lastLsn > @after AND p.firstLsn <= @upTo';

/** The pages of one epoch that overlap a span, by last LSN from the newest down. */
export function pagesOfEpoch(journal: Journal, span: Span, epoch: number, tags: string[] = []): Page[] {
  const start = epoch * EPOCH_LSNS;
  return journal.all<Page>(
    `SELECT ${PAGE} FROM command_pages p WHERE branch = @branch AND lastLsn BETWEEN @start AND @end AND ${OVERLAPS}
     AND NOT EXISTS (SELECT 1 FROM json_each(@tags) WHERE NOT EXISTS (
       SELECT 1 FROM command_tags t WHERE t.branch = @branch AND tag = value AND epoch = @epoch AND page = p.id))
     ORDER BY lastLsn DESC`,
    { ...span, start, end: epochEnd(start), epoch, tags: JSON.stringify(tags) },
  );
}

/** The newest epoch, from one down, in which each tag occurs. */
function epochWith(journal: Journal, branch: number, tags: string[], from: number): number {
  if (tags.length === 0) {
    const sql = 'SELECT lastLsn FROM command_pages WHERE branch = ? AND lastLsn < ? ORDER BY lastLsn DESC LIMIT 1';
    return epochOf(journal.column<number>(sql, branch, (from + 1) * EPOCH_LSNS)[0] ?? -1);
  }
  const sql = 'SELECT epoch FROM command_tags WHERE branch = ? AND tag = ? AND epoch <= ? ORDER BY epoch DESC LIMIT 1';
  const found = Math.min(...tags.map((tag) => journal.column<number>(sql, branch, tag, from)[0] ?? -1));
  return found === from || found < 0 || tags.length === 1 ? found : epochWith(journal, branch, tags, found);
}

/** The pages that overlap a span and have the tags, by last LSN from the newest down. */
export function* pagesNewestFirst(journal: Journal, span: Span, wanted: Tags = {}): Generator<Page> {
  const tags = tagsOf(wanted);
  for (let epoch = epochOf(span.upTo); ; epoch--) {
    epoch = epochWith(journal, span.branch, tags, epoch);
    if (epoch < epochOf(span.after)) return;
    yield* pagesOfEpoch(journal, span, epoch, tags);
  }
}

/** The pages of one branch that may hold a command. They are read lazily, and the nearest ids come first. */
export function* pagesWithId(journal: Journal, branch: number, id: number, merged: boolean): Generator<Page> {
  const sql = `SELECT ${PAGE} FROM command_pages p INDEXED BY command_pages_id
    WHERE branch = ? AND merged = ? AND (lastId, id) > (?, ?) AND firstId <= ? ORDER BY lastId, id LIMIT 1`;
  for (let page: Page | undefined; ; yield page) {
    page = journal.get(sql, branch, Number(merged), page?.lastId ?? id, page?.id ?? 0, id);
    if (!page) return;
  }
}

/** Those that a read can still reach. */
export const pagesOfProject = (journal: Journal, project: number): Page[] =>
  journal.all<Page>(
    `SELECT ${PAGE} FROM branches b JOIN command_pages p ON p.branch = b.id
     WHERE b.project = ? AND b.deleted = 0 AND p.lastLsn > b.floor`,
    project,
  );

/** Deletes some of the pages that hold no entry above an LSN. Returns whether there were any. */
export function forgetCommands(journal: Journal, branch: number, upTo: number): boolean {
  const pages = journal.column<number>(
    `DELETE FROM command_pages WHERE id IN (SELECT id FROM command_pages WHERE branch = ? AND lastLsn <= ? LIMIT 512)
     RETURNING id`,
    ...[branch, upTo],
  );
  if (pages.length === 0) return false;
  const sql = 'DELETE FROM command_tags WHERE branch = ? AND page IN (SELECT value FROM json_each(?))';
  journal.run(sql, branch, JSON.stringify(pages));
  return true;
}

/** Stores a page again, if any of its commands gets another shape. */
export function reshape(history: History, page: Page, shapeOf: (part: CommandPart) => string | null): void {
  const parts = readPage(history, page);
  const edited = parts.map((part) => {
    const shape = shapeOf(part);
    return shape === part.origin.shape ? part : { ...part, origin: { ...part.origin, shape } };
  });
  if (edited.every((part, at) => part === parts[at])) return;
  const bytes = encodePage(edited);
  const sql = 'UPDATE command_pages SET bytes = ?, data = ? WHERE id = ?';
  history.journal.run(sql, bytes.length, packBlock(bytes, 'zstd'), page.id);
  history.commandPages.clear();
}

/** All of a branch's pages, each with its JSON. A page is read only when it is asked for. */
export function* pageTexts(journal: Journal, branch: number): Generator<{ page: Page; text: Buffer }> {
  for (const id of journal.column<number>('SELECT id FROM command_pages WHERE branch = ?', branch)) {
    const page = journal.one<Page & { data: Buffer }>(`SELECT ${PAGE}, data FROM command_pages p WHERE id = ?`, id);
    yield { page, text: unpackBlock(page.data, page.bytes) };
  }
}
