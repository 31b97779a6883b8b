// Stores with a snapshot who last changed each field, so that this outlives the entries.
import { mapBatches } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import type { Task } from '../../base/async/task.ts';
import { documentValue } from '../../base/merge/values.ts';
import { weigh } from '../blocks.ts';
import { branchById, findBranchById } from '../branches.ts';
import { changedParts } from '../documents/materialize.ts';
import {
  findSnapshot,
  Signed,
  type Snapshot,
  setAuthors,
  takeSnapshot,
  writeManifest,
} from '../documents/snapshots.ts';
import type { Revision } from '../documents/sorter.ts';
import type { History } from '../history.ts';
import { layoutOf } from '../layout.ts';
import { lineage, type Position } from '../lineage.ts';
import { prune } from './credit.ts';
import { signMerges } from './sign-merges.ts';
import { hasAuthors } from './signatures.ts';
import { type Traced, traceAll } from './traces.ts';
import { asRecords, recordOf, type Trail, trailTo } from './trail.ts';

/** With so many entries for each document, storing their authors saves `blame` more than it costs. */
const BUSY_VERSIONS = 4;

function revisionOf({ key, trace }: Traced): Revision {
  const image = trace.image();
  if (!image) return { key, image: Buffer.alloc(0), deleted: true, order: 0 };
  prune(trace.credit, documentValue(image));
  return { key, image: recordOf(image, trace.credit), deleted: false, order: 0 };
}

async function writeAuthors(history: History, trail: Trail, task?: Task): Promise<number> {
  const records = asRecords(trail.collection);
  const parts = changedParts(history, records, trail.authors, mapBatches(traceAll(trail), revisionOf));
  return (await writeManifest(history, records, parts, task)).manifest;
}

/** Whether no author can still come for an entry on the way to a position. */
const isSettled = ({ journal, unclaimedFrom }: History, position: Position): boolean =>
  lineage(journal, position).every(({ branch, upTo }) => upTo < (unclaimedFrom?.(branch) ?? Infinity));

async function sign(history: History, position: Position, level: number, task?: Task): Promise<void> {
  const { journal } = history;
  using _reader = history.readers.enter(branchById(journal, position.branch).project);
  const snapshot = findSnapshot(journal, position);
  if (!snapshot || snapshot.signed >= level) return;
  const { catalog, manifests } = layoutOf(history, { snapshot: snapshot.id, tail: [] });
  const made = new Map<number, number>();
  using stack = new DisposableStack();
  let turn: Awaited<ReturnType<History['turns']['add']>> | undefined;
  for (const collection of catalog.values()) {
    await breathe();
    const trail = trailTo(history, snapshot, collection);
    const { entries } = weigh(journal, trail.spans, collection.id);
    const isDue = level === Signed.wholly || entries > BUSY_VERSIONS * (manifests.get(collection.id)?.documents ?? 0);
    if (entries === 0) {
      if (trail.authors !== undefined) made.set(collection.id, trail.authors);
    } else if (isDue && (trail.authors || trail.spans.some((span) => hasAuthors(history, span, collection.id)))) {
      turn ??= stack.use(await history.turns.add());
      made.set(collection.id, await writeAuthors(history, trail, task));
    }
  }
  turn?.finished();
  setAuthors(journal, snapshot.id, level, made);
}

/** For GC, which is about to take the entries below it. */
export async function takeSignedSnapshot(history: History, position: Position, task?: Task): Promise<Snapshot> {
  const snapshot = findSnapshot(history.journal, position) ?? (await takeSnapshot(history, position, task));
  if (snapshot.signed !== Signed.wholly) await sign(history, position, Signed.wholly, task);
  return snapshot;
}

/** Shortens `blame`'s way through the collections that have many versions. It waits for authors that may yet come. */
export async function signIfBusy(history: History, position: Position, task?: Task): Promise<void> {
  const branch = findBranchById(history.journal, position.branch);
  if (!branch || !isSettled(history, position)) return;
  await signMerges(history, branch.project);
  if (findBranchById(history.journal, branch.id)) await sign(history, position, Signed.busy, task);
}
