import { isTransient } from './errors.ts';

/**
 * Works through items one by one. Trouble with one must not cost the others their turn, so the first failure is thrown
 * at the end. An outage would fail them all, and is thrown at once.
 */
export async function eachDespiteFailures<Item>(items: Iterable<Item>, work: (item: Item) => Promise<unknown>) {
  const failures: unknown[] = [];
  for (const item of items) {
    try {
      await work(item);
    } catch (error) {
      if (isTransient(error)) throw error;
      failures.push(error);
    }
  }
  if (failures.length > 0) throw failures[0];
}
