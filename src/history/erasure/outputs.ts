// Takes documents out of operations' outputs. An inverse or a report loses only their records. A plan's records refer to
// each other by number, so a plan that holds one loses them all, and must be previewed again.
import { mapBatches } from '../../base/async/batches.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { elements, find, nameOf, stringOf, Type, valueOf } from '../../base/bson/raw.ts';
import { keysOf, type Target } from '../erasures.ts';
import type { History } from '../history.ts';
import { giveUpOnline, onlineChangeOf, pausedChange } from '../records/online-changes.ts';
import {
  ageOut,
  deleteOutput,
  keptOutputs,
  type Output,
  outputsOf,
  readOutput,
  readWhole,
  replaceRecords,
  writeOutput,
} from '../records/outputs.ts';
import { markDiscarded } from '../records/plans.ts';
import { namingsOf } from './scope.ts';
import { spellingsOf } from './spellings.ts';

/** Ends the name of an output that is to replace another. */
const REST = ' after erasure';
/** The outputs whose records stand alone. */
const LISTS = ['changes', 'skipped'];
/** The fields of records that hold a document, an `{_id}`, or a list of those. */
const IMAGES = new Set(['before', 'after', 'base', 'ours', 'theirs', 'id', 'rival']);
const TEXTS = new Set(['message', 'reason']);

const textIn = (record: Buffer, name: string): string[] => {
  const item = find(record, name);
  return item?.type === Type.string ? [stringOf(record, item)] : [];
};

const nestedIn = (record: Buffer): Buffer[] =>
  elements(record).flatMap((item) => (item.type === Type.document ? [valueOf(record, item)] : []));

function mentions(record: Buffer, keys: Set<Key>, spellings: string[]): boolean {
  const isOne = (image: Buffer) => find(image, '_id') !== undefined && keys.has(documentKey(image));
  return elements(record).some((item) => {
    const name = nameOf(record, item);
    if (TEXTS.has(name)) return spellings.some((text) => stringOf(record, item).includes(text));
    if (name === 'examples') return nestedIn(valueOf(record, item)).some(isOne);
    return IMAGES.has(name) && item.type === Type.document && isOne(valueOf(record, item));
  });
}

export class OutputCuts {
  readonly #history: History;
  readonly #seen = new Set<number>();
  readonly #holding = new Map<number, Output>();

  constructor(history: History) {
    this.#history = history;
  }

  #unseen(project: number): Output[] {
    const outputs = keptOutputs(this.#history.journal, project);
    return outputs.filter(({ id, name }) => !this.#seen.has(id) && !name.endsWith(REST));
  }

  /** For each collection of an operation, the names that it has there. */
  async #collectionsOf(output: Output): Promise<string[][]> {
    const listed = outputsOf(this.#history.journal, output.operation).find(({ name }) => name === 'collections');
    const records = listed ? await readWhole(this.#history, listed) : [];
    return records.map((record) => nestedIn(record).flatMap((definition) => textIn(definition, 'name')));
  }

  /** Reads the outputs that it has not seen. With `store` it writes their replacements, which nothing reads yet. */
  async look(target: Target, store: boolean): Promise<void> {
    const history = this.#history;
    const [keys, spellings] = [keysOf(target), spellingsOf(target.ids)];
    const others = new Set(namingsOf(history.journal, target.project).map(({ name }) => name));
    for (const name of target.names) others.delete(name);
    // A name that GC has taken from history may have been this collection's.
    const mayBeOurs = (names: string[] = []) => names.length === 0 || names.some((name) => !others.has(name));
    for (const output of this.#unseen(target.project)) {
      if (!outputsOf(history.journal, output.operation).some(({ id, agedOut }) => id === output.id && !agedOut))
        continue;
      const collections = await this.#collectionsOf(output);
      const isOurs = (record: Buffer) => {
        const index = find(record, 'collection');
        if (index?.type === Type.double) return mayBeOurs(collections[record.readDoubleLE(index.value)]);
        return mayBeOurs([...textIn(record, 'collection'), ...textIn(record, 'name')]);
      };
      const isErased = (record: Buffer) => isOurs(record) && mentions(record, keys, spellings);
      // A revision names no collection, and its document is among the plan's others.
      const isOpen = output.name !== 'revisions' && (output.name !== 'changes' || mayBeOurs(collections.flat()));
      for await (const records of isOpen ? readOutput(history, output) : []) {
        if (!records.some(isErased)) continue;
        this.#holding.set(output.id, output);
        break;
      }
      if (store && this.#holding.has(output.id) && LISTS.includes(output.name)) {
        const rest = mapBatches(readOutput(history, output), (record) => (isErased(record) ? [] : [record]));
        const { operation, project, name } = output;
        await writeOutput(history, { operation, project, name: name + REST }, rest);
      }
      this.#seen.add(output.id);
    }
  }

  isComplete({ project }: Target): boolean {
    return this.#unseen(project).length === 0;
  }

  /** The plans that hold one of the documents, and the other operations that do. */
  holders(): { plans: number[]; operations: number[] } {
    const of = (isList: boolean) => [
      ...new Set(
        this.#holding.values().flatMap(({ name, operation }) => (LISTS.includes(name) === isList ? [operation] : [])),
      ),
    ];
    return { plans: of(false), operations: of(true) };
  }

  /** In the transaction in which the erasure takes effect. */
  commit({ project }: Target): void {
    const { journal } = this.#history;
    const { plans, operations } = this.holders();
    for (const id of plans) {
      if (journal.get("SELECT 1 FROM plans WHERE id = ? AND state = 'open'", id)) markDiscarded(journal, id);
      else ageOut(journal, id);
    }
    // A paused change knows its place by counting records.
    for (const id of [...plans, ...operations]) {
      for (const change of [onlineChangeOf(journal, id), pausedChange(journal, { plan: id, undoes: id })])
        if (change) giveUpOnline(journal, change);
    }
    for (const output of this.#holding.values()) replaceRecords(journal, output, output.name + REST);
    for (const output of keptOutputs(journal, project)) if (output.name.endsWith(REST)) deleteOutput(journal, output);
  }
}
