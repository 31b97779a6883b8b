// What an undo leaves as it is, and why.
import { idDocument } from '../../base/bson/raw.ts';
import { encodeRecord } from '../../base/bson/record.ts';
import { shownName } from '../../base/catalog/collection.ts';
import { quote } from '../../base/quote.ts';
import type { Owner } from '../../changes/change-set.ts';
import { Spool } from '../../history/documents/spool.ts';
import type { History } from '../../history/history.ts';
import { writeOutput } from '../../history/records/outputs.ts';
import type { Kept } from './trails.ts';

export interface Skipped {
  collection: string;
  /** Absent where a change to the collection itself was skipped. */
  id?: Buffer | undefined;
  reason: string;
}

export const skippedDocument = (collection: string, document: Buffer, reason: string): Skipped => ({
  collection: shownName(collection),
  id: idDocument(document),
  reason,
});

export const writtenAgain = ({ path, lsn }: Kept): string =>
  `${path.length > 0 ? `Its field ${quote(path.join('.'))}` : 'It'} was written again at LSN ${lsn}.`;

const MAX_REPORT_BYTES = 256 * 2 ** 20;

/** Counts what an undo leaves, and keeps the reasons for its output `skipped`. */
export class Report implements AsyncDisposable {
  /** It has only the first reasons. */
  readonly result = { skipped: 0, unsure: 0, reasons: [] as Skipped[] };
  readonly #history: History;
  readonly #shown: number;
  readonly #spool: Spool;
  #isStored = false;

  constructor(history: History, shown: number) {
    this.#history = history;
    this.#shown = shown;
    this.#spool = new Spool(history);
  }

  async add(batch: Skipped[], kind: 'skipped' | 'unsure' = 'skipped'): Promise<void> {
    if (batch.length === 0) return;
    const { reasons } = this.result;
    reasons.push(...batch.slice(0, this.#shown - reasons.length));
    this.result[kind] += batch.filter(({ id }) => id ?? kind === 'unsure').length;
    this.#isStored = false;
    await this.#spool.add(batch.map((each) => encodeRecord({ ...each })));
  }

  async store(owner: Owner): Promise<void> {
    if (this.#isStored) return;
    await writeOutput(this.#history, { ...owner, name: 'skipped' }, this.#spool.records(), MAX_REPORT_BYTES);
    this.#isStored = true;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#spool[Symbol.asyncDispose]();
  }
}
