// Takes one request of a connection at a time from the client to the upstream, and its replies back.
import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from './client.ts';
import type { Context } from './context.ts';
import { checkRetry, outlivedLease, unknownOutcome, vouchFor } from './gate/doubt.ts';
import type { Gate } from './gate/gate.ts';
import {
  afterBarrier,
  enter,
  leave,
  loseTrack,
  needsBarrier,
  trackCursor,
  trackFailure,
  wasEvicted,
} from './gate/passage.ts';
import { boundedWait, deductWait } from './gate/patience.ts';
import { checkLength } from './names/guards.ts';
import { completesLogin, poseAsRouter } from './names/handshake.ts';
import { rewriteReply } from './names/replies.ts';
import type { Ticket } from './receipts/desk.ts';
import { CODES, cursorGone, outcomeUnknown, Refusal, refusalOf, TRANSIENT, upstreamLost, Wait } from './refusal.ts';
import { absentMember, type Caller, poseAsMember } from './replica-set/hello.ts';
import type { Seat } from './replica-set/seats.ts';
import { Request } from './request.ts';
import { type Link, NOT_PRIMARY, type ReplyReader } from './upstream/link.ts';
import { afterStepDown, asRetryable, refusedStatement } from './upstream/step-down.ts';
import { streamBatch } from './wire/batch-stream.ts';
import { type Channel, retain } from './wire/channel.ts';
import type { Diversion } from './wire/framer.ts';
import { OP_QUERY, opReply, QUERY_COMMANDS, queryAsMessage } from './wire/legacy.ts';
import { bodyOf, Flag, Message, messageIn, opCodeAt, opMsg, streamedMsg } from './wire/message.ts';
import { giveBack } from './wire/spare-buffers.ts';

/** No shorter message has enough names to outgrow MongoDB's limit. */
const LONG_MESSAGE_BYTES = 1_000_000;
const NO_LEASE = 'This Tilde router has no lease, so it serves nobody. Its log and its /readyz say why.';
const PRIMARY_POLL_MS = 20;
const NEVER = () => new Promise<never>(() => {});

export interface Peer {
  readonly channel: Channel;
  readonly hungUp: boolean;
  next(): void;
  loginChanged(): void;
  close(): void;
  fail(error: unknown): void;
}

export class Exchange implements ReplyReader {
  /** `held` is before the upstream, `sent` and `streaming` are at it, and `finishing` is after it or in its place. */
  state: 'idle' | 'held' | 'sent' | 'streaming' | 'finishing' = 'idle';
  beganAtMs = 0;
  /** What its request last had to wait for. */
  heldFor: Wait['reason'] | undefined;
  /** The proxy is stopping, and can tell this client so only by turning a command away. */
  dismissed = false;
  readonly client: Client;
  readonly #context: Context;
  readonly #peer: Peer;
  #request: Request | undefined;
  #ticket: Ticket | undefined;
  /** What the next reply answers. In an exhaust chain that is the reply before it. */
  #responseTo = 0;
  #legacy = false;
  #sentAtMs = 0;
  /** The connection's first `hello`, until it is answered. It can be sent again to another member. */
  #greeting: Buffer | undefined;
  #lastHello: Buffer | undefined;
  /** The link is gone, and with it the login. A driver has to replace the connection. */
  #lost = false;

  constructor(context: Context, peer: Peer, seat?: Seat) {
    this.#context = context;
    this.#peer = peer;
    this.client = new Client(context, seat);
  }

  /** Its request waits at the upstream for news, and may do so for long. */
  get awaiting(): boolean {
    return this.state === 'sent' && !!this.#request?.awaits;
  }

  /** This is how a driver watches the server. */
  get monitoring(): boolean {
    return this.awaiting && this.#request?.command.kind === 'hello' && !this.#greeting;
  }

  get irreplaceable(): boolean {
    return this.state === 'sent' && !!this.#request?.lasts && !this.#request.retryLabel;
  }

  begin(bytes: Buffer, start: number, end: number): void {
    this.beganAtMs = performance.now();
    this.client.beginRequest();
    this.#responseTo = bytes.readInt32LE(start + 4);
    this.#legacy = opCodeAt(bytes, start) === OP_QUERY;
    if (!this.#legacy) return this.#attempt(bytes, start, end, this.beganAtMs);
    const frame = queryAsMessage(bytes.subarray(start, end));
    this.#attempt(frame, 0, frame.length, this.beganAtMs);
  }

  /** Whether the driver is to look for another router. Behind a balancer it has no other, and monitors none. */
  get isShunning(): boolean {
    const { permit, limits } = this.#context;
    return !!permit && permit.withdrawnMs > limits.shunMs && !this.client.balanced;
  }

  #attempt(bytes: Buffer, start: number, end: number, nowMs: number): void {
    const request = new Request(new Message(bytes, start, end), this.#context, this.client);
    this.#request = request;
    let link = this.client.link;
    try {
      if (this.#lost) return this.#interrupt();
      if (this.#legacy && !QUERY_COMMANDS.has(request.command.name)) {
        throw new Refusal(
          'UnsupportedOpQueryCommand',
          'OP_QUERY serves only handshakes and logins. Upgrade the driver.',
        );
      }
      request.inspect();
      if (request.command.kind === 'hello') this.client.greet(request.message);
      if (end - start > LONG_MESSAGE_BYTES) checkLength(request.message);
      const { stopping } = this.#context;
      if (stopping === 'leaving' && link && request.command.kind === 'hello') return this.#interrupt();
      if (request.command.kind === 'hello' && this.isShunning) throw new Refusal('HostUnreachable', NO_LEASE);
      if (this.dismissed && request.repeatable) return this.#interrupt();
      if (stopping && request.transaction?.state === 'new') throw new Wait('shutdown', NEVER());
      if (request.answer) return this.#finishWith(request.answer());
      const { seat } = this.client;
      if (seat?.member) this.#context.replicaSet?.lag.check(request, seat.member, this.beganAtMs);
      else if (seat) return this.#standIn(request, seat);
      if (!link) {
        link = this.#connect(nowMs);
        if (request.command.kind === 'hello') this.#greeting = Buffer.from(bytes.subarray(start, end));
      }
    } catch (error) {
      if (error instanceof Wait) return this.#hold(error, retain(bytes, start, end));
      if (error instanceof Refusal) return this.#refuse(error);
      throw error;
    }
    this.state = 'sent';
    this.#sentAtMs = nowMs;
    enter(request, link, nowMs);
    this.#ticket = this.#context.desk?.open(request, link.host);
    if (nowMs > this.beganAtMs) deductWait(request, nowMs - this.beganAtMs);
    // The gate has to know when a `w: 0` write is over, so the upstream is made to answer it.
    if (request.silent) request.message.clearFlag(Flag.moreToCome);
    if (request.preceding) link.ask(request.preceding, this.#context.limits.errandMs).catch(() => {});
    link.send(request.message, this);
  }

  #connect(nowMs: number): Link {
    const { topology } = this.#context;
    const member = this.client.seat?.member;
    const lost = (error: Error) => this.#linkLost(error);
    const link = member ? topology.connectTo(member, lost) : topology.connect(lost);
    if (link) {
      this.client.link = link;
      return link;
    }
    if (nowMs - this.beganAtMs < this.#context.limits.primaryWaitMs) throw new Wait('primary', sleep(PRIMARY_POLL_MS));
    throw new Refusal('HostUnreachable', "MongoDB has no primary in reach. See the server's log.");
  }

  #caller(seat: Seat): Caller {
    const { options, replicaSet } = this.#context;
    return { options, seats: replicaSet?.seats as Caller['seats'], seat, ends: this.#peer.channel.ends };
  }

  /** The seat's member is out of reach, or has left the set. */
  #standIn(request: Request, seat: Seat): void {
    const roster = this.#context.replicaSet?.seats.roster;
    if (request.command.kind !== 'hello' || !roster || this.client.link) return this.#interrupt();
    this.#finishWith(Promise.resolve(absentMember(this.#caller(seat), roster)));
  }

  #hold(wait: Wait, frame: Buffer): void {
    const { reason } = wait;
    const request = this.#request;
    const heldAtMs = performance.now();
    this.state = 'held';
    this.heldFor = reason;
    // Whoever has shut the gate may be waiting for the locks of a transaction that this client has given up.
    const { transactions, limits } = this.#context;
    const givenUp = reason === 'gate' && request?.transaction && transactions.supersededBy(request.transaction);
    if (givenUp) this.client.link?.ask(givenUp.abortCommand, limits.errandMs).catch(() => {});
    const resume = (step: (nowMs: number) => void) => {
      if (this.#request !== request) return;
      const nowMs = performance.now();
      if (reason === 'gate' || reason === 'checkout') this.#context.metrics.waits[reason].observe(nowMs - heldAtMs);
      step(nowMs);
    };
    boundedWait(request, wait, heldAtMs - this.beganAtMs)
      .then(
        () => resume((nowMs) => this.#attempt(frame, 0, frame.length, nowMs)),
        (error: unknown) => resume(() => this.#refuse(refusalOf(error, 'OperationFailed'))),
      )
      .catch((error: unknown) => this.#peer.fail(error));
  }

  reply(message: Message): void {
    const request = this.#request;
    if (!request || this.state !== 'sent') return;
    // To answer a request, MongoDB has read all of it.
    giveBack(request.message.bytes);
    const more = (message.flags & Flag.moreToCome) !== 0;
    if (wasEvicted(request, this.#sentAtMs)) return more ? this.#peer.close() : this.#refuse(cursorGone());
    const isLate = outlivedLease(request, this.#sentAtMs);
    if (isLate && more) return this.#peer.close();
    if (!this.#read(request, message)) return;
    const doubt = checkRetry(request, message);
    if (doubt) return this.#refuse(doubt);
    if (isLate || request.finish || (needsBarrier(request) && !more)) {
      const body = bodyOf(message.toBuffer());
      const finish = async () => request.finish?.(body) ?? (needsBarrier(request) ? afterBarrier(request, body) : body);
      return this.#finishWith(isLate ? vouchFor(request, this.#sentAtMs).then(finish) : finish());
    }
    if (request.command.kind === 'hello') return this.#greet(message);
    if (this.#legacy) return this.#answer(bodyOf(message.toBuffer()));
    if (!request.silent) {
      message.writeTo(this.#peer.channel);
      this.#peer.channel.flush();
    }
    this.#replied(message);
  }

  #greet(reply: Message): void {
    const frame = reply.toBuffer();
    this.#lastHello = bodyOf(frame);
    if (this.#legacy) return this.#answer(this.#lastHello);
    if (!this.#request?.silent) this.#peer.channel.write(frame);
    this.#replied(reply);
  }

  /** Gives a monitor that streams `hello` the last one again. */
  wake(): void {
    const request = this.#request;
    if (!request || !this.monitoring || !this.#lastHello) return;
    if (!(request.message.flags & Flag.exhaustAllowed) || request.silent || this.#peer.channel.congested) return;
    this.#peer.channel.write(streamedMsg(this.#lastHello, this.#responseTo));
  }

  /** Rewrites a reply and learns from it. Returns false if the link was dropped for it. */
  #read(request: Request, reply: Message): boolean {
    const { client } = this;
    const link = client.link as Link;
    const { kind, name } = request.command;
    const outcome = rewriteReply(reply, request);
    this.#closeTicket(reply);
    const refused = outcome.failedInPart ? refusedStatement(request, reply) : 0;
    const steppedDown = refused !== 0 || (outcome.code !== 0 && NOT_PRIMARY.has(outcome.code));
    if (client.seat) {
      if (kind === 'hello') poseAsMember(reply, this.#caller(client.seat));
      // A driver follows the primary itself. MongoDB hangs up where no reply can tell it to.
      if (steppedDown && request.silent) link.closed();
      if (!link.open) return false;
    } else {
      const service = client.balanced ? this.#context.service : undefined;
      const isDeposed = steppedDown || (kind === 'hello' && !poseAsRouter(reply, service));
      if (isDeposed && this.#context.topology.doubt(link)) return false;
    }
    this.#greeting = undefined;
    if (outcome.concernCode !== 0) this.#missedConcern(request, link, outcome.concernCode);
    if (refused !== 0) request.finish = async (body) => asRetryable(body, refused);
    if (outcome.code === CODES.Unauthorized) client.forgetIdentity();
    if ((kind === 'hello' || kind === 'login') && this.#context.options.upstream.authenticated) {
      const loggedIn = completesLogin(reply);
      if (loggedIn || name === 'logout') this.#logOut();
      if (loggedIn) request.finish = (body) => this.#admit(body);
      // A login cannot be checked on a link that goes on streaming replies.
      if (loggedIn && reply.flags & Flag.moreToCome) link.closed();
      if (!link.open) return false;
    }
    if (outcome.code !== 0) trackFailure(request, outcome.code, reply);
    trackCursor(request, outcome, link);
    return true;
  }

  /** The write was made, so its reply is kept. */
  #missedConcern(request: Request, link: Link, code: number): void {
    request.hasty = true;
    if (!NOT_PRIMARY.has(code) || this.client.seat) return;
    request.finish = async (body) => {
      const kept = await afterStepDown(request, link, body);
      const final = needsBarrier(request) ? await afterBarrier(request, kept) : kept;
      this.#context.topology.wakeMonitors();
      return final;
    };
  }

  #logOut(): void {
    this.client.loggedIn = false;
    this.client.user = null;
    this.client.forgetIdentity();
    this.#peer.loginChanged();
  }

  /** Holds back the reply that completes a login, and with it the client's next request, until the login is checked. */
  async #admit(body: Buffer): Promise<Buffer> {
    try {
      await this.client.admit(this.#peer.channel.ends);
      this.#peer.loginChanged();
      return body;
    } catch (error) {
      // MongoDB has the user logged in on this link. The next request gets a new one.
      this.client.link?.closed();
      this.#lost = false;
      this.#logOut();
      throw error;
    }
  }

  #replied(reply: Message): void {
    if (!(reply.flags & Flag.moreToCome)) return this.#done();
    this.state = 'sent';
    this.#responseTo = reply.requestId;
    if (this.#peer.hungUp) this.#peer.close();
    else this.#pushBack();
  }

  #pushBack(): void {
    if (this.#peer.channel.congested && !this.#peer.hungUp) this.client.link?.channel.pause();
  }

  divert(beginning: Buffer): Diversion | undefined {
    const request = this.#request;
    if (this.state !== 'sent' || !request?.home || request.batch || request.silent || request.awaits) return undefined;
    if (request.written.length > 0 || request.transaction || outlivedLease(request, this.#sentAtMs)) return undefined;
    const link = this.client.link as Link;
    const diversion = streamBatch(beginning, {
      growth: request.home.spelledBytes.length - request.home.physicalBytes.length,
      send: (bytes, start, end) => {
        this.#peer.channel.write(bytes, start, end);
        this.#pushBack();
      },
      rewrite: (reply) => this.#read(request, reply),
      finished: (reply) => {
        link.answered(reply);
        if (this.#request === request) this.#replied(reply);
      },
    });
    if (diversion) this.state = 'streaming';
    return diversion;
  }

  #finishWith(body: Promise<Uint8Array>): void {
    this.#leave(performance.now());
    this.state = 'finishing';
    body
      .then(
        (bytes) => this.#answer(bytes),
        (error: unknown) => this.#refuse(refusalOf(error, 'OperationFailed')),
      )
      .catch((error: unknown) => this.#peer.fail(error));
  }

  #refuse(refusal: Refusal): void {
    const { refusals } = this.#context.metrics;
    refusals[refusal.codeName] = (refusals[refusal.codeName] ?? 0) + 1;
    if (refusal.codeName === 'InterruptedAtShutdown') this.#context.topology.wakeMonitors();
    const { transaction, retryLabel } = this.#request ?? {};
    if (transaction && refusal.label(retryLabel) === TRANSIENT) void this.#context.transactions.giveUp(transaction);
    this.#answer(refusal.toBson(retryLabel));
  }

  #answer(body: Uint8Array): void {
    if (!this.#request?.silent) this.#peer.channel.write((this.#legacy ? opReply : opMsg)(body, this.#responseTo));
    this.#done();
  }

  #leave(nowMs: number): void {
    if (this.#request && (this.state === 'sent' || this.state === 'streaming')) leave(this.#request, nowMs);
  }

  #done(): void {
    const nowMs = performance.now();
    const request = this.#request;
    if (request && !request.awaits)
      this.#context.metrics.requests[request.command.timer]?.observe(nowMs - this.beganAtMs);
    this.#reset(nowMs);
    this.#peer.next();
  }

  #closeTicket(reply?: Message): void {
    if (this.#ticket) this.#context.desk?.close(this.#ticket, reply);
    this.#ticket = undefined;
  }

  #reset(nowMs: number): void {
    // A driver that has no reply to a statement gives its transaction up.
    const unanswered = this.#peer.hungUp && this.#request?.command.kind !== 'end' && this.#request?.transaction;
    if (unanswered) void this.#context.transactions.giveUp(unanswered);
    this.#closeTicket();
    this.#leave(nowMs);
    this.state = 'idle';
    this.#request = this.heldFor = undefined;
  }

  #linkLost(error: Error): void {
    const greeting = this.#greeting;
    this.client.link = this.#greeting = undefined;
    if (greeting && this.state === 'sent' && performance.now() - this.beganAtMs < this.#context.limits.primaryWaitMs) {
      // The bytes of the request that was sent have been read over since.
      this.#request = new Request(messageIn(greeting), this.#context, this.client);
      return this.#hold(new Wait('primary', sleep(PRIMARY_POLL_MS)), greeting);
    }
    this.#lost = true;
    if (this.#request && this.state === 'sent') loseTrack(this.#request);
    if (this.state === 'idle' || this.state === 'finishing') return;
    this.#context.host.log('code' in error ? 'debug' : 'warn', 'The proxy lost a connection to the upstream', {
      problem: error.message,
    });
    this.#interrupt();
  }

  /** An error that a driver retries on, where one can be sent. Closing the connection instead would fail writes. */
  #interrupt(): void {
    const request = this.#request;
    // Behind a balancer, the Node driver repeats a read on the same connection unless that has closed.
    const mustClose = this.client.balanced && !request?.retryLabel && !request?.lasts;
    if (request && !request.silent && request.command.kind !== 'hello' && this.state !== 'streaming' && !mustClose) {
      if (request.lasts && this.state === 'sent') return this.#refuse(unknownOutcome(request, this.#sentAtMs));
      // A retryable write that was not sent may be the second try of one that was.
      return this.#refuse(request.lasts && request.retryLabel ? outcomeUnknown() : upstreamLost());
    }
    this.#reset(performance.now());
    this.#peer.close();
  }

  /** Whether the upstream may be changing something for this request, so that only its reply tells when it is over. */
  get #writing(): boolean {
    const request = this.#request;
    return !!request && (request.written.length > 0 || request.silent || request.transaction !== undefined);
  }

  interruptRead(gate: Gate): void {
    const request = this.#request;
    if ((this.state !== 'sent' && this.state !== 'streaming') || this.awaiting || this.#writing) return;
    // After an error of the proxy's own, a driver would send nothing at all until its next heartbeat.
    if (request?.bindings.some((binding) => binding.gate === gate)) this.#peer.close();
  }

  /** The client has left. Returns false while a request still has to run to its end. */
  abandon(): boolean {
    if (this.state === 'finishing' || (this.state === 'held' ? this.#request?.silent : this.#writing)) return false;
    this.#reset(performance.now());
    const { link, balanced } = this.client;
    // As on a mongos, what was pinned to the connection ends with it. Its driver will not come back for it.
    if (link && balanced) {
      const { cursors, transactions } = this.#context;
      cursors.killOn(link);
      void transactions.abort(transactions.open.values().filter((transaction) => transaction.link === link));
      link.pin();
      const unpin = () => link.unpin();
      link.ask({ ping: 1, $db: 'admin' }, this.#context.limits.errandMs).then(unpin, unpin);
    }
    link?.retire();
    return true;
  }
}
