// A copy's state machine. Each step changes its role together with its claim, capture, TTLs, grants and routes.
//
//   new ─▶ moving ─▶ settling ◀─▶ live      attach, settle, detach
//          moving ◀─▶ past                  openPast, advanceMirror, closePast
//          moving ◀─▶ spare                 keepAsSpare, moveCopy
//          moving, spare ─▶ dropping        discard

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Task } from '../base/async/task.ts';
import { TildeError } from '../base/errors.ts';
import { type Branch, branchById, noteStranded } from '../history/branches.ts';
import { changeOn } from '../history/changes.ts';
import { erasuresInEffect } from '../history/erasures.ts';
import { gapError, openGaps } from '../history/gaps.ts';
import { recordSoon } from '../history/journal/full-disk.ts';
import type { Journal } from '../history/journal/journal.ts';
import { findProjectById } from '../history/projects.ts';
import { clusterTimeNow } from '../upstream/change-stream.ts';
import { claimCopy, releaseCopy } from '../upstream/claims.ts';
import { Code, explain, ignoring } from '../upstream/errors.ts';
import type { LockScope } from '../upstream/locks.ts';
import { retrying } from '../upstream/retry.ts';
import { stateAtTip } from './compare.ts';
import {
  allCopies,
  type Copy,
  capturedCopies,
  capturedCopy,
  copyById,
  copyIn,
  highestCopyNumber,
  isAdopted,
  isCaptured,
  type LiveCopy,
  markUnquiet,
  reserveCopyNumbers,
  setLoading,
  transition,
} from './copy.ts';
import { dropSoon } from './drop.ts';
import { runningExpiries, setExpiries } from './expiries.ts';
import { shutGate } from './gate.ts';
import { type Move, move } from './move.ts';
import { forgetMappedNames, forgetNames } from './names.ts';
import type { Parts } from './parts.ts';
import { encodePending, pendingNames, withoutPending } from './pending.ts';
import type { Rules } from './routes.ts';

/** A TTL pass deletes every few milliseconds. */
const TTL_LOOKOUT_MS = 100;
/** More copies than a server can have numbered and not yet created. */
const UNSEEN_COPIES = 1000;

/** Whether nothing but Tilde's next step can write to a copy, once its clients have been stopped. */
export function isQuiet({ journal }: Pick<Parts, 'journal'>, { id }: Copy): boolean {
  const now = copyById(journal, id);
  return now?.unquiet === 0 && now.pending === null;
}

type Way = Pick<Move, 'from' | 'to'> & Partial<Pick<Move, 'resuming' | 'lazy'>>;

/** Moves a copy that nobody else can reach. It is discarded if that fails, here or in a crash. */
export async function moveCopy(parts: Parts, given: Copy, way: Way, task: Task): Promise<Copy> {
  const { journal, upstream } = parts;
  assert(!isAdopted(given), `${given.database} is adopted, and is moved.`);
  try {
    const copy = transition(journal, given, 'moving', { generation: randomUUID(), ...way.to.position });
    await parts.hook?.('moving');
    const whole = { upstream, database: copy.database, resuming: [], lazy: false, lacking: pendingNames(copy), ...way };
    const moved = { ...copy, pending: encodePending(await move(whole, task)) };
    if (moved.pending !== copy.pending) setLoading(journal, moved);
    await parts.hook?.('moved');
    return moved;
  } catch (error) {
    discard(parts, given);
    throw error;
  }
}

/** Records upstream whose copy this is. It is discarded if that fails. */
export async function claim(parts: Parts, copy: Copy, { alias, id: branch }: Branch): Promise<void> {
  const { upstream, installation, jobs } = parts;
  const record = { _id: copy.database, installation, alias, branch, generation: copy.generation ?? '' };
  const pending = [...pendingNames(copy)];
  await retrying(jobs.signal, () => claimCopy(upstream, { ...record, pending })).catch((error: unknown) => {
    discard(parts, copy);
    throw error;
  });
}

/** The TTLs that a branch's copy is to run. Those of a pending collection start when it has been loaded. */
function runningIn({ history }: Pick<Parts, 'history'>, branch: number, copy: Copy) {
  using state = stateAtTip(history, branch);
  // Loads may have ended since the caller read the copy.
  const catalog = withoutPending(state.catalog, copyById(history.journal, copy.id) ?? copy);
  return { catalog, expiries: runningExpiries(branchById(history.journal, branch), catalog) };
}

async function switchExpiries(parts: Parts, copy: LiveCopy, mode: 'pause' | 'run'): Promise<void> {
  const { branch, database } = copy;
  const { catalog, expiries } = runningIn(parts, branch, copy);
  for (const expiry of expiries) {
    // DDL past the proxy may have removed it meanwhile. The next look at the catalog puts history right.
    await setExpiries({ upstream: parts.upstream, database }, catalog, [expiry], mode).catch(
      ignoring(Code.namespaceNotFound, Code.indexNotFound),
    );
  }
}

export function quarantineError(journal: Journal, { branch, problem }: LiveCopy): TildeError {
  const { alias } = branchById(journal, branch);
  return new TildeError(
    'UPSTREAM_ERROR',
    `The working copy of ${alias} is quarantined, since its TTLs could not be started. ${problem}`,
    `Tilde keeps trying. To build it again from history, run: tilde release ${alias}`,
  );
}

/** Starts a settling copy's TTLs, and makes it live. If MongoDB refuses that, it is quarantined. It can be repeated. */
export async function settle(parts: Parts, copy: LiveCopy): Promise<LiveCopy> {
  const { journal, capture, jobs, log } = parts;
  try {
    await retrying(jobs.signal, () => switchExpiries(parts, copy, 'run'));
  } catch (cause) {
    jobs.signal.throwIfAborted();
    const problem = explain(cause).message;
    if (problem !== copy.problem) log.error({ err: cause, database: copy.database }, 'A working copy is quarantined');
    throw quarantineError(journal, transition(journal, copy, 'settling', { branch: copy.branch, problem }));
  }
  const live = await capture.at(() => transition(journal, copy, 'live', { branch: copy.branch }));
  capture.inspect(copy.branch);
  return live;
}

/** Lets clients at a live or past copy: first its grants, and then its routes. */
export const admit = ({ routes, jobs }: Pick<Parts, 'routes' | 'jobs'>, { project }: Copy): Promise<void> =>
  retrying(jobs.signal, () => routes.publish(project));

/** Makes a copy that holds a branch's head that branch's live one. `handover` is false for one that it had before. */
export async function attach(parts: Parts, copy: Copy, branch: Branch, handover: boolean): Promise<LiveCopy> {
  const { journal, capture } = parts;
  await claim(parts, copy, branch);
  const role = runningIn(parts, branch.id, copy).expiries.length > 0 ? 'settling' : 'live';
  const attached = await capture.at((now) =>
    transition(journal, copy, role, {
      branch: branch.id,
      lsn: null,
      used: 1,
      ...(handover && { since: String(now), loaded: '[]' }),
    }),
  );
  await parts.hook?.('attached');
  if (openGaps(journal, branch.id).length > 0) capture.inspect(branch.id);
  const live = role === 'live' ? attached : await settle(parts, attached);
  await admit(parts, live);
  return live;
}

/** Starts to capture a user's own database, which has been claimed. `action` runs at that very place in the stream. */
export async function attachAdopted<Result>(parts: Parts, copy: Copy, branch: Branch, action: () => Result) {
  const result = await parts.capture.at(() => {
    transition(parts.journal, copy, 'live', { branch: branch.id, used: 1 });
    return action();
  });
  parts.capture.inspect(branch.id);
  await admit(parts, copy);
  return result;
}

/**
 * Holds a copy's clients at its gate until it is disposed. Meanwhile its routes and grants stay, whatever becomes of it.
 * They are those of its new role by the time that the gate opens.
 */
export async function hold(parts: Parts, copy: Copy, changing?: LockScope): Promise<Disposable> {
  using stack = new DisposableStack();
  const { quiet } = stack.use(await shutGate(parts, copy, changing));
  stack.use(parts.routes.keep(copy));
  if (!quiet) markUnquiet(parts.journal, copy);
  return stack.move();
}

/** Ends the cursors and transactions that clients still have on a copy. */
export async function evict({ proxy, journal }: Pick<Parts, 'proxy' | 'journal'>, copy: Copy): Promise<void> {
  const { quiet } = await proxy.evict(copy.database);
  if (!quiet && copy.role !== 'past') markUnquiet(journal, copy);
}

/** One of Tilde's own writes to this database was not answered. A copy in any other role is dropped after that. */
export function noteUnanswered({ journal, jobs }: Pick<Parts, 'journal' | 'jobs'>, database: string): void {
  recordSoon(jobs, `Marking ${database}`, () => {
    const copy = copyIn(journal, database);
    if (copy && isCaptured(copy)) markUnquiet(journal, copy);
  });
}

/** A TTL pass that has begun outlives the pause. Returns false if the copy may still be losing documents. */
async function pauseExpiries(parts: Parts, live: LiveCopy): Promise<boolean> {
  const { journal, capture, log } = parts;
  try {
    await switchExpiries(parts, live, 'pause');
    await capture.barrier();
    const { tip } = branchById(journal, live.branch);
    await sleep(TTL_LOOKOUT_MS);
    await capture.barrier();
    return branchById(journal, live.branch).tip === tip;
  } catch (error) {
    log.warn({ err: error, database: live.database }, "A copy's TTLs could not be paused, so it will be dropped");
    return false;
  }
}

/**
 * Takes a copy that is held out of capture. `action` runs at that very place in the stream, when the copy holds exactly
 * the head. If it throws, the copy stays. What is returned must be moved if it is quiet, and else discarded.
 */
export async function detach(parts: Parts, live: LiveCopy, action: () => void): Promise<Copy> {
  const { journal, capture } = parts;
  const mayStrand = copyById(journal, live.id)?.unquiet === 1;
  if (live.role === 'settling' || !isQuiet(parts, live)) markUnquiet(journal, live);
  const pausing = isQuiet(parts, live) && runningIn(parts, live.branch, live).expiries.length > 0;
  if (pausing) await capture.at(() => transition(journal, live, 'settling'));
  try {
    if (pausing && !(await pauseExpiries(parts, live))) markUnquiet(journal, live);
    await parts.hook?.('detaching');
    return await capture.at(() => {
      const { id, alias, open, head } = branchById(journal, live.branch);
      const [gap] = openGaps(journal, id);
      if (gap) throw gapError(journal, gap);
      // Until a gated change's events are appended, the copy is ahead of the head with no transaction open.
      if (open !== null || changeOn(journal, id)?.staging)
        throw new TildeError('CONFLICT', `${alias} is being written.`, 'Try again.');
      const copy = transition(journal, live, 'moving', { lsn: head });
      if (mayStrand) noteStranded(journal, id);
      action();
      return copy;
    });
  } catch (error) {
    if (pausing) await settle(parts, live);
    throw error;
  }
}

/** Stops capturing a copy whose content no longer matters, and drops it. */
export async function abandon(parts: Parts, live: LiveCopy): Promise<void> {
  const { journal } = parts;
  const copy = await parts.capture.at(() => {
    if (copyById(journal, live.id)?.unquiet) noteStranded(journal, live.branch);
    return transition(journal, live, 'moving');
  });
  parts.routes.refresh(live.project);
  discard(parts, copy);
}

/** Makes a copy that has been moved to a position the read-only one for it. It is discarded if that fails. */
export async function openPast(parts: Parts, copy: Copy, prepare: () => Promise<Rules>, mirror = false): Promise<Copy> {
  try {
    const rules = JSON.stringify(await prepare());
    const since = String(await clusterTimeNow(parts.upstream));
    forgetNames(parts.journal, copy);
    return transition(parts.journal, copy, 'past', { used: 1, since, rules, loaded: '[]', mirror: mirror ? 1 : 0 });
  } catch (error) {
    discard(parts, copy);
    throw error;
  }
}

/** Moves a mirror that is held to another head. Its clients keep it, and their cursors. */
export async function advanceMirror(parts: Parts, mirror: Copy, way: Way, rules: Rules, task: Task): Promise<void> {
  const moved = await moveCopy(parts, mirror, way, task);
  try {
    transition(parts.journal, moved, 'past', { rules: JSON.stringify(rules) });
  } catch (error) {
    discard(parts, moved);
    throw error;
  }
}

/** Takes a past copy that is held from its clients. */
export async function closePast(parts: Parts, copy: Copy): Promise<Copy> {
  await evict(parts, copy);
  return transition(parts.journal, copy, 'moving', { rules: null, mirror: 0 });
}

/** For a copy that has been taken from its clients. Nobody may keep a name for it or a right to it, since others are next. */
export async function disown({ journal, routes, upstream, installation }: Parts, copy: Copy): Promise<void> {
  forgetNames(journal, copy);
  await routes.publish(copy.project);
  await releaseCopy(upstream, installation, copy.database);
}

/** For a copy that has been moved and serves nobody. */
export function keepAsSpare(parts: Parts, copy: Copy, overwritten = true): void {
  const { journal, jobs } = parts;
  recordSoon(jobs, `Keeping ${copy.database}`, () => {
    // While a full disk put this off, the project may have been deleted, and nothing would look at its spares again.
    const stage = findProjectById(journal, copy.project)?.stage;
    if (stage !== 'ready' && stage !== 'creating') return discard(parts, copy);
    transition(journal, copy, 'spare', { overwritten: overwritten ? 1 : 0 });
  });
}

/** For a copy that is neither captured nor serving. It can be repeated. */
export function discard(parts: Parts, copy: Copy): void {
  const { journal, jobs } = parts;
  const role = () => copyById(journal, copy.id)?.role ?? 'dropping';
  const write = () => {
    if (role() !== 'dropping') transition(journal, copy, 'dropping', { branch: null, lsn: null });
    dropSoon(parts, copy);
  };
  // A spare may be taken at any moment, so its end cannot be put off.
  if (role() === 'spare') write();
  else recordSoon(jobs, `Discarding ${copy.database}`, write);
}

/**
 * At start, before there are routes or capture. `quiet` names the databases on which the last stop saw every write end.
 * Returns the copies that it has taken from their clients.
 */
export function afterRestart(journal: Journal, quiet: string[]): Copy[] {
  return journal.transaction(() => {
    // An erasure may have stopped after history had lost its documents, and before the past copies had.
    const erasing = new Set(erasuresInEffect(journal).map(({ project }) => project));
    const taken = allCopies(journal, 'past').filter(({ project }) => erasing.has(project));
    for (const copy of taken) transition(journal, copy, 'moving');
    // A move that was cut short leaves a state that nobody knows. Its branch is whole in history, and is built again.
    for (const copy of allCopies(journal, 'moving')) transition(journal, copy, 'dropping', { branch: null, lsn: null });
    for (const copy of capturedCopies(journal)) if (!quiet.includes(copy.database)) markUnquiet(journal, copy);
    forgetMappedNames(journal);
    return taken;
  });
}

/**
 * At start, for a copy of a state directory whose original may still be served. Between two markers, that server can
 * have moved any copy that is not captured, and made new ones. `highest` is the highest number upstream.
 */
export function distrustCopies(journal: Journal, highest: number): void {
  journal.transaction(() => {
    for (const copy of allCopies(journal))
      if (copy.role === 'spare' || copy.role === 'past') transition(journal, copy, 'moving');
    reserveCopyNumbers(journal, Math.max(highest, highestCopyNumber(journal)) + UNSEEN_COPIES);
  });
}

/** A branch's live copy, also where a failure has left it settling. The caller holds the branch's lock. */
export async function settledCopy(parts: Parts, branch: number): Promise<LiveCopy | undefined> {
  const copy = capturedCopy(parts.journal, branch);
  const live = copy?.role === 'settling' ? await settle(parts, copy) : copy;
  if (live && (live !== copy || !parts.routes.isGranted(live))) await admit(parts, live);
  return live;
}
