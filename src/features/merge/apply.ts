import type { Task } from '../../base/async/task.ts';
import { describeId } from '../../base/bson/display.ts';
import { shownName } from '../../base/catalog/collection.ts';
import { withoutBringing } from '../../base/catalog/indexes.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import { applyChange } from '../../changes/apply.ts';
import { storeChangeSet } from '../../changes/change-set.ts';
import type { ClosingEntry } from '../../changes/record.ts';
import { checkDocuments, checkKnown, stale, startingFrom } from '../../changes/stale.ts';
import { bringLive } from '../../copies/checkout.ts';
import { reload } from '../../history/branches.ts';
import { renewLease } from '../../history/outputs.ts';
import { closePlan, planById, resolvedCount } from '../../history/plans.ts';
import { headOf } from '../../history/positions.ts';
import { State } from '../../history/state.ts';
import type { Tilde } from '../tilde.ts';
import { basesOf, openBase } from './base.ts';
import { refusedDefinitions } from './combinations.ts';
import { type Outcome, outcomeOf, type Ruling } from './outcome.ts';
import { overviewOf } from './overview.ts';
import { readSlots } from './plan.ts';
import { openPlan } from './status.ts';
import { expectOverview, withAddedConflicts } from './tally.ts';
import { addViolations, type Found, findViolations, type Trial } from './violations.ts';

type Strategy = 'ours' | 'theirs';

export interface MergeOptions {
  operation: number;
  strategy?: Strategy | undefined;
  writersStopped?: boolean | undefined;
}

/** Keeping one of our documents can put it in the way of another of theirs, and so on. */
const SETTLING_ROUNDS = 20;

/** Choosing theirs for a name needs whatever holds it here to give it up. */
function checkNames({ plan, slots, outcome, head }: Omit<Trial, 'collections'>): void {
  const names = new Set(head.catalog.keys().map(shownName));
  for (const { before, after } of outcome.collections) {
    if (before && before.name !== after?.name) names.delete(shownName(before.name));
  }
  for (const [index, { before, after }] of outcome.collections.entries()) {
    const clash = slots[index]?.clash;
    if (!clash || !after || after.name === before?.name || !names.has(shownName(after.name))) continue;
    throw new TildeError(
      'CONFLICT',
      `Theirs cannot settle conflict ${clash}: ${plan.targetAlias} has another collection called ${shownName(after.name)}.`,
      `Rename one of them and preview again, or run: tilde merge resolve ${plan.id} --ours ${clash}`,
    );
  }
}

async function checkDefinitions(tilde: Tilde, { plan, head, collections }: Trial): Promise<void> {
  for (const [at, why] of await refusedDefinitions(tilde, plan.project, head.catalog, collections)) {
    throw new TildeError(
      'CONFLICT',
      `As it is settled, the plan would have MongoDB refuse the definition of ${shownName(collections[at]?.after?.name ?? '')}: ${why}`,
      'Settle its conflicts with --ours, or change it on either branch and preview again.',
    );
  }
}

/** Where ours is to keep a document that an index from theirs refuses, it is the index that gives way. */
function withoutBlocked(outcome: Outcome, blocking: Found[]): Outcome {
  const collections = outcome.collections.map(({ before, after }, at) => {
    const names = new Set(blocking.flatMap(({ collection, blocks }) => (collection === at && blocks) || []));
    return { before, after: before && after && names.size > 0 ? withoutBringing(before, after, names) : after };
  });
  return { ...outcome, collections };
}

/** The plan's outcome, once MongoDB has found nothing in it to refuse. What it does find becomes the plan's conflicts. */
async function judged(
  tilde: Tilde,
  setting: Omit<Trial, 'outcome' | 'collections'>,
  strategy?: Strategy,
): Promise<{ outcome: Outcome; leavesOut: boolean }> {
  const { journal, history } = tilde;
  const { slots, head } = setting;
  let plan = planById(journal, setting.plan.id);
  const ruling: Ruling = (_conflict, stored) => stored ?? (strategy && { choice: strategy, value: null });
  let blocking: Found[] = [];
  for (let round = 1; ; round++) {
    const outcome = withoutBlocked(await outcomeOf(history, plan, slots, ruling), blocking);
    checkNames({ ...setting, outcome });
    checkKnown(head, outcome.collections);
    const collections = startingFrom(outcome.collections, head.catalog);
    const trial = { ...setting, outcome, collections };
    await checkDefinitions(tilde, trial);
    const found = await findViolations(tilde, trial);
    const [first] = found;
    if (!first) return { outcome, leavesOut: blocking.length > 0 };
    // A document that has changed since explains a violation better than the violation does.
    await checkDocuments(head, { ...outcome, collections }, () => true);
    const fresh = found.filter(({ collection, document }) => !outcome.hasViolation(collection, document));
    await addViolations(tilde, trial, fresh);
    plan = await withAddedConflicts(history, plan);
    // Theirs could overwrite a write that nobody has seen in the plan, so only ours settles these at once.
    if (strategy === 'ours' && fresh.length > 0 && round < SETTLING_ROUNDS) continue;
    const kept = found.filter(({ collection, document, blocks }) => blocks && outcome.keepsOurs(collection, document));
    blocking = [...blocking, ...kept];
    if (kept.length > 0 && round < SETTLING_ROUNDS) continue;
    const name = shownName(collections[first.collection]?.after?.name ?? '');
    throw new TildeError(
      'CONFLICT',
      `As it is settled, the plan would have MongoDB refuse ${found.length} of its documents, such as ${describeId(first.document)} of ${name}. ${first.message}`,
      `See \`tilde merge show ${plan.id}\`, and settle those with --ours, --set or --remove.`,
    );
  }
}

/** Returns the plan as it is then, and the target's new head. */
export async function applyPlan(tilde: Tilde, id: number, options: MergeOptions, task: Task) {
  const { journal, history, capture, locks } = tilde;
  using _planLock = await locks.plan.acquire(id);
  const plan = await openPlan(history, id);
  using _branchLock = await locks.branch.acquire(plan.target);
  const branch = reload(journal, { id: plan.target, alias: plan.targetAlias });
  const { operation, strategy, writersStopped } = options;
  const slots = await readSlots(history, plan);
  const open = plan.conflicts - resolvedCount(journal, plan.id);
  if (open > 0 && !strategy) {
    const hint = `Settle them with \`tilde merge resolve ${plan.id}\`, or give --strategy ours or theirs.`;
    throw new TildeError(
      'CONFLICT',
      `Plan ${plan.id} has ${open} open ${open === 1 ? 'conflict' : 'conflicts'}.`,
      hint,
    );
  }
  renewLease(history, plan.id);
  const copy = await bringLive(tilde, branch, task);
  await capture.barrier([branch.id]);
  try {
    using head = new State(history, headOf(reload(journal, branch)));
    const source = { branch: plan.source, lsn: plan.sourceLsn };
    const bases = basesOf(history, head.position, source);
    // After a reset, an undo or another merge, the plan no longer holds all that the target lacks.
    if (JSON.stringify(bases) !== plan.bases) throw stale(`The merge base of ${plan.sourceAlias} and ${branch.alias}`);
    using base = openBase(history, bases, branch.id);
    const { outcome, leavesOut } = await judged(
      tilde,
      { plan, slots, head, base, task, database: async () => copy.database },
      strategy,
    );
    const set = await storeChangeSet(history, { operation, project: plan.project }, outcome, task);
    const settledNow = planById(journal, plan.id).conflicts > resolvedCount(journal, plan.id);
    expectOverview(history, plan.id, settledNow || leavesOut ? await overviewOf(set) : null);
    const detail = `${plan.sourceAlias}:${plan.sourceLsn}, by plan ${plan.id}`;
    const taken = source.lsn === 0 || bases.some(({ lsn }) => lsn === source.lsn);
    const closing: ClosingEntry[] = taken ? [] : [{ op: 'merge', source: source.branch, target: source.lsn, detail }];
    const how = { operation, actor: plan.actor, closing, plan: plan.id, writersStopped };
    await applyChange(tilde, branch, copy, set, how, task);
  } catch (error) {
    if (!hasCode(error, 'STALE')) throw error;
    closePlan(journal, plan.id, null);
    throw new TildeError('STALE', error.message, `Run: tilde merge preview ${plan.sourceAlias} --into ${branch.alias}`);
  }
  return { plan: planById(journal, plan.id), head: reload(journal, branch).head };
}
