// The steps of a change that takes more than one transaction. The gate is shut, and a failure is rolled back after.
import { mapBatches, rebatch } from '../async/batches.ts';
import { documentKey } from '../bson/key.ts';
import { type Alteration, planAlteration } from '../catalog/alteration.ts';
import { type Definition, isTimeSeries, isView } from '../catalog/collection.ts';
import { createBare } from '../copies/load.ts';
import type { Watch } from '../history/snapshots.ts';
import { Sorter } from '../history/sorter.ts';
import type { Tilde } from '../tilde.ts';
import { asideName, dropCollection, dropIndexes, finishAlteration, renameAll } from '../upstream/ddl.ts';
import { Code, isCode } from '../upstream/errors.ts';
import { altersCatalog, type ChangeSet, changeBytes, type DocumentChange } from './change-set.ts';
import { compareAndWrite, type Target } from './compare-and-write.ts';

/** Smaller than a change that is one transaction may be, so that a million changes need little memory. */
const STEP = { items: 5000, bytes: 8 * 2 ** 20 };
const INDEX_DIGITS = 8;

export const canBeRenamed = (definition: Definition): boolean => !isView(definition) && !isTimeSeries(definition);

/** A collection that a change drops waits under this name until the change is certain. */
export const droppedName = (operation: number, index: number, { name }: Definition): string =>
  asideName(`${operation}-${index}`, name);

async function writeDocuments(
  tilde: Tilde,
  target: Target,
  set: ChangeSet & { count?: number },
  watch: Watch,
): Promise<void> {
  // A value that is unique can be taken before a later batch has given it up. Such documents wait here until the end.
  await using waiting = new Sorter(tilde.history);
  const staying = mapBatches(set.documents(), (change) => (target.collections[change.collection] ? change : []));
  let done = 0;
  for await (const batch of rebatch(staying, STEP, changeBytes)) {
    watch.signal.throwIfAborted();
    try {
      await compareAndWrite(target, batch, 'in place');
    } catch (error) {
      if (!isCode(error, Code.duplicateKey)) throw error;
      const leaving = batch.flatMap((change) => (change.before ? { ...change, after: undefined } : []));
      await compareAndWrite(target, leaving, 'in place');
      await waiting.add(
        batch.flatMap(({ collection, after: image }) => {
          const prefix = String(collection).padStart(INDEX_DIGITS, '0');
          return image ? { key: prefix + documentKey(image), image, deleted: false, order: 0 } : [];
        }),
      );
    }
    await tilde.hook?.('change batch');
    watch.progress({ step: 'Writing documents', done: (done += batch.length), ...(set.count && { total: set.count }) });
  }
  const returning = mapBatches(
    waiting.sorted(),
    ({ key, image }): DocumentChange => ({
      collection: Number(key.slice(0, INDEX_DIGITS)),
      before: undefined,
      after: image,
    }),
  );
  for await (const batch of rebatch(returning, STEP, changeBytes)) await compareAndWrite(target, batch, 'in place');
}

/** Does all of a change, except that the collections which it drops are only set aside where MongoDB can rename them. */
export async function perform(
  tilde: Tilde,
  operation: number,
  target: Omit<Target, 'collections'>,
  set: ChangeSet,
  watch: Watch,
) {
  const { upstream, database } = target;
  const place = ({ name }: Definition) => ({ upstream, database, name });
  const renames = new Map<string, string>();
  for (const [index, { before, after }] of set.collections.entries()) {
    if (before && canBeRenamed(before)) renames.set(before.name, after?.name ?? droppedName(operation, index, before));
    else if (before && !after) await dropCollection(place(before));
  }
  await renameAll(upstream, database, renames);
  await tilde.hook?.('change renamed');

  const alterations = new Map<Definition, Alteration>();
  for (const change of set.collections) {
    const { before, after } = change;
    if (!after || !altersCatalog(change)) continue;
    const alteration = planAlteration(before ?? (await createBare(place(after), after)), after);
    await dropIndexes(place(after), alteration.dropIndexes);
    alterations.set(after, alteration);
  }
  await tilde.hook?.('change created');
  await writeDocuments(tilde, { ...target, collections: set.collections.map(({ after }) => after) }, set, watch);
  for (const [after, alteration] of alterations) await finishAlteration(place(after), after, alteration, watch);
  await tilde.hook?.('change indexed');
}
