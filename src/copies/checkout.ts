import type { Task } from '../base/async/task.ts';
import { type Branch, reload } from '../history/branches.ts';
import { headOf } from '../history/positions.ts';
import { State } from '../history/state.ts';
import type { Copy, LiveCopy } from './copy.ts';
import { runningExpiries } from './expiries.ts';
import { newCopy } from './idle.ts';
import { attach, settledCopy } from './lifecycle.ts';
import { addName } from './names.ts';
import type { Parts } from './parts.ts';
import { obtainCopy } from './pool.ts';

/** A copy that holds a state, and is fit to become that branch's live one. */
export function obtainFor(parts: Parts, branch: Branch, state: State, task: Task): Promise<Copy> {
  const { project, login } = branch;
  const resuming = runningExpiries(branch, state.catalog);
  return obtainCopy(
    parts,
    { project, state, resuming, confined: login === 1, create: () => newCopy(parts, project) },
    task,
  );
}

/** Gives a branch its live copy and its route, if it has none. The caller holds the branch's lock. */
export async function bringLive(parts: Parts, given: Branch, task: Task): Promise<LiveCopy> {
  const branch = reload(parts.journal, given);
  const live = await settledCopy(parts, branch.id);
  if (live) return live;
  using state = new State(parts.history, headOf(branch));
  return await attach(parts, await obtainFor(parts, branch, state, task), branch, true);
}

/** `name` is how a client spelled the branch. */
export async function checkout(parts: Parts, branch: Branch, task: Task, name?: string): Promise<LiveCopy> {
  const { journal, routes, locks } = parts;
  using _lock = await locks.branch.acquire(branch.id);
  const copy = await bringLive(parts, branch, task);
  if (name !== undefined && !routes.leadsTo(name, copy)) {
    addName(journal, copy, { name, branch: branch.id, pin: null });
    routes.refresh(branch.project);
  }
  return copy;
}
