// An undo cannot bring back a unique value that another document has taken since, so it skips what would clash.
import { type Batches, mapBatches } from '../../base/async/batches.ts';
import { canClash, uniqueIndexes } from '../../base/catalog/alteration.ts';
import { indexName, shownName } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import {
  type DocumentChange,
  eitherSide,
  type Owner,
  type StoredChangeSet,
  storeChangeSet,
} from '../../changes/change-set.ts';
import { Judge } from '../merge/constraints.ts';
import { keyIn } from '../merge/outcome.ts';
import type { Tilde } from '../tilde.ts';
import { type Skipped, skippedDocument, type Undo } from './compensate.ts';

/** A document that is skipped keeps its value, which can put it in the way of another, and so on. */
const ROUNDS = 20;
/** They are held in memory. */
const MAX_CLASHES = 100_000;

type Clash = { collection: number; skipped: Skipped };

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

async function findClashes(tilde: Tilde, undo: Undo, { project }: Owner, set: StoredChangeSet) {
  const clashes = new Map<string, Clash>();
  using judge = new Judge(tilde, project, undo.task);
  let changesOf: Awaited<ReturnType<typeof readersOf>> | undefined;
  for (const [collection, { before, after }] of set.collections.entries()) {
    if (!before || !after || !canClash(after)) continue;
    changesOf ??= await readersOf(set);
    const read = changesOf;
    const live = { upstream: tilde.upstream, database: await undo.database() };
    for await (const batch of judge.clashing(live, undo.head, before, after, () => read(collection))) {
      for (const { document, message } of batch) {
        clashes.set(keyIn(collection, document), {
          collection,
          skipped: skippedDocument(after.name, document, message),
        });
      }
      if (clashes.size <= MAX_CLASHES) continue;
      const message = `Over ${MAX_CLASHES} documents of ${shownName(after.name)} would break a unique index.`;
      throw new TildeError('LIMIT_EXCEEDED', message, 'Undo the later writes too, or drop the index first.');
    }
  }
  return clashes;
}

/** Where documents that the undo leaves alone clash with each other, the unique indexes that it brings back must go. */
async function withoutFailingIndexes(undo: Undo, set: StoredChangeSet, clashes: Map<string, Clash>) {
  const untouched = new Map(clashes);
  for await (const batch of set.documents()) {
    for (const change of batch) untouched.delete(keyIn(change.collection, eitherSide(change)));
  }
  const failing = new Set(untouched.values().map(({ collection }) => collection));
  const notes: Skipped[] = [];
  const collections = set.collections.map(({ before, after }, collection) => {
    if (!before || !after || !failing.has(collection)) return { before, after };
    const unbuilt = uniqueIndexes(after).filter((index) => !before.indexes.some((old) => old.equals(index)));
    const names = unbuilt.map(indexName);
    for (const name of names) {
      notes.push({ collection: shownName(after.name), reason: `Its documents now break the unique index ${name}.` });
    }
    const indexes = after.indexes.flatMap((index) =>
      unbuilt.includes(index) ? before.indexes.filter((old) => indexName(old) === indexName(index)) : index,
    );
    return { before, after: { ...after, indexes } };
  });
  await undo.skip(notes);
  return notes.length > 0 ? collections : undefined;
}

/** Stores the set again without what a unique index would refuse. */
export async function withoutClashes(tilde: Tilde, undo: Undo, owner: Owner, stored: StoredChangeSet) {
  let set = stored;
  for (let round = 0; round < ROUNDS; round++) {
    const current = set;
    const clashes = await findClashes(tilde, undo, owner, current);
    if (clashes.size === 0) break;
    const collections = await withoutFailingIndexes(undo, current, clashes);
    if (collections) {
      set = await storeChangeSet(tilde.history, owner, { ...current, collections }, undo.task);
      continue;
    }
    const documents = () =>
      mapBatches(current.documents(), (change) =>
        clashes.has(keyIn(change.collection, eitherSide(change))) ? [] : change,
      );
    set = await storeChangeSet(tilde.history, owner, { ...current, documents }, undo.task);
    await undo.skip([...clashes.values()].map(({ skipped }) => skipped));
  }
  return set;
}
