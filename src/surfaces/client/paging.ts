import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, type TildeError } from '../../base/errors.ts';
import type { Operation } from '../../operations/table/define.ts';
import { type OperationName, type OutputOf, operations } from '../../operations/table/index.ts';
import type { CallOptions, Send } from './transport.ts';

const ITEMS_PER_REQUEST = 1000;
const EVENT_WAIT_SECONDS = 30;
const RETRY_MS = 500;
/** A server that is stopping cancels the reads that wait, and one that is starting has no upstream yet. */
const OUTAGES = ['SERVER_UNREACHABLE', 'CANCELLED', 'UPSTREAM_UNAVAILABLE', 'NO_LEADER'] as const;

export type Page = Record<string, unknown> & { next: string | null };
export type TildeEvent = OutputOf<'events'>['events'][number];

export const itemsOf = (name: OperationName, page: Page): unknown[] =>
  page[(operations[name] as Operation).pages as string] as unknown[];

/** The pages of a list, until `input.limit` items have come or there are no more. One is in memory at a time. */
export async function* pagesOf(
  send: Send,
  name: OperationName,
  input: Record<string, unknown>,
  options?: CallOptions,
): AsyncGenerator<Page> {
  let wanted = (input.limit as number | undefined) ?? Infinity;
  let { cursor } = input;
  do {
    const page = (await send(name, { ...input, cursor, limit: Math.min(wanted, ITEMS_PER_REQUEST) }, options)) as Page;
    wanted -= itemsOf(name, page).length;
    cursor = page.next;
    yield page;
  } while (cursor && wanted > 0);
}

export interface FollowOptions {
  /** The last sequence number that was seen. Without it, events start from now. */
  after?: number;
  signal?: AbortSignal;
  /** Called once each time that the server goes away. */
  onOutage?: (error: TildeError) => void;
}

/** Only the first read has to succeed. After it, a server that goes away is waited for. */
export async function* followEvents(send: Send, options: FollowOptions = {}): AsyncGenerator<TildeEvent> {
  const { signal, onOutage } = options;
  const read = (input: Record<string, unknown>) => send('events', input, { signal }) as Promise<OutputOf<'events'>>;
  const { latest } = await read({ after: options.after, limit: 1 });
  let after = options.after ?? latest;
  let reachable = true;
  for (;;) {
    try {
      const { events, latest: reached } = await read({
        after,
        wait: reachable ? EVENT_WAIT_SECONDS : 0,
        limit: ITEMS_PER_REQUEST,
      });
      reachable = true;
      // Events that the caller may not see are passed over, so that its place does not age out.
      after = events.at(-1)?.seq ?? reached;
      yield* events;
    } catch (error) {
      if (signal?.aborted || !hasCode(error, ...OUTAGES)) throw error;
      if (reachable) onOutage?.(error);
      reachable = false;
      await sleep(RETRY_MS);
    }
  }
}
