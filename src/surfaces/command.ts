// `runCommand({tilde: ...})`: every operation, from any driver.
import { calculateObjectSize, EJSON, serialize } from 'bson';
import { displayValue, sourceOf } from '../base/bson/display.ts';
import { ExactValue, MAX_DOCUMENT_BYTES } from '../base/bson/extended-json.ts';
import { asBuffer, type Element, elements, nameOf, Type, valueOf } from '../base/bson/raw.ts';
import { type ErrorCode, hasCode, TildeError } from '../base/errors.ts';
import { parseReference } from '../base/refs/reference.ts';
import { isSameToken } from '../base/state/token.ts';
import { branchOf } from '../features/branches/locate.ts';
import type { Tilde } from '../features/tilde.ts';
import { branchNamed } from '../history/branches.ts';
import { inverseOf, operationById } from '../history/operations.ts';
import { checkInput } from '../operations/invoke.ts';
import type { Invoke } from '../operations/table/define.ts';
import type { InputOf, OperationName } from '../operations/table/index.ts';
import { explain } from '../upstream/errors.ts';
import { exactDocument } from '../upstream/raw-values.ts';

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

/** Whether an operation reaches files or other hosts, lifts a protection, or destroys history that is not a sandbox's. */
const needsToken: { [Name in OperationName]?: (input: InputOf<Name>, tilde: Tilde) => unknown } = {
  backup: () => true,
  doctor: () => true,
  'branch.unprotect': () => true,
  'op.unpin': () => true,
  'project.delete': () => true,
  'project.create': (input) => input.import !== undefined,
  'project.set': ({ retention, maxBytes }) => retention !== undefined || maxBytes !== undefined,
  gc: ({ dryRun }) => !dryRun,
  'branch.delete': ({ alias }, tilde) => !branchOf(tilde, alias).sandbox,
  'sandbox.extend': ({ alias }, tilde) => !branchOf(tilde, alias).sandbox,
  'pin.delete': ({ ref }, { journal }) => !branchNamed(journal, parseReference(ref)).sandbox,
  'op.undo': ({ id }, { journal }) => inverseOf(operationById(journal, id)).some(({ kind }) => kind === 'delete-pin'),
};

function authorize(tilde: Tilde, name: string, input: unknown, given: unknown, token: string): void {
  if (typeof given === 'string' && isSameToken(given.trim(), token)) return;
  const rule = needsToken[name as OperationName] as ((input: unknown, tilde: Tilde) => unknown) | undefined;
  try {
    if (given === undefined && !rule?.(input, tilde)) return;
  } catch (error) {
    // There is nothing to protect, and the operation knows best what to say about that.
    if (hasCode(error, 'NOT_FOUND')) return;
    throw error;
  }
  const message = given === undefined ? `This ${name} needs the admin token.` : 'The token is wrong.';
  throw new TildeError(
    'UNAUTHORIZED',
    message,
    "Add the field `token`. It is in the state directory's file `token`, or TILDE_TOKEN.",
  );
}

/** Documents, ids and values keep their bytes. A driver's string is a string, and not text to be parsed. */
function argumentOf(bytes: Buffer, element: Element, operation: string, name: string): unknown {
  const exact = (item: Element) => new ExactValue({ type: item.type, value: valueOf(bytes, item) });
  const items = element.type === Type.array ? elements(bytes, element.value) : [element];
  if (name === 'id' && !operation.startsWith('op.')) return exact(element);
  if (name === 'put' || name === 'delete') return items.map(exact);
  if (name !== 'set' || items.some(({ type }) => type !== Type.document)) return displayValue(bytes, element);
  const entryOf = (item: Element) => [
    nameOf(bytes, item),
    nameOf(bytes, item) === 'value' ? exact(item) : displayValue(bytes, item),
  ];
  return items.map((item) => Object.fromEntries(elements(bytes, item.value).map(entryOf)) as unknown);
}

/** A result as BSON values. Stored documents go back as they are, since JSON does not tell 2 from 2.0. */
function replyOf(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map(replyOf);
  const source = sourceOf(value);
  if (source) return exactDocument(source);
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  try {
    if (entries[0]?.[0].startsWith('$')) return EJSON.deserialize(value, { relaxed: false });
  } catch {
    // The journal also keeps input that was refused for being no BSON. That goes back as it was written.
  }
  return new Map(entries.map(([name, item]) => [name.replaceAll('\0', '\\u0000'), replyOf(item)]));
}

export async function runCommand(
  tilde: Tilde,
  invoke: Invoke,
  token: string,
  body: Uint8Array,
  user: string | null,
): Promise<Uint8Array> {
  try {
    const bytes = asBuffer(body);
    const [first, ...rest] = elements(bytes);
    const name = String(first && displayValue(bytes, first))
      .trim()
      .replace(/\s+/g, '.');
    const fields = rest
      .map((element) => [nameOf(bytes, element), element] as const)
      .filter(([field]) => !GENERIC.test(field));
    const { token: given, ...input } = Object.fromEntries(
      fields.map(([field, element]) => [field, argumentOf(bytes, element, name, field)]),
    );
    authorize(tilde, name, checkInput(name, input), given, token);
    const call = { caller: user === null ? 'driver' : `driver:${user}`, signal: tilde.jobs.signal, progress: () => {} };
    const { ok = true, ...result } = (await invoke(name, input, call)) as { ok?: boolean };
    const outcome = ok ? { ok: 1 } : { ok: 0, code: OPERATION_FAILED, errmsg: `tilde: ${name} found problems.` };
    const reply = replyOf({ ...result, ...outcome }) as Map<string, unknown>;
    // Measured first, since the library's buffer ends a little above this size.
    if (calculateObjectSize(reply) <= MAX_DOCUMENT_BYTES) return serialize(reply);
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
