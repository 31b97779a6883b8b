import { Binary, BSONSymbol, ObjectId, UUID } from 'bson';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { documentKey, MAX_WHOLE_KEY_BYTES } from '../../src/base/bson/key.ts';
import { Type } from '../../src/base/bson/raw.ts';
import {
  anyId,
  anyNumber,
  bson,
  codeWithScope,
  decimal,
  double,
  encoded,
  hex,
  nested,
  pairs,
  SEED,
  thrown,
} from './samples.ts';
import { insertRaw, useDatabase } from './upstream.ts';

const keyOf = (id) => documentKey(pairs(['_id', id]));
const hexOf = (key) => Buffer.from(key, 'latin1').toString('hex');

// Keys are on users' disks. If one of these changes, so must the journal's format version.
test.each([
  ['64 507f1f77bcf86cd799439011', encoded(new ObjectId('507f1f77bcf86cd799439011'))],
  ['1e 8000000000000001 01', encoded(1)],
  ['1e 7ffffffffffffffe 01', encoded(-2n)],
  ['1e 8000000000000001 02 8000 3235 00', double(1.25)],
  ['1e 8000000000000000 00 8000 ca ff', decimal('-0.050')],
  ['1e ffffffffffffffff 02 801f 31 00', decimal('1E30')],
  ['1e 0000000000000000 00 0001', double(-Infinity)],
  ['1e 0000000000000000 00 0000', double(Number.NaN)],
  ['3c', encoded('')],
  ['3c c3a9 00', encoded('é\0')],
  ['5a 00000010 04 3b241101e2bb42558caf4136c566a962', encoded(new UUID('3b241101-e2bb-4255-8caf-4136c566a962'))],
  ['5a 00000001 80 07', encoded(new Binary(Buffer.of(7), 0x80))],
  ['46 3c 6100 7800ff00 50 6200 6e01 14 00 00', encoded({ a: 'x\0', b: [true, null] })],
  ['46 8c 7200 6100 6900 0f 7500 00', nested(['r', encoded(/a/i)], ['u', hex(Type.undefined, '')])],
  ['78 7fffffffffffffff', encoded(new Date(-1))],
  ['82 00000002 00000001', hex(Type.timestamp, '0100000002000000')],
  ['96 00000002 6100 507f1f77bcf86cd799439011', hex(Type.dbPointer, '020000006100507f1f77bcf86cd799439011')],
  ['a0 7800', hex(Type.code, '020000007800')],
  ['aa 7800 14 6100 00', codeWithScope('x', bson({ a: null }))],
  ['0a', hex(Type.minKey, '')],
  ['f0', hex(Type.maxKey, '')],
])('the stored format is fixed: %s', (expected, id) => {
  expect(hexOf(keyOf(id))).toBe(expected.replaceAll(' ', ''));
});

test('a long key is cut and hashed, and still sorts after its prefix', () => {
  const [whole, cut, other] = ['', 'a', 'b'].map((tail) => keyOf(encoded('x'.repeat(MAX_WHOLE_KEY_BYTES - 1) + tail)));
  expect(whole).toBe(`<${'x'.repeat(255)}`);
  expect(cut.slice(0, MAX_WHOLE_KEY_BYTES)).toBe(whole);
  expect(hexOf(cut.slice(MAX_WHOLE_KEY_BYTES))).toMatchInlineSnapshot(
    `"39467a642dead4a52d2465f8f7cf46b73c62af82468a6256981ce73175a5679b"`,
  );
  expect(other).not.toBe(cut);
  expect(keyOf(encoded({ a: 'x'.repeat(1_000_000) }))).toHaveLength(288);
});

test('the key depends on neither the place of the _id nor that of the document', async () => {
  await fc.assert(
    fc.property(anyId, (id) => {
      const first = Buffer.concat([Buffer.alloc(3), pairs(['_id', id], ['a', encoded(1)])]);
      expect(documentKey(first, 3)).toBe(documentKey(pairs(['_idx', encoded(1)], ['_id', id])));
    }),
    { seed: SEED, numRuns: 1000 },
  );
});

test('a document without an _id has no key', () => {
  expect(thrown(() => documentKey(bson({}))).code).toBe('INVALID_DOCUMENT');
});

describe('against MongoDB', () => {
  const database = useDatabase();
  const sample = (arbitrary) => fc.sample(arbitrary, { seed: SEED, numRuns: 3000 });
  const nearMisses = [
    double(0.1),
    decimal('0.1'),
    decimal('0.1000000000000000055511151231257827'),
    decimal('0.1000000000000000055511151231257828'),
    double(2 ** 100),
    decimal(String(2n ** 100n)),
    double(Number.MIN_VALUE),
    decimal('4.940656458412465441765687928682214E-324'),
    decimal('0E+6000'),
    hex(Type.double, '010000000000f8ff'),
    hex(Type.decimal128, '00000000648e8d37c087adbe09ed4130'),
    hex(Type.decimal128, '0100000000000000000000000000106c'),
    encoded('x'.repeat(300)),
    encoded(new BSONSymbol('x'.repeat(300))),
    nested(['a', hex(Type.undefined, '')]),
    nested(['a', encoded(null)]),
    nested(['a', { type: Type.array, value: pairs(['7', encoded(1)]) }]),
    encoded({ a: [1] }),
    encoded({ b: Number.NaN }),
    encoded({ a: 1 }),
    codeWithScope('x', bson({ a: 1 })),
    codeWithScope('x', bson({ a: 1n })),
  ];

  test.each([
    ['numbers', sample(anyNumber)],
    ['anything', sample(anyId)],
    ['near misses', nearMisses],
  ])('keys are equal and ordered as in the _id index: %s', async (name, samples) => {
    const ids = await samples;
    const keys = ids.map(keyOf);
    const documents = ids.map((id, n) => pairs(['_id', id], ['n', encoded(n)]));
    const refused = await insertRaw(database(), name, documents);

    const firsts = [...keys.keys()].filter((n) => keys.indexOf(keys[n]) === n);
    expect(new Set(refused.map(({ code }) => code))).toEqual(new Set([11000]));
    const stored = await database().collection(name).find().sort({ _id: 1 }).project({ _id: 0, n: 1 }).toArray();
    expect(stored.map(({ n }) => n)).toEqual(firsts.sort((a, b) => (keys[a] < keys[b] ? -1 : 1)));
  });
});
