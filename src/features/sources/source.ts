// What a user calls SOURCE: a database in another deployment, or a position in another project.

import { addAbortListener } from 'node:events';
import { MongoError } from 'mongodb';
import { ConnectionString } from 'mongodb-connection-string-url';
import { firstItems } from '../../base/async/batches.ts';
import { documentKey } from '../../base/bson/key.ts';
import { BUCKETS, type Catalog, type Definition, isTemporary, shownName } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { MONGO_URI } from '../../base/refs/mongo-uri.ts';
import { parseReference } from '../../base/refs/reference.ts';
import type { Branch } from '../../history/branches.ts';
import { lookUp } from '../../history/documents/lookup.ts';
import { documents } from '../../history/documents/materialize.ts';
import { State } from '../../history/documents/state.ts';
import { readCatalog } from '../../upstream/catalog.ts';
import { Upstream } from '../../upstream/connection.ts';
import { batches } from '../../upstream/cursor.ts';
import { findByIds } from '../../upstream/documents.ts';
import { isCode, REFUSAL_CODES } from '../../upstream/errors.ts';
import { checkTested } from '../../upstream/versions.ts';
import { type Locator, locate } from '../branches/locate.ts';
import type { Find } from './sieve.ts';

interface Readable extends AsyncDisposable {
  /** Without credentials. */
  shown: string;
  catalog(): Promise<Definition[]>;
  /** Up to so many documents, and a page's worth of bytes. */
  sample(name: string, count: number): Promise<Buffer[]>;
  /** About how many documents a collection has. */
  estimate(name: string): Promise<number>;
  find: Find;
}

/** The name of the sealed URI. */
export const SOURCE_SECRET = 'source';

const isUri = (source: string): boolean => MONGO_URI.test(source);

export function checkFollowable(source: string): void {
  if (isUri(source) || parseReference(source).at.kind === 'head') return;
  const message = `${source} is one position, which never changes.`;
  throw new TildeError('INVALID_REFERENCE', message, 'Follow its branch, or copy it once with --import.');
}

/** A refusal goes on to quote its whole command, which may hold a value that a mask hides. */
export const saidBy = ({ message }: Error): string => message.replace(/ to execute command .*/s, '').replace(/\.$/, '');

/** A failure of MongoDB's, said of the source and not of the upstream. */
export function unreadable(shown: string, cause: unknown): unknown {
  if (!(cause instanceof MongoError)) return cause;
  const hint = 'Check the URI, and that its user may read the database.';
  return new TildeError('UPSTREAM_ERROR', `${shown} could not be read: ${saidBy(cause)}.`, hint, { cause });
}

/** One collection of a source cannot be read. The others can still be followed. */
export class Unfollowable extends TildeError {
  /** With no value from a document, for logs and for `status`. */
  readonly plain: string;

  constructor(message: string, hint: string, plain = message) {
    super('UNSUPPORTED', message, hint);
    this.plain = `${plain} ${hint}`;
  }
}

export class DatabaseSource implements Readable {
  readonly upstream: Upstream;
  readonly database: string;
  readonly shown: string;
  #listener: Disposable | undefined;

  private constructor(uri: string) {
    this.upstream = new Upstream(uri);
    this.database = decodeURIComponent(new ConnectionString(uri).pathname.slice(1));
    this.shown = this.upstream.shown.replace(/\?.*/, '').replace('***@', '');
  }

  static async open(uri: string, allowUntested: boolean, signal?: AbortSignal): Promise<DatabaseSource> {
    await using stack = new AsyncDisposableStack();
    const source = stack.use(new DatabaseSource(uri.trim()));
    // Only closing the client ends a wait for a server that is out of reach.
    source.#listener = signal && addAbortListener(signal, () => void source[Symbol.asyncDispose]().catch(() => {}));
    if (!source.database) {
      const hint = 'Add it, as in mongodb://host/shop, with ?authSource=admin if the user lives there.';
      throw new TildeError('INVALID_ARGUMENT', 'The URI names no database.', hint);
    }
    await source.upstream.describe(signal).catch((error: unknown) => Promise.reject(unreadable(source.shown, error)));
    checkTested(source.upstream, allowUntested);
    stack.move();
    return source;
  }

  place(name: string) {
    return { upstream: this.upstream, database: this.database, name };
  }

  /** The role `read` shows a time series' buckets in the stream, but lets nobody scan them or list their indexes. */
  #refuse(name: string, error: unknown): never {
    if (!name.startsWith(BUCKETS) || !isCode(error, ...REFUSAL_CODES)) throw error;
    const privilege = `{resource: {db: "${this.database}", system_buckets: ""}, actions: ["find", "listIndexes"]}`;
    throw new Unfollowable(
      `The source's user may not read the buckets of the time series ${shownName(name)}.`,
      `The role read leaves those out. Give it readAnyDatabase, or a role with ${privilege}.`,
    );
  }

  /** `known` is what the stream has told, for the indexes that cannot be listed. */
  async catalog(known?: Catalog): Promise<Definition[]> {
    const refused = (name: string, error: unknown) => known?.get(name)?.indexes ?? this.#refuse(name, error);
    const all = await readCatalog(this.upstream, this.database, undefined, refused);
    return [...all.values()].filter((each) => !isTemporary(each));
  }

  async sample(name: string, count: number): Promise<Buffer[]> {
    const command = { aggregate: name, pipeline: [{ $sample: { size: count } }], cursor: {} };
    return (await firstItems(batches(this.upstream, this.database, command), count, ({ length }) => length)).items;
  }

  estimate(name: string): Promise<number> {
    const counting = this.upstream.client.db(this.database).collection(name).estimatedDocumentCount();
    return counting.catch((error: unknown) => this.#refuse(name, error));
  }

  readonly find: Find = (name, ids) => findByIds(this.place(name), ids);

  [Symbol.asyncDispose](): Promise<void> {
    this.#listener?.[Symbol.dispose]();
    return this.upstream[Symbol.asyncDispose]();
  }
}

export class BranchSource implements Readable {
  readonly branch: Branch;
  readonly state: State;
  readonly shown: string;

  /** It takes over the state. */
  constructor(branch: Branch, state: State) {
    this.branch = branch;
    this.state = state;
    this.shown = branch.alias;
  }

  catalog(): Promise<Definition[]> {
    return Promise.resolve([...this.state.catalog.values()].filter((each) => !isTemporary(each)));
  }

  async sample(name: string, count: number): Promise<Buffer[]> {
    const collection = this.state.catalog.get(name);
    const found =
      collection && (await firstItems(documents(this.state, collection), count, ({ image }) => image.length));
    return found?.items.map(({ image }) => image) ?? [];
  }

  estimate(name: string): Promise<number> {
    const collection = this.state.catalog.get(name);
    return Promise.resolve(collection ? this.state.estimate(collection).documents : 0);
  }

  readonly find: Find = async (name, ids) => {
    const collection = this.state.catalog.get(name);
    const keys = ids.map((id) => documentKey(id));
    const images = collection ? await lookUp(this.state, collection, keys) : [];
    return new Map(keys.flatMap((key, at) => (images[at] ? [[key, images[at]]] : [])));
  };

  [Symbol.asyncDispose](): Promise<void> {
    this.state[Symbol.dispose]();
    return Promise.resolve();
  }
}

export type Source = DatabaseSource | BranchSource;

export async function openSource(
  parts: Locator & { settings: { allowUntestedMongodb: boolean } },
  source: string,
  signal?: AbortSignal,
): Promise<Source> {
  if (isUri(source)) return await DatabaseSource.open(source, parts.settings.allowUntestedMongodb, signal);
  const { branch, position } = await locate(parts, source.trim());
  using stack = new DisposableStack();
  const state = stack.use(new State(parts.history, position));
  state.checkKnown();
  stack.move();
  return new BranchSource(branch, state);
}
