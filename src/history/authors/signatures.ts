// Who made each part of an entry. That is its author, unless a merge brought the fields of several: those are kept here.

import { LRUCache } from 'lru-cache';
import { shownName } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { packBlock, unpackBlock } from '../block.ts';
import { collectionsIn } from '../blocks.ts';
import { branchById } from '../branches.ts';
import { gapFinder } from '../gaps.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import type { Position, Span } from '../lineage.ts';
import { Authors } from './authors.ts';
import { pagesNewestFirst, readPage } from './command-pages.ts';
import { decodeSignature, type Signature } from './credit.ts';
import { addRun, eachRun, meets, type Runs, without } from './lsn-runs.ts';

/** Each signature, encoded, with the entries that have it. */
type Page = [signature: string, lsns: Runs][];

const PAGE_ENTRIES = 4096;

/** They come in order of LSN. No entry between them may have a stored signature. */
export function storeSignatures(journal: Journal, branch: number, all: { lsn: number; signature: string }[]): void {
  for (let at = 0; at < all.length; at += PAGE_ENTRIES) {
    const entries = all.slice(at, at + PAGE_ENTRIES);
    const page = new Map<string, Runs>();
    for (const { lsn, signature } of entries) page.set(signature, addRun(page.get(signature) ?? [], lsn));
    const bytes = Buffer.from(JSON.stringify([...page] satisfies Page));
    journal.run(
      'INSERT INTO signatures (branch, firstLsn, lastLsn, bytes, data) VALUES (?, ?, ?, ?, ?)',
      ...[branch, entries[0]?.lsn, entries.at(-1)?.lsn, bytes.length, packBlock(bytes, 'zstd')],
    );
  }
}

/** Deletes some of the pages that hold no entry above an LSN. Returns whether there were any. */
export const forgetSignatures = (journal: Journal, branch: number, upTo: number): boolean =>
  journal.run(
    'DELETE FROM signatures WHERE id IN (SELECT id FROM signatures WHERE branch = ? AND lastLsn <= ? LIMIT 512)',
    ...[branch, upTo],
  ).changes > 0;

/** A signature names fields of its document, so it goes when its entry is erased. The LSNs are in order. */
export function dropSignatures(journal: Journal, branch: number, lsns: number[]): void {
  const gone = lsns.reduce<Runs>((runs, lsn) => addRun(runs, lsn), []);
  const rows = journal.all<{ id: number; bytes: number; data: Buffer }>(
    'SELECT id, bytes, data FROM signatures WHERE branch = ? AND lastLsn >= ? AND firstLsn <= ?',
    ...[branch, lsns[0], lsns.at(-1)],
  );
  for (const row of rows) {
    const page = JSON.parse(unpackBlock(row.data, row.bytes).toString()) as Page;
    const rest = page.map(([text, runs]) => [text, without(runs, gone)] as const).filter(([, runs]) => runs.length > 0);
    const bytes = Buffer.from(JSON.stringify(rest));
    journal.run(
      'UPDATE signatures SET bytes = ?, data = ? WHERE id = ?',
      bytes.length,
      packBlock(bytes, 'zstd'),
      row.id,
    );
  }
}

interface OpenPage {
  branch: number;
  firstLsn: number;
  lastLsn: number;
  byLsn: Map<number, Signature>;
}

/** Where each page of a project ends that can still be read. */
export const signaturePagesOf = (journal: Journal, project: number): Position[] =>
  journal.all<Position>(
    `SELECT branch, lastLsn AS lsn FROM branches b CROSS JOIN signatures ON branch = b.id
     WHERE project = ? AND deleted = 0 AND lastLsn > floor`,
    project,
  );

export function signaturePageAt(journal: Journal, branch: number, lsn: number): OpenPage | undefined {
  const row = journal.get<Omit<OpenPage, 'byLsn'> & { bytes: number; data: Buffer }>(
    `SELECT * FROM signatures WHERE firstLsn <= @lsn AND id = (
       SELECT id FROM signatures WHERE branch = @branch AND lastLsn >= @lsn ORDER BY lastLsn LIMIT 1)`,
    { branch, lsn },
  );
  if (!row) return undefined;
  const byLsn = new Map<number, Signature>();
  try {
    for (const [text, runs] of JSON.parse(unpackBlock(row.data, row.bytes).toString()) as Page) {
      const signature = decodeSignature(text);
      for (const [first, last] of eachRun(runs))
        for (let each = first; each <= last; each++) byLsn.set(each, signature);
    }
  } catch (cause) {
    const where = `${branchById(journal, branch).alias}, LSNs ${row.firstLsn} to ${row.lastLsn}`;
    throw new TildeError('CORRUPT', `A page of merged authors is damaged (${where}).`, 'Restore a backup.', { cause });
  }
  return { branch, firstLsn: row.firstLsn, lastLsn: row.lastLsn, byLsn };
}

/** For one read of one collection. Neighbours with one author get the same object. */
export class Signatures {
  readonly #journal: Journal;
  readonly #authors: Authors;
  readonly #collection: number | null;
  readonly #isInGap: ReturnType<typeof gapFinder>;
  readonly #recent = new LRUCache<number, Signature>({ max: 64 });
  #page: OpenPage | undefined;

  constructor(history: History, collection: number | null) {
    this.#journal = history.journal;
    this.#authors = new Authors(history);
    this.#collection = collection;
    this.#isInGap = gapFinder(history.journal);
  }

  /** Undefined inside a gap. */
  of(branch: number, lsn: number): Signature | undefined {
    if (this.#isInGap(branch, lsn, this.#collection)) return undefined;
    const { user, app, command, merge, commands } = this.#authors.of(branch, lsn);
    const stored = merge !== null && commands.length > 1 && this.#stored(branch, lsn);
    if (stored) return stored;
    const known = this.#recent.get(command ?? 0);
    if (known && known.by.user === user && known.by.app === app && known.by.merge === merge) return known;
    const part = command === null ? undefined : commands[0];
    const signature = { by: { user, app, command, name: part?.origin.name ?? null, merge, sent: part?.time ?? null } };
    this.#recent.set(command ?? 0, signature);
    return signature;
  }

  #stored(branch: number, lsn: number): Signature | undefined {
    const page = this.#page;
    if (page?.branch !== branch || lsn < page.firstLsn || lsn > page.lastLsn)
      this.#page = signaturePageAt(this.#journal, branch, lsn);
    return this.#page?.byLsn.get(lsn);
  }
}

/** Whether anything is known of who wrote in a span; with a collection, of who may have written to that. */
export function hasAuthors(history: History, span: Span, collection?: number): boolean {
  const { journal } = history;
  if (span.upTo <= span.after) return false;
  const isAmong = (collections?: string[]) =>
    pagesNewestFirst(journal, span, { collections }).some((page) =>
      readPage(history, page).some(
        ({ id, origin, runs, maybe }) =>
          (id > 0 || (origin.user ?? origin.app) !== null) &&
          [runs, maybe].some((lsns) => meets(lsns, span.after + 1, span.upTo)),
      ),
    );
  if (collection === undefined) return isAmong();
  if (pagesNewestFirst(journal, span).next().done) return false;
  return collectionsIn(journal, span, collection).some(({ name }) => isAmong([shownName(name)]));
}
