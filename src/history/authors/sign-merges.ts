import { breathe } from '../../base/async/breathe.ts';
import { type Branch, branchById, findBranchById } from '../branches.ts';
import { holdsAuthors } from '../documents/snapshots.ts';
import type { History } from '../history.ts';
import { lineage, type Position } from '../lineage.ts';
import { OPEN_PLANS, planById } from '../records/plans.ts';
import { MergeSource } from './merge-source.ts';
import { MergedCommands } from './merged-commands.ts';
import { hasAuthors } from './signatures.ts';
import { forgetUnsigned, UNSIGNED_PLANS, unsignedOf, unsignedPlans } from './unsigned-merges.ts';
import { judgeMerged, Verdicts } from './verdicts.ts';

async function signPlan(history: History, id: number): Promise<void> {
  const { journal } = history;
  const transactions = unsignedOf(journal, id);
  const [first] = transactions;
  if (!first) return;
  if (!findBranchById(journal, first.branch)) return forgetUnsigned(journal, first.branch);
  const plan = planById(journal, id);
  using _reader = history.readers.enter(plan.project);
  const target = { branch: first.branch, lsn: first.after };
  const source = MergeSource.open(history, { branch: plan.source, lsn: plan.sourceLsn }, target);
  if (!source) return new MergedCommands(history, transactions).finish();

  await using verdicts = new Verdicts(history);
  await judgeMerged(history, { plan, source, spans: source.spansBroughtBy(plan), transactions, verdicts });
  const commands = new MergedCommands(history, transactions, await source.shapes());
  for await (const batch of verdicts.inOrder()) {
    for (const { first, last, verdict } of batch) commands.add(first, last, verdict);
    await history.hook?.('merge signing');
    await breathe();
  }
  commands.finish();
}

/** Whoever is about to reclaim entries, or to store their authors, calls this first. So a crash only delays it. */
export async function signMerges(history: History, project: number): Promise<void> {
  if (unsignedPlans(history.journal, project).length === 0) return;
  using _turn = await history.locks.signing.acquire(project);
  for (const plan of unsignedPlans(history.journal, project)) await signPlan(history, plan);
}

/** The deleted branches whose history must stay for now, because a plan has yet to take authors from it. */
export function awaitedSources(history: History, project: number): Branch[] {
  const { journal } = history;
  const sources = journal.all<Position>(
    `SELECT source AS branch, sourceLsn AS lsn FROM (
       SELECT source, sourceLsn, target FROM (${OPEN_PLANS}) WHERE project = @project
       UNION SELECT source, sourceLsn, target FROM plans WHERE project = @project AND id IN (${UNSIGNED_PLANS})
     ) JOIN branches s ON s.id = source JOIN branches t ON t.id = target WHERE s.deleted = 1 AND t.deleted = 0`,
    { project },
  );
  return sources.flatMap((source) => {
    // Its parent may have been deleted after it.
    const legs = [...lineage(journal, source)].filter(({ branch }) => branchById(journal, branch).deleted === 1);
    const isNeeded = legs.some((leg) => holdsAuthors(journal, leg.branch) || hasAuthors(history, leg));
    return isNeeded ? legs.map(({ branch }) => branchById(journal, branch)) : [];
  });
}
