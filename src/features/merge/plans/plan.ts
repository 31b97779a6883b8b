// A stored merge plan: its row, and the records in its outputs `collections`, `documents`, `conflicts` and `violations`.
// The last holds every conflict that was found after the sides were compared.

import type { z } from 'zod';
import { type Batches, batchesOf, mapBatches } from '../../../base/async/batches.ts';
import { documentOf, elementAt, field, valueOf } from '../../../base/bson/raw.ts';
import { decodeRecord, encodeRecord } from '../../../base/bson/record.ts';
import type { Definition } from '../../../base/catalog/collection.ts';
import { TildeError } from '../../../base/errors.ts';
import { bothSides } from '../../../base/merge/fields.ts';
import { documentValue, type Value } from '../../../base/merge/values.ts';
import { type DocumentChange, decodeDefinition, encodeDefinition } from '../../../changes/change-set.ts';
import type { History } from '../../../history/history.ts';
import type { Journal } from '../../../history/journal/journal.ts';
import { pausedChange } from '../../../history/records/online-changes.ts';
import {
  findOutput,
  type OutputName,
  outputNamed,
  readOutput,
  readWhole,
  writeOutput,
} from '../../../history/records/outputs.ts';
import type { Plan } from '../../../history/records/plans.ts';
import type { Triple } from '../bases/definitions.ts';
import type { conflictKind } from '../diff/shapes.ts';

export type PlanRef = Pick<Plan, 'id' | 'project' | 'rules'>;

/** One collection that the merge may change. */
export interface Slot extends Triple<Definition> {
  /** `merge` goes part by part and document by document. `take` makes ours like theirs. `choose` does that or nothing. */
  mode: 'merge' | 'take' | 'choose';
  /** 1 if a side began empty, so that theirs' definition may never have met any of our documents. */
  unseen?: 1 | undefined;
  /** Our collection's identity at the preview. */
  identity?: number | undefined;
  /** How many of the base's documents theirs has modified. */
  edited?: number | undefined;
  /** The number of its first conflict. */
  conflict: number;
  /** The number of the conflict over the name that it would take, or 0. */
  clash: number;
  /** The number of the conflict over a definition that MongoDB refuses as it is merged. */
  refusal?: number | undefined;
  /** Its part of the output `documents`: so many records, after so many others. */
  documents: number;
  skip: number;
  /** 1 if only theirs has changed each of those. */
  uncontested?: 1 | undefined;
}

/** A document that theirs has changed. Where only theirs has, there is no `base`, and no `conflict`. */
export interface PlannedDocument extends Triple<Buffer> {
  collection: number;
  /** The number that its first conflict has, if it has any. */
  conflict?: number | undefined;
  /** 1 if it cannot be merged by field. */
  whole?: 1 | undefined;
}

export interface Conflict extends Triple<Buffer> {
  kind: z.infer<typeof conflictKind>;
  collection: number;
  name: string;
  /** The document's `_id`, as a document. */
  id?: Buffer | undefined;
  /** For a unique value, the `_id` of the other document that would have it. */
  rival?: Buffer | undefined;
  /** JSON. */
  path: string;
  message: string;
  /** For a conflict on a collection, JSON with the sides as they are shown. Otherwise each side is a wrapped value. */
  shown?: string | undefined;
  /** Which of the output `documents` it is on, from 1. MongoDB may also find one on a document that is not there. */
  ordinal?: number | undefined;
  /** 1 if a later conflict, further up in its document, decides in its place. */
  replaced?: 1 | undefined;
}

/** One that MongoDB found. It is on a whole document. */
export const isViolation = ({ kind }: Conflict): boolean =>
  kind === 'unique' || kind === 'index' || kind === 'validator';

export const MESSAGES = {
  field: 'Both sides changed this.',
  number: 'Both sides changed this number. If each added to it, the sum is not either value.',
  'edit-delete': 'One side changed this, and the other removed it.',
  tooLarge: 'With the changes of both sides, this document would be larger than MongoDB allows.',
};

export interface NumberedConflict extends Conflict {
  number: number;
}

export type ConflictRef = Pick<NumberedConflict, 'number' | 'ordinal'>;

/** A value of any type, as a document's only field. */
export const wrap = (value: Value | undefined): Buffer | undefined =>
  value && documentOf([field(value.type, 'v', value.value)]);

export function unwrap(wrapped: Buffer | null | undefined): Value | undefined {
  if (!wrapped) return undefined;
  const element = elementAt(wrapped, 4, wrapped.length - 1);
  return { type: element.type, value: valueOf(wrapped, element) };
}

export const wrapDocument = (document: Buffer | undefined) => wrap(document && documentValue(document));

/** Applies `wrap` or the like to each side of a conflict. */
export function mapSides<From, To>({ base, ours, theirs }: Triple<From>, map: (side: From | undefined) => To) {
  return { base: map(base), ours: map(ours), theirs: map(theirs) };
}

/** How many records the output `documents` has. */
export const countPlanned = (slots: Slot[]): number => slots.reduce((sum, { documents }) => sum + documents, 0);

export function checkOpen({ id, state, staleBecause, appliedBy }: Plan): void {
  const hint = 'Run `tilde merge preview` again.';
  if (state === 'applied')
    throw new TildeError('CONFLICT', `Plan ${id} has been applied already, by operation ${appliedBy}.`, hint);
  if (state === 'stale') throw new TildeError('STALE', `Plan ${id} is stale. ${staleBecause ?? ''}`.trim(), hint);
  if (state === 'discarded') throw new TildeError('CONFLICT', `Plan ${id} has been discarded.`, hint);
}

export function checkNotBegun(journal: Journal, plan: Plan | undefined): void {
  if (plan?.state !== 'open' || plan.appliedThrough === 0) return;
  const operation = pausedChange(journal, { plan: plan.id })?.operation;
  const otherwise = `\`tilde op undo ${operation}\` takes that part back, and \`tilde op abandon ${operation}\` keeps it and gives up the rest.`;
  throw new TildeError(
    'IN_USE',
    `An online run has applied a part of plan ${plan.id} to ${plan.targetAlias}.`,
    operation
      ? `Finish it with \`tilde merge apply ${plan.id}\`. ${otherwise}`
      : 'It is still running. See: tilde op list',
  );
}

/** What `--both` makes of a conflict, where it fits. */
export const bothOf = (conflict: Conflict): Value | undefined => conflict.id && bothSides(mapSides(conflict, unwrap));

/** How many conflicts a plan's outputs hold. It refuses if they have aged out. */
export const storedConflicts = (journal: Journal, plan: number): number =>
  outputNamed(journal, plan, 'conflicts').records + outputNamed(journal, plan, 'violations').records;

export const outputOf = ({ id, project }: PlanRef, name: string): OutputName => ({ operation: id, project, name });

export async function writeSlots(history: History, plan: PlanRef, slots: Slot[]): Promise<void> {
  const records = slots.map((slot) => encodeRecord({ ...slot, ...mapSides(slot, encodeDefinition) }));
  await writeOutput(history, outputOf(plan, 'collections'), batchesOf(records));
}

export async function readSlots(history: History, plan: PlanRef): Promise<Slot[]> {
  return (await readWhole(history, outputOf(plan, 'collections'))).map((record) => {
    const slot = decodeRecord<Omit<Slot, keyof Triple> & Triple<Buffer>>(record);
    return { ...slot, ...mapSides(slot, decodeDefinition) };
  });
}

/** One that only theirs has changed is stored as the change that it is, so that a plan of those is its own change set. */
export function encodePlanned({ collection, base, ours, theirs, conflict, whole }: PlannedDocument): Buffer {
  if (conflict === undefined) return encodeRecord({ collection, before: ours, after: theirs });
  return encodeRecord({ collection, base, ours, theirs, conflict, whole });
}

function decodePlanned(record: Buffer): PlannedDocument {
  const fields = decodeRecord<PlannedDocument & DocumentChange>(record);
  const { collection, before, after } = fields;
  return before || after ? { collection, base: undefined, ours: before, theirs: after } : fields;
}

export const readDocuments = (history: History, plan: PlanRef, skip: number): Batches<PlannedDocument> =>
  mapBatches(readOutput(history, outputOf(plan, 'documents'), skip), decodePlanned);

/** Those that come from comparing the sides are numbered first. Those found later follow, in an output of their own. */
export async function* readConflicts(history: History, plan: PlanRef, after = 0, only?: 'constraints') {
  const compared = findOutput(history.journal, plan.id, 'conflicts')?.records ?? 0;
  let number = only ? Math.max(after, compared) : after;
  const numbered = (record: Buffer): NumberedConflict => ({ ...decodeRecord<Conflict>(record), number: ++number });
  if (number < compared) yield* mapBatches(readOutput(history, outputOf(plan, 'conflicts'), number), numbered);
  const later = mapBatches(readOutput(history, outputOf(plan, 'violations'), number - compared), numbered);
  yield* only ? mapBatches(later, (conflict) => (isViolation(conflict) ? conflict : [])) : later;
}
