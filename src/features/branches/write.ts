// `write`: puts and deletes documents on any branch.

import { batchesOf, rebatch } from '../../base/async/batches.ts';
import { mapInTurns } from '../../base/async/breathe.ts';
import type { OperationTask } from '../../base/async/task.ts';
import { describeId } from '../../base/bson/display.ts';
import { documentKey } from '../../base/bson/key.ts';
import { encodeDocuments, onlyReading, parseId } from '../../base/bson/parse.ts';
import { documentOf } from '../../base/bson/raw.ts';
import { VALIDATION_OPTIONS } from '../../base/catalog/coll-mod.ts';
import { type Collection, findCollection, isTimeSeries, isView } from '../../base/catalog/collection.ts';
import { fieldsOf } from '../../base/catalog/fields.ts';
import { canRefuse, isPrepared, isUnique } from '../../base/catalog/indexes.ts';
import { isTooLong, MAX_NAME_BYTES } from '../../base/catalog/names.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { applyChange, applyOffline } from '../../changes/apply.ts';
import { type DocumentChange, storeChangeSet } from '../../changes/change-set.ts';
import { STEP } from '../../changes/perform.ts';
import { bringLive } from '../../copies/checkout.ts';
import { capturedCopy } from '../../copies/copy.ts';
import type { Parts } from '../../copies/parts.ts';
import { Scratch, tryInserting } from '../../copies/scratch.ts';
import { type Branch, reload } from '../../history/branches.ts';
import { lookUp } from '../../history/documents/lookup.ts';
import { State } from '../../history/documents/state.ts';
import { headOf } from '../../history/positions.ts';
import { checkNotFollowing } from '../../history/sources.ts';
import { caughtUp } from './locate.ts';
import { checkTakesWrites } from './protection.ts';

/** An application may write one of the documents between the look and the transaction. */
const TRIES = 10;

const invalid = (message: string, hint: string) => new TildeError('INVALID_ARGUMENT', message, hint);

function checkCollectionName(name: string): void {
  if (/^(?!system\.|\.)[^$\0]+$/.test(name) && name.isWellFormed() && !isTooLong(name)) return;
  throw invalid(
    `${quote(name)} cannot name a collection.`,
    `Use 1 to ${MAX_NAME_BYTES} bytes with no $, and no "system." in front.`,
  );
}

async function changesFor(state: State, collection: Collection | undefined, puts: Buffer[], deletes: Buffer[][]) {
  const current = async (ids: Buffer[]) => {
    const keys = ids.map((id) => documentKey(id));
    return collection ? await lookUp(state, collection, keys) : [];
  };
  const before = await current(puts);
  const changes = puts.map((after, at): DocumentChange => ({ collection: 0, before: before[at], after }));
  const found = await current(deletes.flat());
  const puttingKeys = new Set(puts.map((put) => documentKey(put)));
  const deleted = new Map<string, Buffer>();
  let at = 0;
  for (const readings of deletes) {
    const both = readings.find((id) => puttingKeys.has(documentKey(id)));
    if (both) throw invalid(`Document ${describeId(both)} is both put and deleted.`, 'Keep one of the two.');
    const document = onlyReading(readings, found.slice(at, at + readings.length));
    at += readings.length;
    if (document) deleted.set(documentKey(document), document);
  }
  return [...changes, ...deleted.values().map((document) => ({ collection: 0, before: document, after: undefined }))];
}

/** Whether a collection is sure to take these documents, whatever else it holds. If not, a working copy has to judge. */
async function passesAlone(parts: Parts, { project }: Branch, collection: Collection, puts: Buffer[]) {
  const { options, indexes } = collection;
  const names = [...fieldsOf(options).keys()];
  if (!names.every((name) => VALIDATION_OPTIONS.includes(name))) return false;
  if (puts.length === 0) return true;
  if (indexes.some((index) => isUnique(index) || isPrepared(index))) return false;
  const strict = indexes.filter(canRefuse);
  if (strict.length === 0 && names.length === 0) return true;
  using scratch = new Scratch(parts, project);
  const place = await scratch.create(options, strict);
  for await (const batch of rebatch(batchesOf(puts), STEP, ({ length }) => length))
    if ((await tryInserting(place, batch)).length > 0) return false;
  return true;
}

interface Writes {
  collection: string;
  put: unknown[];
  delete: unknown[];
  actor?: string | undefined;
  writersStopped?: boolean | undefined;
}

export async function writeDocuments(parts: Parts, given: Branch, input: Writes, run: OperationTask) {
  const { journal, history } = parts;
  const { collection: name, writersStopped } = input;
  checkCollectionName(name);
  checkNotFollowing(journal, given.id);
  const keys = new Set<string>();
  const puts = await mapInTurns(input.put.values().flatMap(encodeDocuments), (put) => {
    const key = documentKey(put);
    if (keys.has(key)) throw invalid(`Document ${describeId(put)} is put twice.`, 'Keep one of the two.');
    keys.add(key);
    return put;
  });
  const deletes = await mapInTurns(input.delete, parseId);
  const how = { operation: run.operation, actor: input.actor ?? given.actor, validate: true, writersStopped };

  using _lock = await parts.locks.branch.acquire(given.id);
  for (let attempt = 1; ; attempt++) {
    const [branch] = await caughtUp(parts, given);
    checkTakesWrites(branch);
    using state = new State(history, headOf(branch));
    const before = findCollection(state.catalog, name);
    state.checkKnown(before ?? null);
    if (before && (isView(before) || isTimeSeries(before))) {
      throw new TildeError(
        'UNSUPPORTED',
        `${name} is a ${isView(before) ? 'view' : 'time series'}.`,
        'Write to it with a driver.',
      );
    }
    const changes = await changesFor(state, before, puts, deletes);
    const counts = { put: puts.length, deleted: changes.length - puts.length };
    if (changes.length === 0) return { ...counts, head: branch.head };
    const collections = [{ before, after: before ?? { name, options: documentOf([]), indexes: [] } }];
    const owner = { operation: run.operation, project: branch.project };
    const set = await storeChangeSet(history, owner, { collections, documents: () => batchesOf(changes) }, run);
    const offline = !capturedCopy(journal, branch.id) && (!before || (await passesAlone(parts, branch, before, puts)));
    try {
      if (offline) await applyOffline(parts, branch, set, how);
      else await applyChange(parts, branch, await bringLive(parts, branch, run), set, how, run);
      return { ...counts, head: reload(journal, branch).head };
    } catch (error) {
      if (!hasCode(error, 'STALE') || attempt >= TRIES) throw error;
    }
  }
}
