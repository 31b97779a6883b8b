import { Refusal } from '../refusal.ts';
import type { Transaction } from './transactions.ts';

/** The traffic of one physical database. Times are those of `performance.now()`. */
export class Gate {
  readonly database: string;
  inFlight = 0;
  /** Requests that wait for a load. They do not hold up a shut gate, but the database is not idle. */
  loading = 0;
  readonly transactions = new Set<Transaction>();
  usedAtMs = performance.now();
  /** A transaction that began earlier has a snapshot from before or during the last change behind this gate. */
  openedAtMs = performance.now();
  evictedAtMs = 0;
  #opening: PromiseWithResolvers<void> | undefined;
  #barred: Promise<never> | undefined;
  #left: (() => void) | undefined;

  constructor(database: string) {
    this.database = database;
  }

  /** Set while the gate is shut. While it is only barred, this has rejected. */
  get opened(): Promise<void> | undefined {
    return this.#opening?.promise ?? this.#barred;
  }

  get busy(): boolean {
    return this.inFlight > 0 || this.transactions.size > 0;
  }

  async whileLoading(load: Promise<void>): Promise<void> {
    this.loading++;
    try {
      await load;
    } finally {
      this.loading--;
      this.usedAtMs = performance.now();
    }
  }

  shut(): void {
    this.#opening ??= Promise.withResolvers();
  }

  open(): void {
    if (!this.#opening) return;
    this.openedAtMs = this.usedAtMs = performance.now();
    this.#opening.resolve();
    this.#opening = undefined;
    this.#left?.();
  }

  bar(reason: string | null): void {
    if (this.#barred) this.openedAtMs = performance.now();
    this.#barred = reason === null ? undefined : Promise.reject(new Refusal('OperationFailed', reason));
    this.#barred?.catch(() => {});
  }

  /** Call after a command or a transaction has left. */
  check(): void {
    if (this.#left && !this.busy) this.#left();
  }

  /** Whether all commands and transactions left in time. */
  async drained(timeoutMs: number): Promise<boolean> {
    if (!this.busy) return true;
    const { promise, resolve } = Promise.withResolvers<boolean>();
    const timer = setTimeout(resolve, timeoutMs, false);
    this.#left = () => resolve(true);
    const drained = await promise;
    this.#left = undefined;
    clearTimeout(timer);
    return drained;
  }
}
