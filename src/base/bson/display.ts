// Raw BSON as Extended JSON. The `bson` package cannot do this: it throws on some documents that MongoDB stores, and
// rounds longs in its relaxed form.
import { Decimal128 } from 'bson';
import { printable } from '../quote.ts';
import { type Element, elements, find, nameOf, OLD_BINARY_SUBTYPE, stringOf, Type, valueOf } from './raw.ts';

const MAX_DESCRIPTION_CHARS = 120;
const LAST_ISO_DATE_MS = BigInt(Date.UTC(10_000, 0) - 1);

const sources = new WeakMap<object, Buffer>();

/** Relaxed Extended JSON wherever that loses no value, and canonical elsewhere. */
export function displayDocument(document: Buffer): Record<string, unknown> {
  // `fromEntries` keeps a field called `__proto__`, which an assignment would not.
  const shown = Object.fromEntries(
    elements(document).map((item) => [nameOf(document, item), displayValue(document, item)]),
  );
  sources.set(shown, document);
  return shown;
}

/** The bytes behind a displayed document, for a reply that can carry them. */
export const sourceOf = (shown: object): Buffer | undefined => sources.get(shown);

export function displayValue(bytes: Buffer, element: Element): unknown {
  const { type, value, end } = element;
  switch (type) {
    case Type.string:
      return stringOf(bytes, element);
    case Type.int32:
      return bytes.readInt32LE(value);
    case Type.int64: {
      const long = bytes.readBigInt64LE(value);
      return Number.isSafeInteger(Number(long)) ? Number(long) : { $numberLong: String(long) };
    }
    case Type.double:
      return displayDouble(bytes.readDoubleLE(value));
    case Type.decimal128:
      return { $numberDecimal: new Decimal128(valueOf(bytes, element)).toString() };
    case Type.boolean:
      return bytes[value] !== 0;
    case Type.document:
      return displayDocument(valueOf(bytes, element));
    case Type.array:
      return elements(bytes, value).map((item) => displayValue(bytes, item));
    case Type.objectId:
      return { $oid: bytes.toString('hex', value, end) };
    case Type.date:
      return { $date: displayDate(bytes.readBigInt64LE(value)) };
    case Type.timestamp:
      return { $timestamp: { t: bytes.readUInt32LE(value + 4), i: bytes.readUInt32LE(value) } };
    case Type.binary:
      return { $binary: displayBinary(bytes, element) };
    case Type.regex: {
      const [pattern, options] = bytes.toString('utf8', value, end).split('\0');
      return { $regularExpression: { pattern, options } };
    }
    case Type.symbol:
      return { $symbol: stringOf(bytes, element) };
    case Type.code:
      return { $code: stringOf(bytes, element) };
    case Type.codeWithScope: {
      const scope = value + 8 + bytes.readInt32LE(value + 4);
      return {
        $code: bytes.toString('utf8', value + 8, scope - 1),
        $scope: displayDocument(bytes.subarray(scope, end)),
      };
    }
    case Type.dbPointer: {
      const $id = { $oid: bytes.toString('hex', end - 12, end) };
      return { $dbPointer: { $ref: bytes.toString('utf8', value + 4, end - 13), $id } };
    }
    case Type.undefined:
      return { $undefined: true };
    case Type.minKey:
      return { $minKey: 1 };
    case Type.maxKey:
      return { $maxKey: 1 };
    default:
      return null;
  }
}

function displayDouble(double: number): unknown {
  if (Object.is(double, -0)) return { $numberDouble: '-0.0' };
  // Past 2^53 JSON prints rounded digits, which a reader with exact integers takes for another number.
  return Math.abs(double) <= Number.MAX_SAFE_INTEGER ? double : { $numberDouble: String(double) };
}

function displayDate(timeMs: bigint): unknown {
  if (timeMs < 0n || timeMs > LAST_ISO_DATE_MS) return { $numberLong: String(timeMs) };
  return new Date(Number(timeMs)).toISOString().replace('.000Z', 'Z');
}

function displayBinary(bytes: Buffer, { value, end }: Element): unknown {
  const data = value + 5;
  const repeatsLength =
    bytes[value + 4] === OLD_BINARY_SUBTYPE && data + 4 <= end && bytes.readInt32LE(data) === end - data - 4;
  return {
    base64: bytes.toString('base64', repeatsLength ? data + 4 : data, end),
    subType: bytes.toString('hex', value + 4, data),
  };
}

/** Null for a document without an `_id`. */
export function displayId(document: Buffer): unknown {
  const id = find(document, '_id');
  return id ? displayValue(document, id) : null;
}

/** The `_id` on one short line, with no character that a terminal would act on. */
export function describeId(document: Buffer): string {
  return printable(JSON.stringify(displayId(document)), MAX_DESCRIPTION_CHARS);
}
