import { expect, test } from 'vitest';
import { fuzz, targets } from './fuzz.ts';

test.each(targets)('mutated input gets a result or a clean refusal: %s', async (target) => {
  const { findings, runs, accepted, edges, seededEdges } = await fuzz(target, { seed: 1, seconds: 2 });
  expect(findings).toEqual([]);
  // The run has explored: it got past its seeds, and met both answers.
  expect(edges).toBeGreaterThan(seededEdges);
  expect(accepted).toBeGreaterThan(0);
  expect(accepted).toBeLessThan(runs);
});
