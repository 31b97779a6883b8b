import { TildeError } from '../../base/errors.ts';
import { projectIn } from '../../base/refs/project.ts';
import type { Parts } from '../../copies/parts.ts';
import { reviewPastNames } from '../../copies/past.ts';
import { takeFromDeleted } from '../../copies/release.ts';
import { reclaimSoon } from '../../copies/tidy.ts';
import { type Branch, checkDeletable, MAIN, markDeleted, reload } from '../../history/branches.ts';
import { checkUnprotected } from './protection.ts';

/** `check` sees the branch as it is once nothing else is working on it, and may refuse, or clear the way. */
export async function deleteBranch(parts: Parts, given: Branch, check?: (branch: Branch) => void): Promise<void> {
  const { journal, roles, routes, log } = parts;
  using _lock = await parts.locks.branch.acquire(given.id);
  const branch = reload(journal, given);
  if (branch.name === MAIN) {
    const hint = `Run: tilde project delete ${projectIn(branch.alias)} --yes`;
    throw new TildeError('PROTECTED', `${branch.alias} is deleted only with its project.`, hint);
  }
  checkUnprotected(branch, 'deleted');
  check?.(branch);
  checkDeletable(journal, branch);
  markDeleted(journal, branch);
  reviewPastNames(parts, branch.project);
  // What an outage or a crash leaves of its user and its role, the next review of the roles drops.
  await roles
    .dropLogin(branch)
    .then(() => routes.publish(branch.project))
    .catch((error: unknown) =>
      log.warn({ err: error, alias: branch.alias }, "A deleted branch's grants will be revoked later"),
    );
  await takeFromDeleted(parts, branch, true);
  reclaimSoon(parts, branch.project);
}
