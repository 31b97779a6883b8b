// Spares that follow main, so that a sandbox is ready in the time it takes to apply a few changes.
import type { Task } from '../base/async/task.ts';
import { TildeError } from '../base/errors.ts';
import { findBranch, MAIN } from '../history/branches.ts';
import { headOf } from '../history/positions.ts';
import { type Project, projectById } from '../history/projects.ts';
import { State } from '../history/state.ts';
import { type Copy, copiesOf } from './copy.ts';
import { copyCount } from './idle.ts';
import type { Parts } from './parts.ts';
import { discard, insertCopy, isStillSpare, keepAsSpare, moveCopy, stateOf } from './pool.ts';

/** Besides those that it asked for, a project keeps this many of the copies that its branches gave up, for a while. */
const LEFTOVERS_KEPT = 2;

/** Drops the spares that are of no more use, and returns those that are to follow main. */
function thin(parts: Parts, project: Project): Copy[] {
  const following: Copy[] = [];
  let leftovers = 0;
  for (const copy of copiesOf(parts.journal, project.id, 'spare').sort(
    (a, b) => a.used - b.used || b.changedAt - a.changedAt,
  )) {
    using state = stateOf(parts, copy);
    const fresh = Date.now() - copy.changedAt < parts.settings.idleMs;
    // Where sandboxes get users of their own, only an unused copy can serve them.
    if (state && following.length < project.spares && !(copy.used && parts.roles.available)) following.push(copy);
    else if (!state || !copy.used || !fresh || ++leftovers > LEFTOVERS_KEPT) discard(parts, copy);
  }
  return following;
}

/** Brings a project's spares to their number and to main's head. Only `insist` fails for lack of room. */
export async function tendSpares(parts: Parts, projectId: number, task: Task, insist = false): Promise<void> {
  const { journal, history, settings } = parts;
  using _turn = await parts.locks.spares.acquire(projectId);
  const project = projectById(journal, projectId);
  const following = thin(parts, project);
  const main = findBranch(journal, projectId, MAIN);
  if (!main || project.spares === 0 || project.stage !== 'ready') return;
  using head = new State(history, headOf(main));
  if (head.gaps.length > 0) return;
  for (let index = 0; index < project.spares; index++) {
    const spare = following[index];
    using _following = spare && (await parts.locks.following.acquire(projectId));
    if (spare && (spare.lsn === head.position.lsn || !isStillSpare(parts, spare))) continue;
    if (!spare && copyCount(parts) >= settings.maxCopies) {
      if (!insist) return;
      const message = `There is no room for ${project.spares} spares among ${settings.maxCopies} working copies.`;
      throw new TildeError('LIMIT_EXCEEDED', message, 'Ask for fewer, or raise --max-copies.');
    }
    using from = spare && stateOf(parts, spare);
    if (spare && !from) continue;
    keepAsSpare(parts, await moveCopy(parts, spare ?? insertCopy(parts, projectId), from, head, [], task));
  }
}
