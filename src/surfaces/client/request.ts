// An operation and its input as an HTTP request. It imports nothing of Node's, so that a browser can use it.
import { TildeError } from '../../base/errors.ts';
import { API_PREFIX, PATH_ARGUMENT, pathArguments, type Route, takesBody } from '../http/protocol.ts';

interface ApiRequest {
  method: string;
  /** With the query. */
  path: string;
  body: string | undefined;
}

export function requestFor(operation: Route, input: Record<string, unknown>): ApiRequest {
  const [method, pattern] = operation.http;
  const path =
    API_PREFIX +
    pattern.replace(PATH_ARGUMENT, (_, name: string) => {
      const text = toText(input[name] ?? '');
      if (text) return encodeURIComponent(text.toWellFormed());
      throw new TildeError('INVALID_ARGUMENT', `The argument ${name} is missing.`, 'Give it a value.');
    });
  const inPath = pathArguments(operation);
  const rest = Object.entries(input).filter(([name, value]) => value !== undefined && !inPath.includes(name));
  if (takesBody(operation)) return { method, path, body: toJson(Object.fromEntries(rest)) };
  const pairs = rest.flatMap(([name, value]) => [value].flat().map((item) => [name, toText(item)]));
  const query = new URLSearchParams(pairs).toString();
  return { method, path: query ? `${path}?${query}` : path, body: undefined };
}

const toText = (value: unknown): string => (typeof value === 'string' ? value : toJson(value));

/** Writes Extended JSON, since plain JSON would silently turn a date or an ObjectId into a string. */
function toJson(value: unknown): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, key) {
    return extended(this[key]);
  });
}

function extended(value: unknown): unknown {
  if (typeof value === 'bigint') return { $numberLong: String(value) };
  if (Object.is(value, -0)) return { $numberDouble: '-0.0' };
  if (typeof value === 'number' && !(Math.abs(value) <= Number.MAX_SAFE_INTEGER))
    return { $numberDouble: String(value) };
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  if (value instanceof Date) return { $date: { $numberLong: String(value.getTime()) } };
  // Every version of the `bson` package has this method, and each refuses the values of the others.
  const { toExtendedJSON } = value as { toExtendedJSON?: unknown };
  if (typeof toExtendedJSON === 'function') return toExtendedJSON.call(value, { relaxed: false });
  const kind = Object.prototype.toString.call(value).slice('[object '.length, -1);
  if (kind === 'Object') return value;
  const hint = "Use the driver's own class, such as Binary or BSONRegExp, or Extended JSON.";
  throw new TildeError('INVALID_DOCUMENT', `A ${kind} cannot be sent.`, hint);
}
