import pMap from 'p-map';
import { breathe } from '../base/async/breathe.ts';
import type { Key } from '../base/bson/key.ts';
import { type Collection, isCapped } from '../base/catalog/collection.ts';
import { weigh } from './blocks.ts';
import { type Chunk, chunkFor, findInChunk, readChunk } from './chunks.ts';
import { entriesOfKey } from './key-index.ts';
import { READ_AHEAD } from './materialize.ts';
import type { State } from './state.ts';

/** How much of a stream is looked up at once. */
export const LOOKUP_BATCH = { items: 512, bytes: 4 * 2 ** 20 };

/** Copied, so that it does not hold its whole block or chunk in memory. */
const detached = (image: Buffer | undefined): Buffer | undefined => image && Buffer.from(image);

/** Point reads: the image of each key, or undefined. Keys in order open each chunk once. */
export async function lookUp(state: State, collection: Collection, keys: Key[]): Promise<(Buffer | undefined)[]> {
  const { history } = state;
  const manifest = state.manifests.get(collection.id);
  const spans = state.tail.filter((span) => weigh(history.journal, [span], collection.id).entries > 0);
  const images = Array.from<Buffer | undefined>({ length: keys.length });
  const wanted: { chunk: Chunk; indexes: number[] }[] = [];

  for (const [index, key] of keys.entries()) {
    if (index % 32 === 31) await breathe();
    const [newest] = spans.values().flatMap((span) => entriesOfKey(history, span, collection.id, key));
    const last = wanted.at(-1);
    if (newest) {
      if (!newest.entry.deleted) images[index] = detached(newest.entry.image);
    } else if (last && last.chunk.firstKey <= key && key <= last.chunk.lastKey) {
      last.indexes.push(index);
    } else {
      const chunk = manifest && chunkFor(history.journal, manifest.id, key);
      if (chunk) wanted.push({ chunk, indexes: [index] });
    }
  }

  const capped = isCapped(collection);
  const read = async ({ chunk, indexes }: (typeof wanted)[number]) => {
    const bytes = await readChunk(history, chunk);
    for (const index of indexes) images[index] = detached(findInChunk(bytes, capped, keys[index] ?? ''));
  };
  await pMap(wanted, read, { concurrency: READ_AHEAD });
  return images;
}
