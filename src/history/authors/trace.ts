import { Draft, editsOf } from '../../base/bson/patch.ts';
import { imageValue } from '../../base/merge/values.ts';
import type { Step } from '../documents/version.ts';
import { type Credit, credited, creditOf, mapCredit, NOBODY, type Signature } from './credit.ts';

export interface SignedStep extends Step {
  time: number;
  actor: string;
  /** Undefined inside a gap, where history may have missed a write before it, and so cannot tell what it changed. */
  signature: Signature | undefined;
}

/** One document, taken forward through its entries, with who last changed each field. A step costs its own size. */
export class Trace {
  /** For a document that is gone, it names the delete. */
  credit: Credit;
  /** The LSN of a patch that did not fit, or 0. The document is unknown until its next put or delete. */
  unfitAt = 0;
  #draft: Draft;
  /** A merge may take a document out and put it back, to get past a unique index. That is one change. */
  #takenOut: { merge: number; image: Buffer | undefined; credit: Credit } | undefined;

  constructor(image?: Buffer, credit: Credit = { by: null }) {
    this.#draft = new Draft(image);
    this.credit = credit;
  }

  image(): Buffer | undefined {
    return this.#draft.image();
  }

  take(step: SignedStep): void {
    const { lsn, time, actor, image, signature } = step;
    const isSure = signature !== undefined && this.unfitAt === 0;
    const write = mapCredit(isSure ? signature : { by: NOBODY }, (signer) => ({ lsn, time, actor, signer }));
    if (step.patch) return this.#patch(step, write, isSure);
    const { merge } = write.by.signer;
    const before = this.#takenOut?.merge === merge ? this.#takenOut : { image: this.image(), credit: this.credit };
    const after = step.deleted ? undefined : image;
    this.#takenOut = step.deleted && merge !== null ? { ...before, merge } : undefined;
    this.credit = credited(before.credit, imageValue(before.image), imageValue(after), write);
    this.#draft = new Draft(after);
    this.unfitAt = 0;
  }

  #patch({ lsn, image: patch }: Step, write: Credit, isSure: boolean): void {
    if (this.unfitAt > 0) return;
    for (const { path, value } of editsOf(patch)) {
      // An update may set a value that is there already, or a whole document of which only a part is new.
      const before = value && isSure ? this.#draft.valueAt(path) : undefined;
      const edited = (credit: Credit, by: Credit, depth: number): Credit => {
        const name = path[depth];
        if (name === undefined) return before ? credited(credit, before, value, by) : by;
        const inner = edited(creditOf(credit, name), creditOf(by, name), depth + 1);
        (credit.fields ??= new Map()).set(name, inner);
        return credit;
      };
      this.credit = edited(this.credit, write, 0);
    }
    if (this.#draft.apply(patch)) return;
    this.unfitAt = lsn;
    this.credit = { by: null };
  }
}
