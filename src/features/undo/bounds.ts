// From the --from and --to of an undo to LSNs.
import { hasCode, TildeError } from '../../base/errors.ts';
import type { At } from '../../base/refs/reference.ts';
import { type Branch, branchById } from '../../history/branches.ts';
import { wayAt } from '../../history/branching/refreshes.ts';
import type { History } from '../../history/history.ts';
import { readLog } from '../../history/log/log.ts';
import { checkAfterOrigin, headOf, lsnAt } from '../../history/positions.ts';
import { projectById } from '../../history/projects.ts';
import { atOf } from '../branches/short-references.ts';

type Bound = string | number;
type End = 'from' | 'to';

async function cutTransaction(history: History, branch: Branch, end: End, given: number, cut: number) {
  const [entry] = (
    await readLog(history, { ...wayAt(history.journal, headOf(branch), { kind: 'lsn', lsn: cut }), lsn: cut }, {}, 1)
  ).entries;
  const first = entry?.txn ?? cut;
  return new TildeError(
    'POSITION_INVALID',
    `--${end} ${given} would ${end === 'from' ? 'begin' : 'end'} the range inside a transaction, which is taken back whole or not at all.`,
    end === 'from'
      ? `Use --from ${first} to take it back, or an LSN after its last to keep it.`
      : `Use --to ${first - 1} to keep it, or its last LSN to take it back.`,
  );
}

/** Like `lsnAt`, but on the way to the head, which a refresh has led over another branch. */
function lsnOnWay(history: History, branch: Branch, at: At): number {
  const way = wayAt(history.journal, headOf(branch), at);
  if (at.kind === 'lsn' && at.lsn >= way.lsn && way.branch !== branch.id) return way.lsn;
  return Math.min(lsnAt(history, branchById(history.journal, way.branch), at), way.lsn);
}

/** Where a range is cut off: at the last LSN below its first, or at its last. */
async function cutAt(history: History, branch: Branch, at: At, end: End): Promise<number> {
  const back = end === 'from' ? 1 : 0;
  const { createdAt, origin } = projectById(history.journal, branch.project);
  if (at.kind === 'time') {
    const timeMs = at.timeMs - back;
    if (timeMs >= createdAt) return lsnOnWay(history, branch, { kind: 'time', timeMs });
    checkAfterOrigin(history, branch, 0, new Date(at.timeMs).toISOString());
    return 0;
  }
  // A pin names a state, so a range from it holds only what came after.
  if (at.kind !== 'lsn') return lsnAt(history, branch, at);
  const lsn = Math.min(Math.max(at.lsn - back, 0), branch.head);
  // From the first LSN means all that was written. An adoption or an import was no write, and is never taken back.
  if (end === 'from' && lsn === 0) return Math.min(origin, branch.head);
  checkAfterOrigin(history, branch, lsn, `--${end} ${at.lsn}`);
  try {
    return lsnOnWay(history, branch, { kind: 'lsn', lsn });
  } catch (error) {
    throw hasCode(error, 'POSITION_INVALID') ? await cutTransaction(history, branch, end, at.lsn, lsn) : error;
  }
}

/** Both ends are included. */
export async function boundsOf(history: History, branch: Branch, given: { from: Bound; to?: Bound | undefined }) {
  const from = (await cutAt(history, branch, atOf(history, branch, given.from), 'from')) + 1;
  const to = given.to === undefined ? branch.head : await cutAt(history, branch, atOf(history, branch, given.to), 'to');
  // LSNs above the head both come to the head, and could hide their order.
  if (to < from - 1 || Number(given.to) < Number(given.from) - 1) {
    const hint = 'Give --from the earlier position, and --to the later.';
    throw new TildeError('INVALID_ARGUMENT', 'The range ends before it begins.', hint);
  }
  return { from, to };
}
