// Supplies the images that events lack or have wrong.
import pMap from 'p-map';
import { hasDuplicateNames, keepLastOccurrences } from '../src/base/bson/duplicates.ts';
import { documentKey } from '../src/base/bson/key.ts';
import { isVersioned } from '../src/base/catalog/collection.ts';
import type { ChangeEvent } from '../src/upstream/change-stream.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import { findByIds } from '../src/upstream/documents.ts';
import { Code, CUT_SCAN_CODES, isCode, isTransient } from '../src/upstream/errors.ts';

const PARALLEL_READS = 8;
/** Recovered images that are held before they are stored. */
const HELD_BYTES = 32 * 2 ** 20;

/** The past is too old, or the collection is of a kind that cannot be read in the past. */
const PAST_GONE_CODES = [Code.snapshotTooOld, Code.snapshotUnavailable, Code.invalidOptions, ...CUT_SCAN_CODES];
/** How far back MongoDB reads by default. */
const PAST_WINDOW_MS = 300_000;

/** Any other failure stops capture, to be tried again while the image is still there to be had. */
const isLost = (error: unknown, { wallTimeMs }: ChangeEvent): boolean =>
  isCode(error, ...PAST_GONE_CODES) ||
  (isCode(error) && !isTransient(error) && Date.now() - wallTimeMs > PAST_WINDOW_MS);

/** After a pipeline update that moves a field, MongoDB leaves the old field in the image too. */
function isDoubtful({ type, image, name }: ChangeEvent): boolean {
  if (type === 'update') return (!image || hasDuplicateNames(image)) && isVersioned(name);
  return !image && (type === 'insert' || type === 'replace');
}

async function recover(
  upstream: Upstream,
  event: ChangeEvent,
  batch: ChangeEvent[],
  hopeless: Set<string>,
): Promise<void> {
  const { database, name, id, clusterTime: at } = event;
  if (!id) return;
  const namespace = `${database}.${name}`;
  let stored: Buffer | undefined;
  try {
    if (!hopeless.has(namespace)) [stored] = (await findByIds({ upstream, database, name }, [id], { at })).values();
  } catch (error) {
    if (!isLost(error, event)) throw error;
    // One failure tells that for the rest.
    hopeless.add(namespace);
  }
  event.image = stored ?? (event.image && keepLastOccurrences(event.image));
  if (event.image || !event.session) return;
  // A read at a transaction's time sees only its end. If that is a delete, no position shows this write.
  const key = documentKey(id);
  const deletes = (other: ChangeEvent) =>
    other.type === 'delete' && other.clusterTime === at && other.name === name && other.database === database;
  const later = batch.slice(batch.indexOf(event));
  if (later.some((other) => deletes(other) && other.id && documentKey(other.id) === key)) event.type = 'unseen';
}

/**
 * Reads the right images as they were at their events' times. An event that still has none becomes a gap. It stops
 * early to bound memory, and returns how many of the events are ready.
 */
export async function recoverImages(upstream: Upstream, events: ChangeEvent[]): Promise<number> {
  const doubtful = events.filter(isDoubtful);
  const hopeless = new Set<string>();
  let bytes = 0;
  for (let start = 0; start < doubtful.length; start += PARALLEL_READS) {
    const group = doubtful.slice(start, start + PARALLEL_READS);
    if (bytes >= HELD_BYTES && group[0]) return events.indexOf(group[0]);
    await pMap(group, (event) => recover(upstream, event, events, hopeless));
    for (const { image } of group) bytes += image?.length ?? 0;
  }
  return events.length;
}
