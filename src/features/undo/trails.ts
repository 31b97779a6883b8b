// One document, followed through its entries from the start of an undo's range to the head.
import { describeId } from '../../base/bson/display.ts';
import { MAX_DOCUMENT_BYTES } from '../../base/bson/extended-json.ts';
import { editsOf } from '../../base/bson/patch.ts';
import { sameBytes } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { type FieldConflict, type MergeOptions, mergeDocument } from '../../base/merge/fields.ts';
import { same } from '../../base/merge/values.ts';
import { inSpan } from '../../history/blocks.ts';
import { type Step, Version } from '../../history/documents/version.ts';
import type { ByField } from './selection.ts';

type Image = Buffer | undefined;

export interface Write extends Step {
  txn: number;
  selected: boolean;
}

/** A field that stays as a later write left it. An empty path is the whole document. */
export interface Kept {
  path: string[];
  lsn: number;
}

export interface Retraced {
  /** The undo takes the document from `left` to `found`. */
  left: Image;
  found: Image;
  /** The LSN of a later write from outside the selection, because of which all of the document stays. */
  overwrittenAt: number | undefined;
  kept?: Kept[];
}

/** It takes the entries oldest first. At least one of them is selected. */
export interface Trail {
  take(write: Write): void;
  end(): Retraced;
}

export function unknownDocument(sample: Buffer, lsn: number): TildeError {
  const message = `History does not know what the document ${describeId(sample)} was at LSN ${lsn}.`;
  return new TildeError('HISTORY_GAP', message, 'Choose a range that begins after the gap, which tilde status shows.');
}

function imageOf(version: Version, sample: Buffer): Image {
  const { image, unfitAt } = version.read();
  if (unfitAt > 0) throw unknownDocument(sample, unfitAt);
  return image;
}

/** Another's transaction counts as one write. So a change that was rolled back has written nothing. */
interface Foreign {
  txn: number;
  lsn: number;
  before: Image;
}

const ends = ({ txn }: Foreign, next: Write): boolean => next.selected || txn === 0 || txn !== next.txn;

/** The document goes back to before its first selected entry, unless another has written it since that one. */
export class WholeTrail implements Trail {
  readonly #sample: Buffer;
  readonly #actual: Version;
  #result: Retraced | undefined;
  #lastWasSelected = false;
  #foreign: Foreign | undefined;

  constructor(sample: Buffer, old: Image) {
    this.#sample = sample;
    this.#actual = new Version(old);
  }

  take(write: Write): void {
    if (write.selected)
      this.#result ??= { left: undefined, found: imageOf(this.#actual, this.#sample), overwrittenAt: undefined };
    const result = this.#result;
    if (result && this.#foreign && ends(this.#foreign, write)) this.#judge(result, this.#foreign);
    if (result && !write.selected) {
      if (this.#lastWasSelected) result.left = imageOf(this.#actual, this.#sample);
      if (write.txn === 0) result.overwrittenAt = write.lsn;
      else if (this.#foreign) this.#foreign.lsn = write.lsn;
      else if (!result.overwrittenAt) this.#foreign = { txn: write.txn, lsn: write.lsn, before: result.left };
    }
    this.#lastWasSelected = write.selected;
    this.#actual.take(write);
  }

  #judge(result: Retraced, { lsn, before }: Foreign): void {
    const { image, unfitAt } = this.#actual.read();
    if (unfitAt > 0 || !sameBytes(before, image)) result.overwrittenAt = lsn;
    this.#foreign = undefined;
  }

  end(): Retraced {
    const result = this.#result as Retraced;
    if (this.#foreign) this.#judge(result, this.#foreign);
    if (this.#lastWasSelected) result.left = imageOf(this.#actual, this.#sample);
    return result;
  }
}

const patchedNames = (patch: Buffer): string[] => editsOf(patch).map(({ path }) => path[0] ?? '');

/** A reason names no more fields than this. */
const MAX_KEPT = 8;

/**
 * Beside the real document it keeps the one that would be there without the selected entries, and merges each other
 * write into that one. So a field that was written again stays, even if a still later write gave it the same value.
 */
export class FieldTrail implements Trail {
  readonly #sample: Buffer;
  readonly #rules: ByField;
  readonly #actual: Version;
  #without: Version | undefined;
  /** The top-level fields in which the two may differ. Undefined for any. */
  #differing: Set<string> | undefined = new Set();
  #foreign: Foreign | undefined;
  #lastForeignLsn = 0;
  readonly #kept: Kept[] = [];

  constructor(sample: Buffer, old: Image, rules: ByField) {
    this.#sample = sample;
    this.#rules = rules;
    this.#actual = new Version(old);
  }

  take(write: Write): void {
    if (this.#foreign && ends(this.#foreign, write)) this.#merge(this.#foreign);
    if (!write.selected) this.#lastForeignLsn = write.lsn;
    const differing = this.#differing;
    if (write.selected) {
      this.#without ??= new Version(this.#read(this.#actual));
      if (!write.patch) this.#differing = undefined;
      else if (differing) for (const name of patchedNames(write.image)) differing.add(name);
    } else if (this.#foreign) {
      this.#foreign.lsn = write.lsn;
    } else if (this.#without) {
      // An update of other fields fits both as it is, and costs only its own size.
      const isApart = write.patch && differing && !patchedNames(write.image).some((name) => differing.has(name));
      if (isApart) this.#without.take(write);
      else this.#foreign = { txn: write.txn, lsn: write.lsn, before: this.#read(this.#actual) };
    }
    this.#actual.take(write);
  }

  #read(version: Version | undefined): Image {
    return version && imageOf(version, this.#sample);
  }

  #merge({ txn, lsn, before }: Foreign): void {
    this.#foreign = undefined;
    const [after, without] = [this.#read(this.#actual), this.#read(this.#without)];
    if (sameBytes(before, after)) return;
    // A document that was inserted anew shares only its `_id` with the one that was deleted.
    const { merged, conflicts } = mergeDocument(before, after, without, { ...this.#rulesAt(txn, lsn), whole: !before });
    for (const conflict of conflicts) this.#keep(conflict, lsn);
    this.#without = new Version(merged);
    if (sameBytes(merged, after)) this.#differing = new Set();
  }

  #rulesAt(txn: number, lsn: number): MergeOptions {
    const { numbers, arrays, undos } = this.#rules;
    // Nothing tells how much of the selection's part such an undo took off a number, so that number stays as it left it.
    return txn !== 0 && undos.some((span) => inSpan(span, lsn)) ? { arrays } : { numbers, arrays };
  }

  #keep({ path, ours, theirs }: FieldConflict, lsn: number): void {
    const isKnown = this.#kept.some((kept) => String(kept.path) === String(path));
    if (!same(ours, theirs) && !isKnown && this.#kept.length < MAX_KEPT) this.#kept.push({ path, lsn });
  }

  end(): Retraced {
    if (this.#foreign) this.#merge(this.#foreign);
    const left = this.#read(this.#actual);
    const { image: found, unfitAt } = (this.#without as Version).read();
    // With the old fields and the later ones together, it may be more than MongoDB stores.
    const isTooLarge = unfitAt > 0 || (found?.length ?? 0) > MAX_DOCUMENT_BYTES;
    return { left, found, overwrittenAt: (isTooLarge && this.#lastForeignLsn) || undefined, kept: this.#kept };
  }
}
