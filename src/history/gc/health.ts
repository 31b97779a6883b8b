// Whether the positions that must be readable are. GC keeps them, so one that is not shows damage.
import { breathe } from '../../base/async/breathe.ts';
import { mergeBases } from '../ancestry/ancestry.ts';
import { pastOf, positionsIn, sharedPast } from '../ancestry/shared-past.ts';
import { type Branch, branchesOf, findBranchById } from '../branches.ts';
import type { Journal } from '../journal/journal.ts';
import type { Position } from '../lineage.ts';
import { headOf } from '../positions.ts';
import { projectsInSight } from '../projects.ts';
import { isReadable } from '../recipe.ts';
import { OPEN_PLANS } from '../records/plans.ts';

export const headProblem = (journal: Journal, branch: Branch): string | undefined =>
  isReadable(journal, headOf(branch))
    ? undefined
    : `The head of ${branch.alias} cannot be read: history that it needs has been reclaimed.`;

/** A head replays from a floor, a fork point or a reset's target. These are the ones that may lack what they need. */
const DOUBTFUL_STARTS = `WITH starts (branch, lsn) AS (
    SELECT id, floor FROM branches WHERE deleted = 0
    UNION SELECT parent, base FROM branches WHERE deleted = 0
    UNION SELECT ifnull(source, branch), target FROM branches b CROSS JOIN marks INDEXED BY marks_op
      ON branch = b.id AND op = 'reset' AND lsn > floor WHERE deleted = 0)
  SELECT branch, lsn FROM starts s JOIN branches b ON b.id = branch WHERE lsn > 0 AND lsn <= max(floor, base)
  AND NOT EXISTS (SELECT 1 FROM snapshots WHERE branch = s.branch AND lsn = s.lsn)`;

/** The first branch, of any project, whose head cannot be read. It looks at each only where there is damage. */
export function damagedBranch(journal: Journal): Branch | undefined {
  if (journal.all<Position>(DOUBTFUL_STARTS).every((start) => isReadable(journal, start))) return undefined;
  return projectsInSight(journal)
    .flatMap(({ id }) => branchesOf(journal, id))
    .find((branch) => headProblem(journal, branch));
}

type Promised = [what: string, Position];

/** What of a branch's must be readable, besides its head and its merge bases with other branches. */
function* promisesOf(journal: Journal, branch: Branch): Generator<Promised> {
  const { id, alias, parent, base } = branch;
  if (parent !== null) yield [`The fork point of ${alias}`, { branch: parent, lsn: base }];
  for (const pin of journal.all<Position & { name: string }>('SELECT * FROM pins WHERE branch = ?', id))
    yield [`Pin ${alias}:${pin.name}`, pin];

  const plans = `SELECT id AS plan, source AS branch, sourceLsn AS lsn FROM (${OPEN_PLANS}) WHERE target = ?`;
  for (const { plan, ...source } of journal.all<Position & { plan: number }>(plans, id)) {
    // A plan holds its documents itself, so it outlives its source.
    if (findBranchById(journal, source.branch)) yield [`The source of plan ${plan}`, source];
    for (const position of mergeBases(journal, [headOf(branch)], [source]))
      yield [`The merge base of plan ${plan}`, position];
  }
}

function basesBetween(journal: Journal, id: number, other: number): Promised[] {
  const [branch, partner] = [findBranchById(journal, id), findBranchById(journal, other)];
  if (!branch || !partner) return [];
  const what = `The merge base of ${branch.alias} and ${partner.alias}`;
  const shared = sharedPast(journal, pastOf(headOf(branch)), pastOf(headOf(partner)));
  return positionsIn(shared).map((position) => [what, position]);
}

/** Reports each head, fork point, pin, merge base and side of an open plan that history can no longer give. */
export async function checkPositions(
  journal: Journal,
  branches: Branch[],
  report: (problem: string) => void,
  signal: AbortSignal,
): Promise<void> {
  // Each is found and judged in one step, so that no GC comes between.
  const judge = async (promises: Iterable<Promised>) => {
    for (const [what, position] of promises) {
      if (!isReadable(journal, position))
        report(`${what}, at LSN ${position.lsn}, cannot be read: it has been reclaimed.`);
    }
    await breathe();
    signal.throwIfAborted();
  };
  const merged = "SELECT source FROM marks INDEXED BY marks_op WHERE branch = ? AND op = 'merge'";
  for (const { id } of branches) {
    const branch = findBranchById(journal, id);
    if (!branch) continue;
    const problem = headProblem(journal, branch);
    if (problem) report(problem);
    await judge(promisesOf(journal, branch));
    for (const other of new Set([branch.parent, ...journal.column<number | null>(merged, id)]))
      if (other !== null) await judge(basesBetween(journal, id, other));
  }
}
