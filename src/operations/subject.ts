// What a call touches, found as its row in the table of permissions says.
import { checkName, parseReference } from '../base/refs/reference.ts';
import { findBranch } from '../history/branches.ts';
import type { Journal } from '../history/journal/journal.ts';
import { findProject, projectNamed } from '../history/projects.ts';
import { noSuchOperation, operationById } from '../history/records/operations.ts';
import { noSuchPlan, planById } from '../history/records/plans.ts';
import { isInSight } from '../history/sight.ts';
import type { About } from './permissions.ts';

export type Input = Record<string, unknown>;

export interface Subject {
  /** Null for the server as a whole. */
  project: number | null;
  /** Null if it names none, or one that does not exist. */
  branch: number | null;
}

export const SERVER: Subject = { project: null, branch: null };

/** The arguments that may name a second project. */
const FURTHER_REFERENCES = ['from', 'to', 'into'];

/** Throws NOT_FOUND for a project, a plan or an operation that is missing or hidden, in the same words for both. */
export function subjectOf(journal: Journal, about: About, input: Input): Subject {
  if (about === 'server' || about === 'visible') return SERVER;
  if (about === 'plan') {
    const { id, project, target } = planById(journal, Number(input.plan));
    if (!isInSight(project)) throw noSuchPlan(id);
    return { project, branch: target };
  }
  if (about === 'operation') {
    const { id, project, branch } = operationById(journal, Number(input.id));
    if (!isInSight(project)) throw noSuchOperation(id);
    return { project, branch };
  }
  const text = input[about];
  if (typeof text !== 'string' || (about === 'source' && text.includes('://'))) return SERVER;
  if (about === 'project' || about === 'name')
    return { project: projectNamed(journal, checkName('project', text)).id, branch: null };
  const names = parseReference(text);
  const { id: project } = projectNamed(journal, names.project);
  return { project, branch: findBranch(journal, project, names.branch)?.id ?? null };
}

/** Such a call fails, and its record must not tell those who see the one project of the other. */
export const namesAnotherProject = (journal: Journal, { project }: Subject, input: Input): boolean =>
  FURTHER_REFERENCES.some((argument) => {
    const text = input[argument];
    if (typeof text !== 'string' || project === null) return false;
    const [name = ''] = text.trim().split(/[~:]/);
    const isSibling = !text.includes('~') && findBranch(journal, project, name);
    return !isSibling && (findProject(journal, name)?.id ?? project) !== project;
  });
