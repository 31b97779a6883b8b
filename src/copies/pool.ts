// Where copies come from and where they go: a spare or a new database, and back to the spares or to be dropped.
import type { Task } from '../base/async/task.ts';
import { byIdentity, isView } from '../base/catalog/collection.ts';
import type { Expiry } from '../base/catalog/expiry.ts';
import { difference } from '../history/documents/difference.ts';
import { State } from '../history/documents/state.ts';
import { collectionNames } from '../upstream/catalog.ts';
import { isTransient } from '../upstream/errors.ts';
import { retrying } from '../upstream/retry.ts';
import { type Copy, copiesOf, isStillSpare } from './copy.ts';
import { discard, disown, isQuiet, keepAsSpare, moveCopy } from './lifecycle.ts';
import { moveCost } from './move.ts';
import { backgroundTask, type Parts } from './parts.ts';
import { isInHistory } from './routes.ts';

/** A failover ends a move, and the next try builds the copy again. */
const MOVE_TRIES = 3;

/** The state that a copy outside capture holds, unless its history has gone. */
export function stateOf({ history }: Pick<Parts, 'history'>, copy: Copy): State | undefined {
  const position = { branch: copy.branch ?? 0, lsn: copy.lsn ?? 0 };
  return isInHistory(history.journal, copy) ? new State(history, position) : undefined;
}

/** Whether `to` has every definition and document of `from`, unchanged. */
export async function onlyAdds(from: State, to: State): Promise<boolean> {
  const later = byIdentity(to.catalog);
  for (const before of from.catalog.values()) {
    const after = later.get(before.id);
    if (after?.name !== before.name || !after.options.equals(before.options)) return false;
    if (!before.indexes.every((index) => after.indexes.some((each) => each.equals(index)))) return false;
    if (isView(before)) continue;
    for await (const deltas of difference({ state: from, collection: before }, { state: to, collection: after })) {
      if (deltas.some((delta) => delta.before)) return false;
    }
  }
  return true;
}

interface Demand {
  project: number;
  state: State;
  resuming: Expiry[];
  /**
   * It is for a login that may see nothing else. MongoDB shows whoever may read a database all that its oplog and its
   * snapshots remember of it, so a spare will do only if it has never held anything that this state lacks.
   */
  confined: boolean;
  /** Its collections may be loaded as they are asked for. */
  lazy: boolean;
  /** Makes room for a new copy, and records it. */
  create(): Promise<Copy>;
}

/** The spares that are cheaper than a new copy, nearest first. */
function nearSpares(parts: Parts, { project, state, confined }: Demand): Copy[] {
  const cold = moveCost(undefined, state);
  return copiesOf(parts.journal, project, 'spare')
    .map((copy) => {
      using held = confined && (copy.used || copy.overwritten) ? undefined : stateOf(parts, copy);
      return { copy, cost: held ? moveCost(held, state) : Infinity };
    })
    .filter(({ cost }) => cost < cold)
    .sort((a, b) => a.cost - b.cost)
    .map(({ copy }) => copy);
}

/** A copy in the wanted state, with the role `moving`: the nearest spare if that is cheaper, or else a new one. */
export function obtainCopy(parts: Parts, demand: Demand, task: Task): Promise<Copy> {
  const { journal, locks, metrics, log } = parts;
  const { project, state, resuming, confined, lazy } = demand;
  const fill = async (copy: Copy, from: State | undefined) => {
    const stopTimer = metrics.checkouts.startTimer({ source: from ? 'spare' : 'cold' });
    const moved = await moveCopy(parts, copy, { from, to: state, resuming, lazy }, task);
    stopTimer();
    return moved;
  };
  const attempt = async (): Promise<Copy> => {
    // Taken only to wait for its holder.
    if (locks.following.isHeld(project)) (await locks.following.acquire(project))[Symbol.dispose]();
    for (const spare of nearSpares(parts, demand)) {
      using from = stateOf(parts, spare);
      if (!from || (confined && !(await onlyAdds(from, state))) || !isStillSpare(journal, spare)) continue;
      try {
        return await fill(spare, from);
      } catch (error) {
        if (task.signal.aborted || isTransient(error) || isStillSpare(journal, spare)) throw error;
        log.warn({ err: error, database: spare.database }, 'A spare could not be moved, and is dropped');
      }
    }
    return await fill(await demand.create(), undefined);
  };
  return retrying(task.signal, attempt, MOVE_TRIES);
}

/** Whether clients have left something in a database that a move would not remove. */
async function holdsMore({ upstream, roles }: Pick<Parts, 'upstream' | 'roles'>, { database }: Copy): Promise<boolean> {
  // MongoDB 6.0 has writes that give no event.
  if ((upstream.version[0] ?? 0) < 7 || (roles.needed && !roles.available)) return true;
  if ((await collectionNames(upstream, database)).includes('system.profile')) return true;
  const [{ users }, { roles: defined }] = await Promise.all([
    upstream.run(database, { usersInfo: 1 }),
    upstream.run(database, { rolesInfo: 1 }),
  ]);
  return (users as unknown[]).length + (defined as unknown[]).length > 0;
}

/**
 * Ends a copy's service. It becomes a spare in the state `to` if it is quiet and that is worth it, and else it is
 * dropped. `from` is what it holds.
 */
export async function recycle(parts: Parts, copy: Copy, from: State | undefined, to = from): Promise<void> {
  try {
    await disown(parts, copy);
    const fit = from && to && to.gaps.length === 0 && isQuiet(parts, copy);
    if (!fit || moveCost(from, to) >= moveCost(undefined, to) / 2 || (await holdsMore(parts, copy)))
      return discard(parts, copy);
    keepAsSpare(parts, await moveCopy(parts, copy, { from, to }, backgroundTask(parts)));
  } catch (error) {
    parts.log.warn({ err: error, database: copy.database }, 'A copy could not be kept as a spare');
    discard(parts, copy);
  }
}
