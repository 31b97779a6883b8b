import { breathe } from '../../../base/async/breathe.ts';
import { parseValue } from '../../../base/bson/parse.ts';
import { Type } from '../../../base/bson/raw.ts';
import { TildeError } from '../../../base/errors.ts';
import { MAX_COMBINED_ELEMENTS } from '../../../base/merge/arrays.ts';
import { wholeDocument } from '../../../base/merge/fields.ts';
import { isNumber } from '../../../base/merge/numbers.ts';
import type { History } from '../../../history/history.ts';
import { checkSettled } from '../../../history/records/online-changes.ts';
import { renewLease } from '../../../history/records/outputs.ts';
import { type Plan, planById, type Resolution, setOverview, setResolution } from '../../../history/records/plans.ts';
import type { Tilde } from '../../tilde.ts';
import { bothOf, type ConflictRef, mapSides, type NumberedConflict, readConflicts, unwrap, wrap } from './plan.ts';
import { openPlan } from './status.ts';
import { tallyAfter } from './tally.ts';

const invalid = (message: string, hint: string) => new TildeError('INVALID_ARGUMENT', message, hint);

function whyNotBoth(conflict: NumberedConflict): string {
  const { base, ours, theirs } = mapSides(conflict, unwrap);
  if (!ours || !theirs) return 'one side has removed it';
  const sides = [base ?? ours, ours, theirs];
  if (sides.every(isNumber)) return 'the sum is not finite, or does not fit its type';
  if (sides.every(({ type }) => type === Type.array)) return `an array has more than ${MAX_COMBINED_ELEMENTS} elements`;
  return 'its base and its sides are neither all numbers nor all arrays';
}

/** An unfinished online run has acted on the choices that it has passed. */
function checkUndecided({ id, appliedThrough }: Plan, { number, ordinal, id: document }: NumberedConflict): void {
  if (appliedThrough === 0 || (document && (ordinal ?? Infinity) > appliedThrough)) return;
  const message = `Conflict ${number} is in the part of plan ${id} that an online run has applied already.`;
  throw new TildeError(
    'CONFLICT',
    message,
    'Settle only the later ones. If a --strategy settled this one, give that again.',
  );
}

function resolutionFor(conflict: NumberedConflict, choice: Resolution['choice'], input: unknown): Resolution {
  if (choice === 'ours' || choice === 'theirs') return { choice, value: null };
  if (!conflict.id)
    throw invalid(`Conflict ${conflict.number} is on a collection, and takes no value.`, 'Choose --ours or --theirs.');
  if (choice === 'remove') return { choice, value: null };
  if (choice === 'both') {
    const value = wrap(bothOf(conflict));
    if (value) return { choice, value };
    throw invalid(
      `Conflict ${conflict.number} cannot take both sides: ${whyNotBoth(conflict)}.`,
      'Choose --ours, --theirs or --set.',
    );
  }
  const value = parseValue(input);
  return { choice, value: wrap(conflict.path === '[]' ? wholeDocument(value, conflict.id) : value) ?? null };
}

/** Conflicts by their numbers. */
interface Choices extends Record<'ours' | 'theirs' | 'remove' | 'both', number[]> {
  set: { conflict: number; value?: unknown }[];
}

/** All or none. A conflict that was settled before can be settled again. */
export async function resolvePlan(
  { history, locks }: Pick<Tilde, 'history' | 'locks'>,
  id: number,
  input: Choices,
): Promise<Plan> {
  const { journal } = history;
  using _lock = await locks.plan.acquire(id);
  const plan = await openPlan(history, id);
  checkSettled(journal, id);
  const wanted = new Map<number, { choice: Resolution['choice']; value?: unknown }>();
  const choices = [
    ...(['ours', 'theirs', 'remove', 'both'] as const).flatMap((choice) =>
      input[choice].map((conflict) => ({ conflict, choice })),
    ),
    ...input.set.map((each) => ({ ...each, choice: 'value' as const })),
  ];
  for (const { conflict, ...choice } of choices) {
    if (conflict > plan.conflicts)
      throw invalid(`Plan ${plan.id} has no conflict ${conflict}.`, `See: tilde merge show ${plan.id}`);
    if (JSON.stringify(wanted.get(conflict) ?? choice) !== JSON.stringify(choice)) {
      throw invalid(`Conflict ${conflict} is settled in two different ways.`, 'Give it one.');
    }
    wanted.set(conflict, choice);
  }

  const conflicts: ConflictRef[] = [];
  const resolutions = new Map<number, Resolution>();
  const first = wanted.keys().reduce((least, number) => Math.min(least, number), plan.conflicts + 1);
  for await (const batch of readConflicts(history, plan, first - 1)) {
    for (const conflict of batch) {
      const given = wanted.get(conflict.number);
      if (!given) continue;
      checkUndecided(plan, conflict);
      await breathe();
      resolutions.set(conflict.number, resolutionFor(conflict, given.choice, given.value));
      conflicts.push({ number: conflict.number, ordinal: conflict.ordinal });
    }
    if (resolutions.size === wanted.size) break;
  }
  await storeResolutions(history, plan, conflicts, resolutions);
  return planById(journal, id);
}

/** With the counts that they lead to. The caller holds the plan's lock. */
export async function storeResolutions(
  history: History,
  plan: Plan,
  conflicts: ConflictRef[],
  resolutions: Map<number, Resolution>,
): Promise<void> {
  const { journal } = history;
  const tally = await tallyAfter(history, plan, conflicts, resolutions);
  journal.transaction(() => {
    for (const [conflict, resolution] of resolutions) setResolution(journal, plan.id, conflict, resolution);
    setOverview(journal, plan, tally);
    renewLease(history, plan.id);
  });
}
