import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { fieldChanges } from '../../src/features/merge/diff/field-changes.ts';
import { anyDocument, bson, encoded, pairs, SEED } from '../bson/samples.ts';

test('lists changes by field, into documents but not into arrays', () => {
  const before = bson({ _id: 1, n: 1, at: { 'cité.x': 'a', zip: 1 }, tags: [1, 2], gone: null });
  const after = bson({ _id: 1, n: 1n, at: { 'cité.x': 'b', zip: 1 }, tags: [1, 3], added: { a: 1 } });
  expect(fieldChanges(before, after)).toEqual([
    { path: ['n'], before: encoded(1), after: encoded(1n) },
    { path: ['at', 'cité.x'], before: encoded('a'), after: encoded('b') },
    { path: ['tags'], before: encoded([1, 2]), after: encoded([1, 3]) },
    { path: ['gone'], before: encoded(null), after: undefined },
    { path: ['added'], before: undefined, after: encoded({ a: 1 }) },
  ]);
});

test('a document that was only reordered, or that repeats a name, is reported whole', () => {
  expect(fieldChanges(bson({ at: { a: 1, b: 2 } }), bson({ at: { b: 2, a: 1 } }))).toMatchObject([{ path: ['at'] }]);
  expect(fieldChanges(bson({ a: 1 }), pairs(['a', encoded(2)], ['a', encoded(1)]))).toMatchObject([{ path: [] }]);
});

test('the list is empty exactly for equal bytes', async () => {
  await fc.assert(
    fc.property(anyDocument, anyDocument, (a, b) => {
      expect(fieldChanges(a, Buffer.from(a))).toEqual([]);
      expect(fieldChanges(a, b).length === 0).toBe(a.equals(b));
    }),
    { seed: SEED, numRuns: 300 },
  );
});
