// What a plan comes to, given how its conflicts have been settled. An open conflict counts as ours.
import { type Batches, mapBatches } from '../../../base/async/batches.ts';
import { type Definition, isView } from '../../../base/catalog/collection.ts';
import { type FieldResolution, isAmbiguous } from '../../../base/merge/fields.ts';
import { type ChangeSet, type DocumentChange, keyIn } from '../../../changes/change-set.ts';
import type { History } from '../../../history/history.ts';
import type { OutputName } from '../../../history/records/outputs.ts';
import { type Resolution, resolutionOf, rulesOf } from '../../../history/records/plans.ts';
import { mergeDefinitions } from '../bases/definitions.ts';
import {
  type ConflictRef,
  countPlanned,
  type NumberedConflict,
  outputOf,
  type PlannedDocument,
  type PlanRef,
  readConflicts,
  readDocuments,
  type Slot,
  unwrap,
} from './plan.ts';
import { mergePlanned, type Revision, readRevisions } from './revisions.ts';

/** Has the last word on a conflict, given the resolution that the plan holds for it. */
export type Ruling = (conflict: number, stored: Resolution | undefined) => Resolution | undefined;

/** The conflicts that must all be settled as theirs for a slot to be taken. */
const choicesOn = ({ mode, conflict, clash, refusal }: Slot): number[] => [
  ...(mode === 'choose' ? [conflict] : []),
  ...(mode !== 'merge' && clash > 0 ? [clash] : []),
  ...(mode !== 'merge' && refusal ? [refusal] : []),
];

/** Whether a slot leaves our collection, and all its documents, as they are. */
const isDeclined = (slot: Slot, choose: (conflict: number) => Resolution['choice']): boolean =>
  choicesOn(slot).some((conflict) => choose(conflict) !== 'theirs');

export function definitionAfter(
  slot: Slot,
  choose: (conflict: number) => Resolution['choice'],
): Definition | undefined {
  const { base, ours, theirs, clash, refusal } = slot;
  if (isDeclined(slot, choose)) return ours;
  if (slot.mode !== 'merge' || !ours || !theirs) return theirs;
  let number = slot.conflict;
  let merged = mergeDefinitions(base, ours, theirs, (part) =>
    choose(number++) === 'theirs' ? part.theirs : part.ours,
  );
  if (refusal) {
    const { options, indexes } = choose(refusal) === 'theirs' ? theirs : ours;
    merged = isView(merged) ? { ...merged, options } : { ...merged, indexes };
  }
  return clash > 0 && choose(clash) !== 'theirs' ? { ...merged, name: ours.name } : merged;
}

const forFields = ({ choice, value }: Resolution): FieldResolution =>
  choice === 'ours' || choice === 'theirs' ? choice : { value: unwrap(value) };

/** A change, with the side that it came from. */
export interface PlannedChange extends DocumentChange {
  theirs: Buffer | undefined;
  base: Buffer | undefined;
  /** Whether it has a conflict that is open, or one that MongoDB found. */
  waits: boolean;
  /** From 1. Give it as `skip` to go on after this one. */
  ordinal: number;
  /** Its record in the plan, unless theirs never changed it. */
  planned?: PlannedDocument | undefined;
}

export interface Outcome extends ChangeSet {
  documents(skip?: number): Batches<PlannedChange>;
  documentsOf(collection: number): Batches<PlannedChange>;
  /** Whether each of those is known to become just what theirs has. */
  takesTheirs(collection: number): boolean;
  /** The plan's own output, if it holds exactly these changes. */
  storedAs: OutputName | undefined;
  /** The documents whose result depends on how these conflicts are settled. */
  decidedBy(conflicts: ConflictRef[]): Batches<PlannedChange>;
  /** The conflict that MongoDB found in this document. It decides all of it, whatever was chosen for its fields. */
  violationOn(collection: number, document: Buffer): number | undefined;
  /** By ordinal, what these conflicts' documents would be by the choices on their fields alone. */
  byFields(conflicts: ConflictRef[]): Promise<Map<number, Buffer | undefined>>;
  /** Whether what MongoDB found in this document has been settled as ours. */
  keepsOurs(collection: number, document: Buffer): boolean;
}

export async function outcomeOf(
  history: History,
  plan: PlanRef,
  slots: Slot[],
  ruling: Ruling = (_conflict, stored) => stored,
): Promise<Outcome> {
  const settled = (conflict: number): Resolution | undefined =>
    ruling(conflict, resolutionOf(history.journal, plan.id, conflict));
  const choose = (conflict: number) => settled(conflict)?.choice ?? 'ours';
  const rules = rulesOf(plan);
  const declined = slots.map((slot) => isDeclined(slot, choose));
  const plannedCount = countPlanned(slots);

  const revisions = await readRevisions(history, plan);
  // Only their numbers are held.
  const violations = new Map<string, number>();
  const withBystanders = new Set<number>();
  for await (const batch of readConflicts(history, plan, 0, 'constraints')) {
    for (const { collection, id, number, ordinal } of batch) {
      if (id) violations.set(keyIn(collection, id), number);
      if (!ordinal) withBystanders.add(collection);
    }
  }
  /** What settles a violation decides the whole document, whatever was said about its fields. */
  const ruled = (number: number, ours: Buffer | undefined, theirs: Buffer | undefined): Buffer | undefined => {
    const { choice = 'ours', value } = settled(number) ?? {};
    if (choice === 'ours') return ours;
    return choice === 'theirs' ? theirs : unwrap(value)?.value;
  };

  function resultOf(planned: PlannedDocument, revision: Revision | undefined, before: Buffer | undefined) {
    const { collection, base, ours, theirs } = planned;
    const violation = violations.size > 0 && violations.get(keyIn(collection, (ours ?? theirs ?? base) as Buffer));
    if (violation) return { after: ruled(violation, before, theirs), waits: true };
    return resultByFields(planned, revision);
  }

  function resultByFields(planned: PlannedDocument, revision: Revision | undefined) {
    if (planned.conflict === undefined && !revision) return { after: planned.theirs, waits: false };
    const { merged, conflicts } = mergePlanned(planned, revision, rules, (number) => {
      const resolution = settled(number);
      return resolution && forFields(resolution);
    });
    return { after: merged, waits: conflicts.length > 0 };
  }

  function changeOf(planned: PlannedDocument, ordinal: number): PlannedChange | [] {
    const { collection, conflict, ours, theirs } = planned;
    if (declined[collection]) return [];
    const revision = revisions.get(ordinal);
    const before = revision ? revision.ours : ours;
    const { after, waits } = resultOf(planned, revision, before);
    if (!before && !after) return [];
    const base = conflict === undefined ? ours : planned.base;
    return { collection, before, after, theirs, base, waits, ordinal, planned };
  }

  async function* planned(skip: number, end: number): AsyncGenerator<PlannedChange[]> {
    if (skip >= end) return;
    let read = skip;
    for await (const batch of readDocuments(history, plan, skip)) {
      yield batch.slice(0, end - read).flatMap((each) => changeOf(each, ++read));
      if (read >= end) return;
    }
  }

  /** Reads one batch from each ordinal that no earlier batch held. */
  async function* recordsAt(conflicts: ConflictRef[]): AsyncGenerator<[PlannedDocument, ordinal: number][]> {
    const ordinals = new Set(conflicts.flatMap(({ ordinal }) => ordinal ?? []));
    let read = 0;
    for (const first of [...ordinals].sort((a, b) => a - b)) {
      if (first <= read) continue;
      read = first - 1;
      for await (const batch of readDocuments(history, plan, read)) {
        yield batch.flatMap((each) => (ordinals.has(++read) ? [[each, read] as [PlannedDocument, number]] : []));
        break;
      }
    }
  }

  /** A document that theirs never changed can still be in the way of an index or a validator that theirs brings. */
  function bystanders(wanted: (conflict: NumberedConflict) => boolean): Batches<PlannedChange> {
    return mapBatches(readConflicts(history, plan, 0, 'constraints'), (conflict) => {
      const { collection, number, ordinal } = conflict;
      const [before, theirs] = [unwrap(conflict.ours)?.value, unwrap(conflict.theirs)];
      if (ordinal || !wanted(conflict)) return [];
      // Theirs never saw a document that only ours has, so choosing theirs does not delete it.
      const other = theirs && !isAmbiguous(theirs) ? theirs.value : before;
      const sides = { before, after: ruled(number, before, other), theirs: other, base: other };
      return before || sides.after ? { collection, ...sides, waits: true, ordinal: plannedCount + number } : [];
    });
  }

  async function* documentsOf(index: number): AsyncGenerator<PlannedChange[]> {
    if (declined[index]) return;
    const { skip = 0, documents = 0 } = slots[index] ?? {};
    yield* planned(skip, skip + documents);
    if (withBystanders.has(index)) yield* bystanders(({ collection }) => collection === index);
  }

  const takesTheirs = (index: number) =>
    slots[index]?.uncontested === 1 && violations.size + revisions.size === 0 && !declined[index];

  return {
    takesTheirs,
    storedAs: slots.keys().every(takesTheirs) ? outputOf(plan, 'documents') : undefined,
    collections: slots.map((slot) => ({ before: slot.ours, after: definitionAfter(slot, choose) })),
    async *documents(skip = 0) {
      yield* planned(skip, plannedCount);
      if (withBystanders.size > 0) yield* bystanders(({ number }) => plannedCount + number > skip);
    },
    documentsOf,
    async *decidedBy(conflicts) {
      const numbers = new Set(conflicts.map(({ number }) => number));
      yield* mapBatches(recordsAt(conflicts), (record) => changeOf(...record));
      if (withBystanders.size > 0) yield* bystanders(({ number }) => numbers.has(number));
      for (const [index, slot] of slots.entries()) {
        if (choicesOn(slot).some((number) => numbers.has(number))) yield* documentsOf(index);
      }
    },
    violationOn: (collection, document) => violations.get(keyIn(collection, document)),
    async byFields(conflicts) {
      const results = new Map<number, Buffer | undefined>();
      for await (const batch of recordsAt(conflicts)) {
        for (const [each, ordinal] of batch) results.set(ordinal, resultByFields(each, revisions.get(ordinal)).after);
      }
      return results;
    },
    keepsOurs(collection, document) {
      const number = violations.get(keyIn(collection, document));
      return number !== undefined && settled(number)?.choice === 'ours';
    },
  };
}
