import { TildeError } from '../../base/errors.ts';
import type { Parts } from '../../copies/parts.ts';
import { type Branch, updateBranch } from '../../history/branches.ts';

export function setProtected(
  { journal, routes }: Pick<Parts, 'journal' | 'routes'>,
  branch: Branch,
  on: boolean,
): Branch {
  const updated = updateBranch(journal, branch.id, { protected: on ? 1 : 0 });
  routes.refresh(branch.project);
  return updated;
}

export function checkUnprotected(branch: Branch, what: string): void {
  if (!branch.protected) return;
  const message = `${branch.alias} is protected, so it cannot be ${what}.`;
  throw new TildeError('PROTECTED', message, `Lift that with: tilde branch unprotect ${branch.alias}`);
}
