import type { Task } from '../../base/async/task.ts';
import { TildeError } from '../../base/errors.ts';
import { bringLive } from '../../copies/checkout.ts';
import { capturedCopy, isAdopted } from '../../copies/copy.ts';
import { admit } from '../../copies/lifecycle.ts';
import type { Parts } from '../../copies/parts.ts';
import type { Login } from '../../copies/query-logins.ts';
import { release } from '../../copies/release.ts';
import type { Roles } from '../../copies/roles.ts';
import { type Branch, reload } from '../../history/branches.ts';
import { checkNotFollowing } from '../../history/sources.ts';

function checkLoginsPossible({ needed, refusal }: Roles): void {
  if (refusal) throw new TildeError('UNSUPPORTED', `${refusal}.`, 'Give its user the role tildeUsers, and restart it.');
  if (needed) return;
  const hint = 'Turn on authorization in MongoDB, and restart Tilde.';
  throw new TildeError('UNSUPPORTED', 'The upstream demands no login, so one would limit nobody.', hint);
}

/** Gives a branch its one login, in place of any that it had. The branch is live when this returns. */
export async function issueLogin(parts: Parts, given: Branch, readOnly: boolean, task: Task): Promise<Login> {
  const { journal, roles, locks } = parts;
  checkLoginsPossible(roles);
  using _lock = await locks.branch.acquire(given.id);
  const branch = reload(journal, given);
  checkNotFollowing(journal, branch.id);
  const copy = capturedCopy(journal, branch.id);
  // MongoDB would show the login all that its oplog remembers of this copy, which may have been another branch's.
  if (copy && !branch.login && !isAdopted(copy)) await release(parts, branch);
  const login = await roles.createLogin(reload(journal, branch), readOnly);
  await admit(parts, await bringLive(parts, branch, task));
  return login;
}
