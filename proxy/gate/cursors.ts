// Clients' open cursors. A `getMore` is forwarded only for one that is here, so forgetting a cursor ends it for certain.
import type { Limits } from '../limits.ts';
import type { Rewriter } from '../names/replies.ts';
import type { Binding } from '../routes.ts';
import type { Link } from '../upstream/link.ts';
import type { Gate } from './gate.ts';

export interface Cursor {
  id: bigint;
  /** As the upstream knows it. */
  namespace: string;
  /** These three are those of the request that opened it. */
  bindings: readonly Binding[];
  written: readonly string[];
  batch: Rewriter | undefined;
  /** Its `getMore` waits for new data, so no gate waits for that. */
  awaits: boolean;
  link: Link;
  usedAtMs: number;
}

export class Cursors {
  /** In the order of their last use. */
  readonly #byId = new Map<bigint, Cursor>();
  readonly #limits: Limits;

  constructor(limits: Limits) {
    this.#limits = limits;
  }

  get(id: bigint): Cursor | undefined {
    return this.#byId.get(id);
  }

  touch(cursor: Cursor): void {
    cursor.usedAtMs = performance.now();
    this.#byId.delete(cursor.id);
    this.#byId.set(cursor.id, cursor);
    if (this.#byId.size > this.#limits.cursors) this.#kill(this.#byId.values().next().value as Cursor);
  }

  forget(id: bigint): void {
    this.#byId.delete(id);
  }

  clear(): void {
    this.#byId.clear();
  }

  evict(gate: Gate): void {
    for (const cursor of this.#byId.values()) if (cursor.bindings.some((b) => b.gate === gate)) this.#kill(cursor);
  }

  /** Those that MongoDB has not timed out. */
  active(): Cursor[] {
    const oldestMs = performance.now() - this.#limits.cursorIdleMs;
    return [...this.#byId.values()].filter((cursor) => cursor.usedAtMs > oldestMs);
  }

  #kill({ id, namespace, link }: Cursor): void {
    this.forget(id);
    const dot = namespace.indexOf('.');
    const command = { killCursors: namespace.slice(dot + 1), cursors: [id], $db: namespace.slice(0, dot) };
    // Only frees it sooner: where its client has left, MongoDB times it out.
    link.ask(command, this.#limits.errandMs).catch(() => {});
  }
}
