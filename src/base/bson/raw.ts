// Reads and builds BSON by offsets. Nothing here decodes a document, so key order and types always survive.
import { type Document, serialize } from 'bson';
import { TildeError } from '../errors.ts';

export const Type = {
  double: 0x01,
  string: 0x02,
  document: 0x03,
  array: 0x04,
  binary: 0x05,
  undefined: 0x06,
  objectId: 0x07,
  boolean: 0x08,
  date: 0x09,
  null: 0x0a,
  regex: 0x0b,
  dbPointer: 0x0c,
  code: 0x0d,
  symbol: 0x0e,
  codeWithScope: 0x0f,
  int32: 0x10,
  timestamp: 0x11,
  int64: 0x12,
  decimal128: 0x13,
  maxKey: 0x7f,
  minKey: 0xff,
} as const;

export const NUMBER_TYPES: readonly number[] = [Type.int32, Type.int64, Type.double, Type.decimal128];

/** A binary value's length and subtype. */
export const BINARY_HEADER_BYTES = 5;

/** A binary value of this subtype repeats its length before its bytes. */
export const OLD_BINARY_SUBTYPE = 2;

/** One field, as offsets into its buffer: the type byte is at `start`, and the value spans `value` to `end`. */
export interface Element {
  type: number;
  start: number;
  value: number;
  end: number;
}

/** The same memory, not a copy. */
export const asBuffer = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);

export function malformed(what: string): TildeError {
  return new TildeError('INVALID_DOCUMENT', `Malformed BSON: ${what}.`, 'Check the program that produced it.');
}

function lengthAt(bytes: Buffer, at: number, least: number, limit: number): number {
  if (at + 4 > limit) throw malformed('a length is cut short');
  const length = bytes.readInt32LE(at);
  if (length < least) throw malformed('a length is too small');
  return length;
}

function afterCString(bytes: Buffer, at: number, limit: number): number {
  // Names are short, and a loop beats a call into `indexOf` for those.
  for (let i = at; i < limit; i++) if (bytes[i] === 0) return i + 1;
  throw malformed('a name has no end');
}

function valueEnd(bytes: Buffer, type: number, at: number, limit: number): number {
  switch (type) {
    case Type.undefined:
    case Type.null:
    case Type.minKey:
    case Type.maxKey:
      return at;
    case Type.boolean:
      return at + 1;
    case Type.int32:
      return at + 4;
    case Type.double:
    case Type.date:
    case Type.timestamp:
    case Type.int64:
      return at + 8;
    case Type.objectId:
      return at + 12;
    case Type.decimal128:
      return at + 16;
    case Type.string:
    case Type.code:
    case Type.symbol:
      return at + 4 + lengthAt(bytes, at, 1, limit);
    case Type.dbPointer:
      return at + 16 + lengthAt(bytes, at, 1, limit);
    case Type.binary:
      return at + 5 + lengthAt(bytes, at, 0, limit);
    case Type.document:
    case Type.array:
      return at + lengthAt(bytes, at, 5, limit);
    case Type.codeWithScope: {
      const scope = at + 8 + lengthAt(bytes, at + 4, 1, limit);
      const end = scope + lengthAt(bytes, scope, 5, limit);
      if (end !== at + bytes.readInt32LE(at)) throw malformed('code and its scope do not fill their value');
      return end;
    }
    case Type.regex:
      return afterCString(bytes, afterCString(bytes, at, limit), limit);
    default:
      throw malformed(`unknown type ${type}`);
  }
}

/** The offset of the zero that closes the document starting at `at`. Its first field is at `at + 4`. */
export function closingOffset(bytes: Buffer, at = 0): number {
  const last = at + lengthAt(bytes, at, 5, bytes.length) - 1;
  if (bytes[last] !== 0) throw malformed('a document does not end where its length says');
  return last;
}

/** The field at `start`, which must end by `limit`, its document's closing offset. */
export function elementAt(bytes: Buffer, start: number, limit: number): Element {
  const type = bytes[start] ?? 0;
  const value = afterCString(bytes, start + 1, limit);
  const end = valueEnd(bytes, type, value, limit);
  if (end > limit) throw malformed('a value runs past its document');
  return { type, start, value, end };
}

/** The fields of the document or array that starts at `at`. */
export function elements(bytes: Buffer, at = 0): Element[] {
  const limit = closingOffset(bytes, at);
  const found: Element[] = [];
  for (let start = at + 4; start < limit; ) {
    const element = elementAt(bytes, start, limit);
    found.push(element);
    start = element.end;
  }
  return found;
}

/** Compares without allocating. `name` must be ASCII. */
export function isNamed(bytes: Buffer, { start, value }: Element, name: string): boolean {
  if (value - start - 2 !== name.length) return false;
  for (let i = 0; i < name.length; i++) if (bytes[start + 1 + i] !== name.charCodeAt(i)) return false;
  return true;
}

/** The first field called `name` (ASCII) in the document that starts at `at`. */
export function find(bytes: Buffer, name: string, at = 0): Element | undefined {
  const limit = closingOffset(bytes, at);
  for (let start = at + 4; start < limit; ) {
    const element = elementAt(bytes, start, limit);
    if (isNamed(bytes, element, name)) return element;
    start = element.end;
  }
  return undefined;
}

export const nameOf = (bytes: Buffer, { start, value }: Element): string =>
  bytes.toString('utf8', start + 1, value - 1);

/** The text of a string field. */
export const stringOf = (bytes: Buffer, { value, end }: Element): string => bytes.toString('utf8', value + 4, end - 1);

/** A field's value, sharing memory with `bytes`. For a document or an array, that is a whole document. */
export const valueOf = (bytes: Buffer, { value, end }: Element): Buffer => bytes.subarray(value, end);

/** A whole field (type, name and value), sharing memory with `bytes`. */
export const bytesOf = (bytes: Buffer, { start, end }: Element): Buffer => bytes.subarray(start, end);

const NUL = Buffer.alloc(1);

/** Encodes one field from a value that is already encoded. */
export function field(type: number, name: string | Buffer, value: Uint8Array): Buffer {
  const nameEnd = 1 + Buffer.byteLength(name);
  const bytes = Buffer.allocUnsafe(nameEnd + 1 + value.length);
  bytes[0] = type;
  if (typeof name === 'string') bytes.write(name, 1);
  else bytes.set(name, 1);
  bytes[nameEnd] = 0;
  bytes.set(value, nameEnd + 1);
  return bytes;
}

/** Encodes fields from plain values, without a document around them. */
export const serializeFields = (values: Document): Buffer => asBuffer(serialize(values)).subarray(4, -1);

export function stringValue(text: string | Buffer): Buffer {
  const value =
    typeof text === 'string' ? Buffer.from(`\0\0\0\0${text}\0`) : Buffer.concat([Buffer.alloc(4), text, NUL]);
  value.writeInt32LE(value.length - 4);
  return value;
}

export function doubleValue(double: number): Buffer {
  const bytes = Buffer.allocUnsafe(8);
  bytes.writeDoubleLE(double);
  return bytes;
}

/** Wraps encoded fields into a document. */
export function documentOf(fields: readonly Uint8Array[]): Buffer {
  const bytes = Buffer.allocUnsafe(fields.reduce((sum, { length }) => sum + length, 5));
  let at = bytes.writeInt32LE(bytes.length);
  for (const each of fields) {
    bytes.set(each, at);
    at += each.length;
  }
  bytes[at] = 0;
  return bytes;
}

/** Wraps encoded documents into an array's value. */
export function arrayOf(documents: readonly Uint8Array[]): Buffer {
  return documentOf(documents.map((document, index) => field(Type.document, String(index), document)));
}

/** A document that holds only the `_id` of this one. */
export function idDocument(document: Buffer): Buffer {
  const id = find(document, '_id');
  if (!id) throw new TildeError('INVALID_DOCUMENT', 'The document has no _id.', 'Give it an _id.');
  return documentOf([bytesOf(document, id)]);
}
