// A fork made with `--empty` begins with a new collection under each name. That is nobody's work, and merges must know.
import type { Catalog } from '../../base/catalog/collection.ts';
import { branchById } from '../branches.ts';
import { State } from '../documents/state.ts';
import type { Journal } from '../journal/journal.ts';
import { lineage, type Position } from '../lineage.ts';
import { isReadable } from '../recipe.ts';

export interface EmptyStart {
  branch: number;
  /** The fork point, whose documents it left behind. */
  from: Position;
  /** For each collection that it made anew, the identity of the one that it stands for. */
  origins: Map<number, number>;
}

/** The forks on the way to a position that may have begun empty, newest first. A reset to a fork point undoes that. */
export function* emptiedForks(journal: Journal, position: Position) {
  for (const leg of lineage(journal, position)) {
    const { id, parent, base, emptied } = branchById(journal, leg.branch);
    if (emptied === null || parent === null || leg.after !== base) continue;
    yield { branch: id, from: { branch: parent, lsn: base }, made: JSON.parse(emptied) as Record<string, number> };
  }
}

function find({ history, position }: State): EmptyStart | undefined {
  for (const { branch, from, made } of emptiedForks(history.journal, position)) {
    // Format 1 did not keep the fork point of a deleted branch.
    if (!isReadable(history.journal, from)) continue;
    using left = new State(history, from);
    const catalog = inheritedCatalog(left);
    const origins = new Map<number, number>();
    for (const [name, id] of Object.entries(made)) {
      const origin = catalog.get(name);
      if (origin) origins.set(id, origin.id);
    }
    // The migration from format 1 also lists collections that were simply new.
    if (origins.size > 0) return { branch, from, origins };
  }
  return undefined;
}

const known = new WeakMap<State, EmptyStart | undefined>();

/** The newest empty start that a state descends from. Merges do not pass one on. */
export function emptyStartOf(state: State): EmptyStart | undefined {
  if (!known.has(state)) known.set(state, find(state));
  return known.get(state);
}

const inherited = new WeakMap<State, Catalog>();

/** The catalog with the identities that its collections had before any empty start. It is for matching, not reading. */
export function inheritedCatalog(state: State): Catalog {
  const origins = emptyStartOf(state)?.origins;
  if (!origins) return state.catalog;
  const catalog =
    inherited.get(state) ??
    new Map([...state.catalog].map(([name, each]) => [name, { ...each, id: origins.get(each.id) ?? each.id }]));
  inherited.set(state, catalog);
  return catalog;
}
