// A secondary that lags may still hold what a copy had before: another branch, or half of a change. So a command waits
// there until the member has all that the primary had when Tilde last changed what the command touches.
//
// `afterClusterTime` would do that for some commands only, and not for `getMore` or `listCollections`. Members tell
// their times in `hello`, which needs no login.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Timestamp } from 'bson';
import type { ClusterTime } from '../contract.ts';
import { Wait } from '../refusal.ts';
import type { Request } from '../request.ts';
import { type Binding, ownSince } from '../routes.ts';
import type { Member, Topology } from '../upstream/topology.ts';

const POLL_MS = 20;
/** About an hour's worth. A member that lags by more serves no branch. */
const MAX_SAMPLES = 4096;
/** Below drivers' `connectTimeoutMS`. After it, MongoDB judges the login by what it has. */
const LOGIN_WAIT_MS = 5000;
/** Tilde makes these users, and hands out their URIs at once. */
const OWN_LOGIN = /^[^.]*\.tilde-/;

/** All that the primary had written by `atMs` has a cluster time of at most `time`. */
interface Sample {
  atMs: number;
  time: bigint;
}

const bigintOf = (time: ClusterTime | Timestamp | null | undefined): bigint =>
  time ? (BigInt(time.t) << 32n) | BigInt(time.i) : 0n;

/** Reads of every concern see this much there, and no rollback takes it away. */
const committedAt = ({ hello }: Member): bigint => bigintOf(hello?.lastWrite?.majorityOpTime?.ts);

export class Lag {
  readonly #topology: Topology;
  readonly #samples: Sample[] = [];
  readonly #polls = new Map<Member, Promise<unknown>>();
  readonly #polledAtMs = new WeakMap<Member, number>();

  constructor(topology: Topology) {
    this.#topology = topology;
  }

  /** Call it whenever a member has answered. */
  review(): void {
    const { primary } = this.#topology;
    const last = this.#samples.at(-1);
    if (!primary?.hello?.lastWrite || primary.askedAtMs <= (last?.atMs ?? 0)) return;
    const time = bigintOf(primary.hello.lastWrite.opTime.ts);
    if (last?.time === time) last.atMs = primary.askedAtMs;
    else if (this.#samples.push({ atMs: primary.askedAtMs, time }) > MAX_SAMPLES) this.#samples.shift();
  }

  /** The member has all that was written before this moment. */
  #freshAtMs(member: Member): number {
    const committed = committedAt(member);
    return this.#samples.findLast(({ time }) => time <= committed)?.atMs ?? 0;
  }

  /** Throws a `Wait`, unless the member may run this request now. */
  check(request: Request, member: Member, beganAtMs: number): void {
    if (member === this.#topology.primary) return;
    const neededMs =
      request.command.kind === 'hello' ? this.#forLogin(request, beganAtMs) : this.#forData(request, member);
    if (neededMs === 0) return;
    // A route's own times hold even if the proxy still takes a deposed primary for the real one.
    const lacks = ({ route }: Binding) => bigintOf(ownSince(route)) > committedAt(member);
    if (neededMs >= this.#freshAtMs(member) || request.bindings.some(lacks))
      throw new Wait('secondary', this.#poll(member, neededMs));
  }

  #forLogin({ message }: Request, beganAtMs: number): number {
    const user = message.text(message.get(message.body, 'saslSupportedMechs')) ?? '';
    const waits = OWN_LOGIN.test(user) && this.#topology.up && performance.now() - beganAtMs < LOGIN_WAIT_MS;
    return waits ? beganAtMs : 0;
  }

  #forData({ command, touches, bindings }: Request, member: Member): number {
    // A secondary refuses it, and so tells the driver to look for the primary.
    if (touches.length === 0 || (command.kind === 'write' && member.election === undefined)) return 0;
    let neededMs = 0;
    for (const { gate } of bindings) if (gate) neededMs = Math.max(neededMs, gate.changedAtMs(touches));
    return neededMs;
  }

  /** One look at the member, and at the primary if need be, for all who wait. */
  #poll(member: Member, neededMs: number): Promise<unknown> {
    const poll = this.#polls.get(member) ?? this.#look(member, neededMs).finally(() => this.#polls.delete(member));
    this.#polls.set(member, poll);
    return poll;
  }

  async #look(member: Member, neededMs: number): Promise<void> {
    await sleep(Math.max(0, (this.#polledAtMs.get(member) ?? 0) + POLL_MS - performance.now()));
    this.#polledAtMs.set(member, performance.now());
    const { primary } = this.#topology;
    if (primary && (this.#samples.at(-1)?.atMs ?? 0) <= neededMs) await this.#topology.probe(primary);
    await this.#topology.probe(member);
  }
}
