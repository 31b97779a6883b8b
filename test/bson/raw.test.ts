import { BSON } from 'bson';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import * as raw from '../../src/base/bson/raw.ts';
import { anyDocument, bson, encoded, hex, pairs, SEED, thrown } from './samples.ts';

test('the fields of a document put it together again', async () => {
  await fc.assert(
    fc.property(anyDocument, (document) => {
      expect(raw.documentOf(raw.elements(document).map((item) => raw.bytesOf(document, item)))).toEqual(document);
    }),
    { seed: SEED, numRuns: 500 },
  );
});

test('reads names, strings and values in a document that starts inside a buffer', () => {
  const bytes = Buffer.concat([Buffer.from('xyz'), bson({ né: 'ü\0b', inner: { n: 1 } }), Buffer.from('tail')]);
  const [text, inner] = raw.elements(bytes, 3);
  expect([raw.nameOf(bytes, text), raw.stringOf(bytes, text)]).toEqual(['né', 'ü\0b']);
  expect(raw.valueOf(bytes, inner)).toEqual(bson({ n: 1 }));
  expect(raw.find(bytes, 'n', inner.value)).toMatchObject({ type: raw.Type.int32 });
});

test('find takes the first field of exactly that name, at one level', () => {
  const bytes = pairs(['ab', encoded({ c: 1 })], ['a', encoded(2)], ['a', encoded(3)]);
  expect(raw.valueOf(bytes, raw.find(bytes, 'a')).readInt32LE()).toBe(2);
  expect([raw.find(bytes, 'c'), raw.find(bytes, 'abc')]).toEqual([undefined, undefined]);
});

test('builds what the bson package reads', () => {
  const built = raw.documentOf([
    raw.field(raw.Type.string, 'é', raw.stringValue('😀')),
    raw.field(raw.Type.array, 'items', raw.arrayOf([bson({ a: 1 }), bson({})])),
  ]);
  expect(BSON.deserialize(built)).toEqual({ é: '😀', items: [{ a: 1 }, {}] });
});

test('idDocument keeps the _id alone', () => {
  expect(raw.idDocument(bson({ a: 1, _id: 5n }))).toEqual(bson({ _id: 5n }));
  expect(thrown(() => raw.idDocument(bson({ a: 1 }))).code).toBe('INVALID_DOCUMENT');
});

test.each([
  ['no bytes', Buffer.alloc(0)],
  ['a length below five', Buffer.from('0400000000', 'hex')],
  ['a length past the buffer', bson({ a: 1 }).subarray(0, -1)],
  ['a name without an end', Buffer.from('0800000010616100', 'hex')],
  ['an unknown type', pairs(['a', hex(0x20, '')])],
  ['a negative string length', pairs(['a', hex(raw.Type.string, 'ffffffff00')])],
  ['a value past the end', pairs(['a', hex(raw.Type.int64, '01')])],
])('refuses %s', (_, bytes) => {
  expect(thrown(() => raw.elements(bytes)).code).toBe('INVALID_DOCUMENT');
});

test('a damaged byte gives a named error, or fields that stay inside the buffer', async () => {
  await fc.assert(
    fc.property(anyDocument, fc.nat(), fc.nat(255), (document, offset, byte) => {
      const damaged = Buffer.from(document);
      damaged[offset % damaged.length] = byte;
      try {
        return raw.elements(damaged).every(({ start, value, end }) => start < value && end < damaged.length);
      } catch (error) {
        return error.code === 'INVALID_DOCUMENT';
      }
    }),
    { seed: SEED, numRuns: 1000 },
  );
});
