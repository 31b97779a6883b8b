import { setImmediate } from 'node:timers/promises';

const SLICE_MS = 4;
let sliceStart = 0;

/** Long jobs share a thread with capture. Awaiting this in their loops gives it a turn every few milliseconds. */
export async function breathe(): Promise<void> {
  if (performance.now() - sliceStart < SLICE_MS) return;
  await setImmediate();
  sliceStart = performance.now();
}
