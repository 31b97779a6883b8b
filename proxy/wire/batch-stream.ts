// Passes a large cursor batch to the client as it arrives. The lengths come first and `cursor.ns` comes last, so the
// lengths are patched by what the name will add, and the reply is then rewritten as if its batch were empty.
import { type Diversion, ProtocolError } from './framer.ts';
import { BODY_OFFSET, type Message, messageIn, OP_MSG, opCodeAt } from './message.ts';

const MIN_BATCH_BYTES = 65_536;
const CURSOR = Buffer.from('\x03cursor\0');
const BATCHES = [Buffer.from('\x04firstBatch\0'), Buffer.from('\x04nextBatch\0')];
const EMPTY_ARRAY = Buffer.of(5, 0, 0, 0, 0);
const CURSOR_OFFSET = BODY_OFFSET + 4 + CURSOR.length;
/** Of the frame, the body and the cursor. */
const LENGTH_OFFSETS = [0, BODY_OFFSET, CURSOR_OFFSET];

interface BatchRelay {
  /** By how many bytes `rewrite` will lengthen the reply. */
  growth: number;
  send(bytes: Buffer, start: number, end: number): void;
  rewrite(reply: Message): void;
  finished(reply: Message): void;
}

function resized(head: Buffer, growth: number): Buffer {
  const copy = Buffer.from(head);
  for (const at of LENGTH_OFFSETS) copy.writeInt32LE(copy.readInt32LE(at) + growth, at);
  return copy;
}

/** Where the batch's array starts, in a plain reply that opens with one. */
function batchOffset(frame: Buffer): number | undefined {
  const holds = (at: number, expected: Buffer) => frame.subarray(at, at + expected.length).equals(expected);
  const batch = BATCHES.find((name) => holds(CURSOR_OFFSET + 4, name));
  if (!batch || !holds(BODY_OFFSET + 4, CURSOR) || opCodeAt(frame, 0) !== OP_MSG) return undefined;
  const at = CURSOR_OFFSET + 4 + batch.length;
  const plain = (frame.readInt32LE(BODY_OFFSET - 5) & 1) === 0 && frame[BODY_OFFSET - 1] === 0;
  return plain && at + 4 <= frame.length ? at : undefined;
}

/** Whether the lengths nest, and leave a part of the cursor to hold back until the reply has been checked. */
function enclosesBatch(frame: Buffer, batchEnd: number, growth: number): boolean {
  const endOf = (at: number) => at + frame.readInt32LE(at);
  const cursorEnd = endOf(CURSOR_OFFSET);
  return endOf(BODY_OFFSET) === endOf(0) && cursorEnd < endOf(0) && batchEnd < cursorEnd + Math.min(growth, 0);
}

/** `beginning` is what has arrived of a reply. Returns nothing unless it opens with a large batch. */
export function streamBatch(beginning: Buffer, relay: BatchRelay, minBytes = MIN_BATCH_BYTES): Diversion | undefined {
  const at = batchOffset(beginning);
  if (at === undefined) return undefined;
  const batchBytes = beginning.readInt32LE(at);
  if (batchBytes < minBytes || !enclosesBatch(beginning, at + batchBytes, relay.growth)) return undefined;
  const head = resized(beginning.subarray(0, at), relay.growth);
  const hollowHead = resized(beginning.subarray(0, at), EMPTY_ARRAY.length - batchBytes);
  relay.send(head, 0, at);
  let sentAlready = at;
  return {
    length: at + batchBytes,
    pass(bytes, start, end) {
      relay.send(bytes, start + sentAlready, end);
      sentAlready = 0;
    },
    rest(tail) {
      const reply = messageIn(Buffer.concat([hollowHead, EMPTY_ARRAY, tail]));
      relay.rewrite(reply);
      const rewritten = reply.toBuffer();
      if (!resized(rewritten.subarray(0, at), batchBytes - EMPTY_ARRAY.length).equals(head)) {
        throw new ProtocolError("A cursor's reply names another database than its request.");
      }
      relay.send(rewritten, at + EMPTY_ARRAY.length, rewritten.length);
      relay.finished(reply);
    },
  };
}
