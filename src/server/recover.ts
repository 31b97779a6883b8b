// Puts right what a crash may have left, before any client is served.

import { recoverChange } from '../changes/withheld.ts';
import { settle } from '../copies/attach.ts';
import { type Copy, capturedCopies } from '../copies/copy.ts';
import { shutGate } from '../copies/gate.ts';
import { discard } from '../copies/pool.ts';
import { abandon } from '../copies/release.ts';
import { reclaimSoon } from '../features/branches/remove.ts';
import type { Tilde } from '../features/tilde.ts';
import { branchById } from '../history/branches.ts';
import { type ChangeRecord, openChanges } from '../history/changes.ts';
import { closeInterrupted, finishInterrupted, finishOperation, hasOpenChange } from '../history/operations.ts';
import { projectById, readyProjects } from '../history/projects.ts';
import { explain } from '../upstream/errors.ts';

/** Its gate is shut and its branch locked by the time this returns. The rest may take long, and others need not wait. */
async function resumeChange(tilde: Tilde, change: ChangeRecord, copy: Copy | undefined): Promise<void> {
  const { journal, jobs, log } = tilde;
  const stack = new DisposableStack();
  stack.use(await tilde.locks.branch.acquire(change.branch));
  if (copy) stack.use(await shutGate(tilde, copy, []));
  const { operation } = change;
  jobs.start(`Recovering operation ${operation}`, async () => {
    using _held = stack;
    try {
      await recoverChange(tilde, change);
    } catch (error) {
      if (!hasOpenChange(journal, operation)) finishOperation(journal, operation, 'failed', explain(error));
      throw error;
    }
    finishInterrupted(journal, operation);
    log.warn({ operation }, 'A change that the last stop cut short has been rolled forward or back');
  });
}

export async function recover(tilde: Tilde): Promise<void> {
  const { journal, routes, roles } = tilde;
  journal.run("UPDATE projects SET stage = 'deleting' WHERE stage = 'creating'");
  // A move that was cut short leaves a state that nobody knows. Its branch is whole in history, and is built again.
  for (const copy of journal.all<Copy>("SELECT * FROM copies WHERE role IN ('moving', 'dropping')"))
    discard(tilde, copy);
  closeInterrupted(journal);
  const copies = capturedCopies(journal);
  for (const change of openChanges(journal)) {
    await resumeChange(
      tilde,
      change,
      copies.find(({ branch }) => branch === change.branch),
    );
  }
  for (const copy of copies) {
    if (branchById(journal, copy.branch).deleted) {
      await abandon(tilde, copy);
    } else if (projectById(journal, copy.project).stage === 'ready') {
      routes.publish(copy.role === 'settling' ? await settle(tilde, copy) : copy);
    }
  }
  for (const { id } of readyProjects(journal)) {
    reclaimSoon(tilde, id);
    await roles.sync(
      id,
      ...journal.column<number>('SELECT id FROM branches WHERE project = ? AND login = 1 AND deleted = 0', id),
    );
  }
}
