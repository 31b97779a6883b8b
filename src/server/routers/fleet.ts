// All routers of a cluster, as the one proxy that the rest of the leader drives.
import { randomUUID } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Activity, GateState, ProxyControl, Quietness, RouteUpdate } from '../../../proxy/contract.ts';
import { inTries, tryTakesMs } from '../../../proxy/gate/shut.ts';
import { LIMITS } from '../../../proxy/limits.ts';
import { metricText } from '../../../proxy/metrics.ts';
import { tryWithin } from '../../base/async/within.ts';
import { TildeError } from '../../base/errors.ts';
import { Publisher, type PublisherOptions } from './publisher.ts';
import { Reach } from './reach.ts';

/** How long a close waits for the last changes to be stored. */
const FLUSH_MS = 1000;

export interface FleetOptions extends PublisherOptions {
  /** The whole table. With `shut`, it replaces that of the last leader. */
  routes: RouteUpdate;
  shut: string[];
  /** This process's own. */
  router: Pick<ProxyControl, 'port' | 'reachesPrimary'>;
}

export interface Fleet extends ProxyControl {
  /** For the admin server's `upgrade` event. */
  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void;
  /**
   * Lets go of the routers, which go on with the table as it is. Call it once nothing changes routes or gates any more,
   * and while the tenure still holds. After the tenure is lost, it only cleans up.
   */
  close: ProxyControl['close'];
  /** Ends the links. Call it after `close`, once capture has stopped and has collected the receipts of all that it stored. */
  hangUp(): Promise<void>;
}

function merged(all: Activity[]): Activity[] {
  return [...Map.groupBy(all, ({ database }) => database)].map(([database, items]) => ({
    database,
    idleMs: Math.min(...items.map(({ idleMs }) => idleMs)),
    users: items.reduce((sum, { users }) => sum + users, 0),
  }));
}

/** It resolves once its table is in MongoDB. Routers can connect only after that, so mount `upgrade` at once. */
export async function startFleet(options: FleetOptions): Promise<Fleet> {
  const reach = new Reach();
  const publisher = new Publisher(options, () => reach.databases);
  const { draft, peers, stored } = publisher;
  /** The publication that every router is known to have, or is being asked about. */
  let confirmed: { published: Promise<void>; done: Promise<unknown> } | undefined;
  let closing: ReturnType<Fleet['close']> | undefined;

  function updateRoutes({ set, removed }: RouteUpdate): void {
    reach.update(set, removed);
    draft.setRoutes(set, removed);
    void publisher.published();
  }

  function setGate(database: string, fields: Omit<GateState, 'database'>): void {
    draft.setGate(database, fields);
    void publisher.published();
  }

  /** A gate that is shut already stays as it is. */
  const shut = (database: string, collections?: string[]) =>
    setGate(database, { shut: draft.gate(database).shut ?? { id: randomUUID(), collections } });
  const open = (database: string) => setGate(database, { shut: undefined });
  const isQuiet = (database: string) => reach.knows(database) && !stored.unquiet.has(database);
  const quietness = (database: string, answers: (Quietness | undefined)[]) => ({
    quiet: isQuiet(database) && answers.every((answer) => answer?.quiet),
  });

  /** All routers make each try together, so that none holds its clients while another's gate is open between tries. */
  async function shutOnce(database: string, collections: string[] | undefined, attempt: number) {
    using failure = new DisposableStack();
    // A gate that was shut before, for a change that is unfinished, must not open because this leader has failed.
    const wasShut = draft.gate(database).shut !== undefined;
    if (!wasShut) failure.defer(() => open(database));
    shut(database, collections);
    const takesMs = tryTakesMs(attempt, LIMITS);
    const answers = await publisher.ask((link, term) => link.call('drain', term, database, attempt), takesMs);
    if (answers.includes(undefined)) return undefined;
    failure.move();
    return quietness(database, answers);
  }

  async function close() {
    await tryWithin(FLUSH_MS, publisher.published());
    await peers.close();
    publisher.end(new TildeError('CANCELLED', 'This server has given up the lead.', 'Try again.'));
    // Each router remembers what it has lost track of itself, and tells the next leader when that shuts a gate.
    return { cursors: [], quiet: reach.routed.filter(isQuiet) };
  }

  updateRoutes(options.routes);
  for (const database of options.shut) shut(database);
  await publisher.published();
  return {
    port: options.router.port,
    reachesPrimary: () => options.router.reachesPrimary(),
    // Each router follows its own files, and MongoDB's members, by itself.
    setCertificate() {},
    setUpstreamHosts() {},
    upgrade: (...request) => peers.upgrade(...request),
    updateRoutes,
    open,
    bar: (database, reason) => setGate(database, { bar: reason ?? undefined }),
    reserveIndexes: (database, names) => setGate(database, { reserved: names.length > 0 ? names : undefined }),
    async applied() {
      const published = publisher.published();
      if (confirmed?.published !== published)
        confirmed = { published, done: publisher.ask((link, term) => link.call('confirm', term)) };
      await confirmed.done.catch((error: unknown) => {
        confirmed = undefined;
        throw error;
      });
    },
    shut: (database, collections) =>
      inTries(reach.aliasOf(database), LIMITS, (attempt) => shutOnce(database, collections, attempt)),
    async evict(database) {
      const answers = await publisher.ask((link, term) => link.call('evict', term, database), LIMITS.errandMs);
      return quietness(database, answers);
    },
    receipts: (captured) => peers.receipts.collect(captured),
    activity: async () => merged((await publisher.ask((link, term) => link.call('activity', term))).flat()),
    metrics: async () =>
      metricText('routers', 'gauge', 'Routers that are connected to this leader.', peers.links.size) +
      metricText('router_evictions_total', 'counter', 'Routers that this leader has evicted.', publisher.evictions),
    close: () => (closing ??= close()),
    hangUp: () => peers.hangUp(),
  };
}
