import { type ClientSession, type Document, Long, type MongoClient } from 'mongodb';
import { asBuffer, elements, find, stringOf, valueOf } from '../base/bson/raw.ts';
import type { RunOptions, Upstream } from './connection.ts';

export interface RawBatch {
  /** They share the reply's memory. */
  documents: Buffer[];
  /** For a change stream: where to resume after this batch. */
  token: Buffer | undefined;
}

/** A server-side cursor, read in whole batches of raw documents. */
export class RawCursor implements AsyncDisposable {
  readonly #upstream: Upstream;
  readonly #database: string;
  readonly #options: RunOptions & { client: MongoClient; session: ClientSession };
  readonly #ownsSession: boolean;
  #id = 0n;
  #collection = '';

  constructor(upstream: Upstream, database: string, { session, signal }: RunOptions = {}) {
    this.#upstream = upstream;
    this.#database = database;
    this.#ownsSession = !session;
    // A transaction's session is pinned to one router already.
    const client = session ? upstream.client : upstream.cursorClient();
    this.#options = {
      client,
      session: session ?? client.startSession({ causalConsistency: false }),
      signal,
      raw: true,
    };
  }

  get isOpen(): boolean {
    return this.#id !== 0n;
  }

  async open(command: Document): Promise<RawBatch> {
    const cursor = asBuffer((await this.#upstream.run(this.#database, command, this.#options)).cursor as Uint8Array);
    const [id, ns, token] = ['id', 'ns', 'postBatchResumeToken'].map((name) => find(cursor, name));
    const batch = find(cursor, 'nextBatch') ?? find(cursor, 'firstBatch');
    this.#id = id ? cursor.readBigInt64LE(id.value) : 0n;
    if (ns) this.#collection = stringOf(cursor, ns).slice(this.#database.length + 1);
    return {
      documents: batch ? elements(cursor, batch.value).map((item) => valueOf(cursor, item)) : [],
      token: token && Buffer.from(valueOf(cursor, token)),
    };
  }

  more(options: { batchSize?: number; maxTimeMS?: number } = {}): Promise<RawBatch> {
    return this.open({ getMore: Long.fromBigInt(this.#id), collection: this.#collection, ...options });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const { client, session } = this.#options;
    const close = async () => {
      const command = { killCursors: this.#collection, cursors: [Long.fromBigInt(this.#id)] };
      if (this.isOpen) await this.#upstream.run(this.#database, command, { client, session }).catch(() => {});
      if (this.#ownsSession) await session.endSession();
    };
    // Its server may be dead, and would time the cursor out anyway, so only a transaction waits.
    if (this.#ownsSession) close().catch(() => {});
    else await close();
  }
}

/** Runs a command that returns a cursor, and yields its batches. */
export async function* batches(
  upstream: Upstream,
  database: string,
  command: Document,
  options?: RunOptions,
): AsyncGenerator<Buffer[]> {
  await using cursor = new RawCursor(upstream, database, options);
  yield (await cursor.open(command)).documents;
  while (cursor.isOpen) yield (await cursor.more({ batchSize: 8192 })).documents;
}

export const readAll = async (...parameters: Parameters<typeof batches>): Promise<Buffer[]> =>
  (await Array.fromAsync(batches(...parameters))).flat();
