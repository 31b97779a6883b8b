// Read-only copies of past positions.
import { serialize } from 'bson';
import { arrayOf, documentOf, field, stringValue, Type } from '../base/bson/raw.ts';
import { isView, shownName } from '../base/catalog/collection.ts';
import type { Position } from '../history/lineage.ts';
import { State } from '../history/state.ts';
import { clusterTimeNow } from '../upstream/change-stream.ts';
import { createCollection, dropCollection } from '../upstream/ddl.ts';
import { type Copy, copiesOf, updateCopy } from './copy.ts';
import { newCopy } from './idle.ts';
import { backgroundTask, type Parts } from './parts.ts';
import { discard, obtainCopy, stateOf } from './pool.ts';
import { pastLock, retirePast } from './release.ts';

/**
 * The proxy refuses a command that names a collection with a gap, but a view or a `$lookup` can reach it too. So a view
 * that fails whenever it is read stands in its place.
 */
async function hideGaps({ upstream }: Parts, { database }: Copy, state: State): Promise<void> {
  const failing = {
    $unionWith: { pipeline: [{ $documents: [{ n: { $toInt: 'this collection has a gap in its history' } }] }] },
  };
  for (const collection of state.catalog.values()) {
    if (isView(collection) || !state.gapOver(collection)) continue;
    const pipeline = field(Type.array, 'pipeline', arrayOf([serialize(failing)]));
    const options = documentOf([field(Type.string, 'viewOn', stringValue('tilde.gap')), pipeline]);
    await dropCollection({ upstream, database, name: collection.name });
    await createCollection(upstream, database, { name: shownName(collection.name), options, indexes: [] });
  }
}

/** Serves a position under a name. `locate` is called again after the wait, since GC or a deletion may come between. */
export async function servePast(parts: Parts, project: number, name: string, locate: () => Position): Promise<void> {
  const { journal, history, upstream, routes, roles } = parts;
  using state = new State(history, locate());
  state.checkKnown(null);
  const { branch, lsn } = state.position;
  using _lock = await parts.locks.past.acquire(pastLock(state.position));
  let copy = copiesOf(journal, project, 'past').find((each) => each.branch === branch && each.lsn === lsn);
  if (!copy) {
    const demand = { project, state, resuming: [], unused: false, create: () => newCopy(parts, project) };
    const built = await obtainCopy(parts, demand, backgroundTask(parts));
    try {
      await hideGaps(parts, built, state);
      const since = String(await clusterTimeNow(upstream));
      copy = updateCopy(journal, built, { role: 'past', used: 1, since });
    } catch (error) {
      discard(parts, built);
      throw error;
    }
  }
  if (!routes.has(copy)) await roles.sync(project);
  using now = new State(history, locate());
  // A pin may have been given to another position meanwhile. The proxy then asks again.
  if (now.position.lsn === lsn) routes.publish(copy, name);
}

/** After a pin, a branch or some history has gone: every name of a past position must be looked up again. */
export function forgetPastNames(parts: Parts, project: number): void {
  for (const copy of copiesOf(parts.journal, project, 'past')) {
    parts.routes.withdraw(copy);
    using state = stateOf(parts, copy);
    if (!state) parts.jobs.start(`Retiring ${copy.database}`, () => retirePast(parts, copy));
  }
}
