import type { Batches } from './batches.ts';
import type { Task } from './task.ts';

/** Passes a stream on as one step of an operation: it tells how many items have been dealt with, and can be cancelled. */
export async function* reporting<Item>(
  source: Batches<Item>,
  { signal, progress }: Task,
  step: string,
  total?: number,
): AsyncGenerator<Item[]> {
  let done = 0;
  const report = () => {
    progress({ step, done, ...(total && { total }) });
    signal.throwIfAborted();
  };
  report();
  for await (const batch of source) {
    yield batch;
    done += batch.length;
    report();
  }
}
