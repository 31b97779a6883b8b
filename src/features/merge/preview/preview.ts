import type { Task } from '../../../base/async/task.ts';
import { TildeError } from '../../../base/errors.ts';
import type { MergeRules } from '../../../base/merge/rules.ts';
import { checkout } from '../../../copies/checkout.ts';
import { Scratch } from '../../../copies/scratch.ts';
import { positionsIn } from '../../../history/ancestry/shared-past.ts';
import type { Branch } from '../../../history/branches.ts';
import { State } from '../../../history/documents/state.ts';
import { headOf } from '../../../history/positions.ts';
import { assertReadable } from '../../../history/recipe.ts';
import { begunPlan, insertPlan, type Plan } from '../../../history/records/plans.ts';
import type { Tilde } from '../../tilde.ts';
import { workOnly } from '../bases/expiries.ts';
import { openBase, pastBetween } from '../bases/open-base.ts';
import { outcomeOf } from '../plans/outcome.ts';
import { checkNotBegun } from '../plans/plan.ts';
import { storedBases } from '../plans/record.ts';
import { tallyFrom, tallyOf } from '../plans/tally.ts';
import { addViolations, findViolations, type Trial } from '../plans/violations.ts';
import { refusedDefinitions } from '../trials/combinations.ts';
import { compareSides } from './compare-sides.ts';
import { type PartRequest, PartSelection, rangeOn } from './part.ts';
import type { DefinitionJudge } from './slots.ts';
import { storeWarnings } from './warnings.ts';

/** Stores the plan for merging one head, or a part of what leads to it, into another, as the outputs of operation `id`. */
export async function previewMerge(
  tilde: Tilde,
  id: number,
  source: Branch,
  target: Branch,
  task: Task,
  rules: MergeRules,
  request: PartRequest,
): Promise<Plan> {
  const { journal, history, upstream } = tilde;
  if (source.id === target.id || source.project !== target.project) {
    const message = `${source.alias} cannot be merged into ${target.alias}.`;
    throw new TildeError('INVALID_ARGUMENT', message, 'Name another branch of the same project with --into.');
  }
  // Its part would count as the target's own work, and a number would be added twice.
  checkNotBegun(journal, begunPlan(journal, { project: target.project, sourceAlias: source.alias, target: target.id }));
  using ours = new State(history, headOf(target));
  const { from, to, asked } = rangeOn(history, source, request);
  using theirs = new State(history, to);
  const past = pastBetween(history, ours.position, theirs.position, from);
  using base = workOnly(openBase(history, past, target.id), upstream);
  for (const state of [ours, theirs]) state.checkKnown(null);
  base.checkKnown();

  const plan = { id, project: target.project, targetAlias: target.alias, rules: JSON.stringify(rules) };
  const judge: DefinitionJudge = (changes) => refusedDefinitions(tilde, plan.project, ours.catalog, changes);
  using scratch = new Scratch(tilde, plan.project);
  const named = { plan: id, source: source.alias, target: target.alias };
  const selection = new PartSelection({ ...request, ...named, from, rules }, { base, ours, theirs });
  const sides = { base, ours, theirs, upstream, scratch, selection };
  const { slots, conflicts, counts } = await compareSides(history, plan, sides, judge, task);
  await storeWarnings(plan, sides, slots, counts, task);
  const outcome = await outcomeOf(history, plan, slots);
  const trial: Trial = {
    plan,
    slots,
    outcome,
    collections: outcome.collections,
    head: ours,
    base,
    task,
    database: async () => (await checkout(tilde, target, task)).database,
  };
  const violations = await findViolations(tilde, trial);
  await addViolations(tilde, trial, violations);
  const tally =
    conflicts + violations.length > 0
      ? await tallyOf(await outcomeOf(history, plan, slots))
      : tallyFrom(outcome, counts);
  for (const position of [theirs.position, ...positionsIn(past)]) assertReadable(journal, position);
  const part = selection.part(slots);
  return insertPlan(journal, {
    ...plan,
    source: theirs.position.branch,
    sourceLsn: theirs.position.lsn,
    sourceAlias: source.alias,
    actor: source.actor,
    target: target.id,
    targetLsn: target.head,
    bases: storedBases(past),
    asked: asked && JSON.stringify(asked),
    part: part ? JSON.stringify(part) : null,
    conflicts: conflicts + violations.length,
    overview: JSON.stringify(tally),
    createdAt: history.now(),
  });
}
