// What a merge does with each collection, and the conflicts on collections themselves.
import { firstItems } from '../../../base/async/batches.ts';
import { breathe } from '../../../base/async/breathe.ts';
import { type Collection, type Definition, isUnaltered, shownName } from '../../../base/catalog/collection.ts';
import type { CollectionChange } from '../../../changes/change-set.ts';
import type { Scratch } from '../../../copies/scratch.ts';
import { documents } from '../../../history/documents/materialize.ts';
import type { State } from '../../../history/documents/state.ts';
import type { Upstream } from '../../../upstream/connection.ts';
import type { Base } from '../bases/base.ts';
import {
  canBecome,
  displayDefinition,
  displayIndex,
  displayOption,
  mergeDefinitions,
  type PartConflict,
  type Triple,
  tripleUp,
} from '../bases/definitions.ts';
import { isBlindTo, readable } from '../bases/empty-start.ts';
import { definitionAfter } from '../plans/outcome.ts';
import { type Conflict, MESSAGES, mapSides, type Slot } from '../plans/plan.ts';
import { type Series, withCoarserBuckets } from '../series/series.ts';
import type { Refusals } from '../trials/combinations.ts';

/** The part of theirs that is merged. */
export interface Selection {
  schemaOnly: boolean;
  /** Whether its base is the start of a range, which holds work of theirs that ours lacks. */
  isPick: boolean;
  has(triple: Triple): boolean;
  /** Refuses a part that cannot be merged, before any document is compared. */
  check(slots: OpenSlot[]): Promise<void>;
}

export interface Sides {
  base: Base;
  ours: State;
  theirs: State;
  /** For what only MongoDB can say: a TTL's partial filter, and what a bucket holds. */
  upstream: Upstream;
  scratch: Scratch;
  selection?: Selection | undefined;
}

/** A slot whose collections can be read. */
export type OpenSlot = Slot &
  Triple & {
    /** The time series whose measurements it merges, as the sides really define it. */
    series?: Series | undefined;
  };

export type NewConflict = Omit<Conflict, keyof Triple> & Partial<Triple<Buffer>>;

export const nameOf = ({ ours, theirs }: Slot): string => shownName((ours ?? theirs)?.name ?? '');

async function hasChanged(base: Base, old: Collection | undefined, state: State, collection: Collection | undefined) {
  return !isUnaltered(old, collection) || (await firstItems(base.deltas(old, { state, collection }), 0)).more;
}

/** Undefined where theirs brings nothing. */
async function modeOf(sides: Sides, { base, ours, theirs }: Triple): Promise<Slot['mode'] | undefined> {
  if (!theirs && (!base || !ours)) return undefined;
  sides.base.checkKnown(base);
  sides.theirs.checkKnown(theirs ?? null);
  const merges = ours && theirs && canBecome(ours, theirs);
  // Entries that cancel each other out are rare, and not worth a second pass over all of them.
  const hasEntries = merges && (sides.base.estimate(base, { state: sides.theirs, collection: theirs }) ?? 0) > 0;
  if (!hasEntries && !(await hasChanged(sides.base, base, sides.theirs, theirs))) return undefined;
  sides.ours.checkKnown(ours ?? null);
  if (merges) return 'merge';
  // A fork that began empty has not chosen to give up documents that it never saw.
  const isUnseen = ours && isBlindTo(sides.theirs, sides.ours);
  if (isUnseen && (await firstItems(documents(sides.ours, ours), 0)).more) return 'choose';
  return (await hasChanged(sides.base, base, sides.ours, ours)) ? 'choose' : 'take';
}

/** Time series merge by measurement even if a side has made their buckets coarser, which MongoDB cannot take back. */
function withSeriesJoined(triple: Triple, mode: Slot['mode']): Triple & Pick<OpenSlot, 'mode' | 'series'> {
  const { base, ours, theirs } = triple;
  const coarser = mode !== 'take' && withCoarserBuckets(triple);
  if (!coarser || !ours || !theirs) return { ...triple, mode };
  const series = { base, ours, theirs };
  if (mode === 'merge') return { ...triple, mode, series };
  if (canBecome(ours, coarser.ours)) return { ...coarser, ours, mode: 'merge', series };
  let agree = true;
  const merged = mergeDefinitions(coarser.base, coarser.ours, coarser.theirs, (part) => {
    agree = false;
    return part.theirs;
  });
  return { ...triple, theirs: { ...merged, id: theirs.id }, mode: agree ? 'take' : 'choose', series };
}

function partConflict({ path, ...sides }: PartConflict) {
  const display = (bytes: Buffer | undefined) => {
    if (path[0] === 'name') return bytes?.toString();
    return path[0] === 'options' ? displayOption(bytes) : displayIndex(bytes);
  };
  return {
    kind: 'catalog' as const,
    path: JSON.stringify(path),
    shown: JSON.stringify(mapSides(sides, display)),
    message: MESSAGES.field,
  };
}

function wholeConflict({ base, ours, theirs }: Triple<Definition>, isPick = false) {
  const shown = mapSides({ base, ours, theirs }, displayDefinition);
  const oneSided =
    isPick && !ours
      ? 'The range changes a collection that ours lacks. Theirs brings all of it, with its earlier writes.'
      : 'One side changed this collection, and the other dropped it.';
  const cause =
    ours && theirs
      ? { kind: 'catalog' as const, message: 'The sides have collections of different kinds.' }
      : { kind: 'drop-modify' as const, message: oneSided };
  return { ...cause, path: '[]', shown: JSON.stringify(shown) };
}

/** A name that theirs brings may be one that ours has given to another collection. */
function markNameClashes(slots: Slot[], ours: State, conflicts: NewConflict[]): void {
  const holders = new Map(ours.catalog.values().map((collection) => [shownName(collection.name), collection]));
  const slotHolding = new Map(slots.flatMap((slot) => (slot.ours ? [[shownName(slot.ours.name), slot]] : [])));
  const isTaken = (name: string, wanting: Slot) => {
    const holder = slotHolding.get(name);
    if (!holder) return holders.has(name);
    const sameChoice = holder.mode === 'choose' && wanting.mode === 'choose' && holder.conflict === wanting.conflict;
    // A name that only one resolution frees may stay taken.
    return holder !== wanting && !sameChoice && definitionAfter(holder, () => 'ours')?.name === holder.ours?.name;
  };
  // A collection that may have to keep its name can in turn be in another's way.
  for (let known = -1; known < conflicts.length; ) {
    known = conflicts.length;
    for (const [collection, slot] of slots.entries()) {
      const wanted = slot.clash === 0 && definitionAfter(slot, () => 'theirs');
      const name = wanted && shownName(wanted.name);
      if (!name || !isTaken(name, slot)) continue;
      const shown = JSON.stringify({ ours: displayDefinition(holders.get(name)), theirs: displayDefinition(wanted) });
      const message = `Each side has given the name ${name} to a collection of its own.`;
      conflicts.push({ kind: 'catalog', collection, name, path: '["name"]', shown, message });
      slot.clash = conflicts.length;
    }
  }
}

/** Asks MongoDB which of some changes' definitions it would refuse. */
export type DefinitionJudge = (changes: CollectionChange[]) => Promise<Refusals>;

/** Where ours' definition stays for one refusal, that can cause the next. At worst all of ours' stay, and those are valid. */
async function markRefusals(slots: Slot[], conflicts: NewConflict[], judge: DefinitionJudge): Promise<void> {
  for (let known = -1; known < conflicts.length; ) {
    known = conflicts.length;
    const refusals = await judge(
      slots.map((slot) => ({ before: slot.ours, after: definitionAfter(slot, () => 'ours') })),
    );
    for (const [collection, slot] of slots.entries()) {
      const why = refusals.get(collection);
      if (!why || slot.refusal) continue;
      // A collection that was to make way for this one stays with it.
      const previous = slots[collection - 1];
      const replaced =
        !slot.ours && previous && !previous.theirs && nameOf(previous) === nameOf(slot) ? [previous] : [];
      const { shown } = wholeConflict({ ...slot, ours: slot.ours ?? replaced[0]?.ours });
      const message = `MongoDB refuses the definitions of both sides together: ${why}`;
      conflicts.push({ kind: 'catalog', collection, name: nameOf(slot), path: '[]', shown, message });
      for (const each of [slot, ...replaced]) each.refusal = conflicts.length;
    }
  }
}

export async function planSlots(
  sides: Sides,
  judge: DefinitionJudge,
): Promise<{ slots: OpenSlot[]; conflicts: NewConflict[] }> {
  const slots: OpenSlot[] = [];
  const conflicts: NewConflict[] = [];
  const { catalog, catalogOf } = sides.base;
  const { selection } = sides;
  const isBlind = isBlindTo(sides.theirs, sides.ours) || isBlindTo(sides.ours, sides.theirs);
  const unseen = isBlind || selection?.schemaOnly ? 1 : undefined;
  for (const { base, ...matched } of tripleUp(catalog, catalogOf(sides.ours), catalogOf(sides.theirs))) {
    const [ours, theirs] = [readable(sides.ours, matched.ours), readable(sides.theirs, matched.theirs)];
    await breathe();
    if (selection && !selection.has({ base, ours, theirs })) continue;
    const found = await modeOf(sides, { base, ours, theirs });
    if (!found) continue;
    const { mode, series, ...triple } = withSeriesJoined({ base, ours, theirs }, found);
    const slot: OpenSlot = { ...triple, mode, unseen, conflict: conflicts.length + 1, clash: 0, skip: 0, documents: 0 };
    const subject = { collection: slots.length, name: nameOf(slot) };
    if (mode === 'choose') conflicts.push({ ...subject, ...wholeConflict(triple, selection?.isPick) });
    if (!ours || !triple.theirs) {
      slots.push(slot);
    } else if (mode === 'merge') {
      slots.push({ ...slot, series });
      mergeDefinitions(triple.base, ours, triple.theirs, (part) => {
        conflicts.push({ ...subject, ...partConflict(part) });
        return part.ours;
      });
    } else {
      // A collection of another kind takes the old one's place in two steps, which one choice decides.
      slots.push({ ...slot, theirs: undefined }, { ...slot, ours: undefined, series });
    }
  }
  await selection?.check(slots);
  markNameClashes(slots, sides.ours, conflicts);
  await markRefusals(slots, conflicts, judge);
  return { slots, conflicts };
}
