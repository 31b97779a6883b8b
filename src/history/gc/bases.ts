// Which merge bases GC must leave readable.

import { breathe } from '../../base/async/breathe.ts';
import { includes, mergeBases, possibleBases, runAt, type View } from '../ancestry/ancestry.ts';
import { type HeldPart, hasParts, heldPart, outstandingParts, type Part, parsePart } from '../ancestry/parts.ts';
import type { Branch } from '../branches.ts';
import { emptiedForks } from '../branching/empty-start.ts';
import type { Journal } from '../journal/journal.ts';
import { holderOf, type Position } from '../lineage.ts';
import { OPEN_PLANS } from '../records/plans.ts';

/** `op undo` can cancel or restore a merge for as long as its outputs are kept, also after it has left the window. */
const BEFORE_UNDOABLE_MERGES = `SELECT b.id AS branch, step.value ->> 'startLsn' AS lsn
  FROM operations o, json_each(o.inverse) step JOIN branches b ON b.id = step.value ->> 'branch'
  WHERE o.id IN (SELECT operation FROM outputs WHERE project = ? AND agedOut = 0) AND o.name <> 'write' AND b.deleted = 0
  AND EXISTS (SELECT 1 FROM marks WHERE branch = b.id AND lsn = step.value ->> 'endLsn' AND op IN ('merge', 'unmerge'))`;

/** A pick is read against the start of its range, as if that were on a side of its own. */
const startOf = (part: Part | undefined, taker: string): View[] =>
  part?.pick ? [{ ...part.pick.from, taker: `before ${taker}` }] : [];

/** A partial merge is a view of its source, but only while some other side can have what it brought. */
async function basesWith(
  journal: Journal,
  views: View[],
  parts: HeldPart[],
  floors: Map<number, number>,
): Promise<Position[]> {
  const viewOf = ({ to, entry }: HeldPart): View => ({ ...to, taker: runAt(journal, entry) });
  const met = await possibleBases(journal, [...views, ...parts.map((part) => ({ ...viewOf(part), isJoint: true }))]);
  const needed: HeldPart[] = [];
  for (const part of parts) {
    const { pick, entry, to } = part;
    const isNews = (shared: Position) => !includes(journal, pick ? [pick.from, entry] : [entry], shared);
    if (to.lsn >= (floors.get(to.branch) ?? Infinity) || mergeBases(journal, [to], met).some(isNews)) needed.push(part);
    await breathe();
  }
  const ends = needed.flatMap((part) => [viewOf(part), ...startOf(part, `pick ${part.entry.lsn}`)]);
  const bases = parts.length > 0 ? await possibleBases(journal, [...views, ...ends]) : met;
  // A base is read with the partial merges that it holds, also those that every head has since got whole.
  const known = new Set(parts.map(({ entry }) => entry.lsn));
  const more = (await outstandingParts(journal, [...bases, ...ends])).filter(({ entry }) => !known.has(entry.lsn));
  if (more.length > 0) return await basesWith(journal, views, [...parts, ...more], floors);
  return [...bases, ...needed.flatMap(({ pick }) => pick?.outcome ?? [])];
}

/**
 * The merge bases of the heads, and of whatever a fork, a reset, an undo or an open plan can make of them. So what is
 * done above the floors during the search needs no base that it misses. The caller holds the project's GC lock.
 */
export async function basesToKeep(journal: Journal, project: number, rising = new Map<number, { lsn: number }>()) {
  const own = 'b.project = ? AND b.deleted = 0';
  const branches = journal.all<Pick<Branch, 'id' | 'head' | 'base' | 'floor'>>(
    `SELECT id, head, base, floor FROM branches b WHERE ${own}`,
    project,
  );
  const floors = new Map(branches.map(({ id, floor }) => [id, rising.get(id)?.lsn ?? floor]));
  const inWindow = (op: 'reset' | 'merge') =>
    journal
      .all<Position & { source: number | null; target: number; part: string | null }>(
        `SELECT branch, lsn, source, target, part FROM branches b CROSS JOIN marks INDEXED BY marks_op
         ON branch = b.id AND op = ? AND lsn > floor WHERE ${own}`,
        ...[op, project],
      )
      .filter(({ branch, lsn }) => lsn > (floors.get(branch) ?? 0));

  const standpoints = [
    ...branches.flatMap(({ id, head, base }) =>
      [...new Set([head, base, Math.max(floors.get(id) ?? 0, base)])].map((lsn) => ({ branch: id, lsn })),
    ),
    ...journal.all<Position>(`SELECT branch, lsn FROM pins JOIN branches b ON b.id = branch WHERE ${own}`, project),
    ...journal
      .all<Position>(BEFORE_UNDOABLE_MERGES, project)
      .filter(({ branch, lsn }) => lsn < (floors.get(branch) ?? 0)),
  ];
  // What was taken from inside its source's window is covered by the source's own views.
  const merges = inWindow('merge');
  const merged = merges.flatMap(({ source, target, ...merge }) =>
    source !== null && target <= (floors.get(source) ?? Infinity)
      ? { branch: source, lsn: target, taker: runAt(journal, merge) }
      : [],
  );
  const plans = journal.all<View & { part: string | null }>(
    `SELECT source AS branch, sourceLsn AS lsn, 'plan ' || id AS taker, part FROM (${OPEN_PLANS}) WHERE project = ?`,
    project,
  );
  const views: View[] = [
    ...standpoints.map(({ branch, lsn }) => ({ branch, lsn, taker: `branch ${branch}` })),
    ...inWindow('reset').map(({ branch, source, target }) => ({
      branch: source ?? branch,
      lsn: target,
      taker: `branch ${branch}`,
    })),
    ...merged,
    ...plans,
    ...plans.flatMap(({ part, taker }) => startOf(parsePart(part), taker)),
  ];
  const recent = merges.flatMap(({ source, target, part, ...entry }) =>
    source !== null && part !== null ? heldPart(entry, { branch: source, lsn: target }, part) : [],
  );
  const bases = hasParts(journal)
    ? await basesWith(journal, views, [...recent, ...(await outstandingParts(journal, views))], floors)
    : await possibleBases(journal, views);
  // A base that began empty is read together with its fork point, even once its branch has been deleted.
  return bases.flatMap((base) => [base, ...emptiedForks(journal, base).map(({ from }) => holderOf(journal, from))]);
}
