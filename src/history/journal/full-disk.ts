import { setTimeout as sleep } from 'node:timers/promises';
import type { Jobs } from '../../base/async/jobs.ts';
import { isDiskFull } from '../../base/errors.ts';

const RETRY_MS = 500;

/** For a record of what has already happened. On a full disk it is written later, or else made up for at the next start. */
export function recordSoon(jobs: Jobs, name: string, write: () => void): void {
  const written = (): boolean => {
    try {
      write();
      return true;
    } catch (error) {
      if (!isDiskFull(error)) throw error;
      return false;
    }
  };
  if (written()) return;
  jobs.start(name, async () => {
    do await sleep(RETRY_MS, undefined, { signal: jobs.signal });
    while (!written());
  });
}
