// Where merges have brought only some collections, or only definitions, each has a base of its own.
import { type Catalog, type Collection, isSameKind, shownName } from '../../../base/catalog/collection.ts';
import type { Known, Scope } from '../../../history/ancestry/parts.ts';
import type { Past, Piece } from '../../../history/ancestry/shared-past.ts';
import { inheritedCatalog } from '../../../history/branching/empty-start.ts';
import { State } from '../../../history/documents/state.ts';
import type { History } from '../../../history/history.ts';
import type { Base } from './base.ts';
import { type Route, routed } from './routed.ts';

/** One collection through several states: the identity that it had in the first of them. */
type Line = number;

/** Follows collections through catalogs as `pairUp` does through two: by identity, and then by name. */
class Lines {
  readonly #byIdentity = new Map<number, Line>();
  readonly #byName = new Map<string, Line>();

  add(catalog: Catalog): void {
    const claimed = new Set(catalog.values().map(({ id }) => this.#byIdentity.get(id)));
    const found = [...catalog.values()].map(({ id, name }) => {
      const namesake = this.#byName.get(shownName(name));
      const line = this.#byIdentity.get(id) ?? (namesake === undefined || claimed.has(namesake) ? id : namesake);
      return { id, name, line };
    });
    for (const { id, name, line } of found) {
      this.#byIdentity.set(id, line);
      this.#byName.set(shownName(name), line);
    }
  }

  all = (): Set<Line> => new Set(this.#byIdentity.values());

  of = ({ id }: Collection): Line | undefined => this.#byIdentity.get(id);

  /** Those that a partial merge names. */
  among(collections: Known[]): Set<Line> {
    return new Set(
      collections.flatMap(({ ids, names }) => {
        const byIdentity = ids.flatMap((id) => this.#byIdentity.get(id) ?? []);
        return byIdentity.length > 0 ? byIdentity : names.flatMap((name) => this.#byName.get(name) ?? []);
      }),
    );
  }
}

function coverOf(lines: Lines, scopes: Scope[]): (line: Line) => boolean {
  const sets = scopes.map(({ only, except = [] }) => ({
    only: only && lines.among(only),
    except: lines.among(except),
  }));
  return (line) => sets.every(({ only, except }) => (only?.has(line) ?? true) && !except.has(line));
}

/** `open` gives the base of a past whose pieces have no scopes. */
export function scopedBase(history: History, { positions, pieces }: Past, open: (past: Past) => Base): Base {
  using held = new DisposableStack();
  const lines = new Lines();
  const ordinary = held.use(open({ positions, pieces: [] }));
  lines.add(ordinary.catalog);
  for (const { to } of pieces) {
    using state = new State(history, to);
    lines.add(inheritedCatalog(state));
  }
  const covers = pieces.map(({ scopes }) => coverOf(lines, scopes));
  const hasDocuments = (at: number) => !pieces[at]?.scopes.some(({ schema }) => schema);

  const indexed = (base: Base) => ({ base, byLine: new Map(base.catalog.values().map((c) => [lines.of(c), c])) });
  /** By the pieces that it has. Collections that have the same ones share a base. */
  const opened = new Map([['', indexed(ordinary)]]);
  const find = (line: Line, chosen: number[]) => {
    const own = chosen.map((at) => ({ ...(pieces[at] as Piece), scopes: [] }));
    const found = opened.get(chosen.join()) ?? indexed(held.use(open({ positions, pieces: own })));
    opened.set(chosen.join(), found);
    return { base: found.base, collection: found.byLine.get(line) };
  };

  const routes = [...lines.all()].flatMap((line): Route | [] => {
    const chosen = [...pieces.keys()].filter((at) => covers[at]?.(line));
    const defined = find(line, chosen).collection;
    if (!defined) return [];
    const { base, collection } = find(line, chosen.filter(hasDocuments));
    return { defined, base, collection: collection && isSameKind(collection, defined) ? collection : undefined };
  });
  return routed(routes, ordinary, held);
}
