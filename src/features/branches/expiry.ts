// Branches that expire. A sandbox's expiry wins over all that its holder can do to it. To keep one, a person runs
// `sandbox keep`, protects it, or forks an ordinary branch from it.

import { hasCode, TildeError } from '../../base/errors.ts';
import { parseDurationMs } from '../../base/refs/units.ts';
import type { Parts } from '../../copies/parts.ts';
import { type Branch, branchesExpiredBy, childrenOf, findBranchById, updateBranch } from '../../history/branches.ts';
import type { History } from '../../history/history.ts';
import { emit } from '../../history/journal/events.ts';
import { deletePinsOf } from '../../history/pins.ts';
import { eachDespiteFailures } from '../../upstream/each.ts';
import { deleteBranch } from './remove.ts';

const MAX_SANDBOX_DAYS = 30;

/** Without this bound, whoever may make a sandbox could make a branch that in effect never expires. */
function checkSandboxExpiry({ now }: History, wanted: number): void {
  if (wanted <= now() + MAX_SANDBOX_DAYS * 86_400_000) return;
  throw new TildeError(
    'LIMIT_EXCEEDED',
    `A sandbox's time to live is at most ${MAX_SANDBOX_DAYS} days.`,
    'Give a shorter one and extend it later, or keep the sandbox with: tilde sandbox keep',
  );
}

export const expiryIn = ({ now }: History, ttl: string): number => now() + parseDurationMs(ttl);

/** When a sandbox must be gone. It is infinite for a protected sandbox, and for any other branch. */
const deadlineOf = (branch: Branch | undefined): number =>
  branch?.sandbox && !branch.protected ? (branch.expiresAt ?? Infinity) : Infinity;

function checkNotExpired({ now }: History, branch: Branch): void {
  if (deadlineOf(branch) > now()) return;
  throw new TildeError('NOT_FOUND', `${branch.alias} has expired.`, 'Create another with: tilde sandbox create');
}

/** A child holds its parent, so a sandbox expires no later than the sandbox that it is forked from. */
export function expiryUnder(history: History, parent: Branch, wanted: number): number {
  checkSandboxExpiry(history, wanted);
  checkNotExpired(history, parent);
  return Math.min(wanted, deadlineOf(parent));
}

function extendedExpiry(history: History, branch: Branch, wanted: number): number {
  if (branch.expiresAt === null) {
    const hint = 'Only a sandbox, or a branch made with --ttl, can be extended.';
    throw new TildeError('INVALID_ARGUMENT', `${branch.alias} does not expire.`, hint);
  }
  if (branch.sandbox) checkSandboxExpiry(history, wanted);
  checkNotExpired(history, branch);
  const parent = branch.sandbox && branch.parent !== null ? findBranchById(history.journal, branch.parent) : undefined;
  // If the parent's expiry has been moved earlier, this branch keeps the time that it had.
  return Math.min(wanted, Math.max(deadlineOf(parent), branch.expiresAt));
}

export function extendBranch(history: History, branch: Branch, ttl: string): Branch {
  const expiresAt = extendedExpiry(history, branch, expiryIn(history, ttl));
  return updateBranch(history.journal, branch.id, { expiresAt });
}

export function keepBranch({ journal, routes }: Pick<Parts, 'journal' | 'routes'>, branch: Branch): Branch {
  const kept = updateBranch(journal, branch.id, { expiresAt: null, sandbox: 0 });
  routes.refresh(branch.project);
  return kept;
}

/** Deletes an expired branch, or returns the reason why it stays. */
async function expire(parts: Parts, given: Branch): Promise<TildeError | undefined> {
  const { journal, history } = parts;
  try {
    await deleteBranch(parts, given, (branch) => {
      if ((branch.expiresAt ?? Infinity) > history.now())
        throw new TildeError('IN_USE', 'It has just been extended.', '');
      const hasChild = childrenOf(journal, branch.id).length > 0;
      if (branch.sandbox && !hasChild) deletePinsOf(journal, branch.id);
    });
    emit(journal, 'branch.expired', { alias: given.alias });
    return undefined;
  } catch (error) {
    if (hasCode(error, 'IN_USE', 'PROTECTED', 'NOT_FOUND')) return error;
    throw error;
  }
}

/**
 * Children come before their parents, so that an expired family goes in one sweep. In a sweep of all projects, a busy
 * branch queues for its lock in a job of its own. So a long merge delays no other branch's expiry, and a branch that is
 * always busy still expires.
 */
export async function sweepExpired(parts: Parts, project?: number) {
  const { journal, history, locks, jobs } = parts;
  const expired = branchesExpiredBy(journal, history.now())
    .filter((branch) => project === undefined || branch.project === project)
    .sort((a, b) => b.id - a.id);
  const result = { deleted: [] as string[], kept: [] as { alias: string; reason: string }[] };
  await eachDespiteFailures(expired, async (branch) => {
    if (project === undefined && locks.branch.isHeld(branch.id))
      return jobs.start(`Expiring branch ${branch.id}`, () => expire(parts, branch));
    const refusal = await expire(parts, branch);
    if (!refusal) result.deleted.push(branch.alias);
    else if (refusal.code !== 'NOT_FOUND') result.kept.push({ alias: branch.alias, reason: refusal.message });
  });
  return result;
}
