import { setTimeout as sleep } from 'node:timers/promises';

/** MongoDB takes up to 90 s to end an abandoned transaction. What takes longer is stuck. */
const PATIENCE_MS = 120_000;

/** Repeats `attempt` until it gives something truthy. Errors that `passes` accepts count as "not yet". */
export async function until(what, attempt, passes = (_error) => true, patienceMs = PATIENCE_MS) {
  const late = AbortSignal.timeout(patienceMs);
  const { promise: expired, resolve } = Promise.withResolvers<void>();
  late.onabort = () => resolve();
  let last = 'no answer';
  try {
    while (!late.aborted) {
      try {
        const result = await Promise.race([attempt(), expired]);
        if (result) return result;
      } catch (error) {
        if (!passes(error)) throw error;
        last = String(error);
      }
      await sleep(40);
    }
  } finally {
    late.onabort = null;
  }
  throw new Error(`Waited ${patienceMs / 1000} s for ${what}: ${last}`);
}
