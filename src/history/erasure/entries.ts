// Takes documents out of blocks, and out of what is stored beside their entries.
import { breathe } from '../../base/async/breathe.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { dropSignatures } from '../authors/signatures.ts';
import { rewriteBlock } from '../block-writer.ts';
import { readBlock } from '../blocks.ts';
import { branchById } from '../branches.ts';
import { type Erasure, keysOf, type Target } from '../erasures.ts';
import type { History } from '../history.ts';
import { allBlocksOfKey, entriesIn, unindexKeys } from '../key-index.ts';
import { branchIdsOf } from './scope.ts';
import { dropShapesAt, editShapes } from './shapes.ts';
import { spellingsOf } from './spellings.ts';

/** The blocks that may hold each key, with pauses between. */
async function* blocksOf({ journal }: History, target: Target, upTo = Infinity) {
  const keys = keysOf(target);
  for (const branch of branchIdsOf(journal, target.project)) {
    const { base, tip } = branchById(journal, branch);
    for (const collection of tip > base ? target.collections : []) {
      const blocks = new Map<number, Key[]>();
      for (const key of keys) {
        for (const ids of allBlocksOfKey(journal, { branch, after: base, upTo: Math.min(tip, upTo) }, collection, key))
          for (const id of ids) blocks.set(id, [...(blocks.get(id) ?? []), key]);
        await breathe();
      }
      yield* blocks;
    }
  }
}

/** How many entries each key has. */
export async function countEntries(history: History, target: Target): Promise<Map<Key, number>> {
  using _turn = await history.locks.gc.acquire(target.project);
  const counts = new Map<Key, number>();
  for await (const [id, keys] of blocksOf(history, target)) {
    const block = readBlock(history, id);
    for (const key of keys) counts.set(key, (counts.get(key) ?? 0) + entriesIn(block, key).length);
    await breathe();
  }
  return counts;
}

/** Readers pass over these entries already, so this takes as many commits as it likes, and can be repeated. */
export async function eraseEntries(history: History, erasure: Erasure): Promise<void> {
  const { journal } = history;
  using _turn = await history.locks.gc.acquire(erasure.project);
  for await (const [id, keys] of blocksOf(history, erasure, erasure.lsn ?? 0)) {
    journal.withoutSync(() => {
      const block = readBlock(history, id);
      const lsns = block.slots.flatMap(({ lsn, erased }) => (erased ? lsn : []));
      if (lsns.length === 0) return;
      rewriteBlock(history, block);
      const staying = block.entries.map(({ image }) => documentKey(image));
      unindexKeys(journal, block, keys, staying);
      dropSignatures(journal, block.branch, lsns);
      dropShapesAt(history, block.branch, lsns);
    });
    await history.hook?.('erase block');
    await breathe();
  }
  const spellings = spellingsOf(erasure.ids);
  if (spellings.length === 0) return;
  for (const branch of branchIdsOf(journal, erasure.project)) await editShapes(history, branch, spellings);
}
