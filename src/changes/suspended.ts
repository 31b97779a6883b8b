// An undo brings a TTL back as it was. One that was suspended then is built without its expiry, and history keeps that.
import { type Collection, type Definition, isEquivalent } from '../base/catalog/collection.ts';
import { type Expiry, expiriesOf, isAmong, withoutExpiries } from '../base/catalog/expiry.ts';
import { stateAtTip } from '../copies/compare.ts';
import { type Branch, heldExpiriesOf } from '../history/branches.ts';
import { heldExpiriesAt, setHeldExpiries } from '../history/branching/held-expiries.ts';
import type { History } from '../history/history.ts';
import type { BranchWriter } from '../history/writer.ts';
import type { CollectionChange } from './change-set.ts';

const asCollection = (definition: Definition, id = 0): Collection => ({ ...definition, id });

/** The TTLs of `after` that `before` lacks. */
function gained(before: Definition | undefined, after: Collection): Expiry[] {
  const had = before ? expiriesOf(asCollection(before, after.id)) : [];
  return expiriesOf(after).filter((expiry) => !isAmong(expiry, had));
}

/** The changes as the copy is to get them. A collection that comes back has a new identity, so TTLs match by value. */
export function withoutSuspended(history: History, branch: Branch, changes: CollectionChange[], restores?: number) {
  const suspended = restores === undefined ? [] : heldExpiriesAt(history, branch, restores);
  const anywhere = suspended.map((expiry) => ({ ...expiry, collection: 0 }));
  return changes.map((change): CollectionChange => {
    const after = change.after && asCollection(change.after);
    const lifted = after ? gained(change.before, after).filter((expiry) => isAmong(expiry, anywhere)) : [];
    return after && lifted.length > 0 ? { ...change, after: withoutExpiries(after, lifted) } : change;
  });
}

/** Ends such a change: logs the TTLs that its copy did not get, as suspended. */
export function logSuspended(history: History, writer: BranchWriter, changes: CollectionChange[]): void {
  const { branch } = writer;
  using state = stateAtTip(history, branch.id);
  for (const { after } of changes) {
    const logged = after && state.catalog.get(after.name);
    if (!logged) continue;
    const wanted = asCollection(after, logged.id);
    const missing = gained(logged, wanted);
    if (missing.length === 0 || !isEquivalent(withoutExpiries(wanted, missing), logged)) continue;
    writer.alter(logged, after);
    setHeldExpiries(history.journal, branch, branch.tip, [...heldExpiriesOf(branch), ...missing]);
  }
}
