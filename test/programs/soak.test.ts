import { expect, test } from 'vitest';
import { faults } from '../soak/faults.ts';
import { soak } from '../soak/soak.ts';

/** One round holds every kind. */
const ROUND = Object.values(faults).reduce((sum, { weight }) => sum + weight, 0);

test('a short soak survives every kind of fault', { timeout: 300_000 }, async () => {
  const { problems, counts, leftOut } = await soak({ seed: 1, faults: ROUND, seconds: 180, members: 3 });
  expect(problems).toEqual([]);
  // Only a user who may mount has a disk to fill.
  expect(['', 'disk-full']).toContain(leftOut.join());
  expect([...Object.keys(counts.faults), ...leftOut].sort()).toEqual(Object.keys(faults).sort());
  expect(counts.checked.positions).toBeGreaterThan(0);
});
