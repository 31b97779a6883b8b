// Checks that a change still finds the catalog and the documents that it expects.
import { countItems } from '../base/async/batches.ts';
import { describeId } from '../base/bson/display.ts';
import { documentKey } from '../base/bson/key.ts';
import {
  type Catalog,
  findCollection,
  isEquivalent,
  isSameKind,
  sameBytes,
  shownName,
} from '../base/catalog/collection.ts';
import { TildeError } from '../base/errors.ts';
import { lookUp } from '../history/documents/lookup.ts';
import { documents } from '../history/documents/materialize.ts';
import type { State } from '../history/documents/state.ts';
import { altersCatalog, type ChangeSet, type CollectionChange, eitherSide } from './change-set.ts';

export const NOTHING_APPLIED = ', so nothing was applied';

export const stale = (what: string, why = ''): TildeError =>
  new TildeError(
    'STALE',
    `${what} has changed since${NOTHING_APPLIED}. ${why}`.trim(),
    'Look at the branch as it is now, and start again.',
  );

export const staleDocument = (collection: string, document: Buffer, why = ''): TildeError =>
  stale(`Document ${describeId(document)} of ${shownName(collection)}`, why);

export const staleCollection = (name: string, why = ''): TildeError => stale(`Collection ${shownName(name)}`, why);

/** Refuses if a gap hides one of the collections that change. */
export function checkKnown(state: State, changes: CollectionChange[]): void {
  state.checkKnown(null);
  for (const { before } of changes) state.checkKnown((before && state.catalog.get(before.name)) ?? null);
}

/** The same changes, starting from this catalog. Where only documents change, the rest of a collection may have. */
export function startingFrom(changes: CollectionChange[], catalog: Catalog): CollectionChange[] {
  const vacated = new Set(changes.flatMap(({ before }) => (before ? shownName(before.name) : [])));
  return changes.map((change) => {
    const { before, after } = change;
    const name = after && shownName(after.name);
    if (name && !vacated.has(name) && findCollection(catalog, name))
      throw staleCollection(name, 'That name has been taken.');
    if (!before) return change;
    const current = catalog.get(before.name);
    if (current && !altersCatalog(change) && isSameKind(current, before)) return { before: current, after: current };
    if (!current) throw staleCollection(before.name, 'It has been dropped or renamed.');
    if (!isEquivalent(current, before)) throw staleCollection(before.name, 'Its options or indexes are different now.');
    return { before: current, after };
  });
}

/** Compares a change's documents with a state. A collection that is dropped must hold no others. */
export async function checkDocuments(
  state: State,
  set: ChangeSet,
  which: (change: CollectionChange) => boolean,
): Promise<void> {
  const checked = set.collections.map((change) =>
    which(change) && change.before ? state.catalog.get(change.before.name) : undefined,
  );
  if (!checked.some(Boolean)) return;
  const counts = checked.map(() => 0);
  for await (const batch of set.documents()) {
    for (const [index, changes] of Map.groupBy(batch, ({ collection }) => collection)) {
      const collection = checked[index];
      if (!collection) continue;
      const keys = changes.map((change) => documentKey(eitherSide(change)));
      const found = await lookUp(state, collection, keys);
      const differing = changes.find(({ before }, at) => !sameBytes(before, found[at]));
      if (differing) throw staleDocument(collection.name, eitherSide(differing));
      counts[index] = (counts[index] ?? 0) + changes.length;
    }
  }
  for (const [index, collection] of checked.entries()) {
    if (!collection || set.collections[index]?.after) continue;
    if ((await countItems(documents(state, collection))) !== counts[index])
      throw staleCollection(collection.name, 'It was to be dropped, and has gained documents.');
  }
}
