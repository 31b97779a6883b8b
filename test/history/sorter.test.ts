import { tmpdir } from 'node:os';
import { expect, test } from 'vitest';
import { batchesOf } from '../../src/async/batches.ts';
import { sortChanges } from '../../src/history/sorter.ts';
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
