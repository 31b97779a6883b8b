import { isView } from '../../base/catalog/collection.ts';
import { allExpiries } from '../../base/catalog/expiry.ts';
import {
  type Branch,
  branchById,
  heldExpiriesOf,
  insertBranch,
  markEmptied,
  type NewBranch,
  reload,
} from '../branches.ts';
import { State } from '../documents/state.ts';
import type { History } from '../history.ts';
import { appendTo } from '../writer.ts';

export interface Fork extends Pick<NewBranch, 'name' | 'actor' | 'sandbox' | 'expiresAt'> {
  parent: Branch;
  lsn: number;
  /** It was asked for as a pin or a past position, so the TTLs that it inherits must not eat it. */
  frozen: boolean;
  empty?: boolean | undefined;
}

export function forkBranch(history: History, { parent, lsn, frozen, empty, ...fields }: Fork): Branch {
  using state = new State(history, { branch: parent.id, lsn });
  state.checkKnown();
  return history.journal.transaction(() => {
    const { id } = insertBranch(history.journal, {
      ...fields,
      project: parent.project,
      parent: reload(history.journal, parent).id,
      base: lsn,
      frozen,
      heldExpiries: frozen ? allExpiries(state.catalog) : heldExpiriesOf(parent),
      createdAt: history.now(),
    });
    if (empty) {
      // A new collection under each name leaves the old one's documents behind, however many there are.
      appendTo(history, id, (writer) => {
        writer.atomically();
        const made = [...state.catalog.values()].flatMap((each) => (isView(each) ? [] : writer.create(each)));
        markEmptied(history.journal, id, made);
      });
    }
    return branchById(history.journal, id);
  });
}
