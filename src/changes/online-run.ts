// What the steps of an online change share.

import assert from 'node:assert';
import type { Task } from '../base/async/task.ts';
import { VALIDATION_OPTIONS } from '../base/catalog/coll-mod.ts';
import { byIdentity, type Catalog, type Collection } from '../base/catalog/collection.ts';
import { onlyFields } from '../base/catalog/fields.ts';
import { TildeError } from '../base/errors.ts';
import { stateAtTip } from '../copies/compare.ts';
import type { Parts } from '../copies/parts.ts';
import { type OnlineChange, onlineChangeOf } from '../history/records/online-changes.ts';
import type { Application } from './application.ts';
import type { CollectionChange, StoredChangeSet } from './change-set.ts';
import type { ChangeParts, Destination } from './destination.ts';
import { keepCurrent } from './remerge.ts';

export interface Run {
  parts: ChangeParts;
  copy: Destination;
  set: StoredChangeSet;
  how: Application;
  task: Task;
}

export function recordOf({ parts, how }: Pick<Run, 'parts' | 'how'>): OnlineChange {
  const record = onlineChangeOf(parts.journal, how.operation);
  assert(record, 'An online change is on record while it runs.');
  return record;
}

/** Between any two steps. `op cancel` goes through the journal, and so outlasts a crash. */
export function checkWanted(run: Run): void {
  run.task.signal.throwIfAborted();
  if (recordOf(run).state !== 'running') throw new TildeError('CANCELLED', 'The operation was cancelled.', '');
}

export function catalogOf({ history }: Pick<Parts, 'history'>, branch: number): Catalog {
  using state = stateAtTip(history, branch);
  return state.catalog;
}

/** Each of the change's collections as capture last saw it, under whatever name. */
export function located(run: Pick<Run, 'parts' | 'how' | 'set'>): (Collection | undefined)[] {
  const { branch, identities } = recordOf(run);
  const catalog = catalogOf(run.parts, branch);
  const living = byIdentity(catalog);
  return (JSON.parse(identities) as (number | null)[]).map((id, index) => {
    const created = run.set.collections[index]?.after;
    return id === null ? created && catalog.get(created.name) : living.get(id);
  });
}

export const changesValidation = ({ before, after }: CollectionChange): boolean =>
  !!before &&
  !!after &&
  !onlyFields(before.options, ...VALIDATION_OPTIONS).equals(onlyFields(after.options, ...VALIDATION_OPTIONS));

/** What a command that goes on from this change, or takes it back, must be given. */
export const flagsFor = ({ writeBack }: { writeBack?: unknown }): string => (writeBack ? ' --write-back URI' : '');

/** All of an application that the record does not hold already, and that a start needs to go on. */
export function encodeHow({ actor, closing, restores, remerge, skip, writeBack }: Application): string {
  const rules = { ...remerge, settle: undefined };
  return JSON.stringify({ actor, closing, restores, writeBack, rules, yields: !!remerge?.settle, skips: !!skip });
}

export function decodeHow({ operation, plan, undoes, how }: OnlineChange): Application {
  type Stored = Pick<Application, 'actor' | 'closing' | 'restores' | 'writeBack'> & {
    rules: object;
    yields: boolean;
    skips: boolean;
  };
  const { rules, yields, skips, ...rest } = JSON.parse(how) as Stored;
  return {
    ...rest,
    operation,
    ...(plan !== null && { plan }),
    ...(undoes !== null && { undoes }),
    online: true,
    remerge: { ...rules, settle: yields ? keepCurrent : undefined },
    // Whoever would have been told is gone. The recorded changes show which documents were left as they were.
    skip: skips ? () => {} : undefined,
  };
}
