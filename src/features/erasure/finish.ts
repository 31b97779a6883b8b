// Takes recorded erasures to their end. Each step can be repeated, so after a crash they are simply run again.
import { breathe } from '../../base/async/breathe.ts';
import { copiesOf } from '../../copies/copy.ts';
import { drop } from '../../copies/drop.ts';
import { eraseEntries } from '../../history/erasure/entries.ts';
import { type Erasure, forgetIds, noteFinished, unfinishedErasures } from '../../history/erasures.ts';
import { reclaim } from '../../history/gc/reclaim.ts';
import { hideErased } from '../../history/history.ts';
import { emit } from '../../history/journal/events.ts';
import { projectById } from '../../history/projects.ts';
import { dropFormerReplica } from '../../history/replica/former.ts';
import { eachDespiteFailures } from '../../upstream/each.ts';
import type { Tilde } from '../tilde.ts';
import { takeEffect } from './take-effect.ts';
import { downstreamOf } from './targets.ts';

async function finish(parts: Tilde, given: Erasure, signal: AbortSignal): Promise<void> {
  const { journal, history } = parts;
  const erasure = given.lsn === null ? await takeEffect(parts, given, signal) : given;
  const { project, lsn, names } = erasure;
  await eraseEntries(history, erasure);
  for (const copy of copiesOf(journal, project, 'dropping')) await drop(parts, copy);
  journal.withoutSync(() => forgetIds(journal, erasure));
  hideErased(history);
  await parts.hook?.('erase rewritten');
  // A former leader may have put a chunk since the last sweep.
  if (journal.replica) await history.turns.suspectStrays();
  await reclaim(history, project, true);
  for (const _slice of journal.scrub()) await breathe();
  await journal.replica?.renew();
  await dropFormerReplica(parts);
  journal.transaction(() => {
    noteFinished(journal, erasure);
    emit(journal, 'erasure.finished', { project: projectById(journal, project).name, collections: names, lsn });
  });
}

/** A backup that is under way ends first, and none begins meanwhile. `only` limits it to a project and its followers. */
export async function finishErasures(parts: Tilde, only?: number): Promise<void> {
  const { journal, locks, jobs } = parts;
  const withFollowers = (project: number) => [project, ...downstreamOf(parts, project)];
  const tried = new Set<number>();
  // What a source has yet to erase can still reach its followers, so they wait with it.
  const heldUp = new Set<number>();
  const isDue = ({ id, project }: Erasure) =>
    !tried.has(id) && !heldUp.has(project) && (only === undefined || withFollowers(only).includes(project));
  const next = () => unfinishedErasures(journal).find(isDue);
  function* due() {
    for (let erasure = next(); erasure; erasure = next()) yield erasure;
  }
  if (!next()) return;
  using _turn = await locks.backup.acquire();
  await eachDespiteFailures(due(), async (erasure) => {
    tried.add(erasure.id);
    try {
      await finish(parts, erasure, jobs.signal);
    } catch (error) {
      const isWaiting = unfinishedErasures(journal).some(({ id, lsn }) => id === erasure.id && lsn === null);
      if (isWaiting) for (const project of withFollowers(erasure.project)) heldUp.add(project);
      throw error;
    }
  });
}
