// The first half of a preview: compares the three sides, and stores what theirs brings and where ours disagrees.
import { type Batches, batchesOf, firstItems, joinByKey, mapBatches, rebatch } from '../async/batches.ts';
import { idDocument } from '../bson/raw.ts';
import { encodeRecord } from '../bson/record.ts';
import { type Collection, isSameKind, isTimeSeries, isUnaltered, sameBytes, shownName } from '../catalog/collection.ts';
import { TildeError } from '../errors.ts';
import { deltaBytes } from '../history/difference.ts';
import type { History } from '../history/history.ts';
import { lookUp } from '../history/lookup.ts';
import type { Watch } from '../history/snapshots.ts';
import { Sorter } from '../history/sorter.ts';
import type { State } from '../history/state.ts';
import { writeOutput } from '../operations/outputs.ts';
import { type Base, stateBase } from './base.ts';
import {
  displayDefinition,
  displayIndex,
  displayOption,
  mergeDefinitions,
  type PartConflict,
  type Triple,
  tripleUp,
} from './definitions.ts';
import { deltasInOrder } from './diff.ts';
import { mergeDocument } from './fields.ts';
import { definitionAfter } from './outcome.ts';
import { type Conflict, outputOf, type PlannedDocument, type PlanRef, type Slot, wrap, writeSlots } from './plan.ts';

export interface Sides {
  base: Base;
  ours: State;
  theirs: State;
}

const MESSAGES = {
  field: 'Both sides changed this.',
  number: 'Both sides changed this number. If each added to it, the sum is not either value.',
  'edit-delete': 'One side changed this, and the other removed it.',
};
/** Reading one of our documents by key costs about as much as streaming this many of our changes. */
const LOOKUP_COST = 20;

async function hasChanged(base: Base, old: Collection | undefined, state: State, collection: Collection | undefined) {
  return !isUnaltered(old, collection) || (await firstItems(base.deltas(old, { state, collection }), 0)).more;
}

/** Undefined where theirs brings nothing. */
async function modeOf(sides: Sides, { base, ours, theirs }: Triple): Promise<Slot['mode'] | undefined> {
  if ((!base && !theirs) || (!ours && !theirs)) return undefined;
  sides.base.checkKnown(base);
  sides.ours.checkKnown(ours ?? null);
  sides.theirs.checkKnown(theirs ?? null);
  if (ours && theirs && isSameKind(ours, theirs)) {
    const untouched =
      isUnaltered(base, theirs) && sides.base.estimate(base, { state: sides.theirs, collection: theirs }) === 0;
    return untouched ? undefined : 'merge';
  }
  if (!(await hasChanged(sides.base, base, sides.theirs, theirs))) return undefined;
  return (await hasChanged(sides.base, base, sides.ours, ours)) ? 'choose' : 'take';
}

/** The three images of each document that theirs has changed. */
async function* threeWays(sides: Sides, { base, ours, theirs }: Triple): AsyncGenerator<Triple<Buffer>[]> {
  const [ourSide, theirSide] = [
    { state: sides.ours, collection: ours },
    { state: sides.theirs, collection: theirs },
  ];
  const brought = sides.base.deltas(base, theirSide);
  const [ourCount, theirCount] = [sides.base.estimate(base, ourSide), sides.base.estimate(base, theirSide)];
  if (ourCount !== undefined && ourCount <= (theirCount ?? 0) * LOOKUP_COST) {
    yield* joinByKey(
      brought,
      sides.base.deltas(base, ourSide),
      (_key, their, our) => their && { base: their.before, ours: our ? our.after : their.before, theirs: their.after },
    );
    return;
  }
  for await (const batch of rebatch(brought, { items: 512, bytes: 2 ** 22 }, deltaBytes)) {
    const found = ours
      ? await lookUp(
          sides.ours,
          ours,
          batch.map(({ key }) => key),
        )
      : [];
    yield batch.map(({ before, after }, at) => ({ base: before, ours: found[at], theirs: after }));
  }
}

function partConflict({ path, ...part }: PartConflict): Pick<Conflict, 'path' | 'shown' | 'message'> {
  const display =
    path[0] === 'name' ? (bytes?: Buffer) => bytes?.toString() : path[0] === 'options' ? displayOption : displayIndex;
  const shown = { base: display(part.base), ours: display(part.ours), theirs: display(part.theirs) };
  return { path: JSON.stringify(path), shown: JSON.stringify(shown), message: MESSAGES.field };
}

/** Returns the slots, with the collections that they stand for. */
export async function compareSides(history: History, plan: PlanRef, sides: Sides, watch: Watch) {
  // Both lists come from one pass, so the conflicts wait in a spill file while the documents are stored.
  await using spool = new Sorter(history);
  let conflicts = 0;
  const found: Buffer[] = [];
  const add = (conflict: Partial<Conflict>) => found.push(encodeRecord({ path: '[]', ...conflict })) && ++conflicts;
  const flush = () =>
    spool.add(
      found
        .splice(0)
        .map((image, at, all) => ({
          key: String(conflicts - all.length + at).padStart(16, '0'),
          image,
          deleted: false,
          order: 0,
        })),
    );

  const slots: Slot[] = [];
  const triples: Triple[] = [];
  const addSlot = (triple: Triple, mode: Slot['mode']) => {
    const { base, ours, theirs } = triple;
    const place = { collection: slots.length, name: shownName((ours ?? theirs)?.name ?? '') };
    slots.push({ ...triple, mode, conflict: conflicts + 1, clash: 0 });
    triples.push(triple);
    if (mode === 'choose') {
      const shown = { base: displayDefinition(base), ours: displayDefinition(ours), theirs: displayDefinition(theirs) };
      const message =
        ours && theirs
          ? 'The sides have collections of different kinds.'
          : 'One side changed this collection, and the other dropped it.';
      add({ ...place, kind: ours && theirs ? 'catalog' : 'drop-modify', shown: JSON.stringify(shown), message });
    } else if (mode === 'merge' && ours && theirs) {
      mergeDefinitions(
        base,
        ours,
        theirs,
        (part) => (add({ ...place, kind: 'catalog', ...partConflict(part) }), part.ours),
      );
    }
  };
  const all = tripleUp(sides.base.catalog, sides.ours.catalog, sides.theirs.catalog);
  for (const triple of all) {
    const { base, ours, theirs } = triple;
    const mode = await modeOf(sides, triple);
    // A collection of another kind takes the old one's place in two steps, which one choice decides.
    const replaces = mode && ours && theirs && mode !== 'merge';
    if (mode) addSlot(triple, mode);
    const last = slots.at(-1);
    if (replaces && last) {
      last.theirs = undefined;
      triples[triples.length - 1] = { base, ours, theirs: undefined };
      slots.push({ ...last, ours: undefined, theirs });
      triples.push({ base: undefined, ours: undefined, theirs });
    }
  }
  markNameClashes(slots, sides.ours, (collection, name) =>
    add({
      collection,
      name,
      kind: 'catalog',
      path: '["name"]',
      shown: '{}',
      message: `Each side has given the name ${name} to a collection of its own.`,
    }),
  );

  async function* planned(): AsyncGenerator<PlannedDocument[]> {
    let done = 0;
    for (const [collection, triple] of triples.entries()) {
      const { ours, theirs } = triple;
      const name = shownName((ours ?? theirs)?.name ?? '');
      const taken = (): Batches<Triple<Buffer>> =>
        mapBatches(
          deltasInOrder(stateBase(sides.ours), ours, { state: sides.theirs, collection: theirs }),
          ({ before, after }) => ({ base: before, ours: before, theirs: after }),
        );
      for await (const batch of slots[collection]?.mode === 'merge' ? threeWays(sides, triple) : taken()) {
        watch.signal.throwIfAborted();
        yield batch.flatMap((three): PlannedDocument | [] => {
          if (sameBytes(three.base, three.ours)) return { ...three, collection, base: undefined };
          const conflict = conflicts + 1;
          const result = mergeDocument(three.base, three.ours, three.theirs, undefined, !!ours && isTimeSeries(ours));
          for (const { kind, path, ...values } of result.conflicts) {
            const id = idDocument((three.ours ?? three.theirs) as Buffer);
            const wrapped = { base: wrap(values.base), ours: wrap(values.ours), theirs: wrap(values.theirs) };
            add({ kind, collection, name, id, path: JSON.stringify(path), message: MESSAGES[kind], ...wrapped });
          }
          return result.conflicts.length === 0 && sameBytes(result.merged, three.ours)
            ? []
            : { ...three, collection, conflict };
        });
        await flush();
        watch.progress({ step: `Comparing ${name}`, done: (done += batch.length) });
      }
    }
  }
  const outputs = [
    await writeOutput(
      history,
      outputOf(plan, 'documents'),
      mapBatches(planned(), (each) => encodeRecord({ ...each })),
    ),
    await flush().then(() =>
      writeOutput(
        history,
        outputOf(plan, 'conflicts'),
        mapBatches(spool.sorted(), ({ image }) => image),
      ),
    ),
  ];
  if (outputs.some(({ truncated }) => truncated)) {
    throw new TildeError(
      'LIMIT_EXCEEDED',
      'The plan is larger than an output may be.',
      'Merge a fork of an earlier position first.',
    );
  }
  await writeSlots(history, plan, slots);
  await writeOutput(history, outputOf(plan, 'violations'), batchesOf());
  return { slots, triples, conflicts };
}

/** A name that theirs brings may be one that ours has given to another collection. */
function markNameClashes(slots: Slot[], ours: State, add: (collection: number, name: string) => number): void {
  const results = slots.map((slot) => definitionAfter(slot, () => 'theirs'));
  const taken = new Set([...ours.catalog.keys()].map(shownName));
  // A name that only one resolution frees may stay taken.
  for (const slot of slots) {
    if (slot.ours && definitionAfter(slot, () => 'ours')?.name !== slot.ours.name)
      taken.delete(shownName(slot.ours.name));
  }
  for (const [index, slot] of slots.entries()) {
    const name = results[index] && shownName(results[index].name);
    const replaces =
      slots[index - 1]?.conflict === slot.conflict &&
      slots[index - 1]?.ours?.name === results[index]?.name &&
      slot.mode === 'choose';
    if (name && name !== shownName(slot.ours?.name ?? '') && taken.has(name) && !replaces)
      slot.clash = add(index, name);
  }
}
