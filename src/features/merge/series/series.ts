// What a merge does to the buckets of a time series that both sides have.
import { type Batches, mapBatches } from '../../../base/async/batches.ts';
import type { Task } from '../../../base/async/task.ts';
import { documentKey, type Key } from '../../../base/bson/key.ts';
import { type Collection, type Definition, isSameKind, sameBytes } from '../../../base/catalog/collection.ts';
import { fieldsOf, onlyFields, sortedDocument, withoutFields } from '../../../base/catalog/fields.ts';
import { seriesOf } from '../../../base/catalog/series.ts';
import type { Scratch } from '../../../copies/scratch.ts';
import { emptyStartOf } from '../../../history/branching/empty-start.ts';
import type { Delta } from '../../../history/documents/difference.ts';
import { documents } from '../../../history/documents/materialize.ts';
import type { State } from '../../../history/documents/state.ts';
import type { Base } from '../bases/base.ts';
import { canBecome, type Triple } from '../bases/definitions.ts';
import { Packer } from './buckets.ts';
import { MeasurementMerge } from './measurements.ts';

type Buckets = Triple<Buffer>;
type Sides = { base: Base; ours: State; theirs: State; scratch: Scratch };

/** A time series in the three states of a merge. */
export interface Series<Side = Collection> {
  base: Side | undefined;
  ours: Side;
  theirs: Side;
}

/** For two time series that differ at most in the span of their buckets: all three, given the longer span. */
export function withCoarserBuckets<Side extends Definition>({
  base,
  ours,
  theirs,
}: Triple<Side>): Series<Side> | undefined {
  const [our, their] = [ours && seriesOf(ours), theirs && seriesOf(theirs)];
  if (!ours || !theirs || !our || !their || !isSameKind(ours, theirs)) return undefined;
  if (our.timeField !== their.timeField || our.metaField !== their.metaField) return undefined;
  const coarser = fieldsOf(onlyFields((our.spanSeconds >= their.spanSeconds ? ours : theirs).options, 'timeseries'));
  const given = (each: Side) => ({
    ...each,
    options: sortedDocument(new Map([...fieldsOf(each.options), ...coarser])),
  });
  return { base: base && given(base), ours: given(ours), theirs: given(theirs) };
}

/** Each side gave the bucket another meta value, and theirs did no more. That is a conflict in one field. */
function isRelabelledTwice({ base, ours, theirs }: Buckets): boolean {
  if (!base || !ours || !theirs) return false;
  const metas = new Set([base, ours, theirs].map((bucket) => onlyFields(bucket, 'meta').toString('latin1')));
  return metas.size === 3 && withoutFields(base, 'meta').equals(withoutFields(theirs, 'meta'));
}

/**
 * `changed` reads the buckets that theirs has changed. Those that ours has left alone come as they are, unless theirs
 * removed a measurement from one of the others: an earlier merge may only have moved it to one of these.
 */
export async function* mergeSeries(
  sides: Sides,
  series: Series,
  result: Definition,
  changed: () => Batches<Buckets & { key: Key }>,
  task: Task,
): AsyncGenerator<Buckets[]> {
  const bases = sides.base.singles?.(series.base) ?? [{ base: sides.base, collection: series.base }];
  await using merge = new MeasurementMerge(
    sides.ours,
    series.ours,
    new Packer(sides.scratch, result),
    task,
    bases.length,
  );
  const deltasTo = (side: 'ours' | 'theirs') =>
    bases.map(({ base, collection }) => base.deltas(collection, { state: sides[side], collection: series[side] }));
  const relabelled = new Set<Key>();
  const fits = canBecome(series.ours, series.theirs);
  const fateOf = (buckets: Buckets) => {
    if (sameBytes(buckets.base, buckets.ours)) return 'untouched';
    if (!buckets.base && sameBytes(buckets.ours, buckets.theirs)) return 'present';
    return fits && isRelabelledTwice(buckets) ? 'relabelled' : 'contested';
  };
  const those = (...fates: ReturnType<typeof fateOf>[]) =>
    mapBatches(changed(), (each) => (fates.includes(fateOf(each)) ? each : []));
  const note = (source: ReturnType<typeof those>) =>
    merge.note(
      'theirs',
      mapBatches(source, ({ key, base, theirs }) => ({ key, before: base, after: theirs })),
    );

  if (bases.length > 1) {
    // A bucket that ours never saw comes whole, or the rest of it would later look deleted.
    const unseen = new Set<Key>();
    for await (const batch of emptyStartOf(sides.ours) ? changed() : []) {
      for (const { key, base, ours } of batch) if (!base && !ours) unseen.add(key);
    }
    const asSeen = (delta: Delta) => (unseen.has(delta.key) ? { ...delta, before: undefined } : delta);
    for (const [base, deltas] of deltasTo('theirs').entries())
      await merge.note('theirs', mapBatches(deltas, asSeen), base);
  } else {
    await note(those('contested'));
    const repacks = !fits || (await merge.removes());
    if (repacks) await note(those('untouched'));
    for await (const batch of repacks ? those('relabelled') : those('relabelled', 'untouched')) {
      for (const each of batch) if (fateOf(each) === 'relabelled') relabelled.add(each.key);
      yield batch;
    }
  }
  if (await merge.removes()) {
    for (const [base, deltas] of deltasTo('ours').entries()) {
      await merge.note(
        'ours',
        mapBatches(deltas, (delta) => (relabelled.has(delta.key) ? [] : delta)),
        base,
      );
    }
  }
  yield* mapBatches(merge.changes(), ({ before, after }) => ({ base: before, ours: before, theirs: after }));
}

/** All buckets that ours has once these changes are made, for a new collection that takes its place. */
export async function* rebuilt(sides: Sides, { ours }: Series, changes: Batches<Buckets>): AsyncGenerator<Buckets[]> {
  const going = new Set<Key>();
  const added = (theirs: Buffer) => ({ base: undefined, ours: undefined, theirs });
  yield* mapBatches(changes, (change) => {
    if (change.ours) going.add(documentKey(change.ours));
    return change.theirs ? added(change.theirs) : [];
  });
  yield* mapBatches(documents(sides.ours, ours), ({ key, image }) => (going.has(key) ? [] : added(image)));
}
