// Keeps a stored plan's overview true while its conflicts are found and settled.

import type { History } from '../../../history/history.ts';
import { type Plan, planById, type Resolution, setOverview } from '../../../history/records/plans.ts';
import { addCounts, type Counts, type Overview, overviewFrom } from '../diff/overview.ts';
import { type Outcome, outcomeOf } from './outcome.ts';
import { type ConflictRef, readSlots, storedConflicts } from './plan.ts';

/** What a plan's `overview` holds. Open conflicts count as ours. */
export interface Tally extends Overview {
  /** By slot. */
  counts: Counts[];
  /** What the last try to apply the plan came to, if its strategy settled any. It counts once the plan is applied. */
  applied?: Overview | null;
}

const storedTally = ({ overview }: Plan) => JSON.parse(overview) as Tally;

export function overviewOfPlan(plan: Plan): Overview {
  const { summary, collections, applied } = storedTally(plan);
  return plan.state === 'applied' && applied ? applied : { summary, collections };
}

export const tallyFrom = ({ collections }: Outcome, counts: Counts[]): Tally => ({
  ...overviewFrom(collections, counts),
  counts,
});

/** Reads the whole plan. */
export const tallyOf = async (outcome: Outcome): Promise<Tally> =>
  tallyFrom(outcome, await addCounts(outcome.collections, outcome.documents()));

/** The tally once these conflicts have these resolutions. It reads only the documents that they decide. */
export async function tallyAfter(
  history: History,
  plan: Plan,
  conflicts: ConflictRef[],
  resolutions: Map<number, Resolution>,
): Promise<Tally> {
  const slots = await readSlots(history, plan);
  const before = await outcomeOf(history, plan, slots);
  const after = await outcomeOf(history, plan, slots, (conflict, stored) => resolutions.get(conflict) ?? stored);
  const others = await addCounts(before.collections, before.decidedBy(conflicts), storedTally(plan).counts, -1);
  return tallyFrom(after, await addCounts(after.collections, after.decidedBy(conflicts), others));
}

/** Takes in the conflicts that were added to a plan's outputs since its row was written, also before a crash. */
export async function withAddedConflicts(history: History, plan: Plan): Promise<Plan> {
  return storedConflicts(history.journal, plan.id) === plan.conflicts ? plan : await recounted(history, plan);
}

/** Reads the whole plan. */
export async function recounted(history: History, plan: Plan): Promise<Plan> {
  const conflicts = storedConflicts(history.journal, plan.id);
  const tally = await tallyOf(await outcomeOf(history, plan, await readSlots(history, plan)));
  return setOverview(history.journal, { id: plan.id, conflicts }, tally);
}

/** Stored before the change is made, so that no failure afterwards can leave it out. */
export function expectOverview({ journal }: History, plan: number, applied: Overview | null): void {
  const stored = planById(journal, plan);
  setOverview(journal, stored, { ...storedTally(stored), applied });
}
