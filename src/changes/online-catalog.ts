// The catalog's part of an online change. Each step starts from what is there, so a repeat does only what is left.
import { setTimeout as sleep } from 'node:timers/promises';
import { planAlteration } from '../base/catalog/alteration.ts';
import { type Collection, countsAsView, type Definition, isView, shownName } from '../base/catalog/collection.ts';
import { checkNamesFit } from '../base/catalog/names.ts';
import { TildeError } from '../base/errors.ts';
import { createBare } from '../copies/load.ts';
import { branchById } from '../history/branches.ts';
import { dropCollection, finishAlteration, renameCollection, startAlteration } from '../upstream/ddl.ts';
import { countExactly } from '../upstream/documents.ts';
import { isRejection } from '../upstream/errors.ts';
import { isLocked, lockedError } from '../upstream/locks.ts';
import { altersCatalog, type ChangeSet, type CollectionChange, eitherSide } from './change-set.ts';
import { checkWanted, located, type Run } from './online-run.ts';
import { canBeRenamed, droppedName } from './perform.ts';
import { takesTransactions } from './record.ts';
import { staleCollection } from './stale.ts';
import { withoutSuspended } from './suspended.ts';

/** DDL that waits for a transaction holds up all who come after it. So it waits only briefly, and tries again. */
const LOCKS = { waitMs: 30, pauseMs: 300, limitMs: 20_000 };

/** Refuses what only a gate can make safe. */
export async function checkSafeOnline(database: string, set: ChangeSet, isWriteBack: boolean): Promise<void> {
  const unsafe = (name: string, why: string) =>
    new TildeError(
      'UNSUPPORTED',
      `${shownName(name)} cannot be ${isWriteBack ? 'written back' : 'changed online'}, because ${why}. Nothing was applied.`,
      isWriteBack
        ? 'Change that collection at the source itself, and preview the others with --collection.'
        : 'Change that collection by itself and without --online, and then the rest.',
    );
  const altered = set.collections.filter(altersCatalog);
  checkNamesFit(
    database,
    altered.flatMap(({ after }) => after ?? []),
  );
  const held = new Set(altered.flatMap(({ before }) => (before ? shownName(before.name) : [])));
  for (const { before, after } of altered) {
    if (after && after.name !== before?.name && held.has(shownName(after.name)))
      throw unsafe(after.name, 'its name would pass from one collection to another');
    if (before && !after && !isView(before) && !canBeRenamed(before))
      throw unsafe(before.name, 'a write could slip in just before it is dropped');
  }
  const plain = set.collections.map((change) => !eitherSide(change) || takesTransactions(eitherSide(change)));
  if (plain.every(Boolean)) return;
  for await (const batch of set.documents()) {
    const change = set.collections[batch.find(({ collection }) => !plain[collection])?.collection ?? -1];
    if (change) throw unsafe(eitherSide(change).name, 'MongoDB takes no transactions on its kind of collection');
  }
}

const placeOf = ({ parts, copy }: Run, name: string) => ({ upstream: parts.upstream, database: copy.database, name });

async function unlocked(run: Run, name: string) {
  const deadline = performance.now() + LOCKS.limitMs;
  while (await isLocked(run.parts.upstream, run.copy.database, [name], LOCKS.waitMs)) {
    if (performance.now() > deadline) throw lockedError(`collection ${shownName(name)}`);
    await sleep(LOCKS.pauseMs);
    checkWanted(run);
  }
  return placeOf(run, name);
}

interface Step extends CollectionChange {
  index: number;
  current: Collection | undefined;
}

async function catalogSteps(run: Run): Promise<Step[]> {
  const { parts, copy, set, how } = run;
  if (!set.collections.some(altersCatalog)) return [];
  await parts.capture.barrier([copy.branch]);
  const found = located(run);
  const branch = branchById(parts.journal, copy.branch);
  return withoutSuspended(parts.history, branch, set.collections, how.restores)
    .map((change, index) => ({ ...change, index, current: found[index] }))
    .filter(({ index }) => altersCatalog(set.collections[index] as CollectionChange));
}

async function existing(run: Run, { before, current }: Step, after: Definition): Promise<Definition> {
  checkWanted(run);
  if (before && !current) throw staleCollection(before.name);
  return current ?? (await createBare(placeOf(run, after.name), after));
}

/** Before the documents: makes the new collections, and removes the indexes and limits that could be in their way. */
export async function prepareCatalog(run: Run): Promise<void> {
  for (const step of await catalogSteps(run)) {
    const { after } = step;
    if (!after || isView(after)) continue;
    const current = await existing(run, step, after);
    await startAlteration(await unlocked(run, current.name), after, planAlteration(current, after));
  }
  await run.parts.capture.barrier([run.copy.branch]);
}

/** Its documents were deleted one by one. Under another name no writer reaches it, so then it is known to be empty. */
async function dropEmpty(run: Run, { index, before, current }: Step): Promise<void> {
  if (!before || !current) return;
  if (isView(current)) return await dropCollection(placeOf(run, current.name));
  const aside = placeOf(run, droppedName(run.how.operation, index, before));
  if (current.name !== aside.name) {
    if ((await countExactly(placeOf(run, current.name))) > 0) throw staleCollection(before.name);
    await renameCollection(await unlocked(run, current.name), aside.name);
  }
  if ((await countExactly(aside)) === 0) return await dropCollection(aside);
  await renameCollection(aside, before.name).catch((cause: unknown) => {
    if (!isRejection(cause)) throw cause;
    const message = `Documents were written to ${before.name} just as it was being dropped. They are in ${aside.name}.`;
    throw new TildeError('CONFLICT', message, 'Move or delete them.', { cause });
  });
  throw staleCollection(before.name);
}

async function finishStep(run: Run, step: Step): Promise<void> {
  const { after } = step;
  if (!after) return await dropEmpty(run, step);
  const current = await existing(run, step, after);
  const alteration = planAlteration(current, after);
  const place = countsAsView(current) ? placeOf(run, current.name) : await unlocked(run, current.name);
  if (alteration.createIndexes.length > 0) run.task.progress({ step: `Indexing ${shownName(after.name)}`, done: 0 });
  // MongoDB would go on building an index after a cancel, and then it would not be known as this change's.
  await finishAlteration(place, after, alteration, { signal: run.parts.jobs.signal });
  if (current.name !== after.name) await renameCollection(await unlocked(run, current.name), after.name);
}

/** After the documents: indexes, validators, renames and drops, and last the views, which may stand on any of those. */
export async function finishCatalog(run: Run): Promise<void> {
  const { views = [], collections = [] } = Object.groupBy(await catalogSteps(run), (step) =>
    isView(eitherSide(step)) ? 'views' : 'collections',
  );
  for (const step of collections) await finishStep(run, step);
  // MongoDB may refuse one view until another has changed.
  for (let left = views; left.length > 0; ) {
    const refused = new Map<Step, unknown>();
    for (const step of left) await finishStep(run, step).catch((error: unknown) => refused.set(step, error));
    if (refused.size === left.length) throw refused.values().next().value;
    left = [...refused.keys()];
  }
}
