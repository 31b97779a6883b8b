// MongoDB sends no checksum with an update. So documents that have just been patched are compared with it all the time.

import { byIdentity } from '../src/base/catalog/collection.ts';
import { catalogMovedSince, stateAtTip } from '../src/copies/compare.ts';
import { liveCopy } from '../src/copies/copy.ts';
import { pendingNames } from '../src/copies/pending.ts';
import { compareAtMarker } from '../src/copies/recheck.ts';
import { branchById, findBranchById } from '../src/history/branches.ts';
import { LOOKUP_BATCH, typicalBytes } from '../src/history/documents/lookup.ts';
import { backdateGap, openGaps } from '../src/history/gaps.ts';
import type { History } from '../src/history/history.ts';
import type { Sampled } from '../src/history/patch-tally.ts';
import { projectById } from '../src/history/projects.ts';
import { followingOn } from '../src/history/sources.ts';
import { appendTo } from '../src/history/writer.ts';
import { CUT_SCAN_CODES, ignoring } from '../src/upstream/errors.ts';
import { isStill, type RescanParts } from './rescan.ts';

/** Each costs two markers. */
const COLLECTIONS_PER_SAMPLE = 4;

export class Audit {
  readonly counts = { compared: 0, mismatches: 0 };
  readonly #parts: RescanParts;
  readonly #gapFound: (branch: number) => void;

  constructor(parts: RescanParts, gapFound: (branch: number) => void) {
    this.#parts = parts;
    this.#gapFound = gapFound;
  }

  /** Records the gap that a document shows, from an LSN up to the next rescan. */
  readonly mismatch: NonNullable<History['onUnfit']> = ({ branch, lsn: readLsn }, collection, fromLsn) => {
    const { history } = this.#parts;
    this.counts.mismatches++;
    if (!findBranchById(history.journal, branch)) return;
    using state = stateAtTip(history, branch);
    const now = byIdentity(state.catalog).get(collection.id);
    const copy = liveCopy(history.journal, branch);
    // A collection that is still to be loaded has nothing to be compared with.
    const isCompared = copy !== undefined && !pendingNames(copy).has((now ?? collection).name);
    const isLive = isCompared || followingOn(history.journal, branch) !== undefined;
    appendTo(history, branch, (writer) =>
      backdateGap(history.journal, writer, now ?? collection, { fromLsn, readLsn, gone: !now, isLive }),
    );
    this.#gapFound(branch);
  };

  async compareSample(): Promise<void> {
    const groups = Map.groupBy(this.#parts.history.patches.takeSample(), (each) => `${each.branch}:${each.collection}`);
    for (const sample of groups.values().take(COLLECTIONS_PER_SAMPLE))
      await this.#compare(sample).catch(ignoring(...CUT_SCAN_CODES));
  }

  async #compare(sample: Sampled[]): Promise<void> {
    const { history } = this.#parts;
    const { journal } = history;
    const copy = liveCopy(journal, sample[0]?.branch ?? 0);
    // During an adoption or a gap, history is known to be wrong.
    if (!copy || projectById(journal, copy.project).stage !== 'ready') return;
    const { branch } = copy;
    const { tip } = branchById(journal, branch);
    using state = stateAtTip(history, branch);
    const collection = byIdentity(state.catalog).get(sample[0]?.collection ?? 0);
    if (!collection || state.gapOver(collection) || pendingNames(copy).has(collection.name)) return;
    const most = Math.ceil(LOOKUP_BATCH.bytes / Math.max(typicalBytes(state, collection), 1));
    const chosen = new Map(sample.slice(0, most).map((each) => [each.key, each.id]));
    const { lsn, revisions, unsure } = await compareAtMarker(this.#parts, copy, collection, [...chosen.values()]);
    const disturbed = catalogMovedSince(history, branch, tip, collection) || openGaps(journal, branch).length > 0;
    if (disturbed || !isStill(history, copy)) return;
    this.counts.compared += chosen.size - unsure.length;
    const wrong = sample.filter(({ key }) => revisions.some((revision) => revision.key === key));
    // A document may have been wrong for longer, but its sampled patch is the first that is known to be suspect.
    if (wrong.length > 0) this.mismatch({ branch, lsn }, collection, Math.min(...wrong.map((each) => each.lsn)));
  }
}
