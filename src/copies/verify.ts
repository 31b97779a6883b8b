import type { Task } from '../base/async/task.ts';
import { describeId } from '../base/bson/display.ts';
import { MIXED_SCHEMA } from '../base/catalog/canonical.ts';
import {
  type Collection,
  type Definition,
  describeChange,
  isSameSpec,
  isTemporary,
  isView,
  shownName,
} from '../base/catalog/collection.ts';
import { withoutFields } from '../base/catalog/fields.ts';
import { TildeError } from '../base/errors.ts';
import { type Branch, branchById } from '../history/branches.ts';
import { compare } from '../history/documents/difference.ts';
import { documents } from '../history/documents/materialize.ts';
import type { Revision } from '../history/documents/sorter.ts';
import { gapError, openGaps } from '../history/gaps.ts';
import { lagging } from '../history/staged.ts';
import { CUT_SCAN_CODES, ignoring } from '../upstream/errors.ts';
import {
  catalogDifferences,
  catalogMovedSince,
  comparableCatalog,
  entriesSince,
  scanSorted,
  stateAtTip,
} from './compare.ts';
import type { LiveCopy } from './copy.ts';
import type { Parts } from './parts.ts';
import { withoutPending } from './pending.ts';

/** A look that DDL or a gap overtakes says nothing, and is taken again. */
const TRIES = 10;

async function untilUndisturbed<Result>(alias: string, look: () => Promise<Result | undefined>): Promise<Result> {
  for (let attempt = 0; attempt < TRIES; attempt++) {
    const result = await look().catch(ignoring(...CUT_SCAN_CODES));
    if (result) return result;
  }
  throw new TildeError('CONFLICT', `The collections of ${alias} kept changing while they were compared.`, 'Try again.');
}

/** No event tells of this flag, so history can hold a bucket that needs it first. A copy is then built with it. */
const gainedMixedSchema = (logged: Definition, actual: Definition): boolean =>
  isSameSpec(logged, { ...actual, options: withoutFields(actual.options, MIXED_SCHEMA) });

async function compareCatalog({ history, upstream, capture }: Parts, copy: LiveCopy) {
  const { branch } = copy;
  await capture.barrier([branch]);
  const before = branchById(history.journal, branch);
  const physical = await comparableCatalog(history, upstream, copy);
  await capture.barrier([branch]);
  if (catalogMovedSince(history, branch, before.tip)) return undefined;
  using state = stateAtTip(history, branch);
  const catalog = withoutPending(state.catalog, copy);
  // Only a withheld change leaves events staged while the branch's lock is free.
  const lags = lagging(history.journal, branch);
  const problems = catalogDifferences(before, catalog, physical).flatMap(({ logged, actual }) => {
    if (lags((logged ?? actual)?.name)) return [];
    if (logged && actual && gainedMixedSchema(logged, actual)) return [];
    if (logged && actual)
      return `${shownName(logged.name)} differs from its history: ${describeChange(logged, actual)}`;
    if (actual) return `${shownName(actual.name)} is not in its history`;
    return logged && !isTemporary(logged) ? `${shownName(logged.name)} is missing from the working copy` : [];
  });
  return { problems, collections: [...catalog.values()].filter((each) => !isView(each) && !isTemporary(each)) };
}

async function compareDocuments({ history, upstream, capture }: Parts, copy: LiveCopy, id: number, task: Task) {
  const { journal } = history;
  await capture.barrier([copy.branch]);
  using state = stateAtTip(history, copy.branch);
  const start = branchById(journal, copy.branch).tip;
  const collection: Collection | undefined = state.catalog.values().find((each) => each.id === id);
  if (!collection || state.gapOver(collection)) return { count: 0, problems: [] };
  await using scanned = await scanSorted(history, { upstream, database: copy.database, name: collection.name }, task);
  await capture.barrier([copy.branch]);
  if (catalogMovedSince(history, copy.branch, start, collection)) return undefined;
  if (lagging(journal, copy.branch)(collection.name)) return { count: 0, problems: [] };
  const branch = branchById(journal, copy.branch);
  const step = `Comparing ${shownName(collection.name)} of ${branch.alias}`;
  let count = 0;
  async function* counted() {
    for await (const batch of scanned.sorted()) {
      task.signal.throwIfAborted();
      count += batch.length;
      task.progress({ step, done: count });
      yield batch;
    }
  }
  // No stored document equals a patch.
  const unknown = (patch: Revision) => patch;
  let differing = 0;
  let example: Buffer | undefined;
  for await (const deltas of compare(documents(state, collection, '', unknown), counted())) {
    for (const { key, before, after } of deltas) {
      if (entriesSince(history, branch, start, collection, key).some(() => true)) continue;
      differing++;
      example ??= after ?? before;
    }
  }
  const what = `${shownName(collection.name)} has ${differing} documents that differ from its history`;
  return { count, problems: example ? [`${what}, such as ${describeId(example)}`] : [] };
}

/** Compares a live copy with its history, without holding up its clients. The caller holds the branch's lock. */
export async function verifyCopy(parts: Parts, branch: Branch, copy: LiveCopy, task: Task) {
  const { problems, collections } = await untilUndisturbed(branch.alias, () => compareCatalog(parts, copy));
  let total = 0;
  for (const { id } of collections) {
    const found = await untilUndisturbed(branch.alias, () => compareDocuments(parts, copy, id, task));
    total += found.count;
    problems.push(...found.problems);
  }
  const gaps = openGaps(parts.journal, branch.id).map((gap) => gapError(parts.journal, gap).message);
  return { documents: total, problems: [...problems.map((problem) => `${branch.alias}: ${problem}.`), ...gaps] };
}
