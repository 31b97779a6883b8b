// Most documents of a merge have had one command on the source. Their entries are its work, whatever they hold, so
// neither side's earlier version has to be read. In a large collection that would open a chunk for each.
import type { Batches } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import type { DocumentEntry } from '../block.ts';
import { isSameSigner, type Signer } from './credit.ts';
import type { SignedStep } from './trace.ts';

/** A merge of more documents than this holds none of their keys. It also has several in each chunk that it opens. */
const LIMIT = 100_000;

/** For those of a merge's documents that one author alone has written on the source, that author. */
export async function documentOwners(
  merged: Iterable<DocumentEntry[]>,
  source: Batches<SignedStep>,
): Promise<Map<Key, Signer>> {
  const candidates = new Set<Key>();
  const owners = new Map<Key, Signer>();
  for (const entries of merged) {
    for (const { image } of entries) candidates.add(documentKey(image));
    if (candidates.size > LIMIT) return owners;
    await breathe();
  }
  for await (const steps of source) {
    for (const { image, signature } of steps) {
      const key = documentKey(image);
      if (!candidates.has(key)) continue;
      if (signature && !signature.fields && isSameSigner(owners.get(key) ?? signature.by, signature.by)) {
        owners.set(key, signature.by);
      } else {
        candidates.delete(key);
        owners.delete(key);
      }
    }
  }
  return owners;
}
