// The routes under /api/v1: one for each operation in the table.
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { callerOf, tokenUser } from '../../base/callers.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { type Argument, allOperations, argumentsOf, fromText } from '../../operations/arguments.ts';
import type { Call, Invoke } from '../../operations/table/define.ts';
import type { Authenticate } from '../../server/surfaces.ts';
import { bearerOf } from './bearer.ts';
import { parseBody } from './body.ts';
import { openApiDocument } from './openapi.ts';
import { CALLER_HEADER, CALLERS, EVENT_STREAM, NDJSON } from './protocol.ts';
import { sendEvents, sendWithProgress, untilClosed } from './streams.ts';

const TOKEN_HINT =
  "Send a token from `tilde token create`, the server's TILDE_TOKEN, or the file `token` in its state directory.";

interface ApiOptions {
  authenticate: Authenticate;
  invoke: Invoke;
  /** Ends reads, some of which would wait for ever. Changes are left to finish. */
  closing: AbortSignal;
}

export function addOperations(app: FastifyInstance, { authenticate, invoke, closing }: ApiOptions): void {
  const accessOf = (request: FastifyRequest) => bearerOf(request, authenticate, TOKEN_HINT);
  // Before the body is read.
  app.addHook('onRequest', async (request) => void accessOf(request));
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', { parseAs: 'buffer' }, async (_: FastifyRequest, bytes: Buffer) => parseBody(bytes));

  for (const [name, operation] of allOperations) {
    const [method, url] = operation.http;
    const known = argumentsOf(operation);
    const handler = async (request: FastifyRequest, reply: FastifyReply) => {
      const input = inputOf(request, known);
      const access = accessOf(request);
      const way = CALLERS.find((each) => each === request.headers[CALLER_HEADER]) ?? 'http';
      const caller = callerOf(way, access.token ? tokenUser(access.token.name) : null);
      const signal = untilClosed(reply, operation.effect === 'read' ? closing : undefined);
      const run = (given: unknown, progress: Call['progress'] = () => {}) =>
        invoke(name, given, { caller, access, signal, progress });
      const accept = request.headers.accept ?? '';
      if (name === 'events' && accept.includes(EVENT_STREAM)) return sendEvents(reply, input, run, signal);
      if (accept.includes(NDJSON)) return sendWithProgress(reply, (progress) => run(input, progress));
      return run(input);
    };
    app.route({ method, url, handler });
  }

  app.get('/openapi.json', async () => openApiDocument());
}

/** Arguments count wherever they are sent: a `dryRun` that was ignored for being in the query would do harm. */
function inputOf({ params, query, body }: FastifyRequest, known: Argument[]): Record<string, unknown> {
  const input = new Map(Object.entries(body ?? {}));
  const texts = [params, query].flatMap((part) => Object.entries(part as Record<string, string | string[]>));
  for (const [name, given] of texts) {
    const argument = known.find((candidate) => candidate.name === name);
    const values = [given].flat().map((text) => fromText(argument?.item ?? {}, text));
    const value = argument?.list ? values : values[0];
    if ((input.has(name) && input.get(name) !== value) || (!argument?.list && values.length > 1)) {
      throw new TildeError('INVALID_ARGUMENT', `The argument ${quote(name)} is given twice.`, 'Give it once.');
    }
    input.set(name, value);
  }
  return Object.fromEntries(input);
}
