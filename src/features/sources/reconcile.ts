// Logs on a followed `main` what it takes to equal a reading of its source.
import { type CatalogScope, logAlter, logCreate, logDrop } from '../../../capture/catalog-events.ts';
import { type Batches, joinByKey, rebatch } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import { idDocument } from '../../base/bson/raw.ts';
import { type Collection, type Definition, isSameKind, isView } from '../../base/catalog/collection.ts';
import { stateAtTip } from '../../copies/compare.ts';
import { documents } from '../../history/documents/materialize.ts';
import type { Revision } from '../../history/documents/sorter.ts';
import type { History } from '../../history/history.ts';
import { appendTo, type BranchWriter } from '../../history/writer.ts';
import { erasedOn } from './erased.ts';

export const COMMIT = { items: 2048, bytes: 2 ** 22 };

export interface Target {
  history: History;
  main: number;
  signal: AbortSignal;
  /** Runs at the start of each commit that logs something. */
  prepare(writer: BranchWriter): void;
}

/** Returns the collections that it had to create, which are still empty. */
export function alignCatalog(scope: CatalogScope, definitions: Definition[]): Collection[] {
  const names = new Set(definitions.map(({ name }) => name));
  for (const logged of [...scope.catalog.values()]) if (!names.has(logged.name)) logDrop(scope, logged);
  const created: Collection[] = [];
  for (const definition of definitions) {
    const logged = scope.catalog.get(definition.name);
    if (logged && isSameKind(logged, definition)) logAlter(scope, logged, definition);
    else created.push(logCreate(scope, definition));
  }
  return created.filter((each) => !isView(each));
}

export async function logRevisions(target: Target, collection: Collection, source: Batches<Revision>): Promise<void> {
  for await (const batch of rebatch(source, COMMIT, ({ image }) => image.length)) {
    target.signal.throwIfAborted();
    appendTo(target.history, target.main, (writer) => {
      target.prepare(writer);
      for (const { image, deleted, order } of batch) {
        if (deleted) writer.delete(collection, idDocument(image));
        else writer.put(collection, image, order);
      }
    });
    await target.history.hook?.('reconciled');
    await breathe();
  }
}

/** `actual` is all of the collection, in key order. */
export async function alignDocuments(target: Target, collection: Collection, actual: Batches<Revision>): Promise<void> {
  using state = stateAtTip(target.history, target.main);
  const isErased = erasedOn(target.history, target.main, collection);
  // A document that is unknown stands as its patch, which equals no stored document.
  const logged = documents(state, collection, '', (patch) => patch);
  const differing = joinByKey(logged, actual, (key, old, now) => {
    if (!now) return old && { ...old, deleted: true };
    if (!old) return isErased?.(key) ? undefined : now;
    return !old.patchLsn && old.order === now.order && old.image.equals(now.image) ? undefined : now;
  });
  await logRevisions(target, collection, differing);
}
