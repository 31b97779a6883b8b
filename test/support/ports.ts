import { once } from 'node:events';
import net from 'node:net';

/**
 * Runs `close`, and then keeps the system from giving these ports to whoever asks for any port. Connections to them are
 * still refused, and a server that names one may listen on it.
 */
export async function keepPorts(ports: number[], close: () => Promise<void>): Promise<Disposable> {
  const host = '127.0.0.1';
  // It listens first, or it might get one of them itself.
  const peer = net.createServer((socket) => socket.on('error', () => {}).resume()).unref();
  await once(peer.listen(0, host), 'listening');
  await close();
  const { port } = peer.address() as net.AddressInfo;
  const sockets = ports.map((localPort) => net.connect({ host, port, localAddress: host, localPort }));
  await Promise.allSettled(
    sockets.map((socket) =>
      once(
        socket.on('error', () => {}),
        'connect',
      ),
    ),
  );
  return {
    [Symbol.dispose]() {
      for (const socket of sockets) socket.destroy();
      peer.close();
    },
  };
}
