// A leader that is cut off from the store, or whose disk is full, renews its lease and serves nothing. It gives way to
// a standby that is better off. While all of them have the same trouble, a takeover would only cost more.
import { setTimeout as sleep } from 'node:timers/promises';
import { TildeError } from '../../base/errors.ts';
import { freeBytes } from '../../features/monitoring/resources.ts';
import { HEARTBEAT_MS } from '../../upstream/installation.ts';
import type { Node } from './node.ts';
import { survey } from './status.ts';

/** A leader's heartbeat moves the mark within this. */
const STILL_MS = HEARTBEAT_MS + 2000;
/** A store that comes back for all nodes has taken the leader's next try within this. */
const PROVEN_MS = 10_000;
/** A disk that a passing spill has filled has room again within this. */
const FULL_MS = 5000;
/** Twice what the journal's log keeps. With less, a standby would soon be full too. */
const ROOM_BYTES = 64 * 2 ** 20;
const LOOK_MS = 1000;

/** The standby's side. It tries the store only while the mark stands still. */
export class StoreWitness {
  #last: number | undefined;
  #nextMs = Infinity;
  #isProbing = false;
  #works: { sinceMs: number; untilMs: number } | undefined;

  get couldRelieve(): boolean {
    return !!this.#works && this.#works.untilMs - this.#works.sinceMs >= PROVEN_MS;
  }

  saw(last: number, probe: () => Promise<void>): void {
    if (last !== this.#last) [this.#last, this.#nextMs, this.#works] = [last, performance.now() + STILL_MS, undefined];
    if (!this.#isProbing && performance.now() >= this.#nextMs) void this.#try(last, probe);
  }

  async #try(last: number, probe: () => Promise<void>): Promise<void> {
    this.#isProbing = true;
    const succeeded = await probe().then(
      () => true,
      () => false,
    );
    this.#isProbing = false;
    if (last !== this.#last) return;
    const nowMs = performance.now();
    // The store may have stalled between two answers that are far apart.
    const sinceMs = this.#works && nowMs - this.#works.untilMs < PROVEN_MS / 2 ? this.#works.sinceMs : nowMs;
    this.#works = succeeded ? { sinceMs, untilMs: nowMs } : undefined;
    this.#nextMs = nowMs + LOOK_MS;
  }
}

export const hasRoom = (stateDir: string): boolean => freeBytes(stateDir) >= ROOM_BYTES;

export interface Troubles {
  /** Why the last shipment failed. */
  store(): string | null;
  capture(): TildeError | undefined;
}

/** The leader's side. Resolves with the `boot` of the standby to give way to, and rejects once the signal fires. */
export async function untilRelieved({ upstream, record }: Node, troubles: Troubles, signal: AbortSignal) {
  for (let fullMs = 0; ; ) {
    await sleep(LOOK_MS, undefined, { signal, ref: false });
    const stopReason = troubles.capture();
    fullMs = stopReason?.code === 'DISK_FULL' ? fullMs + LOOK_MS : 0;
    if (fullMs < FULL_MS && troubles.store() === null) continue;
    const found = await survey(upstream, record.installation).catch(() => undefined);
    signal.throwIfAborted();
    const ready = found?.nodes.filter(({ status }) => status.role === 'standby' && status.state === 'ok');
    const roomy = ready?.find((node) => node.hasRoom);
    if (roomy && stopReason && fullMs >= FULL_MS) return { boot: roomy.boot, reason: stopReason };
    const [fit, problem] = [ready?.find(({ couldRelieve }) => couldRelieve), troubles.store()];
    if (!fit || problem === null) continue;
    const message = `Only this server cannot write to the store. ${problem}`;
    const hint = 'Check its way to the store, and its credentials.';
    return { boot: fit.boot, reason: new TildeError('STORE_UNAVAILABLE', message, hint) };
  }
}
