import { parseValue } from '../bson/parse.ts';
import { TildeError } from '../errors.ts';
import type { History } from '../history/history.ts';
import { renewLease } from '../operations/outputs.ts';
import type { InputOf } from '../operations/table/index.ts';
import { wholeDocument } from './fields.ts';
import { outcomeOf } from './outcome.ts';
import { saveOverview } from './overview.ts';
import { type Conflict, type Plan, type Resolution, readConflicts, readSlots, resolvedCount, wrap } from './plan.ts';

const invalid = (message: string, hint: string) => new TildeError('INVALID_ARGUMENT', message, hint);

export function checkOpen({ id, state, appliedBy }: Plan): void {
  const hint = 'Run `tilde merge preview` again.';
  if (state === 'applied')
    throw new TildeError('CONFLICT', `Plan ${id} has been applied already, by operation ${appliedBy}.`, hint);
  if (state === 'stale') throw new TildeError('STALE', `Plan ${id} is stale: its target has changed since.`, hint);
}

function resolutionFor(number: number, conflict: Conflict, choice: Resolution['choice'], input: unknown): Resolution {
  if (choice === 'ours' || choice === 'theirs') return { choice, value: null };
  if (!conflict.id)
    throw invalid(`Conflict ${number} is on a collection, and takes no value.`, 'Choose --ours or --theirs.');
  if (choice === 'remove') return { choice, value: null };
  const value = parseValue(input);
  return { choice, value: wrap(conflict.path === '[]' ? wholeDocument(value, conflict.id) : value) ?? null };
}

/** All or none. A conflict that was settled before can be settled again. */
export async function resolveConflicts(history: History, plan: Plan, input: InputOf<'merge.resolve'>): Promise<void> {
  const { journal } = history;
  const wanted = new Map<number, { choice: Resolution['choice']; value?: unknown }>();
  const choices = [
    ...(['ours', 'theirs', 'remove'] as const).flatMap((choice) =>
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

  const resolutions = new Map<number, Resolution>();
  const first = wanted.keys().reduce((least, number) => Math.min(least, number), plan.conflicts + 1);
  for await (const batch of readConflicts(history, plan, first - 1)) {
    for (const conflict of batch) {
      const given = wanted.get(conflict.number);
      if (given) resolutions.set(conflict.number, resolutionFor(conflict.number, conflict, given.choice, given.value));
    }
    if (resolutions.size === wanted.size) break;
  }
  journal.transaction(() => {
    for (const [conflict, { choice, value }] of resolutions) {
      journal.run('INSERT OR REPLACE INTO resolutions VALUES (?, ?, ?, ?)', plan.id, conflict, choice, value);
    }
    renewLease(history, plan.id);
  });
  // This reads the whole plan, so it waits for the last answer.
  if (resolutions.size > 0 && resolvedCount(journal, plan.id) === plan.conflicts) {
    await saveOverview(journal, plan.id, await outcomeOf(history, plan, await readSlots(history, plan)));
  }
}
