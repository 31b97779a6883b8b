// The one way in to every operation.

import { z } from 'zod';
import { tryWithin } from '../base/async/within.ts';
import { TildeError } from '../base/errors.ts';
import { quote } from '../base/quote.ts';
import { didYouMean } from '../base/suggest.ts';
import { checkAccess, watchAccess } from '../features/access/access.ts';
import { backUp } from '../features/backup/backup.ts';
import { projectOf } from '../features/branches/locate.ts';
import { erase } from '../features/erasure/erase.ts';
import { diagnose } from '../features/monitoring/doctor.ts';
import type { Tilde } from '../features/tilde.ts';
import { recordSoon } from '../history/journal/full-disk.ts';
import { beginOperation, finishOperation, hasOpenChange } from '../history/records/operations.ts';
import { withSight } from '../history/sight.ts';
import { explain } from '../upstream/errors.ts';
import { authorize } from './authorize.ts';
import { accessHandlers } from './handlers/access.ts';
import { blameHandlers } from './handlers/blame.ts';
import { branchHandlers } from './handlers/branches.ts';
import { clusterHandlers } from './handlers/cluster.ts';
import { diffHandlers } from './handlers/diff.ts';
import type { Handlers, Run } from './handlers/handler.ts';
import { historyHandlers } from './handlers/history.ts';
import { journalHandlers } from './handlers/journal.ts';
import { logHandlers } from './handlers/log.ts';
import { maskHandlers } from './handlers/masks.ts';
import { mergeHandlers } from './handlers/merges.ts';
import { projectHandlers } from './handlers/projects.ts';
import { queryHandlers } from './handlers/queries.ts';
import { readingHandlers } from './handlers/reading.ts';
import { undoHandlers } from './handlers/undo.ts';
import type { Invoke, Operation } from './table/define.ts';
import { type OperationName, operations } from './table/index.ts';
import { narrowed } from './within.ts';

const handlers: Handlers<OperationName> = {
  ...projectHandlers,
  ...maskHandlers,
  ...branchHandlers,
  ...logHandlers,
  ...readingHandlers,
  ...blameHandlers,
  ...queryHandlers,
  ...historyHandlers,
  ...diffHandlers,
  ...mergeHandlers,
  ...undoHandlers,
  ...journalHandlers,
  ...accessHandlers,
  ...clusterHandlers,
  erase: (tilde, input) => erase(tilde, projectOf(tilde, input.project), input),
  backup: (tilde, { destination }, run) => backUp(tilde, destination, run),
  doctor: diagnose,
  stats: ({ metrics }) => ({ samples: metrics.samples }),
};

/** Operations in progress, of all callers together. */
const MAX_RUNNING = 1024;
/** How long a failure's answer waits for the routers. One that is silent has been evicted by then. */
const APPLIED_MS = 5000;

function operationNamed(name: string): Operation {
  if (Object.hasOwn(operations, name)) return operations[name as OperationName];
  throw new TildeError(
    'NOT_FOUND',
    `There is no operation ${quote(name)}.`,
    `${didYouMean(name, Object.keys(operations))}There are: ${Object.keys(operations).join(', ')}.`,
  );
}

function checkInput(name: string, input: unknown): Record<string, unknown> {
  const { input: schema } = operationNamed(name);
  const parsed = schema.safeParse(input);
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues
    .slice(0, 3)
    .map(({ path, message }) => (path.length > 0 ? `${z.core.toDotPath(path)}: ${message}` : message));
  throw new TildeError(
    'INVALID_ARGUMENT',
    `${problems.join('; ').slice(0, 500)}.`,
    `${name} takes: ${Object.keys(schema.shape).join(', ') || 'nothing'}.`,
  );
}

/** The operation has succeeded by now, so the failure must not read as if it could be repeated. */
function notEverywhere(cause: unknown): never {
  const { code, message } = explain(cause);
  const what = `The operation has been made, but some routers may not have its change yet. ${message}`;
  throw new TildeError(code, what, 'Do not repeat it. `tilde op list` shows its result.', { cause });
}

export function createInvoke(tilde: Tilde): { invoke: Invoke; idle(): Promise<unknown> } {
  const { journal, metrics, log } = tilde;
  const running = new Set<Promise<unknown>>();

  const execute: Invoke = async (name, given, call) => {
    checkAccess(journal, call.access);
    const input = checkInput(name, given);
    const subject = authorize(journal, call, name as OperationName, input);
    // It is judged again after the wait, in which its token may have ended or its branch have been protected.
    const wait = tilde.history.roots.heldBack(subject.project);
    if (wait) return await wait.then(() => execute(name, given, call));
    const handler = handlers[name as OperationName] as (
      tilde: Tilde,
      input: unknown,
      run: Run,
    ) => object | Promise<object>;
    using watch = watchAccess(journal, call.access);
    const signal = AbortSignal.any([call.signal, tilde.jobs.signal, watch.signal]);
    const stopTimer = metrics.operations.startTimer({ name });
    let operation = 0;
    const finish = (outcome: 'succeeded' | 'failed', result: object) =>
      recordSoon(tilde.jobs, `Finishing operation ${operation}`, () =>
        finishOperation(journal, operation, outcome, result),
      );
    try {
      if (operationNamed(name).effect !== 'read')
        operation = beginOperation(journal, name, call.caller, input, subject);
      const result = await tilde.history.roots.during(() => handler(tilde, input, { ...call, signal, operation }));
      // A change that has been made is told of. A read gives nothing to a token that has ended meanwhile.
      if (operation) finish('succeeded', result);
      else checkAccess(journal, call.access);
      stopTimer({ outcome: 'succeeded' });
      return result;
    } catch (cause) {
      const error = explain(cause);
      stopTimer({ outcome: 'failed' });
      if (error.code === 'INTERNAL') log.error({ err: cause, operation: name }, 'An operation failed');
      if (operation && !hasOpenChange(journal, operation)) finish('failed', error);
      // It may have changed routes before it failed, or in rolling back.
      if (operation) await tryWithin(APPLIED_MS, tilde.proxy.applied());
      if (error.code === 'CANCELLED') checkAccess(journal, call.access);
      throw error;
    }
  };

  return {
    async invoke(name, given, from) {
      if (running.size >= MAX_RUNNING)
        throw new TildeError('LIMIT_EXCEEDED', `${MAX_RUNNING} operations are running already.`, 'Try again shortly.');
      const { input, call } = narrowed(journal, given, from);
      const result = withSight(call.access.projects, () => execute(name, input, call)).then(async (answer) => {
        // The caller's next command may go through any router.
        if (operationNamed(name).effect !== 'read') await tilde.proxy.applied().catch(notEverywhere);
        return answer;
      });
      running.add(result);
      try {
        return await result;
      } finally {
        running.delete(result);
      }
    },
    idle: () => Promise.allSettled(running),
  };
}
