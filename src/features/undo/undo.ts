// `undo`: takes a range of a branch's writes back.

import type { OperationTask } from '../../base/async/task.ts';
import { TildeError } from '../../base/errors.ts';
import type { MergeRules } from '../../base/merge/rules.ts';
import { quote } from '../../base/quote.ts';
import { type CollectionChange, eitherSide, storeChangeSet } from '../../changes/change-set.ts';
import type { Collision } from '../../changes/remerge.ts';
import { bringLive } from '../../copies/checkout.ts';
import type { Parts } from '../../copies/parts.ts';
import { Scratch } from '../../copies/scratch.ts';
import { type AuthorSelection, namesAuthor } from '../../history/authors/authors.ts';
import { type AuthorFilter } from '../../history/authors/commands.ts';
import { type Branch, reload } from '../../history/branches.ts';
import { State } from '../../history/documents/state.ts';
import type { History } from '../../history/history.ts';
import { identitiesNamed } from '../../history/log/log.ts';
import { headOf } from '../../history/positions.ts';
import { isKnownActor } from '../../history/records/actors.ts';
import { noteTaken, type Taken } from '../../history/records/operations.ts';
import { caughtUp } from '../branches/locate.ts';
import { surveyOf } from '../merge/diff/examples.ts';
import { type Counts, count, overviewFrom } from '../merge/diff/overview.ts';
import { reverseMerges } from '../merge/plans/reverse.ts';
import { byAuthor, checkNotEmpty, mergesByAuthor, unsureIn } from './authors.ts';
import { boundsOf } from './bounds.ts';
import { withoutClashes } from './clashes.ts';
import { livesOf } from './collections.ts';
import { compensate, type Undo } from './compensate.ts';
import { cancelledUndos, earlierUndos } from './earlier.ts';
import { rangeOf } from './range.ts';
import { type Apply, type RepairOptions, repairing } from './repair.ts';
import type { Selection } from './selection.ts';
import { Report, skippedDocument } from './skipped.ts';

interface UndoRequest extends RepairOptions, AuthorFilter, MergeRules {
  from?: string | number | undefined;
  to?: string | number | undefined;
  actor?: string | undefined;
  collection?: string | undefined;
  byField?: boolean | undefined;
  /** How many reasons for skipping to return. The output `skipped` holds them all. */
  reasonsShown: number;
}

function checkFilters({ journal }: Pick<Parts, 'journal'>, branch: Branch, { actor, collection }: UndoRequest): void {
  if (collection !== undefined && identitiesNamed(journal, headOf(branch), collection).length === 0) {
    throw new TildeError(
      'NOT_FOUND',
      `${branch.alias} has never had a collection ${quote(collection)}.`,
      'Check the name.',
    );
  }
  if (actor !== undefined && !isKnownActor(journal, branch.project, actor)) {
    throw new TildeError(
      'NOT_FOUND',
      `No actor ${quote(actor)} has written in this project.`,
      `\`tilde log ${branch.alias}\` shows each entry's actor.`,
    );
  }
}

interface Bounds {
  from: number;
  to: number;
  authors?: AuthorSelection;
}

async function boundsFor(history: History, branch: Branch, input: UndoRequest): Promise<Bounds> {
  const { from, to, command } = input;
  if (from === undefined && (command === undefined || to !== undefined)) {
    const hint =
      'Give an LSN, a pin or a time, such as --from 1h. Or name one command of `tilde commands` with --command.';
    throw new TildeError('INVALID_ARGUMENT', 'An undo of a range needs --from.', hint);
  }
  const given = from === undefined ? undefined : await boundsOf(history, branch, { from, to });
  return given && !namesAuthor(input) ? given : await byAuthor(history, headOf(branch), input, given);
}

function takenBy({ position }: State, { from, to }: Bounds, { command, user, app, actor }: UndoRequest): Taken {
  return { branch: position.branch, after: from - 1, upTo: to, command, user, app, actor };
}

function selectionOf(head: State, { from, to, authors }: Bounds, input: UndoRequest): Selection {
  const { history } = head;
  const { actor, collection, numbers, arrays } = input;
  const range = rangeOf(history, head.position, from, to);
  const wanted = takenBy(head, { from, to }, input);
  const undos = numbers ? earlierUndos(history, head.position, wanted) : [];
  const byField = input.byField || numbers || arrays ? { numbers, arrays, undos } : undefined;
  return { range, actor, collection, authors, byField, cancelled: cancelledUndos(history, head.position, wanted) };
}

async function attempt(
  parts: Parts,
  branch: Branch,
  bounds: Bounds,
  input: UndoRequest,
  run: OperationTask,
  apply: Apply,
) {
  const { journal, history } = parts;
  const { actor, collection, numbers, arrays, dryRun } = input;
  const owner = { operation: run.operation, project: branch.project };
  using head = new State(history, headOf(branch));
  const selection = selectionOf(head, bounds, input);
  const { range, authors, byField } = selection;
  using before = new State(history, range.before);
  for (const state of [before, head]) state.checkKnown(null);

  const lives = authors ? livesOf(before, selection) : [];
  await checkNotEmpty(history, selection, lives);

  await using report = new Report(history, input.reasonsShown);
  const database = async () => (await bringLive(parts, branch, run)).database;
  using scratch = new Scratch(parts, branch.project);
  const undo: Undo = { scratch, before, head, selection, skip: (batch) => report.add(batch), database, task: run };
  const set = await withoutClashes(parts, undo, owner, await storeChangeSet(history, owner, compensate(undo), run));
  for await (const batch of unsureIn(history, selection, lives)) await report.add(batch, 'unsure');
  const { counts, examples } = await surveyOf(set, dryRun);
  await report.store(owner);

  if (!dryRun) {
    const closing = authors
      ? await mergesByAuthor(history, head.position, selection, lives)
      : reverseMerges(journal, head.position, range.before, range.end, actor, collection);
    const skip = (collisions: Collision[]) =>
      report.add(
        collisions.map((collision) => {
          const { name } = eitherSide(set.collections[collision.collection] as CollectionChange);
          if (!collision.partly) count(counts[collision.collection] as Counts, collision, -1);
          const reason = `${collision.partly ? 'Some of its fields were' : 'It was'} written again while the undo ran.`;
          return skippedDocument(name, eitherSide(collision), reason);
        }),
      );
    const remerge = { numbers, arrays, written: byField ? ('keep fields' as const) : ('leave' as const) };
    noteTaken(journal, run.operation, takenBy(head, bounds, input));
    await apply(set, { closing, restores: range.before.lsn, remerge, skip });
    await report.store(owner);
  }
  const { summary, collections } = overviewFrom(set.collections, counts);
  return { reverted: summary.added + summary.modified + summary.removed, ...report.result, collections, examples };
}

export async function undoRange(parts: Parts, named: Branch, input: UndoRequest, run: OperationTask) {
  using _lock = await parts.locks.branch.acquire(named.id);
  const [branch] = await caughtUp(parts, named);
  checkFilters(parts, branch, input);
  const bounds = await boundsFor(parts.history, branch, input);
  const result = await repairing(parts, branch, input, run, (now, apply) =>
    attempt(parts, now, bounds, input, run, apply),
  );
  return { from: bounds.from, to: bounds.to, head: reload(parts.journal, branch).head, ...result };
}
