// What has become of a plan.

import { loadChangeSet, numbered } from '../../../changes/change-set.ts';
import { activeMerges } from '../../../history/ancestry/ancestry.ts';
import { findBranchById } from '../../../history/branches.ts';
import type { History } from '../../../history/history.ts';
import type { Journal } from '../../../history/journal/journal.ts';
import { descendsFrom } from '../../../history/lineage.ts';
import { metaEntryAt } from '../../../history/meta-entries.ts';
import { headOf } from '../../../history/positions.ts';
import { pausedChange, unendedOnlineChanges } from '../../../history/records/online-changes.ts';
import { findOperation, inverseOf } from '../../../history/records/operations.ts';
import { outputsOf } from '../../../history/records/outputs.ts';
import { type Plan, planById, resolvedCount } from '../../../history/records/plans.ts';
import { outcomeOf } from './outcome.ts';
import { checkOpen, readSlots } from './plan.ts';
import { foreseenStale, sourceSince, targetSince } from './standing.ts';
import { withAddedConflicts } from './tally.ts';

/** By `op undo`, or by an undo or a reset that took in its record. */
function isUndone(journal: Journal, { id, appliedBy, target }: Plan): boolean {
  const applying = appliedBy === null ? undefined : findOperation(journal, appliedBy);
  if (!applying) return false;
  const [step] = inverseOf(applying);
  const branch = findBranchById(journal, target);
  if (!branch || step?.kind !== 'change') return applying.undoneBy !== null;
  const end = { branch: target, lsn: step.endLsn };
  if (metaEntryAt(journal, end)?.op !== 'merge')
    return applying.undoneBy !== null || !descendsFrom(journal, headOf(branch), end);
  // A later plan may have merged the same position again.
  const own = new RegExp(`^[^(]*by plan ${id}\\b`);
  return !activeMerges(journal, headOf(branch)).some(({ detail }) => own.test(detail ?? ''));
}

export function statusOf(history: History, plan: Plan) {
  const { journal } = history;
  const [output] = outputsOf(journal, plan.id);
  const expired = plan.state === 'open' && (!output || output.agedOut);
  const stored = expired ? ('expired' as const) : plan.state;
  const paused = stored === 'open' ? pausedChange(journal, { plan: plan.id }) : undefined;
  const running = unendedOnlineChanges(journal).find((change) => change.plan === plan.id);
  const begun = running ?? paused;
  const foreseen = stored === 'open' && !begun ? foreseenStale(history, plan) : undefined;
  const state = foreseen ? ('stale' as const) : stored;
  return {
    state: isUndone(journal, plan) ? ('undone' as const) : state,
    reason: state === 'stale' ? (foreseen ?? plan.staleBecause) : null,
    sourceSince: sourceSince(journal, plan),
    targetSince: targetSince(journal, plan),
    online: begun ? { operation: begun.operation, paused: !running } : null,
    unresolved:
      plan.state === 'applied' || plan.state === 'discarded' ? 0 : plan.conflicts - resolvedCount(journal, plan.id),
    expiresAtMs: Math.max(output?.leaseUntil ?? 0, plan.createdAt),
  };
}

/** Refuses a plan that is no longer open. The caller holds the plan's lock. */
export function openPlan(history: History, id: number): Promise<Plan> {
  const plan = planById(history.journal, id);
  checkOpen(plan);
  return withAddedConflicts(history, plan);
}

/** What a plan would change, or did change, after the first `skip` records. */
export async function changesOf(history: History, plan: Plan, skip: number) {
  if (plan.state === 'discarded') checkOpen(plan);
  if (plan.appliedBy === null) {
    const outcome = await outcomeOf(history, plan, await readSlots(history, plan));
    return { collections: outcome.collections, documents: outcome.documents(skip) };
  }
  return numbered(await loadChangeSet(history, plan.appliedBy), skip);
}
