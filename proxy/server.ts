// The proxy itself, on whichever thread calls it.
import type net from 'node:net';
import { Book } from '../src/base/authors/book.ts';
import { secureContextOf } from './certificate.ts';
import { Connection } from './connection.ts';
import type { Context } from './context.ts';
import type { Activity, LocalProxy, ProxyOptions } from './contract.ts';
import { Barriers } from './gate/barriers.ts';
import { Cursors } from './gate/cursors.ts';
import type { Gate } from './gate/gate.ts';
import { Permit } from './gate/permit.ts';
import { drain, inTries } from './gate/shut.ts';
import { Transactions } from './gate/transactions.ts';
import { Unsettled } from './gate/unsettled.ts';
import { LIMITS, type Limits } from './limits.ts';
import { listen, portOf } from './listen.ts';
import { Metrics } from './metrics.ts';
import { newService } from './names/handshake.ts';
import { Desk } from './receipts/desk.ts';
import { Lag } from './replica-set/lag.ts';
import { type Seat, Seats } from './replica-set/seats.ts';
import { RouteIndex } from './routes.ts';
import { stop } from './stop.ts';
import { Topology } from './upstream/topology.ts';
import { sweepSpares } from './wire/spare-buffers.ts';

function createContext(options: ProxyOptions, host: Context['host'], limits: Limits): Context {
  const cursors = new Cursors(limits, options.cursors);
  const unsettled = new Unsettled();
  const transactions = new Transactions(limits, unsettled);
  const topology = new Topology(options.upstream, host.log.bind(host), limits, {
    left() {
      for (const transaction of transactions.open) transactions.lose(transaction);
    },
    replaced() {
      // A cursor on a member that its client chose outlasts an election.
      if (!context.replicaSet) cursors.clear();
    },
    observed() {
      context.replicaSet?.seats.review();
      context.replicaSet?.lag.review();
    },
  });
  const routes = new RouteIndex(options.mapped, options.routes);
  for (const database of options.shut) routes.gate(database).shut();
  const metrics = new Metrics();
  const context: Context = {
    options,
    limits,
    host,
    routes,
    barriers: new Barriers(host),
    permit: options.leased ? new Permit() : undefined,
    cursors,
    transactions,
    unsettled,
    topology,
    replicaSet: undefined,
    service: newService(),
    metrics,
    desk: options.anonymous ? undefined : new Desk(topology),
    resolving: new Map(),
    stopping: undefined,
  };
  return context;
}

function activity({ routes, cursors }: Context): Activity[] {
  const open = Map.groupBy(
    cursors.active().flatMap(({ bindings }) => bindings),
    ({ gate }) => gate,
  );
  return routes.routedGates().map((gate) => ({
    database: gate.database,
    idleMs: gate.requests.length > 0 ? 0 : performance.now() - gate.usedAtMs,
    users: gate.requests.length + gate.loading + gate.transactions.size + (open.get(gate)?.length ?? 0),
  }));
}

export async function serve(options: ProxyOptions, host: Context['host'], limits = LIMITS): Promise<LocalProxy> {
  const context = createContext(options, host, limits);
  const { routes, cursors, transactions, topology, metrics } = context;
  const connections = new Set<Connection>();
  let secureContext = options.tls && secureContextOf(options.tls);
  function accept(socket: net.Socket, seat: Seat | undefined): void {
    if (connections.size >= limits.connections) {
      metrics.dropped.limit++;
      socket.destroy();
      return;
    }
    metrics.accepted++;
    const connection: Connection = new Connection(
      socket,
      secureContext,
      context,
      () => connections.delete(connection),
      seat,
    );
    connections.add(connection);
  }
  const seats = options.replicaSet && new Seats(context, accept);
  const listener = await listen(options.listen, host.log.bind(host), (socket) => accept(socket, seats?.first));
  const port = portOf(listener);
  if (seats) context.replicaSet = { seats, lag: new Lag(topology) };
  topology.setHosts(options.upstream.hosts);
  await seats?.start(port).catch(async (error: unknown) => {
    await stop(context, connections, listener);
    throw error;
  });
  const sweeper = setInterval(() => {
    const nowMs = performance.now();
    for (const connection of connections) connection.sweep(nowMs);
    transactions.sweep(nowMs);
    routes.sweep();
    sweepSpares();
  }, limits.sweepMs);

  async function drainOnce(database: string, attempt: number) {
    const gate = routes.gate(database);
    const drained = await drain(gate, attempt, limits, () => {
      const { awaited } = gate;
      const clients = new Set(awaited.requests.map(({ client }) => client));
      for (const { exchange } of connections) if (clients.has(exchange.client)) exchange.interruptRead(gate);
      void transactions.abort(awaited.transactions);
    });
    return drained ? { quiet: !context.unsettled.has(database) } : undefined;
  }

  async function evict(gate: Gate) {
    gate.evictedAtMs = performance.now();
    cursors.evict(gate);
    await transactions.abort(gate.transactions);
    return { quiet: isQuiet(gate) };
  }

  const isQuiet = ({ busy, database }: Gate) => !busy && !context.unsettled.has(database);

  return {
    port,
    applied: async () => {},
    follow(update, gates) {
      routes.update(update);
      for (const state of gates) routes.gate(state.database).follow(state);
    },
    drain: drainOnce,
    permit: (untilMs) => context.permit?.set(untilMs),
    forget() {
      context.permit?.break();
      const withCursors = cursors.gates;
      for (const gate of withCursors.union(new Set(routes.allGates()))) {
        gate.forget();
        if (withCursors.has(gate) || gate.busy) void evict(gate);
      }
    },
    updateRoutes: (update) => routes.update(update),
    setCertificate(certificate) {
      secureContext &&= secureContextOf(certificate);
    },
    setUpstreamHosts(hosts) {
      if (listener.listening) topology.setHosts(hosts);
    },
    reachesPrimary: async () =>
      (await topology.reachesPrimary()) && (seats?.open.some(({ member }) => member === topology.primary) ?? true),
    shut: (database, collections) =>
      inTries(routes.to(database)?.alias, limits, async (attempt) => {
        routes.gate(database).shut(collections && new Set(collections));
        const quietness = await drainOnce(database, attempt);
        if (!quietness) routes.gate(database).open();
        return quietness;
      }),
    reserveIndexes: (database, collections) => routes.gate(database).reserve(collections),
    open: (database) => routes.gate(database).open(),
    bar: (database, reason) => routes.gate(database).bar(reason),
    evict: (database) => evict(routes.gate(database)),
    receipts: async (captured) => context.desk?.collect(captured) ?? new Book().close(captured, 0),
    activity: async () => activity(context),
    metrics: async () =>
      metrics.text({
        connections: connections.size,
        heldRequests: [...connections].filter(({ exchange }) => exchange.state === 'held').length,
        cursors: cursors.active().length,
        transactions: transactions.open.size,
        abortedTransactions: transactions.aborted,
        upstreamUp: topology.up,
        upstreamChanges: topology.changes,
      }),
    async close() {
      clearInterval(sweeper);
      const kept = await stop(context, connections, listener);
      const namesOf = (gates: Gate[]) => gates.map(({ database }) => database);
      const bequest = { cursors: kept, quiet: namesOf(routes.routedGates().filter(isQuiet)) };
      if (!options.leased) return bequest;
      const busy = namesOf(routes.allGates().filter((gate) => !isQuiet(gate)));
      return { ...bequest, unsettled: [...new Set([...busy, ...context.unsettled.databases])] };
    },
  };
}
