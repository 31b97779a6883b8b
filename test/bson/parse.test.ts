import { inspect } from 'node:util';
import {
  Binary,
  BSON,
  BSONRegExp,
  BSONSymbol,
  Code,
  DBRef,
  Decimal128,
  Double,
  EJSON,
  Int32,
  Long,
  MaxKey,
  MinKey,
  ObjectId,
  Timestamp,
  UUID,
} from 'bson';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { MAX_DEPTH, MAX_DOCUMENT_BYTES } from '../../src/base/bson/extended-json.ts';
import { parseId, parseValue } from '../../src/base/bson/parse.ts';
import { MAX_TEXT_CHARS, MAX_TEXT_VALUES } from '../../src/base/bson/shell-syntax.ts';
import { parseDocuments } from '../support/parse.ts';
import { bson, decimal, double, encoded, nested, pairs, SEED, thrown } from './samples.ts';
import { insertRaw, useDatabase } from './upstream.ts';

const HEX = '507f1f77bcf86cd799439011';
const UUID_TEXT = '3b241101-e2bb-4255-8caf-4136c566a962';
const TIME = new Date('2026-12-30T10:00:00Z');

const everyType = {
  _id: new ObjectId(HEX),
  text: [`both ' and "`, 'a long line\n'.repeat(12), '😀'],
  numbers: [
    new Int32(1),
    new Double(1),
    new Double(-0),
    new Double(Number.NaN),
    Long.MIN_VALUE,
    new Decimal128('1.10'),
  ],
  binaries: [new Binary(Buffer.of(1, 2), 0x80), new Binary(Buffer.of(1), 2), new UUID(UUID_TEXT)],
  others: [
    new Timestamp({ t: 2 ** 32 - 1, i: 1 }),
    new BSONRegExp('a b', 'ix'),
    new BSONSymbol('s'),
    new MinKey(),
    new MaxKey(),
  ],
  code: [new Code('x'), new Code('x', { x: 'y' })],
  ref: new DBRef('users', new ObjectId(HEX), 'shop'),
};

test('every type survives canonical Extended JSON, as text or parsed', () => {
  const document = { ...everyType, dates: [TIME, new Date(-1)] };
  expect(parseDocuments(EJSON.stringify(document, { relaxed: false }))).toEqual([bson(document)]);
  expect(parseDocuments(EJSON.serialize(document, { relaxed: false }))).toEqual([bson(document)]);
});

test('every type survives being printed as in a shell', () => {
  expect(parseDocuments(inspect(everyType, { depth: null }))).toEqual([bson(everyType)]);
});

test('any JSON reads as JSON.parse reads it', async () => {
  await fc.assert(
    fc.property(fc.json(), (text) => {
      fc.pre(!/\d{16}|"\$|__proto__/.test(text));
      expect(BSON.deserialize(pairs(['v', parseValue(text)])).v).toEqual(JSON.parse(text));
    }),
    { seed: SEED, numRuns: 500 },
  );
});

test.each([
  ['2147483647', encoded(2 ** 31 - 1)],
  ['2147483648', encoded(2n ** 31n)],
  ['9007199254740993', encoded(2n ** 53n + 1n)],
  ['-9223372036854775808', encoded(-(2n ** 63n))],
  ['100000000000000000000', double(1e20)],
  ['5n', encoded(5n)],
  ['-0x1e', encoded(-30)],
  ['1_000', encoded(1000)],
  ['1.0', double(1)],
  ['-0', double(-0)],
  ['-Infinity', double(-Infinity)],
  ['NumberLong(9007199254740993)', encoded(2n ** 53n + 1n)],
  ['NumberInt("7")', encoded(7)],
  ['NumberDecimal(0.10)', decimal('0.10')],
  ['ISODate("2026-12-30T10:00:00")', encoded(TIME)],
  ['new Date("2026-12-30T12:00:00+02:00")', encoded(TIME)],
  ['new Date("2026-12-30")', encoded(new Date('2026-12-30'))],
  [`{"$date": ${TIME.getTime()}}`, encoded(TIME)],
  ['BinData(0, "AQ==")', encoded(Buffer.of(1))],
  ['HexData(0, "01")', encoded(Buffer.of(1))],
  ['{"$binary": "AQ==", "$type": "00"}', encoded(Buffer.of(1))],
  ['Timestamp(1, 2)', encoded(new Timestamp({ t: 1, i: 2 }))],
  ['MinKey', encoded(new MinKey())],
  ['{class: /^a\\//mi, function: [/b/]}', encoded({ class: /^a\//im, function: [/b/] })],
  ['{"$regex": "a", "$options": "i"}', encoded(/a/i)],
  ['{$set: {$regex: "a"}}', encoded({ $set: { $regex: 'a' } })],
  ['{b: 1, 2: 1, "1": 1, __proto__: 1}', nested(...['b', '2', '1', '__proto__'].map((name) => [name, encoded(1)]))],
])('reads %s', (text, expected) => {
  expect(parseValue(text)).toEqual(expected);
});

test.each([
  ['an array', '[{_id: 1}, {_id: 2},]'],
  ['one per line', '\ufeff{"_id":1}\r\n\r\n{"_id":2}\r\n'],
  ['pasted code', "// two\n{\n  '_id': 1, /* first */\n},\n{\u00a0_id: 2 };"],
  ['a parsed array', [{ _id: 1 }, { _id: 2 }]],
])('reads documents from %s', (_, input) => {
  expect(parseDocuments(input)).toEqual([bson({ _id: 1 }), bson({ _id: 2 })]);
});

test('the _id goes first, and a missing one is new each time', () => {
  expect(parseDocuments('{a: 1, _id: 2, b: 3}')).toEqual([bson({ _id: 2, a: 1, b: 3 })]);
  const [first, second] = parseDocuments('{a: 1} {a: 1}').map((bytes) => BSON.deserialize(bytes));
  expect(Object.entries(first)).toEqual([
    ['_id', expect.any(ObjectId)],
    ['a', 1],
  ]);
  expect(second._id).not.toEqual(first._id);
});

test.each([
  ['', 'holds no document'],
  ['{a: 1}\n{a: 1', 'line 2, column 6: expected "," or "}", but found the end'],
  ['{a: 1, "a": 2}', 'column 8: the field "a" appears twice'],
  ['{a: “b”}', 'column 5: unexpected character'],
  ['{a: Ada}', '"Ada" is not a value'],
  ['{a: 010}', 'column 5'],
  ['{a: 1 + 1}', 'but found "+"'],
  ['{a: `${1}`}', 'closing backtick'],
  ['{a: Math.random()}', '"Math.random" is not a BSON type'],
  ['{a: constructor()}', 'is not a BSON type'],
  ['{a: Long(1, 2)}', 'Long cannot take these arguments'],
  ['{a: undefined}', '"undefined" is not a value'],
  ['[{}, 5]', 'Document 2 is not a document'],
  ['{a: [{b: ObjectId("12")}]}', 'Document 1, at "a.0.b", is not a valid oid'],
  ['{a: NumberInt(2147483648)}', 'not a valid numberInt'],
  ['{a: Long("9223372036854775808")}', 'not a valid numberLong'],
  ['{a: Long(1.5)}', 'not a valid numberLong'],
  ['{a: 9223372036854775809}', 'too large for 64 bits'],
  ['{a: 1e999}', 'not a valid numberDouble'],
  [`{a: Decimal128("${'7'.repeat(35)}")}`, 'not a valid numberDecimal'],
  ['{a: ISODate("2026-02-30")}', 'not a valid date'],
  ['{a: new Date("2026-12-30T10:00:00")}', 'not a valid date'],
  ['{a: BinData(0, "A*Q=")}', 'not a valid binary'],
  ['{a: BinData(256, "")}', 'not a valid binary'],
  ['{a: Timestamp(-1, 0)}', 'not a valid timestamp'],
  ['{a: /b/g}', 'not a valid regularExpression'],
  [`{a: {$oid: "${HEX}", b: 1}}`, 'other fields beside $oid'],
  ['{"a\\u0000": 1}', 'NUL'],
  ['{a: "\\ud83d"}', 'surrogate'],
  ['{_id: {$undefined: true}}', 'undefined as its _id'],
  [{ a: 2 ** 53 }, 'may have lost digits'],
  [{ a: new Set() }, 'not a JSON value'],
])('refuses %j', (input, reason) => {
  expect(thrown(() => parseDocuments(input))).toMatchObject({
    code: 'INVALID_DOCUMENT',
    message: expect.stringContaining(reason),
  });
});

test('a text past the limits is refused', () => {
  expect(thrown(() => parseDocuments(' '.repeat(MAX_TEXT_CHARS + 1))).message).toContain('the limit is');
  expect(thrown(() => parseDocuments(`[${'[],'.repeat(MAX_TEXT_VALUES)}]`)).message).toContain('holds more than');
});

test('endless nesting is refused before the stack runs out', () => {
  const cycle = {};
  cycle.self = cycle;
  for (const input of ['['.repeat(100_000), 'Long('.repeat(100_000), cycle]) {
    expect(thrown(() => parseDocuments(input)).message).toContain('nests deeper');
  }
});

test.each([
  [`ObjectId('${HEX}')`, [new ObjectId(HEX)]],
  [` ${HEX}\n`, [new ObjectId(HEX), HEX]],
  [`"${HEX}"`, [HEX]],
  [UUID_TEXT, [new UUID(UUID_TEXT), UUID_TEXT]],
  ['-42', [-42]],
  ['null', [null]],
  ['{b: 1, a: 2}', [{ b: 1, a: 2 }]],
  [{ $numberLong: '7' }, [7n]],
  ...['ada', 'ada@example.com', '007', '2026-12-30', '1.2.3', '/a/b', "O'Neil (2)"].map((text) => [text, [text]]),
])('reads the id %j', (input, ids) => {
  expect(parseId(input)).toEqual(ids.map((_id) => bson({ _id })));
});

test.each([' ', '[1]', '"a" "b"', '{a: 1', 'ObjectId("12")', 'objectid("12")'])('refuses the id %j', (text) => {
  expect(thrown(() => parseId(text)).code).toBe('INVALID_DOCUMENT');
});

describe('against MongoDB', () => {
  const database = useDatabase();
  const deep = (levels, leaf = 1) => (levels === 0 ? leaf : { a: deep(levels - 1, leaf) });
  const sized = (length) => ({ _id: 1, a: 'x'.repeat(length - bson({ _id: 1, a: '' }).length) });

  test.each([
    ['the deepest', true, { _id: 1, ...deep(MAX_DEPTH) }],
    ['one level more', false, { _id: 1, ...deep(MAX_DEPTH + 1) }],
    ['the largest', true, sized(MAX_DOCUMENT_BYTES)],
    ['one byte more', false, sized(MAX_DOCUMENT_BYTES + 1)],
    ['an array as _id', false, { _id: [1] }],
    ['a regex as _id', false, { _id: /a/ }],
    ['both inside an _id', true, { _id: { a: [/a/] } }],
    ['an operator in an _id', false, { _id: { a: [{ $gt: 1 }] } }],
    ['a DBRef as _id', true, { _id: { $ref: 'a', $id: 1, $db: 'b', c: 1 } }],
    ['half a DBRef as _id', false, { _id: { $ref: 'a' } }],
    ['odd names', true, { _id: 1, $a: 1, 'b.c': 1, '': 1 }],
  ])('agrees on what can be stored: %s', async (name, storable, document) => {
    const bytes = bson(document);
    const text = EJSON.stringify(document);
    expect((await insertRaw(database(), name, [bytes])).length === 0).toBe(storable);
    if (storable) expect(parseDocuments(text)[0].equals(bytes)).toBe(true);
    else expect(thrown(() => parseDocuments(text)).code).toBe('INVALID_DOCUMENT');
  });
});
