// `undo`: takes a range of a branch's writes back.

import type { OperationTask } from '../../base/async/task.ts';
import { encodeRecord } from '../../base/bson/record.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { applyChange } from '../../changes/apply.ts';
import { altersCatalog, storeChangeSet } from '../../changes/change-set.ts';
import { bringLive } from '../../copies/checkout.ts';
import { shutGate } from '../../copies/gate.ts';
import type { Parts } from '../../copies/parts.ts';
import { Scratch } from '../../copies/scratch.ts';
import { isKnownActor } from '../../history/actors.ts';
import { type Branch, reload } from '../../history/branches.ts';
import { identitiesNamed } from '../../history/log.ts';
import { writeOutput } from '../../history/outputs.ts';
import { headOf } from '../../history/positions.ts';
import { Spool } from '../../history/spool.ts';
import { State } from '../../history/state.ts';
import { caughtUp } from '../branches/locate.ts';
import { overviewOf } from '../merge/overview.ts';
import { reverseMerges } from '../merge/reverse.ts';
import { boundsOf } from './bounds.ts';
import { withoutClashes } from './clashes.ts';
import { compensate, type Skipped } from './compensate.ts';
import { rangeOf } from './range.ts';

const MAX_SKIPPED_BYTES = 256 * 2 ** 20;
/** An application may write one of the documents meanwhile. The next try holds it at the gate, and skips that one. */
const TRIES = 5;

export interface UndoRequest {
  from: string | number;
  to?: string | number | undefined;
  actor?: string | undefined;
  collection?: string | undefined;
  dryRun?: boolean | undefined;
  writersStopped?: boolean | undefined;
  /** How many reasons for skipping to return. The output `skipped` holds them all. */
  reasonsShown: number;
}

function checkFilters({ journal }: Pick<Parts, 'journal'>, branch: Branch, { actor, collection }: UndoRequest): void {
  if (collection !== undefined && identitiesNamed(journal, headOf(branch), collection).length === 0) {
    throw new TildeError(
      'NOT_FOUND',
      `${branch.alias} has never had a collection ${quote(collection)}.`,
      'Check the name.',
    );
  }
  if (actor !== undefined && !isKnownActor(journal, branch.project, actor)) {
    throw new TildeError(
      'NOT_FOUND',
      `No actor ${quote(actor)} has written in this project.`,
      `\`tilde log ${branch.alias}\` shows each entry's actor.`,
    );
  }
}

interface Attempt {
  branch: Branch;
  from: number;
  to: number;
  gateShut: boolean;
}

async function attempt(parts: Parts, { branch, from, to, gateShut }: Attempt, input: UndoRequest, run: OperationTask) {
  const { journal, history } = parts;
  const { actor, collection, dryRun, writersStopped } = input;
  const owner = { operation: run.operation, project: branch.project };
  using head = new State(history, headOf(branch));
  const range = rangeOf(history, head.position, from, to);
  using before = new State(history, range.before);
  for (const state of [before, head]) state.checkKnown(null);

  await using spool = new Spool(history);
  const reasons: Skipped[] = [];
  let skipped = 0;
  const skip = (batch: Skipped[]) => {
    reasons.push(...batch.slice(0, input.reasonsShown - reasons.length));
    skipped += batch.filter(({ id }) => id).length;
    return spool.add(batch.map((each) => encodeRecord({ ...each })));
  };
  const database = async () => (await bringLive(parts, branch, run)).database;
  using scratch = new Scratch(parts, branch.project);
  const undo = { scratch, before, head, selection: { range, actor, collection }, skip, database, task: run };
  const set = await withoutClashes(parts, undo, owner, await storeChangeSet(history, owner, compensate(undo), run));
  const { summary, collections } = await overviewOf(set);
  await writeOutput(history, { ...owner, name: 'skipped' }, spool.records(), MAX_SKIPPED_BYTES);

  // A merge is cancelled only when all of it is selected.
  const closing = collection === undefined ? reverseMerges(journal, head.position, range.before, range.end, actor) : [];
  if (!dryRun && (set.count > 0 || closing.length > 0 || set.collections.some(altersCatalog))) {
    const how = { operation: run.operation, actor: branch.actor, closing, writersStopped, gateShut };
    const copy = await bringLive(parts, branch, run);
    await applyChange(parts, branch, copy, set, { ...how, restores: range.before.lsn }, run);
  }
  return {
    reverted: summary.added + summary.modified + summary.removed,
    skipped,
    collections,
    reasons,
  };
}

export async function undoRange(parts: Parts, named: Branch, input: UndoRequest, run: OperationTask) {
  using held = new DisposableStack();
  held.use(await parts.locks.branch.acquire(named.id));
  let [branch] = await caughtUp(parts, named);
  checkFilters(parts, branch, input);
  const bounds = await boundsOf(parts.history, branch, input);
  for (let tries = 1; ; tries++) {
    try {
      const result = await attempt(parts, { branch, ...bounds, gateShut: tries > 1 }, input, run);
      return { ...bounds, head: reload(parts.journal, branch).head, ...result };
    } catch (error) {
      if (!hasCode(error, 'STALE') || tries >= TRIES) throw error;
      if (tries === 1) held.use(await shutGate(parts, await bringLive(parts, branch, run)));
      [branch] = await caughtUp(parts, branch);
    }
  }
}
