import { deserialize, Long, serialize } from 'bson';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { streamBatch } from '../../proxy/wire/batch-stream.ts';
import { Framer, ProtocolError } from '../../proxy/wire/framer.ts';
import { opMsg } from '../../proxy/wire/message.ts';
import { frame, int32 } from './support.ts';

const seeded = { seed: 2013, numRuns: 300 };
const sizes = fc.array(fc.integer({ min: 1, max: 90 }), { minLength: 1 });
const frames = fc.array(fc.uint8Array({ maxLength: 200, size: 'max' }).map((bytes) => frame(2013, [bytes])));

/** Pushes the stream through one buffer that is overwritten after each read, as a socket's is. */
function feed(framer, stream, readSizes) {
  const shared = Buffer.alloc(Math.max(...readSizes) + 3);
  for (let at = 0, read = 0; at < stream.length; read++) {
    const length = stream.copy(shared, 3, at, at + readSizes[read % readSizes.length]);
    framer.push(shared, 3, 3 + length);
    shared.fill(0xee);
    at += length;
  }
}

test('frames come out whole and in order, however the stream is split', async () => {
  const property = fc.property(frames, sizes, (sent, readSizes) => {
    const received = [];
    const sink = { frame: (bytes, start, end) => received.push(Buffer.from(bytes.subarray(start, end))) };
    feed(new Framer(sink, 216), Buffer.concat(sent), readSizes);
    expect(received).toEqual(sent);
  });
  await fc.assert(property, seeded);
});

test('a diverted frame yields the same bytes', async () => {
  const property = fc.property(frames, sizes, fc.nat(), (sent, readSizes, cut) => {
    const received = [];
    const take = (bytes, start, end) => received.push(Buffer.from(bytes.subarray(start, end)));
    const divert = (bytes, start) => ({ length: cut % bytes.readInt32LE(start), pass: take, rest: take });
    feed(new Framer({ frame: take, divert }, 216), Buffer.concat(sent), readSizes);
    expect(Buffer.concat(received)).toEqual(Buffer.concat(sent));
  });
  await fc.assert(property, seeded);
});

test.each([-1, 0, 4, 15, 217, 2 ** 31 - 1])('a length of %i is refused from its four bytes alone', (length) => {
  for (const size of [1, 3, 4]) expect(() => feed(new Framer({}, 216), int32(length), [size])).toThrow(ProtocolError);
});

test('a streamed batch equals the reply with its name replaced', async () => {
  const firstBatch = [{ ns: 'copy.c', text: 'x'.repeat(70_000) }];
  const replyOn = (database) => opMsg(serialize({ cursor: { firstBatch, id: Long.ONE, ns: `${database}.c` }, ok: 1 }));
  const readSizes = fc.array(fc.integer({ min: 60, max: 40_000 }), { minLength: 1 });
  const property = fc.property(fc.stringMatching(/^[a-z]{1,20}$/), readSizes, (alias, split) => {
    const sent = [];
    const reader = {
      growth: alias.length - 'copy'.length,
      send: (bytes, start, end) => sent.push(Buffer.from(bytes.subarray(start, end))),
      rewrite: (reply) => reply.setText(reply.get(reply.body, 'cursor', 'ns'), `${alias}.c`),
      finished: () => {},
    };
    const divert = (bytes, start, end) => streamBatch(bytes.subarray(start, end), reader);
    feed(new Framer({ divert }, 100_000), replyOn('copy'), split);
    expect(deserialize(Buffer.concat(sent).subarray(21)).cursor.ns).toBe(`${alias}.c`);
    expect(Buffer.concat(sent).equals(replyOn(alias))).toBe(true);
  });
  await fc.assert(property, { ...seeded, numRuns: 50 });
});
