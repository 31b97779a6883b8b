// What a copy still lacks. No client has touched a pending collection, so history holds all that it is to have.
import type { Route } from '../../proxy/contract.ts';
import { shownName } from '../base/catalog/collection.ts';
import type { Journal } from '../history/journal/journal.ts';
import { type Copy, copyById, setLoading } from './copy.ts';

export interface Pending {
  /** As the catalog has it. */
  name: string;
  /**
   * A `waiting` one has no documents, and may not exist. A `filling` one is being written by Tilde. A `settling` one has
   * its documents, and those are captured while Tilde starts its TTLs.
   */
  stage: 'waiting' | 'filling' | 'settling';
  /** It exists, and a listing shows it as it will be. */
  listed: boolean;
  /** Its load is worth keeping out of the stream, which costs a new filter when it ends. */
  large: boolean;
}

type Loaded = [name: string, clusterTime: string][];

/** The most costly first. */
export const pendingIn = ({ pending }: Pick<Copy, 'pending'>): Pending[] => JSON.parse(pending ?? '[]') as Pending[];

export const pendingNames = (copy: Pick<Copy, 'pending'>): Set<string> =>
  new Set(pendingIn(copy).map(({ name }) => name));

/** A catalog of history's, or of the copy's own, without what the two cannot be compared in. */
export function withoutPending<Item>(catalog: Map<string, Item>, copy: Pick<Copy, 'pending'>): Map<string, Item> {
  const pending = pendingNames(copy);
  return pending.size === 0 ? catalog : new Map([...catalog].filter(([name]) => !pending.has(name)));
}

export const encodePending = (pending: Pending[]): string | null =>
  pending.length > 0 ? JSON.stringify(pending) : null;

/** Whether Tilde has begun to write documents to it. If that has stopped, MongoDB may yet be running one of those writes. */
export const isBegun = ({ stage }: Pending): boolean => stage !== 'waiting';

/** Nothing else can tell what such a collection holds, as after a restore. */
export const asBegun = (names: string[]): string | null =>
  encodePending(names.map((name) => ({ name, stage: 'filling', listed: false, large: false })));

function current(journal: Journal, { id, generation }: Copy): Copy | undefined {
  const now = copyById(journal, id);
  return now?.generation === generation ? now : undefined;
}

/** Nothing happens to a copy that has been moved or dropped since. */
export function changePending(journal: Journal, copy: Copy, name: string, change: Partial<Pending>): void {
  const now = current(journal, copy);
  if (!now) return;
  const pending = encodePending(pendingIn(now).map((each) => (each.name === name ? { ...each, ...change } : each)));
  setLoading(journal, { ...now, pending });
}

export function setLoaded(journal: Journal, copy: Copy, name: string, clusterTime: bigint): void {
  const now = current(journal, copy);
  if (!now) return;
  const loaded = [...(JSON.parse(now.loaded) as Loaded), [name, String(clusterTime)] as const];
  setLoading(journal, {
    id: now.id,
    pending: encodePending(pendingIn(now).filter((each) => each.name !== name)),
    loaded: JSON.stringify(loaded.sort((a, b) => Number(BigInt(a[1]) - BigInt(b[1])))),
  });
}

export function routeTime(clusterTime: string): { t: number; i: number } {
  const time = BigInt(clusterTime);
  return { t: Number(time >> 32n), i: Number(time & 0xffffffffn) };
}

/** How far a copy is loaded, as the proxy is told it. */
export function loadingOf(copy: Copy): Pick<Route, 'pending' | 'listed' | 'loaded'> {
  const pending = pendingIn(copy);
  return {
    pending: pending.map(({ name }) => shownName(name)),
    listed: pending.every(({ listed }) => listed),
    loaded: (JSON.parse(copy.loaded) as Loaded).map(([name, at]) => ({
      collection: shownName(name),
      at: routeTime(at),
    })),
  };
}
