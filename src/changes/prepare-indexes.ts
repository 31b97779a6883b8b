// Builds a change's new indexes before its gate shuts, so that the pause does not grow with the builds.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Task } from '../base/async/task.ts';
import { planAlteration } from '../base/catalog/alteration.ts';
import { type Catalog, type Collection, indexName } from '../base/catalog/collection.ts';
import { isGeo } from '../base/catalog/indexes.ts';
import { stateAtTip } from '../copies/compare.ts';
import { capturedCopy, type LiveCopy } from '../copies/copy.ts';
import { shutGate } from '../copies/gate.ts';
import type { Parts } from '../copies/parts.ts';
import { changeOn, withheldError } from '../history/changes.ts';
import {
  addPrepared,
  branchesWithPrepared,
  collectionWith,
  hasIndex,
  preparedOn,
  removePrepared,
} from '../history/records/prepared-indexes.ts';
import { createIndexes, dropIndexes } from '../upstream/ddl.ts';
import { Code, ignoring, isCode, isRejection } from '../upstream/errors.ts';
import { isLocked, lockedError } from '../upstream/locks.ts';
import { retrying } from '../upstream/retry.ts';
import type { Application } from './application.ts';
import { altersCatalog, type CollectionChange } from './change-set.ts';
import { dormant } from './index-switch.ts';

/** A build goes on through an election, and asking for it again waits for its end. */
const BUILD_TRIES = 3;
/** The gate is open, so a drop gives way to a transaction soon, and is tried again after a pause. */
const DROP_LOCK_MS = 200;
const DROP_PAUSE_MS = 2000;

interface Build {
  collection: Collection;
  spec: Buffer;
}

function buildsFor(changes: CollectionChange[], catalog: Catalog): Build[] {
  return changes.filter(altersCatalog).flatMap(({ before, after }) => {
    const collection = before && catalog.get(before.name);
    if (!collection || !after) return [];
    return planAlteration(collection, after).createIndexes.flatMap((index) => {
      const spec = dormant(collection, index);
      // MongoDB cannot rename an index. And `$geoNear` fails where it has two to choose from, even if one is hidden.
      const clashes = hasIndex(collection, indexName(index)) || (isGeo(index) && collection.indexes.some(isGeo));
      return spec && !clashes ? { collection, spec } : [];
    });
  });
}

async function build(parts: Parts, { branch, database }: LiveCopy, { collection, spec }: Build, task: Task) {
  const { journal, upstream } = parts;
  const { id, name } = collection;
  const prepared = addPrepared(journal, { branch, collection: id, name, spec });
  try {
    await retrying(
      task.signal,
      () => createIndexes({ upstream, database, name }, collection, [spec], task),
      BUILD_TRIES,
    );
  } catch (error) {
    // After these it may have been built all the same.
    if (!isRejection(error) || isCode(error, Code.interrupted, Code.writeConcernFailed)) throw error;
    // Documents that the change will rewrite, or an index that it will drop, may be in the way. It is built afterwards.
    removePrepared(journal, prepared);
  }
}

/** Drops the prepared indexes that no change has switched on, built or not. The caller holds the branch's lock. */
export async function discardPrepared({ journal, history, upstream, capture }: Parts, branch: number): Promise<void> {
  if (preparedOn(journal, branch).length === 0) return;
  const database = capturedCopy(journal, branch)?.database;
  if (database) {
    // Its events may not have been read yet, and they tell which indexes it has switched on.
    const change = changeOn(journal, branch);
    if (change) throw withheldError(change, change.problem ?? 'it has not ended.');
    await capture.barrier([branch]);
    using state = stateAtTip(history, branch);
    for (const prepared of preparedOn(journal, branch)) {
      const name = collectionWith(prepared, state.catalog)?.name;
      if (name === undefined) continue;
      if (await isLocked(upstream, database, [name], DROP_LOCK_MS)) throw lockedError(`collection ${name}`);
      await dropIndexes({ upstream, database, name }, [indexName(prepared.spec)]).catch(
        ignoring(Code.indexNotFound, Code.namespaceNotFound),
      );
      // Capture must still know of one whose build ended just now.
      await capture.barrier([branch]);
    }
  }
  for (const prepared of preparedOn(journal, branch)) removePrepared(journal, prepared);
}

/** MongoDB would answer a client that declares such an index that it is there, and it might then be dropped. */
function reserve({ proxy }: Parts, database: string | undefined, names: string[]): Disposable {
  if (database) proxy.reserveIndexes(database, names);
  return { [Symbol.dispose]: () => database && proxy.reserveIndexes(database, []) };
}

function discardSoon(parts: Parts, branch: number): void {
  const { journal, jobs, locks, log } = parts;
  const names = preparedOn(journal, branch).map(({ name }) => name);
  const reserved = reserve(parts, capturedCopy(journal, branch)?.database, names);
  jobs.start(`Dropping the prepared indexes of branch ${branch}`, async () => {
    for (let tries = 1; ; tries++) {
      try {
        using _lock = await locks.branch.acquire(branch);
        await parts.proxy.applied();
        await discardPrepared(parts, branch);
        return reserved[Symbol.dispose]();
      } catch (err) {
        if (tries === 1) log.warn({ err, branch }, 'A hidden index that a change left cannot be dropped yet');
      }
      await sleep(DROP_PAUSE_MS, undefined, { signal: jobs.signal });
    }
  });
}

/** At start. */
export function discardAllPrepared(parts: Parts): void {
  for (const branch of branchesWithPrepared(parts.journal)) discardSoon(parts, branch);
}

/**
 * Builds what it can of the indexes that these changes add to existing collections, for `planSwitching` to find. Disposal
 * drops those that were not switched on. The caller holds the branch's lock.
 */
export async function prepareIndexes(
  parts: Parts,
  copy: LiveCopy,
  changes: CollectionChange[],
  { gateShut }: Pick<Application, 'gateShut'>,
  task: Task,
): Promise<AsyncDisposable> {
  await discardPrepared(parts, copy.branch);
  await using stack = new AsyncDisposableStack();
  using state = stateAtTip(parts.history, copy.branch);
  const builds = gateShut ? [] : buildsFor(changes, state.catalog);
  if (builds.length === 0) return stack.move();
  const names = [...new Set(builds.map(({ collection }) => collection.name))];
  const reserved = reserve(parts, copy.database, names);
  stack.defer(() =>
    discardPrepared(parts, copy.branch).then(reserved[Symbol.dispose], () => discardSoon(parts, copy.branch)),
  );
  // A build would wait for an open transaction without a limit, and the collection's writers with it.
  (await shutGate(parts, copy, { only: names }))[Symbol.dispose]();
  for (const [done, each] of builds.entries()) {
    task.progress({ step: `Indexing ${each.collection.name}`, done, total: builds.length });
    // One at a time, so that an index which MongoDB refuses takes no other with it.
    await build(parts, copy, each, task);
  }
  await parts.hook?.('indexes prepared');
  return stack.move();
}
