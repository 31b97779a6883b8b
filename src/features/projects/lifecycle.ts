// Creating and deleting projects. One that is not ready cannot be named, and what a failure leaves of it is removed.
import { breathe } from '../../base/async/breathe.ts';
import type { Definition } from '../../base/catalog/collection.ts';
import { copiesOf } from '../../copies/copy.ts';
import { drop } from '../../copies/drop.ts';
import { discard } from '../../copies/lifecycle.ts';
import { pastLock } from '../../copies/locks.ts';
import { retirePast, takeFromDeleted } from '../../copies/release.ts';
import { type Branch, branchesOf, insertBranch, MAIN } from '../../history/branches.ts';
import type { History } from '../../history/history.ts';
import { insertProject, type Project, projectById, setOrigin, setStage } from '../../history/projects.ts';
import { reclaim } from '../../history/reclaim.ts';
import { appendTo } from '../../history/writer.ts';
import { claimProject, releaseProject } from '../../upstream/claims.ts';
import { eachDespiteFailures } from '../../upstream/each.ts';
import { checkUnprotected } from '../branches/locate.ts';
import type { Tilde } from '../tilde.ts';

/** It can be repeated after a crash. */
async function removeProject(tilde: Tilde, project: Project): Promise<void> {
  const { journal, history, upstream, installation, roles, routes, locks } = tilde;
  const { id } = project;
  using _removal = await locks.project.acquire(id);
  if (!journal.get("SELECT 1 FROM projects WHERE id = ? AND stage <> 'deleted'", id)) return await reclaim(history, id);
  setStage(journal, id, 'deleting');
  routes.refresh(id);
  // Children go first, since work in progress on one still reads its ancestors. A fork that was under way may add one.
  for (let branches = branchesOf(journal, id); branches.length > 0; branches = branchesOf(journal, id)) {
    for (const branch of branches.toReversed()) {
      using _lock = await locks.branch.acquire(branch.id);
      await roles.dropLogin(branch);
      await takeFromDeleted(tilde, branch, false);
      journal.run('UPDATE branches SET deleted = 1 WHERE id = ? AND deleted = 0', branch.id);
      await breathe();
    }
  }
  // A branch's deletion or a read of the past that was under way may still add a copy.
  for (const branch of journal.column<number>('SELECT id FROM branches WHERE project = ? AND deleted = 1', id)) {
    using _lock = await locks.branch.acquire(branch);
  }
  await history.readers.outlast(id);
  for (const copy of copiesOf(journal, id, 'past')) {
    using _lock = await locks.past.acquire(pastLock(copy));
    await retirePast(tilde, copy);
  }
  {
    using _spares = await locks.spares.acquire(id);
    for (const copy of copiesOf(journal, id, 'spare')) discard(tilde, copy);
  }
  await eachDespiteFailures(copiesOf(journal, id, 'dropping'), (copy) => drop(tilde, copy));
  await routes.publish(id);
  await releaseProject(upstream, installation, project.name);
  journal.transaction(() => {
    journal.run("UPDATE outputs SET agedOut = 1, data = NULL, preview = '[]' WHERE project = ?", id);
    journal.run('DELETE FROM resolutions WHERE plan IN (SELECT id FROM plans WHERE project = ?)', id);
    for (const table of ['plans', 'actors']) journal.run(`DELETE FROM ${table} WHERE project = ?`, id);
    setStage(journal, id, 'deleted');
  });
  await reclaim(history, id);
}

/** Returns how many branches it had. */
export async function deleteProject(tilde: Tilde, project: Project): Promise<number> {
  const branches = branchesOf(tilde.journal, project.id);
  for (const branch of branches) checkUnprotected(branch, 'deleted');
  await tilde.capture.barrier();
  await removeProject(tilde, project);
  return branches.length;
}

/** `fill` gives main its first state and its copy. */
export async function createProject(
  tilde: Tilde,
  name: string,
  adopted: string | null,
  fill: (main: Branch) => Promise<unknown>,
) {
  const { journal, history, upstream, installation } = tilde;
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
    await removeProject(tilde, project).catch((cause: unknown) =>
      tilde.log.warn({ err: cause }, `Project ${name} will be removed later`),
    );
    throw error;
  }
  setStage(journal, project.id, 'ready');
  tilde.routes.refresh(project.id);
  return projectById(journal, project.id);
}

/** Finishes the removals that an outage or a crash cut short. */
export async function finishRemovals(tilde: Tilde, only = (_project: Project) => true): Promise<void> {
  const unfinished = tilde.journal.all<Project>("SELECT * FROM projects WHERE stage IN ('deleting', 'deleted')");
  await eachDespiteFailures(unfinished.filter(only), (project) => removeProject(tilde, project));
}

/** Logs the collections of existing data as one transaction. Their documents are in a snapshot at `start`. */
export function logOrigin(
  history: History,
  main: Branch,
  definitions: Iterable<Definition>,
  op: 'adopt' | 'import',
  detail: string,
) {
  return appendTo(history, main.id, (writer) => {
    writer.atomically();
    // Before this it was not empty, but unknown.
    history.journal.run('UPDATE branches SET createdAt = ? WHERE id = ?', writer.stamp.time, main.id);
    const collections = [...definitions].map((definition) => writer.create(definition));
    const start = writer.meta(op, { detail });
    setOrigin(history.journal, main.project, start);
    return { collections, start };
  });
}
