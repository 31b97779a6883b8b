// The leader's side of the replica: it stores the rounds that `ReplicaOrder` makes, and has their marks confirmed.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import type { Logger } from 'pino';
import { hasCode, TildeError, toTildeError } from '../../base/errors.ts';
import type { Journal, Replica } from '../journal/journal.ts';
import type { PageTracker } from '../journal/page-tracker.ts';
import { storePrefixOf } from '../store/installed.ts';
import type { NamedObjects } from '../store/named-objects.ts';
import { STRAY_CHUNKS } from '../store-turns.ts';
import { HAS_REPLICA } from './former.ts';
import { openReplica } from './location.ts';
import { endOf, leadsTo, type Mark } from './mark.ts';
import { type Limits, ReplicaOrder } from './order.ts';
import { copyPages, packSegment } from './segment.ts';
import { damageIn, sweepReplica } from './upkeep.ts';
import { Waiters } from './waiters.ts';

const TIMES = {
  /** Commits that nobody waits for gather for so long. */
  lagMs: 500,
  /** A wait fails once the store has taken nothing for so long, or has not caught up in six times that. */
  stallMs: 10_000,
  retryMs: 250,
  /** So often it looks for missing segments, and for what an earlier leader has put late. */
  sweepMs: 300_000,
};
const SLOW_STALLS = 6;
const PARALLEL_PUTS = 4;
/** So many changed pages do not wait for more, which keeps the next caller's wait short. */
const EAGER_PAGES = 1024;

export interface ShippingOptions {
  /** Opened with `replicated`. If there is a mark, a follower had brought its file to that mark. */
  journal: Journal;
  /** The value of `--store`. */
  url: string;
  epoch: number;
  from: Mark | undefined;
  /** Records a mark in the lease. It may wait, and rejects with NOT_OWNER once another leads. Any other failure is retried. */
  confirm(mark: Mark): Promise<void>;
  log: Pick<Logger, 'info' | 'warn' | 'error'>;
  /** For tests. */
  objects?: NamedObjects;
  limits?: Limits;
  times?: Partial<typeof TIMES>;
}

export interface ShippingStatus {
  mark: Mark | undefined;
  /** The age of the oldest commit that is not confirmed, or 0. */
  lagMs: number;
  unshippedBytes: number;
  /** Why the last try to ship failed, until one succeeds. */
  problem: string | null;
}

export class Shipper implements Replica {
  readonly #failed = Promise.withResolvers<Error>();
  /** Resolves if the journal's own files cannot be read, after which this node must stop leading. */
  readonly failed = this.#failed.promise;
  readonly #options: ShippingOptions;
  readonly #times: typeof TIMES;
  readonly #objects: NamedObjects;
  readonly #tracker: PageTracker;
  readonly #order: ReplicaOrder;
  /** By the tracker's version, and by the first segment of a base. */
  readonly #commits = new Waiters();
  readonly #bases = new Waiters();
  readonly #stop = new AbortController();
  readonly #sweeper: NodeJS.Timeout;
  #confirmedVersion: number;
  #isRunning = false;
  #timer: NodeJS.Timeout | undefined;
  #sweeping: Promise<unknown> = Promise.resolve();
  /** When the oldest commit was made that is not confirmed, and the oldest that no mark covers yet. */
  #unconfirmedSince: number | undefined;
  #untakenSince: number | undefined;
  #bytesInRound = 0;
  #problem: string | null = null;

  constructor(options: ShippingOptions, objects: NamedObjects, tracker: PageTracker) {
    const { epoch, from, limits, times } = options;
    this.#options = options;
    this.#times = { ...TIMES, ...times };
    this.#objects = objects;
    this.#tracker = tracker;
    this.#order = new ReplicaOrder(epoch, randomBytes(4).toString('hex'), from, tracker.changed, limits);
    this.#confirmedVersion = from ? 0 : -1;
    this.#sweeper = setInterval(() => this.#sweepSoon(), this.#times.sweepMs).unref();
    tracker.onChange = () => this.#shipLater();
    this.#shipLater();
    if (from) this.#sweepSoon();
  }

  /** Resolves once every commit so far is in the store, under a confirmed mark. */
  async shipped(): Promise<void> {
    // The caller's own transaction ends in this turn.
    if (this.#options.journal.db.inTransaction) await Promise.resolve();
    this.#stop.signal.throwIfAborted();
    this.#tracker.scan();
    if (this.#tracker.version === this.#confirmedVersion) return;
    void this.#run();
    await this.#commits.until(this.#tracker.version);
  }

  async renew(): Promise<void> {
    this.#stop.signal.throwIfAborted();
    const first = this.#order.renew();
    void this.#run();
    await this.#bases.until(first);
    await this.#sweep();
  }

  async check(signal: AbortSignal): Promise<string[]> {
    await this.shipped();
    const damage = await damageIn(this.#objects, this.#order, signal);
    if (damage.length > 0) await this.renew();
    return damage.map((each) => `${each} The replica has now been written anew from the leader's journal.`);
  }

  status(): ShippingStatus {
    return {
      mark: this.#order.confirmed,
      lagMs: this.#unconfirmedSince === undefined ? 0 : Math.round(performance.now() - this.#unconfirmedSince),
      unshippedBytes: this.#bytesInRound + this.#tracker.changed.size * this.#tracker.pageBytes,
      problem: this.#problem,
    };
  }

  /** Stops at once. To hand over, await `shipped` after the last commit first. */
  async close(): Promise<void> {
    this.#end(new TildeError('NOT_OWNER', 'This node has stopped leading.', 'Run the operation again.'));
    await this.#objects.close();
  }

  #end(reason: unknown): void {
    this.#stop.abort(reason);
    this.#tracker.onChange = undefined;
    clearTimeout(this.#timer);
    clearInterval(this.#sweeper);
    for (const waiters of [this.#commits, this.#bases]) waiters.fail(reason);
  }

  #shipLater(): void {
    this.#untakenSince ??= performance.now();
    this.#unconfirmedSince ??= this.#untakenSince;
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      void this.#run();
    }, this.#times.lagMs).unref();
    if (this.#tracker.changed.size >= EAGER_PAGES) void this.#run();
  }

  #isDue(): boolean {
    const isOld = this.#timer === undefined && this.#tracker.version !== this.#confirmedVersion;
    return isOld || this.#tracker.changed.size >= EAGER_PAGES || this.#commits.size > 0 || this.#order.isWritingBase;
  }

  async #run(): Promise<void> {
    if (this.#isRunning) return;
    this.#isRunning = true;
    try {
      // Callers of the same turn share the round.
      await setImmediate();
      for (let isLeft = false; isLeft || this.#isDue(); ) isLeft = !(await this.#shipRound());
    } catch (error) {
      if (this.#stop.signal.aborted) return;
      this.#end(error);
      if (!hasCode(error, 'NOT_OWNER')) this.#failed.resolve(toTildeError(error));
    } finally {
      this.#isRunning = false;
    }
  }

  /** Reads the next round at one commit. */
  #takeRound() {
    const [tracker, { db }] = [this.#tracker, this.#options.journal];
    this.#stop.signal.throwIfAborted();
    tracker.scan();
    const { pageCount, pageBytes, version } = tracker;
    const format = db.pragma('user_version', { simple: true }) as number;
    const { givenUpTo } = this.#order;
    const { segments, mark } = this.#order.take({ pageCount, pageBytes, format }, this.#commits.size > 0);
    if (this.#order.givenUpTo > givenUpTo) this.#sweepSoon();
    const copies = segments.map(({ name, pages }) => ({ name, plain: copyPages(tracker, pageCount, pages) }));
    this.#bytesInRound = segments.reduce((sum, { pages }) => sum + pages.length * pageBytes, 0);
    if (mark) {
      clearTimeout(this.#timer);
      [this.#timer, this.#untakenSince] = [undefined, undefined];
    }
    return { copies, mark, version };
  }

  /** Whether it reached a mark. */
  async #shipRound(): Promise<boolean> {
    const { copies, mark, version } = this.#takeRound();
    // A store that is slower than the journal makes progress in each round, and still never reaches a mark.
    if (!mark && this.#order.confirmed)
      this.#commits.fail(this.#stalled(), performance.now() - SLOW_STALLS * this.#times.stallMs);
    await this.#store(copies);
    if (!mark) return false;
    await this.#persist(() => this.#options.confirm(mark));
    // The journal may have been closed meanwhile.
    this.#stop.signal.throwIfAborted();
    const before = this.#order.confirmed;
    this.#order.confirmed = mark;
    [this.#confirmedVersion, this.#unconfirmedSince, this.#bytesInRound] = [version, this.#untakenSince, 0];
    this.#tracker.confirmed(endOf(mark), version);
    this.#options.journal.relyOnReplica();
    this.#commits.reached(version);
    this.#bases.reached(mark.first);
    if (mark.first !== before?.first) this.#sweepSoon();
    return true;
  }

  async #store(copies: { name: string; plain: Buffer }[]): Promise<void> {
    const { stallMs } = this.#times;
    let progressAt = performance.now();
    const failLateWaits = () => {
      const now = performance.now();
      if (now - progressAt > stallMs) {
        this.#problem ??= `The store ${this.#objects.label} does not answer.`;
        for (const waiters of [this.#commits, this.#bases]) waiters.fail(this.#stalled(), now - stallMs);
      }
    };
    using _watch = setInterval(failLateWaits, stallMs / 20).unref();
    const put = async ({ name, plain }: (typeof copies)[number]) => {
      const stored = await packSegment(name, plain);
      // A try that was given up may still land, so a name is only ever tried again with the same bytes.
      await this.#persist(() => this.#objects.put(name, stored));
      progressAt = performance.now();
    };
    await pMap(copies, put, { concurrency: PARALLEL_PUTS });
  }

  #stalled(): TildeError {
    return new TildeError(
      'STORE_UNAVAILABLE',
      `The journal's latest changes have not reached its replica in time. ${this.#problem ?? 'The store is too slow.'}`,
      'Check the store, and try again. Tilde keeps trying, so what an operation has changed may still take effect.',
    );
  }

  async #persist(step: () => Promise<void>): Promise<void> {
    const { signal } = this.#stop;
    for (; ; await sleep(this.#times.retryMs, undefined, { signal })) {
      signal.throwIfAborted();
      try {
        await step();
        if (this.#problem !== null) this.#options.log.info("The journal's replica is being written again.");
        this.#problem = null;
        return;
      } catch (err) {
        if (hasCode(err, 'NOT_OWNER') || signal.aborted) throw err;
        if (this.#problem === null) this.#options.log.warn({ err }, "The journal's replica cannot be written.");
        this.#problem = toTildeError(err).message;
      }
    }
  }

  #sweep(): Promise<void> {
    const sweep = async () => {
      const missing = await sweepReplica(this.#objects, this.#order, this.#stop.signal);
      if (missing.length === 0 || this.#order.isWritingBase) return;
      this.#options.log.error(`Segment ${missing[0]} of the journal's replica is missing. Writing the replica anew.`);
      this.#order.renew();
      void this.#run();
    };
    const done = this.#sweeping.then(sweep);
    this.#sweeping = done.catch(() => {});
    return done;
  }

  #sweepSoon(): void {
    this.#sweep().catch((err: unknown) => {
      if (!this.#stop.signal.aborted) this.#options.log.warn({ err }, 'Old segments of the replica stay for now.');
    });
  }
}

/** From here on GC, erasure and `verify` reach the replica through `journal.replica`. */
export async function startShipping(options: ShippingOptions): Promise<Shipper> {
  const { journal, url, from } = options;
  const { tracker } = journal;
  assert(tracker && !journal.replica, 'A journal is opened with `replicated`, for one tenure.');
  const at = tracker.openedAt;
  assert(!from || (at?.seq === from.last && leadsTo(at, from)), 'The journal was not brought to the mark first.');
  const objects = options.objects ?? (await openReplica({ url, prefix: storePrefixOf(journal) }));
  if (!from) {
    tracker.enlist();
    journal.setMeta(HAS_REPLICA, true);
  }
  // The last leader may have put chunks whose rows were never shipped.
  if (from) journal.setMeta(STRAY_CHUNKS, true);
  return (journal.replica = new Shipper(options, objects, tracker));
}
