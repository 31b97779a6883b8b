// What a reviewer should know of a plan, though it is no conflict: documents that the source's migration never met.
import { batchesOf } from '../../../base/async/batches.ts';
import type { Task } from '../../../base/async/task.ts';
import { displayId } from '../../../base/bson/display.ts';
import { arrayOf, elements, idDocument, valueOf } from '../../../base/bson/raw.ts';
import { decodeRecord, encodeRecord } from '../../../base/bson/record.ts';
import { type Collection, isTimeSeries } from '../../../base/catalog/collection.ts';
import { lookUp } from '../../../history/documents/lookup.ts';
import { documents } from '../../../history/documents/materialize.ts';
import type { State } from '../../../history/documents/state.ts';
import type { History } from '../../../history/history.ts';
import { findOutput, readWhole, writeOutput } from '../../../history/records/outputs.ts';
import type { Counts } from '../diff/overview.ts';
import { outputOf, type PlanRef } from '../plans/plan.ts';
import { nameOf, type OpenSlot, type Sides } from './slots.ts';

const EXAMPLES = 5;
/** So many modified documents are a migration in a collection of any size. */
const ALWAYS_MIGRATION = 1000;
/** From so many on, a quarter of the collection is one. Below that it takes more than half. */
const SEVERAL = 10;
/** Rewrites and deletes make an estimate too high, but hardly by more than this. */
const ESTIMATE_SLACK = 50_000;

interface Warning {
  name: string;
  migrated: number;
  count: number;
  /** An array of `_id` documents. */
  examples: Buffer;
}

/** It counts documents only until there are too many, so its cost follows `edited` and `added`. */
async function isMigration(state: State, collection: Collection, edited: number, added: number): Promise<boolean> {
  if (edited >= ALWAYS_MIGRATION) return true;
  const most = added + (edited >= SEVERAL ? 4 * edited : 2 * edited - 1);
  const estimate = state.estimate(collection).documents;
  if (estimate <= most) return true;
  if (estimate > most + ESTIMATE_SLACK) return false;
  let counted = 0;
  for await (const batch of documents(state, collection)) if ((counted += batch.length) > most) return false;
  return true;
}

async function warningOn(sides: Sides, slot: OpenSlot, added: number, task: Task): Promise<Warning | undefined> {
  const { mode, base, ours, theirs, edited } = slot;
  if (mode !== 'merge' || !base || !ours || !theirs || !edited || isTimeSeries(theirs)) return undefined;
  if (!(await isMigration(sides.theirs, theirs, edited, added))) return undefined;
  let count = 0;
  const examples: Buffer[] = [];
  for await (const batch of sides.base.deltas(base, { state: sides.ours, collection: ours })) {
    task.signal.throwIfAborted();
    const gained = batch.flatMap(({ key, before, after }) => (after && !before ? { key, after } : []));
    const known = await lookUp(
      sides.theirs,
      theirs,
      gained.map(({ key }) => key),
    );
    for (const [at, { after }] of gained.entries()) {
      if (!known[at] && count++ < EXAMPLES) examples.push(idDocument(after));
    }
  }
  return count > 0 ? { name: nameOf(slot), migrated: edited, count, examples: arrayOf(examples) } : undefined;
}

/** They name documents, so they are an output, which ages out. A plan without any has none. */
export async function storeWarnings(plan: PlanRef, sides: Sides, slots: OpenSlot[], counts: Counts[], task: Task) {
  const records: Buffer[] = [];
  for (const [at, slot] of slots.entries()) {
    const warning = await warningOn(sides, slot, counts[at]?.added ?? 0, task);
    if (warning) records.push(encodeRecord({ ...warning }));
  }
  if (records.length > 0) await writeOutput(sides.ours.history, outputOf(plan, 'warnings'), batchesOf(records));
}

export async function warningsOf(history: History, plan: PlanRef) {
  if (findOutput(history.journal, plan.id, 'warnings')?.agedOut !== 0) return [];
  return (await readWhole(history, outputOf(plan, 'warnings'))).map((record) => {
    const { name, migrated, count, examples } = decodeRecord<Warning>(record);
    const gained =
      count === 1
        ? '1 document that the source never saw. It has'
        : `${count} documents that the source never saw. They have`;
    return {
      kind: 'unmigrated' as const,
      collection: name,
      migrated,
      count,
      examples: elements(examples).map((item) => displayId(valueOf(examples, item))),
      message: `The source modified ${migrated} of the documents of ${name}. By the preview, the target had gained ${gained} not had that change.`,
    };
  });
}
