// What an undo does to the catalog.
import {
  byIdentity,
  type Catalog,
  type Collection,
  type Definition,
  isTemporary,
  shownName,
} from '../../base/catalog/collection.ts';
import type { State } from '../../history/documents/state.ts';
import type { Position } from '../../history/lineage.ts';
import { catalogEntries, foldCatalog } from '../../history/meta-entries.ts';
import { canBecome, mergeDefinitions } from '../merge/bases/definitions.ts';
import { withCoarserBuckets } from '../merge/series/series.ts';
import { isSelected, type Selection } from './selection.ts';

/** One collection's life from the start of the range to the head. */
export interface Life {
  id: number;
  names: Set<string>;
  /** As it is at the head, or as it was last. */
  last: Collection;
  steps: { selected: boolean; before: Collection | undefined; after: Collection }[];
  /** Its last position, if it has been dropped or replaced. */
  dropped?: { selected: boolean; at: Position };
}

export const wasCreatedBySelection = ({ steps }: Life): boolean =>
  steps.some(({ selected, before }) => selected && !before);

export function livesOf(before: State, selection: Selection): Life[] {
  const { range, collection } = selection;
  const { journal } = before.history;
  const catalog: Catalog = new Map(before.catalog);
  const lives = new Map<number, Life>();
  const begin = (last: Collection): Life => ({ id: last.id, names: new Set([shownName(last.name)]), last, steps: [] });
  for (const each of catalog.values()) lives.set(each.id, begin(each));
  for (const span of [...range.later, ...range.inside].toReversed()) {
    for (const entry of catalogEntries(journal, span)) {
      const selected = isSelected(selection, span.branch, entry);
      const holder = lives.get(catalog.get(entry.name ?? '')?.id ?? 0);
      if (holder && (holder.id !== entry.collection || !entry.spec))
        holder.dropped = { selected, at: { branch: entry.branch, lsn: entry.lsn - 1 } };
      foldCatalog(catalog, [entry]);
      const after = catalog.get(entry.name ?? '');
      if (!after || !entry.spec) continue;
      const life = lives.get(after.id);
      const next = life ?? begin(after);
      next.steps.push({ selected, before: life?.last, after });
      next.last = after;
      next.names.add(shownName(after.name));
      lives.set(after.id, next);
    }
  }
  return [...lives.values()].filter(
    ({ names, last }) => !isTemporary(last) && (collection === undefined || names.has(collection)),
  );
}

/** A collection at the head, one to be restored, or both under one name. */
export interface Restoration {
  living: Life | undefined;
  dropped: Life | undefined;
  wanted: Definition;
}

type Skip = (collection: string, reason: string) => void;

/** A collection's definition without the selected steps. Parts that others have changed since stay. */
function withoutSteps(life: Life, skip: Skip): Definition {
  let wanted: Definition = life.last;
  for (const { selected, before, after } of wasCreatedBySelection(life) ? [] : life.steps.toReversed()) {
    if (!selected || !before) continue;
    if (!canBecome(before, after)) {
      skip(life.last.name, 'MongoDB cannot make the buckets of a time series finer again.');
      continue;
    }
    wanted = mergeDefinitions(after, wanted, before, ({ path, ours }) => {
      skip(life.last.name, `Its ${path.join(' ')} was changed again later.`);
      return ours;
    });
  }
  return wanted;
}

/** `going` holds the collections that the undo removes. They need no plan, and give up their names. */
export function planRestorations(all: Life[], going: Set<Life>, head: State, skip: Skip): Restoration[] {
  const lives = all.filter((life) => !going.has(life));
  const living = byIdentity(head.catalog);
  const plans = lives
    .filter(({ id }) => living.has(id))
    .map((life): Restoration => ({ living: life, dropped: undefined, wanted: withoutSteps(life, skip) }));
  const concerned = new Set(all.map(({ id }) => id));
  const untouched = new Set(living.values().flatMap(({ id, name }) => (concerned.has(id) ? [] : [shownName(name)])));
  const holderOf = (name: string, except?: Restoration) =>
    plans.find((plan) => plan !== except && shownName(plan.wanted.name) === shownName(name));
  // Giving up one rename can block another, so look until none is left.
  for (;;) {
    const blocked = plans.find(
      (plan) =>
        plan.wanted.name !== plan.living?.last.name &&
        (holderOf(plan.wanted.name, plan) ?? untouched.has(plan.wanted.name)),
    );
    if (!blocked?.living) break;
    skip(blocked.living.last.name, `Its old name ${blocked.wanted.name} has been taken since.`);
    blocked.wanted = { ...blocked.wanted, name: blocked.living.last.name };
  }

  const dropped = lives.filter((life) => life.dropped?.selected);
  for (const life of dropped.sort((a, b) => Number(wasCreatedBySelection(a)) - Number(wasCreatedBySelection(b)))) {
    const old = withoutSteps(life, skip);
    const holder = holderOf(old.name);
    // Finer buckets can join a time series with coarser ones.
    const wanted = withCoarserBuckets({ base: undefined, ours: holder?.wanted, theirs: old })?.theirs ?? old;
    if (!holder && !untouched.has(shownName(wanted.name))) {
      plans.push({ living: undefined, dropped: life, wanted });
    } else if (holder?.living && !holder.dropped && canBecome(holder.wanted, wanted)) {
      // An application that goes on writing creates the collection again, and the old documents join the new ones.
      const own = wasCreatedBySelection(holder.living)
        ? holder.living.steps.findLast(({ selected }) => selected)?.after
        : undefined;
      holder.dropped = life;
      holder.wanted = mergeDefinitions(own, holder.wanted, wanted, ({ path, ours }) => {
        skip(wanted.name, `Its ${path.join(' ')} has been set anew since.`);
        return ours;
      });
    } else {
      skip(wanted.name, 'Another collection has its name now.');
    }
  }
  return plans;
}
