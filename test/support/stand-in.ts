import { once } from 'node:events';
import net from 'node:net';
import { BSON } from 'mongodb';

const OP_MSG = 2013;
const BODY = 21;

function onMessages(socket, handle) {
  let held = Buffer.alloc(0);
  socket.on('data', (bytes) => {
    held = Buffer.concat([held, bytes]);
    while (held.length >= 4 && held.length >= held.readInt32LE(0)) {
      const message = held.subarray(0, held.readInt32LE(0));
      held = held.subarray(message.length);
      handle(message);
    }
  });
}

/** The body of an OP_MSG, which may come after its document sequences. */
function bodyOf(message, options = {}) {
  let at = BODY;
  while (message[at - 1] === 1) at += message.readInt32LE(at) + 1;
  return BSON.deserialize(message.subarray(at, at + message.readInt32LE(at)), options);
}

function replyTo(request, body) {
  const message = Buffer.concat([Buffer.alloc(BODY), BSON.serialize(body)]);
  message.writeInt32LE(message.length, 0);
  message.writeInt32LE(request.readInt32LE(4), 8);
  message.writeInt32LE(OP_MSG, 12);
  return message;
}

/**
 * A relay to one mongod, which stands in for a deployment or a network that tests cannot have. Set its rules at any time:
 * - `answer(command)` may return a reply, which MongoDB then never sees.
 * - `holds(command)` may return a promise, for which the command then waits.
 * - `rewrite[name](reply)` changes the replies to a command in place.
 * - `silences(command)` may return 'request' or 'reply'. From that message on the connection stays open and carries nothing.
 */
export async function startStandIn(port) {
  const sockets = new Set<net.Socket>();
  const server = net.createServer({ noDelay: true }, (client) => {
    const upstream = net.connect({ host: '127.0.0.1', port, noDelay: true });
    for (const [socket, other] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(socket);
      socket.on('error', () => {}).on('close', () => sockets.delete(socket) && other.destroy());
    }
    let [request, name, silent] = [Buffer.alloc(0), '', undefined];
    onMessages(client, (message) => {
      const command = message.readInt32LE(12) === OP_MSG ? bodyOf(message) : {};
      [request, name] = [message, Object.keys(command)[0]];
      silent ||= self.silences(command);
      const [answer, held] = [self.answer(command), self.holds(command)];
      if (answer) client.write(replyTo(message, answer));
      else if (held) void held.then(() => upstream.write(message));
      else if (silent !== 'request') upstream.write(message);
    });
    onMessages(upstream, (message) => {
      if (silent) return;
      const reply = self.rewrite[name] && bodyOf(message, { promoteValues: false });
      if (reply) self.rewrite[name](reply);
      client.write(reply ? replyTo(request, reply) : message);
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const cut = () => sockets.forEach((socket) => socket.destroy());
  const uriOf = (database) =>
    `mongodb://127.0.0.1:${(server.address() as net.AddressInfo).port}/${database}?directConnection=true`;
  const self = {
    ...{ uri: uriOf(''), uriOf, cut },
    answer: (_command): any => undefined,
    holds: (_command): any => undefined,
    rewrite: {} as Record<string, (reply) => unknown>,
    silences: (_command): any => undefined,
    [Symbol.dispose]() {
      server.close();
      cut();
    },
  };
  return self;
}
