// An insert into a full capped collection evicts documents. A change set does not list those, but history does.
import { countItems, joinByKey, mapBatches, rebatch } from '../../base/async/batches.ts';
import { documentKey } from '../../base/bson/key.ts';
import { type Collection, isCapped, shownName } from '../../base/catalog/collection.ts';
import { type ChangeSet, changeBytes, type DocumentChange, eitherSide } from '../../changes/change-set.ts';
import { difference } from '../../history/documents/difference.ts';
import { LOOKUP_BATCH, lookUp } from '../../history/documents/lookup.ts';
import { documents, placeKey } from '../../history/documents/materialize.ts';
import { sortChanges } from '../../history/documents/sorter.ts';
import { State } from '../../history/documents/state.ts';
import type { History } from '../../history/history.ts';
import type { Position } from '../../history/lineage.ts';
import { isReadable } from '../../history/recipe.ts';

interface Known {
  state: State;
  collection: Collection;
}

function knownAt(state: State | undefined, name: string | undefined): Known | undefined {
  const collection = name === undefined ? undefined : state?.catalog.get(name);
  return state && collection && !state.gapOver(collection) ? { state, collection } : undefined;
}

/** The documents that a collection lost between two states, oldest first. */
async function* lost(from: Known, to: Known) {
  const gone = () => mapBatches(difference(from, to), (delta) => (delta.after ? [] : delta));
  // Their places take a scan of the collection.
  if ((await countItems(gone())) === 0) return;
  const placed = joinByKey(
    gone(),
    documents(from.state, from.collection),
    (_key, delta, held) => delta && held && { ...held, key: placeKey(held) },
  );
  yield* sortChanges(from.state.history, placed);
}

/** Leaves out the changes to documents that a capped collection no longer holds. */
async function surviving(changes: DocumentChange[], end: Known | undefined): Promise<DocumentChange[]> {
  if (!end) return changes;
  const keys = changes.map((change) => documentKey(eitherSide(change)));
  const images = await lookUp(end.state, end.collection, keys);
  return changes.filter((_change, at) => images[at]);
}

/**
 * What a change between two positions really did. `unknown` names the capped collections of which history no longer
 * tells, and for which the set stays as it was recorded.
 */
export function withEvictions(history: History, set: ChangeSet, start: Position, end: Position) {
  const anyCapped = set.collections.some(({ after }) => after && isCapped(after));
  const isKept = anyCapped && [start, end].every((position) => isReadable(history.journal, position));
  using opening = new DisposableStack();
  const [first, last] = [start, end].map((position) =>
    isKept ? opening.use(new State(history, position)) : undefined,
  );
  const unknown: string[] = [];
  const capped = set.collections.map(({ before, after }) => {
    if (!after || !isCapped(after)) return undefined;
    const [from, to] = [knownAt(first, before?.name), knownAt(last, after.name)];
    if (to && (from || !before)) return { from, to };
    if (before) unknown.push(shownName(before.name));
    return undefined;
  });
  async function* changes(): AsyncGenerator<DocumentChange[]> {
    for await (const batch of rebatch(set.documents(), LOOKUP_BATCH, changeBytes)) {
      for (const [index, own] of Map.groupBy(batch, ({ collection }) => collection))
        yield await surviving(own, capped[index]?.to);
    }
    for (const [collection, sides] of capped.entries()) {
      if (!sides?.from) continue;
      yield* mapBatches(lost(sides.from, sides.to), ({ image }) => ({ collection, before: image, after: undefined }));
    }
  }
  const states = opening.move();
  return {
    set: isKept ? { collections: set.collections, documents: changes } : set,
    unknown,
    [Symbol.dispose]: () => states.dispose(),
  };
}
