import { hash, randomBytes, timingSafeEqual } from 'node:crypto';
import { TildeError } from '../errors.ts';
import { readStateFile, writeStateFile } from './files.ts';

const FILE = 'token';
const TOKEN_BYTES = 32;
const MAX_TOKEN_CHARS = 1024;

export const readToken = (stateDir: string): string | undefined => readStateFile(stateDir, FILE);

/** The admin token: the one given, which is not stored, or else the directory's own, made at first use. */
export function ensureToken(stateDir: string, given?: string): string {
  const existing = given?.trim() || readToken(stateDir);
  if (existing) return checkToken(existing);
  const token = randomBytes(TOKEN_BYTES).toString('base64url');
  writeStateFile(stateDir, FILE, token);
  return token;
}

/** A token that a header cannot carry would lock everyone out. */
export function checkToken(token: string): string {
  if (token.length <= MAX_TOKEN_CHARS && /^[!-~]+$/.test(token)) return token;
  throw new TildeError(
    'INVALID_ARGUMENT',
    `The token must be at most ${MAX_TOKEN_CHARS} ASCII letters, digits and punctuation marks, with no spaces.`,
    'Check TILDE_TOKEN. `openssl rand -hex 32` makes a good one.',
  );
}

const digest = (text: string): Buffer => hash('sha256', text, 'buffer');

/** Compares digests, so that the time it takes tells neither the token nor its length. */
export const isSameToken = (given: string, token: string): boolean => timingSafeEqual(digest(given), digest(token));
