import { documentKey, type Key } from '../base/bson/key.ts';
import { IMAGES } from '../base/catalog/canonical.ts';
import {
  type Catalog,
  type Collection,
  type Definition,
  hasImages,
  isSameSpec,
  isTemporary,
} from '../base/catalog/collection.ts';
import { expiriesOf, isAmong, withoutExpiries } from '../base/catalog/expiry.ts';
import { withoutFields } from '../base/catalog/fields.ts';
import type { DocumentEntry } from '../history/block.ts';
import { type Branch, branchById, heldExpiriesOf } from '../history/branches.ts';
import { Sorter } from '../history/documents/sorter.ts';
import { State } from '../history/documents/state.ts';
import type { History } from '../history/history.ts';
import { entriesOfKey } from '../history/key-index.ts';
import { hasCatalogEntry } from '../history/meta-entries.ts';
import { preparedOn, withoutPrepared } from '../history/records/prepared-indexes.ts';
import { readCatalog } from '../upstream/catalog.ts';
import type { RunOptions, Upstream } from '../upstream/connection.ts';
import { type Place, scan } from '../upstream/documents.ts';
import type { LiveCopy } from './copy.ts';
import { withoutPending } from './pending.ts';

/** Places in a capped collection that a scan found. They come before those of all logged inserts, which are LSNs. */
export const FIRST_SCANNED_ORDER = -(2 ** 52) + 1;

/** All that is stored of a branch, with the part of a transaction that is not yet whole. */
export const stateAtTip = (history: History, branch: number): State =>
  new State(history, { branch, lsn: branchById(history.journal, branch).tip });

/** A copy's own catalog, without the collections that are pending and the indexes that are only prepared. */
export async function comparableCatalog(history: History, upstream: Upstream, copy: LiveCopy) {
  // One may be dropped during the read, and another begun.
  const earlier = preparedOn(history.journal, copy.branch);
  const physical = withoutPending(await readCatalog(upstream, copy.database), copy);
  const prepared = [...earlier, ...preparedOn(history.journal, copy.branch)];
  if (prepared.length === 0) return physical;
  using state = stateAtTip(history, copy.branch);
  return withoutPrepared(physical, prepared, state.catalog);
}

/** Reads a whole collection into key order. The caller disposes of the result. */
export async function scanSorted(history: History, place: Place, options?: RunOptions): Promise<Sorter> {
  await using stack = new AsyncDisposableStack();
  const sorter = stack.use(new Sorter(history));
  let order = FIRST_SCANNED_ORDER;
  for await (const batch of scan(place, options))
    await sorter.add(batch.map((image) => ({ key: documentKey(image), image, deleted: false, order: order++ })));
  stack.move();
  return sorter;
}

/**
 * A document's entries since an LSN, newest first. A scan that began there is exact for a document with none, once a
 * barrier has passed after it.
 */
export function entriesSince(
  history: History,
  branch: Branch,
  lsn: number,
  { id }: Collection,
  key: Key,
): IteratorObject<DocumentEntry> {
  return entriesOfKey(history, { branch: branch.id, after: lsn, upTo: branch.tip }, id, key).map(({ entry }) => entry);
}

/** Whether the catalog, or one collection's name, has changed since an LSN, so that a look at it may be out of date. */
export function catalogMovedSince({ journal }: History, branch: number, lsn: number, of?: Collection): boolean {
  return hasCatalogEntry(journal, { branch, lsn }, of);
}

interface CatalogDifference {
  logged: Collection | undefined;
  /** What history should hold. */
  actual: Definition | undefined;
}

/** In a copy that journal format 1 made, a time series' index lacks its suspended TTL and differs in nothing else. */
function asSuspendedNow(index: Buffer, logged: Definition, suspended: Definition): Buffer {
  const at = logged.indexes.findIndex((each) => withoutFields(each, 'expireAfterSeconds').equals(index));
  const now = suspended.indexes[at];
  return now && now !== logged.indexes[at] ? now : index;
}

/** Journal format 1 turned images on in live copies without logging that, and they keep them. */
export const keepsImages = (branch: Branch, logged: Definition | undefined, actual: Definition): boolean =>
  branch.keptImages === 1 && logged !== undefined && hasImages(actual) && !hasImages(logged);

/** A TTL that the copy was built without is no difference. */
export function catalogDifferences(
  branch: Branch,
  catalog: Catalog,
  physical: Map<string, Definition>,
): CatalogDifference[] {
  const held = heldExpiriesOf(branch);
  return [...new Set([...catalog.keys(), ...physical.keys()])].flatMap((name): CatalogDifference[] => {
    const [logged, found] = [catalog.get(name), physical.get(name)];
    if (!logged || !found) return found && isTemporary(found) ? [] : [{ logged, actual: found }];
    const suspended = withoutExpiries(logged, held);
    const own = keepsImages(branch, logged, found) ? withoutFields(found.options, IMAGES) : found.options;
    const actual = {
      ...found,
      options: own,
      indexes: found.indexes.map((index) => asSuspendedNow(index, logged, suspended)),
    };
    if (isSameSpec(suspended, actual) || isSameSpec(logged, actual)) return [];
    // Keep the true value of each TTL that is still only suspended.
    const indexes = actual.indexes.map(
      (index) => logged.indexes[suspended.indexes.findIndex((i) => i.equals(index))] ?? index,
    );
    const ownHeld = expiriesOf(logged).some((expiry) => expiry.index === null && isAmong(expiry, held));
    const options = ownHeld && suspended.options.equals(actual.options) ? logged.options : actual.options;
    return [{ logged, actual: { name, options, indexes } }];
  });
}
