import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { batchesOf, joinByKey, rebatch } from '../../src/base/async/batches.ts';

/** Ordered keys, cut into batches anywhere, with empty batches among them. */
const stream = fc.array(fc.array(fc.integer({ min: 1, max: 3 }), { maxLength: 4 }), { maxLength: 6 }).map((batches) => {
  let code = 0;
  return batches.map((steps) => steps.map((step) => ({ key: String.fromCharCode((code += step)) })));
});

test('a join meets each key once and in order, however its sides are cut', async () => {
  const property = fc.asyncProperty(stream, stream, async (left, right) => {
    const [a, b] = [left, right].map((side) => side.flat().map(({ key }) => key));
    const joined = joinByKey(batchesOf(...left), batchesOf(...right), (key, ours, theirs) => [key, !!ours, !!theirs]);
    expect((await Array.fromAsync(joined)).flat()).toEqual(
      [...new Set([...a, ...b])].sort().map((key) => [key, a.includes(key), b.includes(key)]),
    );
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

test('leaving a join early closes both sides', async () => {
  let closed = 0;
  async function* endless() {
    try {
      for (;;) yield [{ key: 'a' }];
    } finally {
      closed++;
    }
  }
  for await (const _ of joinByKey(endless(), endless(), (key) => key)) break;
  expect(closed).toBe(2);
});

test('a batch closes at its count or its size', async () => {
  const batches = rebatch(batchesOf([1, 1], [1, 9, 1], [], [20, 1]), { items: 3, bytes: 10 }, (item) => item);
  expect(await Array.fromAsync(batches)).toEqual([[1, 1, 1], [9, 1], [20], [1]]);
});
