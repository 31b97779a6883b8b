import type { OperationTask, Task } from '../../base/async/task.ts';
import type { Expiry } from '../../base/catalog/expiry.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import { projectIn } from '../../base/refs/project.ts';
import { checkAliasLength, checkName } from '../../base/refs/reference.ts';
import { applyChange } from '../../changes/apply.ts';
import { storeChangeSet } from '../../changes/change-set.ts';
import { checkNotPaused } from '../../changes/online-paused.ts';
import { makeWayForReset } from '../../changes/withheld.ts';
import { isAdopted, type LiveCopy, liveCopy } from '../../copies/copy.ts';
import { jump } from '../../copies/follow.ts';
import { shutGate } from '../../copies/gate.ts';
import type { Parts } from '../../copies/parts.ts';
import { type Branch, findBranch, reload } from '../../history/branches.ts';
import { forkBranch } from '../../history/branching/fork.ts';
import { appendReset, checkResetTarget, heldAfterReset } from '../../history/branching/reset.ts';
import { State } from '../../history/documents/state.ts';
import type { Journal } from '../../history/journal/journal.ts';
import type { Position } from '../../history/lineage.ts';
import { headOf } from '../../history/positions.ts';
import { addInverse } from '../../history/records/operations.ts';
import { checkNotFollowing } from '../../history/sources.ts';
import { stateBase } from '../merge/bases/base.ts';
import { changeSetBetween } from '../merge/diff/diff.ts';
import { outlineOf } from '../merge/diff/examples.ts';
import { reverseMerges } from '../merge/plans/reverse.ts';
import { branchOf, checkSameProject, locate } from './locate.ts';
import { checkUnprotected } from './protection.ts';
import { deleteBranch } from './remove.ts';
import { onBranch } from './short-references.ts';

export interface ResetOptions {
  backup?: string | undefined;
  dryRun?: boolean | undefined;
  writersStopped?: boolean | undefined;
}

interface Reset {
  operation: number;
  target: Position;
  /** The TTLs that are not to run. By default, those that did not run there. */
  held?: Expiry[] | undefined;
  /** Runs in the transaction that resets, with the branch as it is just before. It may refuse. */
  before: (branch: Branch) => void;
}

/** Takes a branch of Tilde's own to a position. The caller holds its lock. */
export async function resetBranch(
  parts: Parts,
  given: Branch,
  { operation, target, held: asked, before }: Reset,
  task: Task,
): Promise<void> {
  const { journal, history } = parts;
  using to = new State(history, target);
  to.checkKnown();
  const held = asked ?? heldAfterReset(history, reload(journal, given), to);
  const commit = () => {
    const branch = reload(journal, given);
    before(branch);
    const head = appendReset(history, branch.id, to.position, held);
    addInverse(journal, operation, { kind: 'reset', branch: branch.id, to: branch.head, head });
  };
  await jump(parts, { branch: reload(journal, given), to, held, commit }, task);
}

/** An adopted database is never moved. It is changed as a merge would change it, and its history only grows. */
async function resetAdopted(
  parts: Parts,
  given: Branch,
  copy: LiveCopy,
  { operation, target, before, writersStopped }: Reset & { writersStopped: boolean | undefined },
  task: Task,
): Promise<void> {
  const { journal, history } = parts;
  checkNotPaused(journal, given.id, target.lsn);
  // Writes that come through the proxy would otherwise keep making the change stale.
  using _gate = await shutGate(parts, copy);
  await parts.capture.barrier([given.id]);
  const branch = reload(journal, given);
  using from = stateBase(new State(history, headOf(branch)));
  using to = new State(history, target);
  const set = await storeChangeSet(history, { operation, project: branch.project }, changeSetBetween(from, to), task);
  journal.transaction(() => before(branch));
  const closing = reverseMerges(journal, headOf(branch), target, headOf(branch));
  await applyChange(
    parts,
    branch,
    copy,
    set,
    { operation, actor: branch.actor, closing, writersStopped, gateShut: true },
    task,
  );
}

function checkBackupName(journal: Journal, branch: Branch, given: string): string {
  const prefix = `${projectIn(branch.alias)}~`;
  const name = checkName(
    'branch',
    given.toLowerCase().startsWith(prefix.toLowerCase()) ? given.slice(prefix.length) : given,
  );
  checkAliasLength(prefix + name);
  if (!findBranch(journal, branch.project, name)) return name;
  throw new TildeError('ALREADY_EXISTS', `Branch ${prefix}${name} already exists.`, 'Give --backup another name.');
}

/** The caller holds the branch's lock, and has checked that it may go there. */
export async function resetTo(
  parts: Parts,
  branch: Branch,
  wanted: State,
  { backup, dryRun = false, writersStopped, held }: ResetOptions & Pick<Reset, 'held'>,
  task: OperationTask,
) {
  const { journal, history } = parts;
  const { operation } = task;
  const target = wanted.position;
  const name = backup === undefined ? undefined : checkBackupName(journal, branch, backup);
  using head = new State(history, headOf(branch));
  const outline = await outlineOf(changeSetBetween(stateBase(head), wanted), dryRun);

  const result = {
    alias: branch.alias,
    dryRun,
    from: branch.head,
    to: target.lsn,
    backup: null as string | null,
    ...outline,
    operation,
  };
  const before = (now: Branch) => {
    checkUnprotected(now, 'reset');
    result.from = now.head;
    if (name === undefined) return;
    const saved = forkBranch(history, { name, parent: now, lsn: now.head, frozen: true });
    addInverse(journal, operation, { kind: 'delete-branch', branch: saved.id });
    result.backup = saved.alias;
  };
  // After a refusal the backup is deleted, or its name would make the same command fail the next time.
  const dropBackup = async (error: unknown) => {
    if (result.backup && hasCode(error, 'CONFIRMATION_REQUIRED', 'STALE', 'WRITE_REJECTED', 'TIMEOUT'))
      await deleteBranch(parts, branchOf(parts, result.backup));
    throw error;
  };
  const copy = liveCopy(journal, branch.id);
  if (dryRun) return { ...result, head: branch.head };
  await makeWayForReset(parts, branch.id);
  const isThere = head.position.lsn === target.lsn && (!held || JSON.stringify(held) === branch.heldExpiries);
  if (isThere) journal.transaction(() => before(branch));
  else if (copy && isAdopted(copy))
    await resetAdopted(parts, branch, copy, { operation, target, before, writersStopped }, task).catch(dropBackup);
  else await resetBranch(parts, branch, { operation, target, held, before }, task);
  return { ...result, head: reload(journal, branch).head };
}

export async function reset(
  parts: Parts,
  { alias, to, ...options }: ResetOptions & { alias: string; to: string },
  task: OperationTask,
) {
  const named = branchOf(parts, alias);
  checkNotFollowing(parts.journal, named.id);
  using _lock = await parts.locks.branch.acquire(named.id);
  const { branch: holder, position: target } = await locate(parts, onBranch(named, to));
  const { branch } = await locate(parts, named.alias);
  checkSameProject(branch, holder);
  if (!options.dryRun) checkUnprotected(branch, 'reset');
  checkResetTarget(parts.history, branch, target);
  using wanted = new State(parts.history, target);
  return await resetTo(parts, branch, wanted, options, task);
}
