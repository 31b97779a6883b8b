// Extended JSON's wrappers, such as `{$oid}`. The `bson` package rounds, wraps or skips a bad value; these refuse it.
import { BSONError, Decimal128 } from 'bson';
import { readIsoTime } from '../refs/iso-time.ts';
import { ARRAY_FIELDS, BSON_VALUE, FIELD_ORDER, FIELDS, STRING_BYTES } from './escapes.ts';
import { doubleValue, OLD_BINARY_SUBTYPE, stringValue, Type } from './raw.ts';
import { percentDecoded } from './text.ts';

/** A document that is not yet encoded. */
export type Members = ReadonlyMap<string, unknown>;

interface Wrapper {
  type: number;
  /** What a valid value is, for messages. */
  expects: string;
  /** Undefined for a value that is not valid. */
  encode: (value: unknown) => Buffer | undefined;
}

const UUID_SUBTYPE = 4;
export const NO_BYTES = Buffer.alloc(0);

/** A document's fields, from a Map or a plain object. */
export function membersOf(value: unknown): Members | undefined {
  if (value instanceof Map) return value;
  if (typeof value !== 'object' || value === null) return undefined;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || prototype === Object.prototype ? new Map(Object.entries(value)) : undefined;
}

/** The values of a document that has these names and no others, or else nothing. */
function exactly(value: unknown, ...names: string[]): unknown[] {
  const fields = membersOf(value);
  return fields?.size === names.length ? names.map((name) => fields.get(name)) : [];
}

const matches = (value: unknown, pattern: RegExp): value is string => typeof value === 'string' && pattern.test(value);

export function integerValue(value: unknown, bits: 32 | 64): Buffer | undefined {
  if (bits === 32 && typeof value === 'number' && value === (value | 0)) {
    const small = Buffer.allocUnsafe(4);
    small.writeInt32LE(value);
    return small;
  }
  const exact = typeof value === 'bigint' || Number.isSafeInteger(value) || matches(value, /^[+-]?\d{1,30}$/);
  if (!exact) return undefined;
  const integer = BigInt(value as bigint | number | string);
  if (BigInt.asIntN(bits, integer) !== integer) return undefined;
  const bytes = Buffer.allocUnsafe(8);
  bytes.writeBigInt64LE(integer);
  return bytes.subarray(0, bits / 8);
}

/** A well-formed string, or the bytes of `{$stringBytes}`. */
export function textOf(value: unknown): string | Buffer | undefined {
  if (typeof value === 'string') return value.isWellFormed() ? value : undefined;
  return percentDecoded(exactly(value, STRING_BYTES)[0]);
}

export function textValue(value: unknown): Buffer | undefined {
  const text = textOf(value);
  return text === undefined ? undefined : stringValue(text);
}

function double(value: unknown): Buffer | undefined {
  if (typeof value === 'number' || matches(value, /^(?:[+-]?Infinity|NaN)$/)) return doubleValue(Number(value));
  const finite = matches(value, /^[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/i) && Number.isFinite(Number(value));
  return finite ? doubleValue(Number(value)) : undefined;
}

function decimal(value: unknown): Buffer | undefined {
  try {
    return typeof value === 'string' ? Buffer.from(Decimal128.fromString(value).bytes) : undefined;
  } catch (error) {
    if (BSONError.isBSONError(error)) return undefined;
    throw error;
  }
}

const objectId = (value: unknown) => (matches(value, /^[0-9a-f]{24}$/i) ? Buffer.from(value, 'hex') : undefined);

function date(value: unknown): Buffer | undefined {
  if (typeof value !== 'string') return integerValue(exactly(value, '$numberLong')[0] ?? value, 64);
  const time = readIsoTime(value);
  return time && (time.hasZone || !time.hasClock) ? integerValue(time.timeMs, 64) : undefined;
}

function binaryValue(subtype: number, data: Buffer): Buffer {
  const header = Buffer.alloc(subtype === OLD_BINARY_SUBTYPE ? 9 : 5);
  header.writeInt32LE(header.length - 5 + data.length);
  header[4] = subtype;
  if (subtype === OLD_BINARY_SUBTYPE) header.writeInt32LE(data.length, 5);
  return Buffer.concat([header, data]);
}

function binary(value: unknown): Buffer | undefined {
  const [base64, subtype] = exactly(value, 'base64', 'subType');
  if (typeof base64 !== 'string' || !matches(subtype, /^[0-9a-f]{1,2}$/i)) return undefined;
  // Node skips what is not base64, so check that every character was used.
  const data = Buffer.from(base64, 'base64');
  const canonical = data.toString('base64');
  const valid = canonical === base64.padEnd(canonical.length, '=');
  return valid ? binaryValue(Number.parseInt(subtype, 16), data) : undefined;
}

function uuid(value: unknown): Buffer | undefined {
  if (!matches(value, /^[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$/i)) return undefined;
  return binaryValue(UUID_SUBTYPE, Buffer.from(value.replaceAll('-', ''), 'hex'));
}

function timestamp(value: unknown): Buffer | undefined {
  const [t, i] = exactly(value, 't', 'i');
  if (typeof t !== 'number' || typeof i !== 'number' || t !== t >>> 0 || i !== i >>> 0) return undefined;
  return integerValue(BigInt.asIntN(64, (BigInt(t) << 32n) | BigInt(i)), 64);
}

function regex(value: unknown): Buffer | undefined {
  const [pattern, options] = exactly(value, 'pattern', 'options');
  if (typeof pattern !== 'string' || pattern.includes('\0') || !pattern.isWellFormed()) return undefined;
  return matches(options, /^[ilmsux]*$/)
    ? Buffer.from(`${pattern}\0${options.split('').sort().join('')}\0`)
    : undefined;
}

function dbPointer(value: unknown): Buffer | undefined {
  const [ref, id] = exactly(value, '$ref', '$id');
  const namespace = textValue(ref);
  const target = objectId(exactly(id, '$oid')[0]);
  return namespace && target && Buffer.concat([namespace, target]);
}

const only = (expected: unknown) => (value: unknown) => (value === expected ? NO_BYTES : undefined);

const table: [name: string, type: number, encode: Wrapper['encode'], expects: string][] = [
  ['$oid', Type.objectId, objectId, 'an ObjectId of 24 hexadecimal digits'],
  ['$numberInt', Type.int32, (value) => integerValue(value, 32), 'a whole number that fits in 32 bits'],
  ['$numberLong', Type.int64, (value) => integerValue(value, 64), 'a whole number that fits in 64 bits, in quotes'],
  ['$numberDouble', Type.double, double, 'a number that fits in a double'],
  ['$numberDecimal', Type.decimal128, decimal, 'a decimal of at most 34 digits, in quotes'],
  ['$date', Type.date, date, 'a date that exists, with its time zone, such as "2026-12-30T10:00:00Z"'],
  ['$binary', Type.binary, binary, 'base64 with a one-byte subtype, such as {base64: "AQID", subType: "00"}'],
  ['$uuid', Type.binary, uuid, 'a UUID of 32 hexadecimal digits'],
  ['$timestamp', Type.timestamp, timestamp, 'a timestamp of two unsigned 32-bit numbers, such as {t: 1, i: 1}'],
  ['$regularExpression', Type.regex, regex, 'a pattern without NUL characters, and options among i, l, m, s, u and x'],
  ['$symbol', Type.symbol, textValue, 'a string'],
  ['$code', Type.code, textValue, 'code as a string'],
  ['$dbPointer', Type.dbPointer, dbPointer, 'a pointer such as {$ref: "users", $id: {$oid: "..."}}'],
  [
    STRING_BYTES,
    Type.string,
    (value) => textValue({ [STRING_BYTES]: value }),
    'percent-encoded ASCII, such as "caf%E9"',
  ],
  ['$undefined', Type.undefined, only(true), '{$undefined: true}'],
  ['$minKey', Type.minKey, only(1), '{$minKey: 1}'],
  ['$maxKey', Type.maxKey, only(1), '{$maxKey: 1}'],
];

export const wrappers = new Map<string, Wrapper>(
  table.map(([name, type, encode, expects]) => [name, { type, encode, expects }]),
);

/** The types that have encodings which no wrapper gives, each with what makes its bytes one whole value. */
const wholeValues = new Map<unknown, (bytes: Buffer) => boolean>([
  [Type.double, (bytes) => bytes.length === 8],
  [Type.decimal128, (bytes) => bytes.length === 16],
  [Type.binary, (bytes) => bytes.length >= 5 && bytes.readInt32LE() === bytes.length - 5],
  [Type.regex, (bytes) => bytes.length >= 2 && bytes.indexOf(0, bytes.indexOf(0) + 1) === bytes.length - 1],
]);

/** Reads what `$bsonValue` holds. */
export function bsonValue(content: unknown): { type: number; value: Buffer } | undefined {
  const [type, hex] = exactly(content, 'type', 'hex');
  if (typeof hex !== 'string') return undefined;
  const value = Buffer.from(hex, 'hex');
  return value.length * 2 === hex.length && wholeValues.get(type)?.(value)
    ? { type: type as number, value }
    : undefined;
}

/** Whether an object with this name in it is a wrapper, and not a document. */
export const isWrapperName = (name: string): boolean =>
  name.startsWith('$') && (wrappers.has(name) || name === FIELDS || name === ARRAY_FIELDS || name === BSON_VALUE);

/** Whether an object with these names could be read as anything but the document with those fields. */
export const hasReservedNames = (names: string[]): boolean =>
  names.some((name) => isWrapperName(name) || name === FIELD_ORDER) ||
  (names.length === 2 && names.includes('$regex') && names.includes('$options'));

/** Rewrites the two wrappers that older tools spell with two fields. */
export function modernised(fields: Members): Members {
  if (fields.size !== 2) return fields;
  const [base64, subType] = exactly(fields, '$binary', '$type');
  if (typeof base64 === 'string' && subType !== undefined) return new Map([['$binary', { base64, subType }]]);
  const [pattern, options] = exactly(fields, '$regex', '$options');
  if (typeof pattern === 'string' && options !== undefined) {
    return new Map([['$regularExpression', { pattern, options }]]);
  }
  return fields;
}
