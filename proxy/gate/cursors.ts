// Clients' open cursors. A `getMore` is forwarded only for one that is here, so forgetting a cursor ends it for certain.
import { isDeepStrictEqual } from 'node:util';
import type { KeptCursor } from '../contract.ts';
import type { Limits } from '../limits.ts';
import type { Rewriter } from '../names/replies.ts';
import { type Binding, databaseOf } from '../routes.ts';
import type { Link } from '../upstream/link.ts';
import type { Gate } from './gate.ts';
import type { Touch } from './touches.ts';

export interface Cursor {
  id: bigint;
  /** As the upstream knows it. */
  namespace: string;
  /** These four are those of the request that opened it. */
  bindings: readonly Binding[];
  touches: readonly Touch[];
  written: readonly string[];
  batch: Rewriter | undefined;
  /** Its `getMore` waits for new data, so no gate waits for that. */
  awaits: boolean;
  /** None while it has not been used since a restart. */
  link: Link | undefined;
  usedAtMs: number;
}

export class Cursors {
  /** In the order of their last use. */
  readonly #byId = new Map<bigint, Cursor>();
  /** From before the restart, and not used since. */
  readonly #inherited: Map<bigint, KeptCursor>;
  readonly #limits: Limits;

  constructor(limits: Limits, inherited: KeptCursor[] = []) {
    this.#limits = limits;
    this.#inherited = new Map(inherited.map((cursor) => [BigInt(cursor.id), cursor]));
  }

  isInherited(id: bigint | undefined): boolean {
    return id !== undefined && this.#inherited.has(id);
  }

  /** A cursor from before the restart, if the name still leads to the copy that it was opened on. */
  inherit(id: bigint, home: Binding): Cursor | undefined {
    const kept = this.#inherited.get(id);
    if (!kept || databaseOf(kept.namespace) !== home.physicalBytes.toString()) return undefined;
    if (!isDeepStrictEqual(kept.since, home.route?.since ?? null)) return undefined;
    const { namespace, awaits } = kept;
    // What its pipeline reads was not kept.
    const touches = home.gate ? [{ gate: home.gate, collection: undefined }] : [];
    return {
      id,
      namespace,
      awaits,
      touches,
      bindings: home.alone,
      written: [],
      batch: undefined,
      link: undefined,
      usedAtMs: 0,
    };
  }

  /** Those that the next proxy can go on with: all that only read, and whose batches need no rewriting. */
  keep(): KeptCursor[] {
    const [now, nowMs] = [Date.now(), performance.now()];
    const own = this.active()
      .filter(({ bindings, written, batch }) => bindings.length === 1 && written.length === 0 && !batch)
      .map(({ id, namespace, bindings, awaits, usedAtMs }) => ({
        ...{ id: String(id), namespace, awaits, since: bindings[0]?.route?.since ?? null },
        expiresAt: now + this.#limits.cursorIdleMs - (nowMs - usedAtMs),
      }));
    return [...this.#inherited.values().filter(({ expiresAt }) => expiresAt > now), ...own].slice(
      -this.#limits.cursors,
    );
  }

  get(id: bigint): Cursor | undefined {
    return this.#byId.get(id);
  }

  touch(cursor: Cursor): void {
    cursor.usedAtMs = performance.now();
    this.forget(cursor.id);
    this.#byId.set(cursor.id, cursor);
    if (this.#byId.size > this.#limits.cursors) this.#kill(this.#byId.values().next().value as Cursor);
  }

  forget(id: bigint): void {
    this.#byId.delete(id);
    if (this.#inherited.size > 0) this.#inherited.delete(id);
  }

  clear(): void {
    this.#byId.clear();
  }

  evict(gate: Gate): void {
    for (const [id, { namespace }] of this.#inherited) if (databaseOf(namespace) === gate.database) this.forget(id);
    for (const cursor of this.#byId.values()) if (cursor.bindings.some((b) => b.gate === gate)) this.#kill(cursor);
  }

  /** Ends those that were last used over this link. */
  killOn(link: Link): void {
    for (const cursor of this.#byId.values()) if (cursor.link === link) this.#kill(cursor);
  }

  /** Those at which any cursor is open, however long it has been idle. */
  get gates(): Set<Gate> {
    return new Set(this.#byId.values().flatMap(({ bindings }) => bindings.flatMap(({ gate }) => gate ?? [])));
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
    link?.ask(command, this.#limits.errandMs).catch(() => {});
  }
}
