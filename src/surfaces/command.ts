// `runCommand({tilde: ...})`: every operation, from any driver.

import { serialize } from 'bson';
import { mapInTurns } from '../base/async/breathe.ts';
import { displayValue } from '../base/bson/display.ts';
import { ExactValue, encodeValue, MAX_DOCUMENT_BYTES, type Value } from '../base/bson/extended-json.ts';
import {
  asBuffer,
  documentOf,
  doubleValue,
  type Element,
  elements,
  field,
  nameOf,
  stringValue,
  Type,
  valueOf,
} from '../base/bson/raw.ts';
import { callerOf, tokenUser } from '../base/callers.ts';
import { type ErrorCode, TildeError } from '../base/errors.ts';
import type { Access } from '../features/access/access.ts';
import { allOperations, argumentsOf } from '../operations/arguments.ts';
import { TOKEN_FIELD_HINT } from '../operations/authorize.ts';
import type { Authenticate, CommandLogin, CommandOptions } from '../server/surfaces.ts';
import { explain } from '../upstream/errors.ts';

/** What drivers add to any command. */
const GENERIC =
  /^(\$.*|lsid|txnNumber|autocommit|startTransaction|readConcern|writeConcern|maxTimeMS|comment|api(Version|Strict|DeprecationErrors))$/;
const MONGODB_CODES: Partial<Record<ErrorCode, number>> = {
  UNAUTHORIZED: 13,
  FORBIDDEN: 13,
  NOT_FOUND: 26,
  INVALID_ARGUMENT: 2,
  INVALID_REFERENCE: 2,
  INVALID_DOCUMENT: 2,
};
const OPERATION_FAILED = 96;
/** The arguments that hold BSON values, as `write put`, and whether each takes a list of them. */
const TAKES_LIST = new Map(
  allOperations.flatMap(([operation, definition]) =>
    argumentsOf(definition).flatMap(({ name, item, list }) =>
      item.format === 'ejson' ? [[`${operation} ${name}`, list]] : [],
    ),
  ),
);

/** The parts of a query, which may be given as text too. */
const QUERY_PARTS = ['filter', 'projection', 'sort', 'pipeline', 'command'];

function accessOf(given: unknown, authenticate: Authenticate): Access {
  const access = typeof given === 'string' && authenticate(given.trim());
  if (access) return access;
  throw new TildeError('UNAUTHORIZED', 'The token is wrong, or has been revoked.', TOKEN_FIELD_HINT);
}

/** Documents, ids and values keep their bytes. A driver's string is a string, and not text to be parsed. */
function argumentOf(bytes: Buffer, element: Element, operation: string, name: string): unknown {
  const exact = (item: Element) => new ExactValue({ type: item.type, value: valueOf(bytes, item) });
  const items = element.type === Type.array ? elements(bytes, element.value) : [element];
  const takesList = TAKES_LIST.get(`${operation} ${name}`);
  // No document or `_id` is an array, so one may stand for a list of one.
  if (takesList) return items.map(exact);
  const isText = QUERY_PARTS.includes(name) && element.type !== Type.document && element.type !== Type.array;
  if (takesList === false && !isText) return exact(element);
  if (name !== 'set' || items.some(({ type }) => type !== Type.document)) return displayValue(bytes, element, 'plain');
  const entryOf = (item: Element) => [
    nameOf(bytes, item),
    nameOf(bytes, item) === 'value' ? exact(item) : displayValue(bytes, item, 'plain'),
  ];
  return items.map((item) => Object.fromEntries(elements(bytes, item.value).map(entryOf)) as unknown);
}

/** A result as BSON. What it shows of stored documents reads back as their own bytes. */
function replyOf(result: unknown): Value {
  if (result instanceof ExactValue) return result;
  const spot = { subject: 'The reply', path: [] };
  if (typeof result === 'string') return { type: Type.string, value: stringValue(result) };
  if (typeof result === 'number' && !Number.isSafeInteger(result))
    return { type: Type.double, value: doubleValue(result) };
  if (typeof result !== 'object' || result === null) return encodeValue(result ?? null, spot);
  const isArray = Array.isArray(result);
  const entries = Object.entries(result).filter(([, item]) => isArray || item !== undefined);
  if (entries.some(([name]) => name.startsWith('$'))) return encodeValue(result, spot);
  const fields = entries.map(([name, item]) => {
    const { type, value } = replyOf(item);
    return field(type, name, value);
  });
  return { type: isArray ? Type.array : Type.document, value: documentOf(fields) };
}

/** Encodes the items of a result's lists first, since a whole page would hold the thread for too long. */
async function withListsEncoded(result: object): Promise<object> {
  const encoded: Record<string, unknown> = { ...result };
  for (const [name, list] of Object.entries(result)) {
    if (Array.isArray(list)) encoded[name] = await mapInTurns(list, (item) => new ExactValue(replyOf(item)));
  }
  return encoded;
}

export async function runCommand(
  { invoke, authenticate, signal }: CommandOptions,
  body: Uint8Array,
  login: CommandLogin,
): Promise<Uint8Array> {
  try {
    const bytes = asBuffer(body);
    const [first, ...rest] = elements(bytes);
    const name = String(first && displayValue(bytes, first))
      .trim()
      .replace(/\s+/g, '.');
    const fields = rest
      .map((element) => [nameOf(bytes, element), element] as const)
      .filter(([key]) => !GENERIC.test(key));
    const { token: given, ...input } = Object.fromEntries(
      fields.map(([key, element]) => [key, argumentOf(bytes, element, name, key)]),
    );
    const access = given === undefined ? login.access : accessOf(given, authenticate);
    const caller = callerOf('driver', access.token ? tokenUser(access.token.name) : login.user);
    const call = { caller, access, signal, progress: () => {} };
    const { ok = true, ...result } = (await invoke(name, input, call)) as { ok?: boolean };
    const outcome = ok ? { ok: 1 } : { ok: 0, code: OPERATION_FAILED, errmsg: `tilde: ${name} found problems.` };
    const reply = replyOf({ ...(await withListsEncoded(result)), ...outcome }).value;
    if (reply.length <= MAX_DOCUMENT_BYTES) return reply;
    throw new TildeError('LIMIT_EXCEEDED', 'The reply is larger than a document may be.', 'Give a smaller limit.');
  } catch (cause) {
    const error = explain(cause);
    const code = MONGODB_CODES[error.code] ?? OPERATION_FAILED;
    return serialize({
      ok: 0,
      code,
      codeName: error.code,
      errmsg: `tilde: ${error.message} ${error.hint}`,
      hint: error.hint,
    });
  }
}
