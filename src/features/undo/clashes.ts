// What an undo brings back may not go with what came since, as when a unique value has been taken. It skips that.
import { type Batches, mapBatches } from '../../base/async/batches.ts';
import type { Key } from '../../base/bson/key.ts';
import { byIdentity, indexName, isView, shownName } from '../../base/catalog/collection.ts';
import { canRefuse, counterpart, isUnique, withoutBringing } from '../../base/catalog/indexes.ts';
import { TildeError } from '../../base/errors.ts';
import {
  type ChangeSet,
  type DocumentChange,
  eitherSide,
  keyIn,
  type Owner,
  type StoredChangeSet,
  storeChangeSet,
} from '../../changes/change-set.ts';
import type { Parts } from '../../copies/parts.ts';
import { difference } from '../../history/documents/difference.ts';
import { lookUp } from '../../history/documents/lookup.ts';
import { refusedDefinitions } from '../merge/trials/combinations.ts';
import { Judge, leftAlone, type Subject } from '../merge/trials/constraints.ts';
import type { Undo } from './compensate.ts';
import { type Skipped, skippedDocument } from './skipped.ts';

/** A document that is skipped keeps its value, which can put it in the way of another, and so on. */
const ROUNDS = 20;
/** They are held in memory. */
const MAX_CLASHES = 100_000;

type Clash = { collection: number; skipped: Skipped; blocks: string | undefined };

/** A collection's changes lie together. This gives each collection a reader for its own. */
async function readersOf(set: StoredChangeSet): Promise<(collection: number) => Batches<DocumentChange>> {
  const counts = set.collections.map(() => 0);
  for await (const batch of set.documents()) {
    for (const { collection } of batch) counts[collection] = (counts[collection] ?? 0) + 1;
  }
  return async function* (collection) {
    const earlier = counts.slice(0, collection).reduce((sum, count) => sum + count, 0);
    for await (const batch of set.documents(earlier)) {
      const own = batch.filter((change) => change.collection === collection);
      yield own;
      if (own.length < batch.length) return;
    }
  };
}

/** An index has taken the documents of each state in which it stood, so only the others are tried. */
async function* violationsIn(judge: Judge, undo: Undo, sides: Pick<Subject, 'before' | 'after' | 'changes'>) {
  const { head, before: start } = undo;
  const now = head.catalog.get(sides.before.name);
  const then = now && byIdentity(start.catalog).get(now.id);
  const earlier = () => then && ((keys: Key[]) => lookUp(start, then, keys));
  const subject: Subject = { ...sides, head, database: () => undo.database(), earlier };
  const results = () => mapBatches(sides.changes(), (change) => (change.after ? change : []));
  const demanding = sides.after.indexes.filter(canRefuse);
  const younger = demanding.filter((index) => counterpart(sides.before, index) && !counterpart(then, index));
  if (younger.length > 0) yield* judge.unindexable(subject, younger, results());
  for (const index of demanding.filter((each) => !counterpart(sides.before, each))) {
    const known = { state: start, collection: counterpart(then, index) && then };
    async function* news() {
      yield* results();
      yield* leftAlone(head.history, difference(known, { state: head, collection: now }), sides.changes());
    }
    yield* judge.unindexable(subject, [index], news());
  }
  yield* judge.clashing(subject);
}

async function findClashes(parts: Parts, undo: Undo, { project }: Owner, set: StoredChangeSet) {
  const clashes = new Map<string, Clash>();
  using judge = new Judge(parts, project, undo.task);
  let readers: ReturnType<typeof readersOf> | undefined;
  for (const [collection, { before, after }] of set.collections.entries()) {
    if (!before || !after) continue;
    async function* changes() {
      readers ??= readersOf(set);
      yield* (await readers)(collection);
    }
    for await (const batch of violationsIn(judge, undo, { before, after, changes })) {
      for (const { document, message, blocks } of batch) {
        const skipped = skippedDocument(after.name, document, message);
        clashes.set(keyIn(collection, document), { collection, skipped, blocks });
      }
      if (clashes.size <= MAX_CLASHES) continue;
      const message = `Over ${MAX_CLASHES} documents of ${shownName(after.name)} would break an index.`;
      throw new TildeError('LIMIT_EXCEEDED', message, 'Undo the later writes too, or drop the index first.');
    }
  }
  return clashes;
}

/** An index that the undo brings back must go if it refuses documents that the undo leaves alone. */
async function withoutFailingIndexes(undo: Undo, set: StoredChangeSet, clashes: Map<string, Clash>) {
  const failing = Map.groupBy(clashes.values(), ({ collection }) => collection);
  const notes: Skipped[] = [];
  const collections = set.collections.map(({ before, after }, collection) => {
    const names = new Set(failing.get(collection)?.flatMap(({ blocks }) => blocks ?? []));
    if (!before || !after || names.size === 0) return { before, after };
    for (const index of after.indexes.filter((each) => names.has(indexName(each)))) {
      const reason = `Its documents now break the ${isUnique(index) ? 'unique ' : ''}index ${indexName(index)}.`;
      notes.push({ collection: shownName(after.name), reason });
    }
    return { before, after: withoutBringing(before, after, names) };
  });
  await undo.skip(notes);
  return notes.length > 0 ? collections : undefined;
}

/** The set without the definitions that no longer go with those made since, if there are any. */
async function withoutRefused(
  parts: Parts,
  undo: Undo,
  { project }: Owner,
  set: ChangeSet,
): Promise<ChangeSet | undefined> {
  const refusals = await refusedDefinitions(parts, project, undo.head.catalog, set.collections);
  if (refusals.size === 0) return undefined;
  const notes: Skipped[] = [];
  const places = new Map<number, number>();
  const collections = set.collections.flatMap(({ before, after }, at) => {
    const why = refusals.get(at);
    if (why && after)
      notes.push({ collection: shownName(after.name), reason: `MongoDB now refuses its old definition: ${why}` });
    if (why && !before) return [];
    places.set(at, places.size);
    if (!why || !before || !after) return { before, after };
    return { before, after: isView(after) ? before : { ...after, indexes: before.indexes } };
  });
  await undo.skip(notes);
  const documents = () =>
    mapBatches(set.documents(), (change) => {
      const collection = places.get(change.collection);
      return collection === undefined ? [] : { ...change, collection };
    });
  return { collections, documents };
}

/** Stores the set again without what MongoDB would refuse. */
export async function withoutClashes(parts: Parts, undo: Undo, owner: Owner, stored: StoredChangeSet) {
  let set = stored;
  for (let round = 0; round < ROUNDS; round++) {
    const current = set;
    const valid = await withoutRefused(parts, undo, owner, current);
    if (valid) {
      set = await storeChangeSet(parts.history, owner, valid, undo.task);
      continue;
    }
    const clashes = await findClashes(parts, undo, owner, current);
    if (clashes.size === 0) break;
    const collections = await withoutFailingIndexes(undo, current, clashes);
    if (collections) {
      set = await storeChangeSet(parts.history, owner, { ...current, collections }, undo.task);
      continue;
    }
    const documents = () =>
      mapBatches(current.documents(), (change) =>
        clashes.has(keyIn(change.collection, eitherSide(change))) ? [] : change,
      );
    set = await storeChangeSet(parts.history, owner, { ...current, documents }, undo.task);
    await undo.skip([...clashes.values()].map(({ skipped }) => skipped));
  }
  return set;
}
