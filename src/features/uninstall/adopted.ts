// What Tilde has changed on an adopted database, apart from the writes that it was asked for.
import { IMAGES } from '../../base/catalog/canonical.ts';
import { type Collection, type Definition, indexName, shownName } from '../../base/catalog/collection.ts';
import { type Expiry, expiriesOf, isAmong, withoutExpiries } from '../../base/catalog/expiry.ts';
import { fieldsOf } from '../../base/catalog/fields.ts';
import { TildeError } from '../../base/errors.ts';
import { keepsImages, stateAtTip } from '../../copies/compare.ts';
import type { LiveCopy } from '../../copies/copy.ts';
import { setExpiries } from '../../copies/expiries.ts';
import { branchById, heldExpiriesOf } from '../../history/branches.ts';
import { changeOn } from '../../history/changes.ts';
import type { History } from '../../history/history.ts';
import { unendedOnlineChanges } from '../../history/records/online-changes.ts';
import { collectionWith, preparedOn } from '../../history/records/prepared-indexes.ts';
import { readCatalog } from '../../upstream/catalog.ts';
import type { Upstream } from '../../upstream/connection.ts';
import { dropIndexes } from '../../upstream/ddl.ts';

export interface Repair {
  what: string;
  apply(): Promise<void>;
}

/** Only a server can finish or roll back a change, and the database must not be left with half of one. */
export function checkWhole({ journal }: History, { branch, database }: LiveCopy): void {
  const change = changeOn(journal, branch) ?? unendedOnlineChanges(journal).find((each) => each.branch === branch);
  if (!change) return;
  throw new TildeError(
    'IN_USE',
    `The adopted database ${database} may hold part of operation ${change.operation}.`,
    `Start the server, see \`tilde op show ${change.operation}\`, and finish or undo it. Then stop the server again.`,
  );
}

/** False if somebody has changed it since the server stopped. */
function isStillSuspended(logged: Collection, actual: Definition, expiry: Expiry): boolean {
  if (expiry.index === null) return !fieldsOf(actual.options).has('expireAfterSeconds');
  const suspended = withoutExpiries(logged, [expiry]).indexes.find((index) => indexName(index) === expiry.index);
  return actual.indexes.some((index) => suspended?.equals(index));
}

/** Each is found in MongoDB's own catalog, so none is made twice. */
export async function repairsOf(history: History, upstream: Upstream, copy: LiveCopy) {
  const { database } = copy;
  const branch = branchById(history.journal, copy.branch);
  using state = stateAtTip(history, branch.id);
  const { catalog } = state;
  const physical = await readCatalog(upstream, database);
  const repairs: Repair[] = [];
  const warnings: string[] = [];
  for (const logged of catalog.values()) {
    const actual = physical.get(logged.name);
    if (!actual) continue;
    const [place, shown] = [{ upstream, database, name: logged.name }, `${database}.${shownName(logged.name)}`];
    for (const expiry of expiriesOf(logged)) {
      if (!isAmong(expiry, heldExpiriesOf(branch)) || !isStillSuspended(logged, actual, expiry)) continue;
      repairs.push({
        what: `${shown}: start the suspended TTL of ${expiry.seconds} s, which deletes what has expired`,
        apply: () => setExpiries(place, catalog, [expiry], 'run'),
      });
    }
    for (const prepared of preparedOn(history.journal, branch.id)) {
      if (collectionWith(prepared, catalog) !== logged || !actual.indexes.some((index) => index.equals(prepared.spec)))
        continue;
      const name = indexName(prepared.spec);
      repairs.push({ what: `${shown}: drop the hidden index ${name}`, apply: () => dropIndexes(place, [name]) });
    }
    // That release did not note whether it was on before, and the user's own change stream may need it.
    if (keepsImages(branch, logged, actual))
      warnings.push(
        `${shown} keeps ${IMAGES}, as Tilde 0.1.0 left it. Turn it off with collMod if no stream of yours needs it.`,
      );
  }
  return { repairs, warnings };
}
