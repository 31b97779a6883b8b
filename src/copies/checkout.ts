import type { Task } from '../base/async/task.ts';
import { type Branch, reload } from '../history/branches.ts';
import { headOf } from '../history/positions.ts';
import { State } from '../history/state.ts';
import { retrying } from '../upstream/retry.ts';
import { attach, settledCopy } from './attach.ts';
import type { LiveCopy } from './copy.ts';
import { runningExpiries } from './expiries.ts';
import { newCopy } from './idle.ts';
import type { Parts } from './parts.ts';
import { obtainCopy } from './pool.ts';

/** Gives a branch its live copy and its route, if it has none. The caller holds the branch's lock. */
export async function bringLive(parts: Parts, given: Branch, task: Task, name?: string): Promise<LiveCopy> {
  const { journal, history, routes, roles, jobs } = parts;
  let copy = await settledCopy(parts, given.id);
  const branch = reload(journal, given);
  if (!copy) {
    using state = new State(history, headOf(branch));
    const resuming = runningExpiries(branch, state.catalog);
    const demand = {
      project: branch.project,
      state,
      resuming,
      unused: branch.login === 1,
      create: () => newCopy(parts, branch.project),
    };
    copy = await attach(parts, await obtainCopy(parts, demand, task), branch, true);
  }
  if (!routes.has(copy)) await retrying(jobs.signal, () => roles.sync(branch.project, branch.id));
  routes.publish(copy, name);
  return copy;
}

export async function checkout(parts: Parts, branch: Branch, task: Task, name?: string): Promise<LiveCopy> {
  using _lock = await parts.locks.branch.acquire(branch.id);
  return await bringLive(parts, branch, task, name);
}
