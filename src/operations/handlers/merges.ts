import { z } from 'zod';
import { batchesOf, firstItems, mapBatches } from '../../base/async/batches.ts';
import { mapInTurns } from '../../base/async/breathe.ts';
import { displayDocument, displayId } from '../../base/bson/display.ts';
import { branchOf, caughtUp, parentOf, projectOf } from '../../features/branches/locate.ts';
import { atOf, besideBranch } from '../../features/branches/short-references.ts';
import { applyPlan } from '../../features/merge/apply/apply.ts';
import { showValue } from '../../features/merge/diff/overview.ts';
import { discardPlan } from '../../features/merge/plans/discard.ts';
import { outcomeOf } from '../../features/merge/plans/outcome.ts';
import { askedOf } from '../../features/merge/plans/part-names.ts';
import {
  bothOf,
  type Conflict,
  isViolation,
  type NumberedConflict,
  readConflicts,
  readSlots,
  unwrap,
} from '../../features/merge/plans/plan.ts';
import { resolvePlan } from '../../features/merge/plans/resolve.ts';
import { changesOf, statusOf } from '../../features/merge/plans/status.ts';
import { overviewOfPlan } from '../../features/merge/plans/tally.ts';
import { keepChoices } from '../../features/merge/preview/kept-choices.ts';
import { previewMerge } from '../../features/merge/preview/preview.ts';
import { warningsOf } from '../../features/merge/preview/warnings.ts';
import { briefBarrier } from '../../features/monitoring/status.ts';
import type { Tilde } from '../../features/tilde.ts';
import { openTarget } from '../../features/write-back/target.ts';
import type { Branch } from '../../history/branches.ts';
import { outputsOf } from '../../history/records/outputs.ts';
import { type Plan, planById, plansBefore, resolutionOf, rulesOf } from '../../history/records/plans.ts';
import { takesWriteBack } from '../../history/sources.ts';
import { DEFAULT_PAGE_ITEMS } from '../table/fields.ts';
import type { reviewOperations } from '../table/review.ts';
import { pageOfChanges } from './change-pages.ts';
import { decodeCursor, encodeCursor, type Handlers, instant, pageOf } from './handler.ts';

function describePlan({ history }: Pick<Tilde, 'history'>, plan: Plan) {
  const { unresolved, expiresAtMs, ...status } = statusOf(history, plan);
  return {
    plan: plan.id,
    source: plan.sourceAlias,
    target: plan.targetAlias,
    ...status,
    writeBack: takesWriteBack(history.journal, plan.target),
    sourceLsn: plan.sourceLsn,
    ...rulesOf(plan),
    part: askedOf(plan),
    conflicts: plan.conflicts,
    unresolved,
    summary: overviewOfPlan(plan).summary,
    appliedBy: plan.appliedBy,
    createdAt: instant(plan.createdAt),
    expiresAt: instant(expiresAtMs),
  };
}

function describeConflict({ journal }: Pick<Tilde, 'journal'>, plan: Plan, conflict: NumberedConflict) {
  const { number, kind, name, id, message, shown } = conflict;
  const resolution = resolutionOf(journal, plan.id, number);
  const [base, ours, theirs, value] = [conflict.base, conflict.ours, conflict.theirs, resolution?.value].map((side) =>
    showValue(unwrap(side)),
  );
  return {
    conflict: number,
    kind,
    collection: name,
    id: id && displayId(id),
    path: JSON.parse(conflict.path) as string[],
    ...(shown ? (JSON.parse(shown) as object) : { base, ours, theirs }),
    message,
    rival: conflict.rival && displayId(conflict.rival),
    ...(conflict.replaced && { replaced: true as const }),
    combinable: bothOf(conflict) !== undefined,
    resolution: resolution?.choice ?? null,
    value,
  };
}

/** With what a conflict on a whole document has to do with those on its fields. */
async function describeConflicts(tilde: Pick<Tilde, 'journal' | 'history'>, plan: Plan, items: NumberedConflict[]) {
  if (items.length === 0) return [];
  const outcome = await outcomeOf(tilde.history, plan, await readSlots(tilde.history, plan));
  const merged = await outcome.byFields(items.filter(isViolation));
  return await mapInTurns(items, (conflict) => {
    const { collection, id, ordinal = 0 } = conflict;
    const whole = merged.get(ordinal);
    const related = isViolation(conflict)
      ? { merged: whole && displayDocument(whole) }
      : { overruledBy: id && outcome.violationOn(collection, id) };
    return { ...describeConflict(tilde, plan, conflict), ...related };
  });
}

async function showPlan(
  tilde: Pick<Tilde, 'journal' | 'history'>,
  plan: Plan,
  after: number,
  limit: number,
  unresolved = false,
) {
  // A plan can be shown after its outputs have aged out, though not its conflicts.
  const isKept = plan.state !== 'discarded' && outputsOf(tilde.journal, plan.id).some(({ agedOut }) => !agedOut);
  const all = plan.conflicts > 0 && isKept ? readConflicts(tilde.history, plan, after) : batchesOf<never>();
  const wanted = mapBatches(all, (conflict) =>
    unresolved && resolutionOf(tilde.journal, plan.id, conflict.number) ? [] : conflict,
  );
  const bytesOf = ({ base, ours, theirs }: Conflict) =>
    (base?.length ?? 0) + (ours?.length ?? 0) + (theirs?.length ?? 0);
  const { items, more } = await firstItems(wanted, limit, bytesOf);
  return {
    ...describePlan(tilde, plan),
    collections: overviewOfPlan(plan).collections,
    warnings: await warningsOf(tilde.history, plan),
    items: await describeConflicts(tilde, plan, items),
    next: more ? encodeCursor(items.at(-1)?.number) : null,
  };
}

export const mergeHandlers: Handlers<Exclude<keyof typeof reviewOperations, 'diff'>> = {
  async 'merge.preview'(tilde, { alias, into, numbers, arrays, ...part }, run) {
    const source = branchOf(tilde, alias);
    const target =
      into === undefined
        ? parentOf(tilde, source, 'Name the branch to merge it into, with --into.')
        : branchOf(tilde, besideBranch(tilde, source, into));
    const [from, to] = [part.from, part.to].map((end) => (end === undefined ? end : atOf(tilde.history, source, end)));
    const heads = await caughtUp(tilde, source, target);
    const { plan, kept } = await keepChoices(
      tilde,
      await previewMerge(tilde, run.operation, ...heads, run, { numbers, arrays }, { ...part, from, to }),
    );
    const { next: _next, ...shown } = await showPlan(tilde, plan, 0, DEFAULT_PAGE_ITEMS);
    return { ...shown, kept };
  },

  async 'merge.show'(tilde, { plan, unresolved, limit, cursor }) {
    const after = decodeCursor(cursor, z.int().min(0));
    // It tells whether the branches have been written since.
    if (after === undefined) await briefBarrier(tilde);
    return await showPlan(tilde, planById(tilde.journal, plan), after ?? 0, limit, unresolved);
  },

  async 'merge.changes'({ journal, history }, { plan: id, cursor, ...wanted }) {
    const plan = planById(journal, id);
    // A plan and the change that applied it number their documents differently.
    const applied = plan.appliedBy !== null;
    const skip = decodeCursor(cursor, z.tuple([z.literal(applied), z.int().min(0)]))?.[1] ?? 0;
    const { changes, after } = await pageOfChanges(await changesOf(history, plan, skip), wanted);
    return { changes, next: after === undefined ? null : encodeCursor([applied, after]) };
  },

  'merge.resolve': async (tilde, input) => describePlan(tilde, await resolvePlan(tilde, input.plan, input)),

  async 'merge.apply'(tilde, { plan: id, writeBack, ...options }, run) {
    const { operation } = run;
    const open = (branch: Branch) => openTarget(tilde, branch, { writeBack, command: `tilde merge apply ${id}` }, run);
    const { plan, head } = await applyPlan(tilde, id, { operation, ...options, writeBack: !!writeBack, open }, run);
    return { ...describePlan(tilde, plan), head, operation };
  },

  'merge.discard': async (tilde, { plan }) => describePlan(tilde, await discardPlan(tilde, plan)),

  'merge.list'(tilde, { project, limit, cursor }) {
    const { journal } = tilde;
    const { id: projectId } = projectOf(tilde, project);
    const before = decodeCursor(cursor, z.int()) ?? Number.MAX_SAFE_INTEGER;
    const { rows, next } = pageOf(plansBefore(journal, projectId, before, limit + 1), limit, ({ id }) => id);
    return { plans: rows.map((plan) => describePlan(tilde, plan)), next };
  },
};
