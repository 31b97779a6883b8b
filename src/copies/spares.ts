// Spares that follow main, so that a sandbox is ready in the time it takes to apply a few changes.
import type { Watch } from '../async/watch.ts';
import { TildeError } from '../errors.ts';
import { findBranch, MAIN } from '../history/branches.ts';
import { headOf } from '../history/positions.ts';
import { type Project, projectById } from '../history/projects.ts';
import { State } from '../history/state.ts';
import type { Tilde } from '../tilde.ts';
import { type Copy, copiesOf } from './copy.ts';
import { copyCount } from './idle.ts';
import { discard, followingLock, insertCopy, isStillSpare, keepAsSpare, moveCopy, stateOf } from './pool.ts';

/** Besides those that it asked for, a project keeps this many of the copies that its branches gave up, for a while. */
const LEFTOVERS_KEPT = 2;

/** Drops the spares that are of no more use, and returns those that are to follow main. */
function thin(tilde: Tilde, project: Project): Copy[] {
  const following: Copy[] = [];
  let leftovers = 0;
  for (const copy of copiesOf(tilde.journal, project.id, 'spare').sort(
    (a, b) => a.used - b.used || b.changedAt - a.changedAt,
  )) {
    using state = stateOf(tilde, copy);
    const fresh = Date.now() - copy.changedAt < tilde.settings.idleMs;
    // Where sandboxes get users of their own, only an unused copy can serve them.
    if (state && following.length < project.spares && !(copy.used && tilde.roles.available)) following.push(copy);
    else if (!state || !copy.used || !fresh || ++leftovers > LEFTOVERS_KEPT) discard(tilde, copy);
  }
  return following;
}

/** Brings a project's spares to their number and to main's head. Only `insist` fails for lack of room. */
export async function tendSpares(tilde: Tilde, projectId: number, watch: Watch, insist = false): Promise<void> {
  const { journal, history, settings } = tilde;
  using _turn = await tilde.locks.acquire(`spares ${projectId}`);
  const project = projectById(journal, projectId);
  const following = thin(tilde, project);
  const main = findBranch(journal, projectId, MAIN);
  if (!main || project.spares === 0 || project.stage !== 'ready') return;
  using head = new State(history, headOf(main));
  if (head.gaps.length > 0) return;
  for (let index = 0; index < project.spares; index++) {
    const spare = following[index];
    using _following = spare && (await tilde.locks.acquire(followingLock(projectId)));
    if (spare && (spare.lsn === head.position.lsn || !isStillSpare(tilde, spare))) continue;
    if (!spare && copyCount(tilde) >= settings.maxCopies) {
      if (!insist) return;
      const message = `There is no room for ${project.spares} spares among ${settings.maxCopies} working copies.`;
      throw new TildeError('LIMIT_EXCEEDED', message, 'Ask for fewer, or raise --max-copies.');
    }
    using from = spare && stateOf(tilde, spare);
    if (spare && !from) continue;
    keepAsSpare(tilde, await moveCopy(tilde, spare ?? insertCopy(tilde, projectId), from, head, [], watch));
  }
}
