// Where copies come from and where they go: new databases, spares, and dropping.
import { randomUUID } from 'node:crypto';
import { eachDespiteFailures } from '../async/each.ts';
import type { Watch } from '../async/watch.ts';
import type { Expiry } from '../catalog/expiry.ts';
import { findBranchById } from '../history/branches.ts';
import { isReadable, State } from '../history/state.ts';
import { recordSoon } from '../journal/full-disk.ts';
import { type Tilde, unwatched } from '../tilde.ts';
import { collectionNames } from '../upstream/catalog.ts';
import { releaseCopy } from '../upstream/claims.ts';
import { dropDatabase } from '../upstream/ddl.ts';
import { isTransient } from '../upstream/errors.ts';
import { copyDatabase } from '../upstream/names.ts';
import { retrying } from '../upstream/retry.ts';
import { type Copy, copiesOf, isAdopted, updateCopy } from './copy.ts';
import { move, moveCost } from './move.ts';

/** A failover ends a move, and the next try builds the copy again. */
const MOVE_TRIES = 3;

export function insertCopy({ journal, installation }: Tilde, project: number, adopted?: string): Copy {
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
export async function dropDiscarded({ journal, upstream, installation, locks }: Tilde): Promise<void> {
  using _turn = await locks.acquire('dropping');
  const discarded = journal.all<Copy>("SELECT * FROM copies WHERE role = 'dropping'");
  await eachDespiteFailures(discarded, async (copy) => {
    const { id, database } = copy;
    if (!isAdopted(copy)) await dropDatabase(upstream, database);
    await releaseCopy(upstream, installation, database);
    journal.run('DELETE FROM copies WHERE id = ?', id);
  });
}

/** For a copy that is neither captured nor routed. */
export function discard(tilde: Tilde, copy: Copy): void {
  const write = () => {
    tilde.journal.run("UPDATE copies SET role = 'dropping', branch = NULL, lsn = NULL WHERE id = ?", copy.id);
    tilde.jobs.start('Dropping copies', () => dropDiscarded(tilde));
  };
  // A spare may be taken at any moment, so its end cannot be put off.
  if (tilde.journal.get("SELECT 1 FROM copies WHERE id = ? AND role = 'spare'", copy.id)) write();
  else recordSoon(tilde.jobs, `Discarding ${copy.database}`, write);
}

/** For a copy that has been moved and serves nobody. */
export function keepAsSpare(tilde: Tilde, copy: Copy): void {
  const { journal, jobs } = tilde;
  recordSoon(jobs, `Keeping ${copy.database}`, () => {
    // While a full disk put this off, the project may have been deleted, and nothing would look at its spares again.
    if (journal.get("SELECT 1 FROM projects WHERE id = ? AND stage = 'ready'", copy.project))
      updateCopy(journal, copy, { role: 'spare' });
    else discard(tilde, copy);
  });
}

export const isStillSpare = ({ journal }: Tilde, { id, generation }: Copy): boolean =>
  journal.get("SELECT 1 FROM copies WHERE id = ? AND role = 'spare' AND generation = ?", id, generation) !== undefined;

/** The state that a copy outside capture holds, unless its history has gone. */
export function stateOf({ journal, history }: Tilde, { branch, lsn }: Copy): State | undefined {
  if (branch === null || lsn === null) return undefined;
  const exists = findBranchById(journal, branch);
  return exists && isReadable(journal, { branch, lsn }) ? new State(history, { branch, lsn }) : undefined;
}

/** Moves a copy that nobody else can reach. It is discarded if that fails, here or in a crash. */
export async function moveCopy(
  tilde: Tilde,
  given: Copy,
  from: State | undefined,
  to: State,
  resuming: Expiry[],
  watch: Watch,
) {
  const { journal, upstream } = tilde;
  try {
    const copy = updateCopy(journal, given, { role: 'moving', generation: randomUUID(), ...to.position });
    await tilde.hook?.('moving');
    await move({ upstream, database: copy.database, from, to, resuming }, watch);
    await tilde.hook?.('moved');
    return copy;
  } catch (error) {
    discard(tilde, given);
    throw error;
  }
}

/** Held while a spare catches up with main. That is soon done, so a checkout waits for it rather than build a new copy. */
export const followingLock = (project: number): string => `following ${project}`;

export interface Demand {
  project: number;
  state: State;
  resuming: Expiry[];
  /** The oplog remembers what a copy held, so one that clients have used will not do. */
  unused: boolean;
  /** Makes room for a new copy, and records it. */
  create(): Promise<Copy>;
}

function nearestSpare(tilde: Tilde, { project, state, unused }: Demand): Copy | undefined {
  let best: { copy?: Copy; cost: number } = { cost: moveCost(undefined, state) };
  for (const copy of copiesOf(tilde.journal, project, 'spare')) {
    using held = unused && copy.used ? undefined : stateOf(tilde, copy);
    const cost = held ? moveCost(held, state) : Infinity;
    if (cost < best.cost) best = { copy, cost };
  }
  return best.copy;
}

/** A copy in the wanted state, with the role `moving`: the nearest spare if that is cheaper, or else a new one. */
export function obtainCopy(tilde: Tilde, demand: Demand, watch: Watch): Promise<Copy> {
  const attempt = async (): Promise<Copy> => {
    const following = followingLock(demand.project);
    if (tilde.locks.isHeld(following)) {
      // Taken only to wait for its holder.
      using _turn = await tilde.locks.acquire(following);
    }
    const spare = nearestSpare(tilde, demand);
    using from = spare && stateOf(tilde, spare);
    const start = spare ?? (await demand.create());
    const stopTimer = tilde.monitor.checkouts.startTimer({ source: spare ? 'spare' : 'cold' });
    try {
      const copy = await moveCopy(tilde, start, from, demand.state, demand.resuming, watch);
      stopTimer();
      return copy;
    } catch (error) {
      if (!spare || watch.signal.aborted || isTransient(error) || isStillSpare(tilde, spare)) throw error;
      tilde.log.warn({ err: error, database: spare.database }, 'A spare could not be moved, and is dropped');
      return await attempt();
    }
  };
  return retrying(watch.signal, attempt, MOVE_TRIES);
}

/** Whether clients have left something in a database that a move would not remove. */
async function holdsMore({ upstream, roles }: Tilde, { database }: Copy): Promise<boolean> {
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
export async function recycle(tilde: Tilde, copy: Copy, from: State, to: State): Promise<void> {
  try {
    await releaseCopy(tilde.upstream, tilde.installation, copy.database);
    const worthIt = moveCost(from, to) < moveCost(undefined, to) / 2 && to.gaps.length === 0;
    if (!worthIt || (await holdsMore(tilde, copy))) return discard(tilde, copy);
    keepAsSpare(tilde, await moveCopy(tilde, copy, from, to, [], unwatched(tilde)));
  } catch (error) {
    tilde.log.warn({ err: error, database: copy.database }, 'A copy could not be kept as a spare');
    discard(tilde, copy);
  }
}
