// What the stores across a network share: names, time limits, retries and errors.
import { setTimeout as sleep } from 'node:timers/promises';
import { TildeError } from '../../base/errors.ts';
import { printable } from '../../base/quote.ts';
import { type ChunkStore, chunkName, hashNamed, ROOT_NAME } from './chunk-store.ts';

/** The time that one try has, in both of the forms that SDKs take. */
export interface Deadline {
  signal: AbortSignal;
  timeoutMs: number;
}

export interface Page {
  names: string[];
  /** Where the next page starts, if there is one. */
  next: string | undefined;
}

/** One service's objects, by names relative to the store. Each call is a single try, and may be repeated. */
export interface Objects {
  put(name: string, bytes: Buffer, deadline: Deadline): Promise<void>;
  get(name: string, deadline: Deadline): Promise<Buffer | undefined>;
  delete(name: string, deadline: Deadline): Promise<void>;
  list(from: string | undefined, deadline: Deadline): Promise<Page>;
  /** Whether the service has said no, so that another try would get the same answer. */
  isRefusal(error: unknown): boolean;
  /** What to check when a request fails. */
  hint: string;
  close(): Promise<void>;
}

export const PAGE_NAMES = 1000;

/** Each try has twice the time of the last: a stalled request is soon repeated, and a slow, large one still ends. */
const FIRST_TIMEOUT_MS = 15_000;
const TRIES = 4;
const FIRST_PAUSE_MS = 200;
const MAX_REASON_CHARS = 300;

export interface RemoteStore extends Omit<ChunkStore, 'delete'> {
  /** `repeated` means that an earlier try may still be carried out. So may one that ends in an error. */
  delete(hash: string): Promise<'answered' | 'repeated'>;
}

/** Objects by any name. A `put` is durable once it resolves. */
export interface NamedObjects {
  /** Names the store in errors, and holds no credentials. */
  label: string;
  put(name: string, bytes: Buffer): Promise<void>;
  get(name: string): Promise<Buffer | undefined>;
  delete(name: string): ReturnType<RemoteStore['delete']>;
  list(): AsyncIterable<string>;
  close(): Promise<void>;
}

export const isRefusalStatus = (status: unknown): boolean =>
  typeof status === 'number' && status >= 300 && status < 500 && status !== 408 && status !== 429;

/** Does not rely on the SDK to give up: not all of its steps, such as fetching credentials, can be aborted. */
async function withDeadline<Result>(timeoutMs: number, work: (deadline: Deadline) => Promise<Result>): Promise<Result> {
  const controller = new AbortController();
  const late = Promise.withResolvers<never>();
  using _timer = setTimeout(() => {
    late.reject(new Error(`no answer within ${timeoutMs} ms`));
    controller.abort();
  }, timeoutMs);
  return await Promise.race([late.promise, work({ signal: controller.signal, timeoutMs })]);
}

function reasonOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  // A parser's message quotes its input, which may be a file of credentials.
  if (error instanceof SyntaxError) return 'a file of credentials, or an answer, could not be parsed';
  return error.message.trim().replace(/\.$/, '') || ((error as NodeJS.ErrnoException).code ?? error.name);
}

export function withRetries(objects: Objects, label: string, firstTimeoutMs = FIRST_TIMEOUT_MS): NamedObjects {
  let closed = false;

  async function request<Result>(action: string, work: (deadline: Deadline) => Promise<Result>): Promise<Result> {
    for (let tried = 0; !closed; tried++) {
      try {
        return await withDeadline(firstTimeoutMs * 2 ** tried, work);
      } catch (error) {
        if (tried + 1 === TRIES || objects.isRefusal(error)) {
          const reason = printable(reasonOf(error), MAX_REASON_CHARS);
          // No `cause`: an SDK's error holds its request, with the headers that authenticate it.
          throw new TildeError('STORE_UNAVAILABLE', `Could not ${action} the store ${label}: ${reason}.`, objects.hint);
        }
        await sleep(FIRST_PAUSE_MS * 2 ** tried * (1 + Math.random()));
      }
    }
    throw new TildeError('CANCELLED', `The store ${label} has been closed.`, 'Run the operation again.');
  }

  return {
    label,
    put: (name, bytes) => request('write to', (deadline) => objects.put(name, bytes, deadline)),
    get: (name) => request('read from', (deadline) => objects.get(name, deadline)),

    async delete(name) {
      let tries = 0;
      await request('delete from', (deadline) => {
        tries++;
        return objects.delete(name, deadline);
      });
      return tries === 1 ? 'answered' : 'repeated';
    },

    async *list() {
      let from: string | undefined;
      do {
        const page = await request('list', (deadline) => objects.list(from, deadline));
        yield* page.names;
        from = page.next;
      } while (from);
    },

    async close() {
      closed = true;
      await objects.close();
    },
  };
}

export function remoteStore(objects: Objects, label: string, firstTimeoutMs?: number): RemoteStore {
  const named = withRetries(objects, label, firstTimeoutMs);
  return {
    put: async (hash, stored) => named.put(chunkName(hash), stored),
    get: async (hash) => named.get(chunkName(hash)),
    delete: async (hash) => named.delete(chunkName(hash)),
    putRoot: (bytes) => named.put(ROOT_NAME, bytes),
    getRoot: () => named.get(ROOT_NAME),
    close: () => named.close(),

    async *list() {
      for await (const name of named.list()) {
        const hash = hashNamed(name);
        if (hash) yield hash;
      }
    },
  };
}
