import { once } from 'node:events';
import net from 'node:net';

/** The members of a replica set say this when they greet each other. Faults leave those connections alone. */
const MEMBER = 'internalClient';

interface Link {
  near: net.Socket;
  far: net.Socket;
  /** The address that it came from, and the first bytes that it sent. */
  from: string;
  greeting?: Buffer;
  isMember?: boolean;
  isSilent?: boolean;
  /** So many stalls and partitions hold it up. */
  holds: number;
}

const any = (_link: Link, _bytes?: unknown) => true;

function hold(link: Link) {
  const sockets = [link.near, link.far];
  if (link.holds++ === 0) sockets.forEach((socket) => socket.pause());
  return () => {
    if (--link.holds === 0) sockets.forEach((socket) => socket.resume());
  };
}

/** Silences the next chosen connection to any of these relays that sends this text. Undefined if none does before `otherwise` ends. */
export async function trapAny(relays, text, otherwise, chosen = any) {
  using traps = new DisposableStack();
  const caught = relays.map((relay) => traps.use(relay.trap(text, chosen)).caught);
  return await Promise.race([...caught, otherwise().then(() => undefined)]);
}

/**
 * A TCP relay on loopback whose connections can be cut, stalled or silenced. `target` gives the port to forward to, or
 * nothing while there is none.
 */
export async function startRelay(target: () => number | undefined) {
  const links = new Set<Link>();
  const traps = new Set<{ text: string; chosen: typeof any; resolve }>();
  const partitions = new Set<(link: Link) => void>();
  let isDown = false;
  const exposed = () => [...links].filter(({ isMember, isSilent }) => !isMember && !isSilent);
  const end = ({ near, far }) => [near, far].forEach((socket) => socket.destroy());

  /** Neither side hears any more of the other, not even that it has hung up. */
  function silence(link, bytes) {
    const { near, far } = link;
    const unsent = [bytes];
    link.isSilent = true;
    near.removeAllListeners('data').on('data', (more) => unsent.push(more));
    far.removeAllListeners('data').on('data', () => {});
    return {
      isGivenUp: () => near.destroyed,
      hangUp: () => void near.destroy(),
      /** Passes on what was kept back. Resolves with whether it was answered. */
      deliver: () =>
        new Promise((resolve) => {
          if (far.destroyed) return resolve(false);
          far.once('data', () => resolve(true)).once('close', () => resolve(false));
          far.write(Buffer.concat(unsent));
        }),
      /** The same, and the two hear each other again. */
      resume() {
        far.write(Buffer.concat(unsent));
        near.removeAllListeners('data').pipe(far).pipe(near);
      },
      [Symbol.dispose]: () => end(link),
    };
  }

  const server = net.createServer({ noDelay: true }, (near) => {
    const port = target();
    if (isDown || !port) return void near.destroy();
    const far = net.connect({ host: '127.0.0.1', port, noDelay: true });
    const link: Link = { near, far, from: near.remoteAddress, holds: 0 };
    links.add(link);
    near.on('data', (bytes) => {
      link.greeting ??= bytes as Buffer;
      link.isMember ??= bytes.includes(MEMBER);
      const trap =
        !link.isMember && traps.values().find(({ text, chosen }) => bytes.includes(text) && chosen(link, bytes));
      if (!trap) return void far.write(bytes);
      traps.delete(trap);
      trap.resolve(silence(link, bytes));
    });
    far.on('data', (bytes) => near.write(bytes));
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from.on('error', () => {});
      from.on('close', () => {
        if (to.destroyed) links.delete(link);
        else if (!link.isSilent) to.destroySoon();
      });
    }
    for (const part of partitions) part(link);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    port: (server.address() as net.AddressInfo).port,
    /** Cuts the connections that `chosen` accepts, and returns how many. */
    cut: (chosen = any) => exposed().filter(chosen).map(end).length,
    /** Cuts every connection, and each new one until this is disposed. */
    shut() {
      isDown = true;
      links.forEach(end);
      return { [Symbol.dispose]: () => void (isDown = false) };
    },
    /** The connections that there are now forward nothing until this is disposed, and then all of it. */
    stall() {
      const held = exposed().map(hold);
      return { met: held.length > 0, [Symbol.dispose]: () => held.forEach((release) => release()) };
    },
    /** The same for the chosen connections, and also for those that are made meanwhile. */
    partition(chosen: typeof any) {
      const held = exposed().filter(chosen).map(hold);
      const part = (link: Link) => chosen(link) && held.push(hold(link));
      partitions.add(part);
      return {
        [Symbol.dispose]() {
          partitions.delete(part);
          held.forEach((release) => release());
        },
      };
    },
    /** Silences the next chosen connection that sends this text, from that message on. */
    trap(text, chosen = any) {
      const { promise: caught, resolve } = Promise.withResolvers<ReturnType<typeof silence>>();
      const trap = { text, chosen, resolve };
      traps.add(trap);
      return { caught, [Symbol.dispose]: () => void traps.delete(trap) };
    },
    [Symbol.dispose]() {
      server.close();
      links.forEach(end);
    },
  };
}
