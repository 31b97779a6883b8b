import type { Journal } from '../history/journal/journal.ts';
import type { StreamStart } from './change-stream.ts';

/** How far the journal has followed the upstream. */
export interface Checkpoint {
  start: StreamStart;
  /** The last marker before that place. */
  seq: number;
}

type Stored = { seq: number } & ({ token: string } | { time: string });

export function findCheckpoint(journal: Journal): Checkpoint | undefined {
  const stored = journal.meta<Stored>('checkpoint');
  return (
    stored && { seq: stored.seq, start: 'token' in stored ? Buffer.from(stored.token, 'base64') : BigInt(stored.time) }
  );
}

/** There is one from the first time that the server has reached its upstream. */
export const readCheckpoint = (journal: Journal): Checkpoint => findCheckpoint(journal) ?? { start: 0n, seq: 0 };

export function saveCheckpoint(journal: Journal, { start, seq }: Checkpoint): void {
  const place = typeof start === 'bigint' ? { time: String(start) } : { token: start.toString('base64') };
  journal.setMeta('checkpoint', { seq, ...place } satisfies Stored);
}
