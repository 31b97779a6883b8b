// What a plan comes to, given how its conflicts have been settled. An open conflict counts as ours.
import { type Batches, mapBatches } from '../async/batches.ts';
import { documentKey } from '../bson/key.ts';
import type { Definition } from '../catalog/collection.ts';
import type { ChangeSet, DocumentChange } from '../changes/change-set.ts';
import type { History } from '../history/history.ts';
import { mergeDefinitions } from './definitions.ts';
import { type Resolution as FieldResolution, isAmbiguous, mergeDocument } from './fields.ts';
import {
  type PlannedDocument,
  type PlanRef,
  type Resolution,
  readConflicts,
  readDocuments,
  resolutionOf,
  type Slot,
  unwrap,
} from './plan.ts';

export type Strategy = 'ours' | 'theirs';

/** Whether a slot leaves our collection, and all its documents, as they are. */
const isDeclined = ({ mode, conflict, clash }: Slot, choose: (conflict: number) => Resolution['choice']): boolean =>
  (mode === 'choose' && choose(conflict) !== 'theirs') || (mode !== 'merge' && clash > 0 && choose(clash) !== 'theirs');

export function definitionAfter(
  slot: Slot,
  choose: (conflict: number) => Resolution['choice'],
): Definition | undefined {
  const { base, ours, theirs, clash } = slot;
  if (isDeclined(slot, choose)) return ours;
  if (slot.mode !== 'merge' || !ours || !theirs) return theirs;
  let number = slot.conflict;
  const merged = mergeDefinitions(base, ours, theirs, (part) =>
    choose(number++) === 'theirs' ? part.theirs : part.ours,
  );
  return clash > 0 && choose(clash) !== 'theirs' ? { ...merged, name: ours.name } : merged;
}

const forFields = ({ choice, value }: Resolution): FieldResolution =>
  choice === 'ours' || choice === 'theirs' ? choice : { value: unwrap(value) };

/** A change, with the side that it came from. */
export interface PlannedChange extends DocumentChange {
  theirs: Buffer | undefined;
  base: Buffer | undefined;
  /** Whether theirs has changed the document at all. */
  brought: boolean;
  /** Whether it has a conflict that is open, or one that MongoDB found. */
  waits: boolean;
  /** Give this as `skip` to go on after it. */
  place: number;
}

export interface Outcome extends ChangeSet {
  documents(skip?: number): Batches<PlannedChange>;
  documentsOf(collection: number): Batches<PlannedChange>;
  /** Whether one of the plan's conflicts is what MongoDB found in this document. */
  hasViolation(collection: number, document: Buffer): boolean;
}

export const keyIn = (collection: number, document: Buffer): string => `${collection} ${documentKey(document)}`;

export async function outcomeOf(history: History, plan: PlanRef, slots: Slot[], strategy?: Strategy): Promise<Outcome> {
  const settled = (conflict: number): Resolution | undefined =>
    resolutionOf(history.journal, plan.id, conflict) ?? (strategy && { choice: strategy, value: null });
  const choose = (conflict: number) => settled(conflict)?.choice ?? 'ours';
  const declined = slots.map((slot) => isDeclined(slot, choose));
  const plannedCount = slots.reduce((sum, { documents }) => sum + documents, 0);

  // Only their numbers are held.
  const violations = new Map<string, number>();
  const withBystanders = new Set<number>();
  for await (const batch of readConflicts(history, plan, 0, 'constraints')) {
    for (const { collection, id, number, brought } of batch) {
      if (id) violations.set(keyIn(collection, id), number);
      if (!brought) withBystanders.add(collection);
    }
  }
  /** What settles a violation decides the whole document, whatever was said about its fields. */
  const ruled = (number: number, ours: Buffer | undefined, theirs: Buffer | undefined): Buffer | undefined => {
    const { choice = 'ours', value } = settled(number) ?? {};
    if (choice === 'ours') return ours;
    return choice === 'theirs' ? theirs : unwrap(value)?.value;
  };

  function resultOf({ collection, conflict, whole, base, ours, theirs }: PlannedDocument) {
    const violation = violations.size > 0 && violations.get(keyIn(collection, (ours ?? theirs ?? base) as Buffer));
    if (violation) return { after: ruled(violation, ours, theirs), waits: true };
    if (conflict === undefined) return { after: theirs, waits: false };
    let number = conflict;
    const settle = () => {
      const resolution = settled(number++);
      return resolution && forFields(resolution);
    };
    const { merged, conflicts } = mergeDocument(base, ours, theirs, settle, whole === 1);
    return { after: merged, waits: conflicts.length > 0 };
  }

  async function* planned(skip: number, end: number): AsyncGenerator<PlannedChange[]> {
    if (skip >= end) return;
    let place = skip;
    for await (const batch of readDocuments(history, plan, skip)) {
      yield batch.slice(0, end - place).flatMap((each) => {
        const { collection, conflict, base, ours, theirs } = each;
        place++;
        if (declined[collection]) return [];
        const { after, waits } = resultOf(each);
        const sides = { before: ours, after, theirs, base: conflict === undefined ? ours : base };
        return ours || after ? { collection, ...sides, brought: true, waits, place } : [];
      });
      if (place >= end) return;
    }
  }

  /** A document that theirs never changed can still be in the way of an index or a validator that theirs brings. */
  function bystanders(wanted: (collection: number, place: number) => boolean): Batches<PlannedChange> {
    return mapBatches(readConflicts(history, plan, 0, 'constraints'), (conflict) => {
      const { collection, number, brought } = conflict;
      const [before, theirs, place] = [unwrap(conflict.ours)?.value, unwrap(conflict.theirs), plannedCount + number];
      if (brought || !before || !wanted(collection, place)) return [];
      // Theirs never saw a document that only ours has, so choosing theirs does not delete it.
      const other = theirs && !isAmbiguous(theirs) ? theirs.value : before;
      const sides = { before, after: ruled(number, before, other), theirs: other, base: other };
      return { collection, ...sides, brought: false, waits: true, place };
    });
  }

  return {
    collections: slots.map((slot) => ({ before: slot.ours, after: definitionAfter(slot, choose) })),
    async *documents(skip = 0) {
      yield* planned(skip, plannedCount);
      if (withBystanders.size > 0) yield* bystanders((_collection, place) => place > skip);
    },
    async *documentsOf(index) {
      const { skip = 0, documents = 0 } = slots[index] ?? {};
      yield* planned(skip, skip + documents);
      if (withBystanders.has(index)) yield* bystanders((collection) => collection === index);
    },
    hasViolation: (collection, document) => violations.has(keyIn(collection, document)),
  };
}
