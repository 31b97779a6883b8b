// Chooses between a branch's live copy and, with `--write-back`, the source that it follows.

import type { OperationTask } from '../../base/async/task.ts';
import { applyChange } from '../../changes/apply.ts';
import type { ChangeTarget } from '../../changes/target.ts';
import { bringLive } from '../../copies/checkout.ts';
import { serveMirror } from '../../copies/mirror.ts';
import type { Branch } from '../../history/branches.ts';
import type { Tilde } from '../tilde.ts';
import { sourceToWrite } from './checks.ts';
import { WriteBack } from './write-back.ts';

interface TargetRequest {
  writeBack: string | undefined;
  /** How it was asked for, without that flag. */
  command: string;
}

/** The caller holds the branch's lock. */
export async function openTarget(
  tilde: Tilde,
  branch: Branch,
  { writeBack, command }: TargetRequest,
  task: OperationTask,
): Promise<ChangeTarget> {
  const source = sourceToWrite(tilde.journal, branch, writeBack, command);
  if (source) {
    const run = await WriteBack.open(tilde, source, task);
    return {
      caughtUp: () => run.caughtUp(),
      database: async () =>
        ((await serveMirror(tilde, branch, task)) ?? (await bringLive(tilde, branch, task))).database,
      apply: (set, how) => run.apply(set, how),
      [Symbol.asyncDispose]: () => run[Symbol.asyncDispose](),
    };
  }
  const copy = await bringLive(tilde, branch, task);
  return {
    caughtUp: () => tilde.capture.barrier([branch.id]),
    database: async () => copy.database,
    apply: (set, how) => applyChange(tilde, branch, copy, set, how, task),
    async [Symbol.asyncDispose]() {},
  };
}
