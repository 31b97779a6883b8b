// Read-only copies of past positions.
import { serialize } from 'bson';
import type { Task } from '../base/async/task.ts';
import { arrayOf, documentOf, field, stringValue, Type } from '../base/bson/raw.ts';
import { isView, shownName } from '../base/catalog/collection.ts';
import { allExpiries } from '../base/catalog/expiry.ts';
import { branchById } from '../history/branches.ts';
import { State } from '../history/documents/state.ts';
import { gapError } from '../history/gaps.ts';
import type { Position } from '../history/lineage.ts';
import { createCollection, dropCollection } from '../upstream/ddl.ts';
import { type Copy, copiesOf } from './copy.ts';
import { newCopy, retireObsolete } from './idle.ts';
import { admit, openPast } from './lifecycle.ts';
import { pastLock } from './locks.ts';
import { addName, type Name } from './names.ts';
import { moveNeighbour } from './neighbours.ts';
import { backgroundTask, type Parts } from './parts.ts';
import { obtainCopy } from './pool.ts';
import { type Rules, suspendedIn } from './routes.ts';

/**
 * The proxy refuses a command that names a collection with a gap, but a view or a `$lookup` can reach it too. So a view
 * that fails whenever it is read stands in its place.
 */
async function hideGaps({ upstream }: Pick<Parts, 'upstream'>, { database }: Copy, state: State): Promise<void> {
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

export function rulesOf(state: State): Rules {
  const unreadable = [...state.catalog.values()].flatMap((collection) => {
    const gap = state.gapOver(collection);
    const error = gap && gapError(state.history.journal, gap);
    return error ? { collection: shownName(collection.name), reason: `${error.message} ${error.hint}` } : [];
  });
  return { unreadable, suspended: suspendedIn(state, allExpiries(state.catalog)) };
}

/** A copy that holds a state, with none of its TTLs. */
export function obtainReadOnly(parts: Parts, project: number, state: State, task: Task, lazy = false): Promise<Copy> {
  const create = () => newCopy(parts, project);
  return obtainCopy(parts, { project, state, resuming: [], confined: false, lazy, create }, task);
}

/** Serves a position under a name. If the name has lapsed by then it gets no route, and the proxy asks again. */
export async function servePast(parts: Parts, name: Name, position: Position): Promise<void> {
  const { journal, history, routes, locks } = parts;
  const { project } = branchById(journal, name.branch);
  using state = new State(history, position);
  state.checkKnown(null);
  const { branch, lsn } = state.position;
  using _lock = await locks.past.acquire(pastLock(state.position));
  let copy = copiesOf(journal, project, 'past').find(
    (each) => !each.mirror && each.branch === branch && each.lsn === lsn,
  );
  // A copy that has just been moved may count as granted while its grants are being withdrawn.
  const isGranted = copy && routes.isGranted(copy);
  if (!copy) {
    const task = backgroundTask(parts);
    // A collection with a gap is replaced once it is there.
    const lazy = state.gaps.length === 0;
    const built =
      (lazy && (await moveNeighbour(parts, project, state, task))) ||
      (await obtainReadOnly(parts, project, state, task, lazy));
    copy = await openPast(parts, built, () => hideGaps(parts, built, state).then(() => rulesOf(state)));
  }
  addName(journal, copy, name);
  if (isGranted) routes.refresh(project);
  else await admit(parts, copy);
}

/** After a pin, a branch or some history has gone. The names that rested on it lapse, and the others stay as they are. */
export function reviewPastNames(parts: Parts, project: number): void {
  parts.routes.refresh(project);
  parts.jobs.start(`Retiring past copies of project ${project}`, () => retireObsolete(parts, project));
}
