import { expect, test, vi } from 'vitest';
import { mapInTurns } from '../../src/base/async/breathe.ts';

test('a long list is mapped in order, and other work gets a turn meanwhile', async () => {
  let nowMs = performance.now();
  using _clock = vi.spyOn(performance, 'now').mockImplementation(() => nowMs);
  let mapped = 0;
  const turn = new Promise((resolve) => setImmediate(() => resolve(mapped)));
  const results = await mapInTurns('abcdefghijklmnopqrst', (letter, index) => {
    nowMs++;
    mapped++;
    return letter + index;
  });
  expect([results.length, results[0], results[19]]).toEqual([20, 'a0', 't19']);
  expect(await turn).toBeLessThan(6);
});
