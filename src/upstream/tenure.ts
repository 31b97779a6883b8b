// What a leader asks before anything leaves it, and which commands to MongoDB count as leaving.

import type { ClientSession, Document } from 'mongodb';
import { unlessAborted } from '../base/async/unless-aborted.ts';
import { TildeError } from '../base/errors.ts';
import { unavailable } from './errors.ts';

export interface Tenure {
  epoch: number;
  /**
   * Resolves once all that the journal has committed is shipped and confirmed, and the lease is held. It waits while
   * the lease cannot be renewed, and rejects with NOT_OWNER once another has it.
   */
  settled(): Promise<void>;
}

export const deposed = (): TildeError =>
  new TildeError(
    'NOT_OWNER',
    'Another server has taken over this installation, or tilde_meta has been dropped.',
    'Run one server for each state directory and its copies, or give them all --cluster.',
  );

/** Longer than an election of MongoDB's takes. */
const SETTLE_MS = 30_000;

/** For a caller who must not wait out a long outage. */
export async function settledInTime(tenure: Tenure): Promise<void> {
  const limit = new AbortController();
  using _timer = setTimeout(() => limit.abort(unavailable('the lease cannot be renewed')), SETTLE_MS);
  await unlessAborted(tenure.settled(), limit.signal);
}

/** These change nothing, or only give up what their sender has open. A command that is not listed counts as a write. */
const HARMLESS = new Set(
  `find getMore count distinct explain dbHash dbStats collStats listCollections listIndexes listDatabases
   hello ping buildInfo atlasVersion serverStatus getParameter connectionStatus usersInfo rolesInfo
   saslStart saslContinue authenticate abortTransaction killCursors endSessions`.split(/\s+/),
);

const storesResult = ({ pipeline }: Document): boolean =>
  !Array.isArray(pipeline) || pipeline.some((stage: Document) => '$out' in stage || '$merge' in stage);

export function mayWrite(command: Document): boolean {
  const [name = ''] = Object.keys(command);
  return name === 'aggregate' ? storesResult(command) : !HARMLESS.has(name);
}

/**
 * A transaction waits twice: at its start, so that the next leader knows of its session, and at its commit. Nothing
 * between them has an effect of its own.
 */
export function needsTenure(command: Document, session: ClientSession | undefined): boolean {
  if (!session?.inTransaction()) return mayWrite(command);
  return 'commitTransaction' in command || (session as unknown as Transacting).transaction.isStarting;
}

interface Transacting {
  transaction: { isStarting: boolean };
}

export async function untilSettled(tenure: Tenure, signal: AbortSignal | undefined): Promise<void> {
  await (signal ? unlessAborted(tenure.settled(), signal) : tenure.settled()).catch((error: unknown) => {
    // The driver asks this of whatever a commit fails with.
    if (error instanceof Error && !('hasErrorLabel' in error))
      Object.defineProperty(error, 'hasErrorLabel', { value: () => false });
    throw error;
  });
}
