import { setImmediate } from 'node:timers/promises';

const SLICE_MS = 4;
let sliceStart = 0;

const isDue = (): boolean => performance.now() - sliceStart >= SLICE_MS;

/** Long jobs share a thread with capture. Awaiting this in their loops gives it a turn every few milliseconds. */
export async function breathe(): Promise<void> {
  if (!isDue()) return;
  await setImmediate();
  sliceStart = performance.now();
}

/** `map`, for a list that is too long to go through in one turn. */
export async function mapInTurns<Item, Result>(
  items: Iterable<Item>,
  map: (item: Item, index: number) => Result,
): Promise<Result[]> {
  const results: Result[] = [];
  for (const item of items) {
    results.push(map(item, results.length));
    if (isDue()) await breathe();
  }
  return results;
}
