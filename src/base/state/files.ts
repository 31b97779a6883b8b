// The one-line files of the state directory.
import fs from 'node:fs';
import path from 'node:path';
import { TildeError } from '../errors.ts';

/** Undefined if the file is missing or blank. */
export function readStateFile(directory: string, name: string): string | undefined {
  const file = path.join(directory, name);
  try {
    return fs.readFileSync(file, 'utf8').trim() || undefined;
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    if (code === 'ENOENT') return undefined;
    const hint = "Check --state-dir, and run as the directory's owner.";
    throw new TildeError('FORBIDDEN', `${file} cannot be read (${code}).`, hint, { cause });
  }
}

/** For the owner only, and never seen half written. */
export function writeStateFile(directory: string, name: string, line: string): void {
  const file = path.join(directory, name);
  fs.writeFileSync(`${file}.new`, `${line}\n`, { mode: 0o600, flush: true });
  fs.renameSync(`${file}.new`, file);
}
