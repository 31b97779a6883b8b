import { type Catalog, type Collection, decodeSpec } from '../base/catalog/collection.ts';
import { weigh } from './blocks.ts';
import { branchById } from './branches.ts';
import { type Gap, gapError, gapsAt } from './gaps.ts';
import type { History } from './history.ts';
import type { Journal } from './journal/journal.ts';
import { holderOf, isWhole, lineage, type Position, type Span } from './lineage.ts';
import { foldCatalog, IS_CATALOG_OP, type MetaEntry } from './meta-entries.ts';
import { reclaimed } from './positions.ts';

/** One collection's documents in a snapshot. */
export interface Manifest {
  id: number;
  documents: number;
  bytes: number;
  chunks: number;
}

/** How to read a position: a snapshot, if one lies on its lineage, and the spans above it, newest first. */
interface Recipe {
  snapshot: number | undefined;
  tail: Span[];
}

/** Gives the position that is missing instead, if part of what it would replay has been reclaimed. */
function findRecipe(journal: Journal, position: Position): Recipe | { missing: Position } {
  const tail: Span[] = [];
  for (const leg of lineage(journal, position)) {
    const snapshot = journal.get<{ id: number; lsn: number }>(
      'SELECT id, lsn FROM snapshots WHERE branch = ? AND lsn BETWEEN ? AND ? ORDER BY lsn DESC LIMIT 1',
      ...[leg.branch, leg.after, leg.upTo],
    );
    const needed = { ...leg, after: snapshot?.lsn ?? leg.after };
    if (!isWhole(needed)) return { missing: { branch: leg.branch, lsn: leg.upTo } };
    if (needed.upTo > needed.after) tail.push(needed);
    if (snapshot) return { snapshot: snapshot.id, tail };
  }
  return { snapshot: undefined, tail };
}

export const isReadable = (journal: Journal, position: Position): boolean => 'tail' in findRecipe(journal, position);

/** A position, open for reading. GC deletes nothing that it needs until it is disposed. */
export class State implements Disposable {
  readonly history: History;
  /** Named by the branch that holds its entry. */
  readonly position: Position;
  readonly tail: Span[];
  readonly catalog: Catalog = new Map();
  /** By collection identity. */
  readonly manifests = new Map<number, Manifest>();
  readonly gaps: Gap[];
  readonly #reader: Disposable;

  /** Throws if the position has been reclaimed. It does not look at gaps: `checkKnown` does. */
  constructor(history: History, position: Position) {
    const { journal } = history;
    this.history = history;
    this.position = holderOf(journal, position);
    const recipe = findRecipe(journal, position);
    if ('missing' in recipe) {
      const asked = `${branchById(journal, position.branch).alias}:${position.lsn}`;
      throw reclaimed(branchById(journal, recipe.missing.branch), asked);
    }
    this.tail = recipe.tail;
    if (recipe.snapshot !== undefined) this.#loadSnapshot(recipe.snapshot);
    const metaEntries = this.tail
      .toReversed()
      .flatMap((span) =>
        journal.all<MetaEntry>(
          `SELECT * FROM marks WHERE branch = ? AND lsn > ? AND lsn <= ? AND +${IS_CATALOG_OP} ORDER BY lsn`,
          ...[span.branch, span.after, span.upTo],
        ),
      );
    foldCatalog(this.catalog, metaEntries);
    this.gaps = gapsAt(journal, this.position);
    this.#reader = history.readers.enter(branchById(journal, position.branch).project);
  }

  #loadSnapshot(snapshot: number): void {
    const rows = this.history.journal.all<Manifest & { collection: number; name: string; spec: Buffer }>(
      `SELECT c.collection, c.name, c.spec, m.id, m.documents, m.bytes, m.chunks
       FROM snapshot_collections c JOIN manifests m ON m.id = c.manifest WHERE c.snapshot = ?`,
      snapshot,
    );
    for (const { collection, name, spec, ...manifest } of rows) {
      this.catalog.set(name, decodeSpec(collection, name, spec));
      this.manifests.set(collection, manifest);
    }
  }

  /** The gap that hides this collection here, or with `null` the one that hides everything. */
  gapOver(collection: Collection | null): Gap | undefined {
    return this.gaps.find((gap) => gap.collection === null || gap.collection === collection?.id);
  }

  /** Refuses if a gap hides this collection; with `null`, the catalog; with nothing, any collection. */
  checkKnown(collection?: Collection | null): void {
    const gap = collection === undefined ? this.gaps[0] : this.gapOver(collection);
    if (gap) throw gapError(this.history.journal, gap);
  }

  /** An upper bound on a collection's documents and bytes. */
  estimate({ id }: Collection): { documents: number; bytes: number } {
    const { entries, bytes } = weigh(this.history.journal, this.tail, id);
    const manifest = this.manifests.get(id);
    return { documents: entries + (manifest?.documents ?? 0), bytes: bytes + (manifest?.bytes ?? 0) };
  }

  [Symbol.dispose](): void {
    this.#reader[Symbol.dispose]();
  }
}

/** Refuses a position that is reclaimed or has any gap. A fork, a pin and a reset need all of it. */
export function checkWhole(history: History, position: Position): void {
  using state = new State(history, position);
  state.checkKnown();
}
