// Cuts a byte stream into frames, with no I/O. Invariant: every byte pushed is handed on exactly once and in order,
// and at most one frame's worth is kept, in a buffer that is allocated only after its length has been checked.
import { borrow } from './spare-buffers.ts';

export const HEADER_BYTES = 16;
const LENGTH_BYTES = 4;

/** The peer broke the protocol, so its connection ends. */
export class ProtocolError extends Error {}

/** Takes a frame in pieces: its first `length` bytes as they arrive, and then the rest, which is not empty, at once. */
export interface Diversion {
  length: number;
  pass(bytes: Buffer, start: number, end: number): void;
  rest(bytes: Buffer): void;
}

export interface FrameSink {
  /** `bytes` may be the buffer that was pushed, and is then only good during the call. */
  frame(bytes: Buffer, start: number, end: number): void;
  /** Is shown the beginning of a frame that has not arrived whole. */
  divert?(bytes: Buffer, start: number, end: number): Diversion | undefined;
}

export class Framer {
  maxBytes: number;
  readonly #sink: FrameSink;
  #gathering: Buffer | undefined;
  #filled = 0;
  #diversion: Diversion | undefined;
  #passing = 0;

  constructor(sink: FrameSink, maxBytes: number) {
    this.#sink = sink;
    this.maxBytes = maxBytes;
  }

  push(bytes: Buffer, start: number, end: number): void {
    while (start < end) {
      if (this.#passing > 0) start = this.#pass(bytes, start, end);
      else if (this.#gathering) start = this.#gather(this.#gathering, bytes, start, end);
      else start = this.#begin(bytes, start, end);
    }
  }

  #begin(bytes: Buffer, start: number, end: number): number {
    if (end - start < LENGTH_BYTES) {
      this.#gathering = Buffer.allocUnsafe(LENGTH_BYTES);
      return start;
    }
    const length = this.#lengthAt(bytes, start);
    if (start + length <= end) {
      this.#sink.frame(bytes, start, start + length);
      return start + length;
    }
    this.#diversion = this.#sink.divert?.(bytes, start, end);
    this.#passing = this.#diversion?.length ?? 0;
    this.#gathering = borrow(length - this.#passing);
    return start;
  }

  #pass(bytes: Buffer, start: number, end: number): number {
    const stop = Math.min(end, start + this.#passing);
    this.#passing -= stop - start;
    this.#diversion?.pass(bytes, start, stop);
    return stop;
  }

  #gather(into: Buffer, bytes: Buffer, start: number, end: number): number {
    const copied = bytes.copy(into, this.#filled, start, end);
    this.#filled += copied;
    if (this.#filled < into.length) return end;
    const diversion = this.#diversion;
    if (!diversion && into.length === LENGTH_BYTES) {
      this.#gathering = borrow(this.#lengthAt(into, 0));
      into.copy(this.#gathering);
      return start + copied;
    }
    this.#gathering = this.#diversion = undefined;
    this.#filled = 0;
    if (diversion) diversion.rest(into);
    else this.#sink.frame(into, 0, into.length);
    return start + copied;
  }

  #lengthAt(bytes: Buffer, at: number): number {
    const length = bytes.readInt32LE(at);
    if (length < HEADER_BYTES || length > this.maxBytes) {
      throw new ProtocolError(`A frame claims ${length} bytes, outside ${HEADER_BYTES} to ${this.maxBytes}.`);
    }
    return length;
  }
}
