// What the operation journal and the event feed keep of an input, a result or an error. They outlive GC and the project
// itself, so they must hold no document, `_id` or value. Those belong in outputs, which age out.
import { type ErrorBody, type ErrorCode, redact, TildeError } from '../../base/errors.ts';

const MAX_TEXT_CHARS = 1024;
const MAX_LIST_ITEMS = 20;

/** The lists and objects that hold only names and numbers. Any other list is kept as its length. */
const PLAIN_FIELDS = new Set([
  'summary',
  'project',
  'projects',
  'floors',
  'steps',
  'deleted',
  'kept',
  'warnings',
  'ours',
  'theirs',
  'remove',
  'both',
]);

/** The errors whose texts never quote a document, or MongoDB's words about one. */
const PLAIN_ERRORS = new Set<ErrorCode>([
  ...(['INVALID_REFERENCE', 'CONFIRMATION_REQUIRED', 'NOT_FOUND', 'ALREADY_EXISTS', 'IN_USE', 'PROTECTED'] as const),
  ...(['POSITION_INVALID', 'NOT_OWNER', 'AGED_OUT', 'HISTORY_GAP', 'HISTORY_RECLAIMED', 'CANCELLED'] as const),
  ...(['CORRUPT', 'DISK_FULL', 'UPSTREAM_UNAVAILABLE', 'STORE_UNAVAILABLE', 'TIMEOUT'] as const),
]);
/** The message of these may, but the hint does not. */
const PLAIN_HINTS = new Set<ErrorCode>(['CONFLICT', 'STALE', 'WRITE_REJECTED', 'INTERNAL']);

function plainError({ code, message, hint }: TildeError): ErrorBody {
  if (PLAIN_ERRORS.has(code)) return { code, message, hint };
  return {
    code,
    message: 'The message is not kept, since it may quote a document.',
    hint: PLAIN_HINTS.has(code) ? hint : '',
  };
}

function plainField(name: string, value: unknown): unknown {
  // That of `exec`, given as text.
  if (name === 'command' && typeof value === 'string') return '…';
  if (typeof value !== 'object' || value === null || PLAIN_FIELDS.has(name)) return value;
  return Array.isArray(value) ? value.length : '…';
}

/** A list's length under the name `id` would read as an id. */
const labelOf = (name: string, value: unknown): string => (name === 'id' && Array.isArray(value) ? 'idCount' : name);

/** As JSON: short, and with no credential. */
export function digest(value: object): string {
  const fields = Object.entries(value instanceof TildeError ? plainError(value) : value);
  const plain = Object.fromEntries(fields.map(([name, field]) => [labelOf(name, field), plainField(name, field)]));
  return JSON.stringify(plain, (name, item: unknown) => {
    // A warning may name documents.
    if (name === 'examples' && Array.isArray(item)) return item.length;
    if (typeof item === 'string') {
      const shown = item.length > 16 * MAX_TEXT_CHARS ? '' : redact(item);
      return item.length > MAX_TEXT_CHARS ? `${shown.slice(0, MAX_TEXT_CHARS).toWellFormed()}…` : shown;
    }
    const long = Array.isArray(item) && item.length > MAX_LIST_ITEMS;
    return long ? [...item.slice(0, MAX_LIST_ITEMS), `… ${item.length - MAX_LIST_ITEMS} more`] : item;
  });
}
