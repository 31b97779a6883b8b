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

/** A file's new name survives a power cut only once this has returned. */
export function syncFolderOf(file: string): void {
  const folder = fs.openSync(path.dirname(file), 'r');
  try {
    fs.fsyncSync(folder);
  } finally {
    fs.closeSync(folder);
  }
}

/** For the owner only, never seen half written, and durable: a key must outlast what is sealed under it. */
export function writeStateFile(directory: string, name: string, line: string): void {
  const file = path.join(directory, name);
  fs.writeFileSync(`${file}.new`, `${line}\n`, { mode: 0o600, flush: true });
  fs.renameSync(`${file}.new`, file);
  syncFolderOf(file);
}
