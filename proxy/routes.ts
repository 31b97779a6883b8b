import assert from 'node:assert/strict';
import { isReserved } from '../src/base/database-names.ts';
import type { Route, RouteUpdate } from './contract.ts';
import { Gate } from './gate/gate.ts';

/** A database name as a client spelled it, and where it leads. One that passes through has no route and no gate. */
export interface Binding {
  spelled: string;
  spelledBytes: Buffer;
  physicalBytes: Buffer;
  route: Route | undefined;
  gate: Gate | undefined;
  /** Ready-made lists, for the usual request that names one database. */
  alone: readonly Binding[];
  databases: readonly string[];
  /** The collection that its connection named last. */
  collection: string;
}

/** A name is a database, or a namespace whose database ends at the first dot. */
export const databaseOf = (name: string): string => name.split('.', 1)[0] as string;

/** The cluster time from which all that a copy holds is its branch's. */
export const ownSince = (route: Route | undefined) => route?.loaded.at(-1)?.at ?? route?.since;

export class RouteIndex {
  /** The table's. A connection knows by it when its last binding is stale. */
  version: number;
  /** The `--map` names as they are shown, keyed in lower case. */
  readonly #mapped: Map<string, string>;
  readonly #byName = new Map<string, Route>();
  /** Keyed in lower case. */
  readonly #byDatabase = new Map<string, Route[]>();
  readonly #gates = new Map<string, Gate>();

  constructor(mapped: string[], first: RouteUpdate) {
    this.#mapped = new Map(mapped.map((name) => [name.toLowerCase(), name]));
    this.version = first.version - 1;
    this.update(first);
  }

  update({ version, set, removed }: RouteUpdate): void {
    assert.equal(version, this.version + 1, 'A version of the routes is missing.');
    this.version = version;
    for (const name of removed) this.#remove(name);
    for (const route of set) this.#set(route);
  }

  #set(route: Route): void {
    // A transaction that began earlier has a snapshot without the last collections.
    if (this.named(route.name)?.pending.length) this.gate(route.database).openedAtMs = performance.now();
    this.#remove(route.name);
    const key = route.database.toLowerCase();
    this.#byName.set(route.name, route);
    this.#byDatabase.set(key, [...(this.#byDatabase.get(key) ?? []), route]);
    this.gate(route.database).routedAtMs = performance.now();
  }

  #remove(name: string): void {
    const route = this.#byName.get(name);
    if (!route) return;
    const key = route.database.toLowerCase();
    const others = this.#byDatabase.get(key)?.filter((other) => other !== route) ?? [];
    this.#byName.delete(name);
    if (others.length > 0) this.#byDatabase.set(key, others);
    else this.#byDatabase.delete(key);
  }

  /** Whether this name, in lower case, is Tilde's to resolve, and so must never reach the upstream. */
  isAlias(name: string): boolean {
    return name.includes('~') || this.#mapped.has(name) || this.#byName.has(name);
  }

  named(name: string): Route | undefined {
    return this.#byName.get(name);
  }

  /** The route that best stands for a physical database: the branch itself before a position in it. */
  to(database: string): Route | undefined {
    const routes = this.#byDatabase.get(database.toLowerCase());
    return routes?.find((route) => !route.readOnly) ?? routes?.[0];
  }

  /** What to show for a physical name that the client did not spell. Nothing if it is to be hidden. */
  shown(database: string): string | undefined {
    // An application on a `--map` name knows no other, so that comes first.
    for (const [key, name] of this.#mapped) if (this.named(key)?.database === database) return name;
    // `--map` may have given this database's own name to another.
    return isReserved(database) || this.isAlias(database.toLowerCase()) ? this.to(database)?.alias : database;
  }

  bind(spelled: string, route: Route | undefined): Binding {
    const alone: Binding[] = [];
    const binding = {
      spelled,
      spelledBytes: Buffer.from(spelled),
      physicalBytes: Buffer.from(route?.database ?? spelled),
      route,
      gate: route && this.gate(route.database),
      alone,
      collection: '',
      databases: route ? [route.database] : [],
    };
    alone.push(binding);
    return binding;
  }

  gate(database: string): Gate {
    const gate = this.#gates.get(database) ?? new Gate(database);
    this.#gates.set(database, gate);
    return gate;
  }

  allGates(): Gate[] {
    return [...this.#gates.values()];
  }

  routedGates(): Gate[] {
    return this.allGates().filter((gate) => this.to(gate.database));
  }

  sweep(): void {
    for (const [database, gate] of this.#gates) {
      if (!this.to(database) && gate.blank) this.#gates.delete(database);
    }
  }
}
