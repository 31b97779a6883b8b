import { expect, test } from 'vitest';
import { Door } from '../../src/server/cluster/door.ts';

test('a handover waits for the other operations, and then lets no more in', async () => {
  const door = new Door();
  const [other] = [door.admit(), door.admit()];
  const shut = door.shut(1, new AbortController().signal);
  other[Symbol.dispose]();
  await shut;
  expect(door.admit()).toBeUndefined();
});

test("a handover whose caller hangs up does not take another operation's visit for its own", async () => {
  const [door, caller] = [new Door(), new AbortController()];
  const [own] = [door.admit(), door.admit()];
  const shut = door.shut(1, caller.signal);
  own[Symbol.dispose]();
  caller.abort();
  await expect(shut).rejects.toMatchObject({ name: 'AbortError' });
  expect(door.admit()).toBeDefined();
});
