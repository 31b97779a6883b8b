// What mongosh's names mean, as Extended JSON. The values are checked when they are encoded.
import { randomUUID } from 'node:crypto';
import { ObjectId } from 'bson';
import { readIsoTime } from '../refs/iso-time.ts';

interface Constructor {
  example: string;
  maxArguments: number;
  /** Undefined where the arguments do not fit. */
  build(...args: unknown[]): unknown;
}

export const constants = new Map<string, unknown>([
  ['true', true],
  ['false', false],
  ['null', null],
  ['NaN', Number.NaN],
  ['Infinity', Number.POSITIVE_INFINITY],
  ['MinKey', { $minKey: 1 }],
  ['MaxKey', { $maxKey: 1 }],
]);

/** A number's digits as they were typed, so that `Decimal128(0.10)` never passes through a double. */
function digits(value: unknown): unknown {
  if (typeof value === 'number' || typeof value === 'bigint') return Object.is(value, -0) ? '-0' : String(value);
  return value instanceof Object && '$numberDouble' in value ? value.$numberDouble : value;
}

function binary(encoding: 'base64' | 'hex', text: unknown, subtype: unknown = 0): unknown {
  if (typeof text !== 'string' || typeof subtype !== 'number') return undefined;
  if (encoding === 'hex' && (text.length % 2 !== 0 || /[^0-9a-f]/i.test(text))) return undefined;
  const base64 = encoding === 'hex' ? Buffer.from(text, 'hex').toString('base64') : text;
  return { $binary: { base64, subType: subtype.toString(16) } };
}

/** `ISODate` takes a time without a zone as UTC. `new Date` would take it as local time, so there it is refused. */
function isoDate(value: unknown = Date.now()): unknown {
  return { $date: (typeof value === 'string' ? readIsoTime(value)?.timeMs : undefined) ?? value };
}

function dbRef($ref: unknown, $id: unknown, $db: unknown): unknown {
  if (typeof $ref !== 'string' || $id === undefined) return undefined;
  return $db === undefined ? { $ref, $id } : { $ref, $id, $db };
}

const table: [names: string, example: string, maxArguments: number, build: Constructor['build']][] = [
  ['ObjectId ObjectID', '"507f1f77bcf86cd799439011"', 1, ($oid = new ObjectId().toHexString()) => ({ $oid })],
  ['ISODate', '"2026-12-30T10:00:00Z"', 1, isoDate],
  ['Date', '"2026-12-30T10:00:00Z"', 1, ($date = Date.now()) => ({ $date })],
  ['NumberInt Int32', '42', 1, (value = 0) => ({ $numberInt: digits(value) })],
  ['NumberLong Long Long.fromString', '"42"', 1, (value = 0) => ({ $numberLong: digits(value) })],
  ['Double', '1.5', 1, (value = 0) => ({ $numberDouble: digits(value) })],
  ['NumberDecimal Decimal128 Decimal128.fromString', '"9.99"', 1, (value = 0) => ({ $numberDecimal: digits(value) })],
  ['UUID', '"3b241101-e2bb-4255-8caf-4136c566a962"', 1, ($uuid = randomUUID()) => ({ $uuid })],
  ['BinData', '0, "AQID"', 2, (subtype, text) => binary('base64', text, subtype)],
  ['HexData', '0, "010203"', 2, (subtype, text) => binary('hex', text, subtype)],
  ['MD5', '"d41d8cd98f00b204e9800998ecf8427e"', 1, (text) => binary('hex', text, 5)],
  ['Binary.createFromBase64', '"AQID", 0', 2, (text, subtype) => binary('base64', text, subtype)],
  ['Binary.createFromHexString', '"010203", 0', 2, (text, subtype) => binary('hex', text, subtype)],
  ['Timestamp', '{t: 1700000000, i: 1}', 2, (t = 0, i = 0) => ({ $timestamp: t instanceof Map ? t : { t, i } })],
  ['RegExp BSONRegExp', '"^a", "i"', 2, (pattern, options = '') => ({ $regularExpression: { pattern, options } })],
  ['Code', '"x + 1", {x: 1}', 2, ($code, $scope) => ($scope === undefined ? { $code } : { $code, $scope })],
  ['BSONSymbol', '"text"', 1, ($symbol) => ({ $symbol })],
  ['DBRef', '"users", ObjectId("507f1f77bcf86cd799439011")', 3, dbRef],
  ['MinKey', '', 0, () => constants.get('MinKey')],
  ['MaxKey', '', 0, () => constants.get('MaxKey')],
];

export const constructors = new Map<string, Constructor>(
  table.flatMap(([names, example, maxArguments, build]) =>
    names.split(' ').map((name) => [name, { example, maxArguments, build }]),
  ),
);
