// What the proxy is told about each copy.
import type { ProxyControl, Route } from '../../proxy/contract.ts';
import { byIdentity, shownName } from '../base/catalog/collection.ts';
import { allExpiries } from '../base/catalog/expiry.ts';
import { type Branch, branchById, heldExpiriesOf } from '../history/branches.ts';
import { gapError } from '../history/gaps.ts';
import type { History } from '../history/history.ts';
import { State } from '../history/state.ts';
import { type Copy, liveCopy } from './copy.ts';

/** Every time and LSN that lands on one position is another name for its copy. The oldest are looked up again. */
const NAMES_PER_COPY = 64;

export class RouteTable {
  readonly #history: History;
  readonly #proxy: ProxyControl;
  /** By physical database. */
  readonly #names = new Map<string, Set<string>>();

  constructor(history: History, proxy: ProxyControl) {
    this.#history = history;
    this.#proxy = proxy;
  }

  #describe(copy: Copy, branch: Branch): Omit<Route, 'name'> {
    const history = this.#history;
    const past = copy.role === 'past';
    const since = copy.since === null ? null : BigInt(copy.since);
    const route: Omit<Route, 'name'> = {
      alias: past ? `${branch.alias}:${copy.lsn}` : branch.alias,
      database: copy.database,
      readOnly: past,
      protected: branch.protected === 1,
      since: since === null ? null : { t: Number(since >> 32n), i: Number(since & 0xffffffffn) },
      unreadable: [],
      suspended: [],
    };
    if (!past && branch.heldExpiries === '[]') return route;
    using state = new State(history, { branch: branch.id, lsn: past ? (copy.lsn ?? 0) : branch.tip });
    const collections = byIdentity(state.catalog);
    for (const { collection, ...expiry } of past ? allExpiries(state.catalog) : heldExpiriesOf(branch)) {
      const name = collections.get(collection)?.name;
      if (name) route.suspended.push({ collection: shownName(name), ...expiry });
    }
    for (const collection of past ? state.catalog.values() : []) {
      const gap = state.gapOver(collection);
      const error = gap && gapError(history.journal, gap);
      if (error)
        route.unreadable.push({ collection: shownName(collection.name), reason: `${error.message} ${error.hint}` });
    }
    return route;
  }

  /** Serves a live or past copy under a name, by default its branch's alias, and updates its other names. */
  publish(copy: Copy, name?: string): void {
    const branch = branchById(this.#history.journal, copy.branch ?? 0);
    const names = this.#names.get(copy.database) ?? new Set();
    this.#names.set(copy.database, names);
    if (copy.role !== 'past') names.add(branch.alias.toLowerCase());
    if (name) names.add(name);
    for (const oldest of [...names].slice(0, -NAMES_PER_COPY)) {
      names.delete(oldest);
      this.#proxy.removeRoute(oldest);
    }
    const route = this.#describe(copy, branch);
    for (const each of names) this.#proxy.setRoute({ ...route, name: each });
  }

  has({ database }: Copy): boolean {
    return this.#names.has(database);
  }

  /** After a change to what a live branch's route tells. */
  refresh(branch: number): void {
    const copy = liveCopy(this.#history.journal, branch);
    if (copy && this.has(copy)) this.publish(copy);
  }

  withdraw({ database }: Copy): void {
    for (const name of this.#names.get(database) ?? []) this.#proxy.removeRoute(name);
    this.#names.delete(database);
  }
}
