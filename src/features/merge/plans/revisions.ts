// A plan's output `revisions`: the documents that it has compared again, because the target wrote to them since.
import { batchesOf } from '../../../base/async/batches.ts';
import { decodeRecord, encodeRecord } from '../../../base/bson/record.ts';
import { type FieldResolution, mergeDocument } from '../../../base/merge/fields.ts';
import type { MergeRules } from '../../../base/merge/rules.ts';
import type { History } from '../../../history/history.ts';
import { findOutput, readWhole, writeOutput } from '../../../history/records/outputs.ts';
import type { Triple } from '../bases/definitions.ts';
import { outputOf, type PlannedDocument, type PlanRef } from './plan.ts';

/**
 * Its base is our earlier image, and its theirs is what the plan made of that with every conflict taken as theirs. So it
 * holds for any choices.
 */
export interface Revision extends Triple<Buffer> {
  ordinal: number;
  /** JSON: the path and the number of each of its conflicts. */
  conflicts: string;
}

/** Merges a document as the plan last saw it. `settle` is given each conflict's number. */
export function mergePlanned(
  planned: PlannedDocument,
  revision: Revision | undefined,
  rules: MergeRules,
  settle: (conflict: number) => FieldResolution | undefined,
): ReturnType<typeof mergeDocument> {
  const { base, ours, theirs } = revision ?? planned;
  if (revision) {
    const disputes = JSON.parse(revision.conflicts) as [path: string[], number: number][];
    const numbers = new Map(disputes.map(([path, number]) => [JSON.stringify(path), number]));
    const disputed = disputes.map(([path]) => path);
    return mergeDocument(base, ours, theirs, {
      ...rules,
      disputed,
      settle: ({ path }) => settle(numbers.get(JSON.stringify(path)) ?? 0),
    });
  }
  if (planned.conflict === undefined) return { merged: theirs, conflicts: [] };
  let number = planned.conflict;
  return mergeDocument(base, ours, theirs, { ...rules, whole: planned.whole === 1, settle: () => settle(number++) });
}

/** By ordinal. A plan has no such output until it needs one. */
export async function readRevisions(history: History, plan: PlanRef): Promise<Map<number, Revision>> {
  if (!findOutput(history.journal, plan.id, 'revisions')) return new Map();
  const revisions = (await readWhole(history, outputOf(plan, 'revisions'))).map((each) => decodeRecord<Revision>(each));
  return new Map(revisions.map((revision) => [revision.ordinal, revision]));
}

export async function writeRevisions(history: History, plan: PlanRef, revisions: Iterable<Revision>): Promise<void> {
  const records = Array.from(revisions, (revision) => encodeRecord({ ...revision }));
  await writeOutput(history, outputOf(plan, 'revisions'), batchesOf(records));
}
