// The difference between a base and a state, whole or in pages.
import { LRUCache } from 'lru-cache';
import { BatchReader, mapBatches, PAGE_BYTES } from '../../../base/async/batches.ts';
import { breathe } from '../../../base/async/breathe.ts';
import type { Key } from '../../../base/bson/key.ts';
import { type Collection, isCapped, shownName } from '../../../base/catalog/collection.ts';
import { TildeError } from '../../../base/errors.ts';
import { quote } from '../../../base/quote.ts';
import type { ChangeSet, DocumentChange } from '../../../changes/change-set.ts';
import { type Delta, deltaBytes, type Side } from '../../../history/documents/difference.ts';
import { documentsInOrder } from '../../../history/documents/materialize.ts';
import { State } from '../../../history/documents/state.ts';
import type { Position } from '../../../history/lineage.ts';
import type { Tilde } from '../../tilde.ts';
import { type Base, stateBase } from '../bases/base.ts';
import { canBecome, type Pair, pairUp } from '../bases/definitions.ts';
import { readable } from '../bases/empty-start.ts';
import { workOnly } from '../bases/expiries.ts';
import { openBase, pastBetween } from '../bases/open-base.ts';

export type DocumentDifference = DocumentChange & { key: Key };

/** Where a page of a difference ends. */
export interface Bookmark {
  collection: number;
  key: Key;
}

/** Two positions are compared as they are. A branch alone is compared as a merge into `start`, its parent, would see it. */
export function openDiffBase(
  { history, upstream }: Pick<Tilde, 'history' | 'upstream'>,
  start: Position,
  end: Position,
  merging: boolean,
): Base {
  return merging
    ? workOnly(openBase(history, pastBetween(history, start, end), end.branch), upstream)
    : stateBase(new State(history, start));
}

/** A collection of another kind is another collection, whatever its name. */
export function splitByKind([before, after]: Pair): Pair[] {
  if (!before || !after || canBecome(before, after)) return [[before, after]];
  return [
    [before, undefined],
    [undefined, after],
  ];
}

export function pairsBetween(base: Base, to: State, only?: string): Pair[] {
  const nameOf = ([before, after]: Pair) => (after ?? before)?.name ?? '';
  const pairs = pairUp(base.catalog.values(), base.catalogOf(to).values())
    .map(([before, after]): Pair => [before, readable(to, after)])
    .flatMap(splitByKind)
    .filter((pair) => only === undefined || pair.some((side) => side && shownName(side.name) === only))
    .sort((a, b) => (nameOf(a) < nameOf(b) ? -1 : nameOf(a) > nameOf(b) ? 1 : 0));
  if (only !== undefined && pairs.length === 0) {
    throw new TildeError(
      'NOT_FOUND',
      `Neither side has a collection ${quote(only)}.`,
      'Leave --collection out to see all.',
    );
  }
  base.checkKnown();
  to.checkKnown(null);
  for (const [before, after] of pairs) {
    base.checkKnown(before);
    to.checkKnown(after ?? null);
  }
  return pairs;
}

export async function* differences(
  base: Base,
  state: State,
  pairs: Pair[],
  after?: Bookmark,
): AsyncGenerator<DocumentDifference[]> {
  for (const [collection, [old, now]] of pairs.entries()) {
    if (after && collection < after.collection) continue;
    await breathe();
    const deltas = base.deltas(old, { state, collection: now }, collection === after?.collection ? after.key : '');
    yield* mapBatches(deltas, (delta) => ({ ...delta, collection }));
  }
}

/** The deltas that make a collection like a side's. A capped one that is new gets its documents in their order. */
export function deltasInOrder(base: Base, collection: Collection | undefined, side: Side) {
  if (collection || !side.collection || !isCapped(side.collection)) return base.deltas(collection, side);
  return mapBatches(
    documentsInOrder(side.state, side.collection),
    ({ key, image }): Delta => ({ key, before: undefined, after: image }),
  );
}

/** The change that takes a branch, or some of its collections, from one state to another. */
export function changeSetBetween(base: Base, state: State, pairs = pairsBetween(base, state)): ChangeSet {
  return {
    collections: pairs.map(([before, after]) => ({ before, after })),
    async *documents() {
      for (const [collection, [old, now]] of pairs.entries()) {
        await breathe();
        const deltas = deltasInOrder(base, old, { state, collection: now });
        yield* mapBatches(deltas, ({ before, after }) => ({ collection, before, after }));
      }
    },
  };
}

/** GC waits for a stream that is kept open, so it is kept only for a reader that comes straight back. */
const KEPT_MS = 3000;
const KEPT_STREAMS = 4;

/** Starting again at a bookmark replays all the entries, so a reader of many pages goes on with the stream it had. */
export class DiffPages {
  readonly #open = new LRUCache<string, BatchReader<DocumentDifference>>({
    max: KEPT_STREAMS,
    ttl: KEPT_MS,
    ttlAutopurge: true,
    dispose(reader, _key, reason) {
      // One that `read` deletes is in use again.
      if (reason !== 'delete') reader[Symbol.asyncDispose]().catch(() => {});
    },
  });

  /** `start` must open states of its own. `cursorAt` names the place after a page. */
  async read(
    cursor: string,
    limit: number,
    start: () => AsyncIterable<DocumentDifference[]>,
    cursorAt: (end: Bookmark) => string,
  ) {
    const reader = this.#open.get(cursor) ?? new BatchReader(start());
    this.#open.delete(cursor);
    const items: DocumentDifference[] = [];
    for (let bytes = 0; items.length < limit && bytes < PAGE_BYTES; reader.advance()) {
      const item = reader.item ?? (await reader.fill());
      if (!item) break;
      items.push(item);
      bytes += deltaBytes(item);
    }
    const last = items.at(-1);
    const next = last && (await reader.fill()) ? cursorAt(last) : null;
    if (next) this.#open.set(next, reader);
    return { items, next };
  }
}
