// The inherited TTLs that a branch's copy does not enforce, now and at each of its earlier positions.
import { allExpiries, type Expiry } from '../../base/catalog/expiry.ts';
import { type Branch, branchById, heldExpiriesOf } from '../branches.ts';
import { State } from '../documents/state.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';

/** What was held below an LSN, and from the item before it on. */
interface Earlier {
  below: number;
  held: Expiry[];
}

const earlierOf = (branch: Branch): Earlier[] => JSON.parse(branch.earlierHeldExpiries) as Earlier[];

/** Sets what is held from an entry on. It changes `branch` too. */
export function setHeldExpiries(journal: Journal, branch: Branch, lsn: number, held: Expiry[]): void {
  if (JSON.stringify(held) === branch.heldExpiries) return;
  branch.earlierHeldExpiries = JSON.stringify([...earlierOf(branch), { below: lsn, held: heldExpiriesOf(branch) }]);
  branch.heldExpiries = JSON.stringify(held);
  const sql = 'UPDATE branches SET heldExpiries = ?, earlierHeldExpiries = ? WHERE id = ?';
  journal.run(sql, branch.heldExpiries, branch.earlierHeldExpiries, branch.id);
}

/** Before its fork point, a branch holds what it would have held had it been forked there. */
export function heldExpiriesAt(history: History, branch: Branch, lsn: number): Expiry[] {
  if (lsn >= branch.base || branch.parent === null)
    return earlierOf(branch).find(({ below }) => lsn < below)?.held ?? heldExpiriesOf(branch);
  if (!branch.frozen) return heldExpiriesAt(history, branchById(history.journal, branch.parent), lsn);
  using state = new State(history, { branch: branch.id, lsn });
  return allExpiries(state.catalog);
}
