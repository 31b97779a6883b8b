// Where copies come from and where they go: new databases, spares, and dropping.
import { randomUUID } from 'node:crypto';
import type { Task } from '../base/async/task.ts';
import type { Expiry } from '../base/catalog/expiry.ts';
import { copyDatabase } from '../base/database-names.ts';
import { findBranchById } from '../history/branches.ts';
import { recordSoon } from '../history/journal/full-disk.ts';
import { isReadable, State } from '../history/state.ts';
import { collectionNames } from '../upstream/catalog.ts';
import { releaseCopy } from '../upstream/claims.ts';
import { dropDatabase } from '../upstream/ddl.ts';
import { eachDespiteFailures } from '../upstream/each.ts';
import { isTransient } from '../upstream/errors.ts';
import { retrying } from '../upstream/retry.ts';
import { type Copy, copiesOf, isAdopted, updateCopy } from './copy.ts';
import { move, moveCost } from './move.ts';
import { backgroundTask, type Parts } from './parts.ts';

/** A failover ends a move, and the next try builds the copy again. */
const MOVE_TRIES = 3;

export function insertCopy({ journal, installation }: Parts, project: number, adopted?: string): Copy {
  return journal.transaction(() => {
    const id = journal.insert(
      "INSERT INTO copies (project, database, role, generation, changedAt) VALUES (?, ?, 'moving', ?, ?)",
      ...[project, randomUUID(), randomUUID(), Date.now()],
    );
    const database = adopted ?? copyDatabase(installation, id);
    return journal.one<Copy>('UPDATE copies SET database = ? WHERE id = ? RETURNING *', database, id);
  });
}

/** Drops the databases of all discarded copies, except an adopted one, which is only forgotten. */
export async function dropDiscarded({ journal, upstream, installation, locks }: Parts): Promise<void> {
  using _turn = await locks.drop.acquire(0);
  const discarded = journal.all<Copy>("SELECT * FROM copies WHERE role = 'dropping'");
  await eachDespiteFailures(discarded, async (copy) => {
    const { id, database } = copy;
    if (!isAdopted(copy)) await dropDatabase(upstream, database);
    await releaseCopy(upstream, installation, database);
    journal.run('DELETE FROM copies WHERE id = ?', id);
  });
}

/** For a copy that is neither captured nor routed. */
export function discard(parts: Parts, copy: Copy): void {
  const write = () => {
    parts.journal.run("UPDATE copies SET role = 'dropping', branch = NULL, lsn = NULL WHERE id = ?", copy.id);
    parts.jobs.start('Dropping copies', () => dropDiscarded(parts));
  };
  // A spare may be taken at any moment, so its end cannot be put off.
  if (parts.journal.get("SELECT 1 FROM copies WHERE id = ? AND role = 'spare'", copy.id)) write();
  else recordSoon(parts.jobs, `Discarding ${copy.database}`, write);
}

/** For a copy that has been moved and serves nobody. */
export function keepAsSpare(parts: Parts, copy: Copy): void {
  const { journal, jobs } = parts;
  recordSoon(jobs, `Keeping ${copy.database}`, () => {
    // While a full disk put this off, the project may have been deleted, and nothing would look at its spares again.
    if (journal.get("SELECT 1 FROM projects WHERE id = ? AND stage = 'ready'", copy.project))
      updateCopy(journal, copy, { role: 'spare' });
    else discard(parts, copy);
  });
}

export const isStillSpare = ({ journal }: Parts, { id, generation }: Copy): boolean =>
  journal.get("SELECT 1 FROM copies WHERE id = ? AND role = 'spare' AND generation = ?", id, generation) !== undefined;

/** The state that a copy outside capture holds, unless its history has gone. */
export function stateOf({ journal, history }: Parts, { branch, lsn }: Copy): State | undefined {
  if (branch === null || lsn === null) return undefined;
  const exists = findBranchById(journal, branch);
  return exists && isReadable(journal, { branch, lsn }) ? new State(history, { branch, lsn }) : undefined;
}

/** Moves a copy that nobody else can reach. It is discarded if that fails, here or in a crash. */
export async function moveCopy(
  parts: Parts,
  given: Copy,
  from: State | undefined,
  to: State,
  resuming: Expiry[],
  task: Task,
) {
  const { journal, upstream } = parts;
  try {
    const copy = updateCopy(journal, given, { role: 'moving', generation: randomUUID(), ...to.position });
    await parts.hook?.('moving');
    await move({ upstream, database: copy.database, from, to, resuming }, task);
    await parts.hook?.('moved');
    return copy;
  } catch (error) {
    discard(parts, given);
    throw error;
  }
}

export interface Demand {
  project: number;
  state: State;
  resuming: Expiry[];
  /** The oplog remembers what a copy held, so one that clients have used will not do. */
  unused: boolean;
  /** Makes room for a new copy, and records it. */
  create(): Promise<Copy>;
}

function nearestSpare(parts: Parts, { project, state, unused }: Demand): Copy | undefined {
  let best: { copy?: Copy; cost: number } = { cost: moveCost(undefined, state) };
  for (const copy of copiesOf(parts.journal, project, 'spare')) {
    using held = unused && copy.used ? undefined : stateOf(parts, copy);
    const cost = held ? moveCost(held, state) : Infinity;
    if (cost < best.cost) best = { copy, cost };
  }
  return best.copy;
}

/** A copy in the wanted state, with the role `moving`: the nearest spare if that is cheaper, or else a new one. */
export function obtainCopy(parts: Parts, demand: Demand, task: Task): Promise<Copy> {
  const attempt = async (): Promise<Copy> => {
    if (parts.locks.following.isHeld(demand.project)) {
      // Taken only to wait for its holder.
      using _turn = await parts.locks.following.acquire(demand.project);
    }
    const spare = nearestSpare(parts, demand);
    using from = spare && stateOf(parts, spare);
    const start = spare ?? (await demand.create());
    const stopTimer = parts.metrics.checkouts.startTimer({ source: spare ? 'spare' : 'cold' });
    try {
      const copy = await moveCopy(parts, start, from, demand.state, demand.resuming, task);
      stopTimer();
      return copy;
    } catch (error) {
      if (!spare || task.signal.aborted || isTransient(error) || isStillSpare(parts, spare)) throw error;
      parts.log.warn({ err: error, database: spare.database }, 'A spare could not be moved, and is dropped');
      return await attempt();
    }
  };
  return retrying(task.signal, attempt, MOVE_TRIES);
}

/** Whether clients have left something in a database that a move would not remove. */
async function holdsMore({ upstream, roles }: Parts, { database }: Copy): Promise<boolean> {
  // MongoDB 6.0 has writes that give no event.
  if ((upstream.version[0] ?? 0) < 7 || (roles.needed && !roles.available)) return true;
  if ((await collectionNames(upstream, database)).includes('system.profile')) return true;
  const [{ users }, { roles: defined }] = await Promise.all([
    upstream.run(database, { usersInfo: 1 }),
    upstream.run(database, { rolesInfo: 1 }),
  ]);
  return (users as unknown[]).length + (defined as unknown[]).length > 0;
}

/** Keeps a copy that has been taken from its clients as a spare in the state `to`, if that is worth it. */
export async function recycle(parts: Parts, copy: Copy, from: State, to: State): Promise<void> {
  try {
    await releaseCopy(parts.upstream, parts.installation, copy.database);
    const worthIt = moveCost(from, to) < moveCost(undefined, to) / 2 && to.gaps.length === 0;
    if (!worthIt || (await holdsMore(parts, copy))) return discard(parts, copy);
    keepAsSpare(parts, await moveCopy(parts, copy, from, to, [], backgroundTask(parts)));
  } catch (error) {
    parts.log.warn({ err: error, database: copy.database }, 'A copy could not be kept as a spare');
    discard(parts, copy);
  }
}
