import { type Batches, mapBatches } from '../../base/async/batches.ts';
import type { History } from '../history.ts';
import { ordinalKey, Sorter } from './sorter.ts';

/** Holds any number of records in bounded memory, and gives them back in the order they came. */
export class Spool implements AsyncDisposable {
  readonly #sorter: Sorter;
  #count = 0;

  constructor(history: History) {
    this.#sorter = new Sorter(history);
  }

  add(records: Buffer[]): Promise<void> {
    return this.#sorter.add(
      records.map((image) => ({ key: ordinalKey(this.#count++), image, deleted: false, order: 0 })),
    );
  }

  records(): Batches<Buffer> {
    return mapBatches(this.#sorter.sorted(), ({ image }) => image);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#sorter[Symbol.asyncDispose]();
  }
}
