// Stepping through history: an idle past copy moves on to the next position, where a new one would be loaded whole.
import type { Task } from '../base/async/task.ts';
import type { State } from '../history/documents/state.ts';
import { SMALL_COST } from './budget.ts';
import { type Copy, copiesOf } from './copy.ts';
import { idleAmong, isIdle } from './idle.ts';
import { discard, moveCopy } from './lifecycle.ts';
import { pastLock } from './locks.ts';
import { moveCost } from './move.ts';
import { namesOf } from './names.ts';
import type { Parts } from './parts.ts';
import { isBegun, pendingIn, pendingNames } from './pending.ts';
import { stateOf } from './pool.ts';
import { takePast } from './release.ts';

/** Only the nearest by LSN are weighed. */
const WEIGHED = 8;
/** A position that is asked for again within this time gets a copy of its own. */
const VACATED_MS = 10_000;

function isMovable({ journal, loads }: Parts, copy: Copy): boolean {
  const isPinned = namesOf(journal, copy).some(({ pin }) => pin !== null);
  return !isPinned && !copy.unquiet && !loads.isRunning(copy.id) && !pendingIn(copy).some(isBegun);
}

async function cheapest(parts: Parts, project: number, to: State): Promise<Copy | undefined> {
  const cold = moveCost(undefined, to);
  if (cold <= SMALL_COST) return undefined;
  const distance = ({ lsn }: Copy) => Math.abs((lsn ?? 0) - to.position.lsn);
  const idle = await idleAmong(parts, () => copiesOf(parts.journal, project, 'past'), 0);
  const weighed = idle
    .filter((copy) => isMovable(parts, copy))
    .sort((a, b) => distance(a) - distance(b))
    .slice(0, WEIGHED)
    .map((copy) => {
      using from = stateOf(parts, copy);
      return { copy, saved: from ? cold - moveCost(from, to, pendingNames(copy)) : 0 };
    });
  return weighed.filter(({ saved }) => saved > SMALL_COST).sort((a, b) => b.saved - a.saved)[0]?.copy;
}

/** A copy in the wanted state, with the role `moving`, if a past copy that nobody is using is near enough. */
export async function moveNeighbour(parts: Parts, project: number, to: State, task: Task): Promise<Copy | undefined> {
  const { locks, vacated, metrics, log } = parts;
  // Two readers would otherwise take one copy from each other at every command.
  if (vacated.has(pastLock(to.position))) return undefined;
  const near = await cheapest(parts, project, to);
  using lock = near && locks.past.tryAcquire(pastLock(near));
  using from = lock && stateOf(parts, near);
  const copy = from && (await takePast(parts, near, () => isIdle(parts, near, 0)));
  if (!copy) return undefined;
  vacated.add(pastLock(near));
  setTimeout(() => vacated.delete(pastLock(near)), VACATED_MS).unref();
  // A command that came before the gate shut may have begun a load.
  if (!isMovable(parts, copy)) {
    discard(parts, copy);
    return undefined;
  }
  const stopTimer = metrics.checkouts.startTimer({ source: 'spare' });
  try {
    const moved = await moveCopy(parts, copy, { from, to, lazy: true }, task);
    stopTimer();
    return moved;
  } catch (error) {
    task.signal.throwIfAborted();
    log.warn({ err: error, database: copy.database }, 'A past copy could not be moved, and is dropped');
    return undefined;
  }
}
