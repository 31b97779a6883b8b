// The journal at one moment, as a file that is known to be whole.
import { execFile } from 'node:child_process';
import { constants } from 'node:os';
import { extname, join } from 'node:path';
import { promisify } from 'node:util';
import type { Task } from '../../base/async/task.ts';
import { TildeError } from '../../base/errors.ts';
import { printable } from '../../base/quote.ts';
import type { Journal } from '../../history/journal/journal.ts';

const PAGES_PER_STEP = 1024;
const MAX_DAMAGE_CHARS = 300;
const CHECKER = join(import.meta.dirname, `check-journal${extname(import.meta.filename)}`);

export async function copyJournal(journal: Journal, path: string, { signal, progress }: Task): Promise<void> {
  await journal.db.backup(path, {
    progress({ totalPages: total, remainingPages }) {
      progress({ step: 'Copying the journal', done: total - remainingPages, total });
      signal.throwIfAborted();
      return PAGES_PER_STEP;
    },
  });
  progress({ step: 'Checking the journal', done: 0, total: 1 });
  const { stdout: damage } = await promisify(execFile)(process.execPath, [CHECKER, path], { signal }).catch(
    (error: Error & { code?: unknown }) => {
      throw error.code === constants.errno.ENOSPC ? Object.assign(error, { code: 'ENOSPC' }) : error;
    },
  );
  if (damage === '') return;
  throw new TildeError(
    'CORRUPT',
    `The journal is damaged (${printable(damage, MAX_DAMAGE_CHARS)}), so no backup was made, and none was replaced.`,
    'Run `tilde verify` to see what it affects. Restore the last backup, or delete the branch that holds the damage.',
  );
}
