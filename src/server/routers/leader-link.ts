// A router's way to whichever node leads. It finds that node in the installation's lease.
import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { TLSSocket } from 'node:tls';
import type { Logger } from 'pino';
import { WebSocket } from 'ws';
import { within } from '../../base/async/within.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import type { Upstream } from '../../upstream/connection.ts';
import { readLease } from '../../upstream/lease/record.ts';
import type { LeaseState } from '../../upstream/lease/rules.ts';
import { greetLeader, HANDSHAKE_MS, Refusal } from './handshake.ts';
import { LINK_OPTIONS, Link } from './link.ts';
import { type LeaderSide, LINK_PATH, type RouterSide } from './protocol.ts';

/** The lease is read often for a while after the leader has gone, and seldom otherwise. */
const POLL_MS = { often: 40, seldom: 500, oftenFor: 15_000 };
/** How long a call waits for a leader. */
export const LEADER_WAIT_MS = 15_000;
const RETRY_MS = 20;

export interface Leader {
  admin: string;
  epoch: number;
  /** Whether it has proved itself to this router, and takes calls. */
  connected: boolean;
  /** Over TLS, once it is connected: the certificate that it proved itself under, as PEM. */
  certificate?: string | undefined;
}

export interface LeaderLinkOptions {
  upstream: Upstream;
  installation: string;
  token: string;
  node: string;
  log: Logger;
  local: Omit<RouterSide, 'resign'>;
  waitMs: number;
  /** Is told whenever something that the getters show may have changed. */
  changed(): void;
}

export class LeaderLink {
  /** Undefined until it has been read. */
  lease: LeaseState | null | undefined;
  /** Why the last try to connect failed. */
  failure: string | undefined;
  /** Why a leader has refused this router, until one admits it. */
  refusal: string | undefined;
  readonly #options: LeaderLinkOptions;
  #dialed: { epoch: number; socket: WebSocket } | undefined;
  #current: { link: Link<LeaderSide>; leader: Leader } | undefined;
  #arrival = Promise.withResolvers<void>();
  #nap = new AbortController();
  #oftenUntilMs = performance.now() + POLL_MS.oftenFor;
  #closed = false;

  constructor(options: LeaderLinkOptions) {
    this.#options = options;
    void this.#watch();
  }

  get leader(): Leader | undefined {
    if (this.#current) return this.#current.leader;
    const { lease } = this;
    const admin = lease && lease.leftMs > 0 ? lease.owner?.admin : undefined;
    return lease && admin ? { admin, epoch: lease.epoch, connected: false } : undefined;
  }

  async #watch(): Promise<void> {
    const { upstream, installation } = this.#options;
    while (!this.#closed) {
      this.#nap = new AbortController();
      const lease = await readLease(upstream, installation).catch(() => this.lease);
      if (this.#closed) return;
      this.#saw(lease);
      if (this.#current && !this.#current.link.isSilent) this.#oftenUntilMs = performance.now() + POLL_MS.oftenFor;
      const isOften = (!this.#current || this.#current.link.isSilent) && performance.now() < this.#oftenUntilMs;
      const { signal } = this.#nap;
      await sleep(isOften ? POLL_MS.often : POLL_MS.seldom, undefined, { signal, ref: false }).catch(() => {});
    }
  }

  #saw(lease: LeaseState | null | undefined): void {
    if (lease && lease.epoch !== this.lease?.epoch) {
      this.#oftenUntilMs = performance.now() + POLL_MS.oftenFor;
      this.failure = undefined;
    }
    this.lease = lease;
    if (this.#dialed && lease && lease.epoch > this.#dialed.epoch) this.#drop();
    const { leader } = this;
    if (leader && !this.#dialed) void this.#connect(leader);
    this.#options.changed();
  }

  #drop(): void {
    this.#dialed?.socket.terminate();
    this.#dialed = this.#current = undefined;
  }

  async #connect({ admin, epoch }: Leader): Promise<void> {
    const { token, installation, node, local, log } = this.#options;
    let dialed: { epoch: number; socket: WebSocket } | undefined;
    try {
      // The handshake takes the place of a trusted certificate.
      const options = { ...LINK_OPTIONS, handshakeTimeout: HANDSHAKE_MS, rejectUnauthorized: false };
      const socket = new WebSocket(admin.replace(/\/$/, '') + LINK_PATH, options).on('error', () => {});
      this.#dialed = dialed = { epoch, socket };
      const [[response]] = await Promise.all([once(socket, 'upgrade'), once(socket, 'open')]);
      const raw = (response as IncomingMessage).socket;
      const begin = await greetLeader(socket, raw, { token, installation, epoch }, node);
      if (this.#dialed !== dialed) return;
      const resign = () => {
        if (this.#dialed === dialed) this.#left();
      };
      const link = new Link<LeaderSide>(socket, { ...local, resign });
      begin();
      // The leader takes calls from the moment that it sends its table.
      await Promise.race([once(socket, 'message'), link.closed]);
      if (this.#dialed !== dialed || socket.readyState !== socket.OPEN) return;
      const certificate = raw instanceof TLSSocket ? raw.getPeerX509Certificate()?.toString() : undefined;
      this.#current = { link, leader: { admin, epoch, connected: true, certificate } };
      this.failure = this.refusal = undefined;
      log.info({ admin, epoch }, 'Connected to the leader');
      this.#arrival.resolve();
      this.#arrival = Promise.withResolvers();
      this.#options.changed();
      await link.closed;
      if (this.#dialed === dialed) this.#left();
    } catch (error) {
      if (this.#dialed === dialed) this.failure = (error as Error).message;
      if (error instanceof Refusal) this.refusal = error.message;
    } finally {
      if (this.#dialed === dialed) this.#drop();
    }
  }

  #left(): void {
    this.#current = undefined;
    this.#nap.abort();
  }

  /** Waits for a leader. A call that is not `repeatable` goes to the next leader only if the last had not begun it. */
  async ask<Result>(call: (link: Link<LeaderSide>) => Promise<Result>, repeatable = true): Promise<Result> {
    for (let leftMs = this.#options.waitMs; leftMs > 0 && !this.#closed; ) {
      const link = this.#current?.link;
      try {
        if (link) return await call(link);
      } catch (error) {
        const wasCutShort = error === link?.broken || hasCode(error, 'CANCELLED', 'NOT_OWNER');
        if (!hasCode(error, 'NO_LEADER') && !(repeatable && wasCutShort)) throw error;
      }
      const startMs = performance.now();
      await within(this.#current ? RETRY_MS : leftMs, this.#arrival.promise);
      leftMs -= performance.now() - startMs;
    }
    const message = `This needs the cluster's leader, and none has answered for ${this.#options.waitMs / 1000} s.`;
    throw new TildeError('NO_LEADER', message, 'Try again. `tilde cluster status` shows the nodes.');
  }

  async farewell(): Promise<void> {
    await this.#current?.link.call('farewell');
  }

  close(): void {
    this.#closed = true;
    this.#nap.abort();
    this.#arrival.resolve();
    this.#drop();
  }
}
