// The first start of a restored state directory: on a new deployment, or on the one that has moved on since the backup.
// Each step can be repeated, and the journal counts as restored until the last is over, so a crash anywhere is harmless.

import { copyNumber } from '../../base/database-names.ts';
import { endChange, openChange, strikeOut } from '../../changes/staging.ts';
import {
  type Copy,
  capturedCopies,
  capturedCopy,
  forgetCopiesExcept,
  insertFoundCopy,
  type LiveCopy,
  reserveCopyNumbers,
} from '../../copies/copy.ts';
import type { Parts } from '../../copies/parts.ts';
import { asBegun } from '../../copies/pending.ts';
import { noteRestoredSources } from '../../history/ancestry/restored-sources.ts';
import { branchesInTransaction, findBranchById } from '../../history/branches.ts';
import { changeOn, openChanges, removeChange } from '../../history/changes.ts';
import { closeGap, findOpenGap, openGap } from '../../history/gaps.ts';
import type { History } from '../../history/history.ts';
import { endAdoptionsWithoutCopy, readyProjects, skipLsns } from '../../history/projects.ts';
import { giveUpAllOnline } from '../../history/records/online-changes.ts';
import { markStale, openPlansInto } from '../../history/records/plans.ts';
import { allFollowing, followingOn } from '../../history/sources.ts';
import { discardStaged } from '../../history/staged.ts';
import { appendTo } from '../../history/writer.ts';
import { clusterTimeNow, type StreamStart } from '../../upstream/change-stream.ts';
import { findCheckpoint, readCheckpoint, saveCheckpoint } from '../../upstream/checkpoint.ts';
import {
  type CopyClaim,
  claimProject,
  copyClaims,
  markWhole,
  ORPHANED,
  ownClaims,
  projectClaims,
} from '../../upstream/claims.ts';
import type { Upstream } from '../../upstream/connection.ts';
import { isRewound, type Marker } from '../../upstream/installation.ts';
import { samePlaceFor } from './resume.ts';

/** In the journal's `meta`, until a start has taken the installation over. */
export const RESTORED = 'restored';
/** More entries than can have followed the last marker. */
const LSN_MARGIN = 2 ** 24;
const LOST = 'the journal or MongoDB was restored from an earlier backup';

/** Whether the copy is still halfway through the very change that the journal has on record. */
function isStillChanging({ journal }: History, { branch, changing }: CopyClaim): boolean {
  const change = changeOn(journal, branch);
  return change !== undefined && change.operation === changing?.operation && change.startLsn === changing.startLsn;
}

/** Gives their LSNs to a branch's staged events, as far as it is their turn. */
type AppendStaged = (branch: number) => void;

/**
 * Ends what was in progress when the backup was taken. The stream will go on from there for the `followed` copies. A
 * change that one of them is still in stays on record, and ends as after a crash.
 */
function closeOpenTransactions(history: History, followed: CopyClaim[], appendStaged: AppendStaged): void {
  const { journal } = history;
  const follows = (id: number) => followed.some(({ branch }) => branch === id);
  const changing = new Set(followed.filter((claim) => isStillChanging(history, claim)).map(({ branch }) => branch));
  for (const { branch, stage, staging } of openChanges(journal)) {
    if (staging === null || changing.has(branch) || !findBranchById(journal, branch)) continue;
    if (stage !== 'done' && follows(branch)) {
      openChange(history, branch, true);
      appendStaged(branch);
      endChange(history, branch, history.now(), (writer) => openGap(journal, writer, null, LOST));
    } else if (stage !== 'done') strikeOut(history, branch);
    appendStaged(branch);
  }
  // A source brings the rest of its transaction, wherever the journal is served.
  for (const id of branchesInTransaction(journal).filter((each) => !follows(each) && !followingOn(journal, each))) {
    appendTo(history, id, (writer) => {
      writer.meta('reset', { target: writer.branch.head, detail: 'past an unfinished transaction' });
      writer.publish();
    });
  }
  giveUpAllOnline(journal);
  noteRestoredSources(journal);
  // One of these may have been written back since the backup, and would add its numbers again.
  for (const { main } of allFollowing(journal))
    for (const plan of openPlansInto(journal, main))
      markStale(journal, plan, 'A backup was restored, and the plan may have been written back since that was taken.');
  for (const { branch, stage } of openChanges(journal)) {
    if (stage === 'done' || changing.has(branch)) continue;
    discardStaged(journal, branch);
    removeChange(journal, branch);
  }
}

function leaveOldDeployment(history: History, appendStaged: AppendStaged): void {
  const { journal } = history;
  closeOpenTransactions(history, [], appendStaged);
  forgetCopiesExcept(journal, []);
  journal.deleteMeta('checkpoint');
}

/** How capture goes on. */
interface Resumption {
  /** The copies that have been their branches' ever since the backup. */
  unchanged: LiveCopy[];
  start: StreamStart;
  /** What any other copy held before this cluster time may have been another branch's. */
  now: bigint;
}

async function resumption(
  { journal }: History,
  upstream: Upstream,
  marker: Marker,
  claims: CopyClaim[],
): Promise<Resumption> {
  // Where a load ended after the backup, the stream cannot tell its writes from the clients'.
  const whole = capturedCopies(journal).filter(({ pending }) => pending === null);
  const unchanged = (isRewound(journal, marker) ? [] : whole).filter(({ database, generation }) =>
    claims.some((claim) => claim._id === database && claim.generation === generation),
  );
  const now = (await clusterTimeNow(upstream)) + 1n;
  const saved = unchanged.length > 0 && findCheckpoint(journal);
  const databases = unchanged.map(({ database }) => database);
  return { unchanged, now, start: saved ? await samePlaceFor(upstream, saved.start, databases) : now };
}

/** Returns the claims that no branch of the backup accounts for. */
function catchUp(
  history: History,
  marker: Marker,
  { unchanged, start, now }: Resumption,
  claims: CopyClaim[],
  databases: string[],
  appendStaged: AppendStaged,
): CopyClaim[] {
  const { journal } = history;
  const known = capturedCopies(journal);
  skipLsns(journal, marker.lsn, LSN_MARGIN);
  const isUnchanged = ({ _id }: CopyClaim) => unchanged.some(({ database }) => database === _id);
  closeOpenTransactions(history, claims.filter(isUnchanged), appendStaged);
  saveCheckpoint(journal, { start, seq: readCheckpoint(journal).seq });
  forgetCopiesExcept(journal, unchanged);
  const numberOf = (database: string) => copyNumber(marker._id, database) ?? 0;
  const highest = Math.max(0, ...databases.map(numberOf));
  const insert = (copy: Pick<Copy, 'project' | 'database' | 'role' | 'branch' | 'generation' | 'pending'>) =>
    insertFoundCopy(journal, { ...copy, since: String(now), changedAt: history.now() });

  const orphans: CopyClaim[] = [];
  const changed = claims.filter((claim) => !isUnchanged(claim));
  for (const claim of changed.sort((a, b) => numberOf(b._id) - numberOf(a._id))) {
    const branch = findBranchById(journal, claim.branch);
    // A crash can leave a branch with a claim on a copy that it was giving up, beside the one on its next.
    if (branch?.alias !== claim.alias || capturedCopy(journal, branch.id)) {
      orphans.push(claim);
      continue;
    }
    insert({
      project: branch.project,
      database: claim._id,
      role: 'live',
      branch: branch.id,
      generation: claim.generation,
      pending: asBegun(claim.pending ?? []),
    });
    appendTo(history, branch.id, (writer) => openGap(journal, writer, null, LOST));
  }
  // A copy that has been given up since took its later writes with it. Its branch goes on from the backup.
  for (const { branch } of known.filter((copy) => !claims.some((claim) => claim.branch === copy.branch))) {
    appendTo(history, branch, (writer) => {
      openGap(journal, writer, null, LOST);
      const gap = findOpenGap(journal, branch, null);
      if (gap) closeGap(journal, writer, gap);
    });
  }
  for (const database of databases.filter(
    (name) => copyNumber(marker._id, name) && !claims.some(({ _id }) => _id === name),
  )) {
    insert({ project: 0, database, role: 'dropping', branch: null, generation: null, pending: null });
  }
  reserveCopyNumbers(journal, highest + claims.length + 1000);
  return orphans;
}

export async function rejoin(
  history: History,
  upstream: Upstream,
  installation: string,
  marker: Marker | null,
  databases: string[],
  { log, hook, appendStaged }: Pick<Parts, 'log' | 'hook'> & { appendStaged: AppendStaged },
): Promise<void> {
  const { journal } = history;
  const names = readyProjects(journal).map(({ name }) => name.toLowerCase());
  for (const name of names) await claimProject(upstream, installation, name);
  await projectClaims(upstream).updateMany(
    { ...ownClaims(upstream, installation), _id: { $nin: names } },
    { $set: { installation: ORPHANED } },
  );
  const claims = await copyClaims(upstream)
    .find({ installation: { $in: [installation, ORPHANED] } })
    .toArray();
  const own = claims.filter((claim) => claim.installation === installation);
  const unclaimed = databases.filter(
    (name) => !claims.some((claim) => claim._id === name && claim.installation === ORPHANED),
  );
  const resumed = marker && (await resumption(history, upstream, marker, own));
  await hook?.('restore claimed');
  const orphans = journal.transaction(() => {
    if (!marker) leaveOldDeployment(history, appendStaged);
    const unknown = marker && resumed ? catchUp(history, marker, resumed, own, unclaimed, appendStaged) : [];
    endAdoptionsWithoutCopy(journal);
    return unknown;
  });
  await hook?.('restore journaled');
  await copyClaims(upstream).updateMany(
    { ...ownClaims(upstream, installation), _id: { $in: orphans.map(({ _id }) => _id) } },
    { $set: { installation: ORPHANED } },
  );
  await hook?.('restore orphaned');
  for (const { _id, alias } of orphans) {
    log.warn(`${alias} is newer than the backup. Its data stays in the database ${_id}, which --import can copy.`);
  }
  // A change that began after the backup cannot be rolled back, since its inverse was lost with the journal.
  for (const claim of own) {
    const { alias, branch, changing } = claim;
    if (!changing || orphans.includes(claim) || isStillChanging(history, claim)) continue;
    const reset = `tilde reset ${alias} --to ${alias}:${changing.since.toISOString()}`;
    log.warn(`${alias} was left halfway through a change that the backup cannot end. To take that back: ${reset}`);
    await markWhole(upstream, installation, branch);
  }
}
