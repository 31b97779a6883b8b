// A leader's decisions about the replica: which pages go into which segment, when there is a mark, when a new base
// begins, and what may be deleted. It does no I/O and reads no clock.
//
// A base is not written apart from the other segments. From its first segment on, every page is owed once, and rides
// along with the changed ones. When none is owed any more, the segments before that one are not needed.
import { PageSet } from '../journal/page-set.ts';
import { leadsTo, type Mark, parseSegmentName, type Run, runName, segmentName } from './mark.ts';

export interface Limits {
  segmentPages: number;
  /** A round is read in one turn of the thread, and held in memory until it is stored. */
  roundPages: number;
  /** What a round carries of a new base, and what it carries while someone waits for it. */
  basePages: number;
  hurriedBasePages: number;
  /** Fetching a segment costs as much as this many of its bytes. */
  requestBytes: number;
  /** A new base begins once the replica costs twice the journal, and this. */
  slackBytes: number;
  /** Segments that reach no mark are given up once they hold so many times the journal, and the slack. */
  unmarkedJournals: number;
  runs: number;
}

export const LIMITS: Limits = {
  segmentPages: 512,
  roundPages: 8192,
  basePages: 2048,
  hurriedBasePages: 128,
  requestBytes: 128 * 1024,
  slackBytes: 32 * 2 ** 20,
  unmarkedJournals: 8,
  runs: 16,
};

export interface JournalShape {
  pageCount: number;
  pageBytes: number;
  format: number;
}

export interface Round {
  segments: { name: string; pages: number[] }[];
  /** To be confirmed once the segments are stored. There is none while changed pages are left for the next round. */
  mark: Mark | undefined;
}

/** One round is stored, and its mark confirmed, before the next is taken. */
export class ReplicaOrder {
  /** The last mark that is known to be in the lease. */
  confirmed: Mark | undefined;
  readonly #epoch: number;
  readonly #run: string;
  readonly #changed: PageSet;
  readonly #limits: Limits;
  #runs: Run[];
  #first: number | undefined;
  #last: number;
  #bytes: number;
  #base: { first: number; bytes: number; owed: PageSet } | undefined;
  #wantsBase: boolean;
  #unmarkedBytes = 0;
  /** No mark will name this run's segments from the confirmed one up to here. */
  givenUpTo = 0;

  constructor(epoch: number, random: string, from: Mark | undefined, changed: PageSet, limits = LIMITS) {
    this.confirmed = from;
    this.#epoch = epoch;
    this.#run = runName(epoch, random);
    this.#changed = changed;
    this.#limits = limits;
    this.#first = from?.first;
    this.#last = from?.last ?? 0;
    this.#bytes = from?.bytes ?? 0;
    this.#runs = [...(from?.runs ?? []), { name: this.#run, from: this.#last + 1 }];
    this.#wantsBase = !from || this.#runs.length > limits.runs;
  }

  get isWritingBase(): boolean {
    return this.#wantsBase || this.#base !== undefined;
  }

  /** Begins a base with the next round. A mark whose `first` has reached the result holds no page from before. */
  renew(): number {
    this.#wantsBase = true;
    return this.#last + 1;
  }

  #isWasteful({ pageCount, pageBytes }: JournalShape): boolean {
    const { requestBytes, slackBytes } = this.#limits;
    const cost = this.#bytes + (this.#last - (this.#first ?? 0)) * requestBytes;
    return cost > 2 * pageCount * pageBytes + slackBytes;
  }

  /** Behind a store that is slower than the journal there is never a mark, and segments would pile up without end. */
  #giveUpPile({ pageCount, pageBytes }: JournalShape): void {
    const { unmarkedJournals, slackBytes } = this.#limits;
    if (this.#unmarkedBytes <= unmarkedJournals * pageCount * pageBytes + slackBytes) return;
    [this.givenUpTo, this.#unmarkedBytes, this.#first, this.#wantsBase] = [this.#last, 0, undefined, true];
  }

  /** The caller reads the pages before the journal changes again. */
  take(journal: JournalShape, hurried: boolean): Round {
    const { segmentPages, roundPages, basePages, hurriedBasePages } = this.#limits;
    this.#giveUpPile(journal);
    if (this.#wantsBase || (!this.#base && this.#isWasteful(journal))) {
      this.#base = { first: this.#last + 1, bytes: 0, owed: new PageSet() };
      this.#base.owed.addUpTo(journal.pageCount);
      this.#wantsBase = false;
    }
    const base = this.#base;
    const pages = this.#changed.take(roundPages, journal.pageCount);
    if (base) {
      for (const page of pages) base.owed.delete(page);
      // Hurrying is no use before the first base is whole. A base keeps pace with the changes, or it might never end.
      const share = this.#first === undefined ? roundPages : hurried ? hurriedBasePages : basePages;
      pages.push(
        ...base.owed.take(Math.min(Math.max(share, pages.length), roundPages - pages.length), journal.pageCount),
      );
    }
    pages.sort((a, b) => a - b);
    const segments: Round['segments'] = [];
    for (let start = 0; start === 0 || start < pages.length; start += segmentPages) {
      const name = segmentName({ run: this.#run, seq: ++this.#last });
      segments.push({ name, pages: pages.slice(start, start + segmentPages) });
    }
    this.#bytes += pages.length * journal.pageBytes;
    if (base) base.bytes += pages.length * journal.pageBytes;
    if (base?.owed.size === 0) {
      [this.#first, this.#bytes, this.#base] = [base.first, base.bytes, undefined];
      // The run of the segment before the base stays, so that a standby which has that one can go on.
      this.#runs = this.#runs.filter((_, index) => (this.#runs[index + 1]?.from ?? Infinity) >= base.first);
    }
    const first = this.#changed.size === 0 ? this.#first : undefined;
    this.#unmarkedBytes = first === undefined ? this.#unmarkedBytes + pages.length * journal.pageBytes : 0;
    const rest = { last: this.#last, runs: this.#runs, bytes: this.#bytes, format: journal.format };
    return { segments, mark: first === undefined ? undefined : { first, ...rest } };
  }

  /**
   * Whether no later mark can name an object. That stays true however late the deletion is carried out, since every later
   * mark goes on from the confirmed one, with segments of this run or of a later epoch.
   */
  isGarbage(name: string): boolean {
    const [segment, mark] = [parseSegmentName(name), this.confirmed];
    if (segment?.run === this.#run && segment.seq > (mark?.last ?? 0)) return segment.seq <= this.givenUpTo;
    if (!segment || !mark || segment.epoch > this.#epoch) return false;
    return segment.seq < mark.first || (segment.run !== this.#run && !leadsTo(segment, mark));
  }
}
