import type { Operation } from '../operations/define.ts';
import { MAX_EVENT_WAIT_SECONDS } from '../operations/table/journal.ts';
import { type OperationName, type OutputOf, operations } from '../operations/table/index.ts';
import type { CallOptions, Send } from './transport.ts';

const ITEMS_PER_REQUEST = 1000;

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

/** Every event after a sequence number, or from now on, as it happens. */
export async function* followEvents(send: Send, from?: number, options?: CallOptions): AsyncGenerator<TildeEvent> {
  const read = (input: Record<string, unknown>) => send('events', input, options) as Promise<OutputOf<'events'>>;
  let after = from ?? (await read({ limit: 1 })).latest;
  for (;;) {
    const { events } = await read({ after, wait: MAX_EVENT_WAIT_SECONDS / 2, limit: ITEMS_PER_REQUEST });
    yield* events;
    after = events.at(-1)?.seq ?? after;
  }
}
