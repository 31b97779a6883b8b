import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Locks } from '../../src/base/async/locks.ts';

test('holders of one key take turns in order, also after a failure, and other keys do not wait', async () => {
  const locks = new Locks();
  const events = [];
  async function hold(key, name) {
    using _turn = await locks.acquire(key);
    events.push(`${name} in`);
    await setImmediate();
    events.push(`${name} out`);
    throw new Error(name);
  }
  await Promise.allSettled([hold(1, 'a'), hold(1, 'b'), hold(2, 'other'), hold(1, 'c')]);
  expect(events).toEqual(['a in', 'other in', 'a out', 'b in', 'other out', 'b out', 'c in', 'c out']);
  expect(locks.isHeld(1)).toBe(false);
});
