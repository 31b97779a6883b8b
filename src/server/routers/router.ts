// A proxy that follows the cluster's table under a lease of its own. Every process of a cluster has one.
import { randomUUID } from 'node:crypto';
import type { Logger } from 'pino';
import type { Bequest, Certificate, LocalProxy, ProxyHost, ProxyOptions } from '../../../proxy/contract.ts';
import { sharedNowMs } from '../../../proxy/gate/permit.ts';
import { metricText } from '../../../proxy/metrics.ts';
import { tryWithin } from '../../base/async/within.ts';
import { TildeError } from '../../base/errors.ts';
import type { Settings } from '../../base/settings.ts';
import type { Upstream } from '../../upstream/connection.ts';
import { LEADER_WAIT_MS, type Leader, LeaderLink } from './leader-link.ts';
import { Maps, withMapped } from './maps.ts';
import { Membership, memberOf, type Step } from './membership.ts';
import { enrol, type Line, type Report, removeNode, renew } from './nodes.ts';
import type { RouterSide } from './protocol.ts';
import { listMember, unlistMember } from './stored-table.ts';
import { type Change, isLater, Table } from './table.ts';

/** How long a stop waits for the leader, and then for MongoDB. Without them, its lease runs out by itself. */
const LEAVE_MS = 2000;
/** A problem is logged once it has lasted this long. */
const COMPLAIN_MS = 3000;

export interface RouterOptions {
  /** It must last as long as the router. */
  upstream: Upstream;
  installation: string;
  token: string;
  proxy: Omit<ProxyOptions, 'routes' | 'shut' | 'mapped' | 'leased'>;
  maps: Settings['maps'];
  /** `startProxy` gives the proxy a thread of its own, and `serve` runs it on this one. */
  run(options: ProxyOptions, host: ProxyHost): Promise<LocalProxy>;
  /** It is asked twice a second, and must return plain data. */
  report(): Report;
  log: Logger;
  failed(error: Error): void;
  leaderWaitMs?: number;
}

/** It listens at once, and holds commands until it has the table and its lease. */
export async function startRouter(options: RouterOptions): Promise<Router> {
  const started = Promise.withResolvers<LeaderLink>();
  const ask: LeaderLink['ask'] = async (...call) => await (await started.promise).ask(...call);
  const maps = new Maps(options.maps);
  const mapped = options.maps.map(({ database }) => database);
  const proxy = await options.run(
    { ...options.proxy, mapped, routes: { version: 0, set: [], removed: [] }, shut: [], leased: true },
    {
      resolve: (name) => ask((link) => link.call('resolve', maps.target(name))),
      load: (...call) => ask((link) => link.call('load', ...call)),
      barrier: (...call) => ask((link) => link.call('barrier', ...call)),
      async aliases() {
        const all = await ask((link) => link.call('aliases'));
        const branches = all.filter(({ alias }) => alias.includes('~'));
        return withMapped(branches, options.maps);
      },
      command: (...call) => ask((link) => link.call('command', ...call), false),
      log: (level, message, fields) => options.log[level](fields, message),
      failed: (error) => options.failed(error),
    },
  );
  return new Router(options, proxy, maps, started.resolve);
}

export class Router {
  /** The `_id` of its document. */
  readonly id = randomUUID();
  readonly port: number;
  readonly #options: RouterOptions;
  readonly #proxy: LocalProxy;
  readonly #maps: Maps;
  readonly #leader: LeaderLink;
  readonly #table = new Table();
  readonly #membership = new Membership();
  /** That of the proxy's routes, which counts on through all epochs. */
  #version = 0;
  #permittedMs = -Infinity;
  /** It was evicted, and has not yet ended what its clients began before that. */
  #missed = false;
  /** That of a table which a single server has outdated. */
  #staleEpoch: number | undefined;
  #failure: string | undefined;
  #trouble: { sinceMs: number; logged?: string } | undefined;
  #hosts = '';
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;
  #closing: Promise<Bequest> | undefined;

  constructor(options: RouterOptions, proxy: LocalProxy, maps: Maps, linked: (leader: LeaderLink) => void) {
    [this.#options, this.#proxy, this.#maps, this.port] = [options, proxy, maps, proxy.port];
    const waitMs = options.leaderWaitMs ?? LEADER_WAIT_MS;
    this.#leader = new LeaderLink({ ...options, node: this.id, local: this.#side(), waitMs, changed: this.#advance });
    linked(this.#leader);
    this.#advance();
  }

  #side(): Omit<RouterSide, 'resign'> {
    const proxy = this.#proxy;
    const during = async <Result>(term: number, work: () => Promise<Result>) => {
      const result = await work();
      if (this.#membership.answersFor(term)) return result;
      throw new TildeError('NOT_OWNER', 'The router was evicted.', 'It joins again by itself.');
    };
    return {
      follow: (change) => this.#follow(change),
      confirm: (term) => during(term, () => proxy.applied()),
      drain: (term, database, attempt) => during(term, () => proxy.drain(database, attempt)),
      evict: (term, database) => during(term, () => proxy.evict(database)),
      activity: (term) => during(term, () => proxy.activity()),
      receipts: (captured) => proxy.receipts(captured),
    };
  }

  #follow(change: Change): void {
    const difference = this.#table.apply(change);
    if (!difference) return;
    this.#proxy.follow({ version: ++this.#version, ...this.#maps.localize(difference) }, difference.gates);
    this.#permit();
  }

  /** A server without `--cluster` tells routers nothing, and it clears the replica's mark. Only a later table counts. */
  #checkOwner(): void {
    const { lease } = this.#leader;
    const { epoch } = this.#table;
    const isSingle = lease?.owner && !lease.owner.admin;
    if (lease && lease.epoch > epoch && (isSingle || (epoch > 0 && !lease.mark))) this.#staleEpoch = epoch;
    if (this.#staleEpoch === undefined || this.#staleEpoch === epoch) return;
    this.#staleEpoch = undefined;
    this.#proxy.forget();
  }

  #permit(): void {
    this.#checkOwner();
    const untilMs = this.#table.epoch > 0 && this.#staleEpoch === undefined ? this.#membership.untilMs : -Infinity;
    if (untilMs !== this.#permittedMs) this.#proxy.permit((this.#permittedMs = untilMs));
  }

  #advance = (): void => {
    clearTimeout(this.#timer);
    if (this.#stopped) return;
    const membership = this.#membership;
    const { leader, lease } = this.#leader;
    const mayList = leader ? leader.connected : lease !== undefined;
    this.#permit();
    const step = membership.next(sharedNowMs(), mayList);
    if (step) void this.#take(step).then(this.#advance);
    this.#timer = setTimeout(this.#advance, Math.max(0, membership.dueMs(mayList) - sharedNowMs())).unref();
    if (step) this.#tend();
  };

  async #take(step: Step): Promise<void> {
    const { upstream, installation, log } = this.#options;
    const membership = this.#membership;
    try {
      let matched = true;
      if (step.kind === 'list') {
        const own = { epoch: this.#table.epoch, version: this.#table.version };
        const table = await listMember(upstream, installation, memberOf(this.id, step.term));
        if (!membership.awaits(step) || this.#stopped) return;
        // A change is stored before it is sent. So MongoDB has lost this router's table, as by an uninstall that it slept through.
        if (isLater(own, table) && !isLater(this.#table, own)) this.#table.disown();
        this.#follow(table);
        if (this.#missed) this.#proxy.forget();
        this.#missed = false;
      } else if (step.kind === 'enrol') matched = await enrol(upstream, installation, this.id, step.term, this.#line());
      else matched = await renew(upstream, this.id, step.term, this.#line());
      if (!matched && membership.awaits(step) && membership.stage === 'listed' && !this.#stopped) {
        this.#missed = true;
        log.warn('The leader has evicted this router, so its cursors and transactions end');
      }
      if (step.kind === 'list' || membership.stage === 'listed') this.#failure = undefined;
      membership.answered(step, matched);
    } catch (error) {
      this.#failure = (error as Error).message;
      membership.failed(step, sharedNowMs());
    }
  }

  #tend(): void {
    const { upstream, log } = this.#options;
    const { hosts } = upstream;
    if (hosts.length > 0 && hosts.join() !== this.#hosts) this.#proxy.setUpstreamHosts(hosts);
    this.#hosts = hosts.join();
    const problem = this.problem();
    if (!problem && this.#trouble?.logged) log.info('This router serves live branches');
    const trouble = (this.#trouble = problem ? (this.#trouble ?? { sinceMs: performance.now() }) : undefined);
    if (problem && trouble && problem !== trouble.logged && performance.now() - trouble.sinceMs > COMPLAIN_MS)
      log.warn((trouble.logged = problem));
  }

  #line(): Line {
    const { epoch, version } = this.#table;
    const connected = this.leader()?.connected ?? false;
    return { report: this.#options.report(), problem: this.problem(), connected, epoch, version };
  }

  /** Whoever holds the installation's lease. */
  leader(): Leader | undefined {
    return this.#leader.leader;
  }

  refusal(): string | undefined {
    return this.#leader.refusal;
  }

  /** Why it cannot serve live branches. */
  problem(): string | null {
    if (this.#closing) return 'The router is stopping.';
    if (sharedNowMs() < this.#permittedMs) return null;
    if (this.#staleEpoch !== undefined)
      return 'A server without --cluster has served this installation since its last leader.';
    const leader = this.leader();
    const isListed = this.#membership.stage === 'listed';
    if (!isListed && leader && !leader.connected)
      return `The router cannot reach the leader at ${leader.admin}. ${this.#leader.failure ?? ''}`.trim();
    if (isListed && this.#table.epoch === 0) return 'The cluster has not had a leader yet.';
    return `The router is waiting for MongoDB to grant its lease. ${this.#failure ?? ''}`.trim();
  }

  reachesPrimary(): Promise<boolean> {
    return this.#proxy.reachesPrimary();
  }

  setCertificate(certificate: Certificate): void {
    this.#proxy.setCertificate(certificate);
  }

  async metrics(): Promise<string> {
    const gauge = (name: string, help: string, is: boolean) => metricText(`router_${name}`, 'gauge', help, Number(is));
    return [
      await this.#proxy.metrics(),
      gauge('serving', '1 while the router has its lease and the routes.', this.problem() === null),
      gauge('leader_connected', '1 while the router is connected to the leader.', this.leader()?.connected ?? false),
    ].join('');
  }

  /** Stops as a proxy does, and then leaves the cluster, so that no gate waits for it. */
  close(): Promise<Bequest> {
    return (this.#closing ??= this.#leave());
  }

  async #leave(): Promise<Bequest> {
    const { upstream, installation } = this.#options;
    try {
      const { unsettled, ...bequest } = await this.#proxy.close();
      await tryWithin(LEAVE_MS, this.#leader.farewell());
      this.#stopped = true;
      const member = memberOf(this.id, this.#membership.term);
      // A proxy that has failed cannot say what it left running, so the leader is left to assume the worst.
      const unlisted = unsettled ? unlistMember(upstream, installation, member, unsettled) : Promise.resolve();
      const removed = unlisted.then(() => removeNode(upstream, this.id));
      await tryWithin(LEAVE_MS, removed);
      return bequest;
    } finally {
      this.#stopped = true;
      this.#leader.close();
    }
  }
}
