import type { Socket } from 'node:net';
import type { FastifyError, FastifyReply, FastifyRequest } from 'fastify';
import { errorStatus, TildeError, toTildeError } from '../../base/errors.ts';
import { printable, quote } from '../../base/quote.ts';
import { API_PREFIX, MAX_BODY_BYTES, MAX_HEADER_BYTES } from './protocol.ts';

const MAX_MESSAGE_CHARS = 200;

const SEE_OPENAPI = `${API_PREFIX}/openapi.json describes every request.`;

/** Any error as one with a code. One that nobody expected is logged, since its hint points at the log. */
export function failureOf(error: unknown, reply: FastifyReply): TildeError {
  if (error instanceof TildeError) return error;
  const { statusCode = 500, message } = Object(error) as FastifyError;
  if (statusCode === 413) {
    return new TildeError('LIMIT_EXCEEDED', `The body is larger than ${MAX_BODY_BYTES} bytes.`, 'Send it in parts.');
  }
  if (statusCode < 500) return new TildeError('INVALID_ARGUMENT', printable(message, MAX_MESSAGE_CHARS), SEE_OPENAPI);
  const failure = toTildeError(error);
  if (failure.code === 'INTERNAL') reply.log.error({ err: error }, 'A request failed');
  return failure;
}

export function sendFailure(error: unknown, reply: FastifyReply): FastifyReply {
  const failure = failureOf(error, reply);
  if (failure.code === 'UNAUTHORIZED') reply.header('www-authenticate', 'Bearer');
  return reply.code(errorStatus[failure.code]).type('application/json').send({ error: failure.toJSON() });
}

/** Answers input that is not valid HTTP with Tilde's form of error, in place of Fastify's. */
export function refuseConnection({ code }: NodeJS.ErrnoException, socket: Socket): void {
  const failure =
    code === 'HPE_HEADER_OVERFLOW'
      ? new TildeError(
          'LIMIT_EXCEEDED',
          `The URL and headers are larger than ${MAX_HEADER_BYTES} bytes.`,
          'Shorten them.',
        )
      : new TildeError(
          'INVALID_ARGUMENT',
          `The request was malformed or too slow (${code}).`,
          "Check the URL's scheme and port.",
        );
  const status = errorStatus[failure.code];
  const body = JSON.stringify({ error: failure.toJSON() });
  const head = [
    `HTTP/1.1 ${status} ${process.getBuiltinModule('node:http').STATUS_CODES[status]}`,
    'content-type: application/json',
    `content-length: ${body.length}`,
  ];
  if (socket.writable) socket.write([...head, 'connection: close', '', body].join('\r\n'));
  socket.destroy();
}

export async function noSuchRoute({ method, url }: FastifyRequest): Promise<never> {
  throw new TildeError('NOT_FOUND', `There is no ${method} ${quote(url.replace(/\?.*/, ''))}.`, SEE_OPENAPI);
}
