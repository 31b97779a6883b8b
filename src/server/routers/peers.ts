// The leader's links to its routers, and what they ask of it.
import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Logger } from 'pino';
import { type WebSocket, WebSocketServer } from 'ws';
import { within } from '../../base/async/within.ts';
import { ReceiptPool } from '../../base/authors/pool.ts';
import { TildeError } from '../../base/errors.ts';
import { admitRouter, type Credentials } from './handshake.ts';
import { LINK_OPTIONS, Link } from './link.ts';
import { type LeaderSide, LINK_PATH, type RouterSide } from './protocol.ts';
import { MAX_MEMBERS } from './stored-table.ts';

const MAX_UNPROVEN = 256;
/** From one router. It has no more connections than this, and each has one command at a time. */
const MAX_CALLS = 10_000;
/** How long a close waits for routers to stop calling, and then for the operations that it has begun. */
const RESIGN_MS = 250;
const COMMANDS_MS = 1000;
const COMPLAIN_MS = 60_000;

export type Host = Omit<LeaderSide, 'farewell'>;

export interface PeersOptions extends Credentials {
  host: Host;
  log: Logger;
  /** An answer leaves once this has resolved. */
  ready(): Promise<unknown>;
  joined(node: string, link: Link<RouterSide>): void;
}

export class Peers {
  readonly links = new Map<string, Link<RouterSide>>();
  readonly receipts = new ReceiptPool();
  readonly #options: PeersOptions;
  readonly #server = new WebSocketServer({ ...LINK_OPTIONS, noServer: true, path: LINK_PATH, clientTracking: false });
  readonly #unproven = new Set<WebSocket>();
  readonly #commands = new Set<Promise<unknown>>();
  #complainedMs = -Infinity;
  #closed = false;

  constructor(options: PeersOptions) {
    this.#options = options;
  }

  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    if (this.#closed || this.#unproven.size >= MAX_UNPROVEN || this.links.size >= MAX_MEMBERS) socket.destroy();
    else this.#server.handleUpgrade(request, socket, head, (opened) => void this.#admit(opened, socket));
  }

  async #admit(opened: WebSocket, socket: Duplex): Promise<void> {
    this.#unproven.add(opened);
    try {
      const node = await admitRouter(opened, socket, this.#options);
      if (this.#closed) opened.terminate();
      else this.#add(node, opened);
    } catch (error) {
      opened.terminate();
      if (this.#closed || performance.now() - this.#complainedMs < COMPLAIN_MS) return;
      this.#complainedMs = performance.now();
      this.#options.log.warn({ problem: (error as Error).message }, 'A router was refused');
    } finally {
      this.#unproven.delete(opened);
    }
  }

  #add(node: string, opened: WebSocket): void {
    const { host } = this.#options;
    let calls = 0;
    const answer = async <Result>(work: () => Promise<Result>, repeatable = true): Promise<Result> => {
      const busy = () => new TildeError('NO_LEADER', 'The leader takes no more calls.', 'Try again.');
      if (this.#closed || calls >= MAX_CALLS) throw busy();
      calls++;
      try {
        return await work().finally(() => this.#options.ready());
      } catch (error) {
        throw repeatable && this.#closed ? busy() : error;
      } finally {
        calls--;
      }
    };
    const link = new Link<RouterSide>(opened, {
      resolve: (name) => answer(() => host.resolve(name)),
      load: (...call) => answer(() => host.load(...call)),
      barrier: (...call) => answer(() => host.barrier(...call)),
      aliases: () => answer(() => host.aliases()),
      command: (...call) => {
        const answered = answer(() => host.command(...call), false).finally(() => this.#commands.delete(answered));
        this.#commands.add(answered);
        return answered;
      },
      farewell: async (): Promise<void> => await source.drain(),
    } satisfies LeaderSide);
    this.links.get(node)?.destroy();
    this.links.set(node, link);
    this.#options.joined(node, link);
    const source = this.receipts.join((captured) => link.call('receipts', captured));
    void link.closed.then(() => {
      source[Symbol.dispose]();
      if (this.links.get(node) === link) this.links.delete(node);
    });
  }

  /** No router is left unsure whether an operation has begun, unless that outlasts the wait. */
  async close(): Promise<void> {
    this.#closed = true;
    const resigned = [...this.links.values()].map((link) => link.call('resign'));
    await within(RESIGN_MS, Promise.allSettled(resigned));
    await within(COMMANDS_MS, Promise.allSettled(this.#commands));
  }

  /** After `close`. Until now the routers have still given their receipts. */
  async hangUp(): Promise<void> {
    const links = [...this.links.values()];
    // The last answers are sent in this turn.
    await new Promise(setImmediate);
    for (const link of links) link.close();
    const closed = links.map((link) => link.closed);
    void within(COMMANDS_MS, Promise.allSettled(closed)).then(() => this.destroy());
  }

  destroy(): void {
    this.#closed = true;
    for (const opened of this.#unproven) opened.terminate();
    for (const link of this.links.values()) link.destroy();
  }
}
