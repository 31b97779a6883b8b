// The admin token. It lasts as long as the tab, and is sent in a header only.
import { useSyncExternalStore } from 'react';

const KEY = 'tilde-token';
const listeners = new Set<() => void>();

/** `refused` is set once the server has turned down a token that the tab held. */
export let session = { token: sessionStorage.getItem(KEY), refused: false };

export function setToken(token: string | null, refused = false): void {
  if (token === null) sessionStorage.removeItem(KEY);
  else sessionStorage.setItem(KEY, token);
  session = { token, refused };
  for (const listener of listeners) listener();
}

/** From a token, or from the link that `tilde console` prints. */
export function tokenIn(text: string): string {
  const [, fragment] = /#(token=.*)/.exec(text) ?? [];
  return (new URLSearchParams(fragment?.replaceAll('+', '%2B')).get('token') ?? text).trim();
}

export function takeTokenFromAddress(): void {
  if (!location.hash.startsWith('#token=')) return;
  const token = tokenIn(location.hash);
  history.replaceState(null, '', '#/projects');
  setToken(token);
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

export const useSession = () => useSyncExternalStore(subscribe, () => session);
