// Making and revoking named tokens. None is ever stronger than its maker: in role, in projects or in time.
import { randomBytes } from 'node:crypto';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { parseDurationMs } from '../../base/refs/units.ts';
import { didYouMean } from '../../base/suggest.ts';
import type { Journal } from '../../history/journal/journal.ts';
import {
  countTokens,
  deleteExpiredTokens,
  deleteToken,
  findToken,
  insertToken,
  sightOf,
  type Token,
  tokensAfter,
} from '../../history/records/tokens.ts';
import { isInSight } from '../../history/sight.ts';
import { projectOf } from '../branches/locate.ts';
import type { Access } from './access.ts';

const MAX_TOKENS = 10_000;
const MAX_TTL_DAYS = 3650;
/** `redact` knows a secret by this prefix and its length. */
const newSecret = (): string => `tilde_tk_${randomBytes(32).toString('hex')}`;

interface TokenRequest {
  name: string;
  role: Token['role'];
  project?: string[] | undefined;
  ttl?: string | undefined;
}

const isWithinSight = (token: Token): boolean => (sightOf(token) ?? [null]).every(isInSight);

/** Those that reach no further than the caller does. */
export const visibleTokens = (journal: Journal, after = ''): Token[] =>
  tokensAfter(journal, after).filter(isWithinSight);

function expiryOf(ttl: string | undefined, maker: Token | undefined, nowMs: number): number | null {
  const latest = maker?.expiresAt ?? null;
  if (ttl === undefined) return latest;
  const ttlMs = Math.ceil(parseDurationMs(ttl));
  if (ttlMs <= 0 || ttlMs > MAX_TTL_DAYS * 86_400_000) {
    const message = `A token's time to live is more than 0, and at most ${MAX_TTL_DAYS} days.`;
    throw new TildeError('INVALID_ARGUMENT', message, 'Leave --ttl out for a token that does not expire.');
  }
  if (latest === null || nowMs + ttlMs <= latest) return nowMs + ttlMs;
  throw new TildeError(
    'FORBIDDEN',
    `Your own token expires at ${new Date(latest).toISOString()}, and cannot make one that outlives it.`,
    'Give a shorter --ttl, or none.',
  );
}

/** Without projects or a time to live, it gets its maker's. The secret is returned once, and kept nowhere. */
export function createToken(
  journal: Journal,
  { name, role, project, ttl }: TokenRequest,
  { access, caller }: { access: Access; caller: string },
): { token: Token; secret: string } {
  const createdAt = Date.now();
  const projects = project ? [...new Set(project.map((each) => projectOf({ journal }, each).id))] : access.projects;
  const expiresAt = expiryOf(ttl, access.token, createdAt);
  deleteExpiredTokens(journal, createdAt);
  if (findToken(journal, name)) {
    const hint = `Choose another name, or first run: tilde token revoke ${name}`;
    throw new TildeError('ALREADY_EXISTS', `There is a token named ${name} already.`, hint);
  }
  if (countTokens(journal) >= MAX_TOKENS)
    throw new TildeError('LIMIT_EXCEEDED', `There are ${MAX_TOKENS} tokens already.`, 'Revoke those not in use.');
  const secret = newSecret();
  const row = { name, role, projects: JSON.stringify(projects), createdBy: caller, createdAt, expiresAt };
  return { token: insertToken(journal, row, secret), secret };
}

export function revokeToken(journal: Journal, name: string): Token {
  const token = findToken(journal, name);
  if (!token || !isWithinSight(token)) {
    const names = visibleTokens(journal).map((each) => each.name);
    const hint = `${didYouMean(name, names)}See: tilde token list`;
    throw new TildeError('NOT_FOUND', `There is no token ${quote(name)}.`, hint);
  }
  deleteToken(journal, token.id);
  return token;
}
