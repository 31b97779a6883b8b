import { expect, test } from 'vitest';
import { TRANSACTION } from '../../src/changes/compare-and-write.ts';
import { useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';

const t = useTilde();

test('MongoDB takes the largest change that is one transaction, and one more document goes behind the gate', async () => {
  const [main, fix] = await t.forked([{ _id: 'seed' }]);
  await t.docs(fix).insertMany(numbered(TRANSACTION.items));
  let batches = 0;
  t.on('change batch', () => batches++);
  const start = await t.head(main);
  await t.merge(fix);
  expect([await t.docs(main).countDocuments(), batches]).toEqual([TRANSACTION.items + 1, 0]);
  await t.docs(main).insertOne({ _id: 'one more' });
  await t.run('undo', { alias: main, from: start + 1 });
  expect([await t.read(main), batches]).toEqual([[{ _id: 'seed' }], 1]);
});
