// Reads as hooks, over one cache.
import { hashKey, type Query, QueryClient, skipToken, useInfiniteQuery, useQuery } from '@tanstack/react-query';
import { useMemo, useState } from 'react';
import type { TildeError } from '../../src/base/errors.ts';
import type { OperationName, OutputOf } from '../../src/operations/table/index.ts';
import type { ArgumentsOf, ItemOf } from '../../src/surfaces/client/client.ts';
import { useReading } from '../reading.ts';
import { call } from './call.ts';
import { every, isPassing, signalFor, useOutcome } from './read.ts';

declare module '@tanstack/react-query' {
  interface Register {
    defaultError: TildeError;
  }
}

/** Drivers' writes give no event, so heads are polled, and only while the tab is visible. */
export const HEAD_POLL_MS = 3000;
export const SLOW_POLL_MS = 10_000;
const FIRST_PAGE_ITEMS = 200;
const PAGE_ITEMS = 2000;

// The server may be on loopback, so whether the browser thinks itself online says nothing.
export const queryClient = new QueryClient({
  defaultOptions: {
    queries: { networkMode: 'always', retry: false, refetchOnWindowFocus: false, gcTime: 0 },
    mutations: { networkMode: 'always' },
  },
});

/** These cost what the reader makes them cost, so they run again only when asked to. */
const isQuery = (name: unknown) => name === 'find' || name === 'aggregate';

/** Reads again what is on screen, but for checks and lists that follow a head. Conflicts and changes are costly, and can be left out. */
export async function refresh(costly = true): Promise<void> {
  const predicate = ({ queryKey: [name, , version, kind], state }: Query) => {
    const isCostly = kind === 'pages' && /^(?:merge\.show|\w+\.changes)$/.test(String(name));
    const isReadOnce = name === 'doctor' || (name === 'token.show' && state.data !== undefined);
    if (isQuery(name)) return false;
    return isPassing(state.error) || (version === undefined && !isReadOnce && (costly || !isCostly));
  };
  // A read that is under way may have begun before the change.
  await queryClient.cancelQueries({ predicate });
  await queryClient.invalidateQueries({ predicate });
}

/** Without an input it reads nothing. */
export const useRead = <Name extends OperationName>(name: Name, input?: ArgumentsOf<Name>, pollMs?: number) =>
  useOutcome<OutputOf<Name>>(
    useQuery<OutputOf<Name>>({
      queryKey: [name, input],
      queryFn: input ? (context) => call(name, input, { signal: signalFor(context, pollMs) }) : skipToken,
      refetchInterval: every(pollMs),
    }),
  );

const ITEMS = {
  'project.list': 'projects',
  'branch.list': 'branches',
  'pin.list': 'pins',
  'op.list': 'operations',
  'merge.list': 'plans',
  'merge.show': 'items',
  'merge.changes': 'changes',
  'op.changes': 'changes',
  diff: 'changes',
  log: 'entries',
  commands: 'commands',
  blame: 'fields',
  collections: 'collections',
  find: 'documents',
  aggregate: 'documents',
  'token.list': 'tokens',
} as const;

type Paged = keyof typeof ITEMS;
type Page<Name extends Paged> = OutputOf<Name> & { next: string | null };

const readPage = <Name extends Paged>(name: Name, input: object, signal: AbortSignal) =>
  call(name, input as ArgumentsOf<Name>, { signal }) as Promise<Page<Name>>;

const itemsOf = <Name extends Paged>(name: Name, page: object) =>
  (page as Record<string, unknown>)[ITEMS[name]] as ItemOf<Name>[];

/** A list that is of use only whole. */
export const useAll = <Name extends Paged>(name: Name, input: ArgumentsOf<Name>, pollMs?: number) =>
  useOutcome<ItemOf<Name>[]>(
    useQuery<ItemOf<Name>[]>({
      queryKey: [name, input],
      refetchInterval: every(pollMs),
      async queryFn(context) {
        const items: ItemOf<Name>[] = [];
        for (let cursor: string | null | undefined; cursor !== null; ) {
          const page: Page<Name> = await readPage(
            name,
            { ...input, cursor, limit: PAGE_ITEMS },
            signalFor(context, pollMs),
          );
          items.push(...itemsOf(name, page));
          cursor = page.next;
        }
        return items;
      },
    }),
  );

/**
 * A list that grows as it is scrolled. With a `version`, such as a head, it is read again when that changes, and not
 * at every event. One that is being read or has been paged, a diff that could be, or a query, holds still instead and offers `catchUp`.
 */
export function usePages<Name extends Paged>(name: Name, input: ArgumentsOf<Name>, version?: string) {
  const [shown, show] = useState(version);
  const query = useInfiniteQuery({
    queryKey: [name, input, shown, 'pages'],
    queryFn: ({ pageParam: cursor, signal }) =>
      readPage(name, { ...input, cursor, limit: cursor ? PAGE_ITEMS : FIRST_PAGE_ITEMS }, signal),
    refetchInterval: isQuery(name) ? false : every(),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page: Page<Name>) => page.next,
    placeholderData: (data, last) => (hashKey([last?.queryKey[1]]) === hashKey([input]) ? data : undefined),
  });
  const read = useOutcome(query);
  const pages = read.data?.pages;
  const items = useMemo(() => pages?.flatMap((page) => itemsOf(name, page)) ?? [], [name, pages]);
  const isCostly = isQuery(name) || name === 'collections';
  const held = useReading() || isCostly || (name === 'diff' ? !!pages?.[0]?.next : (pages?.length ?? 0) > 1);
  if (shown !== version && !held && !query.isFetching) show(version);
  const canGrow = query.hasNextPage && !query.isFetching && !query.isError;
  return {
    query: read,
    items,
    first: pages?.[0],
    last: pages?.at(-1),
    more: canGrow ? () => void query.fetchNextPage({ cancelRefetch: false }) : undefined,
    catchUp: shown !== version && held ? () => show(version) : undefined,
  };
}
