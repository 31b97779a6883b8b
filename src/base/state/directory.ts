import fs from 'node:fs';
import { createRequire } from 'node:module';
import os from 'node:os';
import path from 'node:path';
import type Sqlite from 'better-sqlite3';
import { TildeError } from '../errors.ts';
import { readAddress, removeAddress } from './address.ts';
import { absolutePath, readVariable } from './given-file.ts';

/** A server that was killed a moment ago may still be letting go. */
const LOCK_WAIT_MS = 2000;
const STICKY_BIT = 0o1000;

/** Collecting a connection would close it, and so release its lock. */
const heldLocks = new Set<Sqlite.Database>();

/** The state directory, as an absolute path: the one given, else `TILDE_STATE_DIR`, else `$XDG_STATE_HOME/tilde`. */
export function stateDirectory(given?: string, env = process.env): string {
  const chosen = given || readVariable('TILDE_STATE_DIR', env);
  return chosen ? absolutePath(chosen) : baseDirectory(env.XDG_STATE_HOME, '.local/state');
}

/** Where installed programs are kept. Anything in it can be fetched again. */
export const cacheDirectory = (env = process.env): string => baseDirectory(env.XDG_CACHE_HOME, '.cache');

function baseDirectory(variable: string | undefined, underHome: string): string {
  return path.join(variable && path.isAbsolute(variable) ? variable : path.join(os.homedir(), underHome), 'tilde');
}

export interface StateDir {
  path: string;
  close(): void;
}

/** Creates the directory for its owner alone, and takes its lock. The kernel drops the lock when the process ends. */
export function openStateDir(directory: string): StateDir {
  const root = path.resolve(directory);
  let lock: Sqlite.Database;
  try {
    fs.mkdirSync(root, { recursive: true, mode: 0o700 });
    if (fs.statSync(root).mode & STICKY_BIT) throw new Error('it is shared between users');
    fs.chmodSync(root, 0o700);
    for (const name of ['cas', 'spill']) fs.mkdirSync(path.join(root, name), { recursive: true, mode: 0o700 });
    lock = takeLock(path.join(root, 'lock'));
  } catch (cause) {
    throw refusal(root, cause as NodeJS.ErrnoException);
  }
  heldLocks.add(lock);
  removeAddress(root);
  return {
    path: root,
    close() {
      if (!heldLocks.delete(lock)) return;
      removeAddress(root);
      lock.close();
    },
  };
}

function takeLock(file: string): Sqlite.Database {
  // Loaded here, since every command imports this file and only the server needs the native module.
  const Database = createRequire(import.meta.url)('better-sqlite3') as typeof Sqlite;
  const lock = new Database(file, { timeout: LOCK_WAIT_MS });
  try {
    return lock.exec('PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE');
  } catch (error) {
    lock.close();
    throw error;
  }
}

function refusal(root: string, cause: NodeJS.ErrnoException): TildeError {
  if (cause.code === 'SQLITE_BUSY') {
    const address = readAddress(root);
    const message = `Another Tilde server${address ? `, at ${address},` : ''} is using the state directory ${root}.`;
    return new TildeError('STATE_DIR_LOCKED', message, 'Stop that server, or give this one another --state-dir.');
  }
  const hint = 'Give --state-dir a directory that you own and that only Tilde uses. It is created if it is missing.';
  return new TildeError('STARTUP_FAILED', `${root} cannot be the state directory: ${cause.message}.`, hint, { cause });
}
