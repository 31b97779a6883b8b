import { setTimeout as sleep } from 'node:timers/promises';
import { isTransient } from './errors.ts';

const PAUSE_MS = 250;

/** Repeats work that can be repeated while it fails for lack of a primary. */
export async function retrying<Result>(
  signal: AbortSignal,
  work: () => Promise<Result>,
  tries = Infinity,
): Promise<Result> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await work();
    } catch (error) {
      if (!isTransient(error) || attempt >= tries) throw error;
      await sleep(PAUSE_MS, undefined, { signal });
    }
  }
}
