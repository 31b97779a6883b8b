import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

/** Work that nobody waits for. It is told to stop, and waited for, when the server closes. */
export class Jobs {
  readonly #stopping = new AbortController();
  readonly #running = new Map<string, { again: boolean; done: Promise<void> }>();
  readonly #failed: (name: string, error: unknown) => void;
  readonly signal = this.#stopping.signal;

  constructor(failed: (name: string, error: unknown) => void) {
    this.#failed = failed;
    setMaxListeners(0, this.signal);
  }

  async #attempt(name: string, work: () => unknown): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (!this.signal.aborted) this.#failed(name, error);
    }
  }

  /** If a job of this name is running, it runs once more afterwards. */
  start(name: string, work: () => unknown): void {
    const running = this.#running.get(name);
    if (running) running.again = true;
    if (running || this.signal.aborted) return;
    const job = { again: true, done: Promise.resolve() };
    this.#running.set(name, job);
    job.done = sleep(0).then(async () => {
      while (job.again && !this.signal.aborted) {
        job.again = false;
        await this.#attempt(name, work);
      }
      this.#running.delete(name);
    });
  }

  /** The pause is counted from the end of each run. */
  repeat(name: string, pauseMs: number, work: () => unknown): void {
    this.start(name, async () => {
      for (;;) {
        await sleep(pauseMs, undefined, { signal: this.signal });
        await this.#attempt(name, work);
      }
    });
  }

  async close(): Promise<void> {
    this.#stopping.abort();
    await Promise.all(this.#running.values().map(({ done }) => done));
  }
}
