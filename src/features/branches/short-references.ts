// References as people shorten them, where another argument has named the project or the branch already.

import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { projectIn } from '../../base/refs/project.ts';
import { type At, parseReference } from '../../base/refs/reference.ts';
import type { Parts } from '../../copies/parts.ts';
import { type Branch, findBranch, MAIN } from '../../history/branches.ts';
import type { History } from '../../history/history.ts';
import { atOn } from '../../history/positions.ts';
import { findProject } from '../../history/projects.ts';

/** Whether a text starts with an alias, or with the name of this branch's project. */
function isWhole(branch: Branch, text: string): boolean {
  return text.includes('~') || text.split(':')[0]?.toLowerCase() === projectIn(branch.alias).toLowerCase();
}

/** For a position on the branch itself, which `1200`, `:1200` and `15m ago` can only mean. */
export function onBranch(branch: Branch, given: string): string {
  const text = given.trim();
  // A project can be called 2024.
  return isWhole(branch, text) && !/^\d+$/.test(text) ? text : `${branch.alias}:${text.replace(/^:/, '')}`;
}

/** An end of a range, which must be on the branch itself. */
export function atOf(history: History, branch: Branch, bound: string | number): At {
  const text = onBranch(branch, String(bound));
  const { at, ...names } = parseReference(text);
  if (`${names.project}~${names.branch}`.toLowerCase() === branch.alias.toLowerCase()) return atOn(history, branch, at);
  const hint = `Give an LSN, a pin or a time on ${branch.alias}.`;
  throw new TildeError('INVALID_REFERENCE', `${quote(text)} is not on ${branch.alias}.`, hint);
}

/** For any branch of the same project: `fix` is `shop~fix`. A position alone is refused, since it could be on any. */
export function besideBranch({ journal }: Pick<Parts, 'journal'>, branch: Branch, given: string): string {
  const text = given.trim();
  const [name = ''] = text.split(':');
  const project = projectIn(branch.alias);
  if (isWhole(branch, text)) return text;
  if (findBranch(journal, branch.project, name)) return `${project}~${text}`;
  if (findProject(journal, name)) return text;
  const position = quote(`${project}~${MAIN}:${text.replace(/^:/, '')}`);
  const hint = `See \`tilde branch list ${project}\`. A position follows its branch, as in ${position}.`;
  throw new TildeError('NOT_FOUND', `${quote(text)} names no branch of ${project}.`, hint);
}
