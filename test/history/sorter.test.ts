import { tmpdir } from 'node:os';
import { expect, test } from 'vitest';
import { batchesOf } from '../../src/base/async/batches.ts';
import { Sorter, sortChanges } from '../../src/history/documents/sorter.ts';
import { all } from './reads.ts';
import { dice } from './samples.ts';

test.each([
  ['scattered', (n, below) => below(n + 300)],
  ['ascending', (n) => n],
  ['ascending with steps back', (n, below) => n - below(5) + 5],
])('%s keys are sorted through enough runs to be merged early, and the last change wins', async (_, keyAt) => {
  const { below } = dice(7);
  const changes = Array.from({ length: 900 }, (_item, n) => {
    const key = keyAt(n, below);
    return {
      key: String.fromCharCode(key >> 8, key & 0xff),
      image: Buffer.from(`${n}`),
      deleted: n % 7 === 0,
      order: 0,
    };
  });
  const batches = Array.from({ length: 300 }, (_item, n) => changes.slice(3 * n, 3 * n + 3));
  const last = new Map(changes.map((change) => [change.key, change]));
  expect(await all(sortChanges({ sizes: { sortBytes: 1 }, spillDir: tmpdir() }, batchesOf(...batches)))).toEqual(
    [...last.values()].sort((a, b) => (a.key < b.key ? -1 : 1)),
  );
});

test('keys that ascend from one spill to the next are read back without a merge', async () => {
  let merged = 0;
  await using sorter = new Sorter({ sizes: { sortBytes: 1000 }, spillDir: tmpdir() }, (_earlier, later) => {
    merged++;
    return later;
  });
  const keys = Array.from({ length: 400 }, (_item, n) => String(1000 + n));
  for (const key of keys) await sorter.add([{ key, image: Buffer.alloc(0), deleted: false, order: 0 }]);
  expect((await all(sorter.sorted())).map(({ key }) => key)).toEqual(keys);
  expect(merged).toBe(0);
});
