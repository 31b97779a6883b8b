// What ties a plan to its target's history: the base that it was made on, and the entry that records it.
import { TildeError } from '../../../base/errors.ts';
import type { ClosingEntry } from '../../../changes/record.ts';
import { stale } from '../../../changes/stale.ts';
import { parsePart } from '../../../history/ancestry/parts.ts';
import { checkNotWrittenBack } from '../../../history/ancestry/restored-sources.ts';
import type { Past } from '../../../history/ancestry/shared-past.ts';
import type { History } from '../../../history/history.ts';
import type { Journal } from '../../../history/journal/journal.ts';
import { descendsFrom, type Position } from '../../../history/lineage.ts';
import { basesOf, type Plan, partlyApplied, rulesOf } from '../../../history/records/plans.ts';
import type { Base } from '../bases/base.ts';
import { openBase, pastBetween } from '../bases/open-base.ts';
import { withPartNamed } from './part-names.ts';

/** As a plan stores it: the merge bases, and then the partial merges. */
export const storedBases = ({ positions, pieces }: Past): string =>
  JSON.stringify([...positions, ...pieces.map(({ entry }) => ({ entry }))]);

/** A part that stands without a merge's record looks like the target's own increments, which would be added again. */
function checkNothingAddedTwice(journal: Journal, plan: Plan, head: Position, { positions }: Past): void {
  if (rulesOf(plan).numbers !== 'add') return;
  checkNotWrittenBack(journal, plan.target, { branch: plan.source, lsn: plan.sourceLsn }, positions);
  checkNotWrittenBack(journal, plan.source, head, positions);
  const sides = [plan.source, plan.target];
  for (const { id, source, sourceLsn, target, targetAlias } of partlyApplied(journal, plan)) {
    if (!sides.includes(source) || !sides.includes(target)) continue;
    if (positions.some((base) => descendsFrom(journal, base, { branch: source, lsn: sourceLsn }))) continue;
    throw new TildeError(
      'CONFLICT',
      `A part of plan ${id} stands in ${targetAlias}, and --numbers add would add that part again.`,
      'Preview this merge without --numbers add. The numbers that both sides hold then show as conflicts.',
    );
  }
}

/** Whether the target's head no longer descends from the one that was previewed. */
export const isResetSince = (journal: Journal, { target: branch, targetLsn: lsn }: Plan, head: Position): boolean =>
  lsn !== null && !descendsFrom(journal, head, { branch, lsn });

/** After a reset, an undo or another merge, the plan no longer holds all that the target lacks, and is stale. */
export function checkedPast(history: History, plan: Plan, head: Position): Past {
  const source = { branch: plan.source, lsn: plan.sourceLsn };
  const past = pastBetween(history, head, source, parsePart(plan.part)?.pick?.from);
  if (storedBases(past) === plan.bases) return past;
  const why = isResetSince(history.journal, plan, head)
    ? 'The target has been reset.'
    : 'Another merge into the target has been applied or undone.';
  throw stale(`The merge base of ${plan.sourceAlias} and ${plan.targetAlias}`, why);
}

export function openPlanBase(history: History, plan: Plan, head: Position): Base {
  const past = checkedPast(history, plan, head);
  checkNothingAddedTwice(history.journal, plan, head, past);
  return openBase(history, past, plan.target);
}

/** The entries that end the change which applies a plan. */
export function closingOf({ id, source, sourceLsn, sourceAlias, bases, part }: Plan): ClosingEntry[] {
  if (sourceLsn === 0 || basesOf({ bases }).some(({ lsn }) => lsn === sourceLsn)) return [];
  const detail = withPartNamed(`${sourceAlias}:${sourceLsn}, by plan ${id}`, parsePart(part));
  return [{ op: 'merge', source, target: sourceLsn, detail, part }];
}
