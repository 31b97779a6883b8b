// The source of a merge, as the place where its entries' authors are found.

import { breathe } from '../../base/async/breathe.ts';
import { byIdentity, type Catalog, type Collection } from '../../base/catalog/collection.ts';
import { hasBranchRow } from '../branches.ts';
import type { Contents } from '../documents/lookup.ts';
import type { History } from '../history.ts';
import { layoutOf } from '../layout.ts';
import { descendsFrom, divergence, isWhole, type Leg, type Position, type Span } from '../lineage.ts';
import { catalogEntries, type MetaEntry, metaEntryAt } from '../meta-entries.ts';
import { findRecipe } from '../recipe.ts';
import { basesOf, type Plan } from '../records/plans.ts';
import { pagesNewestFirst, readPage } from './command-pages.ts';
import { isSameSigner, NOBODY, type Signer } from './credit.ts';
import { hasAuthors, Signatures } from './signatures.ts';
import { signedSteps } from './traces.ts';
import { type Trail, trailTo } from './trail.ts';

/** Undefined if it has been reclaimed. It is no root, as a `State` is, so that GC itself can read one. */
export function contentsAt(history: History, position: Position): (Contents & { catalog: Catalog }) | undefined {
  const recipe = findRecipe(history.journal, position);
  return 'tail' in recipe ? { history, tail: recipe.tail, ...layoutOf(history, recipe) } : undefined;
}

/** So many of its commands keep their shapes on the target. */
const DESCRIBED_COMMANDS = 250_000;

export class MergeSource {
  /** Only writes above this LSN are the source's own. */
  readonly since: number;
  readonly #history: History;
  readonly #position: Position;
  readonly #catalog: Catalog;
  readonly #byIdentity: Map<number, Collection>;
  /** Its way since it parted from the target, newest first. */
  readonly #legs: Leg[];
  /** Where that way begins, unless GC has taken any of it. */
  readonly #start: Contents | undefined;
  #catalogEntries: MetaEntry[] | undefined;

  /** Undefined if it can name no author. The caller is among the project's readers. */
  static open(history: History, source: Position, target: Position): MergeSource | undefined {
    const contents = hasBranchRow(history.journal, source.branch) && contentsAt(history, source);
    if (!contents) return undefined;
    const [legs] = divergence(history.journal, source, target);
    const mayHaveAuthors = legs.some((leg) => !isWhole(leg) || hasAuthors(history, leg));
    return mayHaveAuthors ? new MergeSource(history, source, contents.catalog, legs) : undefined;
  }

  private constructor(history: History, position: Position, catalog: Catalog, legs: Leg[]) {
    const { branch, after } = legs.at(-1)!;
    this.since = after;
    this.#history = history;
    this.#position = position;
    this.#catalog = catalog;
    this.#byIdentity = byIdentity(catalog);
    this.#legs = legs;
    this.#start = legs.every(isWhole) ? contentsAt(history, { branch, lsn: after }) : undefined;
  }

  /** The way to the authors of what one of the target's collections got. Undefined if none is known. */
  trailFor({ id, name }: Pick<Collection, 'id' | 'name'>): Trail | undefined {
    const collection = this.#byIdentity.get(id) ?? this.#catalog.get(name);
    if (!collection) return undefined;
    const trail = this.#start
      ? { collection, start: this.#start, authors: undefined, spans: this.#legs }
      : trailTo(this.#history, this.#position, collection);
    return trail.authors || trail.spans.some((span) => hasAuthors(this.#history, span, collection.id))
      ? trail
      : undefined;
  }

  /**
   * The entries that account for all that a plan brings, newest first. There are such only if its base lies on this way.
   * From another base it also brings what the source kept in a conflict, and a reset too changes documents without entries.
   */
  spansBroughtBy(plan: Plan): Span[] | undefined {
    const { journal } = this.#history;
    const [{ branch, lsn } = { ...this.#position, lsn: 0 }, ...others] = basesOf(plan);
    if (!this.#start || branch === undefined || lsn === undefined || others.length > 0) return undefined;
    if (lsn < this.since || !descendsFrom(journal, this.#position, { branch, lsn })) return undefined;
    const isReset = ({ branch, after }: Leg) => metaEntryAt(journal, { branch, lsn: after })?.op === 'reset';
    if (this.#legs.some(isReset)) return undefined;
    return this.#legs.filter(({ upTo }) => upTo > lsn).map((leg) => ({ ...leg, after: Math.max(leg.after, lsn) }));
  }

  /** The one author of all of a collection's entries in some spans, if there is such a one. */
  async soleSigner(spans: Span[], collection: Collection): Promise<Signer | undefined> {
    let sole: Signer | undefined;
    for await (const steps of signedSteps(this.#history, spans, collection.id)) {
      for (const { signature } of steps) {
        if (!signature || signature.fields) return undefined;
        if (sole && !isSameSigner(sole, signature.by)) return undefined;
        sole = signature.by;
      }
    }
    return sole;
  }

  /** Who did the like of one of the target's catalog entries. */
  signersOf({ op, collection, name }: MetaEntry): Signer[] {
    const { journal } = this.#history;
    if (!this.#start) return [];
    const id = this.#byIdentity.has(collection ?? 0) || op === 'drop' ? collection : this.#catalog.get(name ?? '')?.id;
    const signatures = new Signatures(this.#history, id ?? null);
    this.#catalogEntries ??= this.#legs.flatMap((leg) => catalogEntries(journal, leg));
    return this.#catalogEntries
      .filter((each) => each.collection === id && each.op === op && (op !== 'rename' || each.name === name))
      .map(({ branch, lsn }) => signatures.of(branch, lsn)?.by ?? NOBODY);
  }

  /** By id, the shapes of the newest of its commands that GC has left. */
  async shapes(): Promise<Map<number, string>> {
    const found = new Map<number, string>();
    for (const leg of this.#legs) {
      for (const page of pagesNewestFirst(this.#history.journal, { ...leg, after: Math.max(leg.after, leg.floor) })) {
        for (const { id, origin } of readPage(this.#history, page))
          if (id > 0 && origin.shape !== null) found.set(id, origin.shape);
        if (found.size >= DESCRIBED_COMMANDS) return found;
        await breathe();
      }
    }
    return found;
  }
}
