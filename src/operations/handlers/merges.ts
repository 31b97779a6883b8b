import { z } from 'zod';
import { batchesOf, firstItems, mapBatches } from '../../base/async/batches.ts';
import { displayId } from '../../base/bson/display.ts';
import { checkName } from '../../base/refs/reference.ts';
import { changeBytes, differs, loadChangeSet } from '../../changes/change-set.ts';
import { branchOf, caughtUp, parentOf } from '../../features/branches/locate.ts';
import { besideBranch } from '../../features/branches/short-references.ts';
import { applyPlan } from '../../features/merge/apply.ts';
import { outcomeOf } from '../../features/merge/outcome.ts';
import { showChange, showValue } from '../../features/merge/overview.ts';
import {
  type Conflict,
  checkOpen,
  type NumberedConflict,
  type Plan,
  planById,
  readConflicts,
  readSlots,
  resolutionOf,
  resolvedCount,
  unwrap,
} from '../../features/merge/plan.ts';
import { previewMerge } from '../../features/merge/preview.ts';
import { resolveConflicts } from '../../features/merge/resolve.ts';
import { overviewOfPlan, withAddedConflicts } from '../../features/merge/tally.ts';
import type { Tilde } from '../../features/tilde.ts';
import { activeMerges } from '../../history/ancestry.ts';
import { findBranchById, reload } from '../../history/branches.ts';
import type { History } from '../../history/history.ts';
import { inverseOf, type OperationRecord } from '../../history/operations.ts';
import { outputsOf } from '../../history/outputs.ts';
import { headOf } from '../../history/positions.ts';
import { projectNamed } from '../../history/projects.ts';
import { DEFAULT_PAGE_ITEMS } from '../table/fields.ts';
import type { reviewOperations } from '../table/review.ts';
import { decodeCursor, encodeCursor, type Handlers, instant, pageOf } from './handler.ts';

/** By `op undo`, or by an undo or a reset that took in its record. */
function isUndone({ journal }: Tilde, { appliedBy, target, sourceLsn }: Plan): boolean {
  const applying = journal.get<OperationRecord>('SELECT * FROM operations WHERE id = ?', appliedBy);
  if (!applying) return false;
  const [step] = inverseOf(applying);
  const branch = findBranchById(journal, target);
  const recordAt = "SELECT 1 FROM marks WHERE branch = ? AND lsn = ? AND op = 'merge'";
  if (!branch || step?.kind !== 'change' || !journal.get(recordAt, target, step.endLsn))
    return applying.undoneBy !== null;
  return !activeMerges(journal, headOf(branch)).some((merge) => merge.target === sourceLsn);
}

function describePlan(tilde: Tilde, plan: Plan) {
  const { journal } = tilde;
  const [output] = outputsOf(journal, plan.id);
  const expired = plan.state === 'open' && (!output || output.agedOut);
  const state = expired ? ('expired' as const) : plan.state;
  return {
    plan: plan.id,
    source: plan.sourceAlias,
    target: plan.targetAlias,
    state: isUndone(tilde, plan) ? ('undone' as const) : state,
    conflicts: plan.conflicts,
    unresolved: plan.state === 'applied' ? 0 : plan.conflicts - resolvedCount(journal, plan.id),
    summary: overviewOfPlan(plan).summary,
    appliedBy: plan.appliedBy,
    createdAt: instant(plan.createdAt),
    expiresAt: instant(Math.max(output?.leaseUntil ?? 0, plan.createdAt)),
  };
}

function describeConflict({ journal }: Tilde, plan: Plan, conflict: NumberedConflict) {
  const { number, kind, name, id, message, shown } = conflict;
  const resolution = resolutionOf(journal, plan.id, number);
  const [base, ours, theirs, value] = [conflict.base, conflict.ours, conflict.theirs, resolution?.value].map((side) =>
    showValue(unwrap(side)),
  );
  return {
    conflict: number,
    kind,
    collection: name,
    id: id && displayId(id),
    path: JSON.parse(conflict.path) as string[],
    ...(shown ? (JSON.parse(shown) as object) : { base, ours, theirs }),
    message,
    resolution: resolution?.choice ?? null,
    value,
  };
}

async function showPlan(tilde: Tilde, plan: Plan, after: number, limit: number, unresolved = false) {
  // A plan without conflicts can be shown after its outputs have aged out.
  const all = plan.conflicts > 0 ? readConflicts(tilde.history, plan, after) : batchesOf<never>();
  const wanted = mapBatches(all, (conflict) =>
    unresolved && resolutionOf(tilde.journal, plan.id, conflict.number) ? [] : conflict,
  );
  const bytesOf = ({ base, ours, theirs }: Conflict) =>
    (base?.length ?? 0) + (ours?.length ?? 0) + (theirs?.length ?? 0);
  const { items, more } = await firstItems(wanted, limit, bytesOf);
  return {
    ...describePlan(tilde, plan),
    collections: overviewOfPlan(plan).collections,
    items: items.map((conflict) => describeConflict(tilde, plan, conflict)),
    next: more ? encodeCursor(items.at(-1)?.number) : null,
  };
}

/** What a plan would change, or did change, after the first `skip` records. */
async function changesOf(history: History, plan: Plan, skip: number) {
  if (plan.appliedBy === null) {
    const outcome = await outcomeOf(history, plan, await readSlots(history, plan));
    return { collections: outcome.collections, documents: outcome.documents(skip) };
  }
  const set = await loadChangeSet(history, plan.appliedBy);
  let ordinal = skip;
  const documents = mapBatches(set.documents(skip), (change) => ({ ...change, ordinal: ++ordinal }));
  return { collections: set.collections, documents };
}

/** The caller holds the plan's lock. */
function openPlan({ journal, history }: Tilde, id: number): Promise<Plan> {
  const plan = planById(journal, id);
  checkOpen(plan);
  return withAddedConflicts(history, plan);
}

export const mergeHandlers: Handlers<Exclude<keyof typeof reviewOperations, 'undo' | 'diff'>> = {
  async 'merge.preview'(tilde, { alias, into }, run) {
    const source = branchOf(tilde, alias);
    const target =
      into === undefined
        ? parentOf(tilde, source, 'Name the branch to merge it into, with --into.')
        : branchOf(tilde, besideBranch(tilde, source, into));
    const plan = await previewMerge(tilde, run.operation, ...(await caughtUp(tilde, source, target)), run);
    const { next: _next, ...shown } = await showPlan(tilde, plan, 0, DEFAULT_PAGE_ITEMS);
    return shown;
  },

  'merge.show': (tilde, { plan, unresolved, limit, cursor }) =>
    showPlan(tilde, planById(tilde.journal, plan), decodeCursor(cursor, z.int().min(0)) ?? 0, limit, unresolved),

  async 'merge.changes'({ journal, history }, { plan: id, limit, cursor }) {
    const plan = planById(journal, id);
    // A plan and the change that applied it number their documents differently.
    const applied = plan.appliedBy !== null;
    const skip = decodeCursor(cursor, z.tuple([z.literal(applied), z.int().min(0)]))?.[1] ?? 0;
    const set = await changesOf(history, plan, skip);
    const changes = mapBatches(set.documents, (change) => (differs(change) ? change : []));
    const { items, more } = await firstItems(changes, limit, changeBytes);
    return {
      changes: items.map((change) => showChange(set.collections, change)),
      next: more ? encodeCursor([applied, items.at(-1)?.ordinal]) : null,
    };
  },

  async 'merge.resolve'(tilde, input) {
    const { journal } = tilde;
    using _lock = await tilde.locks.plan.acquire(input.plan);
    const plan = await openPlan(tilde, input.plan);
    await resolveConflicts(tilde.history, plan, input);
    return describePlan(tilde, planById(journal, plan.id));
  },

  async 'merge.apply'(tilde, { plan: id, strategy, writersStopped }, run) {
    const { journal } = tilde;
    const { operation } = run;
    using _planLock = await tilde.locks.plan.acquire(id);
    const plan = await openPlan(tilde, id);
    using _lock = await tilde.locks.branch.acquire(plan.target);
    const target = reload(journal, { id: plan.target, alias: plan.targetAlias });
    const applied = await applyPlan(tilde, plan, target, { operation, strategy, writersStopped }, run);
    return { ...describePlan(tilde, applied), head: reload(journal, target).head, operation };
  },

  'merge.list'(tilde, { project, limit, cursor }) {
    const { journal } = tilde;
    const { id: projectId } = projectNamed(journal, checkName('project', project));
    const before = decodeCursor(cursor, z.int()) ?? Number.MAX_SAFE_INTEGER;
    const sql = 'SELECT * FROM plans WHERE project = ? AND id < ? ORDER BY id DESC LIMIT ?';
    const found = journal.all<Plan>(sql, projectId, before, limit + 1);
    const { rows, next } = pageOf(found, limit, ({ id }) => id);
    return { plans: rows.map((plan) => describePlan(tilde, plan)), next };
  },
};
