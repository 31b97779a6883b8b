// What an undo by author has to do besides choosing its entries.
import { breathe } from '../../base/async/breathe.ts';
import { shownName } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import type { ClosingEntry } from '../../changes/record.ts';
import { activeMerges } from '../../history/ancestry/ancestry.ts';
import { selectByAuthor } from '../../history/authors/authors.ts';
import { type AuthorFilter, commandParts } from '../../history/authors/commands.ts';
import type { DocumentEntry } from '../../history/block.ts';
import { blockIds, inSpan, readBlock } from '../../history/blocks.ts';
import type { History } from '../../history/history.ts';
import type { Position, Span } from '../../history/lineage.ts';
import { readLog } from '../../history/log/log.ts';
import { catalogEntries } from '../../history/meta-entries.ts';
import { changeSpans } from '../../history/records/operations.ts';
import { reverseMerges } from '../merge/plans/reverse.ts';
import type { Life } from './collections.ts';
import { rangeOf } from './range.ts';
import { isSelected, type Selection } from './selection.ts';
import { type Skipped, skippedDocument } from './skipped.ts';

/** Narrows bounds to the authors' entries. They begin with a whole transaction, so that a real state lies below them. */
export async function byAuthor(
  history: History,
  head: Position,
  who: AuthorFilter,
  given: { from: number; to: number } | undefined,
) {
  // Entries that GC has taken must not be left out in silence.
  const parts = given || who.command === undefined ? [] : commandParts(history, head, who.command);
  rangeOf(history, head, given?.from ?? Math.min(...parts.map(({ from }) => from)), head.lsn);
  const authors = await selectByAuthor(history, head, who, given);
  const [first] = (await readLog(history, head, { before: authors.from + 1 }, 1)).entries;
  return { authors, from: (first?.lsn === authors.from && first.txn) || authors.from, to: authors.to };
}

/** The entries in some collections that may be the authors', and may be another's. They stay. */
export async function* unsureIn(history: History, selection: Selection, lives: Life[]): AsyncGenerator<Skipped[]> {
  const { range, actor, authors } = selection;
  if (!authors) return;
  const names = new Map(lives.map(({ id, last }) => [id, shownName(last.name)]));
  for (const span of range.inside.toReversed()) {
    const isUnsure = (entry: { lsn: number; actor: string }) =>
      inSpan(span, entry.lsn) && (actor ?? entry.actor) === entry.actor && authors.unsure(span.branch, entry.lsn);
    yield catalogEntries(history.journal, span)
      .filter(isUnsure)
      .flatMap(({ collection: id, op, lsn }) => {
        const collection = names.get(id ?? 0);
        return collection ? { collection, reason: `The ${op} at LSN ${lsn} may be another's.` } : [];
      });
    for (const [id, name] of names) {
      for (const block of blockIds(history.journal, span, id)) {
        yield readBlock(history, block)
          .entries.filter(isUnsure)
          .map(({ image, lsn }) => skippedDocument(name, image, `Its write at LSN ${lsn} may be another's.`));
        await breathe();
      }
    }
  }
}

/** The authors have written, but perhaps not what the other filters leave. */
export async function checkNotEmpty(history: History, selection: Selection, lives: Life[]): Promise<void> {
  const { range, actor, collection, authors } = selection;
  if (!authors || (actor === undefined && collection === undefined)) return;
  for (const life of lives) {
    if (life.dropped?.selected || life.steps.some(({ selected }) => selected)) return;
    for (const span of range.inside) {
      const counts = (entry: DocumentEntry) => inSpan(span, entry.lsn) && isSelected(selection, span.branch, entry);
      for (const block of blockIds(history.journal, span, life.id)) {
        if (readBlock(history, block).entries.some(counts)) return;
        await breathe();
      }
    }
  }
  for await (const batch of unsureIn(history, selection, lives)) if (batch.length > 0) return;
  const filters = [collection && ` in ${quote(collection)}`, actor && ` with the actor ${quote(actor)}`];
  throw new TildeError(
    'NOT_FOUND',
    `That author has no entry${filters.join('')}.`,
    'Leave out --collection and --actor.',
  );
}

/** Whether a merge brought something to these collections, and nothing but selected entries. */
async function isAllSelected(history: History, selection: Selection, span: Span, lives: Life[]): Promise<boolean> {
  const { journal } = history;
  const selected = (entry: { lsn: number; actor: string }) => isSelected(selection, span.branch, entry);
  // Others' writes lie between the transactions of an online merge.
  const isMerged = ({ lsn, txn }: { lsn: number; txn: number }) => inSpan(span, lsn) && txn !== 0;
  const definitions = catalogEntries(journal, span).filter(({ collection }) =>
    lives.some(({ id }) => id === collection),
  );
  if (!definitions.every(selected)) return false;
  let any = definitions.length > 0;
  for (const block of lives.flatMap(({ id }) => blockIds(journal, span, id))) {
    const entries = readBlock(history, block).entries.filter(isMerged);
    if (!entries.every(selected)) return false;
    any ||= entries.length > 0;
    await breathe();
  }
  return any;
}

/** Cancels the merges that brought nothing but the authors' entries. Any other stands, since a part of it stays. */
export async function mergesByAuthor(
  history: History,
  head: Position,
  selection: Selection,
  lives: Life[],
): Promise<ClosingEntry[]> {
  const { journal } = history;
  const { range, collection } = selection;
  const merges = activeMerges(journal, head).filter(({ lsn }) => lsn > range.before.lsn);
  const spans = merges.length > 0 ? changeSpans(journal, ['merge.apply'], range.before.lsn) : [];
  const theirs = new Set<number>();
  for (const { branch, lsn } of merges) {
    const span = spans.find((each) => each.branch === branch && inSpan(each, lsn));
    if (span && (await isAllSelected(history, selection, span, lives))) theirs.add(lsn);
  }
  return theirs.size > 0 ? reverseMerges(journal, head, range.before, head, theirs, collection) : [];
}
