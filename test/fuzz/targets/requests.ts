// What is forwarded is a whole message, and is not addressed to an alias.
import assert from 'node:assert/strict';
import { serialize } from 'bson';
import { databaseOf } from '../../../proxy/routes.ts';
import { HEADER_BYTES } from '../../../proxy/wire/framer.ts';
import { OP_QUERY, queryAsMessage } from '../../../proxy/wire/legacy.ts';
import { bodyOf, frameOf, messageIn, opCodeAt } from '../../../proxy/wire/message.ts';
import { find, stringOf } from '../../../src/base/bson/raw.ts';
import { unlessRefused } from '../refusals.ts';
import { CLEAN, commands, framed, inspected } from '../wire.ts';

function withSequence(body, name, document) {
  const section = Buffer.concat([Buffer.of(1, 0, 0, 0, 0), Buffer.from(`${name}\0`), serialize(document)]);
  section.writeInt32LE(section.length - 1, 1);
  return Buffer.concat([framed(body), section]);
}

function legacy(query) {
  const frame = frameOf(OP_QUERY, 21, serialize(query), 0);
  frame.write('a~b.$cmd', HEADER_BYTES + 4);
  return frame;
}

export const seeds = [
  ...commands.map(framed),
  withSequence({ bulkWrite: 1, $db: 'admin' }, 'nsInfo', { ns: 'a~b.c' }),
  ...[{ $query: { isMaster: 1 } }, { saslStart: 1 }].map(legacy),
];

export function run(frame) {
  // The framer has seen to both.
  if (frame.length < HEADER_BYTES) return false;
  frame.writeInt32LE(frame.length);
  const result = unlessRefused(CLEAN, () => {
    const request = inspected(messageIn(opCodeAt(frame, 0) === OP_QUERY ? queryAsMessage(frame) : frame));
    return !request.answer && { request, forwarded: request.message.toBuffer() };
  });
  if (!result) return false;
  assert.equal(result.forwarded.readInt32LE(), result.forwarded.length);
  const body = bodyOf(result.forwarded);
  const database = stringOf(body, find(body, '$db'));
  assert.ok(
    result.request.command.kind === 'hello' || !databaseOf(database).includes('~'),
    `${database} reached the upstream`,
  );
  return true;
}
