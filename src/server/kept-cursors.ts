// Carries clients' open cursors across an orderly restart.
import type { Logger } from 'pino';
import type { KeptCursor } from '../../proxy/contract.ts';
import type { Journal } from '../history/journal/journal.ts';

const KEY = 'cursors';

export function keepCursors(journal: Journal, cursors: KeptCursor[], log: Logger): void {
  try {
    if (cursors.length > 0) journal.setMeta(KEY, cursors);
  } catch (err) {
    log.warn({ err }, 'The open cursors could not be saved, so they end with this stop');
  }
}

/** Only one start gets them: after a crash, nobody knows which of them the proxy had ended. */
export function takeCursors(journal: Journal): KeptCursor[] {
  const cursors = journal.meta<KeptCursor[]>(KEY) ?? [];
  if (cursors.length > 0) journal.setMeta(KEY, []);
  return cursors;
}
