// Spares that follow main, so that a sandbox is ready in the time it takes to apply a few changes.
import type { Task } from '../base/async/task.ts';
import { TildeError } from '../base/errors.ts';
import { findBranch, MAIN } from '../history/branches.ts';
import { State } from '../history/documents/state.ts';
import { headOf } from '../history/positions.ts';
import { type Project, projectById } from '../history/projects.ts';
import { type Copy, copiesOf, copyCount, insertCopy, isCaptured, isStillSpare } from './copy.ts';
import { discard, keepAsSpare, moveCopy } from './lifecycle.ts';
import type { Parts } from './parts.ts';
import { onlyAdds, stateOf } from './pool.ts';
import { isInHistory } from './routes.ts';

/** Besides those that it asked for, a project keeps this many of the copies that its branches gave up, for a while. */
const LEFTOVERS_KEPT = 2;
/** A suite needs one for each of its workers, and they can all be between two tests at once. So more stay for a moment. */
const RECENT_LEFTOVERS_KEPT = 32;
const RECENT_MS = 300_000;
/** While main is being written, a spare that is built anew would soon be overwritten again. */
const MAIN_AT_REST_MS = 60_000;
/** A quick test gives its copy back within this. To build another meanwhile would only slow the next tests down. */
const LOAN_MS = 1000;

/** The copies that may be spares again in a moment. With logins, none comes back. */
function countLoans({ journal, roles }: Parts, project: number): number {
  const isOut = (copy: Copy) => copy.role === 'moving' || isCaptured(copy);
  const loans = copiesOf(journal, project).filter((copy) => isOut(copy) && Date.now() - copy.changedAt < LOAN_MS);
  return roles.available ? 0 : loans.length;
}

/** Drops the spares that are of no more use, and returns those that are to follow main. */
function thin(parts: Parts, project: Project, renew: boolean): Copy[] {
  const { journal, roles, settings } = parts;
  const following: Copy[] = [];
  let leftovers = 0;
  for (const copy of copiesOf(journal, project.id, 'spare').sort(
    (a, b) => a.used - b.used || b.changedAt - a.changedAt,
  )) {
    const known = isInHistory(journal, copy);
    const ageMs = Date.now() - copy.changedAt;
    const fresh = ageMs < settings.idleMs;
    const most = ageMs < RECENT_MS ? RECENT_LEFTOVERS_KEPT : LEFTOVERS_KEPT;
    // Where sandboxes get users of their own, they cannot have a copy that has held anything else.
    const spent = roles.available && (copy.used || (copy.overwritten && renew));
    // The copy that was loaded beside a first scan waits for the first branch.
    const isWanted = copy.used || (project.origin > 0 && copy.lsn === project.origin && project.spares === 0);
    if (known && !spent && following.length < project.spares) following.push(copy);
    else if (!known || !isWanted || !fresh || ++leftovers > most) discard(parts, copy);
  }
  return following;
}

async function catchUp(parts: Parts, spare: Copy, head: State, task: Task): Promise<void> {
  if (spare.lsn === head.position.lsn) return;
  using _following = await parts.locks.following.acquire(spare.project);
  using from = stateOf(parts, spare);
  if (!from) return;
  // Only a sandbox's user cares, so without those the comparison is saved.
  const overwritten = spare.overwritten === 1 || !parts.roles.available || !(await onlyAdds(from, head));
  if (isStillSpare(parts.journal, spare))
    keepAsSpare(parts, await moveCopy(parts, spare, { from, to: head }, task), overwritten);
}

/** Brings a project's spares to their number and to main's head. Only `insist` fails for lack of room. */
export async function tendSpares(parts: Parts, projectId: number, task: Task, insist = false): Promise<void> {
  const { journal, history, settings } = parts;
  using _turn = await parts.locks.spares.acquire(projectId);
  const project = projectById(journal, projectId);
  const main = findBranch(journal, projectId, MAIN);
  const following = thin(parts, project, insist || Date.now() - (main?.tipTime ?? 0) >= MAIN_AT_REST_MS);
  const loans = insist ? 0 : countLoans(parts, projectId);
  if (!main || project.spares === 0 || project.stage !== 'ready') return;
  using head = new State(history, headOf(main));
  if (head.gaps.length > 0) return;
  for (const spare of following) await catchUp(parts, spare, head, task);
  for (let count = following.length + loans; count < project.spares; count++) {
    if (copyCount(journal) >= settings.maxCopies) {
      if (!insist) return;
      const message = `There is no room for ${project.spares} spares among ${settings.maxCopies} working copies.`;
      throw new TildeError('LIMIT_EXCEEDED', message, 'Ask for fewer, or raise --max-copies.');
    }
    keepAsSpare(parts, await moveCopy(parts, insertCopy(parts, projectId), { from: undefined, to: head }, task), false);
  }
}
