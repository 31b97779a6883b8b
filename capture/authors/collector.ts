// Collects the proxy's receipts in batches, while there are entries that nobody has claimed.
import type { Logger } from 'pino';
import { type Receipts, receiptsIn } from '../../src/base/authors/book.ts';
import type { History } from '../../src/history/history.ts';
import type { Ledgers } from './ledgers.ts';
import { Matcher } from './matcher.ts';

/** A crash loses the authors of about this much. */
const ROUND_MS = 100;

export interface CollectorOptions {
  history: History;
  ledgers: Ledgers;
  isSharded: boolean;
  /** Takes the time of the last event that capture has stored. */
  receipts: (captured: bigint) => Promise<Receipts>;
  /** The latest election that capture's own connection knows of. A router may have missed it. */
  term: () => number;
  /** Has capture pass a marker. */
  advance: () => Promise<unknown>;
  log: Logger;
}

export class Collector {
  readonly #options: CollectorOptions;
  readonly #matcher: Matcher;
  #timer: NodeJS.Timeout | undefined;
  #last: Promise<void> = Promise.resolve();
  /** The round that has not begun, which all who ask meanwhile share. */
  #next: { hurried: boolean } | undefined;
  #term = 0;
  #reached = 0n;
  #closed = false;

  constructor(options: CollectorOptions) {
    const { history, ledgers, isSharded } = options;
    this.#options = options;
    this.#matcher = new Matcher(history, ledgers, isSharded);
    ledgers.onAdvance = () => this.#schedule();
    history.unclaimedFrom = (branch) => ledgers.unclaimedFrom(branch);
  }

  get authored(): number {
    return this.#matcher.authored;
  }

  #schedule(): void {
    if (this.#closed) return;
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      void this.#ask(false);
    }, ROUND_MS);
  }

  /** After a barrier, it records the authors of all writes that have been answered. It never rejects. */
  flush(): Promise<void> {
    return this.#options.ledgers.isEmpty ? this.#last : this.#ask(true);
  }

  #ask(hurried: boolean): Promise<void> {
    if (this.#closed) return this.#last;
    if (!this.#next) {
      this.#last = this.#last
        .then(() => this.#round())
        .catch((err: unknown) => this.#options.log.error({ err }, 'The authors of some writes could not be recorded'));
      this.#next = { hurried };
    }
    this.#next.hurried ||= hurried;
    return this.#last;
  }

  async #round(): Promise<void> {
    const { ledgers, advance } = this.#options;
    const [hurried, { reached }] = [this.#next?.hurried ?? false, ledgers];
    this.#next = undefined;
    const receipts = await this.#options.receipts(reached);
    const { oldest, routers } = receipts;
    const term = Math.max(receipts.term, this.#options.term());
    if (term !== this.#term) this.#matcher.dropWaiting();
    this.#term = term;
    if (routers) ledgers.admitOlder();
    const current = receipts.term === term ? receiptsIn(receipts) : [];
    await this.#matcher.match(current, oldest, routers?.oldest ?? oldest, hurried);
    if (this.#matcher.isWaiting && reached === this.#reached) advance().catch(() => {});
    else if (!ledgers.isEmpty || this.#matcher.isWaiting) this.#schedule();
    this.#reached = reached;
  }

  async close(): Promise<void> {
    const last = this.flush();
    this.#closed = true;
    clearTimeout(this.#timer);
    await last;
    this.#options.history.unclaimedFrom = undefined;
  }
}
