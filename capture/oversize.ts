// An event repeats its document's `_id`, so with a long one it can outgrow what a stream delivers. Such an event is asked
// for without its content.
import type { ChangeEvent } from '../src/upstream/change-stream.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import { findByIds, NO_PAST_CODES } from '../src/upstream/documents.ts';
import { CUT_SCAN_CODES, ignoring } from '../src/upstream/errors.ts';

const sizeOf = (path: string) => ({ $ifNull: [{ $bsonSize: path }, 0] });

/** The resume token holds the `_id` once more, in hexadecimal. */
function unlessTooLarge(path: string) {
  const size = { $add: [sizeOf(path), { $multiply: [sizeOf('$documentKey'), 4] }] };
  return { $cond: [{ $gt: [size, 16 * 2 ** 20] }, '$$REMOVE', path] };
}

export const THINNING = {
  $set: {
    fullDocument: unlessTooLarge('$fullDocument'),
    rawUpdateDescription: unlessTooLarge('$rawUpdateDescription'),
  },
};

const isThinned = ({ type, image, update }: ChangeEvent): boolean =>
  !image && !update && (type === 'insert' || type === 'replace' || type === 'update');

/**
 * Reads the document of the first thinned event as it was at that time. Returns how many of the events are ready. One
 * that still has no document becomes a gap.
 */
export async function fillThinned(upstream: Upstream, events: ChangeEvent[]): Promise<number> {
  const index = events.findIndex(isThinned);
  const event = events[index];
  if (!event) return events.length;
  const { database, name, id, session, clusterTime: at } = event;
  // A read at a transaction's time sees only its end, on which the rest of its patches would not fit.
  if (id && !session) {
    const reading = findByIds({ upstream, database, name }, [id], { at });
    [event.image] = (await reading.catch(ignoring(...NO_PAST_CODES, ...CUT_SCAN_CODES)))?.values() ?? [];
  }
  return index + 1;
}
