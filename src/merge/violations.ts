// The second half of a preview, and the last check before a plan is applied: results that MongoDB would refuse.
import { type Batches, mapBatches } from '../async/batches.ts';
import { documentKey } from '../bson/key.ts';
import { idDocument } from '../bson/raw.ts';
import { encodeRecord } from '../bson/record.ts';
import { canClash } from '../catalog/alteration.ts';
import { sameBytes, shownName } from '../catalog/collection.ts';
import { type CollectionChange, type DocumentChange, eitherSide } from '../changes/change-set.ts';
import { TildeError } from '../errors.ts';
import type { State } from '../history/state.ts';
import { readOutput, writeOutput } from '../operations/outputs.ts';
import type { Tilde } from '../tilde.ts';
import { Judge, type Violation, validatorOf } from './constraints.ts';
import type { Outcome, PlannedChange } from './outcome.ts';
import { type Conflict, outputOf, type PlanRef, type Slot, wrap } from './plan.ts';
import { documentValue } from './values.ts';

/** They are held in memory until their sides have been found. */
const MAX_VIOLATIONS = 100_000;
const MAX_VIOLATION_BYTES = 64 * 2 ** 20;

export interface Trial {
  plan: PlanRef;
  slots: Slot[];
  outcome: Outcome;
  /** The outcome's collections, starting from `head`. */
  collections: CollectionChange[];
  head: State;
  /** The target's live copy, which is made only if it is needed. */
  database(): Promise<string>;
  /** The documents that ours has changed since the base, which a validator from theirs has never seen. */
  ourDocuments?(collection: number): Batches<Buffer>;
}

export interface Found extends Violation {
  collection: number;
}

export async function findViolations(tilde: Tilde, trial: Trial): Promise<Found[]> {
  const { slots, outcome, head } = trial;
  using judge = new Judge(tilde, trial.plan.project);
  const found = new Map<string, Found>();
  let bytes = 0;
  for (const [collection, { before, after }] of trial.collections.entries()) {
    // What is taken whole held together where it came from.
    if (!before || !after || slots[collection]?.mode !== 'merge') continue;
    const changes = () => mapBatches(outcome.documents(), (change) => (change.collection === collection ? change : []));
    const keep = async (violations: Batches<Violation>) => {
      for await (const batch of violations) {
        for (const { document, ...rest } of batch) {
          found.set(`${collection} ${documentKey(document)}`, { ...rest, collection, document: Buffer.from(document) });
          bytes += document.length;
        }
        if (found.size <= MAX_VIOLATIONS && bytes <= MAX_VIOLATION_BYTES) continue;
        const message = `Over ${found.size} documents of ${shownName(after.name)} would break a unique index or a validator. ${batch[0]?.message}`;
        throw new TildeError('LIMIT_EXCEEDED', message, 'Correct them on either branch, and preview again.');
      }
    };
    const validator = validatorOf(after);
    const brought = validator && !sameBytes(validator, validatorOf(before));
    if (validator) {
      // Theirs has lived with its own validator, and whatever it holds in spite of that is no news.
      const isNews = ({ after: image, before: old, theirs }: PlannedChange) =>
        image && !sameBytes(image, old) && !(brought && sameBytes(image, theirs));
      await keep(
        judge.invalid(
          after,
          mapBatches(changes(), (change) => (isNews(change) ? change : [])),
        ),
      );
    }
    if (brought && trial.ourDocuments) {
      const unchanged = mapBatches(
        trial.ourDocuments(collection),
        (image): DocumentChange => ({ collection, before: undefined, after: image }),
      );
      await keep(judge.invalid(after, unchanged));
    }
    if (canClash(after)) {
      await keep(
        judge.clashing({ upstream: tilde.upstream, database: await trial.database() }, head, before, after, changes),
      );
    }
  }
  return [...found.values()];
}

/** Adds violations to a plan's conflicts. */
export async function addViolations(
  { history }: Tilde,
  { plan, slots, outcome }: Trial,
  found: Found[],
): Promise<void> {
  if (found.length === 0) return;
  const keyOf = (collection: number, document: Buffer) => `${collection} ${documentKey(document)}`;
  const waiting = new Map(found.map((each) => [keyOf(each.collection, each.document), each]));
  const record = (
    { kind, collection, document, message }: Found,
    sides: Pick<Conflict, 'base' | 'ours' | 'theirs'>,
    brought: boolean,
  ) => {
    const [base, ours, theirs] = [sides.base, sides.ours, sides.theirs].map((side) =>
      wrap(side && documentValue(side)),
    );
    const name = shownName(slots[collection]?.ours?.name ?? '');
    return encodeRecord({
      kind,
      collection,
      name,
      id: idDocument(document),
      path: '[]',
      message,
      base,
      ours,
      theirs,
      brought: Number(brought),
    });
  };
  async function* all() {
    yield* readOutput(history, outputOf(plan, 'violations'));
    yield* mapBatches(outcome.documents(), (change) => {
      const key = keyOf(change.collection, eitherSide(change));
      const violation = waiting.get(key);
      waiting.delete(key);
      return violation ? record(violation, { ...change, ours: change.before }, change.brought) : [];
    });
    yield [...waiting.values()].map((each) =>
      record(each, { base: undefined, ours: each.document, theirs: undefined }, false),
    );
  }
  await writeOutput(history, outputOf(plan, 'violations'), all());
}
