/** A first-come, first-served lock for each key. Not re-entrant. */
export class Locks<Key> {
  readonly #tails = new Map<Key, Promise<void>>();

  async acquire(key: Key): Promise<Disposable> {
    const previous = this.#tails.get(key);
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#tails.set(key, promise);
    await previous;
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
