// Keeps the number of copies down.
import { eachDespiteFailures } from '../async/each.ts';
import { TildeError } from '../errors.ts';
import { branchById, MAIN } from '../history/branches.ts';
import type { Tilde } from '../tilde.ts';
import { isTransient } from '../upstream/errors.ts';
import { isDegraded } from './capture.ts';
import { type Copy, liveCopy } from './copy.ts';
import { discard, insertCopy } from './pool.ts';
import { release, retirePast } from './release.ts';

function mayGo(tilde: Tilde, copy: Copy): boolean {
  if (copy.role === 'past') return true;
  if (copy.role !== 'live' || copy.branch === null) return false;
  const branch = branchById(tilde.journal, copy.branch);
  const kept = branch.name === MAIN || branch.protected || branch.deleted;
  return !kept && !isDegraded(tilde, branch.id) && !tilde.locks.isHeld(branch.id);
}

/** The copies that no client is using and that may be given up, longest idle first. */
async function idleCopies(tilde: Tilde, forMs: number): Promise<Copy[]> {
  const activity = new Map((await tilde.proxy.activity()).map((each) => [each.database, each]));
  const idleMs = (copy: Copy) => Math.min(activity.get(copy.database)?.idleMs ?? Infinity, Date.now() - copy.changedAt);
  return tilde.journal
    .all<Copy>('SELECT * FROM copies')
    .filter((copy) => !activity.get(copy.database)?.users && idleMs(copy) >= forMs && mayGo(tilde, copy))
    .sort((a, b) => idleMs(b) - idleMs(a));
}

async function giveUp(tilde: Tilde, copy: Copy, forMs: number): Promise<void> {
  const isStillIdle = async () => {
    const now = (await tilde.proxy.activity()).find(({ database }) => database === copy.database);
    return !now || (now.users === 0 && now.idleMs >= forMs);
  };
  if (copy.role === 'past') return await retirePast(tilde, copy, isStillIdle);
  // A lock that is held may belong to someone who is waiting for the caller's.
  if (copy.branch === null || liveCopy(tilde.journal, copy.branch)?.id !== copy.id || !mayGo(tilde, copy)) return;
  using _lock = await tilde.locks.acquire(copy.branch);
  const branch = branchById(tilde.journal, copy.branch);
  // Writers that bypass the proxy count too.
  if (Date.now() - branch.tipTime < forMs) return;
  await release(tilde, branch, isStillIdle);
}

export async function releaseIdle(tilde: Tilde): Promise<void> {
  const { idleMs } = tilde.settings;
  await eachDespiteFailures(await idleCopies(tilde, idleMs), (copy) => giveUp(tilde, copy, idleMs));
}

export const copyCount = ({ journal }: Tilde): number =>
  journal.column<number>("SELECT count(*) FROM copies WHERE role <> 'dropping'")[0] ?? 0;

/** Records one more copy. To make room for it spares go first, and then whatever has been idle longest. */
export async function newCopy(tilde: Tilde, project: number): Promise<Copy> {
  const { journal, settings } = tilde;
  const tried = new Set<number>();
  while (copyCount(tilde) >= settings.maxCopies) {
    const spare = journal.get<Copy>("SELECT * FROM copies WHERE role = 'spare' ORDER BY used DESC, changedAt LIMIT 1");
    if (spare) {
      discard(tilde, spare);
      continue;
    }
    const idle = (await idleCopies(tilde, 0)).find(({ id }) => !tried.has(id));
    if (!idle) {
      throw new TildeError(
        'LIMIT_EXCEEDED',
        `All ${settings.maxCopies} working copies are in use, or belong to main or to a protected branch.`,
        'Release or delete a branch, or raise --max-copies.',
      );
    }
    tried.add(idle.id);
    await giveUp(tilde, idle, 0).catch((error: unknown) => {
      if (isTransient(error)) throw error;
      tilde.log.warn({ err: error, database: idle.database }, 'An idle copy could not be released');
    });
  }
  return insertCopy(tilde, project);
}
