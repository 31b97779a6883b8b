// How a state directory's own journal stands to a cluster: whether it can begin the replica, or go on without one.
import { existsSync } from 'node:fs';
import { isDiskFull, TildeError } from '../base/errors.ts';
import type { Settings } from '../base/settings.ts';
import { RESTORED } from '../features/backup/rejoin.ts';
import { Journal } from '../history/journal/journal.ts';
import { exactPoint, readStanding } from '../history/journal/standing.ts';
import { readyProjects } from '../history/projects.ts';
import { anotherHistory } from '../history/replica/foreign.ts';
import { leadsTo, type Mark } from '../history/replica/mark.ts';
import { storePrefixOf } from '../history/store/installed.ts';
import type { Upstream } from '../upstream/connection.ts';
import { checkAlone, INSTALLATION, readMarker, runningElsewhere, staleState } from '../upstream/installation.ts';
import { readLease } from '../upstream/lease/record.ts';
import { mayTake } from '../upstream/lease/rules.ts';
import { homeOf } from './join.ts';
import { journalPath } from './open-history.ts';
import { lastEpoch, vetDirectory } from './take-over.ts';

type Directory = Pick<Settings, 'stateDir'>;

async function looking<Result>({ stateDir }: Directory, look: (journal: Journal) => Result): Promise<Awaited<Result>> {
  const journal = new Journal(journalPath(stateDir), { replicated: true });
  try {
    return await look(journal);
  } finally {
    journal.close();
  }
}

export const wasInCluster = ({ stateDir }: Directory): boolean => readStanding(journalPath(stateDir)) !== undefined;

export interface OwnHistory {
  installation: string;
  hasProjects: boolean;
}

/** That of a single server, or of a backup. */
export async function ownHistory(directory: Directory): Promise<OwnHistory | undefined> {
  if (!existsSync(journalPath(directory.stateDir)) || wasInCluster(directory)) return undefined;
  return await looking(directory, (journal) => {
    const installation = journal.meta<string>(INSTALLATION);
    return installation ? { installation, hasProjects: readyProjects(journal).length > 0 } : undefined;
  });
}

/**
 * The store's prefix of a journal that comes from `tilde restore`, and has not yet taken its installation over. Such a
 * journal is a cluster's from before its first shipment, so it is told by what it holds.
 */
export async function restoredPrefix(directory: Directory, installation: string): Promise<string | undefined> {
  const path = journalPath(directory.stateDir);
  if (!existsSync(path) || readStanding(path)?.span) return undefined;
  const look = (journal: Journal) =>
    journal.meta(RESTORED) && journal.meta(INSTALLATION) === installation ? storePrefixOf(journal) : undefined;
  // One that cannot be read is what the replica is there to replace.
  return await looking(directory, look).catch((error: unknown) => {
    if (!wasInCluster(directory) || isDiskFull(error)) throw error;
    return undefined;
  });
}

/** Refuses unless this directory has all of the installation's history. Returns the last epoch that is known of. */
export async function vetFounder(
  directory: Directory,
  upstream: Upstream,
  record: { installation: string; blank: boolean },
): Promise<number> {
  const { installation, blank } = record;
  const marker = await readMarker(upstream, installation);
  if (marker) await checkAlone(upstream, marker, homeOf(directory));
  const own = existsSync(journalPath(directory.stateDir))
    ? await looking(directory, async (journal) => {
        const served = journal.meta<string>(INSTALLATION);
        if (served === undefined) return undefined;
        if (served !== installation) throw anotherHistory(journal.db.name);
        await vetDirectory(journal, upstream, installation);
        const [epoch, latest] = [lastEpoch(journal), marker?.epoch ?? 0];
        if (epoch < latest && !journal.meta(RESTORED)) throw staleState('another has been served since');
        return Math.max(epoch, latest);
      })
    : undefined;
  if (own !== undefined || (blank && !marker)) return own ?? 0;
  throw new TildeError(
    'NO_LEADER',
    'The cluster has no replica yet, and its history is in the state directory of another server.',
    'Start that server with --cluster. If its directory is lost, `tilde restore` a backup into this one.',
  );
}

/** A single server may go on from a cluster's directory only if that has all that the cluster did. */
export async function vetLeaver(directory: Directory, upstream: Upstream): Promise<void> {
  const point = exactPoint(journalPath(directory.stateDir));
  const lease = await readLease(upstream, (await looking(directory, (each) => each.meta<string>(INSTALLATION))) ?? '');
  const home = homeOf(directory);
  if (!mayTake(lease, { boot: '', home })) throw runningElsewhere(lease?.owner?.home ?? 'a standby');
  const mark = lease?.mark as Mark | null | undefined;
  if (!mark || (point?.seq === mark.last && leadsTo(point, mark))) return;
  throw new TildeError(
    'NOT_OWNER',
    'This state directory lacks the last changes of its cluster, or its server was not stopped in order.',
    'Start it with its --cluster and --store. To leave the cluster, stop the other servers first, and this one last.',
  );
}
