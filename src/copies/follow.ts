// Takes a branch's live copy along when the branch is reset.
import type { Task } from '../base/async/task.ts';
import type { Expiry } from '../base/catalog/expiry.ts';
import { hasCode } from '../base/errors.ts';
import { type Branch, reload } from '../history/branches.ts';
import { State } from '../history/documents/state.ts';
import { obtainFor } from './checkout.ts';
import { type Copy, capturedCopy, type LiveCopy } from './copy.ts';
import { runningExpiries } from './expiries.ts';
import { attach, detach, discard, evict, hold, isQuiet, moveCopy } from './lifecycle.ts';
import { backgroundTask, type Parts } from './parts.ts';

interface Jump {
  branch: Branch;
  to: State;
  /** The TTLs that do not run there. */
  held: Expiry[];
  /** Puts the branch's head at that state, in the journal. It may refuse. */
  commit: () => void;
}

/** The reset stands whatever becomes of the copy. A branch that is left without one gets it on its next command. */
async function finish(parts: Parts, branch: Branch, copy: Copy, steps: () => Promise<unknown>): Promise<void> {
  try {
    await steps();
  } catch (error) {
    parts.log.warn({ err: error, alias: branch.alias }, 'A working copy could not follow a reset');
    if (!capturedCopy(parts.journal, branch.id)) discard(parts, copy);
  }
}

/** Returns false, with nothing done, if the gate shows that the copy is not quiet. */
async function moveInPlace(parts: Parts, live: LiveCopy, { branch, to, commit }: Jump, task: Task): Promise<boolean> {
  using _held = await hold(parts, live);
  if (!isQuiet(parts, live)) return false;
  await parts.capture.barrier([branch.id]);
  const copy = await detach(parts, live, commit);
  await finish(parts, branch, copy, async () => {
    if (!isQuiet(parts, copy)) return discard(parts, copy);
    using from = new State(parts.history, { branch: branch.id, lsn: copy.lsn ?? 0 });
    const now = reload(parts.journal, branch);
    const uncancelled = { ...task, signal: backgroundTask(parts).signal };
    const moved = await moveCopy(parts, copy, { from, to, resuming: runningExpiries(now, to.catalog) }, uncancelled);
    await attach(parts, moved, now, false);
  });
  return true;
}

/** The new copy is built before the gate shuts, so that clients wait no longer than for a move. */
async function replace(parts: Parts, live: LiveCopy, { branch, to, held, commit }: Jump, task: Task): Promise<void> {
  const { journal, capture } = parts;
  const asItWillBe = { ...branch, heldExpiries: JSON.stringify(held) };
  // With no room for a second copy, the next command builds it. Clients of one that is not yet whole wait no longer for that.
  const building = live.pending === null ? obtainFor(parts, asItWillBe, to, task) : undefined;
  const next = await building?.catch((error: unknown) => {
    if (!hasCode(error, 'LIMIT_EXCEEDED')) throw error;
    return undefined;
  });
  let old: Copy;
  try {
    using _held = await hold(parts, live);
    await capture.barrier([branch.id]);
    old = await detach(parts, live, commit);
    await evict(parts, live);
  } catch (error) {
    if (next) discard(parts, next);
    throw error;
  }
  discard(parts, old);
  // Commands find no route meanwhile, and wait for the branch's lock as they do in a checkout.
  if (next) await finish(parts, branch, next, () => attach(parts, next, reload(journal, branch), true));
}

/** A write that is still running would land in the middle of a move, unseen. So such a copy is replaced instead. */
export async function jump(parts: Parts, given: Jump, task: Task): Promise<void> {
  const live = capturedCopy(parts.journal, given.branch.id);
  if (!live) return parts.journal.transaction(given.commit);
  const movable = live.role === 'live' && isQuiet(parts, live);
  if (!movable || !(await moveInPlace(parts, live, given, task))) await replace(parts, live, given, task);
}
