// The first byte picks the request, and the rest is its reply. What the client gets is a whole message.
import assert from 'node:assert/strict';
import { Long } from 'bson';
import { rewriteReply } from '../../../proxy/names/replies.ts';
import { HEADER_BYTES } from '../../../proxy/wire/framer.ts';
import { messageIn } from '../../../proxy/wire/message.ts';
import { unlessRefused } from '../refusals.ts';
import { CLEAN, COPY, commands, framed, inspected } from '../wire.ts';

const ns = `${COPY}.c`;
const errmsg = `E11000 duplicate key error collection: ${ns} index: a_1 dup key: { a: 1 }`;
const batch = (...firstBatch) => ({ cursor: { firstBatch, id: Long.ONE, ns }, ok: 1 });
const replies = [
  batch({ ns: { db: COPY }, to: { db: COPY } }, { ns: { db: 'tilde_meta' } }),
  batch({ ns, command: { $db: COPY }, errmsg }, { name: 'at_1', key: { at: 1 }, expireAfterSeconds: 2 ** 31 - 1 }),
  { ok: 0, code: 13, errmsg, writeErrors: [{ errmsg }], writeConcernError: { code: 91, errmsg } },
  { stages: [{ $cursor: { queryPlanner: { namespace: ns } } }, { $out: { db: COPY } }], command: { $db: COPY } },
  { ns, totals: { [ns]: {} }, users: [{ db: COPY, roles: [{ db: COPY }] }], inprog: [{ ns }], result: { db: COPY } },
  { isWritablePrimary: true, setName: 'rs0', hosts: ['a:1'], compression: ['zstd'], done: true, ok: 1 },
];
const requests = commands.map(framed);

export const seeds = requests.flatMap((_, index) =>
  replies.map((reply) => Buffer.concat([Buffer.of(index), framed(reply)])),
);

export function run(input) {
  const frame = input.subarray(1);
  if (frame.length < HEADER_BYTES) return false;
  frame.writeInt32LE(frame.length);
  const rewritten = unlessRefused(CLEAN, () => {
    const reply = messageIn(frame);
    rewriteReply(reply, inspected(messageIn(requests[input[0] % requests.length])));
    return reply.toBuffer();
  });
  if (!rewritten) return false;
  assert.equal(rewritten.readInt32LE(), rewritten.length);
  messageIn(rewritten);
  return true;
}
