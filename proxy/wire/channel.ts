// A socket with as little as possible between the kernel and the framer. All sockets of the thread read into one buffer
// and write from another, which is safe because each read is dealt with before the next begins.
import fs from 'node:fs';
import net from 'node:net';
import tls from 'node:tls';
import type { ByteSink } from './message.ts';

const READ_BYTES = 256 * 1024;
/** A longer piece is written from where it lies, since another system call is cheaper than copying it. */
const STAGED_BYTES = 64 * 1024;
/** The kernel then probes once a second, and closes a connection whose peer has missed ten probes. */
const KEEP_ALIVE_MS = { client: 120_000, upstream: 15_000 };

const incoming = Buffer.allocUnsafeSlow(READ_BYTES);
const staged = Buffer.allocUnsafeSlow(STAGED_BYTES);
let stagedBytes = 0;

/** A range that stays good after the current read. It is copied only if it lies in a shared buffer. */
export function retain(bytes: Buffer, start: number, end: number): Buffer {
  if (bytes === incoming || bytes === staged) return Buffer.from(bytes.subarray(start, end));
  return end - start === bytes.length ? bytes : bytes.subarray(start, end);
}

export interface Ends {
  remote: string | undefined;
  local: string | undefined;
  /** The name that a TLS client asked for. */
  servername?: string | undefined;
}

/** A listener on `::` sees its IPv4 clients under this prefix. */
export const unmapped = (address: string | undefined) => address?.replace(/^::ffff:(?=\d+\.)/i, '');

export interface ChannelEvents {
  data(bytes: Buffer, length: number): void;
  /** No longer congested. */
  drained?(): void;
  closed(error: Error | undefined): void;
}

// The only use of Node's internals. It has no public way to give an accepted socket a read buffer, or to name its
// descriptor, and its streams cost more for each message than all the rest of the proxy.
type WithHandle = net.Socket & { _handle: (net.SocketConstructorOpts['handle'] & { fd: number }) | undefined };

function readInto(events: ChannelEvents): net.OnReadOpts {
  return {
    buffer: incoming,
    callback(length) {
      events.data(incoming, length);
      return true;
    },
  };
}

export class Channel implements ByteSink {
  /** The peer has not taken all that was written. */
  congested = false;
  readonly #socket: net.Socket;
  readonly #events: ChannelEvents;
  /** Negative where writes must go through the stream: under TLS, before connecting, and on Windows. */
  #descriptor = -1;
  #queuedWrites = 0;
  #paused = false;

  /** Takes over a socket from a server that has `pauseOnConnect`. */
  static accept(accepted: net.Socket, secureContext: tls.SecureContext | undefined, events: ChannelEvents): Channel {
    if (secureContext)
      return new Channel(new tls.TLSSocket(accepted, { isServer: true, secureContext }), events, 'client');
    const options = { handle: (accepted as WithHandle)._handle, onread: readInto(events) };
    (accepted as WithHandle)._handle = undefined;
    accepted.destroy();
    return new Channel(new net.Socket(options), events, 'client');
  }

  static connect(
    address: net.NetConnectOpts,
    secure: tls.ConnectionOptions | undefined,
    events: ChannelEvents,
  ): Channel {
    if (!secure) return new Channel(net.connect({ ...address, onread: readInto(events) }), events, 'upstream');
    return new Channel(tls.connect({ ...address, ...secure }), events, 'upstream');
  }

  private constructor(socket: net.Socket, events: ChannelEvents, peer: keyof typeof KEEP_ALIVE_MS) {
    this.#socket = socket;
    this.#events = events;
    let failure: Error | undefined;
    socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS[peer]);
    socket.on('error', (error) => (failure = error));
    socket.on('end', () => socket.destroy());
    socket.on('close', () => events.closed(failure));
    const learnDescriptor = () => (this.#descriptor = (socket as WithHandle)._handle?.fd ?? -1);
    if (socket instanceof tls.TLSSocket) socket.on('data', (chunk: Buffer) => events.data(chunk, chunk.length));
    else if (socket.connecting) socket.once('connect', learnDescriptor);
    else learnDescriptor();
  }

  /** The addresses of its two ends. They may be unknown once it has closed. */
  get ends(): Ends {
    const { remoteAddress, localAddress, servername } = this.#socket as Partial<tls.TLSSocket>;
    return { remote: remoteAddress, local: localAddress, servername: servername || undefined };
  }

  /** Call `flush` before anything else is put on any channel. */
  put(bytes: Buffer, start: number, end: number): void {
    if (stagedBytes + end - start > STAGED_BYTES) this.flush();
    if (end - start > STAGED_BYTES) this.write(bytes, start, end);
    else stagedBytes += bytes.copy(staged, stagedBytes, start, end);
  }

  flush(): void {
    const length = stagedBytes;
    stagedBytes = 0;
    if (length > 0) this.write(staged, 0, length);
  }

  write(bytes: Buffer, start = 0, end = bytes.length): void {
    // Once the socket is destroyed, its descriptor may already be another's.
    if (this.#socket.destroyed) return;
    if (this.#descriptor >= 0 && !this.congested) {
      try {
        start += fs.writeSync(this.#descriptor, bytes, start, end - start);
      } catch {
        // The kernel's buffer is full, or the peer is gone. The stream waits for the one and reports the other.
      }
      if (start === end) return;
    }
    this.congested = true;
    this.#queuedWrites++;
    this.#socket.write(retain(bytes, start, end), this.#written);
  }

  readonly #written = (): void => {
    if (--this.#queuedWrites > 0) return;
    this.congested = false;
    this.#events.drained?.();
  };

  get paused(): boolean {
    return this.#paused;
  }

  pause(): void {
    if (!this.#paused) this.#socket.pause();
    this.#paused = true;
  }

  resume(): void {
    if (this.#paused) this.#socket.resume();
    this.#paused = false;
  }

  destroy(): void {
    this.#socket.destroy();
  }
}
