// Stores folds along the chains that have grown long. It runs beside capture, which therefore looks nothing up.
import { breathe } from '../../base/async/breathe.ts';
import { byIdentity } from '../../base/catalog/collection.ts';
import { findBranchById } from '../branches.ts';
import type { History } from '../history.ts';
import { chainWeight, type Patched } from '../patch-tally.ts';
import { projectById } from '../projects.ts';
import { isReadable } from '../recipe.ts';
import { type NewFold, storeFolds } from './folds.ts';
import { chainLimit, chainsAt, LOOKUP_BATCH, typicalBytes } from './lookup.ts';
import { State } from './state.ts';
import { Version } from './version.ts';

/** The weight of the chains that are held at once. */
const STEP_WEIGHT = 32 * 2 ** 20;

async function shorten(history: History, chains: Patched[]): Promise<void> {
  const { journal } = history;
  const branch = findBranchById(journal, chains[0]?.branch ?? 0);
  // Until an adoption has ended, its patches may lie on the wrong documents.
  if (!branch || projectById(journal, branch.project).stage !== 'ready') return;
  const position = { branch: branch.id, lsn: Math.min(Math.max(...chains.map(({ lsn }) => lsn)), branch.tip) };
  if (!isReadable(journal, position)) return;
  using state = new State(history, position);
  const collection = byIdentity(state.catalog).get(chains[0]?.collection ?? 0);
  if (!collection) return;
  const keys = [...new Set(chains.map(({ key }) => key))].sort();
  const atOnce = Math.ceil(LOOKUP_BATCH.bytes / Math.max(typicalBytes(state, collection), 1));
  const folds: NewFold[] = [];
  let heldBytes = 0;
  while (keys.length > 0) {
    for (const { key, base, patches } of await chainsAt(state, collection, keys.splice(0, atOnce))) {
      const version = new Version(base);
      let [weight, limit] = [0, chainLimit(history, base)];
      for (const patch of patches.reverse()) {
        version.take(patch);
        weight += chainWeight(patch.image);
        if (weight < limit) continue;
        const { image } = version.read();
        if (!image) break;
        folds.push({ branch: patch.branch, collection: collection.id, key, lsn: patch.lsn, image });
        [weight, limit] = [0, chainLimit(history, image)];
        heldBytes += image.length;
        if (heldBytes >= LOOKUP_BATCH.bytes) {
          storeFolds(journal, folds.splice(0));
          heldBytes = 0;
        }
        await breathe();
      }
    }
  }
  storeFolds(journal, folds);
}

/** Deals with the oldest of the long chains. Returns whether more are waiting. */
export async function shortenChains(history: History): Promise<boolean> {
  const { long } = history.patches;
  let weight = 0;
  const last = long.findIndex((each, index) => (weight += each.weight) >= STEP_WEIGHT || index >= LOOKUP_BATCH.items);
  const step = long.splice(0, last < 0 ? long.length : last + 1);
  for (const chains of Map.groupBy(step, (each) => `${each.branch}:${each.collection}`).values())
    await shorten(history, chains);
  return long.length > 0;
}
