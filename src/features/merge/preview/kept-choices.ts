// A new preview takes over the choices of earlier plans of the same two branches, where the question is the same.
import { hash } from 'node:crypto';
import { mapInTurns } from '../../../base/async/breathe.ts';
import { encodeRecord } from '../../../base/bson/record.ts';
import { splitCaller } from '../../../base/callers.ts';
import { hasCode } from '../../../base/errors.ts';
import type { History } from '../../../history/history.ts';
import { findOperation } from '../../../history/records/operations.ts';
import {
  earlierPlans,
  type Plan,
  planById,
  type Resolution,
  resolutionOf,
  resolvedCount,
} from '../../../history/records/plans.ts';
import type { Tilde } from '../../tilde.ts';
import { type Conflict, type ConflictRef, readConflicts } from '../plans/plan.ts';
import { storeResolutions } from '../plans/resolve.ts';

/** A partial merge's plan may lie between two whole ones, so the last alone is not enough. */
const PLANS_CONSULTED = 5;
/** The choices are held in memory. */
const MAX_KEPT = { items: 100_000, bytes: 64 * 2 ** 20 };

/** A choice on a whole collection also decides its documents, which its conflict does not show. So neither head may have moved. */
function questionOf({ sourceLsn, targetLsn }: Plan, conflict: Conflict): string {
  const { kind, name, id, path, base, ours, theirs, shown } = conflict;
  const heads = !id && path === '[]' ? `${sourceLsn} ${targetLsn}` : undefined;
  return hash('sha256', encodeRecord({ kind, name, id, path, base, ours, theirs, shown, heads }), 'base64');
}

/** Newest first. A person's plan takes nothing from an agent's, since an agent may not settle a person's conflicts. */
function* donorsOf({ journal }: History, plan: Plan): Generator<Plan> {
  const isAgents = ({ id }: Plan) => splitCaller(findOperation(journal, id)?.caller ?? '').way === 'mcp';
  for (const earlier of earlierPlans(journal, plan, PLANS_CONSULTED)) {
    if (earlier.state === 'applied' || earlier.state === 'discarded') return;
    if (resolvedCount(journal, earlier.id) > 0 && (isAgents(plan) || !isAgents(earlier))) yield earlier;
  }
}

async function earlierChoices(history: History, plan: Plan): Promise<Map<string, Resolution>> {
  const choices = new Map<string, Resolution>();
  let bytes = 0;
  for (const earlier of donorsOf(history, plan)) {
    try {
      for await (const batch of readConflicts(history, earlier)) {
        await mapInTurns(batch, (conflict) => {
          const resolution = !conflict.replaced && resolutionOf(history.journal, earlier.id, conflict.number);
          if (!resolution || choices.size >= MAX_KEPT.items || bytes > MAX_KEPT.bytes) return;
          const question = questionOf(earlier, conflict);
          if (choices.has(question)) return;
          choices.set(question, resolution);
          bytes += resolution.value?.length ?? 0;
        });
      }
    } catch (error) {
      if (!hasCode(error, 'AGED_OUT')) throw error;
    }
  }
  return choices;
}

/** Returns the plan as it is then, and how many choices it took over. */
export async function keepChoices({ history, locks }: Pick<Tilde, 'history' | 'locks'>, plan: Plan) {
  using _lock = await locks.plan.acquire(plan.id);
  const choices = plan.conflicts > 0 ? await earlierChoices(history, plan) : undefined;
  if (!choices?.size) return { plan, kept: 0 };
  const conflicts: ConflictRef[] = [];
  const resolutions = new Map<number, Resolution>();
  for await (const batch of readConflicts(history, plan)) {
    await mapInTurns(batch, (conflict) => {
      const resolution = choices.get(questionOf(plan, conflict));
      if (!resolution) return;
      resolutions.set(conflict.number, resolution);
      conflicts.push({ number: conflict.number, ordinal: conflict.ordinal });
    });
  }
  await storeResolutions(history, plan, conflicts, resolutions);
  return { plan: planById(history.journal, plan.id), kept: resolutions.size };
}
