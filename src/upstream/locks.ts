// Finds out whether an open transaction would block a change. MongoDB does not say which database an idle one has
// locked, so each probe is a command that takes the lock, does nothing, and gives up in time.
import type { Document } from 'mongodb';
import { shownName } from '../base/catalog/collection.ts';
import { TildeError } from '../base/errors.ts';
import type { Upstream } from './connection.ts';
import { Code, isCode, isTransient } from './errors.ts';

/** Collections by name, or the whole database. */
export type LockScope = readonly string[] | 'database';

/** Names that nothing has. */
const NO_COLLECTION = '$';
const NO_INDEX = ' tilde: no such index ';

async function timesOut(upstream: Upstream, database: string, command: Document): Promise<boolean> {
  try {
    await upstream.run(database, command);
    return false;
  } catch (error) {
    // A probe that is refused tells nothing. If MongoDB is out of reach, the change itself will say so.
    if (!isCode(error) && !isTransient(error)) throw error;
    return isCode(error, Code.maxTimeExpired);
  }
}

/** While it waits it holds up the writers in that scope. A router has no such probe, so there nothing counts as locked. */
export async function isLocked(
  upstream: Upstream,
  database: string,
  scope: LockScope,
  maxTimeMS: number,
): Promise<boolean> {
  if (upstream.kind === 'sharded') return false;
  if (scope === 'database')
    return await timesOut(upstream, database, { dbHash: 1, collections: [NO_COLLECTION], maxTimeMS });
  for (const name of scope) {
    const command = { dropIndexes: shownName(name), index: NO_INDEX, maxTimeMS, writeConcern: { w: 1 } };
    if (await timesOut(upstream, database, command)) return true;
  }
  return false;
}

export const lockedError = (what: string, cause?: unknown): TildeError =>
  new TildeError(
    'TIMEOUT',
    `An open transaction, or a long command past the proxy, holds locks on ${what}.`,
    'Let it finish, and try again. MongoDB ends a transaction that its client has abandoned after 60 to 90 s.',
    { cause },
  );
