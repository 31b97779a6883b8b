import { hash, timingSafeEqual } from 'node:crypto';
import type { FastifyRequest } from 'fastify';
import { TildeError } from '../errors.ts';

const digest = (text: string) => hash('sha256', text, 'buffer');

/** A hook that refuses a request without one of the tokens, before its body is read. */
export function requireBearer(tokens: string[], hint: string): (request: FastifyRequest) => Promise<void> {
  const digests = tokens.map(digest);
  return async ({ headers }) => {
    const given = /^bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
    if (given && digests.some((expected) => timingSafeEqual(expected, digest(given)))) return;
    throw new TildeError('UNAUTHORIZED', given ? 'The token is wrong.' : 'The request has no bearer token.', hint);
  };
}
