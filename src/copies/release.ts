// Takes copies away from their clients.
import { TildeError } from '../errors.ts';
import { type Branch, branchById } from '../history/branches.ts';
import { openGaps } from '../history/gaps.ts';
import { holderOf } from '../history/lineage.ts';
import { headOf } from '../history/positions.ts';
import { projectById } from '../history/projects.ts';
import { State } from '../history/state.ts';
import type { Tilde } from '../tilde.ts';
import { detach, settledCopy } from './attach.ts';
import { type Copy, capturedCopy, copiesOf, isAdopted, type LiveCopy, updateCopy } from './copy.ts';
import { cutOff, shutGate } from './gate.ts';
import { discard, recycle, stateOf } from './pool.ts';

/** Nobody may keep a right to a copy that is about to serve someone else. */
async function revoke(tilde: Tilde, copy: Copy, ...branches: number[]): Promise<void> {
  await tilde.roles.sync(copy.project, ...branches).catch((error: unknown) => {
    discard(tilde, copy);
    throw error;
  });
}

/**
 * Gives up a branch's copy, once history is known to hold all that it does. `stillWanted` is asked behind the gate.
 * The caller holds the branch's lock.
 */
export async function release(tilde: Tilde, branch: Branch, stillWanted = async () => true): Promise<void> {
  const { journal, history, capture } = tilde;
  const live = await settledCopy(tilde, branch.id);
  if (!live) return;
  if (isAdopted(live)) {
    const message = `${branch.alias} is the adopted database ${projectById(journal, branch.project).adopted}.`;
    throw new TildeError('UNSUPPORTED', message, 'It stays live as long as its project exists.');
  }
  await capture.barrier();
  await capture.rescan(branch.id);
  let copy: Copy;
  {
    using _gate = await shutGate(tilde, live);
    if (!(await stillWanted())) return;
    await capture.barrier([branch.id]);
    await tilde.proxy.evict(live.database);
    [copy] = await detach(tilde, live, () => {});
    tilde.routes.withdraw(live);
  }
  await revoke(tilde, copy, branch.id);
  using state = new State(history, { branch: branch.id, lsn: copy.lsn ?? 0 });
  await recycle(tilde, copy, state, state);
}

/** Stops capturing a copy whose content no longer matters, and drops it. */
export async function abandon(tilde: Tilde, live: LiveCopy): Promise<void> {
  tilde.routes.withdraw(live);
  discard(tilde, await tilde.capture.at(() => updateCopy(tilde.journal, live, { role: 'moving' })));
}

/**
 * For a branch that has just been marked as deleted, and whose history stays for as long as it has a live copy. That
 * goes back to the fork point, to be a spare.
 */
export async function takeFromDeleted(tilde: Tilde, branch: Branch, reuse: boolean): Promise<void> {
  const { journal, history } = tilde;
  const live = capturedCopy(journal, branch.id);
  if (!live) return;
  try {
    using _gate = await shutGate(tilde, live);
    await cutOff(tilde, live);
    await tilde.capture.barrier();
    if (!reuse || branch.parent === null || openGaps(journal, branch.id).length > 0) return;
    using to = new State(history, { branch: branch.parent, lsn: branch.base });
    using from = new State(history, headOf(branchById(journal, branch.id)));
    const [copy] = await detach(tilde, live, () => {
      if (holderOf(journal, headOf(branchById(journal, branch.id))).lsn !== from.position.lsn)
        throw new Error('It was still being written.');
    });
    await revoke(tilde, copy, branch.id);
    await recycle(tilde, copy, from, to);
  } catch (error) {
    tilde.log.warn({ err: error, alias: branch.alias }, "A deleted branch's copy is dropped rather than kept");
  } finally {
    if (capturedCopy(journal, branch.id)) {
      await abandon(tilde, live);
      await tilde.roles.sync(branch.project);
    }
  }
}

export const pastLock = (project: number, { branch, lsn }: Pick<Copy, 'branch' | 'lsn'>) =>
  `past ${project} ${branch} ${lsn}`;

/** `stillWanted` is asked behind the gate. */
export async function retirePast(tilde: Tilde, given: Copy, stillWanted = async () => true): Promise<void> {
  using _lock = await tilde.locks.acquire(pastLock(given.project, given));
  const current = copiesOf(tilde.journal, given.project, 'past').find(({ id }) => id === given.id);
  if (current?.generation !== given.generation) return;
  let copy: Copy;
  {
    using _gate = await shutGate(tilde, given);
    if (!(await stillWanted())) return;
    await cutOff(tilde, given);
    copy = updateCopy(tilde.journal, given, { role: 'moving' });
  }
  await revoke(tilde, copy);
  using state = stateOf(tilde, copy);
  if (state) await recycle(tilde, copy, state, state);
  else discard(tilde, copy);
}
