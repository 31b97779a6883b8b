// GC of a whole project, when asked and by itself.

import type { Task } from '../../base/async/task.ts';
import { capturedCopies } from '../../copies/copy.ts';
import { backgroundTask, type Parts } from '../../copies/parts.ts';
import { reviewPastNames } from '../../copies/past.ts';
import { collectGarbage, type Policy } from '../../history/gc/gc.ts';
import { storedBytes } from '../../history/gc/sizes.ts';
import { readyProjects } from '../../history/projects.ts';
import { forgetOldRecords } from '../../history/records/operations.ts';
import { ageOutputs, outputBytes } from '../../history/records/outputs.ts';
import { eachDespiteFailures } from '../../upstream/each.ts';

async function collect(parts: Parts, project: number, policy: Policy, task: Task) {
  const { journal, history, metrics } = parts;
  const { maxBytes, retentionMs, dryRun } = policy;
  const outputsBefore = outputBytes(journal, project);
  // Outputs are reclaimed first, since most of them can be computed again from history.
  const excess = maxBytes === null ? 0 : storedBytes(journal, project) + outputsBefore - maxBytes;
  if (!dryRun) ageOutputs(history, project, history.now() - retentionMs, excess);
  const outputs = outputBytes(journal, project);
  try {
    const result = await collectGarbage(
      history,
      project,
      { ...policy, maxBytes: maxBytes && Math.max(maxBytes - outputs, 0) },
      task,
    );
    const sizes = { bytesBefore: result.bytesBefore + outputsBefore, bytesAfter: result.bytesAfter + outputs };
    if (!dryRun) metrics.collected(sizes.bytesBefore - sizes.bytesAfter);
    return { ...result, ...sizes };
  } finally {
    if (!dryRun) reviewPastNames(parts, project);
  }
}

/**
 * GC on request, after the writes made so far. It is how a full disk gets room again, so it runs without capture too.
 */
export async function collectNow(parts: Parts, project: number, policy: Policy, task: Task) {
  const { journal, capture } = parts;
  const live = capturedCopies(journal).flatMap((copy) => (copy.project === project ? copy.branch : []));
  if (capture.problem() === null) await capture.barrier(live);
  return await collect(parts, project, policy, task);
}

/** GC snapshots every branch that it cuts, so it runs only this often. History may outlive its window by as much. */
const COLLECT_EVERY_MS = 3_600_000;

/** Collects where the window has moved on by an hour, or the budget is exceeded by more than it was last time. */
export function collector(parts: Parts): () => Promise<void> {
  const last = new Map<number, { atMs: number; bytes: number }>();
  return async () => {
    const { journal, history } = parts;
    forgetOldRecords(journal);
    await eachDespiteFailures(readyProjects(journal), async (project) => {
      const { atMs, bytes } = last.get(project.id) ?? { atMs: 0, bytes: 0 };
      const due = history.now() - atMs >= Math.min(COLLECT_EVERY_MS, project.retentionMs);
      const size = () => storedBytes(journal, project.id) + outputBytes(journal, project.id);
      if (!due && (project.maxBytes === null || size() <= Math.max(project.maxBytes, bytes * 1.1))) return;
      const { bytesAfter, overBudget } = await collect(parts, project.id, project, backgroundTask(parts));
      last.set(project.id, { atMs: history.now(), bytes: overBudget ? bytesAfter : 0 });
    });
  };
}
