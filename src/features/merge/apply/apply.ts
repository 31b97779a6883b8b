import { batchesOf } from '../../../base/async/batches.ts';
import type { Task } from '../../../base/async/task.ts';
import { hasCode, TildeError } from '../../../base/errors.ts';
import { type ChangeSet, loadChangeSet, storeChangeSet } from '../../../changes/change-set.ts';
import { PartlyApplied } from '../../../changes/online.ts';
import { toContinue } from '../../../changes/online-paused.ts';
import { flagsFor } from '../../../changes/online-run.ts';
import { CollisionError, keepCurrent } from '../../../changes/remerge.ts';
import type { ChangeTarget } from '../../../changes/target.ts';
import { type Branch, reload } from '../../../history/branches.ts';
import { State } from '../../../history/documents/state.ts';
import { headOf } from '../../../history/positions.ts';
import { pausedChange } from '../../../history/records/online-changes.ts';
import { renewLease } from '../../../history/records/outputs.ts';
import { begunPlan, markStale, planById, resolvedCount, rulesOf } from '../../../history/records/plans.ts';
import type { Tilde } from '../../tilde.ts';
import { overviewOf } from '../diff/overview.ts';
import { askedOf, previewCommand } from '../plans/part-names.ts';
import { checkNotBegun, checkOpen, readSlots, type Slot } from '../plans/plan.ts';
import { closingOf, openPlanBase } from '../plans/record.ts';
import { reasonIn } from '../plans/standing.ts';
import { openPlan } from '../plans/status.ts';
import { expectOverview } from '../plans/tally.ts';
import { signingMerged } from './authors.ts';
import { judged, type Strategy } from './judge.ts';

interface ApplyOptions {
  operation: number;
  strategy?: Strategy | undefined;
  writersStopped?: boolean | undefined;
  online?: boolean | undefined;
  writeBack: boolean;
  /** It is called under the branch's lock. */
  open: (branch: Branch) => Promise<ChangeTarget>;
}

/** A write that collided becomes a conflict at the next look, unless it has been taken back by then. */
const TRIES = 3;

interface Applying {
  tilde: Tilde;
  id: number;
  slots: Slot[];
  branch: Branch;
  target: ChangeTarget;
  options: ApplyOptions;
  task: Task;
}

/** Uses the plan's outcome from the target's documents as they are now. What collides becomes the plan's conflicts. */
async function withOutcome<Result>(
  { tilde, id, slots: planned, branch, target, options, task }: Applying,
  use: (outcome: ChangeSet, leavesOut: boolean) => Promise<Result>,
): Promise<Result> {
  const { journal, history } = tilde;
  await target.caughtUp();
  const [plan, paused] = [planById(journal, id), pausedChange(journal, { plan: id })];
  using head = new State(history, headOf(reload(journal, branch)));
  using base = openPlanBase(history, plan, head.position);
  if (paused?.phase === 'finishing') return await use({ collections: [], documents: () => batchesOf() }, false);
  // A paused change has made the new collections, and dropped the indexes that go.
  const reached = paused && (await loadChangeSet(history, paused.operation)).collections;
  const slots = planned.map((slot, at) => (reached ? { ...slot, ours: reached[at]?.after } : slot));
  const setting = { plan, slots, head, base, task, database: () => target.database() };
  const { outcome, leavesOut } = await judged(tilde, setting, options.strategy);
  return await use(outcome, leavesOut);
}

/** Pauses with the plan's new conflicts, or else with the collision itself. */
async function explainPause(applying: Applying, pause: PartlyApplied): Promise<never> {
  await withOutcome(applying, async () => {}).catch((error: unknown) => {
    if (!hasCode(error, 'CONFLICT')) return;
    const undoing = `\`tilde op undo ${applying.options.operation}${flagsFor(applying.options)}\` takes back the part that stands.`;
    throw new TildeError('CONFLICT', `${pause.progress} ${error.message}`, `${error.hint} ${undoing}`);
  });
  throw pause;
}

async function applyJudged(applying: Applying): Promise<void> {
  const { tilde, id, target, options, task } = applying;
  const { journal, history } = tilde;
  const { operation, strategy, writersStopped, online } = options;
  const continues = toContinue(journal, { plan: id });
  const plan = planById(journal, id);
  // Ours settles whatever collides. Nothing else may, since nobody has seen that write.
  const yielding = strategy === 'ours' && { remerge: { ...rulesOf(plan), settle: keepCurrent }, skip: () => {} };
  const how = { operation, actor: plan.actor, closing: closingOf(plan), plan: id, writersStopped, online, continues };
  for (let tries = 1; ; tries++) {
    const set = await withOutcome(applying, async (outcome, leavesOut) => {
      const stored = await storeChangeSet(history, { operation, project: plan.project }, outcome, task);
      const settledNow = planById(journal, id).conflicts > resolvedCount(journal, id);
      if (!continues) expectOverview(history, id, settledNow || leavesOut ? await overviewOf(stored) : null);
      return stored;
    });
    try {
      return await target.apply(set, { ...how, remerge: rulesOf(plan), ...yielding });
    } catch (error) {
      if (error instanceof PartlyApplied && error.collided) await explainPause(applying, error);
      if (!(error instanceof CollisionError) || tries >= TRIES) throw error;
    }
  }
}

/** Returns the plan as it is then, and the target's new head. */
export async function applyPlan(tilde: Tilde, id: number, options: ApplyOptions, task: Task) {
  const { journal, history, locks } = tilde;
  await using _authors = signingMerged(tilde, id);
  using _planLock = await locks.plan.acquire(id);
  const plan = await openPlan(history, id);
  using _branchLock = await locks.branch.acquire(plan.target);
  const branch = reload(journal, { id: plan.target, alias: plan.targetAlias });
  const slots = await readSlots(history, plan);
  const open = plan.conflicts - resolvedCount(journal, plan.id);
  if (open > 0 && !options.strategy) {
    const hint = `Settle them with \`tilde merge resolve ${plan.id}\`, or give --strategy ours or theirs.`;
    throw new TildeError(
      'CONFLICT',
      `Plan ${plan.id} has ${open} open ${open === 1 ? 'conflict' : 'conflicts'}.`,
      hint,
    );
  }
  renewLease(history, plan.id);
  await using target = await options.open(branch);
  // Settling an earlier run may have made this plan stale, or shown that another plan of these branches has begun.
  checkOpen(planById(journal, id));
  const begun = begunPlan(journal, plan);
  if (begun?.id !== id) checkNotBegun(journal, begun);
  try {
    await applyJudged({ tilde, id, slots, branch, target, options, task });
  } catch (error) {
    if (!hasCode(error, 'STALE') || error instanceof PartlyApplied || error instanceof CollisionError) throw error;
    const paused = pausedChange(journal, { plan: id })?.operation;
    if (!paused) markStale(journal, plan.id, reasonIn(error));
    const hint = paused
      ? `Operation ${paused} has applied a part of the plan. Take that back with \`tilde op undo ${paused}${flagsFor(options)}\`, or keep it with \`tilde op abandon ${paused}\`, and preview again.`
      : `Run: ${previewCommand(plan.sourceAlias, branch.alias, askedOf(plan))}`;
    throw new TildeError('STALE', error.message, hint);
  }
  return { plan: planById(journal, plan.id), head: reload(journal, branch).head };
}
