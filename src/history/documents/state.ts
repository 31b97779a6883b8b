import type { Catalog, Collection } from '../../base/catalog/collection.ts';
import { weigh } from '../blocks.ts';
import { branchById, forkPointsBetween } from '../branches.ts';
import { type Gap, gapError, gapsAt, unfitError } from '../gaps.ts';
import type { History } from '../history.ts';
import { type Layout, layoutOf } from '../layout.ts';
import { holderOf, type Position, type Span } from '../lineage.ts';
import { reclaimed } from '../positions.ts';
import { findRecipe } from '../recipe.ts';

/** A position, open for reading. It is a GC root until it is disposed. */
export class State implements Disposable {
  readonly history: History;
  /** Named by the branch that holds its entry. */
  readonly position: Position;
  readonly tail: Span[];
  readonly catalog: Catalog;
  /** By collection identity. */
  readonly manifests: Layout['manifests'];
  readonly gaps: Gap[];
  readonly #held = new DisposableStack();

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
    const { catalog, manifests } = layoutOf(history, recipe);
    // Capture goes on from a state's catalog, so each has its own.
    this.catalog = new Map(catalog);
    this.manifests = manifests;
    this.gaps = gapsAt(journal, this.position);
    const { project } = branchById(journal, position.branch);
    this.#held.use(history.roots.hold(project, position));
    // GC may replace the entries and snapshots that a root is read from, so it must also wait for this read.
    this.#held.use(history.readers.enter(project));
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

  /**
   * Inside a gap it is to be expected that a patch does not fit, and its document is left out. Elsewhere this throws. So
   * it does if a branch was forked here, or later in the gap, before the gap was found. That branch would be read from a
   * snapshot that lacks the document, and no rescan would bring it back.
   */
  refuseUnfit(collection: Collection, lsn: number): undefined {
    const { journal } = this.history;
    const { branch } = this.position;
    const gap = this.gapOver(collection);
    if (gap) {
      const forks = forkPointsBetween(journal, branch, this.position.lsn, gap.toLsn);
      if (!forks.some((fork) => holderOf(journal, fork).branch === branch)) return;
    } else this.history.onUnfit?.(this.position, collection, lsn);
    throw unfitError(journal, branch, collection, lsn);
  }

  /** An upper bound on a collection's documents and bytes. */
  estimate({ id }: Collection): { documents: number; bytes: number } {
    const { entries, patches, bytes } = weigh(this.history.journal, this.tail, id);
    const manifest = this.manifests.get(id);
    return { documents: entries - patches + (manifest?.documents ?? 0), bytes: bytes + (manifest?.bytes ?? 0) };
  }

  [Symbol.dispose](): void {
    this.#held.dispose();
  }
}

/** Refuses a position that is reclaimed or has any gap. A fork, a pin and a reset need all of it. */
export function checkWhole(history: History, position: Position): void {
  using state = new State(history, position);
  state.checkKnown();
}
