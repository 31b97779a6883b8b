import { TildeError } from '../base/errors.ts';
import type { Branch } from './branches.ts';
import { heldExpiriesAt, setHeldExpiries } from './held-expiries.ts';
import type { History } from './history.ts';
import { descendsFrom, holderOf, lineage, type Position } from './lineage.ts';
import { checkAfterOrigin, headOf, referenceTo } from './positions.ts';
import { assertReadable } from './recipe.ts';
import { checkWhole } from './state.ts';
import { appendTo } from './writer.ts';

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
        return shared && Math.min(shared.upTo, leg.upTo);
      })
      .find((lsn) => lsn !== undefined);
    const own = holderOf(journal, target).branch === branch.id;
    const reference = referenceTo(history, target);
    throw new TildeError(
      'POSITION_INVALID',
      own ? `${reference} was discarded by an earlier reset.` : `${reference} is not in the past of ${branch.alias}.`,
      `The nearest valid target is ${branch.alias}:${nearest ?? 0}. To get that state itself, fork it with --from ${reference}.`,
    );
  }
  checkWhole(history, target);
}

/** Appends the entry that takes a branch to an LSN of its own. Returns the new head. */
export function appendReset(history: History, branch: number, target: number): number {
  return appendTo(history, branch, (writer) => {
    assertReadable(history.journal, { branch, lsn: target });
    const held = heldExpiriesAt(history, writer.branch, target);
    const lsn = writer.meta('reset', { target, detail: `to LSN ${target}` });
    setHeldExpiries(history.journal, writer.branch, lsn, held);
    return lsn;
  });
}
