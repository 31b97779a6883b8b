// What a dry run shows of a change: its counts, and a few of its documents by field.
import { mapBatches } from '../../../base/async/batches.ts';
import { type ChangeSet, changeBytes, type DocumentChange, differs } from '../../../changes/change-set.ts';
import { addCounts, overviewFrom, showChange } from './overview.ts';

/** Larger documents are counted, but not shown, once there is one example. */
const EXAMPLES = { ofEachKind: 3, items: 20, bytes: 2 ** 20 };

/** Picks the first few additions, modifications and removals of each collection from the changes that pass. */
class Examples {
  readonly #picked: DocumentChange[] = [];
  readonly #counts = new Map<number, number>();
  #bytes = 0;

  offer(change: DocumentChange): void {
    const { collection, before, after } = change;
    const kind = 4 * collection + (before ? 2 : 0) + (after ? 1 : 0);
    const count = this.#counts.get(kind) ?? 0;
    if (count >= EXAMPLES.ofEachKind || this.#picked.length >= EXAMPLES.items || !differs(change)) return;
    if (this.#picked.length > 0 && this.#bytes + changeBytes(change) > EXAMPLES.bytes) return;
    this.#counts.set(kind, count + 1);
    this.#bytes += changeBytes(change);
    this.#picked.push(change);
  }

  show({ collections }: ChangeSet) {
    return this.#picked.map((change) => showChange(collections, change));
  }
}

/** A set's counts by collection, with examples if it is only being tried. */
export async function surveyOf(set: ChangeSet, dryRun: boolean | undefined) {
  const examples = new Examples();
  const offer = (change: DocumentChange) => {
    examples.offer(change);
    return change;
  };
  const counts = await addCounts(set.collections, dryRun ? mapBatches(set.documents(), offer) : set.documents());
  return { counts, examples: examples.show(set) };
}

export async function outlineOf(set: ChangeSet, dryRun: boolean | undefined) {
  const { counts, examples } = await surveyOf(set, dryRun);
  return { ...overviewFrom(set.collections, counts), examples };
}
