// Most merges bring a few commands, each of which updated fields of its own. Then no document needs to be traced.
import { LRUCache } from 'lru-cache';
import type { Batches } from '../../base/async/batches.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { editsOf } from '../../base/bson/patch.ts';
import { documentValue, fieldMap } from '../../base/merge/values.ts';
import { differingNames, isSameSigner, NOBODY, type Signature, type Signer } from './credit.ts';
import type { SignedStep } from './trace.ts';

/** Past so many names, or documents that need tracing, all are traced. */
const LIMIT = 20_000;

export interface Signed {
  /** Of the fields that an entry changed. There may be repeats. */
  signers: Signer[];
  signature: Signature;
}

export class FieldOwners {
  readonly #merge: number;
  /** By top-level name: the one author who updated that field, in any document, or null if there were several. */
  readonly #owners = new Map<string, Signer | null>();
  /** The documents that had anything but plain updates. */
  readonly #irregular = new Set<Key>();
  readonly #answers = new LRUCache<string, Signed>({ max: 256 });

  private constructor(merge: number) {
    this.#merge = merge;
  }

  /** From all that the source did to one collection. */
  static async among(source: Batches<SignedStep>, merge: number): Promise<FieldOwners | undefined> {
    const found = new FieldOwners(merge);
    for await (const steps of source) {
      for (const step of steps) found.#note(step);
      if (found.#owners.size + found.#irregular.size > LIMIT) return undefined;
    }
    return found;
  }

  #note({ image, patch, signature }: SignedStep): void {
    if (!patch || !signature || signature.fields) return void this.#irregular.add(documentKey(image));
    for (const {
      path: [name = ''],
    } of editsOf(image)) {
      const owner = this.#owners.get(name);
      if (owner === undefined) this.#owners.set(name, signature.by);
      else if (owner && !isSameSigner(owner, signature.by)) this.#owners.set(name, null);
    }
  }

  /** For the merge's entries, in order. Undefined for a document that must be traced, and for its later entries. */
  sign(key: Key, before: Buffer | undefined, after: Buffer | undefined): Signed | undefined {
    if (this.#irregular.size > LIMIT || this.#irregular.has(key)) return undefined;
    const [from, to] = [before, after].map((image) => image && fieldMap(documentValue(image)));
    if (!from || !to) return void this.#irregular.add(key);
    const names = differingNames(from, to);
    const pattern = names.join('\0');
    const known = this.#answers.get(pattern);
    if (known) return known;
    const signers = names
      .flatMap((name) => this.#owners.get(name) ?? [])
      .map((owner) => ({ ...owner, merge: this.#merge }));
    if (signers.length < names.length) return undefined;
    const fields = new Map(signers.map((by, at) => [names[at]!, { by }]));
    const signed = { signers, signature: { by: { ...NOBODY, merge: this.#merge }, fields } };
    this.#answers.set(pattern, signed);
    return signed;
  }
}
