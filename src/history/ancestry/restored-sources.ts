// A followed database outlives the journal. After a restore it may hold write-backs of which history knows nothing.
import { TildeError } from '../../base/errors.ts';
import { branchById, branchesOf } from '../branches.ts';
import type { Journal } from '../journal/journal.ts';
import type { Position } from '../lineage.ts';
import { headOf } from '../positions.ts';
import { projectById } from '../projects.ts';
import { allFollowing } from '../sources.ts';
import { activeMerges, includes, mergeBases } from './ancestry.ts';

/** By the id of a `main` that followed a database: the last LSN and the newest branch that the restored journal had. */
type Restores = Record<number, { lsn: number; lastBranch: number }>;

const KEY = 'restoredSources';

const restoreOf = (journal: Journal, main: number) => journal.meta<Restores>(KEY)?.[main];

export function noteRestoredSources(journal: Journal): void {
  const restores = journal.meta<Restores>(KEY) ?? {};
  for (const { project, main, branch } of allFollowing(journal)) {
    const lastBranch = branchesOf(journal, project).reduce((newest, { id }) => Math.max(newest, id), 0);
    if (branch === null) restores[main] = { lsn: projectById(journal, project).lastLsn, lastBranch };
  }
  journal.setMeta(KEY, restores);
}

/**
 * For a merge that adds numbers, between `main` and another side. It refuses if that side has work of a branch from before
 * the restore, unless a whole merge of that branch has been recorded since.
 */
export function checkNotWrittenBack(journal: Journal, main: number, other: Position, bases: Position[]): void {
  const restore = restoreOf(journal, main);
  if (!restore) return;
  const target = branchById(journal, main);
  const merges = activeMerges(journal, headOf(target)).filter(({ lsn, part }) => lsn > restore.lsn && part === null);
  for (const branch of branchesOf(journal, target.project)) {
    if (branch.id === main || branch.id > restore.lastBranch || merges.some(({ source }) => source === branch.id))
      continue;
    if (mergeBases(journal, [other], [headOf(branch)]).every((shared) => includes(journal, bases, shared))) continue;
    throw new TildeError(
      'CONFLICT',
      `${branch.alias} may have been written back after the backup that this server was restored from, and --numbers add would add its numbers again.`,
      'Preview this merge without --numbers add. The numbers that both sides have changed then show as conflicts.',
    );
  }
}

/** For the undoing of an operation that added numbers, and ended at this position. */
export function checkNotUndoneUnseen(journal: Journal, operation: number, { branch, lsn }: Position): void {
  if (lsn > (restoreOf(journal, branch)?.lsn ?? 0)) return;
  const { alias } = branchById(journal, branch);
  throw new TildeError(
    'CONFLICT',
    `Operation ${operation} may have been undone after the backup that this server was restored from, and its numbers would be subtracted again.`,
    `See with \`tilde log ${alias}\` what the source has had since. Then take the writes back on a branch, and merge that.`,
  );
}
