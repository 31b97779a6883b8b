// The projects whose `main` follows a source, and how far each has come. No credential is kept here.

import { TildeError } from '../base/errors.ts';
import { assignments, type Journal } from './journal/journal.ts';
import { isInSight } from './sight.ts';

export interface Following {
  project: number;
  /** The project's name, and the id of its `main`. */
  name: string;
  main: number;
  /** The source, without credentials. */
  shown: string;
  /** Set where the source is a branch of another project. */
  branch: number | null;
  /** How far `main` has come: an LSN of that branch, or a mark in the database's change stream. */
  place: string;
  /** JSON: what tells a source database from another of its name. */
  identity: string;
  /** The last time at which `main` was known to hold all that the source did. */
  currentAt: number;
  /** What a command does when the source's earlier writes do not arrive in time. */
  stale: 'refuse' | 'allow';
}

const SELECT = 'SELECT s.*, p.name FROM sources s JOIN projects p ON p.id = s.project';

export const allFollowing = (journal: Journal): Following[] =>
  journal.all<Following>(`${SELECT} WHERE p.stage = 'ready' ORDER BY p.name`);

export const followingOf = (journal: Journal, project: number): Following | undefined =>
  journal.get<Following>(`${SELECT} WHERE s.project = ?`, project);

/** Undefined for any branch but a followed `main`. */
export const followingOn = (journal: Journal, branch: number): Following | undefined =>
  journal.get<Following>(`${SELECT} WHERE s.main = ?`, branch);

/** Whether a change to this branch needs `--write-back`. */
export const takesWriteBack = (journal: Journal, branch: number): boolean =>
  followingOn(journal, branch)?.branch === null;

/** The projects that follow any branch of this one. */
export const followersOf = (journal: Journal, project: number): Following[] =>
  journal.all<Following>(
    `${SELECT} JOIN branches b ON b.id = s.branch WHERE b.project = ? AND p.stage IN ('creating', 'ready')`,
    project,
  );

export function insertFollowing(journal: Journal, row: Omit<Following, 'name' | 'stale'>): void {
  journal.run(
    `INSERT INTO sources (project, main, shown, branch, place, identity, currentAt)
     VALUES (@project, @main, @shown, @branch, @place, @identity, @currentAt)`,
    row,
  );
}

export function updateFollowing(
  journal: Journal,
  project: number,
  fields: Partial<Pick<Following, 'shown' | 'place' | 'identity' | 'currentAt' | 'stale'>>,
): void {
  journal.run(`UPDATE sources SET ${assignments(fields)} WHERE project = @project`, { ...fields, project });
}

export function deleteFollowing(journal: Journal, project: number): void {
  journal.run('DELETE FROM sources WHERE project = ?', project);
}

export const ANOTHER_PROJECT = 'another project';

/** A token for a masked project alone must not learn of the project that it follows. */
export function isSourceInSight(journal: Journal, { branch }: Following): boolean {
  const [project = null] = journal.column<number>('SELECT project FROM branches WHERE id = ?', branch);
  return branch === null || isInSight(project);
}

export const sourceShown = (journal: Journal, following: Following): string =>
  isSourceInSight(journal, following) ? following.shown : ANOTHER_PROJECT;

function readOnlyError({ name, shown, branch }: Following): TildeError {
  const back = branch === null ? ', and bring that to the source with `tilde merge apply PLAN --write-back URI`' : '';
  return new TildeError(
    'READ_ONLY',
    `${name}~main follows ${branch === null ? shown : ANOTHER_PROJECT}, so it is read-only.`,
    `Change a branch of it${back}. To stop following: tilde project detach ${name}`,
  );
}

/** Refuses a followed `main`, which only its source changes. */
export function checkNotFollowing(journal: Journal, branch: number): void {
  const following = followingOn(journal, branch);
  if (following) throw readOnlyError(following);
}

/** Refuses the deletion of a project, or of one of its branches, that another project follows. */
export function checkNotFollowed(journal: Journal, project: number, branch?: number): void {
  const followers = followersOf(journal, project).filter((each) => branch === undefined || each.branch === branch);
  const [first] = followers;
  if (!first) return;
  const names = followers.flatMap((each) => (isInSight(each.project) ? each.name : []));
  throw new TildeError(
    'IN_USE',
    `${first.shown} is followed by ${names.join(', ') || ANOTHER_PROJECT}.`,
    `Delete what follows it first, or keep that as it is now with: tilde project detach ${names[0] ?? 'NAME'}`,
  );
}
