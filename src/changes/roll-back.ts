// Takes back the part of a gated change that was done. That part is appended above the head first, so history says where
// it stopped. The head stays meanwhile, and has the change's collections as they were.

import { type Batches, mapBatches, rebatch } from '../base/async/batches.ts';
import { describeId } from '../base/bson/display.ts';
import { documentKey } from '../base/bson/key.ts';
import { planAlteration } from '../base/catalog/alteration.ts';
import {
  byIdentity,
  type Collection,
  indexName,
  isCapped,
  isView,
  sameBytes,
  shownName,
} from '../base/catalog/collection.ts';
import { TildeError } from '../base/errors.ts';
import { entriesSince, stateAtTip } from '../copies/compare.ts';
import { backgroundTask, type Parts } from '../copies/parts.ts';
import { weigh } from '../history/blocks.ts';
import { branchById } from '../history/branches.ts';
import { type ChangeRecord, hasBypasses, isBypass } from '../history/changes.ts';
import { lookUp } from '../history/documents/lookup.ts';
import { documents, documentsInOrder } from '../history/documents/materialize.ts';
import type { Revision } from '../history/documents/sorter.ts';
import { State } from '../history/documents/state.ts';
import { noteUnknownPart } from '../history/records/online-changes.ts';
import { preparedOn } from '../history/records/prepared-indexes.ts';
import { dropCollection, dropIndexes } from '../upstream/ddl.ts';
import { countExactly, insert, type Place, remove } from '../upstream/documents.ts';
import { Code, ignoring } from '../upstream/errors.ts';
import { isLocked } from '../upstream/locks.ts';
import { type ChangeSet, type CollectionChange, type DocumentChange, eitherSide } from './change-set.ts';
import type { Target } from './compare-and-write.ts';
import { DDL_LOCK_MS, perform, STEP } from './perform.ts';

/** Where a collection is now, and what it must become. */
interface Way extends CollectionChange {
  before: Collection | undefined;
}

const NOTHING: Way = { before: undefined, after: undefined };

/** A document that someone else wrote last stays as it is. */
async function* compensations(now: State, change: ChangeRecord, set: ChangeSet, ways: Way[]) {
  const { history } = now;
  const branch = branchById(history.journal, change.branch);
  const anyBypass = hasBypasses(history.journal, branch.id);
  const isBypassed = (collection: Collection, key: string) => {
    const [last] = entriesSince(history, branch, branch.head, collection, key);
    return last && isBypass(history.journal, branch.id, last.lsn);
  };
  const keepsPart = (collection: Collection, key: string) =>
    isBypassed(collection, key) &&
    entriesSince(history, branch, branch.head, collection, key).some(
      ({ lsn }) => !isBypass(history.journal, branch.id, lsn),
    );
  for await (const batch of set.documents()) {
    for (const [collection, changes] of Map.groupBy(batch, (each) => each.collection)) {
      const { before: current, after: wanted } = ways[collection] ?? NOTHING;
      if (!wanted) continue;
      const keys = changes.map((each) => documentKey(eitherSide(each)));
      const images = await lookUp(now, current, keys);
      yield changes.flatMap(({ before, after }, at): DocumentChange | [] => {
        const found = images[at];
        if (anyBypass && current && found && keepsPart(current, keys[at] ?? ''))
          noteUnknownPart(history.journal, change);
        // One that is missing was taken out to make way for a swapped value, or went with its collection.
        if (sameBytes(found, before) || (found && !sameBytes(found, after))) return [];
        if (anyBypass && current && isBypassed(current, keys[at] ?? '')) return [];
        return { collection, before: found, after: before };
      });
    }
  }
}

const imagesOf = (source: Batches<Revision>) =>
  rebatch(
    mapBatches(source, ({ image }) => image),
    STEP,
    ({ length }) => length,
  );

/** Inserts evict from a capped collection, and what is put back goes to its end. So it is filled again, in order. */
async function refill(place: Place, start: State, now: State, collection: Collection): Promise<void> {
  const imagesIn = (state: State, batch: Buffer[]) =>
    lookUp(
      state,
      collection,
      batch.map((image) => documentKey(image)),
    );
  for await (const batch of imagesOf(documents(now, collection))) await remove(place, batch);
  for await (const batch of imagesOf(documentsInOrder(start, collection))) {
    const current = await imagesIn(now, batch);
    await insert(
      place,
      batch.map((image, at) => current[at] ?? image),
    );
  }
  for await (const batch of imagesOf(documentsInOrder(now, collection))) {
    const original = await imagesIn(start, batch);
    await insert(
      place,
      batch.filter((_image, at) => !original[at]),
    );
  }
}

async function stopBuilding(place: Place, indexes: string[]): Promise<void> {
  const { upstream, database, name } = place;
  // Behind a transaction, even dropping an index that is not there would wait.
  if (await isLocked(upstream, database, [name], DDL_LOCK_MS)) {
    const listed = await upstream.client.db(database).collection(shownName(name)).indexes();
    if (!listed.some((index) => indexes.includes(index.name ?? ''))) return;
  }
  await dropIndexes(place, indexes).catch(ignoring(Code.indexNotFound));
}

/** It can be repeated, from any point at which it or the change stopped. */
export async function rollBack(
  parts: Parts,
  change: ChangeRecord,
  target: Omit<Target, 'collections'>,
  set: ChangeSet,
) {
  const { journal, history, capture } = parts;
  const { head } = branchById(journal, change.branch);
  const placeOf = ({ name }: Collection): Place => ({ ...target, name });
  const stateNow = async () => {
    // Unlike a barrier, this waits out an outage.
    await capture.at(() => {});
    await capture.appendStaged(change.branch);
    await capture.stored([change.branch]);
    return stateAtTip(history, change.branch);
  };
  const refusals = { count: 0, example: '' };
  const refused = (document: DocumentChange) => {
    refusals.count++;
    refusals.example = describeId(eitherSide(document));
  };
  const follow = (now: State, ways: Way[]) => {
    const steps = { collections: ways, documents: () => compensations(now, change, set, ways), refused };
    return perform(parts, change.operation, target, steps, backgroundTask(parts));
  };
  const newUnder = (now: State, name: string) => {
    const found = now.catalog.get(name);
    return found && found.id > head ? found : undefined;
  };
  using start = new State(history, { branch: change.branch, lsn: head });
  const originals = set.collections.map(({ before }) => before && start.catalog.get(before.name));

  {
    using now = await stateNow();
    const living = byIdentity(now.catalog);
    // MongoDB goes on building an index after the client that asked for it has gone.
    for (const [index, original] of originals.entries()) {
      const [current, wanted] = [original && living.get(original.id), set.collections[index]?.after];
      if (!current || !wanted) continue;
      const unbuilt = planAlteration(current, wanted).createIndexes.map(indexName);
      // Those that were prepared are dropped once the gate is open.
      const prepared = preparedOn(journal, change.branch).filter(({ collection }) => collection === current.id);
      const built = [...current.indexes, ...prepared.map(({ spec }) => spec)].map(indexName);
      const building = unbuilt.filter((name) => !built.includes(name));
      if (building.length > 0) await stopBuilding(placeOf(current), building);
    }
    // The collections that it created go first, since others may need their names back.
    const created = set.collections.map(({ before, after }) =>
      !before && after ? newUnder(now, after.name) : undefined,
    );
    await follow(
      now,
      created.map((collection) => ({ before: collection, after: collection })),
    );
    for (const collection of created) {
      if (!collection) continue;
      const place = placeOf(collection);
      if (isView(collection) || (await countExactly(place)) === 0) await dropCollection(place);
    }
  }
  await parts.hook?.('rolling back');
  {
    using now = await stateNow();
    const living = byIdentity(now.catalog);
    const wayBack = (original: Collection | undefined): Way =>
      original ? { before: living.get(original.id) ?? newUnder(now, original.name), after: original } : NOTHING;
    await follow(now, originals.map(wayBack));
  }
  for (const original of originals) {
    if (!original || !isCapped(original)) continue;
    using now = await stateNow();
    const since = { branch: change.branch, after: head, upTo: now.position.lsn };
    if (weigh(journal, [since], original.id).entries > 0) await refill(placeOf(original), start, now, original);
  }
  if (refusals.count > 0) {
    const message = `Other writers have taken the unique values of ${refusals.count} documents, such as ${refusals.example}.`;
    throw new TildeError('CONFLICT', message, 'Change or remove the documents that have those values now.');
  }
}
