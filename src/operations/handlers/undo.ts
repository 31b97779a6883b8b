import { displayId } from '../../base/bson/display.ts';
import { encodeRecord } from '../../base/bson/record.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { applyChange } from '../../changes/apply.ts';
import { altersCatalog, storeChangeSet } from '../../changes/change-set.ts';
import { bringLive } from '../../copies/checkout.ts';
import { shutGate } from '../../copies/gate.ts';
import { branchOf, caughtUp } from '../../features/branches/locate.ts';
import { overviewOf } from '../../features/merge/overview.ts';
import { reverseMerges } from '../../features/merge/reverse.ts';
import type { Tilde } from '../../features/tilde.ts';
import { boundsOf } from '../../features/undo/bounds.ts';
import { withoutClashes } from '../../features/undo/clashes.ts';
import { compensate, type Skipped } from '../../features/undo/compensate.ts';
import { rangeOf } from '../../features/undo/range.ts';
import { type Branch, reload } from '../../history/branches.ts';
import { identitiesNamed } from '../../history/log.ts';
import { writeOutput } from '../../history/outputs.ts';
import { headOf } from '../../history/positions.ts';
import { Spool } from '../../history/spool.ts';
import { State } from '../../history/state.ts';
import { DEFAULT_PAGE_ITEMS } from '../table/fields.ts';
import type { InputOf } from '../table/index.ts';
import type { Handlers, Run } from './handler.ts';

const MAX_SKIPPED_BYTES = 256 * 2 ** 20;
/** An application may write one of the documents meanwhile. The next try holds it at the gate, and skips that one. */
const TRIES = 5;

function checkFilters({ journal }: Tilde, branch: Branch, { actor, collection }: InputOf<'undo'>): void {
  if (collection !== undefined && identitiesNamed(journal, headOf(branch), collection).length === 0) {
    throw new TildeError(
      'NOT_FOUND',
      `${branch.alias} has never had a collection ${quote(collection)}.`,
      'Check the name.',
    );
  }
  const known = `SELECT 1 FROM branches WHERE project = @project AND actor = @actor
    UNION ALL SELECT 1 FROM actors WHERE project = @project AND name = @actor`;
  if (actor !== undefined && !journal.get(known, { project: branch.project, actor })) {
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

async function attempt(tilde: Tilde, { branch, from, to, gateShut }: Attempt, input: InputOf<'undo'>, run: Run) {
  const { journal, history } = tilde;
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
    reasons.push(...batch.slice(0, DEFAULT_PAGE_ITEMS - reasons.length));
    skipped += batch.filter(({ id }) => id).length;
    return spool.add(batch.map((each) => encodeRecord({ ...each })));
  };
  const database = async () => (await bringLive(tilde, branch, run)).database;
  const undo = { before, head, selection: { range, actor, collection }, skip, database, task: run };
  const set = await withoutClashes(tilde, undo, owner, await storeChangeSet(history, owner, compensate(undo), run));
  const { summary, collections } = await overviewOf(set);
  await writeOutput(history, { ...owner, name: 'skipped' }, spool.records(), MAX_SKIPPED_BYTES);

  // A merge is cancelled only when all of it is selected.
  const closing = collection === undefined ? reverseMerges(journal, head.position, range.before, range.end, actor) : [];
  if (!dryRun && (set.count > 0 || closing.length > 0 || set.collections.some(altersCatalog))) {
    const how = { operation: run.operation, actor: branch.actor, closing, writersStopped, gateShut };
    await applyChange(tilde, branch, await bringLive(tilde, branch, run), set, how, run);
  }
  return {
    reverted: summary.added + summary.modified + summary.removed,
    skipped,
    collections,
    reasons: reasons.map(({ id, ...rest }) => ({ ...rest, id: id && displayId(id) })),
  };
}

export const undoHandlers: Handlers<'undo'> = {
  async undo(tilde, input, run) {
    const named = branchOf(tilde, input.alias);
    using held = new DisposableStack();
    held.use(await tilde.locks.branch.acquire(named.id));
    let [branch] = await caughtUp(tilde, named);
    checkFilters(tilde, branch, input);
    const bounds = await boundsOf(tilde.history, branch, input);
    for (let tries = 1; ; tries++) {
      try {
        const result = await attempt(tilde, { branch, ...bounds, gateShut: tries > 1 }, input, run);
        const { alias, head } = reload(tilde.journal, branch);
        return { alias, dryRun: input.dryRun ?? false, ...bounds, head, ...result, operation: run.operation };
      } catch (error) {
        if (!hasCode(error, 'STALE') || tries >= TRIES) throw error;
        if (tries === 1) held.use(await shutGate(tilde, await bringLive(tilde, branch, run)));
        [branch] = await caughtUp(tilde, branch);
      }
    }
  },
};
