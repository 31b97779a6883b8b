import assert from 'node:assert/strict';
import { describeId } from '../../../base/bson/display.ts';
import { shownName } from '../../../base/catalog/collection.ts';
import { withoutBringing } from '../../../base/catalog/indexes.ts';
import { TildeError } from '../../../base/errors.ts';
import { quote } from '../../../base/quote.ts';
import { differs, eitherSide, keyIn } from '../../../changes/change-set.ts';
import { checkKnown, startingFrom } from '../../../changes/stale.ts';
import { type Plan, planById } from '../../../history/records/plans.ts';
import type { Tilde } from '../../tilde.ts';
import { type Outcome, outcomeOf, type Ruling } from '../plans/outcome.ts';
import type { NumberedConflict } from '../plans/plan.ts';
import { recounted, withAddedConflicts } from '../plans/tally.ts';
import { addViolations, type Found, findViolations, type Trial } from '../plans/violations.ts';
import { refusedDefinitions } from '../trials/combinations.ts';
import { driftOf } from './drift.ts';
import { addLateConflicts, gather, type Recompared } from './late-conflicts.ts';

export type Strategy = 'ours' | 'theirs';

/** Keeping one of our documents can put it in the way of another of theirs, and so on. */
const SETTLING_ROUNDS = 20;

/** Choosing theirs for a name needs whatever holds it here to give it up. */
function checkNames({ plan, slots, outcome, head }: Omit<Trial, 'collections'>): void {
  const names = new Set(head.catalog.keys().map(shownName));
  for (const { before, after } of outcome.collections) {
    if (before && before.name !== after?.name) names.delete(shownName(before.name));
  }
  for (const [index, { before, after }] of outcome.collections.entries()) {
    const clash = slots[index]?.clash;
    if (!clash || !after || after.name === before?.name || !names.has(shownName(after.name))) continue;
    throw new TildeError(
      'CONFLICT',
      `Theirs cannot settle conflict ${clash}: ${plan.targetAlias} has another collection called ${shownName(after.name)}.`,
      `Rename one of them and preview again, or run: tilde merge resolve ${plan.id} --ours ${clash}`,
    );
  }
}

async function checkDefinitions(tilde: Tilde, { plan, head, collections }: Trial): Promise<void> {
  for (const [at, why] of await refusedDefinitions(tilde, plan.project, head.catalog, collections)) {
    throw new TildeError(
      'CONFLICT',
      `As it is settled, the plan would have MongoDB refuse the definition of ${shownName(collections[at]?.after?.name ?? '')}: ${why}`,
      'Settle its conflicts with --ours, or change it on either branch and preview again.',
    );
  }
}

/** Where ours is to keep a document that an index from theirs refuses, it is the index that gives way. */
function withoutBlocked(outcome: Outcome, blocking: Found[]): Outcome {
  const collections = outcome.collections.map(({ before, after }, at) => {
    const names = new Set(blocking.flatMap(({ collection, blocks }) => (collection === at && blocks) || []));
    return { before, after: before && after && names.size > 0 ? withoutBringing(before, after, names) : after };
  });
  return { ...outcome, collections };
}

function overwritten({ id, targetAlias }: Plan, late: NumberedConflict[]): TildeError {
  const [first] = late as [NumberedConflict];
  const field = (JSON.parse(first.path) as string[]).join('.');
  const place = `${field && `field ${quote(field)} of `}document ${describeId(first.id as Buffer)} of ${first.name}`;
  return new TildeError(
    'CONFLICT',
    `Since the preview, ${targetAlias} has written to what plan ${id} changes. That makes ${late.length} new ${late.length === 1 ? 'conflict' : 'conflicts'}, such as conflict ${first.number}, on ${place}.`,
    `See the current values with \`tilde merge show ${id} --unresolved\`, settle them, and apply the plan again.`,
  );
}

/**
 * The plan's outcome from the documents at `head`, once it overwrites no later write and MongoDB has found nothing in it
 * to refuse. What is found becomes the plan's conflicts. `leavesOut` says that the plan's own counts may not hold for it.
 */
export async function judged(
  tilde: Tilde,
  setting: Omit<Trial, 'outcome' | 'collections'>,
  strategy?: Strategy,
): Promise<{ outcome: Outcome; leavesOut: boolean }> {
  const { journal, history } = tilde;
  const { slots, head, task } = setting;
  let plan = planById(journal, setting.plan.id);
  const ruling: Ruling = (_conflict, stored) => stored ?? (strategy && { choice: strategy, value: null });
  const drift = await driftOf(head, plan, slots);
  async function takeIn(documents: Recompared[]): Promise<void> {
    if (documents.length === 0) return;
    const late = await addLateConflicts(history, plan, slots, documents);
    plan = await recounted(history, plan);
    // Theirs would overwrite a write that nobody has seen in the plan, so only ours settles these at once.
    if (late.length > 0 && strategy !== 'ours') throw overwritten(plan, late);
  }
  let blocking: Found[] = [];
  for (let round = 1; ; round++) {
    const planned = withoutBlocked(await outcomeOf(history, plan, slots, ruling), blocking);
    checkNames({ ...setting, outcome: planned });
    checkKnown(head, planned.collections);
    const collections = startingFrom(planned.collections, head.catalog);
    const drifted = new Set<number>();
    let isLess = false;
    const written = () => drift.written(planned, task);
    const colliding = await gather(written(), ({ change, now }) => {
      drifted.add(change.collection);
      isLess ||= now !== undefined && differs(now) !== differs(change);
      return !now;
    });
    await takeIn(colliding);
    assert(colliding.length === 0 || round <= SETTLING_ROUNDS, 'Documents that were compared again still collide.');
    if (colliding.length > 0) continue;
    const outcome = drift.upToDate(planned, drifted);
    const trial = { ...setting, outcome, collections };
    await checkDefinitions(tilde, trial);
    const found = await findViolations(tilde, trial);
    const [first] = found;
    if (!first) return { outcome, leavesOut: isLess || blocking.length > 0 };
    const fresh = found.filter(({ collection, document }) => !outcome.violationOn(collection, document));
    // A choice on a whole document starts from the image that its conflict shows.
    const refused = new Set(fresh.map(({ collection, document }) => keyIn(collection, document)));
    await takeIn(await gather(written(), ({ change }) => refused.has(keyIn(change.collection, eitherSide(change)))));
    await addViolations(tilde, trial, fresh);
    plan = await withAddedConflicts(history, plan);
    // Here too, only ours settles them at once.
    if (strategy === 'ours' && fresh.length > 0 && round < SETTLING_ROUNDS) continue;
    const kept = found.filter(({ collection, document, blocks }) => blocks && outcome.keepsOurs(collection, document));
    blocking = [...blocking, ...kept];
    if (kept.length > 0 && round < SETTLING_ROUNDS) continue;
    const name = shownName(collections[first.collection]?.after?.name ?? '');
    throw new TildeError(
      'CONFLICT',
      `As it is settled, the plan would have MongoDB refuse ${found.length} of its documents, such as ${describeId(first.document)} of ${name}. ${first.message}`,
      `See \`tilde merge show ${plan.id}\`, and settle those with --ours, --set or --remove.`,
    );
  }
}
