// What is remembered of the patches that pass by. It only says where to look, so a crash or a rollback does it no harm.
import type { Key } from '../base/bson/key.ts';
import { idDocument } from '../base/bson/raw.ts';
import { keyHash } from './key-hash.ts';

/** A document as one of its entries left it. */
export interface Patched {
  branch: number;
  collection: number;
  key: Key;
  lsn: number;
}

export interface Sampled extends Patched {
  /** `{_id}`. */
  id: Buffer;
}

/** What a patch adds to its chain. Finding one costs about as much as copying this many bytes. */
export const chainWeight = (patch: Buffer): number => patch.length + 2048;

/** A document is counted until at least this many others have been patched since. */
const COUNTED_DOCUMENTS = 65_536;
const MAX_LONG_CHAINS = 65_536;
const SAMPLE_SIZE = 16;

export class PatchTally {
  /** The chains that want a fold, oldest first, with the weight that each has gained. */
  readonly long: (Patched & { weight: number })[] = [];
  readonly #chainBytes: number;
  #weights = new Map<number, number>();
  #older = new Map<number, number>();
  #sample: Sampled[] = [];
  #seen = 0;

  constructor(chainBytes: number) {
    this.#chainBytes = chainBytes;
  }

  note(branch: number, collection: number, key: Key, { lsn, image }: { lsn: number; image: Buffer }): void {
    // Small integers make the quickest map, and a collision costs only a needless look.
    const slot = (keyHash(key) ^ Math.imul(collection, 0x9e3779b1) ^ Math.imul(branch, 0x85ebca6b)) >> 2;
    const weight = (this.#weights.get(slot) ?? this.#older.get(slot) ?? 0) + chainWeight(image);
    const isLong = weight >= this.#chainBytes;
    if (isLong) this.noteLong({ branch, collection, key, lsn }, weight);
    this.#weights.set(slot, isLong ? 0 : weight);
    if (this.#weights.size >= COUNTED_DOCUMENTS) [this.#older, this.#weights] = [this.#weights, new Map()];
    const place = this.#seen++ < SAMPLE_SIZE ? this.#sample.length : Math.floor(Math.random() * this.#seen);
    if (place < SAMPLE_SIZE) this.#sample[place] = { branch, collection, key, lsn, id: idDocument(image) };
  }

  noteLong(patched: Patched, weight: number): void {
    if (this.long.length < MAX_LONG_CHAINS) this.long.push({ ...patched, weight });
  }

  /** A few of the patches since the last call, each as likely as any other. */
  takeSample(): Sampled[] {
    this.#seen = 0;
    return this.#sample.splice(0);
  }
}
