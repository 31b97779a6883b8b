// What the target has written to a plan's documents since the preview, and what the plan comes to with that.

import type { Batches } from '../../../base/async/batches.ts';
import { mapInTurns } from '../../../base/async/breathe.ts';
import { reporting } from '../../../base/async/reporting.ts';
import type { Task } from '../../../base/async/task.ts';
import { documentKey, type Key } from '../../../base/bson/key.ts';
import { type Collection, isTimeSeries, sameBytes } from '../../../base/catalog/collection.ts';
import { type DocumentChange, eitherSide } from '../../../changes/change-set.ts';
import { remerged } from '../../../changes/remerge.ts';
import { staleDocument } from '../../../changes/stale.ts';
import { weigh } from '../../../history/blocks.ts';
import { LOOKUP_BATCH, lookUp } from '../../../history/documents/lookup.ts';
import { touchesIn } from '../../../history/documents/materialize.ts';
import type { State } from '../../../history/documents/state.ts';
import { isWhole, lineage } from '../../../history/lineage.ts';
import { type Plan, rulesOf } from '../../../history/records/plans.ts';
import type { Outcome, PlannedChange } from '../plans/outcome.ts';
import type { Slot } from '../plans/plan.ts';
import { isResetSince } from '../plans/record.ts';

/** Up to so many keys are held. Past that, or past a few for each planned document, it is cheaper to look those up. */
const TOUCHED_KEYS = { most: 200_000, perDocument: 4, anyway: 1000 };

/** A planned change whose document is no longer as it expects. */
export interface Written {
  change: PlannedChange;
  current: Buffer | undefined;
  /** The change from the current image. Undefined where it would overwrite the write. */
  now: DocumentChange | undefined;
}

interface Watched {
  collection: Collection;
  /** The only documents that can differ, where that is known. */
  keys: Set<Key> | undefined;
}

/** By slot, and undefined for a collection that has not been written. */
async function watch(head: State, { target, targetLsn }: Plan, slots: Slot[]): Promise<(Watched | undefined)[]> {
  const { history } = head;
  const [leg] = lineage(history.journal, head.position);
  const since = leg && targetLsn !== null ? { ...leg, after: targetLsn } : undefined;
  // After a reset, or once GC has passed the preview, the entries do not tell all.
  const isTold = since && leg && since.branch === target && leg.after <= since.after && isWhole(since);
  const watched: (Watched | undefined)[] = [];
  let room = TOUCHED_KEYS.most;
  for (const [at, { ours, identity, documents }] of slots.entries()) {
    const collection = ours && head.catalog.get(ours.name);
    if (!collection) continue;
    const spans = isTold && collection.id === identity ? [since] : undefined;
    const entries = spans ? weigh(history.journal, spans, collection.id).entries : Infinity;
    if (entries === 0) continue;
    watched[at] = { collection, keys: undefined };
    if (!spans || entries > Math.min(room, documents * TOUCHED_KEYS.perDocument + TOUCHED_KEYS.anyway)) continue;
    const keys = new Set<Key>();
    for await (const batch of touchesIn(history, spans, collection.id)) for (const { key } of batch) keys.add(key);
    room -= keys.size;
    watched[at] = { collection, keys };
  }
  return watched;
}

interface Drift {
  /** The documents that have been written. It refuses one that cannot be merged again as stale. */
  written(outcome: Outcome, task: Task): Batches<Written>;
  /** The outcome from the current documents. `written` must have found no collision, and writes in these slots alone. */
  upToDate(outcome: Outcome, slots: Set<number>): Outcome;
}

/** What an unfinished online run has applied is left out throughout. The drift is good while `head` is open. */
export async function driftOf(head: State, plan: Plan, slots: Slot[]): Promise<Drift> {
  const { targetLsn, appliedThrough } = plan;
  const rules = rulesOf(plan);
  const watched = targetLsn === head.position.lsn ? [] : await watch(head, plan, slots);
  // A reset may have taken back a change of ours that theirs made too, and that the plan therefore does not bring.
  const isReset = isResetSince(head.history.journal, plan, head.position);
  const pending = (batch: PlannedChange[]) => batch.filter(({ ordinal }) => ordinal > appliedThrough);

  function whyNotMerged(slot: number, collection: Collection): string | undefined {
    if (isReset) return 'The target has been reset.';
    if (slots[slot]?.mode !== 'merge') return 'The plan drops or replaces that collection.';
    return isTimeSeries(collection) ? 'A bucket in a time series cannot be merged again.' : undefined;
  }

  async function writtenAmong(batch: PlannedChange[]): Promise<Written[]> {
    const written: Written[] = [];
    for (const [at, changes] of Map.groupBy(batch, ({ collection }) => collection)) {
      const { collection, keys } = watched[at] ?? {};
      if (!collection) continue;
      const sought = changes
        .map((change) => ({ change, key: documentKey(eitherSide(change)) }))
        .filter(({ key }) => keys?.has(key) ?? true);
      for (let start = 0; start < sought.length; start += LOOKUP_BATCH.items) {
        const some = sought.slice(start, start + LOOKUP_BATCH.items);
        const images = await lookUp(
          head,
          collection,
          some.map(({ key }) => key),
        );
        await mapInTurns(some, ({ change }, index) => {
          const current = images[index];
          if (sameBytes(change.before, current)) return;
          const why = whyNotMerged(at, collection);
          if (why) throw staleDocument(collection.name, eitherSide(change), why);
          written.push({ change, current, now: remerged(change, current, collection, rules) });
        });
      }
    }
    return written;
  }

  return {
    async *written(outcome, task) {
      if (!watched.some(Boolean)) return;
      const planned = reporting(outcome.documents(appliedThrough), task, 'Merging later writes');
      for await (const batch of planned) yield await writtenAmong(batch);
    },
    upToDate(outcome, drifted) {
      if (drifted.size === 0 && appliedThrough === 0) return outcome;
      async function* current(source: Batches<PlannedChange>) {
        for await (const all of source) {
          const batch = pending(all);
          const written = await writtenAmong(batch.filter(({ collection }) => drifted.has(collection)));
          const merged = new Map(written.map(({ change, now }) => [change, now]));
          yield batch.flatMap((change) => {
            const now = merged.get(change);
            if (!now) return change;
            return now.before || now.after ? { ...change, ...now } : [];
          });
        }
      }
      return {
        ...outcome,
        storedAs: undefined,
        takesTheirs: (collection) => !drifted.has(collection) && outcome.takesTheirs(collection),
        documents: (skip = 0) => current(outcome.documents(Math.max(skip, appliedThrough))),
        documentsOf: (collection) => current(outcome.documentsOf(collection)),
      };
    },
  };
}
