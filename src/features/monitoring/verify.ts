import type { Task } from '../../base/async/task.ts';
import { hasCode } from '../../base/errors.ts';
import { capturedCopies, liveCopy } from '../../copies/copy.ts';
import type { Parts } from '../../copies/parts.ts';
import { verifyCopy } from '../../copies/verify.ts';
import { type Branch, branchById, branchesOf } from '../../history/branches.ts';
import { checkPositions, headProblem } from '../../history/gc/health.ts';
import { checkStored } from '../../history/gc/integrity.ts';
import { readyProjects } from '../../history/projects.ts';

const MAX_PROBLEMS = 1000;

/**
 * For one branch or for all: each position that must be readable has all that it replays from, every stored block and
 * chunk is whole, and each live copy equals its history. For all, a cluster's replica is read too.
 */
export async function verify(parts: Parts, only: Branch | undefined, task: Task) {
  const { journal, history } = parts;
  const problems = new Set<string>();
  const report = (problem: string) => {
    if (problems.size < MAX_PROBLEMS) problems.add(problem);
  };
  const result = { blocks: 0, chunks: 0, copies: [] as { alias: string; documents: number }[] };
  const projects = only ? [only.project] : readyProjects(journal).map(({ id }) => id);
  for (const project of projects) {
    await checkPositions(journal, only ? [only] : branchesOf(journal, project), report, task.signal);
    const { blocks, chunks } = await checkStored(history, project, report, task);
    result.blocks += blocks;
    result.chunks += chunks;
  }
  if (!only) (await journal.replica?.check(task.signal))?.forEach(report);
  for (const { branch: id, project } of capturedCopies(journal)) {
    if (only ? only.id !== id : !projects.includes(project)) continue;
    using _lock = await parts.locks.branch.acquire(id);
    const copy = liveCopy(journal, id);
    if (!copy) continue;
    const branch = branchById(journal, id);
    try {
      const found = await verifyCopy(parts, branch, copy, task);
      result.copies.push({ alias: branch.alias, documents: found.documents });
      found.problems.forEach(report);
    } catch (error) {
      // An unreadable head has been reported already.
      if (hasCode(error, 'HISTORY_RECLAIMED') && headProblem(journal, branchById(journal, id))) continue;
      if (!hasCode(error, 'CORRUPT')) throw error;
      report(error.message);
    }
  }
  return { ok: problems.size === 0, ...result, problems: [...problems] };
}
