// Finishes what a crash, an outage or a refusal has left undone about the copies. One that fails costs no other its turn.
import { findBranchById } from '../history/branches.ts';
import { reclaim } from '../history/gc/reclaim.ts';
import { readyProjects } from '../history/projects.ts';
import { releaseLateClaims } from '../upstream/claims.ts';
import { eachDespiteFailures } from '../upstream/each.ts';
import { capturedCopies, capturedCopy } from './copy.ts';
import { dropLeftovers } from './drop.ts';
import { retireObsolete } from './idle.ts';
import { abandon, settledCopy } from './lifecycle.ts';
import type { Parts } from './parts.ts';
import { loadRestSoon } from './progressive.ts';

export function reclaimSoon({ jobs, history }: Pick<Parts, 'jobs' | 'history'>, project: number): void {
  jobs.start(`Reclaiming in project ${project}`, () => reclaim(history, project));
}

async function tidyCaptured(parts: Parts, branch: number): Promise<void> {
  const { journal, locks } = parts;
  using lock = locks.branch.tryAcquire(branch);
  const copy = lock && capturedCopy(journal, branch);
  if (!copy) return;
  if (!findBranchById(journal, branch)) {
    await abandon(parts, copy);
    return reclaimSoon(parts, copy.project);
  }
  await settledCopy(parts, branch).catch((error: unknown) => {
    // A quarantine has been logged already, and `status` shows it.
    if (!capturedCopy(journal, branch)?.problem) throw error;
  });
}

function releaseUnknownClaims({ journal, upstream, installation }: Parts): Promise<void> {
  const projects = readyProjects(journal).map(({ name }) => name);
  const copies = capturedCopies(journal).map(({ database }) => database);
  return releaseLateClaims(upstream, installation, projects, copies);
}

export async function tidyCopies(parts: Parts): Promise<void> {
  const { journal, roles, routes, jobs } = parts;
  for (const copy of capturedCopies(journal)) {
    const { branch, database, role } = copy;
    loadRestSoon(parts, copy);
    if (role === 'settling' || !findBranchById(journal, branch))
      jobs.start(`Tidying ${database}`, () => tidyCaptured(parts, branch));
  }
  const steps = [
    () => dropLeftovers(parts),
    () => releaseUnknownClaims(parts),
    () => roles.review(),
    ...readyProjects(journal).flatMap(({ id }) => [() => routes.publish(id), () => retireObsolete(parts, id)]),
  ];
  await eachDespiteFailures(steps, (step) => step());
}
