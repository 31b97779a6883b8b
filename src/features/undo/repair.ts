// Applies a change that was worked out from a branch's head, while applications go on writing.
import type { OperationTask } from '../../base/async/task.ts';
import { isTimeSeries } from '../../base/catalog/collection.ts';
import { hasCode } from '../../base/errors.ts';
import type { Application } from '../../changes/application.ts';
import { applyChange } from '../../changes/apply.ts';
import { altersCatalog, definitionsIn, eitherSide, type StoredChangeSet } from '../../changes/change-set.ts';
import { bringLive } from '../../copies/checkout.ts';
import { shutGate } from '../../copies/gate.ts';
import type { Parts } from '../../copies/parts.ts';
import type { Branch } from '../../history/branches.ts';
import { caughtUp } from '../branches/locate.ts';

const TRIES = 5;

export interface RepairOptions {
  dryRun?: boolean | undefined;
  writersStopped?: boolean | undefined;
  online?: boolean | undefined;
}

export type Apply = (
  set: StoredChangeSet,
  how: Pick<Application, 'closing' | 'restores' | 'remerge' | 'skip'>,
) => Promise<void>;

/**
 * Writes to documents are merged as the change is applied. But one to a bucket, or to a collection that goes, makes it
 * stale. It is then worked out again, behind the gate of its own collections. The caller holds the branch's lock.
 */
export async function repairing<Result>(
  parts: Parts,
  given: Branch,
  { writersStopped, online }: RepairOptions,
  run: OperationTask,
  attempt: (branch: Branch, apply: Apply) => Promise<Result>,
): Promise<Result> {
  let names = new Set<string>();
  for (let [branch, tries] = [given, 1]; ; tries++) {
    const held = names;
    using gate = new DisposableStack();
    if (tries > 1) {
      gate.use(await shutGate(parts, await bringLive(parts, branch, run), { only: [...held] }));
      [branch] = await caughtUp(parts, branch);
    }
    const apply: Apply = async (set, { skip, ...how }) => {
      if (set.count === 0 && !how.closing?.length && !set.collections.some(altersCatalog)) return;
      names = new Set(definitionsIn(set.collections).map(({ name }) => name));
      const gateShut = tries > 1 && names.isSubsetOf(held);
      if (!gateShut) gate.dispose();
      const triesAgain = !online && tries === 1 && set.collections.map(eitherSide).some(isTimeSeries);
      const fixed = {
        operation: run.operation,
        actor: branch.actor,
        writersStopped,
        online,
        gateShut,
        plannedAt: branch.head,
      };
      const copy = await bringLive(parts, branch, run);
      await applyChange(parts, branch, copy, set, { ...how, ...fixed, skip: triesAgain ? undefined : skip }, run);
    };
    try {
      return await attempt(branch, apply);
    } catch (error) {
      // A part of an online change may have been applied.
      if (online || !hasCode(error, 'STALE') || tries >= TRIES) throw error;
    }
  }
}
