import { TildeError } from '../../../base/errors.ts';
import { checkSettled } from '../../../history/records/online-changes.ts';
import { findOperation } from '../../../history/records/operations.ts';
import { markDiscarded, type Plan, planById } from '../../../history/records/plans.ts';
import type { Tilde } from '../../tilde.ts';
import { checkNotBegun } from './plan.ts';

/** Its row stays, so that `merge list` can say what became of it. Discarding it again changes nothing. */
export async function discardPlan({ journal, locks }: Pick<Tilde, 'journal' | 'locks'>, id: number): Promise<Plan> {
  using _lock = await locks.plan.acquire(id);
  const plan = planById(journal, id);
  if (plan.state === 'applied') {
    const hint = `\`tilde op undo ${plan.appliedBy}\` takes the merge back.`;
    throw new TildeError('CONFLICT', `Plan ${id} has been applied, so it cannot be discarded.`, hint);
  }
  checkSettled(journal, id);
  checkNotBegun(journal, plan);
  if (findOperation(journal, id)?.pinned)
    throw new TildeError('IN_USE', `The outputs of plan ${id} are pinned.`, `Run: tilde op unpin ${id}`);
  markDiscarded(journal, id);
  return planById(journal, id);
}
