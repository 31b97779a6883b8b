// What the proxy is handed, and what it offers. Routes and options cross threads, so they are plain data.
import type { Receipts } from '../src/base/authors/book.ts';

/** A TTL that history holds but the working copy does not enforce. */
interface SuspendedExpiry {
  collection: string;
  /** The index's name, or null for the expiry of a clustered or time-series collection. */
  index: string | null;
  seconds: number;
}

export interface ClusterTime {
  t: number;
  i: number;
}

/** What a command needs of a copy that is not yet whole. */
export interface Footprint {
  collections: string[] | 'all';
  /** It lists the collections, which must then exist but need no documents. */
  listing: boolean;
}

export interface Route {
  /** The database name that clients use, in lower case: `shop~main`, `shop~main:1200`, or a `--map` name. */
  name: string;
  /** How to show it where the client named nothing, as in `currentOp` or a cluster-wide change stream. */
  alias: string;
  /** The physical database. Several routes may share one. */
  database: string;
  /** Refuse every kind of write. */
  readOnly: boolean;
  /** The position has been reclaimed. Open cursors go on, and other commands ask for the name again. */
  cursorsOnly: boolean;
  /** Refuse `dropDatabase`. */
  protected: boolean;
  /** Refuse every kind of write, though the branch is live. */
  mergeOnly?: true;
  /** By `Date.now()`. Until then, a retried write may have been made in the branch's last copy, after that left capture. */
  doubtUntil?: number;
  /** The cluster time at which the copy was handed over. Earlier read times and resume tokens are refused. */
  since: ClusterTime | null;
  /** Collections and views that are not loaded yet. A command that touches one waits for it. */
  pending: string[];
  /** Whether those exist already, with their options, so that a listing is whole. */
  listed: boolean;
  /** Collections that were loaded after the handover, and when. Nothing that they held before is the branch's. */
  loaded: { collection: string; at: ClusterTime }[];
  /** Collections that cannot be read here, each with the reason to give. */
  unreadable: { collection: string; reason: string }[];
  suspended: SuspendedExpiry[];
}

/** What takes the table of routes from the version before to this one. The first holds all of them. */
export interface RouteUpdate {
  version: number;
  /** Each replaces the route of its name. */
  set: Route[];
  removed: string[];
}

/** The rest of Tilde, as the proxy sees it. A method rejects with a `TildeError` to refuse. */
export interface ProxyHost {
  /** Called for a name without a route, in lower case. Checks it out if need be, and updates the routes before it resolves. */
  resolve(name: string): Promise<void>;
  /** Loads what is pending of a footprint, or takes the copy away. It updates the routes before it resolves. */
  load(database: string, footprint: Footprint): Promise<void>;
  /**
   * Resolves once all writes made so far to these physical databases are in the journal. With `writtenAt`, the
   * cluster time of a write of one document, it may resolve sooner with a time at or after that one. Then only the writes
   * of one document up to that time are in.
   */
  barrier(databases: string[], writtenAt?: bigint): Promise<bigint | undefined>;
  /** Every branch and `--map` name, with its physical database if it is live. For `listDatabases`. */
  aliases(): Promise<{ alias: string; database: string | null }[]>;
  /**
   * Runs `runCommand({tilde: ...})`: the command as BSON in, a BSON reply with `ok` out. The proxy has checked the role.
   * `user` is null without authentication, and ends in `@database` for a user outside `admin`. `develops` names
   * the projects of a login that has only `tildeDevelop`, and is null for one that may operate on all.
   */
  command(body: Uint8Array, user: string | null, develops: string[] | null): Promise<Uint8Array>;
  log(level: 'debug' | 'info' | 'warn' | 'error', message: string, fields: Record<string, unknown>): void;
  /** The thread has died, and the server cannot go on. */
  failed(error: Error): void;
}

/** PEM text. */
export interface Certificate {
  cert: string;
  key: string;
}

/** As Node's `tls.connect` takes them. `ca`, `cert`, `key` and `crl` are PEM text. */
export interface UpstreamTls {
  ca?: string;
  cert?: string;
  key?: string;
  crl?: string;
  passphrase?: string;
  servername?: string;
  ciphers?: string;
  ecdhCurve?: string;
  secureProtocol?: string;
  allowInvalidCertificates: boolean;
  allowInvalidHostnames: boolean;
}

/** A cursor that was open at an orderly stop. It lives in MongoDB, so the next proxy can go on with it. */
export interface KeptCursor {
  id: string;
  /** As the upstream knows it. */
  namespace: string;
  /** Its route's `since`. A copy with another has been handed over. */
  since: Route['since'];
  awaits: boolean;
  /** When MongoDB times it out. */
  expiresAt: number;
}

/** What a proxy that stops in order can tell the next start. */
export interface Bequest {
  cursors: KeptCursor[];
  /** The routed databases on which every write has been seen to end. */
  quiet: string[];
  /** Only with `leased`: the databases on which a write may still be running, whether they have a route or not. */
  unsettled?: string[];
}

export interface ProxyOptions {
  listen: { host: string; port: number };
  /**
   * Answers as the upstream's replica set: `listen`'s port and the next ones lead to its members. `advertise` is where
   * drivers reach the first of those ports.
   */
  replicaSet?: { advertise: { host: string; port: number } | undefined };
  /** Makes the listener speak TLS only. */
  tls?: Certificate;
  upstream: {
    /** Members or routers, as `host:port` or a socket's path. `setUpstreamHosts` alone tells the proxy of others. */
    hosts: string[];
    /** The upstream demands a login, so the proxy checks roles before it shows or checks out a name. */
    authenticated: boolean;
    /** As Node's `net.connect` takes them. */
    socket?: {
      family?: number;
      autoSelectFamily?: boolean;
      autoSelectFamilyAttemptTimeout?: number;
      localAddress?: string;
    };
    tls?: UpstreamTls;
  };
  /** Names without `~` that are routed too (`--map`), as they are to be shown. */
  mapped: string[];
  /** Hold each write's reply until it is in the journal. */
  barrier: boolean;
  /** Make no receipts. */
  anonymous?: boolean;
  /** The whole table, so that no database is unguarded even for the first request. */
  routes: RouteUpdate;
  /** Physical databases whose gates start out shut. */
  shut: string[];
  /** What the last proxy's `close` returned. */
  cursors?: KeptCursor[];
  /** It serves under a lease, so it holds commands whenever `permit` has not allowed them. */
  leased?: boolean;
}

export interface Activity {
  database: string;
  idleMs: number;
  /** Commands in flight or waiting for a load, open cursors and open transactions. */
  users: number;
}

export interface Quietness {
  /**
   * False if MongoDB may still be running a client's write or transaction on the database: at some time since the proxy
   * started, it lost the connection that would have told of the end. Such a copy must not be moved or reused.
   */
  quiet: boolean;
}

/** Calls take effect in the order they are made. */
export interface ProxyControl {
  readonly port: number;
  updateRoutes(update: RouteUpdate): void;
  /** Resolves once the calls made so far are in effect wherever a client can connect. */
  applied(): Promise<void>;
  /** For new connections. Throws if the pair cannot be used, and the old one stays. */
  setCertificate(certificate: Certificate): void;
  setUpstreamHosts(hosts: string[]): void;
  /** Whether it has a member or a router to forward to. */
  reachesPrimary(): Promise<boolean>;
  /**
   * Holds new commands for this physical database, and resolves when none is in flight. Calls do not nest.
   * Until then it opens the gate now and again. If a write outlasts all tries, it rejects with TIMEOUT, and the gate is open.
   * With `collections`, it holds and waits for only the commands that may touch those. Views must be named too.
   */
  shut(database: string, collections?: string[]): Promise<Quietness>;
  /** Holds new commands that would make, change or copy indexes of these collections, until it is called with others. */
  reserveIndexes(database: string, collections: string[]): void;
  /** Lets held commands go. They look up their routes afresh. */
  open(database: string): void;
  /** Refuses every command for this database with a reason, whenever its gate is open. Null lifts that. */
  bar(database: string, reason: string | null): void;
  /** Behind a shut gate: ends the cursors and transactions that clients still have on this database. */
  evict(database: string): Promise<Quietness>;
  /** Those of the writes answered since the last call. `captured` is the time of an event that has happened. */
  receipts(captured: bigint): Promise<Receipts>;
  /** One item for each physical database that has a route. */
  activity(): Promise<Activity[]>;
  /** The `tilde_proxy_*` metrics, in Prometheus's text format. */
  metrics(): Promise<string>;
  /** Stops accepting, lets commands and transactions in flight finish within a limit, and ends the thread. */
  close(): Promise<Bequest>;
}

/** What `shut`, `bar` and `reserveIndexes` have made of one physical database's gate. With none of them, it is open. */
export interface GateState {
  database: string;
  /** Its `id` differs each time that the gate is shut. */
  shut?: { id: string; collections?: string[] | undefined } | undefined;
  bar?: string | undefined;
  reserved?: string[] | undefined;
}

/** A proxy in this process. A router drives its own with these methods. */
export interface LocalProxy extends ProxyControl {
  /** Changes routes and gates in one step, so that no command passes in between. It waits for nothing in flight. */
  follow(routes: RouteUpdate, gates: GateState[]): void;
  /** One of the tries of `shut`, at a gate that is shut already. It resolves with nothing if commands are still in flight. */
  drain(database: string, attempt: number): Promise<Quietness | undefined>;
  /** Lets commands go until this time, by `sharedNowMs`. */
  permit(untilMs: number): void;
  /** Any copy may have changed without its gate shutting here. So the cursors and transactions on all of them end. */
  forget(): void;
}
