import { capturedCopies } from '../../copies/copy.ts';
import { backgroundTask, type Parts } from '../../copies/parts.ts';
import { signIfBusy } from '../../history/authors/sign-snapshots.ts';
import { weigh } from '../../history/blocks.ts';
import { changedSince, findBranchById } from '../../history/branches.ts';
import { takeSnapshot, unsignedSnapshots } from '../../history/documents/snapshots.ts';
import { State } from '../../history/documents/state.ts';
import { headOf } from '../../history/positions.ts';
import { projectById } from '../../history/projects.ts';
import { eachDespiteFailures } from '../../upstream/each.ts';

/** Fewer bytes than this replay in a few milliseconds, so a snapshot would gain nothing. */
const WORTHWHILE_BYTES = 4 * 2 ** 20;
/** Replaying a patch costs about as much as replaying this many bytes. */
const PATCH_BYTES = 256;
/** A branch that is never quiet gets its snapshot once this much has piled up. */
const OVERDUE_BYTES = 1024 * 2 ** 20;

/** A `write` can change a branch that is not live. Such a branch is looked at for this long after. */
const RECENT_MS = 60_000;

/** Snapshots the branches in use whose entries since the last snapshot outweigh the cost of the next. */
export function snapshotter(parts: Pick<Parts, 'journal' | 'history' | 'jobs'>): () => Promise<void> {
  let seen = new Map<number, { head: number; judged: boolean }>();
  return async () => {
    const { journal, history } = parts;
    const before = seen;
    seen = new Map();
    const live = capturedCopies(journal).map(({ branch }) => branch);
    const inUse = new Set([...live, ...changedSince(journal, history.now() - RECENT_MS)]);
    await eachDespiteFailures([...inUse], async (id) => {
      const branch = findBranchById(journal, id);
      if (!branch) return;
      const quiet = before.get(id)?.head === branch.head;
      seen.set(id, { head: branch.head, judged: quiet });
      if ((quiet && before.get(id)?.judged) || projectById(journal, branch.project).stage !== 'ready') return;
      using state = new State(history, headOf(branch));
      const stored = state.manifests.values().reduce((sum, { bytes }) => sum + bytes, 0);
      const needed = quiet ? Math.max(WORTHWHILE_BYTES, stored / 2) : Math.max(OVERDUE_BYTES, stored * 2);
      const { bytes, patches } = weigh(journal, state.tail);
      if (state.gaps.length === 0 && bytes + patches * PATCH_BYTES >= needed)
        await takeSnapshot(history, state.position, backgroundTask(parts));
    });
    await eachDespiteFailures(unsignedSnapshots(journal), (each) => signIfBusy(history, each, backgroundTask(parts)));
  };
}
