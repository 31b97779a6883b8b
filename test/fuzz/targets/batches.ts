// A reply whose batch streams through, in any split into reads, gives the bytes of the same reply rewritten whole.
// The first byte picks the request, the next three the reads, and the rest is the reply.
import assert from 'node:assert/strict';
import { Long } from 'bson';
import { rewriteReply } from '../../../proxy/names/replies.ts';
import { streamBatch } from '../../../proxy/wire/batch-stream.ts';
import { Framer, HEADER_BYTES } from '../../../proxy/wire/framer.ts';
import { BODY_OFFSET, messageIn } from '../../../proxy/wire/message.ts';
import { unlessRefused } from '../refusals.ts';
import { CLEAN, COPY, framed, inspected, LONG_ALIAS } from '../wire.ts';

/** Inputs are small, so a batch of any size streams here. */
const MIN_BATCH_BYTES = 5;
const CURSOR_OFFSET = BODY_OFFSET + 4 + '\x03cursor\0'.length;

/** A name that is shorter than its copy's, one that is longer, and one that passes through. */
const requests = ['a~b', LONG_ALIAS, 'plain'].map(($db) => framed({ find: 'c', $db }));
const ns = `${COPY}.c`;
const replies = [
  { cursor: { firstBatch: [{ _id: 1, ns }, { _id: 2 }], id: Long.ONE, ns }, ok: 1 },
  { cursor: { nextBatch: [{ text: 'x'.repeat(300) }], id: Long.ZERO, ns: 'plain.c' }, ok: 1, $clusterTime: { a: 1 } },
  { cursor: { nextBatch: [], postBatchResumeToken: {}, id: Long.ONE, ns }, errmsg: `${ns} failed`, ok: 1 },
];

export const seeds = requests.flatMap((_, index) =>
  replies.map((reply) => Buffer.concat([Buffer.of(index, 60, 0, 7), framed(reply)])),
);

function rewrittenWhole(frame, request) {
  const reply = messageIn(Buffer.from(frame));
  return { outcome: rewriteReply(reply, request), bytes: reply.toBuffer() };
}

/** Every read goes through one buffer that is overwritten afterwards, as a socket's is. */
function rewrittenInReads(frame, request, growth, readBytes) {
  const sent = [];
  let result;
  let outcome;
  const relay = {
    growth,
    send: (bytes, start, end) => sent.push(Buffer.from(bytes.subarray(start, end))),
    rewrite: (reply) => (outcome = rewriteReply(reply, request)),
    finished: () => (result = { outcome, bytes: Buffer.concat(sent) }),
  };
  const sink = {
    frame: (bytes, start, end) => (result = rewrittenWhole(bytes.subarray(start, end), request)),
    divert: (bytes, start, end) => streamBatch(bytes.subarray(start, end), relay, MIN_BATCH_BYTES),
  };
  const framer = new Framer(sink, frame.length);
  const shared = Buffer.alloc(260);
  unlessRefused(CLEAN, () => {
    for (let at = 0, read = 0; at < frame.length; read++) {
      const length = frame.copy(shared, 3, at, at + 1 + readBytes[read % readBytes.length]);
      framer.push(shared, 3, 3 + length);
      shared.fill(0xff);
      at += length;
    }
    assert.ok(result, 'the reply never ended');
  });
  return { result, sentBytes: Buffer.concat(sent).length };
}

export function run(input) {
  const frame = input.subarray(4);
  if (frame.length < HEADER_BYTES) return false;
  frame.writeInt32LE(frame.length);
  const request = inspected(messageIn(requests[input[0] % requests.length]));
  const growth = request.home.spelledBytes.length - request.home.physicalBytes.length;
  const whole = unlessRefused(CLEAN, () => rewrittenWhole(frame, request));
  const { result, sentBytes } = rewrittenInReads(frame, request, growth, input.subarray(1, 4));
  if (result || sentBytes === 0) {
    assert.deepEqual(result, whole);
  } else {
    assert.ok(sentBytes < frame.length + growth, 'the client got all of a reply that was refused');
    // The lengths go ahead, so only a reply that turns out to need other ones may be given up midway.
    const grewAsTold = (at) => whole?.bytes.readInt32LE(at) === frame.readInt32LE(at) + growth;
    assert.ok(![0, BODY_OFFSET, CURSOR_OFFSET].every(grewAsTold), 'a sound reply was refused');
  }
  return result !== undefined && sentBytes > 0;
}
