// GC and snapshots for a whole project, when asked and by themselves.

import type { Task } from '../../base/async/task.ts';
import { capturedCopies } from '../../copies/copy.ts';
import { backgroundTask, type Parts } from '../../copies/parts.ts';
import { reviewPastNames } from '../../copies/past.ts';
import { signIfBusy } from '../../history/authors/sign-snapshots.ts';
import { weigh } from '../../history/blocks.ts';
import { changedSince, findBranchById } from '../../history/branches.ts';
import { takeSnapshot, unsignedSnapshots } from '../../history/documents/snapshots.ts';
import { State } from '../../history/documents/state.ts';
import { collectGarbage, type Policy } from '../../history/gc/gc.ts';
import { storedBytes } from '../../history/gc/sizes.ts';
import { headOf } from '../../history/positions.ts';
import { projectById, readyProjects } from '../../history/projects.ts';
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

/** Fewer bytes than this replay in a few milliseconds, so a snapshot would gain nothing. */
const WORTHWHILE_BYTES = 4 * 2 ** 20;
/** Replaying a patch costs about as much as replaying this many bytes. */
const PATCH_BYTES = 256;
/** A branch that is never quiet gets its snapshot once this much has piled up. */
const OVERDUE_BYTES = 1024 * 2 ** 20;

/** A `write` can change a branch that is not live. Such a branch is looked at for this long after. */
const RECENT_MS = 60_000;

/** Snapshots the branches in use whose entries since the last snapshot outweigh the cost of the next. */
export function snapshotter(parts: Pick<Parts, 'journal' | 'history' | 'jobs'>): () => Promise<void> {
  let seen = new Map<number, { head: number; judged: boolean }>();
  return async () => {
    const { journal, history } = parts;
    const before = seen;
    seen = new Map();
    const live = capturedCopies(journal).map(({ branch }) => branch);
    const inUse = new Set([...live, ...changedSince(journal, history.now() - RECENT_MS)]);
    await eachDespiteFailures([...inUse], async (id) => {
      const branch = findBranchById(journal, id);
      if (!branch) return;
      const quiet = before.get(id)?.head === branch.head;
      seen.set(id, { head: branch.head, judged: quiet });
      if ((quiet && before.get(id)?.judged) || projectById(journal, branch.project).stage !== 'ready') return;
      using state = new State(history, headOf(branch));
      const stored = state.manifests.values().reduce((sum, { bytes }) => sum + bytes, 0);
      const needed = quiet ? Math.max(WORTHWHILE_BYTES, stored / 2) : Math.max(OVERDUE_BYTES, stored * 2);
      const { bytes, patches } = weigh(journal, state.tail);
      if (state.gaps.length === 0 && bytes + patches * PATCH_BYTES >= needed)
        await takeSnapshot(history, state.position, backgroundTask(parts));
    });
    await eachDespiteFailures(unsignedSnapshots(journal), (each) => signIfBusy(history, each, backgroundTask(parts)));
  };
}
