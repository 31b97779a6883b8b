import { z } from 'zod';
import { issueLogin } from '../../features/access/credentials.ts';
import { createToken, revokeToken, visibleTokens } from '../../features/access/tokens.ts';
import { branchOf } from '../../features/branches/locate.ts';
import { uriOf } from '../../features/uri.ts';
import type { Journal } from '../../history/journal/journal.ts';
import { findProjectById } from '../../history/projects.ts';
import { sightOf, type Token } from '../../history/records/tokens.ts';
import type { Sight } from '../../history/sight.ts';
import type { accessOperations } from '../table/access.ts';
import { decodeCursor, type Handlers, instant, pageOf } from './handler.ts';

const namesIn = (journal: Journal, sight: Sight) =>
  sight?.flatMap((id) => {
    const project = findProjectById(journal, id);
    return project?.stage === 'ready' ? project.name : [];
  }) ?? null;

function describe(journal: Journal, token: Token) {
  const { name, role, createdBy, createdAt, expiresAt } = token;
  return {
    name,
    role,
    projects: namesIn(journal, sightOf(token)),
    createdBy,
    createdAt: instant(createdAt),
    expiresAt: expiresAt === null ? null : instant(expiresAt),
    expired: expiresAt !== null && expiresAt <= Date.now(),
  };
}

export const accessHandlers: Handlers<keyof typeof accessOperations> = {
  'token.create'({ journal }, input, run) {
    const { token, secret } = createToken(journal, input, run);
    return { ...describe(journal, token), token: secret };
  },

  'token.list'({ journal }, { limit, cursor }) {
    const { rows, next } = pageOf(visibleTokens(journal, decodeCursor(cursor, z.string())), limit, ({ name }) => name);
    return { tokens: rows.map((token) => describe(journal, token)), next };
  },

  'token.show': ({ journal }, _input, { access: { token, role, projects } }) => ({
    name: token?.name ?? null,
    // The table of permissions keeps drivers from this operation.
    role: role as Token['role'],
    projects: namesIn(journal, projects),
  }),

  'token.revoke': ({ journal }, { name }) => describe(journal, revokeToken(journal, name)),

  async 'branch.credentials'(tilde, { alias, readOnly = false }, run) {
    const branch = branchOf(tilde, alias);
    const { user, password } = await issueLogin(tilde, branch, readOnly, run);
    return { alias: branch.alias, uri: uriOf(tilde, branch.alias, `${user}:${password}@`), user, readOnly };
  },
};
