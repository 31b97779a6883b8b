/** A first-come, first-served lock for each key. Not re-entrant. */
export class Locks<Key> {
  readonly #tails = new Map<Key, Promise<void>>();

  async acquire(key: Key): Promise<Disposable> {
    const previous = this.#tails.get(key);
    const lock = this.#enqueue(key);
    await previous;
    return lock;
  }

  /** Undefined if it would have to wait. */
  tryAcquire(key: Key): Disposable | undefined {
    return this.isHeld(key) ? undefined : this.#enqueue(key);
  }

  #enqueue(key: Key): Disposable {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#tails.set(key, promise);
    return {
      [Symbol.dispose]: () => {
        if (this.#tails.get(key) === promise) this.#tails.delete(key);
        resolve();
      },
    };
  }

  isHeld(key: Key): boolean {
    return this.#tails.has(key);
  }
}
