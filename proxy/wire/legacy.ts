// Drivers open with OP_QUERY, and older ones log in with it too.
// It becomes an OP_MSG on the way in, so that the rest of the proxy knows one format.
import { bytesOf, documentOf, elements, isNamed, serializeFields, Type } from '../../src/base/bson/raw.ts';
import { HEADER_BYTES, ProtocolError } from './framer.ts';
import { frameOf, opMsg } from './message.ts';

export const OP_QUERY = 2004;
const OP_REPLY = 1;
/** Flags, cursor id, starting position and the count of documents. */
const REPLY_FIXED_BYTES = 20;
/** Far above a handshake. It bounds the work of taking one apart. */
const MAX_QUERY_BYTES = 65_536;
const FIND = serializeFields({ find: '' });
const COMMAND_NAMESPACE = /^([^.]*)\.\$cmd$/;

/** The commands that MongoDB itself still takes this way. */
export const QUERY_COMMANDS = new Set(
  'hello isMaster ismaster buildInfo buildinfo saslStart saslContinue authenticate'.split(' '),
);

/** A query on a collection is no command, whatever its filter's first field is called, so it becomes a `find`. */
export function queryAsMessage(frame: Buffer): Buffer {
  const nameEnd = frame.indexOf(0, HEADER_BYTES + 4);
  if (nameEnd < 0 || frame.length > MAX_QUERY_BYTES) throw new ProtocolError('An OP_QUERY is no handshake.');
  // The counts to skip and to return lie between the name and the query.
  let fields = elements(frame, nameEnd + 9);
  const [wrapper] = fields;
  if (wrapper?.type === Type.document && (isNamed(frame, wrapper, '$query') || isNamed(frame, wrapper, 'query'))) {
    fields = elements(frame, wrapper.value);
  }
  const kept = fields.filter((element) => !isNamed(frame, element, '$db')).map((element) => bytesOf(frame, element));
  const [, $db] = COMMAND_NAMESPACE.exec(frame.toString('utf8', HEADER_BYTES + 4, nameEnd)) ?? [];
  const message = opMsg(documentOf($db === undefined ? [FIND] : [...kept, serializeFields({ $db })]));
  frame.copy(message, 4, 4, 8);
  return message;
}

export function opReply(document: Uint8Array, responseTo: number): Buffer {
  const frame = frameOf(OP_REPLY, REPLY_FIXED_BYTES, document, responseTo);
  frame.writeInt32LE(1, HEADER_BYTES + REPLY_FIXED_BYTES - 4);
  return frame;
}
