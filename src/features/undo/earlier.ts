// What earlier undos have done to the same writes. With `--numbers add` an undo subtracts, and must not do so twice.
import { TildeError } from '../../base/errors.ts';
import { pagesNewestFirst, readPage } from '../../history/authors/command-pages.ts';
import { type Runs, unionOf } from '../../history/authors/lsn-runs.ts';
import type { History } from '../../history/history.ts';
import type { Journal } from '../../history/journal/journal.ts';
import { descendsFrom, lineage, type Position, type Span } from '../../history/lineage.ts';
import { inverseOf, type OperationRecord, type Taken, undosOn } from '../../history/records/operations.ts';

const FILTERS = ['command', 'user', 'app', 'actor'] as const;

/** One that does not say what it took back, such as a revert, may have taken anything. */
function mayShare({ takes }: OperationRecord, wanted: Taken): boolean {
  if (takes === null) return true;
  const taken = JSON.parse(takes) as Taken;
  const isApart = (name: (typeof FILTERS)[number]) =>
    taken[name] !== undefined && wanted[name] !== undefined && taken[name] !== wanted[name];
  return taken.after < wanted.upTo && wanted.after < taken.upTo && !FILTERS.some(isApart);
}

function undosAlong(journal: Journal, head: Position): OperationRecord[] {
  const branches = [...lineage(journal, head)].map(({ branch }) => branch);
  return undosOn(journal, branches);
}

/** The undos that may have taken back some of the same writes. It refuses where one left a part that is not on record. */
function sharing(journal: Journal, head: Position, wanted: Taken): OperationRecord[] {
  const found = undosAlong(journal, head).filter((record) => mayShare(record, wanted));
  const unknown = found.find(({ takes, leftPart }) => takes !== null && leftPart);
  if (!unknown) return found;
  throw new TildeError(
    'CONFLICT',
    `Operation ${unknown.id} took back an unknown part of these writes, whose numbers would be subtracted again.`,
    'Use `tilde undo --by-field` without --numbers add. It skips the numbers that have changed since, and lists them.',
  );
}

const writtenBy = (record: OperationRecord): (Span & { isOnline: boolean })[] =>
  inverseOf(record).flatMap((step) =>
    step.kind === 'change'
      ? { branch: step.branch, after: step.startLsn, upTo: step.endLsn, isOnline: step.closedFrom !== undefined }
      : [],
  );

/** Others' entries lie among those of an online change. */
function* ownSpans(history: History, operation: number, span: Span): Generator<Span> {
  for (const page of pagesNewestFirst(history.journal, span, { app: 'tilde' })) {
    for (const { origin, from, to } of readPage(history, page))
      if (origin.operation === operation) yield { branch: span.branch, after: from - 1, upTo: to };
  }
}

/** Where earlier undos wrote that may have taken back some of these writes. */
export function earlierUndos(history: History, head: Position, wanted: Taken): Span[] {
  return sharing(history.journal, head, wanted).flatMap((record) =>
    writtenBy(record).flatMap(({ isOnline, ...span }) => {
      if (span.upTo <= wanted.after) return [];
      return isOnline ? [...ownSpans(history, record.id, span)] : span;
    }),
  );
}

function isWithin({ takes }: OperationRecord, wanted: Taken): boolean {
  const taken = JSON.parse(takes ?? 'null') as Taken | null;
  if (!taken || taken.after < wanted.after || taken.upTo > wanted.upTo) return false;
  return FILTERS.every((name) => wanted[name] === undefined || wanted[name] === taken[name]);
}

/** The entries of undos that took back none but these writes and no longer stand, and those that brought the writes back. */
export function cancelledUndos(history: History, head: Position, wanted: Taken): Runs {
  const records = undosAlong(history.journal, head);
  const cancelled = new Set(records.filter((record) => record.undoneBy !== null && isWithin(record, wanted)));
  const reversals = Map.groupBy(
    records,
    ({ name, input }) => name === 'op.undo' && (JSON.parse(input) as { id: number }).id,
  );
  for (const { id } of cancelled) for (const reversal of reversals.get(id) ?? []) cancelled.add(reversal);
  const spans = [...cancelled].flatMap((record) =>
    writtenBy(record).flatMap((span) => [...ownSpans(history, record.id, span)]),
  );
  return unionOf(spans.map(({ after, upTo }) => [after + 1, upTo]));
}

/** `op undo` skips nothing, so it can subtract only if none of it has been. `paused` is the one that it goes on from. */
export function checkNoneTaken(journal: Journal, head: Position, wanted: Taken, paused: number | undefined): void {
  const earlier = sharing(journal, head, wanted).find((record) => {
    const step = inverseOf(record).at(-1);
    if (record.takes === null || record.id === paused || record.undoneBy !== null) return false;
    return step?.kind === 'change' && descendsFrom(journal, head, { branch: step.branch, lsn: step.endLsn });
  });
  if (!earlier) return;
  throw new TildeError(
    'CONFLICT',
    `Operation ${earlier.id} has taken back some of the same writes, whose numbers would be subtracted again.`,
    `First run: tilde op undo ${earlier.id}`,
  );
}
