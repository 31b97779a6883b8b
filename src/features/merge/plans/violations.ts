// The second half of a preview, and the last check before a plan is applied: results that MongoDB would refuse.
import { type Batches, mapBatches } from '../../../base/async/batches.ts';
import type { Task } from '../../../base/async/task.ts';
import { documentKey } from '../../../base/bson/key.ts';
import { idDocument } from '../../../base/bson/raw.ts';
import { encodeRecord } from '../../../base/bson/record.ts';
import { type Definition, sameBytes, shownName } from '../../../base/catalog/collection.ts';
import { canRefuse, counterpart } from '../../../base/catalog/indexes.ts';
import { TildeError } from '../../../base/errors.ts';
import { type CollectionChange, type DocumentChange, differs, eitherSide, keyIn } from '../../../changes/change-set.ts';
import { validatorOf } from '../../../changes/validators.ts';
import { difference } from '../../../history/documents/difference.ts';
import type { State } from '../../../history/documents/state.ts';
import { readOutput, writeOutput } from '../../../history/records/outputs.ts';
import type { Plan } from '../../../history/records/plans.ts';
import type { Tilde } from '../../tilde.ts';
import type { Base } from '../bases/base.ts';
import type { Triple } from '../bases/definitions.ts';
import { Judge, leftAlone, type Subject, type Violation } from '../trials/constraints.ts';
import { type Outcome, type PlannedChange } from './outcome.ts';
import { mapSides, outputOf, type PlanRef, type Slot, wrapDocument } from './plan.ts';

/** They are held in memory until their sides have been found. */
const MAX_VIOLATIONS = 100_000;
const MAX_VIOLATION_BYTES = 64 * 2 ** 20;

export interface Trial {
  plan: PlanRef & Pick<Plan, 'targetAlias'>;
  slots: Slot[];
  outcome: Outcome;
  /** The outcome's collections, starting from `head`. */
  collections: CollectionChange[];
  head: State;
  base: Base;
  task: Task;
  /** The target's live copy, which is made only if it is needed. */
  database(): Promise<string>;
}

export interface Found extends Violation {
  collection: number;
}

const baseCollection = ({ base, slots }: Trial, collection: number) =>
  slots[collection]?.unseen ? undefined : base.catalog.get(slots[collection]?.base?.name ?? '');

/** The documents that only ours has changed since the base, which a validator or an index from theirs has never seen. */
function onlyOurs(trial: Trial, collection: number, { name }: Definition): Batches<DocumentChange> {
  const { base, head, outcome } = trial;
  const [old, side] = [baseCollection(trial, collection), { state: head, collection: head.catalog.get(name) }];
  const own = old ? base.deltas(old, side) : difference({ state: head, collection: undefined }, side);
  return leftAlone(head.history, own, outcome.documentsOf(collection));
}

/** Each side's indexes have taken that side's documents, so only the others are tried. */
async function* unindexable(trial: Trial, judge: Judge, collection: number, subject: Subject) {
  const { before, after } = subject;
  const isTheirs = (index: Buffer) => counterpart(trial.slots[collection]?.theirs, index) !== undefined;
  const groups = Map.groupBy(after.indexes.filter(canRefuse), (index) =>
    counterpart(before, index) ? isTheirs(index) : index,
  );
  for (const [group, indexes] of groups) {
    const [inOurs, inTheirs] = [typeof group === 'boolean', indexes.every(isTheirs)];
    const isKnown = (change: PlannedChange) =>
      (inOurs && !differs(change)) || (inTheirs && !change.waits && sameBytes(change.after, change.theirs));
    async function* news() {
      if (!inTheirs || !trial.outcome.takesTheirs(collection))
        yield* mapBatches(trial.outcome.documentsOf(collection), (each) => (each.after && !isKnown(each) ? each : []));
      if (!inOurs) yield* onlyOurs(trial, collection, before);
    }
    yield* judge.unindexable(subject, indexes, news());
  }
}

async function* violationsIn(trial: Trial, judge: Judge, collection: number): AsyncGenerator<Violation[]> {
  const { slots, outcome, head, base } = trial;
  const { before, after } = trial.collections[collection] ?? {};
  // What is taken whole held together where it came from.
  if (!before || !after || slots[collection]?.mode !== 'merge') return;
  const changes = () => outcome.documentsOf(collection);
  const validator = validatorOf(after);
  if (validator) {
    const isTheirs = !sameBytes(validator, validatorOf(before));
    // Each side has lived with its own validator, and whatever it holds in spite of that is no news.
    const isNews = (change: PlannedChange) => {
      if (!change.after) return false;
      if (!isTheirs) return differs(change);
      return !sameBytes(change.after, change.theirs) && (differs(change) || !change.waits);
    };
    const news = mapBatches(changes(), (change) => (isNews(change) ? change : []));
    yield* judge.invalid(after, news, !isTheirs);
    if (isTheirs) yield* judge.invalid(after, onlyOurs(trial, collection, before), false);
  }
  const earlier: Subject['earlier'] = (index) =>
    counterpart(slots[collection]?.theirs, index) && ((keys) => base.images(baseCollection(trial, collection), keys));
  const subject = { head, database: () => trial.database(), before, after, changes, earlier };
  yield* unindexable(trial, judge, collection, subject);
  yield* judge.clashing(subject);
}

export async function findViolations(tilde: Tilde, trial: Trial): Promise<Found[]> {
  using judge = new Judge(tilde, trial.plan.project, trial.task);
  const found = new Map<string, Found>();
  let bytes = 0;
  for (const [collection, change] of trial.collections.entries()) {
    for await (const batch of violationsIn(trial, judge, collection)) {
      for (const { document, ...rest } of batch) {
        found.set(keyIn(collection, document), { ...rest, collection, document: Buffer.from(document) });
        bytes += document.length;
      }
      if (found.size <= MAX_VIOLATIONS && bytes <= MAX_VIOLATION_BYTES) continue;
      const name = shownName(eitherSide(change).name);
      const message = `${found.size} or more documents of ${name} would break an index or a validator. ${batch[0]?.message}`;
      throw new TildeError('LIMIT_EXCEEDED', message, 'Correct them on either branch, and preview again.');
    }
  }
  return [...found.values()];
}

/** Adds violations to a plan's conflicts. */
export async function addViolations({ history }: Tilde, trial: Trial, found: Found[]): Promise<void> {
  if (found.length === 0) return;
  const { plan, slots, outcome, base } = trial;
  const waiting = new Map(found.map((each) => [keyIn(each.collection, each.document), each]));
  const record = (
    { kind, collection, document, message, blocks, rival }: Found,
    sides: Triple<Buffer>,
    ordinal?: number,
  ) =>
    encodeRecord({
      ...{ kind, collection, id: idDocument(document), rival, path: '[]', ordinal },
      message: blocks ? `${message}. If ours is kept as it is, index ${blocks} is left out.` : message,
      ...mapSides(sides, wrapDocument),
      name: shownName(slots[collection]?.ours?.name ?? ''),
    });
  async function* all() {
    yield* readOutput(history, outputOf(plan, 'violations'));
    yield* mapBatches(outcome.documents(), (change) => {
      const key = keyIn(change.collection, eitherSide(change));
      const violation = waiting.get(key);
      waiting.delete(key);
      return violation ? record(violation, { ...change, ours: change.before }, change.ordinal) : [];
    });
    // Theirs has not changed the rest, so it holds them as the base does.
    for (const [collection, own] of Map.groupBy(waiting.values(), (each) => each.collection)) {
      const keys = own.map(({ document }) => documentKey(document));
      const old = await base.images(baseCollection(trial, collection), keys);
      yield own.map((each, at) => record(each, { base: old[at], ours: each.document, theirs: old[at] }));
    }
  }
  await writeOutput(history, outputOf(plan, 'violations'), all());
}
