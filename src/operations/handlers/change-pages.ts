// A page of the documents that a plan or an operation changes.
import { type Batches, firstItems, mapBatches } from '../../base/async/batches.ts';
import { mapInTurns } from '../../base/async/breathe.ts';
import { documentKey } from '../../base/bson/key.ts';
import { parseId } from '../../base/bson/parse.ts';
import { shownName } from '../../base/catalog/collection.ts';
import {
  type CollectionChange,
  changeBytes,
  type DocumentChange,
  differs,
  eitherSide,
} from '../../changes/change-set.ts';
import { showChange } from '../../features/merge/diff/overview.ts';

interface Wanted {
  collection?: string | undefined;
  document?: unknown;
  limit: number;
}

/** `after` is the ordinal to go on from, if there are more. */
export async function pageOfChanges(
  { collections, documents }: { collections: CollectionChange[]; documents: Batches<DocumentChange> },
  { collection, document, limit }: Wanted,
) {
  const keys = document === undefined ? undefined : parseId(document).map((reading) => documentKey(reading));
  const named = collections.map((each) => collection === undefined || shownName(eitherSide(each).name) === collection);
  const isWanted = (change: DocumentChange) =>
    named[change.collection] && differs(change) && (keys?.includes(documentKey(eitherSide(change))) ?? true);
  const wanted = mapBatches(documents, (change) => (isWanted(change) ? change : []));
  const { items, more } = await firstItems(wanted, limit, changeBytes);
  return {
    changes: await mapInTurns(items, (change) => showChange(collections, change)),
    after: more ? items.at(-1)?.ordinal : undefined,
  };
}
