// A client's socket. Its requests are served one at a time, as MongoDB serves them, and those behind wait unread.
import type net from 'node:net';
import type tls from 'node:tls';
import { hasCode } from '../src/base/errors.ts';
import type { Context } from './context.ts';
import { Exchange, type Peer } from './exchange.ts';
import { MAX_FRAME_BYTES } from './limits.ts';
import type { Seat } from './replica-set/seats.ts';
import { Channel, type ChannelEvents, retain } from './wire/channel.ts';
import { Framer, type FrameSink, ProtocolError } from './wire/framer.ts';

export class Connection implements ChannelEvents, FrameSink, Peer {
  readonly channel: Channel;
  readonly exchange: Exchange;
  hungUp = false;
  readonly #context: Context;
  readonly #framer: Framer;
  readonly #gone: () => void;
  /** At most what one read brought, since reading stops while it holds anything. */
  #backlog: Buffer[] = [];
  #pumping = false;
  #ended = false;
  readonly #acceptedAtMs = performance.now();

  constructor(
    socket: net.Socket,
    secureContext: tls.SecureContext | undefined,
    context: Context,
    gone: () => void,
    seat?: Seat,
  ) {
    this.#context = context;
    this.#gone = gone;
    this.exchange = new Exchange(context, this, seat);
    this.#framer = new Framer(this, MAX_FRAME_BYTES);
    this.loginChanged();
    this.channel = Channel.accept(socket, secureContext, this);
  }

  loginChanged(): void {
    this.#framer.maxBytes = this.exchange.client.loggedIn
      ? MAX_FRAME_BYTES
      : this.#context.limits.frameBytesBeforeLogin;
  }

  data(bytes: Buffer, length: number): void {
    try {
      this.#framer.push(bytes, 0, length);
    } catch (error) {
      this.fail(error);
    }
  }

  frame(bytes: Buffer, start: number, end: number): void {
    if (this.hungUp) return;
    if (this.#ready && this.#backlog.length === 0) return this.exchange.begin(bytes, start, end);
    this.#backlog.push(retain(bytes, start, end));
    this.channel.pause();
  }

  get #ready(): boolean {
    return this.exchange.state === 'idle' && (!this.channel.congested || this.hungUp);
  }

  /** Goes on to the requests that waited. Those of a client that has left still run, for `w: 0` writes are among them. */
  next(): void {
    if (this.#pumping) return;
    this.#pumping = true;
    try {
      while (this.#backlog.length > 0 && this.#ready) {
        const frame = this.#backlog.shift() as Buffer;
        this.exchange.begin(frame, 0, frame.length);
      }
    } catch (error) {
      this.fail(error);
    }
    this.#pumping = false;
    if (this.#backlog.length > 0) return;
    if (!this.hungUp) this.channel.resume();
    else if (!this.#ended && this.exchange.abandon()) {
      this.#ended = true;
      this.#gone();
    }
  }

  drained(): void {
    this.exchange.client.link?.channel.resume();
    this.next();
  }

  closed(): void {
    this.hungUp = true;
    this.drained();
  }

  close(): void {
    this.#backlog = [];
    this.channel.destroy();
    this.closed();
  }

  fail(error: unknown): void {
    const { host, metrics } = this.#context;
    if (error instanceof ProtocolError || hasCode(error, 'INVALID_DOCUMENT')) {
      metrics.dropped.malformed++;
      host.log('debug', 'The proxy closed a connection that broke the protocol', { problem: error.message });
    } else {
      host.log('error', 'The proxy closed a connection after an error of its own', { problem: (error as Error).stack });
    }
    this.close();
  }

  sweep(nowMs: number): void {
    const { limits, metrics } = this.#context;
    const { state, beganAtMs, client } = this.exchange;
    // A monitor that streams `hello` asks nothing more until it connects again.
    if (this.exchange.monitoring && this.exchange.isShunning) return this.close();
    if (state !== 'idle' || this.hungUp) return;
    const expired =
      beganAtMs === 0
        ? nowMs - this.#acceptedAtMs > limits.handshakeMs
        : !client.loggedIn && nowMs - beganAtMs > limits.idleBeforeLoginMs;
    if (!expired) return;
    metrics.dropped.idle++;
    this.close();
  }
}
