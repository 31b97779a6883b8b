import { once } from 'node:events';
import net from 'node:net';

/** A TCP relay on loopback whose connections can be cut or stalled. `target` gives the port to forward to. */
export async function startRelay(target: () => number) {
  const sockets = new Set<net.Socket>();
  let stalled = false;
  function forward(from, to) {
    sockets.add(from);
    from.on('data', (bytes) => to.write(bytes));
    from.on('error', () => {}).on('close', () => sockets.delete(from) && to.destroySoon());
    if (stalled) from.pause();
  }
  const server = net.createServer({ noDelay: true }, (client) => {
    const upstream = net.connect({ host: '127.0.0.1', port: target(), noDelay: true });
    forward(client, upstream);
    forward(upstream, client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const cut = () => sockets.forEach((socket) => socket.destroy());
  return {
    port: (server.address() as net.AddressInfo).port,
    cut,
    stall() {
      stalled = true;
      for (const socket of sockets) socket.pause();
      return {
        [Symbol.dispose]() {
          stalled = false;
          for (const socket of sockets) socket.resume();
        },
      };
    },
    [Symbol.dispose]() {
      server.close();
      cut();
    },
  };
}
