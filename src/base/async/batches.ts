/** A stream of items, in arrays so that a million of them do not cost a million promises. */
export type Batches<Item> = AsyncIterable<Item[]>;

/** A page of results ends at the item that takes it past this. */
export const PAGE_BYTES = 4 * 2 ** 20;

/** Reads batches an item at a time. `while (reader.item ?? (await reader.fill()))` awaits only between batches. */
export class BatchReader<Item> implements AsyncDisposable {
  readonly #source: AsyncIterator<Item[]>;
  #batch: Item[] = [];
  #index = 0;
  #done = false;

  constructor(source: Batches<Item>) {
    this.#source = source[Symbol.asyncIterator]();
  }

  /** The next item, if one is at hand. */
  get item(): Item | undefined {
    return this.#batch[this.#index];
  }

  /** The last item at hand. */
  get last(): Item | undefined {
    return this.#batch.at(-1);
  }

  advance(): void {
    this.#index++;
  }

  /** Takes all items at hand. */
  take(): Item[] {
    const rest = this.#index === 0 ? this.#batch : this.#batch.slice(this.#index);
    this.#batch = [];
    this.#index = 0;
    return rest;
  }

  /** The next item, fetching a batch if need be. Undefined at the end. */
  async fill(): Promise<Item | undefined> {
    while (!this.#done && this.#index >= this.#batch.length) {
      const next = await this.#source.next();
      this.#done = next.done === true;
      this.#batch = next.done ? [] : next.value;
      this.#index = 0;
    }
    return this.item;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#source.return?.();
  }
}

/** Walks two key-ordered streams together, and keeps what `pair` returns for each key. */
export async function* joinByKey<A extends { key: string }, B extends { key: string }, Result>(
  left: Batches<A>,
  right: Batches<B>,
  pair: (key: string, left: A | undefined, right: B | undefined) => Result | undefined,
): AsyncGenerator<Result[]> {
  await using lefts = new BatchReader(left);
  await using rights = new BatchReader(right);
  for (;;) {
    const [hasLeft, hasRight] = [(await lefts.fill()) !== undefined, (await rights.fill()) !== undefined];
    if (!hasLeft && !hasRight) return;
    const results: Result[] = [];
    for (;;) {
      let a = lefts.item;
      let b = rights.item;
      if ((hasLeft && !a) || (hasRight && !b)) break;
      if (a && b && a.key !== b.key) {
        if (a.key < b.key) b = undefined;
        else a = undefined;
      }
      if (a) lefts.advance();
      if (b) rights.advance();
      const result = pair(a?.key ?? b?.key ?? '', a, b);
      if (result !== undefined) results.push(result);
    }
    if (results.length > 0) yield results;
  }
}

/** Regroups a stream into batches of at most so many items, each closed once it has reached so many bytes. */
export async function* rebatch<Item>(
  source: Batches<Item>,
  limits: { items: number; bytes: number },
  bytesOf: (item: Item) => number,
): AsyncGenerator<Item[]> {
  let batch: Item[] = [];
  let bytes = 0;
  for await (const items of source) {
    for (const item of items) {
      batch.push(item);
      bytes += bytesOf(item);
      if (batch.length >= limits.items || bytes >= limits.bytes) {
        yield batch;
        batch = [];
        bytes = 0;
      }
    }
  }
  if (batch.length > 0) yield batch;
}

export async function* batchesOf<Item>(...batches: Item[][]): AsyncGenerator<Item[]> {
  yield* batches;
}

/** Maps each item to any number of others. */
export async function* mapBatches<Item, Result>(
  source: Batches<Item>,
  map: (item: Item) => Result | Result[],
): AsyncGenerator<Result[]> {
  for await (const items of source) yield items.flatMap(map);
}

export async function countItems(source: Batches<unknown>): Promise<number> {
  let count = 0;
  for await (const items of source) count += items.length;
  return count;
}

/** The first items of a stream, within a count and a size, and whether there are more. */
export async function firstItems<Item>(
  source: Batches<Item>,
  limit: number,
  bytesOf: (item: Item) => number = () => 0,
) {
  const items: Item[] = [];
  let bytes = 0;
  for await (const batch of source) {
    for (const item of batch) {
      if (items.length >= limit || bytes >= PAGE_BYTES) return { items, more: true };
      items.push(item);
      bytes += bytesOf(item);
    }
  }
  return { items, more: false };
}
