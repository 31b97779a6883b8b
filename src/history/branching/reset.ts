import { allExpiries, type Expiry } from '../../base/catalog/expiry.ts';
import { TildeError } from '../../base/errors.ts';
import { type Branch, branchById, heldExpiriesOf } from '../branches.ts';
import { checkWhole, type State } from '../documents/state.ts';
import type { History } from '../history.ts';
import { descendsFrom, holderOf, lineage, type Position } from '../lineage.ts';
import { checkAfterOrigin, headOf, referenceTo } from '../positions.ts';
import { assertReadable } from '../recipe.ts';
import { appendTo } from '../writer.ts';
import { heldExpiriesAt, setHeldExpiries } from './held-expiries.ts';

/** Refuses a target that the branch's head does not descend from, or that cannot be read whole. */
export function checkResetTarget(history: History, branch: Branch, target: Position): void {
  const { journal } = history;
  checkAfterOrigin(history, branch, target.lsn);
  if (!descendsFrom(journal, headOf(branch), target)) {
    const nearest = lineage(journal, target)
      .map((leg) => {
        const shared = lineage(journal, headOf(branch)).find(
          (own) => own.branch === leg.branch && own.after === leg.after,
        );
        return shared && { branch: leg.branch, lsn: Math.min(shared.upTo, leg.upTo) };
      })
      .find((position) => position !== undefined) ?? { branch: branch.id, lsn: 0 };
    const valid = isOwn(history, branch.id, nearest) ? `${branch.alias}:${nearest.lsn}` : referenceTo(history, nearest);
    const own = holderOf(journal, target).branch === branch.id;
    const reference = referenceTo(history, target);
    throw new TildeError(
      'POSITION_INVALID',
      own ? `${reference} was discarded by an earlier reset.` : `${reference} is not in the past of ${branch.alias}.`,
      `The nearest valid target is ${valid}. To get that state itself, fork it with --from ${reference}.`,
    );
  }
  checkWhole(history, target);
}

/** Whether a position is the one that a branch's own LSN names. After a refresh, some of its past is not. */
function isOwn({ journal }: History, branch: number, target: Position): boolean {
  const [own, holder] = [holderOf(journal, { branch, lsn: target.lsn }), holderOf(journal, target)];
  return own.lsn === holder.lsn && (own.branch === holder.branch || own.lsn === 0);
}

/** The TTLs that a branch holds once it has gone back to a position. */
export function heldAfterReset(history: History, branch: Branch, to: State): Expiry[] {
  const { position } = to;
  if (isOwn(history, branch.id, position)) return heldExpiriesAt(history, branch, position.lsn);
  if (heldExpiriesOf(branch).length > 0) return allExpiries(to.catalog);
  return heldExpiriesAt(history, branchById(history.journal, position.branch), position.lsn);
}

/** Appends the entry that takes a branch to a position, where it is to hold these TTLs. Returns the new head. */
export function appendReset(history: History, branch: number, target: Position, held: Expiry[]): number {
  return appendTo(history, branch, (writer) => {
    assertReadable(history.journal, target);
    const fields = isOwn(history, branch, target)
      ? { detail: `to LSN ${target.lsn}` }
      : { source: holderOf(history.journal, target).branch, detail: `to ${referenceTo(history, target)}` };
    const lsn = writer.meta('reset', { target: target.lsn, ...fields });
    setHeldExpiries(history.journal, writer.branch, lsn, held);
    return lsn;
  });
}
