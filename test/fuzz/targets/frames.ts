// However a stream is cut into reads, the same frames come out.
import assert from 'node:assert/strict';
import { Framer, ProtocolError } from '../../../proxy/wire/framer.ts';
import { MAX_INPUT_BYTES } from '../mutate.ts';
import { unlessRefused } from '../refusals.ts';
import { commands, framed } from '../wire.ts';

export const seeds = commands.map((command, index) => Buffer.concat([Buffer.of(index), framed(command), framed({})]));

function framesIn(stream, readBytes) {
  const frames = [];
  const frame = (bytes, start, end) => frames.push(bytes.toString('hex', start, end));
  const framer = new Framer({ frame }, MAX_INPUT_BYTES);
  const accepted = unlessRefused([ProtocolError], () => {
    for (let at = 0; at < stream.length; at += readBytes)
      framer.push(stream, at, Math.min(at + readBytes, stream.length));
    return true;
  });
  return { frames, accepted };
}

export function run(input) {
  const stream = input.subarray(1);
  const whole = framesIn(stream, Infinity);
  assert.deepEqual(framesIn(stream, input[0] + 1), whole);
  assert.ok(stream.toString('hex').startsWith(whole.frames.join('')));
  return whole.accepted;
}
