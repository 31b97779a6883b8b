// Takes copies away from their clients.
import { TildeError } from '../base/errors.ts';
import { type Branch, branchById } from '../history/branches.ts';
import { openGaps } from '../history/gaps.ts';
import { holderOf } from '../history/lineage.ts';
import { headOf } from '../history/positions.ts';
import { projectById } from '../history/projects.ts';
import { State } from '../history/state.ts';
import { detach, settledCopy } from './attach.ts';
import { type Copy, capturedCopy, copiesOf, isAdopted, type LiveCopy, updateCopy } from './copy.ts';
import { cutOff, shutGate } from './gate.ts';
import type { Parts } from './parts.ts';
import { discard, recycle, stateOf } from './pool.ts';

/** Nobody may keep a right to a copy that is about to serve someone else. */
async function revoke(parts: Parts, copy: Copy, ...branches: number[]): Promise<void> {
  await parts.roles.sync(copy.project, ...branches).catch((error: unknown) => {
    discard(parts, copy);
    throw error;
  });
}

/**
 * Gives up a branch's copy, once history is known to hold all that it does. `stillWanted` is asked behind the gate.
 * The caller holds the branch's lock.
 */
export async function release(parts: Parts, branch: Branch, stillWanted = async () => true): Promise<void> {
  const { journal, history, capture } = parts;
  const live = await settledCopy(parts, branch.id);
  if (!live) return;
  if (isAdopted(live)) {
    const message = `${branch.alias} is the adopted database ${projectById(journal, branch.project).adopted}.`;
    throw new TildeError('UNSUPPORTED', message, 'It stays live as long as its project exists.');
  }
  await capture.barrier();
  await capture.rescan(branch.id);
  let copy: Copy;
  {
    using _gate = await shutGate(parts, live);
    if (!(await stillWanted())) return;
    await capture.barrier([branch.id]);
    await parts.proxy.evict(live.database);
    [copy] = await detach(parts, live, () => {});
    parts.routes.withdraw(live);
  }
  await revoke(parts, copy, branch.id);
  using state = new State(history, { branch: branch.id, lsn: copy.lsn ?? 0 });
  await recycle(parts, copy, state, state);
}

/** Stops capturing a copy whose content no longer matters, and drops it. */
export async function abandon(parts: Parts, live: LiveCopy): Promise<void> {
  parts.routes.withdraw(live);
  discard(parts, await parts.capture.at(() => updateCopy(parts.journal, live, { role: 'moving' })));
}

/**
 * For a branch that has just been marked as deleted, and whose history stays for as long as it has a live copy. That
 * goes back to the fork point, to be a spare.
 */
export async function takeFromDeleted(parts: Parts, branch: Branch, reuse: boolean): Promise<void> {
  const { journal, history } = parts;
  const live = capturedCopy(journal, branch.id);
  if (!live) return;
  try {
    using _gate = await shutGate(parts, live);
    await cutOff(parts, live);
    await parts.capture.barrier();
    if (!reuse || branch.parent === null || openGaps(journal, branch.id).length > 0) return;
    using to = new State(history, { branch: branch.parent, lsn: branch.base });
    using from = new State(history, headOf(branchById(journal, branch.id)));
    const [copy] = await detach(parts, live, () => {
      if (holderOf(journal, headOf(branchById(journal, branch.id))).lsn !== from.position.lsn)
        throw new Error('It was still being written.');
    });
    await revoke(parts, copy, branch.id);
    await recycle(parts, copy, from, to);
  } catch (error) {
    parts.log.warn({ err: error, alias: branch.alias }, "A deleted branch's copy is dropped rather than kept");
  } finally {
    if (capturedCopy(journal, branch.id)) {
      await abandon(parts, live);
      await parts.roles.sync(branch.project);
    }
  }
}

export const pastLock = ({ branch, lsn }: Pick<Copy, 'branch' | 'lsn'>) => `${branch ?? 0}:${lsn ?? 0}` as const;

/** `stillWanted` is asked behind the gate. */
export async function retirePast(parts: Parts, given: Copy, stillWanted = async () => true): Promise<void> {
  using _lock = await parts.locks.past.acquire(pastLock(given));
  const current = copiesOf(parts.journal, given.project, 'past').find(({ id }) => id === given.id);
  if (current?.generation !== given.generation) return;
  let copy: Copy;
  {
    using _gate = await shutGate(parts, given);
    if (!(await stillWanted())) return;
    await cutOff(parts, given);
    copy = updateCopy(parts.journal, given, { role: 'moving' });
  }
  await revoke(parts, copy);
  using state = stateOf(parts, copy);
  if (state) await recycle(parts, copy, state, state);
  else discard(parts, copy);
}
