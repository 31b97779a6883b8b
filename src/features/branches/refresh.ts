// `branch refresh`: a reset to a position that need not lie in the branch's past.
import type { OperationTask } from '../../base/async/task.ts';
import { allExpiries } from '../../base/catalog/expiry.ts';
import type { Parts } from '../../copies/parts.ts';
import { heldExpiriesOf, reload } from '../../history/branches.ts';
import { State } from '../../history/documents/state.ts';
import { referenceTo } from '../../history/positions.ts';
import { branchOf, caughtUp, checkSameProject, locate, parentOf } from './locate.ts';
import { checkUnprotected } from './protection.ts';
import { type ResetOptions, resetTo } from './reset.ts';
import { besideBranch } from './short-references.ts';

export async function refresh(
  parts: Parts,
  { alias, from, ...options }: ResetOptions & { alias: string; from?: string | undefined },
  task: OperationTask,
) {
  const { journal, history } = parts;
  const named = branchOf(parts, alias);
  // Only `main` has none. It may be adopted, and is changed by a merge, which somebody has reviewed.
  const parent = parentOf(parts, named, "Bring another branch's work to it with: tilde merge preview");
  if (!options.dryRun) checkUnprotected(named, 'refreshed');
  using _lock = await parts.locks.branch.acquire(named.id);
  const source = await locate(parts, besideBranch(parts, named, from ?? parent.alias));
  checkSameProject(named, source.branch);
  const [branch] = await caughtUp(parts, named);
  using wanted = new State(history, source.position);
  wanted.checkKnown();
  // As in a fork of that position.
  const held = source.at.kind === 'head' ? heldExpiriesOf(reload(journal, source.branch)) : allExpiries(wanted.catalog);
  const result = await resetTo(parts, branch, wanted, { ...options, held }, task);
  return { ...result, source: referenceTo(history, wanted.position) };
}
