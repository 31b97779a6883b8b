import { TildeError } from '../../base/errors.ts';

/** Room for MongoDB's deepest document, inside an argument and around Extended JSON's wrappers. */
export const MAX_BODY_DEPTH = 750;
/** Bounds memory: a parsed value takes far more of it than its text does. */
export const MAX_BODY_VALUES = 3_000_000;

const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');
const LONG_INTEGER = /\d{16}/;
const HINT = 'Send the arguments as one JSON object, in UTF-8.';

/** A request's arguments. The body is JSON whatever its content type says, since `curl -d` says otherwise. */
export function parseBody(bytes: Buffer): Record<string, unknown> {
  checkShape(bytes);
  let body: unknown;
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes).trim();
    body = JSON.parse(text || '{}', LONG_INTEGER.test(text) ? keepLongs : undefined);
  } catch (error) {
    // The parser's own message quotes the body, which may hold a password.
    const place = /\(line \d+ column \d+\)/.exec((error as Error).message)?.[0];
    throw new TildeError('INVALID_ARGUMENT', `The body is not valid JSON${place ? ` ${place}` : ''}.`, HINT);
  }
  if (typeof body === 'object' && body !== null && !Array.isArray(body)) return body as Record<string, unknown>;
  throw new TildeError('INVALID_ARGUMENT', 'The body is not a JSON object.', HINT);
}

/** A 64-bit integer past 2^53 would be rounded, and so name another document. */
function keepLongs(_key: string, value: unknown, context?: { source?: string }): unknown {
  if (typeof value !== 'number' || Number.isSafeInteger(value)) return value;
  const digits = context?.source ?? '';
  const isLong = /^-?\d{16,19}$/.test(digits) && BigInt.asIntN(64, BigInt(digits)) === BigInt(digits);
  return isLong ? { $numberLong: digits } : value;
}

function checkShape(bytes: Buffer): void {
  let depth = 0;
  let values = 0;
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) {
      for (at++; at < bytes.length && bytes[at] !== QUOTE; at++) if (bytes[at] === BACKSLASH) at++;
    } else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) {
      depth--;
    } else if (byte === COMMA || byte === OPEN_LIST || byte === OPEN_OBJECT) {
      if (byte !== COMMA && ++depth > MAX_BODY_DEPTH) {
        const message = `The body is nested more than ${MAX_BODY_DEPTH} levels deep.`;
        throw new TildeError('LIMIT_EXCEEDED', message, 'Flatten it: MongoDB stores no document so deep.');
      }
      if (++values > MAX_BODY_VALUES) {
        throw new TildeError(
          'LIMIT_EXCEEDED',
          `The body has more than ${MAX_BODY_VALUES} values.`,
          'Send it in parts.',
        );
      }
    }
  }
}
