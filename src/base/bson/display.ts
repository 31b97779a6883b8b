// Raw BSON as JSON that reads back as the same bytes, also after any JSON parser has had it. It is relaxed Extended JSON
// where that is enough, then canonical, and then one of the forms in `escapes.ts`. The `bson` package cannot do this:
// it throws on some documents that MongoDB stores, and its relaxed form loses types.
import { Decimal128 } from 'bson';
import { printable } from '../quote.ts';
import { ARRAY_FIELDS, BSON_VALUE, FIELD_ORDER, FIELDS, valueText } from './escapes.ts';
import { type Element, elements, find, isNamed, OLD_BINARY_SUBTYPE, Type, valueOf } from './raw.ts';
import { displayText } from './text.ts';
import { hasReservedNames, wrappers } from './wrappers.ts';

const MAX_DESCRIPTION_CHARS = 120;
const LAST_ISO_DATE_MS = BigInt(Date.UTC(10_000, 0) - 1);

/** `plain` shows a number of any type as a JSON number, for what is never written back: an argument or an option. */
type Numbers = 'exact' | 'plain';

const displayFields = (bytes: Buffer, fields: Element[], numbers: Numbers) =>
  fields.map(
    (item) => [displayText(bytes, item.start + 1, item.value - 1), displayValue(bytes, item, numbers)] as const,
  );

export function displayDocument(document: Buffer, numbers: Numbers = 'exact'): Record<string, unknown> {
  const fields = displayFields(document, elements(document), numbers);
  const names = fields.map(([name]) => name);
  if (!names.every((name) => typeof name === 'string') || hasReservedNames(names)) return { [FIELDS]: fields };
  // `fromEntries` keeps a field called `__proto__`, which an assignment would not.
  const shown = Object.fromEntries(fields) as Record<string, unknown>;
  const keys = Object.keys(shown);
  if (keys.length < names.length) return { [FIELDS]: fields };
  // JavaScript puts names that look like integers first.
  if (keys.some((key, index) => key !== names[index])) shown[FIELD_ORDER] = names;
  return shown;
}

export function displayValue(bytes: Buffer, element: Element, numbers: Numbers = 'exact'): unknown {
  const { type, value, end } = element;
  switch (type) {
    case Type.string:
      return displayText(bytes, value + 4, end - 1);
    case Type.int32:
      return bytes.readInt32LE(value);
    case Type.int64: {
      const long = bytes.readBigInt64LE(value);
      const number = Number(long);
      const isPlain = Number.isSafeInteger(number) && (numbers === 'plain' || number !== (number | 0));
      return isPlain ? number : { $numberLong: String(long) };
    }
    case Type.double: {
      const double = bytes.readDoubleLE(value);
      return Number.isNaN(double) ? checked('$numberDouble', 'NaN', bytes, element) : displayDouble(double, numbers);
    }
    case Type.decimal128:
      return checked('$numberDecimal', new Decimal128(valueOf(bytes, element)).toString(), bytes, element);
    case Type.boolean:
      return bytes[value] !== 0;
    case Type.document:
      return displayDocument(valueOf(bytes, element), numbers);
    case Type.array: {
      const items = elements(bytes, value);
      return items.every((item, index) => isNamed(bytes, item, String(index)))
        ? items.map((item) => displayValue(bytes, item, numbers))
        : { [ARRAY_FIELDS]: displayFields(bytes, items, numbers) };
    }
    case Type.objectId:
      return { $oid: bytes.toString('hex', value, end) };
    case Type.date:
      return { $date: displayDate(bytes.readBigInt64LE(value)) };
    case Type.timestamp:
      return { $timestamp: { t: bytes.readUInt32LE(value + 4), i: bytes.readUInt32LE(value) } };
    case Type.binary:
      return displayBinary(bytes, element);
    case Type.regex: {
      const [pattern, options] = bytes.toString('utf8', value, end).split('\0');
      return checked('$regularExpression', { pattern, options }, bytes, element);
    }
    case Type.symbol:
      return { $symbol: displayText(bytes, value + 4, end - 1) };
    case Type.code:
      return { $code: displayText(bytes, value + 4, end - 1) };
    case Type.codeWithScope: {
      const scope = value + 8 + bytes.readInt32LE(value + 4);
      return {
        $code: displayText(bytes, value + 8, scope - 1),
        $scope: displayDocument(bytes.subarray(scope, end), numbers),
      };
    }
    case Type.dbPointer: {
      const $id = { $oid: bytes.toString('hex', end - 12, end) };
      return { $dbPointer: { $ref: displayText(bytes, value + 4, end - 13), $id } };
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

const displayBytes = (bytes: Buffer, { type, value, end }: Element) => ({
  [BSON_VALUE]: { type, hex: bytes.toString('hex', value, end) },
});

/** The wrapper, unless it would read back as other bytes: a NaN has many encodings, and a regex may have any flags. */
function checked(wrapper: string, content: unknown, bytes: Buffer, element: Element): unknown {
  const isExact = wrappers.get(wrapper)?.encode(content)?.equals(valueOf(bytes, element));
  return isExact ? { [wrapper]: content } : displayBytes(bytes, element);
}

function displayDouble(double: number, numbers: Numbers): unknown {
  if (Object.is(double, -0)) return { $numberDouble: '-0.0' };
  // Past 2^53 JSON prints rounded digits, which a reader with exact integers takes for another number.
  if (Math.abs(double) > Number.MAX_SAFE_INTEGER) return { $numberDouble: String(double) };
  return Number.isInteger(double) && numbers === 'exact' ? { $numberDouble: `${double}.0` } : double;
}

function displayDate(timeMs: bigint): unknown {
  if (timeMs < 0n || timeMs > LAST_ISO_DATE_MS) return { $numberLong: String(timeMs) };
  return new Date(Number(timeMs)).toISOString().replace('.000Z', 'Z');
}

function displayBinary(bytes: Buffer, element: Element): unknown {
  const { value, end } = element;
  const isOld = bytes[value + 4] === OLD_BINARY_SUBTYPE;
  const data = value + (isOld ? 9 : 5);
  if (isOld && (data > end || bytes.readInt32LE(data - 4) !== end - data)) return displayBytes(bytes, element);
  return {
    $binary: { base64: bytes.toString('base64', data, end), subType: bytes.toString('hex', value + 4, value + 5) },
  };
}

/** Null for a document without an `_id`. */
export function displayId(document: Buffer): unknown {
  const id = find(document, '_id');
  return id ? displayValue(document, id) : null;
}

/** The `_id` on one short line, with no character that a terminal would act on. */
export function describeId(document: Buffer): string {
  return printable(valueText(displayId(document)), MAX_DESCRIPTION_CHARS);
}
