// The steps of a change that takes more than one transaction. The gate is shut, and a failure is rolled back after.
import { pMapIterable } from 'p-map';
import { type Batches, mapBatches, rebatch } from '../base/async/batches.ts';
import { reporting } from '../base/async/reporting.ts';
import type { Task } from '../base/async/task.ts';
import { documentKey } from '../base/bson/key.ts';
import { decodeRecord, encodeRecord } from '../base/bson/record.ts';
import { countsAsView, type Definition, isView, sameBytes, shownName } from '../base/catalog/collection.ts';
import { isPrepared } from '../base/catalog/indexes.ts';
import { checkNamesFit } from '../base/catalog/names.ts';
import { createBare } from '../copies/load.ts';
import type { Parts } from '../copies/parts.ts';
import { Spool } from '../history/documents/spool.ts';
import {
  asideName,
  collMod,
  detachView,
  dropCollection,
  finishAlteration,
  renameAll,
  startAlteration,
} from '../upstream/ddl.ts';
import { findByIds } from '../upstream/documents.ts';
import { Code, isCode } from '../upstream/errors.ts';
import { isLocked, lockedError } from '../upstream/locks.ts';
import { altersCatalog, type ChangeSet, changeBytes, type DocumentChange, differs, eitherSide } from './change-set.ts';
import { compareAndWrite, needsFreshStart, type Target } from './compare-and-write.ts';
import { planSwitching, type Switching } from './index-switch.ts';
import { takesTransactions } from './record.ts';

/** Smaller than a change that is one transaction may be, so that a million changes need little memory. */
export const STEP = { items: 2000, bytes: 4 * 2 ** 20 };

export const canBeRenamed = (definition: Definition): boolean =>
  !countsAsView(definition) && definition.name !== 'system.js';

/** A collection that a change drops waits under this name until the change is certain. */
export const droppedName = (operation: number, index: number, { name }: Definition): string =>
  asideName(`${operation}-${index}`, name);

interface Steps extends ChangeSet {
  count?: number;
  /** If it is set, a document that a unique index refuses is left as it was and told of, and the others go on. */
  refused?: (change: DocumentChange) => void;
}

/** How long DDL behind the gate waits for a transaction that bypasses the proxy. */
export const DDL_LOCK_MS = 2000;

/** DDL would wait for such a transaction without a limit, and the branch's clients with it. */
async function checkUnlocked({ upstream, database }: Pick<Target, 'upstream' | 'database'>, { name }: Definition) {
  if (await isLocked(upstream, database, [name], DDL_LOCK_MS)) throw lockedError(`collection ${shownName(name)}`);
}

/** Inserts documents that were taken out. */
async function putBack(target: Target, changes: DocumentChange[], refused: Steps['refused']): Promise<void> {
  const insertions = changes.map((change) => ({ ...change, before: undefined }));
  try {
    await compareAndWrite(target, insertions, 'in place');
  } catch (error) {
    const [first] = changes;
    if (!refused || !first || !isCode(error, Code.duplicateKey)) throw error;
    if (changes.length > 1) {
      await putBack(target, changes.slice(0, changes.length >> 1), refused);
      await putBack(target, changes.slice(changes.length >> 1), refused);
      return;
    }
    refused(first);
    if (first.before) await putBack(target, [{ ...first, before: undefined, after: first.before }], () => {});
  }
}

/** One collection's changes after a refused write. Outside a transaction, those before the refused one have been made. */
async function asTheyStand({ upstream, database, collections }: Target, changes: DocumentChange[]) {
  const definition = collections[changes[0]?.collection ?? -1];
  if (!definition || takesTransactions(definition)) return changes;
  const found = await findByIds({ upstream, database, name: definition.name }, changes.map(eitherSide));
  const isMade = (change: DocumentChange) => sameBytes(found.get(documentKey(eitherSide(change))), change.after);
  return changes.map((change) => (isMade(change) ? { ...change, before: change.after } : change));
}

/** The documents of those collections that are given. Each step is read while MongoDB works on the one before. */
export function stepsOf(set: ChangeSet, collections: Target['collections']): Batches<DocumentChange> {
  const wanted = mapBatches(set.documents(), (change) => (collections[change.collection] ? change : []));
  return pMapIterable(rebatch(wanted, STEP, changeBytes), (step) => step, { concurrency: 1 });
}

async function writeDocuments(parts: Parts, target: Target, set: Steps, task: Task): Promise<void> {
  // A value that is unique can be taken before a later batch has given it up. Such documents wait here until the end.
  await using waiting = new Spool(parts.history);
  for await (const batch of reporting(stepsOf(set, target.collections), task, 'Writing documents', set.count)) {
    for (const own of Map.groupBy(batch, ({ collection }) => collection).values()) {
      await compareAndWrite(target, own, 'in place').catch(async (error: unknown) => {
        if (!needsFreshStart(error)) throw error;
        const standing = await asTheyStand(target, own);
        const leaving = standing.map((change, at) =>
          differs(own[at] ?? change) ? { ...change, after: undefined } : change,
        );
        await compareAndWrite(
          target,
          leaving.filter(({ before }) => before),
          'in place',
        );
        await waiting.add(
          own.flatMap((change) => (change.after && differs(change) ? encodeRecord({ ...change }) : [])),
        );
      });
    }
    await parts.hook?.('change batch');
  }
  const returning = mapBatches(waiting.records(), (record) => decodeRecord<DocumentChange>(record));
  for await (const batch of rebatch(returning, STEP, changeBytes)) await putBack(target, batch, set.refused);
}

/** Does all of a change, except that the collections which it drops are only set aside where MongoDB can rename them. */
export async function perform(
  parts: Parts,
  operation: number,
  target: Omit<Target, 'collections'>,
  set: Steps,
  task: Task,
) {
  const { upstream, database } = target;
  const place = ({ name }: Definition) => ({ upstream, database, name });
  const altered = set.collections.filter(altersCatalog);
  for (const { before } of altered) if (before) await checkUnlocked(target, before);
  checkNamesFit(
    database,
    altered.flatMap(({ after }) => after ?? []),
  );
  const views = altered.filter((change) => countsAsView(eitherSide(change)));
  // Several views may have no order in which they can be changed one by one.
  const detached = views.length > 1 ? views.filter(({ before, after }) => before && after && isView(before)) : [];
  for (const change of detached) await detachView(place(eitherSide(change)));
  const renames = new Map<string, string>();
  for (const [index, { before, after }] of set.collections.entries()) {
    if (before && canBeRenamed(before)) renames.set(before.name, after?.name ?? droppedName(operation, index, before));
    else if (before && !after) await dropCollection(place(before));
  }
  await renameAll(upstream, database, renames);
  await parts.hook?.('change renamed');

  const alterations = new Map<Definition, Switching>();
  for (const change of set.collections) {
    const { before, after } = change;
    // Only a client's own write is held to `prepareUnique`. Other changes were judged, and may bring old duplicates back.
    if (!after || !(altersCatalog(change) || (!target.validate && after.indexes.some(isPrepared)))) continue;
    const alteration = await planSwitching(place(after), before ?? (await createBare(place(after), after)), after);
    await startAlteration(place(after), after, alteration, task);
    alterations.set(after, alteration);
  }
  await parts.hook?.('change created');
  await writeDocuments(parts, { ...target, collections: set.collections.map(({ after }) => after) }, set, task);
  for (const [after, alteration] of alterations) {
    if (alteration.createIndexes.length > 0) task.progress({ step: `Indexing ${shownName(after.name)}`, done: 0 });
    await checkUnlocked(target, after);
    await finishAlteration(place(after), after, alteration, task);
  }
  for (const [after, { expiries }] of alterations) for (const change of expiries) await collMod(place(after), change);
  await parts.hook?.('change indexed');
}
