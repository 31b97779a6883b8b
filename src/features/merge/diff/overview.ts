// Changes as users see them: a summary, the collections that differ, and documents by field.

import type { z } from 'zod';
import type { Batches } from '../../../base/async/batches.ts';
import { displayId, displayValue } from '../../../base/bson/display.ts';
import { isView, shownName } from '../../../base/catalog/collection.ts';
import { isAmbiguous } from '../../../base/merge/fields.ts';
import { documentValue, type Value } from '../../../base/merge/values.ts';
import {
  altersCatalog,
  type ChangeSet,
  type CollectionChange,
  type DocumentChange,
  differs,
  eitherSide,
} from '../../../changes/change-set.ts';
import { definitionChanges } from '../bases/definitions.ts';
import { fieldChanges } from './field-changes.ts';
import type * as shapes from './shapes.ts';

export interface Overview {
  summary: z.infer<typeof shapes.summary>;
  collections: z.infer<typeof shapes.collectionChange>[];
}

function kindOf({ before, after }: DocumentChange) {
  if (!before) return 'added';
  return after ? 'modified' : 'removed';
}

export type Counts = Record<ReturnType<typeof kindOf>, number>;

function fateOf({ before, after }: CollectionChange) {
  if (!before) return 'created';
  if (!after) return 'dropped';
  if (before.name !== after.name) return 'renamed';
  return altersCatalog({ before, after }) ? 'altered' : 'unchanged';
}

function showCollection(change: CollectionChange, counts: Counts): Overview['collections'][number] {
  const { before, after } = change;
  const renamed = before && after && before.name !== after.name;
  return {
    name: shownName(eitherSide(change).name),
    change: fateOf(change),
    view: isView(eitherSide(change)),
    renamedFrom: renamed ? shownName(before.name) : null,
    ...definitionChanges(before, after),
    ...counts,
  };
}

export const NONE: Counts = { added: 0, modified: 0, removed: 0 };

export function count(counts: Counts, change: DocumentChange, sign: 1 | -1 = 1): void {
  if (differs(change)) counts[kindOf(change)] += sign;
}

/** Counts by collection. The changes are added to `earlier`, or with a `sign` of -1 taken from it. */
export async function addCounts(
  collections: CollectionChange[],
  changes: Batches<DocumentChange>,
  earlier: Counts[] = [],
  sign: 1 | -1 = 1,
): Promise<Counts[]> {
  const counts = collections.map((_change, index) => ({ ...(earlier[index] ?? NONE) }));
  for await (const batch of changes) {
    for (const change of batch) count(counts[change.collection] as Counts, change, sign);
  }
  return counts;
}

export function overviewFrom(collections: CollectionChange[], counts: Counts[]): Overview {
  const total = (kind: keyof Counts) => counts.reduce((sum, own) => sum + own[kind], 0);
  return {
    summary: {
      added: total('added'),
      modified: total('modified'),
      removed: total('removed'),
      collections: collections.filter(altersCatalog).length,
    },
    collections: collections.flatMap((change, index) => {
      const own = counts[index] ?? NONE;
      return Object.values(own).some(Boolean) || altersCatalog(change) ? showCollection(change, own) : [];
    }),
  };
}

export const overviewOf = async (set: ChangeSet): Promise<Overview> =>
  overviewFrom(set.collections, await addCounts(set.collections, set.documents()));

export function showValue(value: Value | undefined): unknown {
  if (!value) return undefined;
  if (isAmbiguous(value)) return { $ambiguous: 'The merge bases disagree here.' };
  return displayValue(value.value, { type: value.type, start: 0, value: 0, end: value.value.length });
}

/** A document that one side lacks is one item, with an empty path. */
export function showFields(before: Buffer | undefined, after: Buffer | undefined) {
  const whole = { path: [], before: before && documentValue(before), after: after && documentValue(after) };
  return (before && after ? fieldChanges(before, after) : [whole]).map((each) => ({
    path: each.path,
    before: showValue(each.before),
    after: showValue(each.after),
  }));
}

export function showChange(
  collections: CollectionChange[],
  change: DocumentChange,
): z.infer<typeof shapes.documentChange> {
  return {
    collection: shownName(eitherSide(collections[change.collection] as CollectionChange).name),
    id: displayId(eitherSide(change)),
    change: kindOf(change),
    fields: showFields(change.before, change.after),
  };
}
