// `revert`: brings back some documents, or one collection, as they were at a position.
import { batchesOf, rebatch } from '../../base/async/batches.ts';
import { mapInTurns } from '../../base/async/breathe.ts';
import type { OperationTask } from '../../base/async/task.ts';
import { describeId } from '../../base/bson/display.ts';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { onlyReading, parseId } from '../../base/bson/parse.ts';
import {
  byIdentity,
  findCollection,
  isTimeSeries,
  isView,
  sameBytes,
  shownName,
} from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { didYouMean } from '../../base/suggest.ts';
import { type ChangeSet, type DocumentChange, storeChangeSet } from '../../changes/change-set.ts';
import type { Parts } from '../../copies/parts.ts';
import { type Branch, reload } from '../../history/branches.ts';
import type { Side } from '../../history/documents/difference.ts';
import { LOOKUP_BATCH, lookUp, typicalBytes } from '../../history/documents/lookup.ts';
import { State } from '../../history/documents/state.ts';
import type { Journal } from '../../history/journal/journal.ts';
import { descendsFrom, type Position } from '../../history/lineage.ts';
import { headOf, referenceTo } from '../../history/positions.ts';
import { branchOf, caughtUp, checkSameProject, locate } from '../branches/locate.ts';
import { onBranch } from '../branches/short-references.ts';
import { stateBase } from '../merge/bases/base.ts';
import { changeSetBetween, splitByKind } from '../merge/diff/diff.ts';
import { outlineOf } from '../merge/diff/examples.ts';
import { reverseMerges } from '../merge/plans/reverse.ts';
import { type RepairOptions, repairing } from './repair.ts';

interface RevertRequest extends RepairOptions {
  alias: string;
  collection: string;
  id?: unknown[] | undefined;
  to: string | number;
}

/** The name decides. Where only one side has it, the other may have that collection under another. */
function sidesOf(head: State, past: State, name: string): { now: Side; earlier: Side } {
  const [named, namedThen] = [findCollection(head.catalog, name), findCollection(past.catalog, name)];
  const now = named ?? (namedThen && byIdentity(head.catalog).get(namedThen.id));
  const then = namedThen ?? (named && byIdentity(past.catalog).get(named.id));
  head.checkKnown(now ?? null);
  past.checkKnown(then ?? null);
  if (now || then) return { now: { state: head, collection: now }, earlier: { state: past, collection: then } };
  const names = [head, past].flatMap(({ catalog }) => [...catalog.keys()].map(shownName));
  throw new TildeError(
    'NOT_FOUND',
    `There is no collection ${quote(name)}, now or at ${referenceTo(past.history, past.position)}.`,
    `${didYouMean(name, names)}Check the name, or give --to a position at which it existed.`,
  );
}

/** A collection keeps its present name if another has taken its old one. */
function wholeCollection(now: Side, earlier: Side): ChangeSet {
  const [before, old] = [now.collection, earlier.collection];
  const isTaken = before && old && (findCollection(now.state.catalog, shownName(old.name)) ?? before) !== before;
  const after = isTaken ? { ...old, name: before.name } : old;
  const set = changeSetBetween(stateBase(now.state), earlier.state, splitByKind([before, old]));
  return { ...set, collections: set.collections.map((change) => ({ ...change, after: change.after && after })) };
}

/** A collection that has been dropped comes back with its definition, and holds only these documents. */
function someDocuments(now: Side, earlier: Side, ids: Buffer[][]): ChangeSet {
  for (const { collection } of [now, earlier]) {
    if (!collection || !(isView(collection) || isTimeSeries(collection))) continue;
    const message = `${shownName(collection.name)} is a ${isView(collection) ? 'view' : 'time series'}, so it has no documents to name.`;
    throw new TildeError('UNSUPPORTED', message, 'Leave --id out to revert all of it.');
  }
  const imagesIn = ({ state, collection }: Side, keys: Key[]) => lookUp(state, collection, keys);
  const typical = Math.max(
    ...[now, earlier].map(({ state, collection }) => (collection ? typicalBytes(state, collection) : 0)),
  );
  async function* documents(): AsyncGenerator<DocumentChange[]> {
    const seen = new Set<Key>();
    for await (const batch of rebatch(batchesOf(ids), LOOKUP_BATCH, () => typical)) {
      const keys = batch.flat().map((reading) => documentKey(reading));
      const [befores, afters] = [await imagesIn(now, keys), await imagesIn(earlier, keys)];
      const found = keys
        .map((key, at) => (befores[at] ?? afters[at]) && { key, before: befores[at], after: afters[at] })
        .values();
      yield batch.flatMap((readings) => {
        const meant = onlyReading(
          readings,
          readings.map(() => found.next().value),
        );
        if (!meant) throw unknownId(readings, earlier.state);
        const { key, before, after } = meant;
        if (seen.has(key) || sameBytes(before, after)) return [];
        seen.add(key);
        return { collection: 0, before, after };
      });
    }
  }
  return { collections: [{ before: now.collection, after: now.collection ?? earlier.collection }], documents };
}

/** Its code is not NOT_FOUND, whose messages the operation journal keeps. */
const unknownId = (readings: Buffer[], past: State) =>
  new TildeError(
    'INVALID_ARGUMENT',
    `There is no document ${readings.map(describeId).join(' or ')}, now or at ${referenceTo(past.history, past.position)}.`,
    `--id takes the _id itself, and 42 and '"42"' are two.`,
  );

/** Any other state would get into the branch without a merge. */
function checkHeldBefore(journal: Journal, branch: Branch, position: Position): void {
  if (!branch.mergeOnly || position.branch === branch.id || descendsFrom(journal, headOf(branch), position)) return;
  const message = `${branch.alias} takes merges only, so it can be reverted only to its own past.`;
  throw new TildeError(
    'PROTECTED',
    message,
    "Bring another branch's collection with: tilde merge preview --collection",
  );
}

export async function revert(parts: Parts, input: RevertRequest, run: OperationTask) {
  const { journal, history } = parts;
  const { collection: name, dryRun = false } = input;
  const ids = await mapInTurns(input.id ?? [], parseId);
  const named = branchOf(parts, input.alias);
  using _lock = await parts.locks.branch.acquire(named.id);
  const target = await locate(parts, onBranch(named, String(input.to)));
  checkSameProject(named, target.branch);
  checkHeldBefore(journal, named, target.position);
  using past = new State(history, target.position);

  const [start] = await caughtUp(parts, named);
  const outline = await repairing(parts, start, input, run, async (branch, apply) => {
    using head = new State(history, headOf(branch));
    const { now, earlier } = sidesOf(head, past, name);
    const planned = input.id ? someDocuments(now, earlier, ids) : wholeCollection(now, earlier);
    if (dryRun) return await outlineOf(planned, true);
    const set = await storeChangeSet(history, { operation: run.operation, project: branch.project }, planned, run);
    const stored = await outlineOf(set, false);
    const goesBack = !input.id && descendsFrom(journal, head.position, past.position);
    const closing = goesBack
      ? reverseMerges(journal, head.position, past.position, head.position, undefined, name)
      : [];
    await apply(set, { closing, restores: past.position.lsn, remerge: { written: 'overwrite' } });
    return stored;
  });
  const { alias, head } = reload(journal, named);
  const to = referenceTo(history, past.position);
  return { alias, dryRun, collection: name, to, head, ...outline, operation: run.operation };
}
