// Carries what the proxy knew across an orderly restart.
import type { Logger } from 'pino';
import type { Bequest } from '../../proxy/contract.ts';
import { RESTORED } from '../features/backup/rejoin.ts';
import type { Journal } from '../history/journal/journal.ts';

const KEY = 'bequest';

export function saveBequest(journal: Journal, bequest: Bequest, log: Logger): void {
  try {
    journal.setMeta(KEY, bequest);
  } catch (err) {
    log.warn({ err }, 'The open cursors could not be saved, so they end with this stop');
  }
}

/** Only one start gets it: after a crash, nobody knows which cursors the proxy had ended, or which writes still run. */
export function takeBequest(journal: Journal): Bequest {
  const bequest = journal.meta<Bequest | null>(KEY);
  if (bequest) journal.setMeta(KEY, null);
  // A directory that has been restored may have been served again since it was copied.
  return bequest && !journal.meta(RESTORED) ? bequest : { cursors: [], quiet: [] };
}
