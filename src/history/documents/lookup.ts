import pMap from 'p-map';
import { batchesOf, rebatch } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import type { Key } from '../../base/bson/key.ts';
import { byIdentity, type Collection, isCapped } from '../../base/catalog/collection.ts';
import type { History } from '../history.ts';
import type { Position } from '../lineage.ts';
import { chainWeight } from '../patch-tally.ts';
import { type Chain, newChain, traceChains } from './chains.ts';
import { CHUNK_GROUP, type Chunk, chunkFor, findInChunk, readChunks } from './chunks.ts';
import { State } from './state.ts';
import { versionAfter } from './version.ts';

/** How much of a stream is looked up at once. */
export const LOOKUP_BATCH = { items: 512, bytes: 4 * 2 ** 20 };

const PARALLEL_GROUPS = 4;

/** The size of an image that is still to be looked up is unknown, so a batch counts this for each. */
export function typicalBytes(state: State, collection: Collection): number {
  const { documents, bytes } = state.estimate(collection);
  return bytes / Math.max(documents, 1);
}

/** The weight at which a chain gets a fold. It grows with the document, so that folds stay cheap beside the patches. */
export const chainLimit = ({ sizes }: History, base: Buffer | undefined): number =>
  Math.max(sizes.chainBytes, 2 * (base?.length ?? 0));

/** What a point read needs of a state. Whoever makes one otherwise must be among the project's readers. */
export interface Contents extends Pick<State, 'history' | 'tail'> {
  manifests: ReadonlyMap<number, { id: number }>;
}

/** Each key's chain, with its base. It opens each chunk once. */
export async function chainsAt(state: Contents, collection: Collection, keys: Key[]): Promise<Chain[]> {
  const { history } = state;
  const manifest = state.manifests.get(collection.id);
  const chains = keys.map(newChain);
  for (const _pause of traceChains(history, state.tail, collection.id, chains)) await breathe();

  const wanted: { chunk: Chunk; chains: Chain[] }[] = [];
  const inOrder = manifest ? chains.toSorted((a, b) => (a.key < b.key ? -1 : 1)) : [];
  for (const [index, chain] of inOrder.entries()) {
    if (index % 32 === 31) await breathe();
    if (chain.based) continue;
    const last = wanted.at(-1);
    if (last && last.chunk.firstKey <= chain.key && chain.key <= last.chunk.lastKey) {
      last.chains.push(chain);
    } else {
      const chunk = manifest && chunkFor(history.journal, manifest.id, chain.key);
      if (chunk) wanted.push({ chunk, chains: [chain] });
    }
  }
  const capped = isCapped(collection);
  const read = async (group: typeof wanted) => {
    const opened = await readChunks(
      history,
      group.map(({ chunk }) => chunk),
    );
    for (const [at, bytes] of opened.entries()) {
      for (const chain of group[at]?.chains ?? []) {
        const found = findInChunk(bytes, capped, chain.key);
        // Copied, so that it does not hold its whole chunk in memory.
        chain.base = found && Buffer.from(found);
      }
    }
  };
  await pMap(
    rebatch(batchesOf(wanted), CHUNK_GROUP, ({ chunk }) => chunk.bytes),
    read,
    { concurrency: PARALLEL_GROUPS },
  );
  return chains;
}

/** Like `lookUp`, but it only tells of a patch that does not fit. */
export async function versionsAt(state: Contents, collection: Collection, keys: Key[]) {
  const { history } = state;
  const versions: ReturnType<typeof versionAfter>[] = [];
  for (const { key, base, patches } of await chainsAt(state, collection, keys)) {
    versions.push(versionAfter(base, patches));
    const [newest] = patches;
    if (!newest) continue;
    // This finds the chains that the tally has missed, as across a restart.
    const weight = patches.reduce((sum, { image }) => sum + chainWeight(image), 0);
    if (weight >= 2 * chainLimit(history, base))
      history.patches.noteLong({ branch: newest.branch, collection: collection.id, key, lsn: newest.lsn }, weight);
    if (versions.length % 16 === 0) await breathe();
  }
  return versions;
}

/** Point reads: the image of each key, or undefined. Without a collection the list is empty. */
export async function lookUp(
  state: State,
  collection: Collection | undefined,
  keys: Key[],
): Promise<(Buffer | undefined)[]> {
  if (!collection) return [];
  return (await versionsAt(state, collection, keys)).map(({ image, unfitAt }) => {
    if (unfitAt > 0) state.refuseUnfit(collection, unfitAt);
    return image;
  });
}

/** A document as one of its entries left it. Undefined where history does not know. */
export async function imageAfter(history: History, entry: Position, id: number, key: Key): Promise<Buffer | undefined> {
  using state = new State(history, entry);
  const collection = byIdentity(state.catalog).get(id);
  if (!collection || state.gapOver(collection)) return undefined;
  return (await versionsAt(state, collection, [key]))[0]?.image;
}
