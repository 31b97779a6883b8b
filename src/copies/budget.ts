// What building a copy costs, and the one budget of memory and concurrency that all loads share.
import pLimit from 'p-limit';
import type { Collection } from '../base/catalog/collection.ts';
import type { State } from '../history/documents/state.ts';

/** Creating a collection or an index, however small, costs about as much as loading this many documents. */
const CREATE_COST = 1000;
/** Above this size, a document counts as several. */
const DOCUMENT_BYTES = 1000;
/** So little is done in about a tenth of a second. Putting it off would cost more than it saves. */
export const SMALL_COST = 10_000;

/** A large load holds some 40 MiB. Small ones have lanes of their own, so that they never wait for a large one. */
const lanes = { large: pLimit(3), small: pLimit(8), background: pLimit(2) };

/** In documents loaded. */
export function buildCost(state: State, collection: Collection): number {
  const { documents, bytes } = state.estimate(collection);
  return (
    (Math.max(documents, bytes / DOCUMENT_BYTES) + CREATE_COST) * (1 + collection.indexes.length / 2) + CREATE_COST
  );
}

export const withinBudget = <Result>(cost: number, work: () => Promise<Result>): Promise<Result> =>
  (cost > SMALL_COST ? lanes.large : lanes.small)(work);

/** For a load that nobody waits for. These always leave a lane to one that a command does. */
export const inBackground = (work: () => Promise<void>): Promise<void> => lanes.background(work);
