// Deleting branches: when asked, and when they expire.

import { hasCode, TildeError } from '../../base/errors.ts';
import { reviewPastNames } from '../../copies/past.ts';
import { takeFromDeleted } from '../../copies/release.ts';
import { reclaimSoon } from '../../copies/tidy.ts';
import { type Branch, checkDeletable, MAIN, markDeleted, reload, SELECT_BRANCHES } from '../../history/branches.ts';
import { emit } from '../../history/journal/events.ts';
import { eachDespiteFailures } from '../../upstream/each.ts';
import type { Tilde } from '../tilde.ts';
import { checkUnprotected } from './locate.ts';

/** `check` sees the branch as it is once nothing else is working on it, and may refuse. */
export async function deleteBranch(tilde: Tilde, given: Branch, check?: (branch: Branch) => void): Promise<void> {
  const { journal, roles, routes, log } = tilde;
  using _lock = await tilde.locks.branch.acquire(given.id);
  const branch = reload(journal, given);
  if (branch.name === MAIN) {
    const hint = `Run: tilde project delete ${branch.alias.split('~')[0]} --yes`;
    throw new TildeError('PROTECTED', `${branch.alias} is deleted only with its project.`, hint);
  }
  checkUnprotected(branch, 'deleted');
  checkDeletable(journal, branch);
  check?.(branch);
  markDeleted(journal, branch);
  reviewPastNames(tilde, branch.project);
  // What an outage or a crash leaves of its user and its role, the next review of the roles drops.
  await roles
    .dropLogin(branch)
    .then(() => routes.publish(branch.project))
    .catch((error: unknown) =>
      log.warn({ err: error, alias: branch.alias }, "A deleted branch's grants will be revoked later"),
    );
  await takeFromDeleted(tilde, branch, true);
  reclaimSoon(tilde, branch.project);
}

/**
 * Children come before their parents, so that an expired family goes in one sweep. A sweep of all projects leaves a busy
 * branch to the next one, so that a long merge delays no other expiry.
 */
export async function sweepExpired(tilde: Tilde, project?: number) {
  const { journal, history } = tilde;
  const expired = journal
    .all<Branch>(`${SELECT_BRANCHES} WHERE b.expiresAt <= ? AND b.deleted = 0`, history.now())
    .filter((branch) => (project === undefined ? !tilde.locks.branch.isHeld(branch.id) : branch.project === project))
    .sort((a, b) => b.id - a.id);
  const result = { deleted: [] as string[], kept: [] as { alias: string; reason: string }[] };
  await eachDespiteFailures(expired, async (branch) => {
    try {
      await deleteBranch(tilde, branch, ({ expiresAt }) => {
        if ((expiresAt ?? Infinity) > history.now()) throw new TildeError('IN_USE', 'It has just been extended.', '');
      });
      emit(journal, 'branch.expired', { alias: branch.alias });
      result.deleted.push(branch.alias);
    } catch (error) {
      if (hasCode(error, 'IN_USE', 'PROTECTED')) result.kept.push({ alias: branch.alias, reason: error.message });
      else if (!hasCode(error, 'NOT_FOUND')) throw error;
    }
  });
  return result;
}
