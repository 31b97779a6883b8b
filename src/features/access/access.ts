// What a caller has been given, and for how long that holds.
import { TildeError } from '../../base/errors.ts';
import type { Journal } from '../../history/journal/journal.ts';
import { findProject } from '../../history/projects.ts';
import { hasToken, sightOf, type Token, tokenWithSecret } from '../../history/records/tokens.ts';
import type { Sight } from '../../history/sight.ts';

export interface Access {
  /** A column of the table of permissions. */
  role: Token['role'] | 'driver';
  projects: Sight;
  token?: Token;
}

export const ADMIN: Access = { role: 'admin', projects: null };

/** The longest that a timer can wait. */
const MAX_TIMER_MS = 2 ** 31 - 1;

const ended = ({ name }: Token, how: string) =>
  new TildeError('UNAUTHORIZED', `The token ${name} has ${how}.`, 'Ask an admin for a new one: tilde token create');

/** Refuses a token that has been revoked or has expired. */
export function checkAccess(journal: Journal, { token }: Access): void {
  if (!token) return;
  if (token.expiresAt !== null && token.expiresAt <= Date.now()) throw ended(token, 'expired');
  if (!hasToken(journal, token.id)) throw ended(token, 'been revoked');
}

/** Undefined if the secret is no named token's. */
export function accessOfToken(journal: Journal, secret: string): Access | undefined {
  const token = tokenWithSecret(journal, secret);
  if (!token) return undefined;
  const access = { role: token.role, projects: sightOf(token), token };
  checkAccess(journal, access);
  return access;
}

/** For a `runCommand` without a token. `develops` is null for a login that may operate on every project. */
export const accessOfLogin = (journal: Journal, develops: string[] | null): Access =>
  develops === null
    ? { role: 'driver', projects: null }
    : { role: 'develop', projects: develops.flatMap((name) => findProject(journal, name)?.id ?? []) };

/** Its signal fires as soon as the access ends. */
export function watchAccess(journal: Journal, access: Access): Disposable & { signal: AbortSignal } {
  const controller = new AbortController();
  const expiresAt = access.token?.expiresAt ?? null;
  let timer: NodeJS.Timeout | undefined;
  const look = () => {
    clearTimeout(timer);
    try {
      checkAccess(journal, access);
      if (expiresAt !== null) timer = setTimeout(look, Math.min(expiresAt - Date.now(), MAX_TIMER_MS));
    } catch {
      controller.abort();
    }
  };
  if (access.token) journal.feed.on('revoked', look);
  look();
  return {
    signal: controller.signal,
    [Symbol.dispose]() {
      clearTimeout(timer);
      journal.feed.off('revoked', look);
    },
  };
}
