// Keeps the number of copies down.

import { TildeError } from '../base/errors.ts';
import { branchById, MAIN } from '../history/branches.ts';
import { eachDespiteFailures } from '../upstream/each.ts';
import { isTransient } from '../upstream/errors.ts';
import { isDegraded } from './capture.ts';
import { type Copy, liveCopy } from './copy.ts';
import type { Parts } from './parts.ts';
import { discard, insertCopy } from './pool.ts';
import { release, retirePast } from './release.ts';

function mayGo(parts: Parts, copy: Copy): boolean {
  if (copy.role === 'past') return true;
  if (copy.role !== 'live' || copy.branch === null) return false;
  const branch = branchById(parts.journal, copy.branch);
  const kept = branch.name === MAIN || branch.protected || branch.deleted;
  return !kept && !isDegraded(parts, branch.id) && !parts.locks.branch.isHeld(branch.id);
}

/** The copies that no client is using and that may be given up, longest idle first. */
async function idleCopies(parts: Parts, forMs: number): Promise<Copy[]> {
  const activity = new Map((await parts.proxy.activity()).map((each) => [each.database, each]));
  const idleMs = (copy: Copy) => Math.min(activity.get(copy.database)?.idleMs ?? Infinity, Date.now() - copy.changedAt);
  return parts.journal
    .all<Copy>('SELECT * FROM copies')
    .filter((copy) => !activity.get(copy.database)?.users && idleMs(copy) >= forMs && mayGo(parts, copy))
    .sort((a, b) => idleMs(b) - idleMs(a));
}

async function giveUp(parts: Parts, copy: Copy, forMs: number): Promise<void> {
  const isStillIdle = async () => {
    const now = (await parts.proxy.activity()).find(({ database }) => database === copy.database);
    return !now || (now.users === 0 && now.idleMs >= forMs);
  };
  if (copy.role === 'past') return await retirePast(parts, copy, isStillIdle);
  // A lock that is held may belong to someone who is waiting for the caller's.
  if (copy.branch === null || liveCopy(parts.journal, copy.branch)?.id !== copy.id || !mayGo(parts, copy)) return;
  using _lock = await parts.locks.branch.acquire(copy.branch);
  const branch = branchById(parts.journal, copy.branch);
  // Writers that bypass the proxy count too.
  if (Date.now() - branch.tipTime < forMs) return;
  await release(parts, branch, isStillIdle);
}

export async function releaseIdle(parts: Parts): Promise<void> {
  const { idleMs } = parts.settings;
  await eachDespiteFailures(await idleCopies(parts, idleMs), (copy) => giveUp(parts, copy, idleMs));
}

export const copyCount = ({ journal }: Parts): number =>
  journal.column<number>("SELECT count(*) FROM copies WHERE role <> 'dropping'")[0] ?? 0;

/** Records one more copy. To make room for it spares go first, and then whatever has been idle longest. */
export async function newCopy(parts: Parts, project: number): Promise<Copy> {
  const { journal, settings } = parts;
  const tried = new Set<number>();
  while (copyCount(parts) >= settings.maxCopies) {
    const spare = journal.get<Copy>("SELECT * FROM copies WHERE role = 'spare' ORDER BY used DESC, changedAt LIMIT 1");
    if (spare) {
      discard(parts, spare);
      continue;
    }
    const idle = (await idleCopies(parts, 0)).find(({ id }) => !tried.has(id));
    if (!idle) {
      throw new TildeError(
        'LIMIT_EXCEEDED',
        `All ${settings.maxCopies} working copies are in use, or belong to main or to a protected branch.`,
        'Release or delete a branch, or raise --max-copies.',
      );
    }
    tried.add(idle.id);
    await giveUp(parts, idle, 0).catch((error: unknown) => {
      if (isTransient(error)) throw error;
      parts.log.warn({ err: error, database: idle.database }, 'An idle copy could not be released');
    });
  }
  return insertCopy(parts, project);
}
