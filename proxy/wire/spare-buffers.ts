// Large requests use the same memory again. A new buffer costs a page fault for every 4 KiB, and stays until the
// garbage collector gets to it. A buffer that is never given back is simply collected.

const STEP_BYTES = 1024 * 1024;
const MAX_SPARES = 4;

const lent = new WeakMap<Buffer, Buffer>();
const spares: Buffer[] = [];
let usedLately = false;

export function borrow(length: number): Buffer {
  if (length < STEP_BYTES) return Buffer.allocUnsafe(length);
  usedLately = true;
  const index = spares.findIndex((spare) => spare.length >= length);
  const reused = index < 0 ? undefined : spares.splice(index, 1)[0];
  const whole = reused ?? Buffer.allocUnsafeSlow(Math.ceil(length / STEP_BYTES) * STEP_BYTES);
  const bytes = whole.subarray(0, length);
  lent.set(bytes, whole);
  return bytes;
}

/** Nothing may read these bytes afterwards. Any other buffer than one that is on loan is ignored. */
export function giveBack(bytes: Buffer): void {
  const whole = bytes.length >= STEP_BYTES && lent.get(bytes);
  if (!whole) return;
  lent.delete(bytes);
  if (spares.push(whole) > MAX_SPARES) spares.shift();
}

/** Lets go of the spares, unless one was wanted since the last call. */
export function sweepSpares(): void {
  if (!usedLately) spares.length = 0;
  usedLately = false;
}
