// Puts right what a crash may have left, before any client is served.

import { setTimeout as sleep } from 'node:timers/promises';
import { resumeOnline } from '../changes/online-control.ts';
import { discardAllPrepared, discardPrepared } from '../changes/prepare-indexes.ts';
import { recoverChange } from '../changes/withheld.ts';
import { type Copy, capturedCopies, isAdopted, type LiveCopy } from '../copies/copy.ts';
import { shutGate } from '../copies/gate.ts';
import { afterRestart } from '../copies/lifecycle.ts';
import { release } from '../copies/release.ts';
import { reclaimSoon } from '../copies/tidy.ts';
import { isWriteBack, recoverWriteBack } from '../features/sources/leftovers.ts';
import type { Tilde } from '../features/tilde.ts';
import { findBranchById } from '../history/branches.ts';
import { type ChangeRecord, changeOn, openChanges } from '../history/changes.ts';
import { abandonUnfinishedProjects, readyProjects } from '../history/projects.ts';
import { unendedOnlineChanges } from '../history/records/online-changes.ts';
import { closeInterrupted, finishInterrupted, finishOperation, hasOpenChange } from '../history/records/operations.ts';
import { explain } from '../upstream/errors.ts';

const RETRY_MS = 500;

/** Routers outlive a leader, and their clients may be writing to collections that the change had left open. */
async function onceDrained(tilde: Tilde, copy: Copy): Promise<Disposable> {
  const { signal } = tilde.jobs;
  for (; ; await sleep(RETRY_MS, undefined, { signal })) {
    try {
      return await shutGate(tilde, copy, []);
    } catch (err) {
      signal.throwIfAborted();
      tilde.log.warn({ err }, `An unfinished change keeps ${copy.database} shut, and waits for its gate to drain`);
    }
  }
}

/** The first routes have shut its gate, and this locks its branch. The rest may take long, and others need not wait. */
async function resumeChange(tilde: Tilde, change: ChangeRecord, copy: Copy | undefined): Promise<void> {
  const { journal, jobs, log } = tilde;
  const lock = await tilde.locks.branch.acquire(change.branch);
  const { operation } = change;
  jobs.start(`Recovering operation ${operation}`, async () => {
    using _held = lock;
    using _gate = copy && (await onceDrained(tilde, copy));
    try {
      await recoverChange(tilde, change);
    } catch (error) {
      if (!hasOpenChange(journal, operation)) finishOperation(journal, operation, 'failed', explain(error));
      throw error;
    }
    // That was one batch of an online change, which goes on.
    if (hasOpenChange(journal, operation)) return;
    // So that no client lists them. If it fails, `discardAllPrepared` keeps trying.
    await discardPrepared(tilde, change.branch).catch(() => {});
    finishInterrupted(journal, operation);
    log.warn({ operation }, 'A change that the last stop cut short has been rolled forward or back');
  });
}

/** What the proxy must know before it listens: every route, and the gates that an unfinished change keeps shut. */
export async function recoverRoutes(
  { journal, routes, log }: Pick<Tilde, 'journal' | 'routes' | 'log'>,
  quiet: string[],
) {
  abandonUnfinishedProjects(journal);
  routes.linger(afterRestart(journal, quiet));
  for (const { id, name } of readyProjects(journal)) {
    await routes
      .publish(id)
      .catch((error: unknown) => log.warn({ err: error }, `The roles of ${name} will be put right later`));
  }
  const changing = capturedCopies(journal).filter(({ branch }) => changeOn(journal, branch));
  return { routes: routes.first(), shut: changing.map(({ database }) => database) };
}

/** The last leader may have been pausing this copy's TTLs. If that came late, it would be taken for a client's DDL. */
async function replaceSettling(tilde: Tilde, { branch, database }: LiveCopy): Promise<void> {
  const lock = await tilde.locks.branch.acquire(branch);
  tilde.jobs.start(`Replacing ${database}`, async () => {
    using _held = lock;
    const found = findBranchById(tilde.journal, branch);
    if (found) await release(tilde, found);
  });
}

/** `contested` says that the last leader may still be alive. */
export async function recover(tilde: Tilde, contested: boolean): Promise<void> {
  const { journal } = tilde;
  closeInterrupted(journal);
  const copies = capturedCopies(journal);
  const writeBacks = unendedOnlineChanges(journal).filter(isWriteBack);
  for (const change of openChanges(journal)) {
    if (writeBacks.some(({ operation }) => operation === change.operation)) continue;
    if (contested && change.staging !== null) {
      const alias = findBranchById(journal, change.branch)?.alias;
      const check = `It would show in \`tilde log ${alias}\`, as a write past the proxy.`;
      tilde.log.warn(`The last server's final command for operation ${change.operation} may still arrive. ${check}`);
    }
    await resumeChange(
      tilde,
      change,
      copies.find(({ branch }) => branch === change.branch),
    );
  }
  for (const copy of contested ? copies : [])
    if (copy.role === 'settling' && !isAdopted(copy) && !changeOn(journal, copy.branch))
      await replaceSettling(tilde, copy);
  discardAllPrepared(tilde);
  for (const change of unendedOnlineChanges(journal))
    (isWriteBack(change) ? recoverWriteBack : resumeOnline)(tilde, change);
  for (const { id } of readyProjects(journal)) reclaimSoon(tilde, id);
}
