// Reads and changes as hooks, over one cache.
import {
  hashKey,
  type Query,
  QueryClient,
  skipToken,
  useInfiniteQuery,
  useMutation,
  useQuery,
} from '@tanstack/react-query';
import { useMemo, useState } from 'react';
import type { Progress } from '../../src/base/async/task.ts';
import type { TildeError } from '../../src/base/errors.ts';
import type { OperationName, OutputOf } from '../../src/operations/table/index.ts';
import type { ArgumentsOf, ItemOf } from '../../src/surfaces/client/client.ts';
import { call } from './call.ts';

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

/** Reads again what is on screen, but for lists that follow a head. Plans are costly, so they can be left out. */
export async function refresh(plans = true): Promise<void> {
  const predicate = ({ queryKey: [name, , version], state }: Query) =>
    state.error?.code === 'SERVER_UNREACHABLE' ||
    (version === undefined && (plans || (name !== 'merge.show' && name !== 'merge.changes')));
  // A read that is under way may have begun before the change.
  await queryClient.cancelQueries({ predicate });
  await queryClient.invalidateQueries({ predicate });
}

/** Without an input it reads nothing. */
export const useRead = <Name extends OperationName>(name: Name, input?: ArgumentsOf<Name>, pollMs?: number) =>
  useQuery({
    queryKey: [name, input],
    queryFn: input ? ({ signal }) => call(name, input, { signal }) : skipToken,
    refetchInterval: pollMs,
  });

const ITEMS = {
  'project.list': 'projects',
  'branch.list': 'branches',
  'pin.list': 'pins',
  'op.list': 'operations',
  'merge.list': 'plans',
  'merge.show': 'items',
  'merge.changes': 'changes',
  diff: 'changes',
  log: 'entries',
} as const;

type Paged = keyof typeof ITEMS;
type Page<Name extends Paged> = OutputOf<Name> & { next: string | null };

const readPage = <Name extends Paged>(name: Name, input: object, signal: AbortSignal) =>
  call(name, input as ArgumentsOf<Name>, { signal }) as Promise<Page<Name>>;

const itemsOf = <Name extends Paged>(name: Name, page: object) =>
  (page as Record<string, unknown>)[ITEMS[name]] as ItemOf<Name>[];

/** A list that is of use only whole. */
export const useAll = <Name extends Paged>(name: Name, input: ArgumentsOf<Name>, pollMs?: number) =>
  useQuery({
    queryKey: [name, input],
    refetchInterval: pollMs,
    async queryFn({ signal }) {
      const items: ItemOf<Name>[] = [];
      for (let cursor: string | null | undefined; cursor !== null; ) {
        const page: Page<Name> = await readPage(name, { ...input, cursor, limit: PAGE_ITEMS }, signal);
        items.push(...itemsOf(name, page));
        cursor = page.next;
      }
      return items;
    },
  });

/**
 * A list that grows as it is scrolled. With a `version`, such as a head, it is read again when that changes, and not
 * at every event. A list that has been paged, or a diff that could be, holds still instead and offers `catchUp`.
 */
export function usePages<Name extends Paged>(name: Name, input: ArgumentsOf<Name>, version?: string) {
  const [shown, show] = useState(version);
  const query = useInfiniteQuery({
    queryKey: [name, input, shown, 'pages'],
    queryFn: ({ pageParam: cursor, signal }) =>
      readPage(name, { ...input, cursor, limit: cursor ? PAGE_ITEMS : FIRST_PAGE_ITEMS }, signal),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page: Page<Name>) => page.next,
    placeholderData: (data, last) => (hashKey([last?.queryKey[1]]) === hashKey([input]) ? data : undefined),
  });
  const pages = query.data?.pages;
  const items = useMemo(() => pages?.flatMap((page) => itemsOf(name, page)) ?? [], [name, pages]);
  const held = name === 'diff' ? !!pages?.[0]?.next : (pages?.length ?? 0) > 1;
  if (shown !== version && !held && !query.isFetching) show(version);
  const canGrow = query.hasNextPage && !query.isFetching && !query.isError;
  return {
    query,
    items,
    first: pages?.[0],
    last: pages?.at(-1),
    more: canGrow ? () => void query.fetchNextPage({ cancelRefetch: false }) : undefined,
    catchUp: shown !== version && held ? () => show(version) : undefined,
  };
}

export function useOperation<Name extends OperationName>(name: Name) {
  const [progress, onProgress] = useState<Progress>();
  const mutation = useMutation({
    mutationFn: (input: ArgumentsOf<Name>) => call(name, input, { onProgress }),
    // A refusal can change something too: it may find a plan stale, or add conflicts to it.
    onSettled() {
      onProgress(undefined);
      void refresh();
    },
  });
  return { ...mutation, progress };
}
