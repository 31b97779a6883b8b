import type { FastifyRequest } from 'fastify';
import { TildeError } from '../../base/errors.ts';
import { isSameToken } from '../../base/state/token.ts';

/** A hook that refuses a request without one of the tokens, before its body is read. */
export function requireBearer(tokens: string[], hint: string): (request: FastifyRequest) => Promise<void> {
  return async ({ headers }) => {
    const given = /^bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
    if (given && tokens.some((token) => isSameToken(given, token))) return;
    throw new TildeError('UNAUTHORIZED', given ? 'The token is wrong.' : 'The request has no bearer token.', hint);
  };
}
