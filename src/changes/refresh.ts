// Brings a stored change up to the documents as they are now, so that what is stored is what gets written.
import { reporting } from '../base/async/reporting.ts';
import type { Task } from '../base/async/task.ts';
import { hasCode } from '../base/errors.ts';
import type { History } from '../history/history.ts';
import type { Application } from './application.ts';
import { changeBytes, hasSide, ownerOf, type StoredChangeSet, storeDocuments } from './change-set.ts';
import { compare, currentImages, type Target, TRANSACTION } from './compare-and-write.ts';
import { stepsOf } from './perform.ts';
import { type Collision, CollisionError, remergeAll } from './remerge.ts';
import { validated } from './validators.ts';

/**
 * For a change behind its shut gate. Each batch compares again, so this spares one that is stale already all its steps.
 * With `remerge` it stores the merged documents in place of the planned ones, and so a rollback and `op undo` are exact.
 */
export async function refreshed(
  history: History,
  branch: number,
  given: Omit<Target, 'collections'>,
  set: StoredChangeSet,
  { operation, plan, remerge, skip }: Application,
  task: Task,
): Promise<StoredChangeSet> {
  // Collections that come or go are compared as a whole, elsewhere.
  const collections = set.collections.map(({ before, after }) => after && before);
  const target = { ...given, collections };
  try {
    for await (const batch of reporting(stepsOf(set, collections), task, 'Comparing documents'))
      await compare(target, batch);
    return set;
  } catch (error) {
    if (!remerge || !hasCode(error, 'STALE')) throw error;
  }
  const [rules, results] = [remerge, set.collections.map(({ after }) => after)];
  async function* documents() {
    const stopping: Collision[] = [];
    let bytes = 0;
    const all = stepsOf(
      set,
      set.collections.map(({ before, after }) => after ?? before),
    );
    for await (const batch of reporting(all, task, 'Merging with the latest writes', set.count)) {
      const merged = remergeAll(batch, await currentImages(target, batch), collections, rules);
      const { made, collisions } = await validated(target, plan === undefined ? [] : results, batch, merged);
      if (skip && collisions.length > 0) await skip(collisions);
      for (const collision of skip ? [] : collisions) {
        stopping.push(collision);
        bytes += changeBytes(collision);
      }
      if (stopping.length >= TRANSACTION.items || bytes >= TRANSACTION.bytes) break;
      if (stopping.length === 0) yield made.filter(hasSide);
    }
    if (stopping.length > 0) throw new CollisionError(stopping, collections);
  }
  const owner = ownerOf(history.journal, operation, branch);
  const { records: count, bytes } = await storeDocuments(history, owner, documents());
  return { ...set, count, bytes };
}
