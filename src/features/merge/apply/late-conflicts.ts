// Compares documents of an open plan again, so that its conflicts show what the target holds now.
import { type Batches, batchesOf, mapBatches } from '../../../base/async/batches.ts';
import { mapInTurns } from '../../../base/async/breathe.ts';
import { idDocument } from '../../../base/bson/raw.ts';
import { encodeRecord } from '../../../base/bson/record.ts';
import { sameBytes, shownName } from '../../../base/catalog/collection.ts';
import { TildeError } from '../../../base/errors.ts';
import { kindOf, mergeDocument } from '../../../base/merge/fields.ts';
import { eitherSide } from '../../../changes/change-set.ts';
import type { History } from '../../../history/history.ts';
import { outputNamed, writeOutput } from '../../../history/records/outputs.ts';
import { clearResolution, type Plan, resolutionOf, rulesOf, setResolution } from '../../../history/records/plans.ts';
import type { PlannedChange } from '../plans/outcome.ts';
import {
  type Conflict,
  countPlanned,
  isViolation,
  MESSAGES,
  mapSides,
  type NumberedConflict,
  outputOf,
  readConflicts,
  type Slot,
  unwrap,
  wrap,
  wrapDocument,
} from '../plans/plan.ts';
import { mergePlanned, type Revision, readRevisions, writeRevisions } from '../plans/revisions.ts';
import type { Written } from './drift.ts';

/** A plan's revisions are held in memory whenever it is read. */
const MAX_REVISIONS = { items: 50_000, bytes: 64 * 2 ** 20 };

const WRITTEN = 'The target has written this since the preview.';
const WRITTEN_WHOLE = 'The target has written this document since the preview, and it cannot be merged by field.';

const sizeOf = (...images: (Buffer | undefined)[]) => images.reduce((sum, image) => sum + (image?.length ?? 0), 0);

function checkRoom(items: number, bytes: number): void {
  if (items <= MAX_REVISIONS.items && bytes <= MAX_REVISIONS.bytes) return;
  const message = `The target has overwritten more of the plan's documents than a plan can take in (${MAX_REVISIONS.items}, or 64 MiB of images), so nothing was applied.`;
  throw new TildeError('STALE', message, 'Preview again, which keeps the choices that still fit.');
}

/** A document to compare again. */
export interface Recompared extends Pick<PlannedChange, 'collection' | 'ordinal' | 'before' | 'after' | 'planned'> {
  current: Buffer | undefined;
  collides: boolean;
}

/** The wanted documents, copied so that none holds its whole batch in memory. */
export async function gather(source: Batches<Written>, wanted: (written: Written) => boolean): Promise<Recompared[]> {
  const found: Recompared[] = [];
  let bytes = 0;
  const copy = (image: Buffer | undefined) => image && Buffer.from(image);
  for await (const batch of source) {
    for (const { change, current, now } of batch.filter(wanted)) {
      const { collection, ordinal, before, after, planned } = change;
      found.push({
        ...{ collection, ordinal, collides: !now, before: copy(before), after: copy(after), current: copy(current) },
        planned: planned && { ...planned, ...mapSides(planned, copy) },
      });
      bytes += sizeOf(before, after, current);
    }
    checkRoom(found.length, bytes);
  }
  return found;
}

/** The conflicts that a plan has gained or changed so far. */
class Revising {
  readonly changed = new Map<number, Conflict>();
  readonly added: Conflict[] = [];
  /** Those whose value is not the one that was shown, or that are new. */
  readonly late: NumberedConflict[] = [];
  readonly #plan: Plan;

  constructor(plan: Plan) {
    this.#plan = plan;
  }

  show(conflict: NumberedConflict, ours: Buffer | undefined): void {
    if (sameBytes(conflict.ours, ours)) return;
    const { number, ...record } = { ...conflict, ours };
    if (!isViolation(record)) {
      record.kind = kindOf(mapSides(record, unwrap));
      record.message = WRITTEN;
    }
    this.changed.set(number, record);
    this.late.push({ ...record, number });
  }

  add(conflict: Conflict): number {
    const number = this.#plan.conflicts + this.added.push(conflict);
    this.late.push({ ...conflict, number });
    return number;
  }

  /** Undefined for a document that theirs never changed, which its conflict holds whole. */
  compare(document: Recompared, name: string, own: NumberedConflict[], earlier?: Revision): Revision | undefined {
    const { collection, ordinal, before, after, planned, current, collides } = document;
    const violation = own.find(isViolation);
    if (violation) this.show(violation, wrapDocument(current));
    if (!planned) return undefined;
    if (violation) return { ordinal, base: current, ours: current, theirs: current, conflicts: '[]' };

    const rules = rulesOf(this.#plan);
    const theirs = mergePlanned(planned, earlier, rules, () => 'theirs').merged;
    const known = new Map(own.flatMap((conflict) => (conflict.replaced ? [] : [[conflict.path, conflict]])));
    // It is too large, or another document with the same `_id`.
    const isWhole = collides && (!before || mergeDocument(before, current, after, rules).conflicts.length === 0);
    const disputed = isWhole ? [[]] : [...known.keys()].map((path) => JSON.parse(path) as string[]);
    const found = mergeDocument(before, current, theirs, { ...rules, disputed }).conflicts;
    const conflicts = found.map(({ kind, path, ...values }) => {
      const text = JSON.stringify(path);
      const same = known.get(text);
      known.delete(text);
      const sides = mapSides(values, wrap);
      if (same) this.show(same, sides.ours);
      const message = isWhole ? WRITTEN_WHOLE : `${WRITTEN} ${MESSAGES[kind]}`;
      const id = idDocument(eitherSide(document));
      return [path, same?.number ?? this.add({ kind, collection, name, id, path: text, message, ordinal, ...sides })];
    });
    const message = 'A later conflict, on what holds this field, has taken its place.';
    for (const { number, ...record } of known.values()) this.changed.set(number, { ...record, replaced: 1, message });
    return { ordinal, base: before, ours: current, theirs, conflicts: JSON.stringify(conflicts) };
  }
}

async function storeConflicts(history: History, plan: Plan, { changed, added }: Revising): Promise<void> {
  const compared = outputNamed(history.journal, plan.id, 'conflicts').records;
  const encode = (conflict: Conflict) => encodeRecord({ ...conflict });
  async function* records(after: number, upTo: number, more: Conflict[]) {
    yield* mapBatches(readConflicts(history, plan, after), ({ number, ...record }) =>
      number <= upTo ? encode(changed.get(number) ?? record) : [],
    );
    yield* batchesOf(more.map(encode));
  }
  if (changed.keys().some((number) => number <= compared))
    await writeOutput(history, outputOf(plan, 'conflicts'), records(0, compared, []));
  if (added.length > 0 || changed.keys().some((number) => number > compared))
    await writeOutput(history, outputOf(plan, 'violations'), records(compared, Infinity, added));
}

/**
 * Returns the conflicts that this has added or opened again. A choice of ours stands, since it overwrites nothing. Choices
 * go first and revisions last, so that after a crash in between the same documents are found again.
 */
export async function addLateConflicts(history: History, plan: Plan, slots: Slot[], documents: Recompared[]) {
  const { journal } = history;
  const plannedCount = countPlanned(slots);
  const own = new Map(documents.map(({ ordinal }) => [ordinal, [] as NumberedConflict[]]));
  for await (const batch of readConflicts(history, plan)) {
    for (const conflict of batch) own.get(conflict.ordinal ?? plannedCount + conflict.number)?.push(conflict);
  }
  const revisions = await readRevisions(history, plan);
  const revising = new Revising(plan);
  await mapInTurns(documents, (each) => {
    const { collection, ordinal } = each;
    const name = shownName(slots[collection]?.ours?.name ?? '');
    const revision = revising.compare(each, name, own.get(ordinal) ?? [], revisions.get(ordinal));
    if (revision) revisions.set(ordinal, revision);
  });
  const bytes = revisions.values().reduce((sum, { base, ours, theirs }) => sum + sizeOf(base, ours, theirs), 0);
  checkRoom(revisions.size, bytes);

  const late = revising.late.filter(({ number }) => resolutionOf(journal, plan.id, number)?.choice !== 'ours');
  journal.transaction(() => {
    for (const { number } of late) clearResolution(journal, plan.id, number);
    for (const [number, { replaced }] of revising.changed)
      if (replaced) setResolution(journal, plan.id, number, { choice: 'ours', value: null });
  });
  await storeConflicts(history, plan, revising);
  await writeRevisions(history, plan, revisions.values());
  return late;
}
