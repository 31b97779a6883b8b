import { Draft } from '../../base/bson/patch.ts';

/** What an entry does to its document. */
export interface Step {
  lsn: number;
  image: Buffer;
  deleted: boolean;
  patch: boolean;
}

/** One document, taken forward through its entries. */
export class Version {
  #image: Buffer | undefined;
  #draft: Draft | undefined;
  #lastLsn = 0;
  #unfitAt = 0;

  constructor(image?: Buffer) {
    this.#image = image;
  }

  take({ lsn, image, deleted, patch }: Step): void {
    if (!patch) {
      this.#image = deleted ? undefined : image;
      this.#draft = undefined;
      this.#unfitAt = 0;
    } else if (this.#unfitAt === 0) {
      this.#lastLsn = lsn;
      if (!(this.#draft ??= new Draft(this.#image)).apply(image)) this.#unfitAt = lsn;
    }
  }

  /** `unfitAt` is the LSN of a patch that did not fit, or 0. From there on the document is unknown, and has no image. */
  read(): { image: Buffer | undefined; unfitAt: number } {
    if (this.#draft) {
      this.#image = this.#draft.image();
      if (!this.#image) this.#unfitAt ||= this.#lastLsn;
    }
    return { image: this.#image, unfitAt: this.#unfitAt };
  }
}

/** A document after some entries, which are given newest first. */
export function versionAfter(image: Buffer | undefined, steps: readonly Step[]): ReturnType<Version['read']> {
  const version = new Version(image);
  for (let at = steps.length - 1; at >= 0; at--) version.take(steps[at]!);
  return version.read();
}
