import { signMerges } from '../../../history/authors/sign-merges.ts';
import { planById } from '../../../history/records/plans.ts';
import type { Tilde } from '../../tilde.ts';

/** On disposal, gives what a plan has written its authors. A failure is not the merge's: the upkeep tries again. */
export function signingMerged({ history, log }: Pick<Tilde, 'history' | 'log'>, plan: number): AsyncDisposable {
  const { project } = planById(history.journal, plan);
  return {
    [Symbol.asyncDispose]: () =>
      signMerges(history, project).catch((error: unknown) =>
        log.warn({ err: error, plan }, "A merge's entries will be given their authors later"),
      ),
  };
}
