// `erase`: finds what holds some documents, says so, and then records and finishes their erasure.

import { documentKey, type Key } from '../../base/bson/key.ts';
import { onlyReading, parseId } from '../../base/bson/parse.ts';
import { BUCKETS, decodeSpec, isView, shownName } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { didYouMean } from '../../base/suggest.ts';
import { isAdopted } from '../../copies/copy.ts';
import { branchById } from '../../history/branches.ts';
import { withheldOn } from '../../history/changes.ts';
import { countEntries } from '../../history/erasure/entries.ts';
import { OutputCuts } from '../../history/erasure/outputs.ts';
import { namingsOf } from '../../history/erasure/scope.ts';
import { SnapshotCuts } from '../../history/erasure/snapshots.ts';
import { recordErasures, type Target } from '../../history/erasures.ts';
import { type Project, projectById } from '../../history/projects.ts';
import { isInSight, withSight } from '../../history/sight.ts';
import { followingOf, sourceShown } from '../../history/sources.ts';
import type { Tilde } from '../tilde.ts';
import { foundIn, liveIn } from './copies.ts';
import { finishErasures } from './finish.ts';
import { downstreamOf, inFollowers, targetIn } from './targets.ts';

/** It holds no position, since the erasure waits for all who do. */
async function catchUp(tilde: Tilde, project: number): Promise<void> {
  const branches = liveIn(tilde, project).map(({ branch }) => branch);
  const [withheld] = branches.flatMap((branch) => withheldOn(tilde.journal, branch) ?? []);
  if (withheld) throw withheld;
  if (branches.length > 0) await tilde.capture.barrier(branches);
  // A source that is out of reach must not keep anyone from erasing.
  if (tilde.followers.health(project)?.problem === null)
    await tilde.history.roots.during(() => tilde.followers.barrier(project)).catch(() => {});
}

function checkErasable({ journal }: Tilde, project: Project, name: string): void {
  const namings = namingsOf(journal, project.id);
  const named = namings.filter((each) => shownName(each.name) === name);
  if (named.some((each) => each.name.startsWith(BUCKETS))) {
    throw new TildeError(
      'UNSUPPORTED',
      `${quote(name)} is or was a time series, whose measurements share buckets and cannot be erased one by one.`,
      'Delete them with a driver on each branch, and let GC take the history. See docs/erasure.md.',
    );
  }
  if (named.some(({ spec }) => !isView(decodeSpec(0, name, spec)))) return;
  if (named.length > 0)
    throw new TildeError('UNSUPPORTED', `${quote(name)} is a view.`, 'Erase from the collection that it stands on.');
  const guess = didYouMean(name, [...new Set(namings.map((each) => shownName(each.name)))]);
  throw new TildeError(
    'NOT_FOUND',
    `No branch of ${project.name} has had a collection ${quote(name)}.`,
    `${guess}Check its name.`,
  );
}

/** Versions by key: entries, and what snapshots hold. */
async function versionsOf({ history }: Tilde, target: Target): Promise<Map<Key, number>> {
  const counts = await countEntries(history, target);
  const snapshots = new SnapshotCuts(history);
  // No chunk may be swept between its listing and its reading.
  using _turn = await history.locks.gc.acquire(target.project);
  await snapshots.look(target, false);
  for (const key of snapshots.held()) counts.set(key, (counts.get(key) ?? 0) + 1);
  return counts;
}

async function survey(tilde: Tilde, target: Target, known?: Map<Key, number>) {
  const { journal, history } = tilde;
  const counts = known ?? (await versionsOf(tilde, target));
  const versions = target.ids.map((id) => counts.get(documentKey(id)) ?? 0);
  const outputs = new OutputCuts(history);
  await outputs.look(target, false);
  const live = [];
  for (const copy of liveIn(tilde, target.project)) {
    if ((await foundIn(tilde, copy, target)).length === 0) continue;
    live.push({ alias: branchById(journal, copy.branch).alias, adopted: isAdopted(copy) ? copy.database : null });
  }
  return {
    project: projectById(journal, target.project).name,
    collections: target.names,
    documents: versions.filter(Boolean).length,
    versions: versions.reduce((sum, count) => sum + count, 0),
    live,
    ...outputs.holders(),
  };
}

function outOfReach({ journal }: Tilde, { id }: Project): string[] {
  const following = followingOf(journal, id);
  const source = following && sourceShown(journal, following);
  return [
    source ? `The source, ${source}. Erase it there too.` : 'Any source that this project was imported from.',
    'Earlier backups. The next backup to a destination removes it there.',
    "MongoDB's oplog and the unused space in its files, until it overwrites them.",
    "A bucket's soft deletes and earlier versions of objects, if the store or a backup is in one.",
  ];
}

function unconfirmed(projects: Awaited<ReturnType<typeof survey>>[]): TildeError {
  const versions = projects.reduce((sum, each) => sum + each.versions, 0);
  const where = projects.map(({ project, collections }) => `${project} (${collections.join(', ')})`).join(' and ');
  const live = projects
    .flatMap((each) => each.live)
    .map(({ alias, adopted }) => (adopted ? `${alias} (the adopted database ${adopted})` : alias));
  const deletes = live.length > 0 ? ` It deletes from the live data of ${live.join(', ')}.` : '';
  return new TildeError(
    'CONFIRMATION_REQUIRED',
    `This erases ${versions} stored ${versions === 1 ? 'version' : 'versions'} from all branches and pins of ${where}.${deletes} It cannot be undone.`,
    'See the details with --dry-run, and repeat it with --yes.',
  );
}

interface Request {
  collection: string;
  id: unknown[];
  dryRun?: boolean | undefined;
  yes?: boolean | undefined;
}

export async function erase(tilde: Tilde, project: Project, { collection, id, dryRun = false, yes }: Request) {
  const readings = id.map(parseId);
  await catchUp(tilde, project.id);
  checkErasable(tilde, project, collection);
  const counts = await versionsOf(tilde, targetIn(tilde, project.id, collection, readings.flat()));
  // Where no reading has a version, all are taken: outputs and a source may still know one.
  const ids = readings.flatMap((each) => {
    const existing = each.map((reading) => (counts.get(documentKey(reading)) ? reading : undefined));
    return onlyReading(each, existing) ?? each;
  });
  for (const follower of downstreamOf(tilde, project.id)) await catchUp(tilde, follower);
  const own = targetIn(tilde, project.id, collection, ids);
  const targets = [own, ...(await inFollowers(tilde, own))];
  const projects = [];
  for (const target of targets.filter((each) => isInSight(each.project)))
    projects.push(await survey(tilde, target, target === own ? counts : undefined));
  if (!dryRun) {
    if (!yes) throw unconfirmed(projects);
    recordErasures(tilde.journal, targets);
    await tilde.hook?.('erase recorded');
    await withSight(null, () => finishErasures(tilde, project.id));
  }
  return { dryRun, projects, outOfReach: outOfReach(tilde, project) };
}
