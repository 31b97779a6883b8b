// A followed `main` is never live. Clients read a mirror: a read-only copy that is moved to each new head behind the gate.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Task } from '../base/async/task.ts';
import { type Branch, branchById, reload } from '../history/branches.ts';
import { State } from '../history/documents/state.ts';
import { headOf } from '../history/positions.ts';
import { projectById } from '../history/projects.ts';
import { followingOn } from '../history/sources.ts';
import { type LiveCopy, mirrorOf } from './copy.ts';
import { admit, advanceMirror, hold, openPast } from './lifecycle.ts';
import { pastLock } from './locks.ts';
import { backgroundTask, type Parts } from './parts.ts';
import { obtainReadOnly, rulesOf } from './past.ts';
import { stateOf } from './pool.ts';
import { retirePast } from './release.ts';

/** Clients have the gate open for this long between moves, or for several times as long as the last move took. */
const PAUSE = { leastMs: 100, factor: 3, mostMs: 10_000 };

const lockMirror = ({ locks }: Parts, branch: number) => locks.past.acquire(pastLock({ branch, lsn: null, mirror: 1 }));

/** During a gap the mirror stays at the last head that was whole. The caller holds its lock. */
async function catchUp(parts: Parts, branch: number, task: Task): Promise<void> {
  const { journal, history } = parts;
  const mirror = mirrorOf(journal, branch);
  if (!mirror) return;
  if (!followingOn(journal, branch)) return await retirePast(parts, mirror);
  using to = new State(history, headOf(branchById(journal, branch)));
  if (to.position.lsn === mirror.lsn || to.gaps.length > 0) return;
  using from = stateOf(parts, mirror);
  if (!from || from.gaps.length > 0) return await retirePast(parts, mirror);
  using _held = await hold(parts, mirror, []);
  await advanceMirror(parts, mirror, { from, to }, rulesOf(to), task);
}

export function advanceMirrorSoon(parts: Parts, branch: number): void {
  const { jobs, journal } = parts;
  if (!mirrorOf(journal, branch, true)) return;
  const name = `Moving the mirror of branch ${branch}`;
  jobs.start(name, async () => {
    const startMs = performance.now();
    try {
      using _lock = await lockMirror(parts, branch);
      await catchUp(parts, branch, backgroundTask(parts));
    } catch (error) {
      // A long read may have kept the gate from shutting, and no later write need come to ask again.
      advanceMirrorSoon(parts, branch);
      throw error;
    } finally {
      const pauseMs = Math.min(Math.max(PAUSE.leastMs, PAUSE.factor * (performance.now() - startMs)), PAUSE.mostMs);
      await sleep(pauseMs, undefined, { signal: jobs.signal });
    }
  });
}

/** The mirror at the head, with its routes. Undefined if the branch follows nothing. */
export async function serveMirror(parts: Parts, given: Branch, task: Task): Promise<LiveCopy | undefined> {
  const { journal, history, routes } = parts;
  const { id, project } = given;
  if (!followingOn(journal, id) && !mirrorOf(journal, id, true)) return undefined;
  using _lock = await lockMirror(parts, id);
  await catchUp(parts, id, backgroundTask(parts));
  if (!followingOn(journal, id) || projectById(journal, project).stage !== 'ready') return undefined;
  let mirror = mirrorOf(journal, id);
  if (!mirror) {
    using state = new State(history, headOf(reload(journal, given)));
    state.checkKnown();
    const built = await obtainReadOnly(parts, project, state, task);
    mirror = { ...(await openPast(parts, built, () => Promise.resolve(rulesOf(state)), true)), branch: id };
    advanceMirrorSoon(parts, id);
  } else if (routes.isGranted(mirror)) return mirror;
  await admit(parts, mirror);
  return mirror;
}

export async function retireMirror(parts: Parts, branch: number): Promise<void> {
  using _lock = await lockMirror(parts, branch);
  const mirror = mirrorOf(parts.journal, branch);
  if (mirror) await retirePast(parts, mirror);
}
