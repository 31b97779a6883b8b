import { setMaxListeners } from 'node:events';
import {
  type ClientSession,
  type Db,
  type Document,
  MongoClient,
  MongoServerError,
  type TopologyDescription,
} from 'mongodb';
import { ConnectionString } from 'mongodb-connection-string-url';
import { termOf } from '../base/authors/receipts.ts';
import { redact, TildeError } from '../base/errors.ts';
import './closed-sockets.ts';
import { unavailable } from './errors.ts';
import { mayWrite, type Tenure } from './tenure.ts';
import { watched } from './watched-connection.ts';

/** Longer than an election takes. */
const SELECTION_TIMEOUT_MS = 20_000;
/** One router that is gone is not worth waiting for, since there are others. */
const ROUTER_TIMEOUT_MS = 3000;
/** A frozen server is noticed after their sum, which is 40 seconds by the driver's defaults. */
const MONITORING = { heartbeatFrequencyMS: 2000, connectTimeoutMS: 10_000 };

export interface RunOptions {
  session?: ClientSession | undefined;
  signal?: AbortSignal | undefined;
  /** Leave the reply's subdocuments, such as `cursor`, as bytes. */
  raw?: boolean;
  client?: MongoClient;
  /** Return the errors of single writes in the reply. */
  partial?: boolean;
}

export function createClient(
  uri: string,
  serverSelectionTimeoutMS = SELECTION_TIMEOUT_MS,
  guard?: Upstream,
): MongoClient {
  try {
    return new MongoClient(uri, {
      appName: 'tilde',
      readPreference: 'primary',
      // An error may quote a user's text, which need not be UTF-8.
      enableUtf8Validation: false,
      serverSelectionTimeoutMS,
      ...MONITORING,
      ...watched(guard),
    });
  } catch (cause) {
    const message = `${redact(uri)} is not a MongoDB URI that can be used: ${(cause as Error).message}.`;
    const hint =
      'Write it as mongodb://host:27017/, with any user:password@ before the host. Percent-encode @ : / ? # in a password.';
    throw new TildeError('INVALID_ARGUMENT', message, hint);
  }
}

/** A connection to a deployment: the one behind the proxy, or the source of an import. */
export class Upstream implements AsyncDisposable {
  readonly client: MongoClient;
  /** The URI without its credentials. */
  readonly shown: string;
  /** `describe` fills these in. */
  kind: 'replicaSet' | 'sharded' | 'standalone' = 'replicaSet';
  version: number[] = [];
  /** Whether an insert can be told to leave `Timestamp(0, 0)` alone. */
  keepsEmptyTimestamps = false;
  /** Whether capture's stream shows the documents that MongoDB copies into a capped collection. */
  showsCopiedDocuments = false;
  /** Is told of each database on which MongoDB may still be running a write whose answer was lost. */
  lostTrack: (database: string) => void = () => {};
  /** The term of the last primary that was seen. It stays 0 on a sharded cluster. */
  election = 0;
  /** A leader's. Each write through any of these clients, the driver's helpers included, first waits for it. */
  tenure: Tenure | undefined;
  /** Whose fences its transactions pass. A source has none. */
  installation: string | undefined;
  readonly #uri: string;
  readonly #routers = new Map<string, MongoClient>();
  #topology: TopologyDescription | undefined;
  #primary: string | undefined;
  #lastDb: Db | undefined;
  #term = new AbortController();
  /** Callers' signals, each joined with the term's. Joining them anew costs as much as a small command. */
  #joined = new WeakMap<AbortSignal, AbortSignal>();

  constructor(uri: string) {
    this.#uri = uri;
    this.shown = redact(uri);
    this.client = createClient(uri, SELECTION_TIMEOUT_MS, this);
    setMaxListeners(0, this.#term.signal);
    this.client.on('topologyDescriptionChanged', ({ newDescription }) => this.#follow(newDescription));
  }

  /** Ends the commands that wait on a former primary. The driver would wait for a frozen one for up to a minute. */
  #follow(topology: TopologyDescription): void {
    this.#topology = topology;
    const { address: primary, electionId } = topology.servers.values().find(({ type }) => type === 'RSPrimary') ?? {};
    if (electionId) this.election = termOf(electionId.toHexString());
    if (primary && this.#primary && primary !== this.#primary) {
      this.#term.abort(unavailable('its primary has changed'));
      this.#term = new AbortController();
      this.#joined = new WeakMap();
      setMaxListeners(0, this.#term.signal);
    }
    this.#primary = primary ?? this.#primary;
  }

  get epoch(): number {
    return this.tenure?.epoch ?? 0;
  }

  /** The same deployment, over connections of its own and with no tenure. */
  another(): Upstream {
    return new Upstream(this.#uri);
  }

  /** The members or routers that are known now, as `host:port`. */
  get hosts(): string[] {
    return [...(this.#topology?.servers.keys() ?? [])];
  }

  get setName(): string | undefined {
    return this.#topology?.setName ?? undefined;
  }

  get isReachable(): boolean {
    return [...(this.#topology?.servers.values() ?? [])].some(({ isWritable }) => isWritable);
  }

  /** Whether every member answers, and none belongs to a replica set yet. */
  get isUnformed(): boolean {
    const servers = [...(this.#topology?.servers.values() ?? [])];
    return servers.length > 0 && servers.every(({ type }) => type === 'RSGhost');
  }

  async describe(signal?: AbortSignal): Promise<void> {
    await this.client.connect();
    const hello = await this.run('admin', { hello: 1 }, { signal });
    if (hello.msg === 'isdbgrid') this.kind = 'sharded';
    else this.kind = hello.setName ? 'replicaSet' : 'standalone';
    this.version = (await this.run('admin', { buildInfo: 1 }, { signal })).versionArray as number[];
  }

  /** Making a `Db` copies every option of its client, and capture asks for the same one hundreds of times a second. */
  #db(client: MongoClient, name: string): Db {
    if (this.#lastDb?.client !== client || this.#lastDb.databaseName !== name) this.#lastDb = client.db(name);
    return this.#lastDb;
  }

  #orTermEnd(signal: AbortSignal | undefined): AbortSignal {
    if (!signal) return this.#term.signal;
    let joined = this.#joined.get(signal);
    if (!joined) {
      joined = AbortSignal.any([signal, this.#term.signal]);
      setMaxListeners(0, joined);
      this.#joined.set(signal, joined);
    }
    return joined;
  }

  /** Runs a command at most once. A write that failed in part, or missed its write concern, is an error too. */
  async run(database: string, command: Document, options: RunOptions = {}): Promise<Document> {
    const { client = this.client, raw = false, session } = options;
    const signal = this.#orTermEnd(options.signal);
    const reply = await this.#db(client, database)
      .command(command, { raw, signal, ...(session && { session }) })
      .catch((error: unknown) => {
        // A statement of a transaction ends with its session.
        const lasts = !session?.inTransaction() && mayWrite(command);
        if (lasts && !(error instanceof MongoServerError)) this.lostTrack(database);
        throw error;
      });
    const failure =
      (options.partial ? undefined : (reply.writeErrors as Document[] | undefined)?.[0]) ?? reply.writeConcernError;
    if (failure) throw new MongoServerError(failure as Document);
    return reply;
  }

  anonymousUri(): string {
    const url = new ConnectionString(this.#uri);
    url.username = url.password = '';
    for (const name of [...url.searchParams.keys()]) if (/^auth/i.test(name)) url.searchParams.delete(name);
    return url.toString();
  }

  /** A client for each router in reach. With a single one, or none, there is only `client`. */
  routers(): MongoClient[] {
    const servers = [...(this.#topology?.servers.values() ?? [])];
    if (servers.length < 2) return [];
    return servers.filter(({ type }) => type === 'Mongos').map(({ address }) => this.#router(address));
  }

  #router(address: string): MongoClient {
    let router = this.#routers.get(address);
    if (!router) {
      const url = new ConnectionString(this.#uri);
      const { tls, credentials } = this.client.options;
      for (const name of ['srvMaxHosts', 'srvServiceName', 'ssl']) url.searchParams.delete(name);
      url.searchParams.set('tls', tls ? 'true' : 'false');
      if (credentials) url.searchParams.set('authSource', credentials.source);
      const login = url.username ? `${url.username}:${url.password}@` : '';
      router = createClient(`mongodb://${login}${address}/${url.search}`, ROUTER_TIMEOUT_MS, this);
      this.#routers.set(address, router);
    }
    return router;
  }

  /** A client whose commands all reach one server, as a cursor's must. Among routers the driver picks at random. */
  cursorClient(): MongoClient {
    return this.routers()[0] ?? this.client;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#term.abort(unavailable('Tilde is stopping'));
    await Promise.all([this.client, ...this.#routers.values()].map((client) => client.close()));
  }
}
