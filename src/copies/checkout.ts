import type { Watch } from '../async/watch.ts';
import { type Branch, reload } from '../history/branches.ts';
import { headOf } from '../history/positions.ts';
import { State } from '../history/state.ts';
import type { Tilde } from '../tilde.ts';
import { retrying } from '../upstream/retry.ts';
import { attach, settledCopy } from './attach.ts';
import type { LiveCopy } from './copy.ts';
import { runningExpiries } from './expiries.ts';
import { newCopy } from './idle.ts';
import { obtainCopy } from './pool.ts';

/** Gives a branch its live copy and its route, if it has none. The caller holds the branch's lock. */
export async function bringLive(tilde: Tilde, given: Branch, watch: Watch, name?: string): Promise<LiveCopy> {
  const { journal, history, routes, roles, jobs } = tilde;
  let copy = await settledCopy(tilde, given.id);
  const branch = reload(journal, given);
  if (!copy) {
    using state = new State(history, headOf(branch));
    const resuming = runningExpiries(branch, state.catalog);
    const demand = {
      project: branch.project,
      state,
      resuming,
      unused: branch.login === 1,
      create: () => newCopy(tilde, branch.project),
    };
    copy = await attach(tilde, await obtainCopy(tilde, demand, watch), branch, true);
  }
  if (!routes.has(copy)) await retrying(jobs.signal, () => roles.sync(branch.project, branch.id));
  routes.publish(copy, name);
  return copy;
}

export async function checkout(tilde: Tilde, branch: Branch, watch: Watch, name?: string): Promise<LiveCopy> {
  using _lock = await tilde.locks.acquire(branch.id);
  return await bringLive(tilde, branch, watch, name);
}
