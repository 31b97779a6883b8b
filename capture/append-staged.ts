// Gives staged events their LSNs.
import { setTimeout as sleep } from 'node:timers/promises';
import { TildeError } from '../src/base/errors.ts';
import { branchById } from '../src/history/branches.ts';
import { changeOn, withheldOn } from '../src/history/changes.ts';
import type { History } from '../src/history/history.ts';
import type { Journal } from '../src/history/journal/journal.ts';
import { firstStagedId, GATED, hasStaged, type StagedRow, takeStaged } from '../src/history/staged.ts';
import { appendTo, originOf } from '../src/history/writer.ts';
import { type ChangeEvent, reachedAt } from '../src/upstream/change-stream.ts';
import { findCheckpoint } from '../src/upstream/checkpoint.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import { Ledgers } from './authors/ledgers.ts';
import type { Needs } from './catalog-events.ts';
import { STALL_LIMIT_MS } from './markers.ts';
import { lostEvent, unpackEvents } from './packed-events.ts';
import { Recorder } from './recorder.ts';
import { ROW_EVENTS, Stage } from './stage.ts';

const SLICE_BYTES = 2 * 2 ** 20;
const LOOK_MS = 5;

function eventsIn(row: StagedRow): ChangeEvent[] {
  try {
    return unpackEvents(row);
  } catch {
    return [lostEvent('writes that were staged during a change are damaged in the journal', 0)];
  }
}

/**
 * Appends one turn's worth: of the events inside a change whose transaction is open, or of those behind one that has
 * ended. Returns whether any are left.
 */
export function appendSlice(history: History, recorder: Recorder, reached: bigint, needs: () => Needs): boolean {
  const { journal } = history;
  const { branch } = recorder;
  const lane = changeOn(journal, branch)?.stage === 'done' ? 'behind' : 'inside';
  if (!hasStaged(journal, branch, lane)) return false;
  if (lane === 'inside' && originOf(branchById(journal, branch)) !== GATED) return false;
  const work = () =>
    appendTo(history, branch, (writer) => {
      const stage = Stage.on(journal, writer);
      for (let [events, bytes] = [0, 0]; events < ROW_EVENTS && bytes < SLICE_BYTES; ) {
        const row = takeStaged(journal, branch, lane);
        if (!row) break;
        bytes += row.bytes;
        for (const event of eventsIn(row)) {
          recorder.apply(writer, event, needs, stage);
          events++;
        }
      }
      const more = hasStaged(journal, branch, lane);
      if (!more && recorder.endsBefore(reached)) recorder.close(writer);
      return more;
    });
  // Nobody sees the entries inside a change before a later commit publishes them.
  return lane === 'inside' ? journal.withoutSync(work) : work();
}

/** For a start, while nothing else runs. Capture looks at every live branch once it does. */
export function appendAllStaged(history: History, upstream: Upstream, branch: number): void {
  const recorder = new Recorder({ history, upstream, ledgers: new Ledgers() }, branch);
  const reached = reachedAt(findCheckpoint(history.journal)?.start ?? 0n);
  while (appendSlice(history, recorder, reached, () => ({ catalog: false })));
}

/** Waits until no event is left behind a branch's change. For one that is withheld, that could be for ever. */
export async function untilNoneBehind(journal: Journal, branch: number, signal: AbortSignal): Promise<void> {
  let progress = { at: '', sinceMs: 0 };
  while (hasStaged(journal, branch, 'behind') && !withheldOn(journal, branch)) {
    const at = `${firstStagedId(journal, branch, 'inside')}:${firstStagedId(journal, branch, 'behind')}`;
    if (at !== progress.at) progress = { at, sinceMs: performance.now() };
    if (performance.now() - progress.sinceMs > STALL_LIMIT_MS) {
      const [{ alias }, change] = [branchById(journal, branch), changeOn(journal, branch)];
      const message = `The latest writes to ${alias} are stored, but get their LSNs only when operation ${change?.operation} has ended.`;
      throw new TildeError('TIMEOUT', message, 'Try again then. `tilde op list` shows it.');
    }
    await sleep(LOOK_MS, undefined, { signal });
  }
}
