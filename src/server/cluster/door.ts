// Counts the operations that a leader has let in, so that it can step down between them.
import { setTimeout as sleep } from 'node:timers/promises';

/** New operations are not held beside one that has run for longer than this. It grows, in case all of them are slow. */
const HOLD_MS = 500;
const GROWTH = 0.25;
const LOOK_MS = 2;

export class Door {
  #isOpen = true;
  #isLocked = false;
  readonly #inside = new Set<{ sinceMs: number }>();

  admit(): Disposable | undefined {
    if (!this.#isOpen || this.#isLocked) return undefined;
    const visit = { sinceMs: performance.now() };
    this.#inside.add(visit);
    return { [Symbol.dispose]: () => void this.#inside.delete(visit) };
  }

  /** Resolves with the door shut, and only the caller's own `visits` inside. If the signal fires first, it stays open. */
  async shut(visits: number, signal: AbortSignal): Promise<void> {
    for (const startMs = performance.now(); this.#inside.size > visits; await sleep(LOOK_MS)) {
      const longAgoMs = performance.now() - HOLD_MS - GROWTH * (performance.now() - startMs);
      const long = [...this.#inside].filter(({ sinceMs }) => sinceMs < longAgoMs);
      this.#isOpen = signal.aborted || long.length > visits;
      signal.throwIfAborted();
    }
    // A caller who has hung up has left, so the visit that remains would be another's.
    this.#isOpen = signal.aborted;
    signal.throwIfAborted();
  }

  /** Lets nobody in again. */
  lock(): void {
    this.#isLocked = true;
  }
}
