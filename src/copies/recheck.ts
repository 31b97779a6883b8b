// A scan says nothing exact about a document that is written meanwhile, and a patch is only as right as the document
// below it. So such documents are read again, at the cluster time of a marker, where history has a position.

import { rebatch } from '../base/async/batches.ts';
import { documentKey } from '../base/bson/key.ts';
import { idDocument } from '../base/bson/raw.ts';
import { type Collection, sameBytes } from '../base/catalog/collection.ts';
import { branchById } from '../history/branches.ts';
import { LOOKUP_BATCH, typicalBytes, versionsAt } from '../history/documents/lookup.ts';
import { touchesIn } from '../history/documents/materialize.ts';
import type { Revision } from '../history/documents/sorter.ts';
import { State } from '../history/documents/state.ts';
import { versionAfter } from '../history/documents/version.ts';
import type { History } from '../history/history.ts';
import { lagging } from '../history/staged.ts';
import type { BranchWriter } from '../history/writer.ts';
import type { Upstream } from '../upstream/connection.ts';
import { findByIds, NO_PAST_CODES } from '../upstream/documents.ts';
import { ignoring } from '../upstream/errors.ts';
import type { Capture } from './capture.ts';
import { entriesSince, stateAtTip } from './compare.ts';
import type { LiveCopy } from './copy.ts';

export interface RecheckParts extends Pick<Capture, 'at'> {
  history: History;
  upstream: Upstream;
  signal: AbortSignal;
}

type Copy = Pick<LiveCopy, 'branch' | 'database'>;

/** Documents as the copy held them at an LSN, where history has something else. */
export interface Corrections {
  lsn: number;
  revisions: Revision[];
}

/** Each look costs two markers, so it takes more documents than a lookup does. */
const BATCH = { ...LOOKUP_BATCH, items: 2048 };
const LOOKS = 20;
/** A router's stream can show a write just after a marker, though a read at the marker's time has it. */
const DOUBTING_LOOKS = 3;

/**
 * Compares the documents with the `_id`s of these with history. It cannot be `sure` of those that were written during
 * the look, where MongoDB refuses to read the past, nor of any while the collection's events are staged. The caller
 * makes sure that the collection has kept its name.
 */
export async function compareAtMarker(
  { history, upstream, at, signal }: RecheckParts,
  { branch, database }: Copy,
  collection: Collection,
  ids: Buffer[],
  doubting = true,
): Promise<Corrections & { unsure: Buffer[] }> {
  const { journal } = history;
  const lags = () => lagging(journal, branch)(collection.name);
  const { time, lsn, lagged } = await at((clusterTime) => ({
    time: clusterTime,
    lsn: branchById(journal, branch).tip,
    lagged: lags(),
  }));
  if (lagged) return { lsn, revisions: [], unsure: ids };
  using state = new State(history, { branch, lsn });
  const place = { upstream, database, name: collection.name };
  const then = await findByIds(place, ids, { signal, at: time }).catch(ignoring(...NO_PAST_CODES));
  const found = then ?? (await findByIds(place, ids, { signal, after: time }));
  const keys = ids.map((id) => documentKey(id));
  const versions = await versionsAt(state, collection, keys);
  await at(() => {});
  if (lags()) return { lsn, revisions: [], unsure: ids };
  const now = branchById(journal, branch);
  const revisions: Revision[] = [];
  const unsure: Buffer[] = [];
  for (const [index, id] of ids.entries()) {
    const [key = '', version] = [keys[index], versions[index]];
    const image = found.get(key);
    const differs = version?.unfitAt !== 0 || !sameBytes(version.image, image);
    const mayBeLater = !then || (differs && doubting && upstream.kind === 'sharded');
    if (mayBeLater && entriesSince(history, now, lsn, collection, key).some(() => true)) unsure.push(id);
    else if (differs) revisions.push({ key, image: image ?? id, deleted: !image, order: 0 });
  }
  return { lsn, revisions, unsure };
}

/**
 * Logs a document that was right at an LSN, as the entries since have left it. After a put or a delete among those there
 * is nothing to put right. Returns false if a patch does not fit.
 */
export function logCorrection(
  history: History,
  writer: BranchWriter,
  collection: Collection,
  lsn: number,
  { key, image, deleted, order }: Revision,
): boolean {
  const since = entriesSince(history, writer.branch, lsn, collection, key).toArray();
  if (order === 0 && since.some(({ patch }) => !patch)) return true;
  const version = versionAfter(deleted ? undefined : image, since);
  if (version.image) writer.put(collection, version.image, order);
  else if (version.unfitAt === 0) writer.delete(collection, idDocument(image));
  return version.unfitAt === 0;
}

/**
 * Compares the documents that have had nothing but patches since an LSN, and hands `correct` those that differ. Returns
 * false if that does, or if some were never left alone for long enough. Unless it is `thorough`, it passes over those.
 */
export async function recheckPatched(
  parts: RecheckParts,
  copy: Copy,
  collection: Collection,
  since: number,
  correct: (corrections: Corrections) => boolean,
  thorough = true,
): Promise<boolean> {
  const { history } = parts;
  using state = stateAtTip(history, copy.branch);
  const span = { branch: copy.branch, after: since, upTo: branchById(history.journal, copy.branch).tip };
  const typical = typicalBytes(state, collection);
  for await (const touches of rebatch(touchesIn(history, [span], collection.id), BATCH, () => typical)) {
    let ids = touches.flatMap(({ whole, sample }) => (whole ? [] : idDocument(sample)));
    for (let look = 1; ids.length > 0 && (thorough || look <= DOUBTING_LOOKS); look++) {
      if (look > LOOKS) return false;
      const { unsure, ...corrections } = await compareAtMarker(parts, copy, collection, ids, look <= DOUBTING_LOOKS);
      if (corrections.revisions.length > 0 && !correct(corrections)) return false;
      ids = unsure;
    }
  }
  return true;
}
