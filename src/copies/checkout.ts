import type { Footprint } from '../../proxy/contract.ts';
import type { Task } from '../base/async/task.ts';
import { type Branch, branchById, reload } from '../history/branches.ts';
import { State } from '../history/documents/state.ts';
import { headOf } from '../history/positions.ts';
import { checkNotFollowing } from '../history/sources.ts';
import { isTransient } from '../upstream/errors.ts';
import { type Copy, capturedCopy, copyIn, type LiveCopy } from './copy.ts';
import { runningExpiries } from './expiries.ts';
import { newCopy } from './idle.ts';
import { attach, settledCopy } from './lifecycle.ts';
import { pastLock } from './locks.ts';
import { serveMirror } from './mirror.ts';
import { addName } from './names.ts';
import { backgroundTask, type Parts } from './parts.ts';
import { obtainCopy } from './pool.ts';
import { loadPending, loadRestSoon, Spoiled } from './progressive.ts';
import { release, retirePast } from './release.ts';

/** A copy that holds a state, and is fit to become that branch's live one. */
export function obtainFor(parts: Parts, branch: Branch, state: State, task: Task, lazy = false): Promise<Copy> {
  const { project, login } = branch;
  const resuming = runningExpiries(branch, state.catalog);
  const confined = login === 1;
  // A sandbox's user can reach its copy past the proxy, where nothing would make it wait. No rescan closes the gap of a
  // pending collection.
  const mayWait = lazy && !confined && state.gaps.length === 0;
  const create = () => newCopy(parts, project);
  return obtainCopy(parts, { project, state, resuming, confined, lazy: mayWait, create }, task);
}

async function attachNew(parts: Parts, given: Branch, task: Task, lazy: boolean): Promise<LiveCopy> {
  const branch = reload(parts.journal, given);
  checkNotFollowing(parts.journal, branch.id);
  using state = new State(parts.history, headOf(branch));
  return await attach(parts, await obtainFor(parts, branch, state, task, lazy), branch, true);
}

/** Returns false if the copy has to be replaced, since a write of its load may still be running. */
const tryLoading = (parts: Parts, copy: Copy, footprint: Footprint, task: Task): Promise<boolean> =>
  loadPending(parts, copy, footprint, task).then(
    () => true,
    (error: unknown) => (error instanceof Spoiled || isTransient(error) ? false : Promise.reject(error)),
  );

/** Gives a branch a whole live copy and its route, if it has none. The caller holds the branch's lock. */
export async function bringLive(parts: Parts, given: Branch, task: Task): Promise<LiveCopy> {
  const branch = reload(parts.journal, given);
  const live = await settledCopy(parts, branch.id);
  if (live && !(await tryLoading(parts, live, { collections: 'all', listing: false }, task)))
    await release(parts, branch);
  return capturedCopy(parts.journal, branch.id) ?? (await attachNew(parts, branch, task, false));
}

/** A copy of the head. That of a followed `main` is only for reading. */
export async function checkout(parts: Parts, branch: Branch, task: Task): Promise<LiveCopy> {
  using _lock = await parts.locks.branch.acquire(branch.id);
  return (await serveMirror(parts, branch, task)) ?? (await bringLive(parts, branch, task));
}

/** For a client's first command, which need not wait for all collections. `name` is how it spelled the branch. */
export async function serveHead(parts: Parts, given: Branch, name: string): Promise<void> {
  const { journal, routes, locks } = parts;
  using _lock = await locks.branch.acquire(given.id);
  const branch = reload(journal, given);
  const task = backgroundTask(parts);
  const copy =
    (await serveMirror(parts, branch, task)) ??
    (await settledCopy(parts, branch.id)) ??
    (await attachNew(parts, branch, task, true));
  loadRestSoon(parts, copy);
  if (routes.leadsTo(name, copy)) return;
  addName(journal, copy, { name, branch: branch.id, pin: null });
  routes.refresh(branch.project);
}

/** For a command that touches what a copy lacks. Afterwards the copy has that, or is gone. */
export async function serveFootprint(parts: Parts, database: string, footprint: Footprint): Promise<void> {
  const { journal, locks } = parts;
  const copy = copyIn(journal, database);
  if (!copy || (await tryLoading(parts, copy, footprint, backgroundTask(parts)))) return;
  const id = copy.branch ?? 0;
  using _lock = await (copy.role === 'past' ? locks.past.acquire(pastLock(copy)) : locks.branch.acquire(id));
  if (copy.role === 'past') await retirePast(parts, copy);
  else if (capturedCopy(journal, id)?.id === copy.id) await release(parts, branchById(journal, id));
}
