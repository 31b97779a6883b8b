import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { hasDuplicateNames, keepLastOccurrences } from '../../src/base/bson/duplicates.ts';
import { documentOf, field, find, Type, valueOf } from '../../src/base/bson/raw.ts';
import { anyDocument, encoded, list, nested, pairs, SEED } from './samples.ts';
import { useDatabase } from './upstream.ts';

const [one, two] = [1, 2].map(encoded);

test('a document without repeated names is left as it is', async () => {
  await fc.assert(
    fc.property(anyDocument, (document) => {
      expect(hasDuplicateNames(document)).toBe(false);
      expect(keepLastOccurrences(document)).toEqual(document);
    }),
    { seed: SEED, numRuns: 500 },
  );
});

test.each([
  ['at the top', (value) => value.value],
  ['in a document', (value) => pairs(['a', value], ['b', one])],
  ['in an array', (value) => pairs(['a', list(one, list(value), two)])],
])('finds and repairs a repeated name %s', (_, wrap) => {
  const damaged = wrap(nested(['a', one], ['b', nested(['c', one], ['d', one])], ['a', two]));
  expect(hasDuplicateNames(damaged)).toBe(true);
  expect(keepLastOccurrences(damaged)).toEqual(wrap(encoded({ b: { c: 1, d: 1 }, a: 2 })));
});

test.each([127, 128, 129, 100_000])('is exact with %i fields', (count) => {
  const fields = Array.from({ length: count }, (_, n) => field(Type.int32, `f${n}`, one.value));
  expect(hasDuplicateNames(documentOf(fields))).toBe(false);
  expect(hasDuplicateNames(documentOf([...fields, fields.at(-1)]))).toBe(true);
});

test('is exact in a document that is both deep and wide', () => {
  const filler = Array.from({ length: 100 }, (_, n) => [`f${n}`, one]);
  const bury = (value, depth) => (depth === 0 ? value : bury(nested(...filler, ['next', value]), depth - 1));
  expect(hasDuplicateNames(bury(nested(['a', one], ['b', one]), 60).value)).toBe(false);
  expect(hasDuplicateNames(bury(nested(['a', one], ['a', one]), 60).value)).toBe(true);
});

test('names that are not valid UTF-8 are compared as bytes', () => {
  const document = documentOf([Buffer.of(Type.null, 0xfe, 0), Buffer.of(Type.null, 0xff, 0)]);
  expect(keepLastOccurrences(document)).toEqual(document);
});

describe('against MongoDB', () => {
  const database = useDatabase();

  test.each([
    ['top', { $replaceWith: { _id: '$_id', pad: '$pad', b: '$b', a: 7, n: '$n' } }],
    ['nested', { $replaceWith: { _id: '$_id', pad: '$pad', a: '$a', b: '$b', n: { pad: '$pad', y: '$n.y', x: 7 } } }],
  ])('the image of a moved field is repaired to the stored bytes: %s', async (name, stage) => {
    const collection = await database().createCollection(name, { changeStreamPreAndPostImages: { enabled: true } });
    const pad = 'p'.repeat(300);
    await collection.insertOne({ _id: 1, pad, a: 1, b: 2, n: { pad, x: 1, y: 2 } });
    const { operationTime } = await database().command({ ping: 1 });
    await collection.updateOne({ _id: 1 }, [stage]);

    const pipeline = [
      { $changeStream: { fullDocument: 'required', startAtOperationTime: operationTime } },
      { $match: { operationType: 'update' } },
    ];
    await using events = collection.aggregate(pipeline, { raw: true });
    const event = Buffer.from(await events.next());
    const image = valueOf(event, find(event, 'fullDocument'));
    expect(hasDuplicateNames(image)).toBe(true);
    expect(keepLastOccurrences(image)).toEqual(Buffer.from(await collection.findOne({}, { raw: true })));
  });
});
