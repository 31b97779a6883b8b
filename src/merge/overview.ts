// Changes as users see them: a summary, the collections that differ, and documents by field.
import { displayId, displayValue } from '../bson/display.ts';
import { isView, shownName } from '../catalog/collection.ts';
import {
  altersCatalog,
  type ChangeSet,
  type CollectionChange,
  type DocumentChange,
  differs,
  eitherSide,
} from '../changes/change-set.ts';
import type { Journal } from '../journal/journal.ts';
import type { OutputOf } from '../operations/table/index.ts';
import { definitionChanges } from './definitions.ts';
import { fieldChanges } from './field-changes.ts';
import { isAmbiguous } from './fields.ts';
import { documentValue, type Value } from './values.ts';

export type Overview = Pick<OutputOf<'diff'>, 'summary' | 'collections'>;

type Sides = { before: Buffer | undefined; after: Buffer | undefined };

function kindOf({ before, after }: Sides) {
  if (!before) return 'added';
  return after ? 'modified' : 'removed';
}

type Counts = Record<ReturnType<typeof kindOf>, number>;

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

export async function overviewOf(set: ChangeSet): Promise<Overview> {
  const none = (): Counts => ({ added: 0, modified: 0, removed: 0 });
  const total = none();
  const counts = new Map<number, Counts>();
  for await (const batch of set.documents()) {
    for (const change of batch.filter(differs)) {
      const own = counts.get(change.collection) ?? none();
      counts.set(change.collection, own);
      own[kindOf(change)]++;
      total[kindOf(change)]++;
    }
  }
  return {
    summary: { ...total, collections: set.collections.filter(altersCatalog).length },
    collections: set.collections.flatMap((change, index) =>
      counts.has(index) || altersCatalog(change) ? showCollection(change, counts.get(index) ?? none()) : [],
    ),
  };
}

export async function saveOverview(journal: Journal, plan: number, set: ChangeSet): Promise<void> {
  journal.run('UPDATE plans SET overview = ? WHERE id = ?', JSON.stringify(await overviewOf(set)), plan);
}

export function showValue(value: Value | undefined): unknown {
  if (!value) return undefined;
  if (isAmbiguous(value)) return { $ambiguous: 'The merge bases disagree here.' };
  return displayValue(value.value, { type: value.type, start: 0, value: 0, end: value.value.length });
}

export function showChange(
  collections: CollectionChange[],
  change: DocumentChange,
): OutputOf<'diff'>['changes'][number] {
  const { before, after } = change;
  const whole = { path: [], before: before && documentValue(before), after: after && documentValue(after) };
  return {
    collection: shownName(eitherSide(collections[change.collection] as CollectionChange).name),
    id: displayId(eitherSide(change)),
    change: kindOf(change),
    fields: (before && after ? fieldChanges(before, after) : [whole]).map((each) => ({
      path: each.path,
      before: showValue(each.before),
      after: showValue(each.after),
    })),
  };
}
