// A server that does not lead keeps its journal at the replica's confirmed mark, and takes the lease once that is free.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { hasCode, TildeError } from '../../base/errors.ts';
import type { MemberSettings } from '../../base/settings.ts';
import type { History } from '../../history/history.ts';
import type { Journal } from '../../history/journal/journal.ts';
import { canLead, type Follower, followReplica } from '../../history/replica/follower.ts';
import type { Mark } from '../../history/replica/mark.ts';
import { explain } from '../../upstream/errors.ts';
import { INSTALLATION } from '../../upstream/installation.ts';
import { type Lease, takeLease } from '../../upstream/lease/lease.ts';
import { readLease } from '../../upstream/lease/record.ts';
import { CLUSTER_TIMING, type LeaseState, mayTake, type Owner } from '../../upstream/lease/rules.ts';
import { homeOf } from '../join.ts';
import { restoredPrefix, vetFounder } from '../own-history.ts';
import { readNodes } from '../routers/nodes.ts';
import type { Duty } from './condition.ts';
import type { Node } from './node.ts';
import { hasRoom, StoreWitness } from './relief.ts';

/** How often it reads the lease: beside a leader, without one, and after a failure. */
const LOOK_MS = { led: 100, vacant: 10, failed: 500 };
/** A lease runs out only if MongoDB is away for longer than this. Afterwards its holder has as long to renew it. */
const OUTAGE_MS = 2000;
/** A lease with more left than this was renewed a moment ago. */
const FRESH_MS = CLUSTER_TIMING.lastsMs - 2 * CLUSTER_TIMING.renewMs;

/** What the lease records. A restore gives the installation another prefix in the store. */
export type PlacedMark = Mark & { prefix: string };

export interface Won {
  lease: Lease;
  /** The journal is exactly this. Without it, the journal begins a new replica. */
  mark: PlacedMark | undefined;
}

export interface StandbyOptions {
  node: Node;
  settings: MemberSettings;
  log: Logger;
  hook: History['hook'];
  /** Why its last term failed. It then leaves the lease to others for a while. */
  failure: TildeError | undefined;
}

const markOf = (lease: { mark?: unknown } | null) => (lease?.mark ?? undefined) as PlacedMark | undefined;

export class Standby {
  readonly #options: StandbyOptions;
  readonly #owner: Owner;
  readonly #abstainsUntilMs: number;
  readonly #witness = new StoreWitness();
  #following: { prefix: string; follower: Follower } | undefined;
  /** Set while its own journal is to take the place of the replica. Undefined until that has been looked up. */
  #restore: { prefix: string } | null | undefined;
  #first: LeaseState | null | undefined;
  #readMs = Infinity;
  #graceUntilMs = 0;
  #behindSinceMs: number | undefined = performance.now();
  #problem: string | null = 'It has not caught up with the replica yet.';
  #fix: string | null = null;
  #hasRoom = false;
  #logged: string | undefined;

  constructor(options: StandbyOptions) {
    const { node, settings, failure } = options;
    this.#options = options;
    this.#owner = { boot: node.boot, home: homeOf(settings), admin: node.admin };
    this.#abstainsUntilMs = performance.now() + (failure ? CLUSTER_TIMING.lastsMs : 0);
  }

  duty(): Duty {
    const { failure } = this.#options;
    const lagMs = this.#behindSinceMs === undefined ? 0 : Math.round(performance.now() - this.#behindSinceMs);
    const abstains = failure && performance.now() < this.#abstainsUntilMs;
    if (abstains)
      return { role: 'standby', lagMs, problem: `It could not lead. ${failure.message}`, fix: failure.hint };
    const fitness = { couldRelieve: this.#witness.couldRelieve, hasRoom: this.#hasRoom };
    return { role: 'standby', lagMs, problem: this.#problem, fix: this.#fix, ...fitness };
  }

  /** Undefined once the signal has fired. It rejects if this directory can never be one of the cluster's. */
  async untilWon(signal: AbortSignal): Promise<Won | undefined> {
    const { node, log } = this.#options;
    // A download is cut short too.
    const stop = () => void this.#following?.follower.close().catch(() => {});
    signal.addEventListener('abort', stop);
    try {
      while (!signal.aborted) {
        let pauseMs = LOOK_MS.failed;
        try {
          const won = await this.#look(signal);
          if (won) return won;
          pauseMs = node.router.leader()?.connected ? LOOK_MS.led : LOOK_MS.vacant;
          this.#problem = this.#fix = null;
          this.#logged = undefined;
        } catch (cause) {
          if (hasCode(cause, 'STARTUP_FAILED', 'WRONG_DEPLOYMENT')) throw cause;
          const { message, hint } = explain(cause);
          [this.#problem, this.#fix] = [message, hint];
          if (this.#logged !== message && !signal.aborted) log.warn(`This server cannot take over. ${message} ${hint}`);
          this.#logged = message;
        }
        await sleep(pauseMs, undefined, { signal }).catch(() => {});
      }
      return undefined;
    } finally {
      signal.removeEventListener('abort', stop);
      await this.#following?.follower.close();
    }
  }

  async #catchUp(mark: PlacedMark): Promise<void> {
    const { node, settings, hook } = this.#options;
    const { prefix } = mark;
    if (this.#following?.prefix !== prefix) {
      await this.#following?.follower.close();
      const latest = async () => markOf(await readLease(node.upstream, node.record.installation));
      const location = { stateDir: settings.stateDir, url: settings.store, prefix };
      const isOwn = (journal: Journal) => journal.meta(INSTALLATION) === node.record.installation;
      this.#following = { prefix, follower: await followReplica({ ...location, latest, isOwn, hook }) };
    }
    this.#behindSinceMs ??= performance.now();
    const { follower } = this.#following;
    await follower.catchUp(mark);
    this.#behindSinceMs = undefined;
    this.#hasRoom = hasRoom(settings.stateDir);
    this.#witness.saw(mark.last, () => follower.probe());
  }

  /** Two machines can have one host name, so a holder with this one's home has ended only if it has stopped renewing. */
  #mayTake(state: LeaseState | null): boolean {
    this.#first ??= state;
    const isRenewed = !!state?.owner && (state.epoch !== this.#first?.epoch || state.serial !== this.#first.serial);
    if (isRenewed && this.#restore) {
      const message = `This state directory was restored from a backup, and ${state.owner?.home} is leading its cluster.`;
      throw new TildeError('STARTUP_FAILED', message, "Stop the cluster's other servers, and start this one first.");
    }
    if (isRenewed && state.leftMs > 0) return false;
    const isAnothers = !!state?.owner?.admin && state.owner.boot !== this.#owner.boot;
    if (isAnothers && (state.leftMs > FRESH_MS || performance.now() < this.#graceUntilMs)) return false;
    return mayTake(state, this.#owner) && performance.now() >= this.#abstainsUntilMs;
  }

  /** The routers that the last leader admitted would refuse this one as it did, and be evicted for that. */
  async #checkWelcome(): Promise<void> {
    const { router, upstream, record } = this.#options.node;
    const refusal = router.refusal();
    const nodes = refusal ? await readNodes(upstream, record.installation) : [];
    if (nodes.some(({ _id, leftMs, problem }) => _id !== router.id && leftMs > 0 && !problem))
      throw new TildeError('NO_LEADER', `The last leader refused it. ${refusal}`, 'Set it up as the other nodes are.');
  }

  /** Once a mark has the restored journal's prefix, the replica is that journal's, and may have gone on since. */
  async #isRestored(mark: PlacedMark | undefined): Promise<boolean> {
    const { node, settings } = this.#options;
    if (this.#restore === undefined) {
      const prefix = await restoredPrefix(settings, node.record.installation);
      this.#restore = prefix === undefined ? null : { prefix };
    }
    if (this.#restore?.prefix === mark?.prefix) this.#restore = null;
    return this.#restore !== null;
  }

  async #look(signal: AbortSignal): Promise<Won | undefined> {
    const { node, settings } = this.#options;
    const { upstream, record } = node;
    const state = await readLease(upstream, record.installation, signal);
    if (performance.now() - this.#readMs > OUTAGE_MS) this.#graceUntilMs = performance.now() + OUTAGE_MS;
    this.#readMs = performance.now();
    const restored = await this.#isRestored(markOf(state));
    const seen = restored ? undefined : markOf(state);
    if (seen) await this.#catchUp(seen);
    if (!canLead(seen))
      throw new TildeError('JOURNAL_TOO_NEW', 'A later release of Tilde has led this cluster.', 'Upgrade this node.');
    await node.ownAddress.confirm(node.admin, signal);
    if (!this.#mayTake(state) || signal.aborted) return undefined;
    await this.#checkWelcome();
    const after = seen ? 0 : await vetFounder(settings, upstream, record);
    const lease = await takeLease(upstream, record.installation, this.#owner, CLUSTER_TIMING, after);
    if (!lease) return undefined;
    await using stack = new AsyncDisposableStack();
    stack.defer(() => lease.release());
    // The last leader may have confirmed more since that look.
    const mark = restored ? undefined : markOf(lease);
    if (!mark !== !seen || !canLead(mark)) return undefined;
    if (mark) await this.#catchUp(mark);
    stack.move();
    return { lease, mark };
  }
}
