// A copy's way into capture and out of it.
import { setTimeout as sleep } from 'node:timers/promises';
import { TildeError } from '../base/errors.ts';
import { type Branch, branchById } from '../history/branches.ts';
import { gapError, openGaps } from '../history/gaps.ts';
import { claimCopy } from '../upstream/claims.ts';
import { Code, ignoring } from '../upstream/errors.ts';
import { retrying } from '../upstream/retry.ts';
import { stateAtTip } from './compare.ts';
import { type Copy, capturedCopy, type LiveCopy, updateCopy } from './copy.ts';
import { runningExpiries, setExpiries } from './expiries.ts';
import type { Parts } from './parts.ts';
import { discard } from './pool.ts';

/** A TTL pass deletes every few milliseconds, and gives an index about a second. */
const QUIET_MS = 100;
const QUIET_TRIES = 100;

const beingWritten = ({ alias }: Branch) => new TildeError('CONFLICT', `${alias} is being written.`, 'Try again.');

/** Pausing a TTL does not end a pass that has begun, and what that deletes must still be captured. */
async function outlastExpiries({ journal, capture }: Parts, branch: number): Promise<void> {
  for (let tries = 0; tries < QUIET_TRIES; tries++) {
    const { tip } = branchById(journal, branch);
    await sleep(QUIET_MS);
    await capture.barrier();
    if (branchById(journal, branch).tip === tip) return;
  }
  throw beingWritten(branchById(journal, branch));
}

async function switchExpiries({ history, upstream }: Parts, { branch, database }: LiveCopy, mode: 'pause' | 'run') {
  using state = stateAtTip(history, branch);
  const expiries = runningExpiries(branchById(history.journal, branch), state.catalog);
  await setExpiries({ upstream, database }, state.catalog, expiries, mode);
}

function hasRunningExpiries({ history }: Parts, branch: number): boolean {
  using state = stateAtTip(history, branch);
  return runningExpiries(branchById(history.journal, branch), state.catalog).length > 0;
}

/** Starts a settling copy's TTLs, and makes it live. It can be repeated after a crash. */
export async function settle(parts: Parts, copy: LiveCopy): Promise<LiveCopy> {
  // DDL past the proxy may have removed one meanwhile. The look at the catalog then puts history right.
  const run = () => switchExpiries(parts, copy, 'run').catch(ignoring(Code.namespaceNotFound, Code.indexNotFound));
  await retrying(parts.jobs.signal, run);
  const live = await parts.capture.at(() => updateCopy(parts.journal, copy, { role: 'live', branch: copy.branch }));
  parts.capture.inspect(copy.branch);
  return live;
}

/** A branch's live copy, also where a failure has left it settling. The caller holds the branch's lock. */
export async function settledCopy(parts: Parts, branch: number): Promise<LiveCopy | undefined> {
  const copy = capturedCopy(parts.journal, branch);
  return copy?.role === 'settling' ? await settle(parts, copy) : copy;
}

/** Records upstream whose copy this is. */
export const claimFor = ({ upstream, installation }: Parts, copy: Copy, { alias, id }: Branch): Promise<void> =>
  claimCopy(upstream, { _id: copy.database, installation, alias, branch: id, generation: copy.generation ?? '' });

/** Makes a copy that holds a branch's head that branch's live one. `handover` is false for one that it had before. */
export async function attach(parts: Parts, copy: Copy, branch: Branch, handover: boolean): Promise<LiveCopy> {
  const { journal, capture, jobs } = parts;
  await retrying(jobs.signal, () => claimFor(parts, copy, branch)).catch((error: unknown) => {
    discard(parts, copy);
    throw error;
  });
  const role = hasRunningExpiries(parts, branch.id) ? 'settling' : 'live';
  const attached = await capture.at((now) =>
    updateCopy(journal, copy, {
      role,
      branch: branch.id,
      lsn: null,
      used: 1,
      since: handover ? String(now) : copy.since,
    }),
  );
  await parts.hook?.('attached');
  if (openGaps(journal, branch.id).length > 0) capture.inspect(branch.id);
  return role === 'live' ? attached : await settle(parts, attached);
}

/**
 * Takes a live copy out of capture, behind its shut gate. `action` runs at that very place in the stream, when the
 * copy holds exactly the head. If it throws, the copy stays live.
 */
export async function detach<Result>(parts: Parts, live: LiveCopy, action: () => Result): Promise<[Copy, Result]> {
  const { journal, capture } = parts;
  const pausing = hasRunningExpiries(parts, live.branch);
  if (pausing) await capture.at(() => updateCopy(journal, live, { role: 'settling' }));
  try {
    if (pausing) {
      await switchExpiries(parts, live, 'pause');
      await outlastExpiries(parts, live.branch);
    }
    await parts.hook?.('detaching');
    return await capture.at(() => {
      const branch = branchById(journal, live.branch);
      const [gap] = openGaps(journal, branch.id);
      if (gap) throw gapError(journal, gap);
      if (branch.open !== null) throw beingWritten(branch);
      return [updateCopy(journal, live, { role: 'moving', lsn: branch.head }), action()];
    });
  } catch (error) {
    if (pausing) await settle(parts, live);
    throw error;
  }
}
