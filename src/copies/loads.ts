import { setMaxListeners } from 'node:events';

interface Running {
  cancel: AbortController;
  loads: Set<Promise<unknown>>;
}

/** The loads that are under way on copies that serve clients. */
export class Loads {
  readonly #byCopy = new Map<number, Running>();

  /** `work` is told to stop when its copy is dropped. */
  async run<Result>(copy: number, work: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
    const running = this.#byCopy.get(copy) ?? { cancel: new AbortController(), loads: new Set() };
    this.#byCopy.set(copy, running);
    setMaxListeners(0, running.cancel.signal);
    const load = work(running.cancel.signal);
    running.loads.add(load);
    try {
      return await load;
    } finally {
      running.loads.delete(load);
      if (running.loads.size === 0) this.#byCopy.delete(copy);
    }
  }

  isRunning(copy: number): boolean {
    return this.#byCopy.has(copy);
  }

  /** Resolves when those that are under way now have ended. */
  async ended(copy: number): Promise<void> {
    await Promise.allSettled([...(this.#byCopy.get(copy)?.loads ?? [])]);
  }

  /** The server's stop waits for this, so that each collection is either whole or absent. */
  async idle(): Promise<void> {
    await Promise.all(this.#byCopy.keys().map((copy) => this.ended(copy)));
  }

  stop(copy: number): Promise<void> {
    this.#byCopy.get(copy)?.cancel.abort();
    return this.ended(copy);
  }
}
