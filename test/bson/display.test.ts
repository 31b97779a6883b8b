import { Binary, Code, EJSON, MinKey, ObjectId, Timestamp, UUID } from 'bson';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { describeId, displayDocument, displayId } from '../../src/base/bson/display.ts';
import { documentKey } from '../../src/base/bson/key.ts';
import { parseValue } from '../../src/base/bson/parse.ts';
import { Type } from '../../src/base/bson/raw.ts';
import { anyValue, bson, decimal, double, encoded, hex, nested, pairs, SEED } from './samples.ts';

test('ordinary values match the relaxed form of the bson package', () => {
  const document = {
    _id: new ObjectId(),
    scalars: ['é', 1, 1.5, 2n ** 40n, true, null, new MinKey(), /^a/i, new Timestamp({ t: 2 ** 32 - 1, i: 2 })],
    dates: [new Date(0), new Date(1_700_000_000_123), new Date(-1)],
    binaries: [new UUID(), new Binary(Buffer.of(1, 2), 2)],
    code: { plain: new Code('x'), scoped: new Code('x', { x: 1 }) },
  };
  expect(displayDocument(bson(document))).toEqual(EJSON.serialize(document));
});

test.each([
  ['an unsafe long', encoded(2n ** 53n + 1n), { $numberLong: '9007199254740993' }],
  ['a huge double', double(2 ** 62), { $numberDouble: '4611686018427388000' }],
  ['minus zero', double(-0), { $numberDouble: '-0.0' }],
  ['NaN', double(Number.NaN), { $numberDouble: 'NaN' }],
  ['a decimal', decimal('1.10'), { $numberDecimal: '1.10' }],
  ['the last date', hex(Type.date, 'ffffffffffffff7f'), { $date: { $numberLong: '9223372036854775807' } }],
  ['unknown regex flags', hex(Type.regex, '28007a7100'), { $regularExpression: { pattern: '(', options: 'zq' } }],
  ['invalid UTF-8', hex(Type.string, '0300000061ff00'), 'a\ufffd'],
  ['undefined', hex(Type.undefined, ''), { $undefined: true }],
  ['a short old binary', hex(Type.binary, '010000000207'), { $binary: { base64: 'Bw==', subType: '02' } }],
  ['a DBRef-like document', nested(['$ref', encoded('a.b')], ['$id', encoded(1)]), { $ref: 'a.b', $id: 1 }],
  ['a _bsontype field', nested(['_bsontype', encoded('Long')]), { _bsontype: 'Long' }],
])('shows %s', (_, value, expected) => {
  expect(displayDocument(pairs(['v', value]))).toEqual({ v: expected });
});

test('__proto__ is a field like any other', () => {
  expect(JSON.stringify(displayDocument(pairs(['__proto__', encoded({ a: 1 })])))).toBe('{"__proto__":{"a":1}}');
});

test('what is shown reads back as an equal value', async () => {
  // JavaScript objects put integer-like names first, so those documents change their order.
  const ordered = anyValue.filter((value) => !/,"[12]":|\{"[12]":.*,/.test(show(value)));
  const show = (value) => JSON.stringify(displayId(pairs(['_id', value])));
  await fc.assert(
    fc.property(ordered, (value) => {
      expect(documentKey(pairs(['_id', parseValue(show(value))]))).toBe(documentKey(pairs(['_id', value])));
    }),
    { seed: SEED, numRuns: 1000 },
  );
});

test('describeId is one short, printable line', () => {
  expect(describeId(bson({ a: 1, _id: { n: 1 } }))).toBe('{"n":1}');
  expect(describeId(bson({ _id: '\x1b[2J\n\x9b\u202e' }))).toBe(String.raw`"\u001b[2J\n\u009b\u202e"`);
  expect(describeId(bson({ _id: 'x'.repeat(100_000) }))).toBe(`"${'x'.repeat(118)}…`);
});
