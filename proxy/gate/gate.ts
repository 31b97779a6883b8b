import { within } from '../../src/base/async/within.ts';
import type { GateState } from '../contract.ts';
import { Refusal } from '../refusal.ts';
import type { Request } from '../request.ts';
import { meets, type Scope, type Touch } from './touches.ts';
import type { Transaction } from './transactions.ts';

/** Past this many, the oldest counts as a change to every collection. */
const MAX_CHANGES = 100;

interface Closure {
  scope: Scope;
  opening: PromiseWithResolvers<void>;
}

interface Shutting extends Closure {
  /** A leader's name for it. */
  id?: string;
  atMs: number;
  /** Set once nothing that it waits for is left. From then on its collections may be changing. */
  drained: boolean;
}

/** The traffic of one physical database. Times are those of `performance.now()`. */
export class Gate {
  readonly database: string;
  /** Those in flight, but for the ones that await new data. A `Set` would cost each request a microsecond. */
  readonly requests: Request[] = [];
  /** Requests that wait for a load. They do not hold up a shut gate, but the database is not idle. */
  loading = 0;
  readonly transactions = new Set<Transaction>();
  usedAtMs = performance.now();
  /** A transaction that began earlier has a snapshot from before or during the last change to the whole database. */
  openedAtMs = performance.now();
  evictedAtMs = 0;
  /** When a route to it was last set, which follows each handover, load and change of its roles. */
  routedAtMs = 0;
  /** The same for changes to some collections, the latest last. */
  readonly #changes: { scope: Scope; openedAtMs: number }[] = [];
  #shutting: Shutting | undefined;
  #reserved: Closure | undefined;
  #barred: Promise<never> | undefined;
  #left: (() => void) | undefined;

  constructor(database: string) {
    this.database = database;
  }

  /** Set while the gate is shut for the whole database. While it is only barred, this has rejected. */
  get opened(): Promise<void> | undefined {
    return this.#shutting && !this.#shutting.scope ? this.#shutting.opening.promise : this.#barred;
  }

  get busy(): boolean {
    return this.requests.length > 0 || this.transactions.size > 0;
  }

  /** Whether a new gate would do as well. */
  get blank(): boolean {
    return !this.#shutting && !this.#reserved && !this.#barred && !this.busy;
  }

  /** Set while the gate is shut for any of these. */
  openedFor(touches: readonly Touch[]): Promise<void> | undefined {
    return this.#shutting && meets(touches, this, this.#shutting.scope) ? this.#shutting.opening.promise : undefined;
  }

  /** Set while Tilde has reserved the indexes of any of these. */
  releasedFor(touches: readonly Touch[]): Promise<void> | undefined {
    return this.#reserved && meets(touches, this, this.#reserved.scope) ? this.#reserved.opening.promise : undefined;
  }

  /** Whether it was shut for some collections, any of these among them, after this time. */
  changedSince(sinceMs: number, touches: readonly Touch[]): boolean {
    if ((this.#changes.at(-1)?.openedAtMs ?? 0) <= sinceMs) return false;
    return this.#changes.some(({ scope, openedAtMs }) => openedAtMs > sinceMs && meets(touches, this, scope));
  }

  /** When Tilde may last have finished changing any of these. */
  changedAtMs(touches: readonly Touch[]): number {
    const change = this.#changes.findLast(({ scope }) => meets(touches, this, scope));
    return Math.max(this.openedAtMs, this.routedAtMs, change?.openedAtMs ?? 0);
  }

  /** Whether a transaction goes on though the gate is shut: it was open before, and nothing has begun to change. */
  admits({ state, startedAtMs }: Transaction): boolean {
    const shutting = this.#shutting;
    return !!shutting && !shutting.drained && state === 'open' && startedAtMs < shutting.atMs;
  }

  #awaits = ({ touches }: { touches: readonly Touch[] }): boolean => meets(touches, this, this.#shutting?.scope);

  /** What the shut gate waits for. */
  get awaited(): { requests: Request[]; transactions: Transaction[] } {
    return {
      requests: this.requests.filter(this.#awaits),
      transactions: [...this.transactions].filter(this.#awaits),
    };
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

  /** A gate that is shut already stays as it is. */
  shut(scope?: Scope): void {
    this.#shutting ??= { scope, opening: Promise.withResolvers(), atMs: performance.now(), drained: false };
  }

  open(): void {
    if (!this.#shutting) return;
    const { scope, opening, drained } = this.#shutting;
    this.usedAtMs = performance.now();
    if (!scope) this.openedAtMs = this.usedAtMs;
    else if (drained) this.#changes.push({ scope, openedAtMs: this.usedAtMs });
    if (this.#changes.length > MAX_CHANGES) {
      const [, second] = this.#changes.splice(0, 2);
      this.#changes.unshift({ scope: undefined, openedAtMs: second?.openedAtMs ?? this.usedAtMs });
    }
    opening.resolve();
    this.#shutting = undefined;
    this.#left?.();
  }

  /** It takes the place of the last reservation. */
  reserve(collections: string[]): void {
    this.#reserved?.opening.resolve();
    const scope = new Set(collections);
    this.#reserved = scope.size > 0 ? { scope, opening: Promise.withResolvers() } : undefined;
  }

  bar(reason: string | null): void {
    if (this.#barred) this.openedAtMs = performance.now();
    this.#barred = reason === null ? undefined : Promise.reject(new Refusal('OperationFailed', reason));
    this.#barred?.catch(() => {});
  }

  /** A gate that has been opened and shut again meanwhile is so here too. Those that it held find it shut once more. */
  follow({ shut, bar, reserved }: GateState): void {
    if (this.#shutting?.id !== shut?.id) this.open();
    if (shut) {
      this.shut(shut.collections && new Set(shut.collections));
      (this.#shutting as Shutting).id = shut.id;
      // No leader asks a router that has only just joined to drain.
      this.#isDrained();
    }
    this.bar(bar ?? null);
    this.reserve(reserved ?? []);
  }

  /** Its database may have changed up to now, and may be changing if the gate is shut. */
  forget(): void {
    this.openedAtMs = performance.now();
    if (this.#shutting) this.#shutting.drained = true;
  }

  #isDrained(): boolean {
    if (this.requests.some(this.#awaits) || this.transactions.values().some(this.#awaits)) return false;
    if (this.#shutting) this.#shutting.drained = true;
    return true;
  }

  leave(request: Request): void {
    const at = this.requests.indexOf(request);
    if (at < 0) return;
    const last = this.requests.pop() as Request;
    if (last !== request) this.requests[at] = last;
    this.check(request);
  }

  /** Call after a command or a transaction has left. */
  check(left: { touches: readonly Touch[] }): void {
    if (this.#left && this.#awaits(left) && this.#isDrained()) this.#left();
  }

  /** Whether all the commands and transactions that it waits for left in time. */
  async drained(timeoutMs: number): Promise<boolean> {
    if (this.#isDrained()) return true;
    const { promise, resolve } = Promise.withResolvers<boolean>();
    const left = (this.#left = () => resolve(true));
    const drained = await within(timeoutMs, promise);
    // A leader may have asked again meanwhile.
    if (this.#left === left) this.#left = undefined;
    return drained ?? false;
  }
}
