// An undo in a time series whose buckets have been written again. It takes back measurements, not buckets.
import { type Batches, joinByKey, mapBatches } from '../../base/async/batches.ts';
import { documentKey } from '../../base/bson/key.ts';
import { byIdentity, type Collection, sameBytes } from '../../base/catalog/collection.ts';
import { type Delta, difference } from '../../history/documents/difference.ts';
import { Packer } from '../merge/series/buckets.ts';
import { MeasurementMerge } from '../merge/series/measurements.ts';
import type { Undo } from './compensate.ts';
import { type Reversal, selectedRuns } from './documents.ts';

/** Returns the changes to the buckets, and tells `skip` of those with a measurement that it had to leave. */
export async function* undoMeasurements(
  { before, head, selection, scratch, task }: Undo,
  series: Collection,
  reversals: () => Batches<Reversal>,
  skip: (ids: Buffer[]) => Promise<void>,
): AsyncGenerator<Pick<Delta, 'before' | 'after'>[]> {
  async function* backwards(): AsyncGenerator<Delta[]> {
    for await (const batch of reversals()) {
      for (const reversal of batch) {
        for (const { left, found } of selectedRuns(head.history, selection, series.id, reversal)) {
          yield [{ key: reversal.key, before: left, after: found }];
        }
      }
    }
  }
  const since = difference(
    { state: before, collection: byIdentity(before.catalog).get(series.id) },
    { state: head, collection: series },
  );
  const byOthers = joinByKey(reversals(), since, (key, reversal, delta): Delta | undefined => {
    if (!reversal) return delta;
    const now = delta ? delta.after : reversal.old;
    return sameBytes(reversal.left, now) ? undefined : { key, before: reversal.left, after: now };
  });
  await using merge = new MeasurementMerge(head, series, new Packer(scratch, series), task);
  await merge.note('theirs', backwards());
  await merge.note('ours', byOthers);
  const disputed = new Map<string, Buffer>();
  yield* merge.changes((id) => disputed.set(documentKey(id), Buffer.from(id)));
  await skip([...disputed.values()]);
}

/** Where no bucket has been written again, putting each back as it was is exact. */
export const overwritten = (reversals: Batches<Reversal>): Batches<Reversal> =>
  mapBatches(reversals, (reversal) => (reversal.overwrittenAt ? reversal : []));
