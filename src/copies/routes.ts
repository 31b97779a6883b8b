// The table of routes. It is derived from the journal, and the proxy is sent each new version as a difference.
import { isDeepStrictEqual } from 'node:util';
import type { ProxyControl, Route, RouteUpdate } from '../../proxy/contract.ts';
import { byIdentity, shownName } from '../base/catalog/collection.ts';
import type { Expiry } from '../base/catalog/expiry.ts';
import { parseReference } from '../base/refs/reference.ts';
import type { Settings } from '../base/settings.ts';
import { type Branch, findBranchById, heldExpiriesOf } from '../history/branches.ts';
import type { State } from '../history/documents/state.ts';
import type { History } from '../history/history.ts';
import type { Journal } from '../history/journal/journal.ts';
import { findProjectById, readyProjects } from '../history/projects.ts';
import { isReadable } from '../history/recipe.ts';
import { stateAtTip } from './compare.ts';
import { type Copy, copiesOf } from './copy.ts';
import { namesOf } from './names.ts';
import { loadingOf, routeTime } from './pending.ts';
import type { Roles } from './roles.ts';

/** A driver retries a write within its server selection's 30 s, and the retry may then wait for a gate and a checkout. */
const DOUBT_MS = 300_000;

export type Rules = Pick<Route, 'unreadable' | 'suspended'>;

/** TTLs as the proxy shows them. */
export function suspendedIn({ catalog }: State, expiries: Expiry[]): Rules['suspended'] {
  const collections = byIdentity(catalog);
  return expiries.flatMap(({ collection, ...expiry }) => {
    const name = collections.get(collection)?.name;
    return name ? { collection: shownName(name), ...expiry } : [];
  });
}

/** Whether history still holds the position of a copy that is outside capture. */
export const isInHistory = (journal: Journal, { branch, lsn }: Copy): boolean =>
  branch !== null &&
  lsn !== null &&
  findBranchById(journal, branch) !== undefined &&
  isReadable(journal, { branch, lsn });

export class RouteTable {
  readonly #history: History;
  readonly #roles: Roles;
  /** The `--map` names of each branch's head, by its alias. All are in lower case. */
  readonly #mapped: Map<string, { name: string }[]>;
  /** By project, and then by name: what the proxy has been told. */
  readonly #routes = new Map<number, Map<string, Route>>();
  /** By project: the databases that its roles cover. A route to another would only lead to a refusal. */
  readonly #granted = new Map<number, Set<string>>();
  /** Copies as they were when their gates shut. */
  readonly #kept = new Map<number, Copy>();
  /** Copies that this start has given up. Routers still have the last leader's routes to them. */
  #lingering: Copy[] = [];
  #version = 0;
  #proxy: Pick<ProxyControl, 'updateRoutes'> | undefined;

  constructor(history: History, roles: Roles, maps: Settings['maps']) {
    this.#history = history;
    this.#roles = roles;
    const heads = maps.flatMap(({ database, alias }) => {
      const { project, branch, at } = parseReference(alias);
      return at.kind === 'head' ? { name: database.toLowerCase(), alias: `${project}~${branch}`.toLowerCase() } : [];
    });
    this.#mapped = Map.groupBy(heads, ({ alias }) => alias);
  }

  /** The whole table, for a proxy that is about to listen. */
  first(): RouteUpdate {
    for (const { id } of readyProjects(this.#history.journal)) {
      this.#granted.set(id, new Set(this.#served(id).map(({ database }) => database)));
      this.refresh(id);
    }
    const set = [...this.#routes.values()].flatMap((routes) => [...routes.values()]);
    return { version: this.#version, set, removed: [] };
  }

  /** Their grants stay until every router has the first table, or its clients would be refused as strangers. */
  linger(copies: Copy[]): void {
    this.#lingering = copies;
  }

  sendTo(proxy: Pick<ProxyControl, 'updateRoutes' | 'applied'>): void {
    this.#proxy = proxy;
    const letGo = () => this.linger([]);
    if (this.#lingering.length > 0) proxy.applied().then(letGo, letGo);
  }

  /** The copies that clients may reach. */
  #served(project: number): Copy[] {
    const { journal } = this.#history;
    return copiesOf(journal, project)
      .map((copy) => this.#kept.get(copy.id) ?? copy)
      .filter(({ role, branch }) => role === 'past' || (role === 'live' && findBranchById(journal, branch ?? 0)));
  }

  #liveRules(branch: Branch): Rules {
    const held = heldExpiriesOf(branch);
    // A head that history has lost must not cost the other branches their routes.
    if (held.length === 0 || !isReadable(this.#history.journal, { branch: branch.id, lsn: branch.tip }))
      return { unreadable: [], suspended: [] };
    using state = stateAtTip(this.#history, branch.id);
    return { unreadable: [], suspended: suspendedIn(state, held) };
  }

  #routesTo(copy: Copy): Route[] {
    const { journal } = this.#history;
    const branch = findBranchById(journal, copy.branch ?? 0);
    if (!branch) return [];
    const past = copy.role === 'past';
    const route = {
      alias: past && !copy.mirror ? `${branch.alias}:${copy.lsn}` : branch.alias,
      database: copy.database,
      readOnly: past,
      protected: branch.protected === 1,
      ...(branch.mergeOnly === 1 && { mergeOnly: true as const }),
      ...(branch.strandedAt !== null && { doubtUntil: branch.strandedAt + DOUBT_MS }),
      since: copy.since === null ? null : routeTime(copy.since),
      ...loadingOf(copy),
      ...(past ? (JSON.parse(copy.rules ?? '') as Rules) : this.#liveRules(branch)),
    };
    const names = namesOf(journal, copy);
    if (past && !copy.mirror) {
      const reclaimed = !isInHistory(journal, copy);
      return names.map(({ name, pin }) => ({ ...route, name, cursorsOnly: reclaimed && pin === null }));
    }
    const own = branch.alias.toLowerCase();
    const all = [{ name: own }, ...(this.#mapped.get(own) ?? []), ...names];
    return all.map(({ name }) => ({ ...route, name, cursorsOnly: false }));
  }

  /** Tells the proxy what has changed about a project's routes. Call it after any change to what they come from. */
  refresh(project: number): void {
    const isReady = findProjectById(this.#history.journal, project)?.stage === 'ready';
    const copies = isReady
      ? this.#served(project).filter(({ database }) => this.#granted.get(project)?.has(database))
      : [];
    const before = this.#routes.get(project) ?? new Map<string, Route>();
    const after = new Map(copies.flatMap((copy) => this.#routesTo(copy)).map((route) => [route.name, route]));
    if (after.size > 0) this.#routes.set(project, after);
    else this.#routes.delete(project);
    const set = [...after.values()].filter((route) => !isDeepStrictEqual(route, before.get(route.name)));
    const removed = [...before.keys()].filter((name) => !after.has(name));
    if (set.length + removed.length === 0) return;
    this.#version++;
    this.#proxy?.updateRoutes({ version: this.#version, set, removed });
  }

  /** A live branch's route tells of its catalog only where TTLs are suspended. */
  catalogChanged(id: number): void {
    const branch = findBranchById(this.#history.journal, id);
    const route = branch && this.#routes.get(branch.project)?.get(branch.alias.toLowerCase());
    if (route && route.suspended.length + heldExpiriesOf(branch).length > 0) this.refresh(branch.project);
  }

  /** Brings a project's grants in line with its copies, and then its routes. */
  async publish(project: number): Promise<void> {
    const reachable = () => [...this.#served(project), ...this.#lingering.filter((copy) => copy.project === project)];
    const granted = await this.#roles.sync(project, reachable);
    if (granted.length > 0) this.#granted.set(project, new Set(granted.map(({ database }) => database)));
    else this.#granted.delete(project);
    this.refresh(project);
  }

  isGranted({ project, database }: Copy): boolean {
    return this.#granted.get(project)?.has(database) ?? false;
  }

  leadsTo(name: string, { project, database }: Copy): boolean {
    return this.#routes.get(project)?.get(name)?.database === database;
  }

  /** Behind a shut gate: the copy's routes and grants stay as they are until this is disposed, whatever its role. */
  keep(copy: Copy): Disposable {
    this.#kept.set(copy.id, copy);
    return {
      [Symbol.dispose]: () => {
        this.#kept.delete(copy.id);
        this.refresh(copy.project);
      },
    };
  }
}
