// Builders and generators of raw BSON, for tests that need bytes no JavaScript object can express.
import { BSON, Decimal128, Double } from 'bson';
import * as fc from 'fast-check';
import { documentOf, elements, field, stringValue, Type, valueOf } from '../../src/base/bson/raw.ts';

export const SEED = 20_261;

export const bson = (object) => Buffer.from(BSON.serialize(object));

export function encoded(input) {
  const bytes = bson({ v: input });
  const [item] = elements(bytes);
  return { type: item.type, value: valueOf(bytes, item) };
}

export const hex = (type, digits) => ({ type, value: Buffer.from(digits, 'hex') });
export const decimal = (text) => encoded(Decimal128.fromString(text));
export const double = (number) => encoded(new Double(number));

/** A document from `[name, value]` pairs, which may repeat a name. */
export const pairs = (...fields) => documentOf(fields.map(([name, { type, value }]) => field(type, name, value)));
export const nested = (...fields) => ({ type: Type.document, value: pairs(...fields) });
export const list = (...items) => ({
  type: Type.array,
  value: pairs(...items.map((item, index) => [String(index), item])),
});

export function codeWithScope(code, scope) {
  const value = Buffer.concat([Buffer.alloc(4), stringValue(code), scope]);
  value.writeInt32LE(value.length);
  return { type: Type.codeWithScope, value };
}

/** The error that `action` throws. */
export function thrown(action) {
  try {
    action();
  } catch (error) {
    return error;
  }
  throw new Error('Nothing was thrown.');
}

const bytes = (length) => fc.uint8Array({ minLength: length, maxLength: length }).map((array) => Buffer.from(array));
const typed = (type, values) => values.map((value) => ({ type, value }));

// Small alphabets and shared edges, so that equal values of different types do meet.
const text = fc.string({ unit: fc.constantFrom('a', 'b', 'A', '\0', '\x01', 'é', '\uffff', '😀'), maxLength: 3 });
const name = fc.constantFrom('a', 'b', 'ab', '', '2', '1', 'é');
const edge = fc
  .tuple(fc.constantFrom(0n, 2n ** 31n, 2n ** 53n, 2n ** 63n), fc.constantFrom(1n, -1n), fc.bigInt(-2n, 2n))
  .map(([magnitude, sign, step]) => magnitude * sign + step);

export const anyNumber = fc.oneof(
  edge.map((n) => encoded(Number(BigInt.asIntN(32, n)))),
  edge.map((n) => encoded(BigInt.asIntN(64, n))),
  edge.map((n) => double(Number(n))),
  fc.tuple(edge, fc.constantFrom('', '.0', '.00', '.5', '.25', '.1')).map(([n, tail]) => decimal(`${n}${tail}`)),
  fc.tuple(edge, fc.constantFrom('.5', '.25', '.1')).map(([n, tail]) => double(Number(`${n}${tail}`))),
  fc.constantFrom('NaN', 'Infinity', '-Infinity', '-0').chain((s) => fc.constantFrom(decimal(s), double(Number(s)))),
  fc.integer().map(encoded),
  fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n).map(encoded),
  fc.double().map(double),
  fc
    .tuple(fc.bigInt(-(10n ** 33n), 10n ** 33n), fc.integer({ min: -6176, max: 6111 }))
    .map(([c, e]) => decimal(`${c}E${e}`)),
);

const scalar = fc.oneof(
  { arbitrary: anyNumber, weight: 8 },
  { arbitrary: typed(Type.string, text.map(stringValue)), weight: 2 },
  typed(Type.symbol, text.map(stringValue)),
  typed(Type.code, text.map(stringValue)),
  typed(Type.objectId, bytes(12)),
  typed(Type.date, bytes(8)),
  typed(Type.timestamp, bytes(8)),
  fc.date({ noInvalidDate: true }).map(encoded),
  fc.boolean().map(encoded),
  fc.constantFrom(Type.null, Type.minKey, Type.maxKey).map((type) => hex(type, '')),
  fc
    .tuple(fc.constantFrom(0, 3, 4, 0x80), fc.constantFrom(0, 1, 16, 17).chain(bytes))
    .map(([subtype, data]) => encoded(new BSON.Binary(data, subtype))),
  typed(
    Type.dbPointer,
    fc.tuple(name, bytes(12)).map(([namespace, id]) => Buffer.concat([stringValue(namespace), id])),
  ),
);

const regex = fc
  .tuple(name, fc.constantFrom('', 'i', 'msx'))
  .map(([pattern, flags]) => encoded(new BSON.BSONRegExp(pattern, flags)));

const tree = fc.letrec((tie) => ({
  value: fc.oneof({ maxDepth: 3 }, { arbitrary: scalar, weight: 4 }, regex, tie('array'), tie('container')),
  fields: fc.uniqueArray(fc.tuple(name, tie('value')), { maxLength: 3, selector: ([key]) => key }),
  array: fc.array(tie('value'), { maxLength: 2 }).map((items) => list(...items)),
  container: fc.oneof(
    { arbitrary: tie('fields').map((fields) => nested(...fields)), weight: 4 },
    fc.tuple(text, tie('fields')).map(([code, fields]) => codeWithScope(code, pairs(...fields))),
  ),
}));

export const anyValue = tree.value;
export const anyId = fc.oneof({ arbitrary: scalar, weight: 3 }, tree.container);
export const anyDocument = tree.fields.map((fields) => pairs(['_id', encoded(1)], ...fields));

const latin1 = (characters) => Buffer.from(characters, 'latin1');
const oddText = fc.oneof(
  fc.string({
    unit: fc.constantFrom('a', '%', '4', '"', '\\', '\0', '\n', '\ufeff', '\ufffd', '\u2028', '😀'),
    maxLength: 4,
  }),
  fc.string({ unit: fc.constantFrom('a', '%', '4', '\0', '\xe9', '\xff', '\xed\xa0\x80'), maxLength: 4 }).map(latin1),
);
const plainName = fc.constantFrom(
  'a',
  'b',
  '',
  '0',
  '1',
  '2024',
  '2025',
  '01',
  '4294967295',
  '__proto__',
  'toJSON',
  '_bsontype',
  '\x07',
  latin1('\xe9'),
  latin1('\xe8'),
);
const reservedName = fc.constantFrom(
  ...'$oid $date $code $scope $regex $options $binary $type $ref $id $numberLong $undefined'.split(' '),
  ...'$fieldOrder $fieldList $arrayFieldList $stringBytes $bsonValue'.split(' '),
);

const oddScalar = fc.oneof(
  { arbitrary: scalar, weight: 6 },
  fc
    .constantFrom(Type.string, Type.string, Type.symbol, Type.code)
    .chain((type) => typed(type, oddText.map(stringValue))),
  // MongoDB's change stream cuts a pointer's namespace at a NUL.
  typed(
    Type.dbPointer,
    fc
      .tuple(
        oddText.filter((namespace) => !namespace.includes('\0')),
        bytes(12),
      )
      .map(([namespace, id]) => Buffer.concat([stringValue(namespace), id])),
  ),
  typed(Type.decimal128, bytes(16)),
  typed(
    Type.double,
    bytes(6).map((payload) => Buffer.concat([payload, Buffer.of(0xf9, 0xff)])),
  ),
  typed(
    Type.regex,
    fc
      .tuple(fc.constantFrom('a', '(', '\xe9'), fc.constantFrom('', 'i', 'si', 'gz'))
      .map((parts) => latin1(`${parts.join('\0')}\0`)),
  ),
  fc
    .constantFrom('0000000002', '010000000207', '05000000020100000007', '05000000020900000007')
    .map((digits) => hex(Type.binary, digits)),
  fc.constant(hex(Type.undefined, '')),
);

function oddTree(names) {
  return fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3, depthSize: 'large' },
      { arbitrary: oddScalar, weight: 5 },
      { arbitrary: tie('fields').map((fields) => nested(...fields)), weight: 3 },
      fc.array(tie('value'), { maxLength: 2 }).map((items) => list(...items)),
      fc.tuple(oddText, tie('fields')).map(([code, fields]) => codeWithScope(code, pairs(...fields))),
    ),
    fields: fc.array(fc.tuple(names, tie('value')), { maxLength: 3 }),
  }));
}

/** Whatever MongoDB stores, however little of it JSON, JavaScript or the driver can express. */
export const oddFields = oddTree(fc.oneof({ arbitrary: plainName, weight: 3 }, reservedName)).fields;
export const oddValue = oddFields.chain((fields) =>
  fc.constantFrom(nested(...fields), { ...nested(...fields), type: Type.array }, ...fields.map(([, value]) => value)),
);
export const oddId = oddTree(plainName).value.filter(
  ({ type }) => ![Type.array, Type.regex, Type.undefined].includes(type),
);
