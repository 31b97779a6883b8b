// Versions a user's own database in place, while applications go on writing to it.

import { batchesOf } from '../../base/async/batches.ts';
import type { Task } from '../../base/async/task.ts';
import { type Collection, isView, shownName } from '../../base/catalog/collection.ts';
import { isTooLong, whyTooLong } from '../../base/catalog/names.ts';
import { isReserved } from '../../base/database-names.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { catalogMovedSince, scanSorted } from '../../copies/compare.ts';
import { copyIn, insertCopy } from '../../copies/copy.ts';
import { attachAdopted, claim, discard } from '../../copies/lifecycle.ts';
import type { Parts } from '../../copies/parts.ts';
import { logCorrection, type RecheckParts, recheckPatched } from '../../copies/recheck.ts';
import { type Branch, reload } from '../../history/branches.ts';
import { logOrigin } from '../../history/branching/origin.ts';
import { type Content, writeSnapshot } from '../../history/documents/snapshots.ts';
import { deleteGapsOf, gapError, openGap, openGaps } from '../../history/gaps.ts';
import { cutAt } from '../../history/gc/cut.ts';
import { setOrigin } from '../../history/projects.ts';
import { appendTo } from '../../history/writer.ts';
import { databaseNames, readCatalog, shardedCollections } from '../../upstream/catalog.ts';
import { CUT_SCAN_CODES, ignoring } from '../../upstream/errors.ts';

export async function checkAdoptable(parts: Pick<Parts, 'journal' | 'upstream'>, database: string): Promise<void> {
  const refuse = (why: string, hint: string) =>
    new TildeError('UNSUPPORTED', `${quote(database)} cannot be adopted: ${why}.`, hint);
  if (isReserved(database) || ['admin', 'config', 'local'].includes(database))
    throw refuse("it is MongoDB's or Tilde's own", 'Name a database of yours.');
  if (database.includes('~')) throw refuse('a name with ~ reads as an alias', 'Copy it with --import instead.');
  const names = await databaseNames(parts.upstream);
  if (!names.includes(database)) {
    const alike = names.find((name) => name.toLowerCase() === database.toLowerCase());
    throw new TildeError(
      'NOT_FOUND',
      `The upstream has no database ${quote(database)}.`,
      alike ? `Did you mean ${alike}?` : 'Check the name.',
    );
  }
  if (copyIn(parts.journal, database)) {
    throw new TildeError('ALREADY_EXISTS', `${database} has been adopted already.`, 'See: tilde project list');
  }
  const [sharded] = await shardedCollections(parts.upstream, database);
  if (sharded) throw refuse(`its collection ${sharded} is sharded`, 'Copy it with --import instead.');
}

const NEVER_QUIET = 'some of its documents were updated without a pause, and MongoDB cannot read it in the past';

function recheck(
  { history, upstream, capture }: Parts,
  copy: { branch: number; database: string },
  collection: Collection,
  start: number,
  { signal }: Task,
) {
  const parts: RecheckParts = { history, upstream, signal, at: (action) => capture.at(action) };
  return recheckPatched(
    parts,
    copy,
    collection,
    start,
    ({ lsn, revisions }) =>
      !catalogMovedSince(history, copy.branch, start, collection) &&
      appendTo(history, copy.branch, (writer) =>
        revisions.every((revision) => logCorrection(history, writer, collection, lsn, revision)),
      ),
  );
}

/**
 * Capture starts first. The scan then stands in for the state at that start: it is wrong only about documents that have
 * been written since. A put or a delete puts that right, and those with only patches are read again. Main's history
 * begins once those are all in. Returns warnings.
 */
export async function adopt(parts: Parts, main: Branch, database: string, task: Task): Promise<string[]> {
  const { journal, history, upstream, capture } = parts;
  const copy = insertCopy(parts, main.project, database);
  await claim(parts, copy, main);
  const physical = await readCatalog(upstream, database).catch((error: unknown) => {
    discard(parts, copy);
    throw error;
  });
  const detail = `the database ${database}`;
  const { collections, start } = await attachAdopted(parts, copy, main, () =>
    logOrigin(history, main, physical.values(), 'adopt', detail),
  );
  await capture.barrier([main.id]);

  let disturbed = false;
  const contents = collections.map((collection): Content => {
    async function* source() {
      task.progress({ step: `Reading ${shownName(collection.name)}`, done: 0 });
      const scanning = scanSorted(history, { upstream, database, name: collection.name }, task);
      await using sorter = await scanning.catch(ignoring(...CUT_SCAN_CODES));
      disturbed ||= !sorter;
      await parts.hook?.('scanned');
      yield* sorter?.sorted() ?? [];
    }
    return { collection, source: isView(collection) ? batchesOf : source };
  });
  await writeSnapshot(history, { branch: main.id, lsn: start }, contents, task);
  await capture.barrier([main.id]);
  for (const collection of collections.filter((each) => !isView(each))) {
    const rechecking = recheck(parts, { branch: main.id, database }, collection, start, task);
    const settled = await rechecking.catch(ignoring(...CUT_SCAN_CODES));
    disturbed ||= settled === undefined;
    if (settled === false && !catalogMovedSince(history, main.id, start, collection))
      appendTo(history, main.id, (writer) => openGap(journal, writer, collection, NEVER_QUIET));
  }
  // The scan finds collections by name, so after a rename or a drop it may have read the wrong one.
  if (disturbed || collections.some((collection) => catalogMovedSince(history, main.id, start, collection))) {
    appendTo(history, main.id, (writer) => openGap(journal, writer, null, 'collections changed during the first scan'));
  }
  capture.inspect(main.id);
  await capture.barrier([main.id]);

  const floor = await capture.at(() => {
    const [gap] = openGaps(journal, main.id);
    const problem = capture.problem(main.id);
    if (problem) throw new TildeError('UPSTREAM_ERROR', problem, 'Run `tilde doctor`.');
    if (gap) throw gapError(journal, gap);
    deleteGapsOf(journal, main.id);
    const { head: lsn } = reload(journal, main);
    if (lsn === start) return undefined;
    setOrigin(journal, main.project, lsn);
    appendTo(history, main.id, (writer) => writer.meta('adopt', { detail }));
    return { lsn, time: reload(journal, main).tipTime };
  });
  if (floor) await cutAt(history, main.project, new Map([[main.id, floor]]), task);
  const next = 'A fork, or a read of the past with a driver, needs a position at which it has been renamed.';
  return collections.flatMap(({ name }) => (isTooLong(name) ? `${whyTooLong(name)} ${next}` : []));
}
