// Takes a leader's changes to every router: through its tenure, into MongoDB, and then over the links. It also puts
// questions to all routers, and evicts those that do not answer.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Locks } from '../../base/async/locks.ts';
import { unlessAborted } from '../../base/async/unless-aborted.ts';
import { hasCode } from '../../base/errors.ts';
import type { Upstream } from '../../upstream/connection.ts';
import { isTransient, unavailable } from '../../upstream/errors.ts';
import type { Tenure } from '../../upstream/tenure.ts';
import type { Link } from './link.ts';
import { parseMember } from './membership.ts';
import { evictMember, removeDeadNodes } from './nodes.ts';
import { type Host, Peers } from './peers.ts';
import type { RouterSide } from './protocol.ts';
import { type Action, Roll, type Round, TICK_MS } from './roll.ts';
import { StoredTable } from './stored-table.ts';
import { type Change, Draft, Table } from './table.ts';

const RETRY_MS = 250;
/** Without MongoDB no change is stored, and no router is evicted. This outlasts an election, and the wait for a slow store. */
const OUTAGE_MS = 70_000;

export interface PublisherOptions {
  upstream: Upstream;
  installation: string;
  token: string;
  tenure: Tenure;
  host: Host;
  log: Logger;
  outageMs?: number;
}

interface Question {
  send(member: string): void;
  over: PromiseWithResolvers<void>;
}

export class Publisher {
  readonly draft = new Draft();
  readonly table = new Table();
  readonly roll = new Roll();
  readonly stored: StoredTable;
  readonly peers: Peers;
  evictions = 0;
  readonly #options: PublisherOptions;
  readonly #reachable: () => string[];
  readonly #writes = new Locks<'head'>();
  readonly #questions = new Map<Round, Question>();
  readonly #waiting = new Set<(error: unknown) => void>();
  readonly #ending = new AbortController();
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref();
  /** The last publication that was asked for. It takes the draft only when its turn comes. */
  #last: { done: Promise<void>; hasBegun: boolean } | undefined;
  /** The table as routers may see it, while `table` is ahead of MongoDB. */
  readonly #sent = new Table();

  constructor(options: PublisherOptions, reachable: () => string[]) {
    const { upstream, installation, tenure } = options;
    this.#options = options;
    this.#reachable = reachable;
    this.stored = new StoredTable(upstream, installation, tenure.epoch);
    this.peers = new Peers({
      ...options,
      epoch: tenure.epoch,
      ready: () => Promise.all([tenure.settled(), this.published()]),
      joined: (node, link) => {
        this.#send(link, this.#sent.whole());
        for (const [{ owing }, question] of this.#questions)
          for (const member of owing) if (parseMember(member).node === node) question.send(member);
      },
    });
  }

  /** Resolves once all changes so far are in MongoDB and on their way to the routers. */
  published(): Promise<void> {
    if (this.#last && (!this.#last.hasBegun || this.draft.isEmpty)) return this.#last.done;
    const next = { done: Promise.resolve(), hasBegun: false };
    next.done = this.#publish(() => (next.hasBegun = true));
    next.done.catch(() => {});
    return (this.#last = next).done;
  }

  async #publish(begin: () => void): Promise<void> {
    using _turn = await this.#writes.acquire('head');
    begin();
    const { tenure } = this.#options;
    const { epoch, version } = this.table;
    const change: Change = { ...this.draft.take(), epoch: tenure.epoch, version: version + 1 };
    if (epoch === 0) change.whole = true;
    this.table.apply(change);
    await this.#write(() => this.stored.publish(change, this.table));
    this.#sent.apply(change);
    for (const link of this.peers.links.values()) this.#send(link, change);
  }

  /** A router that has missed a change must not acknowledge the next. It connects again, and gets the whole table. */
  #send(link: Link<RouterSide>, change: Change): void {
    link.call('follow', change).catch(() => link.destroy());
  }

  /** A router may have listed itself since the last write. It has the table by that, but its clients count too. */
  get #hasNewcomer(): boolean {
    const known = new Set(this.roll.members.map((member) => parseMember(member).node));
    return this.peers.links.keys().some((node) => !known.has(node));
  }

  /** A write is tried for ever, but nobody waits for that unless MongoDB is only between primaries. */
  async #unlessSetBack(writing: Promise<void>, limit: AbortSignal): Promise<void> {
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    this.#waiting.add(reject);
    writing.then(resolve, reject);
    await unlessAborted(promise, limit).finally(() => this.#waiting.delete(reject));
  }

  async #inTurn(write: () => Promise<string[]>): Promise<void> {
    using _turn = await this.#writes.acquire('head');
    await this.#write(write);
  }

  /** Tries until it succeeds, or this leader's time is over. */
  async #write(write: () => Promise<string[]>): Promise<void> {
    const { signal } = this.#ending;
    for (let tries = 1; ; tries++) {
      signal.throwIfAborted();
      try {
        await this.#options.tenure.settled();
        signal.throwIfAborted();
        const members = await write();
        signal.throwIfAborted();
        this.roll.listed(members, performance.now());
        return this.#conclude();
      } catch (err) {
        if (hasCode(err, 'NOT_OWNER')) this.#deposed(err);
        signal.throwIfAborted();
        if (!isTransient(err)) {
          if (tries === 1) this.#options.log.error({ err }, 'The routes cannot be stored');
          for (const reject of this.#waiting) reject(err);
        }
        await sleep(RETRY_MS);
      }
    }
  }

  /** The answers of all members, but for those that have been struck off. `takesMs` is how long one may need. */
  async ask<Answer>(call: (link: Link<RouterSide>, term: number) => Promise<Answer>, takesMs = 0): Promise<Answer[]> {
    const limit = new AbortController();
    const giveUp = () => limit.abort(unavailable('without its majority, the leader cannot make sure of its routers'));
    using _timer = setTimeout(giveUp, (this.#options.outageMs ?? OUTAGE_MS) + takesMs).unref();
    await this.#unlessSetBack(this.published(), limit.signal);
    const count = () => this.stored.count();
    if (this.#hasNewcomer) await this.#unlessSetBack(this.#inTurn(count), limit.signal);
    this.#ending.signal.throwIfAborted();
    const round = this.roll.ask(takesMs);
    const answers: Answer[] = [];
    const send = (member: string) => {
      const { node, term } = parseMember(member);
      const link = this.peers.links.get(node);
      if (!link) return;
      const heard = (answer: Answer) => {
        answers.push(answer);
        this.roll.answered(round, member);
        this.#conclude();
      };
      // It is asked again if it connects again, and is evicted if not.
      call(link, term).then(heard, () => {});
    };
    const over = Promise.withResolvers<void>();
    this.#questions.set(round, { send, over });
    for (const member of round.owing) send(member);
    this.#conclude();
    await unlessAborted(over.promise, limit.signal).finally(() => {
      this.#questions.delete(round);
      this.roll.drop(round);
    });
    return answers;
  }

  #conclude(): void {
    for (const [round, { over }] of this.#questions) {
      if (round.owing.size > 0) continue;
      this.#questions.delete(round);
      over.resolve();
    }
  }

  #tick(): void {
    const { members } = this.roll;
    // Of a router's terms, only the last can still be there.
    const terms = new Map(members.map((member) => [parseMember(member).node, member]));
    const isConnected = (member: string) => {
      const { node } = parseMember(member);
      return this.peers.links.has(node) && terms.get(node) === member;
    };
    for (const action of this.roll.tick(performance.now(), isConnected)) {
      this.#act(action).catch((error: unknown) => {
        if (hasCode(error, 'NOT_OWNER')) this.#deposed(error);
        this.roll.spared(action.member, performance.now());
      });
    }
  }

  async #act({ kind, member }: Action): Promise<void> {
    const { upstream, installation, tenure, log } = this.#options;
    if (kind === 'strike') {
      await this.#inTurn(() => this.stored.strike(member, this.#reachable()));
      // A write that arrived late may have listed it again.
      this.roll.spared(member, performance.now());
      return void removeDeadNodes(upstream, installation).catch(() => {});
    }
    await tenure.settled();
    const found = await evictMember(upstream, member, tenure.epoch, kind === 'probe');
    if (found === 'spared') return this.roll.spared(member, performance.now());
    this.roll.evicted(member, found === 'gone' ? 0 : found.leftMs, performance.now());
    if (found === 'gone') return;
    this.evictions++;
    log.warn({ admin: found.report.admin }, 'A router that does not answer has been evicted');
  }

  #deposed(error: Error): void {
    this.end(error);
    this.peers.destroy();
  }

  /** Nothing more is published, and all who wait get this error. */
  end(error: Error): void {
    clearInterval(this.#ticker);
    this.#ending.abort(error);
    for (const { over } of this.#questions.values()) over.reject(error);
    this.#questions.clear();
  }
}
