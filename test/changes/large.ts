// Importing this makes a change to `COUNT` documents too large for one transaction, and five batches long.
import { TRANSACTION } from '../../src/changes/compare-and-write.ts';
import { STEP } from '../../src/changes/perform.ts';
import { numbered } from '../support/contents.ts';

export const COUNT = 50;
export const preload = import.meta.url;
TRANSACTION.items = COUNT - 5;
STEP.items = COUNT / 5;

export async function seedLarge(db) {
  await db.collection('docs').createIndex({ n: 1 }, { unique: true });
  await db.collection('docs').insertMany(numbered(COUNT));
}

/** Changes every document. The first and the last swap their unique values. */
export async function changeAll(collection) {
  await collection.updateMany({}, { $set: { merged: true } });
  for (const [_id, n] of [
    [0, -1],
    [COUNT - 1, 0],
    [0, COUNT - 1],
  ])
    await collection.updateOne({ _id }, { $set: { n } });
}
