// An erasure changes the past, so the page forgets every value that it has read.
import { useSyncExternalStore } from 'react';
import { queryClient } from './queries.ts';

const listeners = new Set<() => void>();
let erasures = 0;

/** The values go at once, and stay away if they cannot be read again. Lists of names hold none. */
export function forgetValues(): void {
  erasures++;
  for (const listener of listeners) listener();
  void queryClient.resetQueries({
    predicate: ({ queryKey: [name, , , kind] }) =>
      name === 'show' || (kind === 'pages' && !String(name).endsWith('.list')),
  });
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/** A count that grows with each erasure, for values that are held outside the cache. */
export const useErasures = () => useSyncExternalStore(subscribe, () => erasures);
