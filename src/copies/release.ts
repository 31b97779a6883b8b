// Takes copies away from their clients.
import { TildeError } from '../base/errors.ts';
import { type Branch, branchById } from '../history/branches.ts';
import { State } from '../history/documents/state.ts';
import { openGaps } from '../history/gaps.ts';
import { headOf } from '../history/positions.ts';
import { isLocked } from '../upstream/locks.ts';
import { type Copy, capturedCopy, copyById, isAdopted, type LiveCopy } from './copy.ts';
import { abandon, closePast, detach, evict, hold, isQuiet } from './lifecycle.ts';
import type { Parts } from './parts.ts';
import { recycle, stateOf } from './pool.ts';

const LOCK_LOOK_MS = 100;

/** A sandbox's user can have started a write past the proxy, where no gate sees it. */
const mayBeReused = (branch: Branch): boolean => branch.login === 0;

/**
 * Gives up a branch's copy, once history is known to hold all that it does. `stillWanted` is asked behind the gate.
 * The caller holds the branch's lock.
 */
export async function release(parts: Parts, branch: Branch, stillWanted = async () => true): Promise<void> {
  const { journal, history, capture } = parts;
  const live = capturedCopy(journal, branch.id);
  if (!live) return;
  if (isAdopted(live)) {
    const message = `${branch.alias} is the adopted database ${live.database}.`;
    throw new TildeError('UNSUPPORTED', message, 'It stays live as long as its project exists.');
  }
  await capture.barrier();
  await capture.rescan(branch.id);
  let copy: Copy;
  {
    using _held = await hold(parts, live);
    if (!(await stillWanted())) return;
    await capture.barrier([branch.id]);
    await evict(parts, live);
    copy = await detach(parts, live, () => {});
  }
  using state = mayBeReused(branch) ? new State(history, { branch: branch.id, lsn: copy.lsn ?? 0 }) : undefined;
  await recycle(parts, copy, state);
}

async function backToForkPoint(parts: Parts, live: LiveCopy, parent: number, base: number): Promise<void> {
  const { journal, history, capture } = parts;
  using stack = new DisposableStack();
  using held = new DisposableStack();
  held.use(await hold(parts, live, []));
  await evict(parts, live);
  await capture.barrier();
  if (!isQuiet(parts, live) || openGaps(journal, live.branch).length > 0) return;
  // A transaction past the proxy could still commit into the spare. A deletion does not wait for it.
  if (await isLocked(parts.upstream, live.database, 'database', LOCK_LOOK_MS)) return;
  // The branch's history may be reclaimed as soon as its copy has left capture, so it is opened before.
  const branch = branchById(journal, live.branch);
  const from = stack.use(new State(history, headOf(branch)));
  const to = stack.use(new State(history, { branch: parent, lsn: base }));
  const copy = await detach(parts, live, () => {});
  held.dispose();
  await recycle(parts, copy, copy.lsn === branch.head ? from : undefined, to);
}

/**
 * For a branch that has been marked as deleted, or whose project is being deleted. Its copy goes back to the fork point,
 * to be a spare, if `reuse` asks for that and it can. The caller holds the branch's lock.
 */
export async function takeFromDeleted(parts: Parts, branch: Branch, reuse: boolean): Promise<void> {
  const { journal, log } = parts;
  const live = capturedCopy(journal, branch.id);
  if (!live) return;
  try {
    if (reuse && branch.parent !== null && mayBeReused(branch) && isQuiet(parts, live))
      await backToForkPoint(parts, live, branch.parent, branch.base);
    else await evict(parts, live);
  } catch (error) {
    log.warn({ err: error, alias: branch.alias }, "A deleted branch's copy is dropped rather than kept");
  }
  if (capturedCopy(journal, branch.id)) await abandon(parts, live);
}

/** Takes a past copy from its clients. `stillWanted` is asked behind the gate. The caller holds the position's lock. */
export async function takePast(parts: Parts, given: Copy, stillWanted = async () => true): Promise<Copy | undefined> {
  const now = copyById(parts.journal, given.id);
  if (now?.role !== 'past' || now.generation !== given.generation) return undefined;
  using _held = await hold(parts, now, []);
  return (await stillWanted()) ? await closePast(parts, now) : undefined;
}

export async function retirePast(parts: Parts, given: Copy, stillWanted?: () => Promise<boolean>): Promise<void> {
  const copy = await takePast(parts, given, stillWanted);
  if (!copy) return;
  using state = stateOf(parts, copy);
  await recycle(parts, copy, state);
}
