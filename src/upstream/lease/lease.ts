// The right to lead an installation, for one epoch.

import { TildeError } from '../../base/errors.ts';
import type { Upstream } from '../connection.ts';
import { isRejection } from '../errors.ts';
import { deposed, type Tenure } from '../tenure.ts';
import { type Held, readLease, writeRelease, writeRenewal, writeTake } from './record.ts';
import { Holding, mayTake, type Owner, type Renewal, type Timing } from './rules.ts';

const released = (): TildeError =>
  new TildeError('NOT_OWNER', 'This server has given up the lead of its installation.', 'Try again.');

/** It renews itself until it is lost or released. */
export class Lease implements Held {
  readonly installation: string;
  readonly epoch: number;
  readonly owner: Owner;
  /** The replica's mark as of the take, or undefined if there was none. */
  readonly mark: unknown;
  /** Resolves once another has the lease. A release does not resolve it. */
  readonly lost: Promise<TildeError>;
  readonly #lose: (error: TildeError) => void;
  readonly #upstream: Upstream;
  readonly #timing: Timing;
  readonly #holding: Holding;
  /** Resolves when a write has ended, with its failure if it had one. */
  #progress = Promise.withResolvers<unknown>();
  #ending: TildeError | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(upstream: Upstream, held: Held, mark: unknown, timing: Timing, sentMs: number) {
    ({ installation: this.installation, epoch: this.epoch, owner: this.owner } = held);
    ({ promise: this.lost, resolve: this.#lose } = Promise.withResolvers<TildeError>());
    this.mark = mark;
    this.#upstream = upstream;
    this.#timing = timing;
    this.#holding = new Holding(timing, mark, sentMs);
    this.#advance();
  }

  #advance(): void {
    const holding = this.#holding;
    const renewal = holding.next(performance.now());
    if (renewal) void this.#renew(renewal);
    clearTimeout(this.#timer);
    if (!holding.ended)
      this.#timer = setTimeout(() => this.#advance(), Math.max(1, holding.dueMs - performance.now())).unref();
  }

  async #renew(renewal: Renewal): Promise<void> {
    let failure: unknown;
    try {
      this.#holding.answered(renewal, await writeRenewal(this.#upstream, this, renewal, this.#timing.lastsMs));
    } catch (error) {
      failure = error;
      this.#holding.failed(renewal, performance.now());
    }
    if (this.#holding.ended && !this.#ending) this.#lose((this.#ending = deposed()));
    this.#wake(failure);
  }

  #wake(failure?: unknown): void {
    this.#progress.resolve(failure);
    this.#progress = Promise.withResolvers();
    this.#advance();
  }

  async #until(isDone: () => boolean, givesUp = (_failure: unknown) => false): Promise<void> {
    while (!this.#ending && !isDone()) {
      const failure = await this.#progress.promise;
      if (givesUp(failure)) throw failure;
    }
    if (this.#ending) throw this.#ending;
  }

  get leftMs(): number {
    return this.#holding.leftMs(performance.now());
  }

  /** Whether it can be relied on at this moment. */
  get isHeld(): boolean {
    return this.#holding.isHeld(performance.now());
  }

  /** Costs nothing while it is held. It waits out an outage, and rejects once it has ended or if MongoDB refuses it. */
  held(): Promise<void> {
    return this.#until(() => this.isHeld, isRejection);
  }

  /** Resolves once a majority has this mark, or a later one, under this epoch. It rejects only once the lease has ended. */
  confirm(mark?: unknown): Promise<void> {
    const serial = this.#holding.want(mark);
    this.#advance();
    return this.#until(() => this.#holding.confirmed >= serial && this.isHeld);
  }

  /** Stops renewing, and fails all who wait. The lease then runs out by itself. */
  abandon(): void {
    this.#holding.ended = true;
    this.#ending ??= released();
    this.#wake();
  }

  /** Frees it at once, for the process with that `boot` first. It tries once: if that fails, the lease runs out. */
  async release(successor?: string): Promise<void> {
    if (this.#holding.ended) return;
    const last = this.#holding.release(performance.now());
    this.abandon();
    await writeRelease(this.#upstream, this, last, successor);
  }
}

/**
 * Undefined if another has it, or has precedence. A call that failed can be repeated: if its write was made after all,
 * the lease is held from the same home, and is taken again under the next epoch. The epoch is above `after` too, so
 * that a journal never meets one twice, even on a deployment that has no record of it.
 */
export async function takeLease(
  upstream: Upstream,
  installation: string,
  owner: Owner,
  timing: Timing,
  after = 0,
): Promise<Lease | undefined> {
  for (;;) {
    const seen = await readLease(upstream, installation);
    if (!mayTake(seen, owner)) return undefined;
    const taken = { epoch: Math.max(seen?.epoch ?? 0, after) + 1, owner };
    const sentMs = performance.now();
    if (await writeTake(upstream, installation, seen, taken, timing.lastsMs))
      return new Lease(upstream, { installation, ...taken }, seen?.mark ?? undefined, timing, sentMs);
  }
}

/** For a single server, which has no replica to wait for. */
export const soleTenure = (lease: Lease): Tenure => ({ epoch: lease.epoch, settled: () => lease.held() });
