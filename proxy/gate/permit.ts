// A router's lease, as its proxy checks it before each command.

/** Monotonic, and the same on all threads. It goes on while the process is stopped. */
export const sharedNowMs = (): number => Number(process.hrtime.bigint()) / 1e6;

export class Permit {
  #untilMs = -Infinity;
  /** The monotonic clock stands still while the machine is suspended, and this one does not. */
  #untilDate = -Infinity;
  #withdrawnAtMs: number | undefined = performance.now();
  #brokenMs = -Infinity;
  #renewal = Promise.withResolvers<void>();

  /** Set while it has run out. */
  get renewed(): Promise<void> | undefined {
    return performance.now() < this.#untilMs && Date.now() < this.#untilDate ? undefined : this.#renewal.promise;
  }

  /** Whether it runs now, and no leader has gone on without this router since then. */
  heldSince(sinceMs: number): boolean {
    return sinceMs >= this.#brokenMs && !this.renewed;
  }

  /** A leader has gone on without this router. */
  break(): void {
    this.#brokenMs = performance.now();
  }

  /** For how long it has had none, as after an eviction. One that has only run out, as in an election, does not count. */
  get withdrawnMs(): number {
    return this.#withdrawnAtMs === undefined ? 0 : performance.now() - this.#withdrawnAtMs;
  }

  /** `untilMs` is by `sharedNowMs`. That is read last, so that a freeze in between only shortens the permit. */
  set(untilMs: number): void {
    const [nowMs, date] = [performance.now(), Date.now()];
    const leftMs = untilMs - sharedNowMs();
    this.#untilMs = nowMs + leftMs;
    this.#untilDate = date + leftMs;
    this.#withdrawnAtMs = untilMs === -Infinity ? (this.#withdrawnAtMs ?? nowMs) : undefined;
    if (leftMs <= 0) return;
    this.#renewal.resolve();
    this.#renewal = Promise.withResolvers();
  }
}
