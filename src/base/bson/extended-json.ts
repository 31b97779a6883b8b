// Encodes an Extended JSON value as raw BSON.
import { TildeError } from '../errors.ts';
import { quote } from '../quote.ts';
import { displayValue } from './display.ts';
import { ARRAY_FIELDS, BSON_VALUE, FIELD_ORDER, FIELDS } from './escapes.ts';
import { documentOf, doubleValue, field, Type } from './raw.ts';
import {
  bsonValue,
  integerValue,
  isWrapperName,
  type Members,
  membersOf,
  modernised,
  NO_BYTES,
  textOf,
  textValue,
  wrappers,
} from './wrappers.ts';

/** A BSON value without a name. */
export interface Value {
  type: number;
  value: Buffer;
}

/** A value that arrived as BSON, from a driver, and so keeps its bytes. */
export class ExactValue implements Value {
  readonly type: number;
  readonly value: Buffer;

  constructor({ type, value }: Value) {
    this.type = type;
    this.value = value;
  }

  toJSON(): unknown {
    return displayValue(this.value, { type: this.type, start: 0, value: 0, end: this.value.length });
  }
}

/** MongoDB's limits for a stored document. The document itself is the first level. */
export const MAX_DOCUMENT_BYTES = 16 * 1024 * 1024;
export const MAX_DEPTH = 180;
/** As JSON, a list of pairs takes three levels for each of a document's, a scope one more, and the last wrapper a few. */
export const MAX_JSON_DEPTH = 4 * MAX_DEPTH + 4;

/** Where a value is, for messages: `subject` is such as "Document 2". */
export interface Spot {
  subject: string;
  path: string[];
}

export function refusal({ subject, path }: Spot, what: string, hint: string): TildeError {
  const where = path.length > 0 ? `${subject}, at ${quote(path.join('.'))},` : subject;
  return new TildeError('INVALID_DOCUMENT', `${where} ${what}.`, hint);
}

export function encodeValue(input: unknown, spot: Spot): Value {
  if (input instanceof ExactValue) return input;
  if (input === null) return { type: Type.null, value: NO_BYTES };
  if (typeof input === 'boolean') return { type: Type.boolean, value: Buffer.of(Number(input)) };
  if (typeof input === 'number') return encodeNumber(input, spot);
  if (typeof input === 'bigint') return encodeBigInteger(input, spot);
  if (typeof input === 'string') {
    const value = textValue(input);
    if (!value) throw refusal(spot, 'has half of a surrogate pair', 'Complete or remove that \\u escape.');
    return { type: Type.string, value };
  }
  if (Array.isArray(input)) return { type: Type.array, value: encodeFields(input.entries(), spot) };
  const fields = membersOf(input);
  if (!fields) throw refusal(spot, 'is not a JSON value', 'Give it as Extended JSON, such as {"$oid": "..."}.');
  return (
    encodeWrapper(modernised(fields), spot) ?? { type: Type.document, value: encodeFields(inOrder(fields, spot), spot) }
  );
}

/** Fields that the list leaves out come last, so that a program can add and remove fields without a look at it. */
function inOrder(fields: Members, spot: Spot): Iterable<[string, unknown]> {
  if (!fields.has(FIELD_ORDER)) return fields;
  const order = fields.get(FIELD_ORDER);
  if (!Array.isArray(order) || !order.every((name) => typeof name === 'string')) {
    throw refusal(spot, `has a ${FIELD_ORDER} that is not a list of names`, 'Give one such as ["2025", "2024"].');
  }
  const names = [...new Set([...order, ...fields.keys()])].filter((name) => name !== FIELD_ORDER && fields.has(name));
  return names.map((name) => [name, fields.get(name)]);
}

function encodeNumber(number: number, spot: Spot): Value {
  if (!Number.isInteger(number) || Object.is(number, -0) || Math.abs(number) > 2 ** 63) {
    return { type: Type.double, value: doubleValue(number) };
  }
  const int32 = integerValue(number, 32);
  if (int32) return { type: Type.int32, value: int32 };
  const int64 = integerValue(number, 64);
  if (int64) return { type: Type.int64, value: int64 };
  throw refusal(
    spot,
    'is an integer too large for a JSON number, so it may have lost digits',
    'Write it as {"$numberLong": "..."} or {"$numberDouble": "..."}.',
  );
}

function encodeBigInteger(integer: bigint, spot: Spot): Value {
  const int64 = integerValue(integer, 64);
  if (int64) return { type: Type.int64, value: int64 };
  const double = Number(integer);
  if (Number.isFinite(double) && BigInt(double) === integer) return { type: Type.double, value: doubleValue(double) };
  throw refusal(spot, 'is an integer too large for 64 bits', 'Write Decimal128("..."), or Double("...") to round it.');
}

function encodeWrapper(fields: Members, spot: Spot): Value | undefined {
  const name = fields.keys().find(isWrapperName);
  if (name === undefined) return undefined;
  const hasScope = name === '$code' && membersOf(fields.get('$scope')) !== undefined;
  if (fields.size > (hasScope ? 2 : 1)) {
    throw refusal(spot, `has other fields beside ${name}`, `Give ${name} a document of its own.`);
  }
  const content = fields.get(name);
  const invalid = (expects: string): never => {
    throw refusal(spot, `is not a valid ${name.slice(1)} value`, `Give ${expects}.`);
  };
  if (name === BSON_VALUE) return bsonValue(content) ?? invalid('it as Tilde printed it');
  if (name === FIELDS || name === ARRAY_FIELDS) {
    const pairs = isPairs(content) ? content : invalid('pairs of a name and a value, such as [["a", 1], ["a", 2]]');
    return { type: name === FIELDS ? Type.document : Type.array, value: encodeFields(pairs, spot) };
  }
  const { type, expects, encode } = wrappers.get(name)!;
  const value = encode(content) ?? invalid(expects);
  if (!hasScope) return { type, value };
  const scope = encodeScope(fields.get('$scope'), spot) ?? invalid('a document as its $scope');
  const withScope = Buffer.concat([Buffer.alloc(4), value, scope]);
  withScope.writeInt32LE(withScope.length);
  return { type: Type.codeWithScope, value: withScope };
}

const isPairs = (content: unknown): content is [unknown, unknown][] =>
  Array.isArray(content) &&
  content.every((pair) => Array.isArray(pair) && pair.length === 2 && typeof pair[0] !== 'number');

function encodeScope(input: unknown, spot: Spot): Buffer | undefined {
  // Code that is its own scope would recurse without ever passing the check on depth.
  if (membersOf(input)?.has('$code')) return undefined;
  const { type, value } = encodeValue(input, spot);
  return type === Type.document ? value : undefined;
}

function encodeFields(fields: Iterable<[unknown, unknown]>, spot: Spot): Buffer {
  if (spot.path.length >= MAX_DEPTH) {
    throw refusal(spot, `nests deeper than MongoDB's ${MAX_DEPTH} levels`, 'Flatten the document.');
  }
  const encoded: Buffer[] = [];
  let length = 5;
  for (const [key, input] of fields) {
    const name = typeof key === 'number' ? String(key) : textOf(key);
    spot.path.push(typeof key === 'string' ? key : String(name ?? '?'));
    if (name === undefined || name.includes('\0')) {
      throw refusal(spot, 'has a NUL or half of a surrogate pair in its name', 'Rename the field.');
    }
    const { type, value } = encodeValue(input, spot);
    spot.path.pop();
    const bytes = field(type, name, value);
    encoded.push(bytes);
    length += bytes.length;
    checkSize(length, spot);
  }
  return documentOf(encoded);
}

export function checkSize(length: number, spot: Spot): void {
  if (length > MAX_DOCUMENT_BYTES) {
    throw refusal(spot, "is larger than MongoDB's limit of 16 MB", 'Split it into several documents.');
  }
}
