// The first half of a preview: compares the three sides, and stores what theirs brings and where ours disagrees.

import { type Batches, batchesOf, joinByKey, mapBatches, rebatch } from '../../../base/async/batches.ts';
import { mapInTurns } from '../../../base/async/breathe.ts';
import type { Task } from '../../../base/async/task.ts';
import { MAX_DOCUMENT_BYTES } from '../../../base/bson/extended-json.ts';
import type { Key } from '../../../base/bson/key.ts';
import { idDocument } from '../../../base/bson/raw.ts';
import { decodeRecord, encodeRecord } from '../../../base/bson/record.ts';
import { type Collection, isCapped, sameBytes } from '../../../base/catalog/collection.ts';
import { TildeError } from '../../../base/errors.ts';
import { mergeDocument } from '../../../base/merge/fields.ts';
import type { MergeRules } from '../../../base/merge/rules.ts';
import { emptyStartOf } from '../../../history/branching/empty-start.ts';
import { type Delta, deltaBytes } from '../../../history/documents/difference.ts';
import { LOOKUP_BATCH, lookUp } from '../../../history/documents/lookup.ts';
import { documents, placeKey } from '../../../history/documents/materialize.ts';
import { sortChanges } from '../../../history/documents/sorter.ts';
import { Spool } from '../../../history/documents/spool.ts';
import type { State } from '../../../history/documents/state.ts';
import type { History } from '../../../history/history.ts';
import { writeOutput } from '../../../history/records/outputs.ts';
import { rulesOf } from '../../../history/records/plans.ts';
import { stateBase } from '../bases/base.ts';
import type { Triple } from '../bases/definitions.ts';
import { isBlindTo } from '../bases/empty-start.ts';
import { despiteOurExpiries } from '../bases/expiries.ts';
import { deltasInOrder } from '../diff/diff.ts';
import { type Counts, count, NONE } from '../diff/overview.ts';
import {
  encodePlanned,
  MESSAGES,
  mapSides,
  outputOf,
  type PlannedDocument,
  type PlanRef,
  wrap,
  writeSlots,
} from '../plans/plan.ts';
import { mergeSeries, rebuilt } from '../series/series.ts';
import { type DefinitionJudge, type NewConflict, nameOf, type OpenSlot, planSlots, type Sides } from './slots.ts';

/** Our changes are streamed if they are fewer than theirs. Past so many of theirs, seeking each among ours costs more still. */
const MANY_CHANGES = 10_000;

type ThreeImages = Triple<Buffer>;

/** Ours has its own side of the base here, which lacks the documents that ours never saw. */
async function* intoEmptyStart(
  state: State,
  ours: Collection | undefined,
  brought: Batches<Delta>,
  own: Batches<Delta>,
) {
  const joined = joinByKey(brought, own, (_key, their, our) => their && { their, our });
  for await (const batch of rebatch(joined, LOOKUP_BATCH, ({ their }) => deltaBytes(their))) {
    const keys = batch.map(({ their }) => their.key);
    const found = await lookUp(state, ours, keys);
    yield batch.flatMap(({ their: { key, before, after }, our }, at) => {
      const base = our ? our.before && before : found[at];
      return found[at] || after ? { key, base, ours: found[at], theirs: after } : [];
    });
  }
}

/** The three images of each document that theirs has changed, in key order. */
async function* threeWays(
  sides: Sides,
  { base, ours, theirs }: Triple,
): AsyncGenerator<(ThreeImages & { key: Key })[]> {
  const ourSide = { state: sides.ours, collection: ours };
  const theirSide = { state: sides.theirs, collection: theirs };
  const brought = sides.base.deltas(base, theirSide);
  if (emptyStartOf(sides.ours))
    return yield* intoEmptyStart(sides.ours, ours, brought, sides.base.deltas(base, ourSide));
  const [ourCount, theirCount = 0] = [sides.base.estimate(base, ourSide), sides.base.estimate(base, theirSide)];
  // For a fork that began empty, the base's image is not what ours holds where ours has no change.
  const isComparable = ourCount !== undefined && !isBlindTo(sides.theirs, sides.ours);
  if (isComparable && ourCount <= theirCount * Math.max(theirCount / MANY_CHANGES, 1)) {
    yield* joinByKey(
      brought,
      sides.base.deltas(base, ourSide),
      (key, their, our) =>
        their && { key, base: their.before, ours: our ? our.after : their.before, theirs: their.after },
    );
    return;
  }
  for await (const batch of rebatch(brought, LOOKUP_BATCH, deltaBytes)) {
    const keys = batch.map(({ key }) => key);
    const touched = isComparable && ours ? await sides.base.touched?.(sides.ours, ours, keys) : undefined;
    const sought = touched ? [...touched] : keys;
    const images = await lookUp(sides.ours, ours, sought);
    const found = new Map(sought.map((key, at) => [key, images[at]]));
    yield batch.map(({ key, before, after }) => ({
      key,
      base: before,
      ours: found.has(key) ? found.get(key) : before,
      theirs: after,
    }));
  }
}

/** For a capped collection: first the documents that ours has, before any is evicted, then new ones in their order. */
function inTheirOrder(
  state: State,
  collection: Collection,
  source: Batches<ThreeImages & { key: Key }>,
): Batches<ThreeImages> {
  const placed = joinByKey(source, documents(state, collection), (key, images, held) => {
    if (!images) return undefined;
    const { base, ours, theirs } = images;
    const place = held && !ours ? `1${placeKey(held)}` : `0${key}`;
    return { key: place, image: encodeRecord({ base, ours, theirs }), deleted: false, order: 0 };
  });
  return mapBatches(sortChanges(state.history, placed), ({ image }) => decodeRecord<ThreeImages>(image));
}

function imagesOf(sides: Sides, slot: OpenSlot, task: Task): Batches<ThreeImages> {
  const { mode, base, ours, theirs, series } = slot;
  if (theirs && sides.selection?.schemaOnly) return batchesOf();
  if (series && theirs) {
    const changes = mergeSeries(sides, series, ours ?? theirs, () => threeWays(sides, series), task);
    return ours ? changes : rebuilt(sides, series, changes);
  }
  // A collection that is new to ours also brings the documents that an empty start of theirs left behind.
  const isInherited = !base && !ours && isBlindTo(sides.theirs, sides.ours);
  if (mode !== 'merge' && !isInherited) {
    const deltas = deltasInOrder(stateBase(sides.ours), ours, { state: sides.theirs, collection: theirs });
    return mapBatches(deltas, ({ before, after }) => ({ base: before, ours: before, theirs: after }));
  }
  const images = despiteOurExpiries(sides.upstream, sides.ours, slot, threeWays(sides, slot));
  return theirs && isCapped(theirs) ? inTheirOrder(sides.theirs, theirs, images) : images;
}

/** For a document that both sides have changed. */
function conflictsIn({ base, ours, theirs }: ThreeImages, rules: MergeRules) {
  const byField = mergeDocument(base, ours, theirs, rules);
  const tooLarge = (byField.merged?.length ?? 0) > MAX_DOCUMENT_BYTES;
  const { conflicts } = tooLarge ? mergeDocument(base, ours, theirs, { whole: true }) : byField;
  return {
    merged: byField.merged,
    whole: tooLarge,
    found: conflicts.map(({ kind, path, ...values }) => ({
      kind,
      id: idDocument((ours ?? theirs) as Buffer),
      path: JSON.stringify(path),
      message: MESSAGES[tooLarge ? 'tooLarge' : kind],
      ...mapSides(values, wrap),
    })),
  };
}

/** `counts` holds only for a plan without conflicts. */
export async function compareSides(history: History, plan: PlanRef, sides: Sides, judge: DefinitionJudge, task: Task) {
  // Both lists come from one pass, so the conflicts wait in a spill file while the documents are stored.
  await using spool = new Spool(history);
  const note = (found: NewConflict[]) => spool.add(found.map((conflict) => encodeRecord({ ...conflict })));
  const { slots, conflicts: onCollections } = await planSlots(sides, judge);
  await note(onCollections);
  let conflicts = onCollections.length;
  const counts: Counts[] = [];
  const rules = rulesOf(plan);

  async function* planned(): AsyncGenerator<PlannedDocument[]> {
    let done = 0;
    for (const [collection, slot] of slots.entries()) {
      const name = nameOf(slot);
      const own = (counts[collection] = { ...NONE });
      slot.skip = done;
      slot.uncontested = 1;
      slot.identity = slot.ours?.id;
      for await (const batch of imagesOf(sides, slot, task)) {
        task.signal.throwIfAborted();
        const noted: NewConflict[] = [];
        // Where the sides agree the document stays in the plan, which is stale if a reset takes our change back.
        yield await mapInTurns(batch, ({ base, ours, theirs }, at): PlannedDocument => {
          const contested = !sameBytes(base, ours);
          if (contested || !(ours || theirs)) slot.uncontested = undefined;
          if (!contested) {
            count(own, { collection, before: ours, after: theirs });
            return { collection, base: undefined, ours, theirs };
          }
          const conflict = conflicts + noted.length + 1;
          const { merged, whole, found } = conflictsIn({ base, ours, theirs }, rules);
          count(own, { collection, before: ours, after: merged });
          for (const each of found) noted.push({ ...each, collection, name, ordinal: done + at + 1 });
          return { collection, base, ours, theirs, conflict, whole: whole ? 1 : undefined };
        });
        await note(noted);
        slot.edited = (slot.edited ?? 0) + batch.filter(({ base, theirs }) => base && theirs).length;
        conflicts += noted.length;
        done += batch.length;
        task.progress({ step: `Comparing ${name}`, done });
      }
      slot.documents = done - slot.skip;
    }
  }
  const store = async (name: string, records: Batches<Buffer>) => {
    if (!(await writeOutput(history, outputOf(plan, name), records)).truncated) return;
    const hint = 'Merge a fork of an earlier position first.';
    throw new TildeError('LIMIT_EXCEEDED', 'The plan is larger than an output may be.', hint);
  };
  await store('documents', mapBatches(planned(), encodePlanned));
  await store('conflicts', spool.records());
  await store('violations', batchesOf());
  await writeSlots(
    history,
    plan,
    slots.map(({ series: _series, ...slot }) => slot),
  );
  return { slots, conflicts, counts };
}
