// What a plan comes to, given how its conflicts have been settled. An open conflict counts as ours.
import { type Batches, mapBatches } from '../async/batches.ts';
import { documentKey } from '../bson/key.ts';
import { type Definition, isTimeSeries } from '../catalog/collection.ts';
import { type ChangeSet, type DocumentChange, eitherSide } from '../changes/change-set.ts';
import type { History } from '../history/history.ts';
import { mergeDefinitions } from './definitions.ts';
import { type Resolution as FieldResolution, mergeDocument } from './fields.ts';
import {
  type Conflict,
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
}

export interface Outcome extends ChangeSet {
  documents(): Batches<PlannedChange>;
  /** Whether someone has decided on a conflict that MongoDB found in this document, and how. */
  ruling(collection: number, document: Buffer): Resolution['choice'] | 'open' | undefined;
}

export async function outcomeOf(history: History, plan: PlanRef, slots: Slot[], strategy?: Strategy): Promise<Outcome> {
  const settled = (conflict: number): Resolution | undefined =>
    resolutionOf(history.journal, plan.id, conflict) ?? (strategy && { choice: strategy, value: null });
  const resolution = (conflict: number): Resolution => settled(conflict) ?? { choice: 'ours', value: null };
  const choose = (conflict: number) => resolution(conflict).choice;
  const declined = slots.map((slot) => isDeclined(slot, choose));

  // Only their numbers are held. A document that fails twice follows its last conflict.
  const violations = new Map<string, number>();
  const keyOf = (collection: number, document: Buffer) => `${collection} ${documentKey(document)}`;
  for await (const batch of readConflicts(history, plan, 0, 'constraints')) {
    for (const { collection, id, number } of batch) if (id) violations.set(keyOf(collection, id), number);
  }
  /** The whole document, as a ruling has it. */
  const ruled = (number: number, ours: Buffer | undefined, theirs: Buffer | undefined): Buffer | undefined => {
    const { choice, value } = resolution(number);
    return choice === 'ours' ? ours : choice === 'theirs' ? theirs : unwrap(value)?.value;
  };

  function change({ collection, conflict, ours, theirs, ...rest }: PlannedDocument): PlannedChange {
    const base = conflict === undefined ? ours : rest.base;
    const common = { collection, before: ours, base, theirs, brought: true };
    const violation =
      violations.size > 0 ? violations.get(keyOf(collection, eitherSide({ before: ours, after: theirs }))) : undefined;
    if (violation) return { ...common, after: ruled(violation, ours, theirs) };
    if (conflict === undefined) return { ...common, after: theirs };
    let number = conflict;
    const definition = slots[collection]?.ours;
    const { merged } = mergeDocument(
      base,
      ours,
      theirs,
      () => forFields(resolution(number++)),
      !!definition && isTimeSeries(definition),
    );
    return { ...common, after: merged };
  }

  /** A document that theirs never changed can still be in the way of an index or a validator that theirs brings. */
  function bystander({
    collection,
    number,
    brought,
    ours: wrapped,
  }: Conflict & { number: number }): PlannedChange | [] {
    const ours = unwrap(wrapped)?.value;
    if (brought || !ours || violations.get(keyOf(collection, ours)) !== number) return [];
    return {
      collection,
      before: ours,
      after: ruled(number, ours, ours),
      base: undefined,
      theirs: undefined,
      brought: false,
    };
  }

  return {
    collections: slots.map((slot) => ({ before: slot.ours, after: definitionAfter(slot, choose) })),
    async *documents() {
      yield* mapBatches(readDocuments(history, plan), (each) => (declined[each.collection] ? [] : change(each)));
      yield* mapBatches(readConflicts(history, plan, 0, 'constraints'), bystander);
    },
    ruling(collection, document) {
      const number = violations.get(keyOf(collection, document));
      return number === undefined ? undefined : (settled(number)?.choice ?? 'open');
    },
  };
}
