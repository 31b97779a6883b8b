// Creating and deleting projects. Users see a project only once it is ready. If its creation fails, it is removed.

import { breathe } from '../../base/async/breathe.ts';
import { copiesOf } from '../../copies/copy.ts';
import { drop } from '../../copies/drop.ts';
import { discard } from '../../copies/lifecycle.ts';
import { pastLock } from '../../copies/locks.ts';
import { retireMirror } from '../../copies/mirror.ts';
import type { Parts } from '../../copies/parts.ts';
import { retirePast, takeFromDeleted } from '../../copies/release.ts';
import {
  type Branch,
  branchesOf,
  deletedBranchIds,
  insertBranch,
  MAIN,
  markDeletedUnchecked,
} from '../../history/branches.ts';
import { reclaim } from '../../history/gc/reclaim.ts';
import {
  findProjectById,
  insertProject,
  type Project,
  projectById,
  projectsBeingRemoved,
  setStage,
} from '../../history/projects.ts';
import { deleteActorsOf } from '../../history/records/actors.ts';
import { deleteMask } from '../../history/records/masks.ts';
import { ageOutAllOf } from '../../history/records/outputs.ts';
import { deletePlansOf } from '../../history/records/plans.ts';
import { checkNotFollowed, deleteFollowing } from '../../history/sources.ts';
import { claimProject, releaseProject } from '../../upstream/claims.ts';
import { eachDespiteFailures } from '../../upstream/each.ts';
import { forgetSecrets } from '../../upstream/secrets.ts';
import { checkUnprotected } from '../branches/protection.ts';

/** Removes a project's copies, roles and history. It is safe to repeat after a crash. */
async function removeProject(parts: Parts, project: Project): Promise<void> {
  const { journal, history, upstream, installation, roles, routes, locks } = parts;
  const { id } = project;
  using _removal = await locks.project.acquire(id);
  if ((findProjectById(journal, id)?.stage ?? 'deleted') === 'deleted') return await reclaim(history, id);
  setStage(journal, id, 'deleting');
  routes.refresh(id);
  {
    using _paused = await parts.followers.pause(id);
    deleteFollowing(journal, id);
  }
  // Children go first, since work in progress on one still reads its ancestors. A fork that was under way may add one.
  for (let branches = branchesOf(journal, id); branches.length > 0; branches = branchesOf(journal, id)) {
    for (const branch of branches.toReversed()) {
      using _lock = await locks.branch.acquire(branch.id);
      await roles.dropLogin(branch);
      await retireMirror(parts, branch.id);
      await takeFromDeleted(parts, branch, false);
      markDeletedUnchecked(journal, branch);
      await breathe();
    }
  }
  // A branch's deletion or a read of the past that was under way may still add a copy.
  for (const branch of deletedBranchIds(journal, id)) {
    using _lock = await locks.branch.acquire(branch);
  }
  await history.readers.outlast(id);
  for (const copy of copiesOf(journal, id, 'past')) {
    using _lock = await locks.past.acquire(pastLock(copy));
    await retirePast(parts, copy);
  }
  {
    using _spares = await locks.spares.acquire(id);
    for (const copy of copiesOf(journal, id, 'spare')) discard(parts, copy);
  }
  await eachDespiteFailures(copiesOf(journal, id, 'dropping'), (copy) => drop(parts, copy));
  await routes.publish(id);
  await forgetSecrets(upstream, project);
  await releaseProject(upstream, installation, project.name);
  journal.transaction(() => {
    ageOutAllOf(journal, id);
    deletePlansOf(journal, id);
    deleteActorsOf(journal, id);
    deleteMask(journal, id);
    setStage(journal, id, 'deleted');
  });
  await reclaim(history, id);
}

/** Returns how many branches it had. */
export async function deleteProject(parts: Parts, project: Project): Promise<number> {
  const branches = branchesOf(parts.journal, project.id);
  for (const branch of branches) checkUnprotected(branch, 'deleted');
  await parts.capture.barrier();
  checkNotFollowed(parts.journal, project.id);
  await removeProject(parts, project);
  return branches.length;
}

/** `fill` gives main its first state and its copy. */
export async function buildProject(
  parts: Parts,
  name: string,
  adopted: string | null,
  fill: (main: Branch) => Promise<unknown>,
) {
  const { journal, history, upstream, installation } = parts;
  const [project, main] = journal.transaction(() => {
    const made = insertProject(journal, name, adopted, history.now());
    return [
      made,
      insertBranch(journal, { project: made.id, name: MAIN, parent: null, base: 0, createdAt: made.createdAt }),
    ] as const;
  });
  try {
    await claimProject(upstream, installation, name);
    await fill(main);
  } catch (error) {
    setStage(journal, project.id, 'deleting');
    await removeProject(parts, project).catch((cause: unknown) =>
      parts.log.warn({ err: cause }, `Project ${name} will be removed later`),
    );
    throw error;
  }
  setStage(journal, project.id, 'ready');
  parts.routes.refresh(project.id);
  parts.followers.start();
  return projectById(journal, project.id);
}

/** Finishes the removals that an outage or a crash cut short. */
export async function finishRemovals(parts: Parts, only = (_project: Project) => true): Promise<void> {
  const unfinished = projectsBeingRemoved(parts.journal);
  await eachDespiteFailures(unfinished.filter(only), (project) => removeProject(parts, project));
}
