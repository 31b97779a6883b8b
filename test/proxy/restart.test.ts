// What an application sees of an orderly restart.
import { expect, test } from 'vitest';
import { useTilde } from '../merge/branching.ts';
import { numbered } from '../support/contents.ts';
import { connect } from './support.ts';

const t = useTilde();

test('writes that no driver retries neither fail nor run twice', async () => {
  const main = await t.seeded(numbered(2));
  const docs = (await connect(t.uri)).db(main).collection('docs');
  let [made, running] = [0, true];
  const writers = [1, 2, 3].map(async () => {
    for (; running; made++) await docs.updateMany({}, { $inc: { count: 1 } });
  });
  const written = Promise.allSettled(writers);
  await expect.poll(() => made, { timeout: 30_000 }).toBeGreaterThan(100);
  await t.restart();
  running = false;
  expect((await written).filter(({ status }) => status === 'rejected')).toEqual([]);
  expect(await docs.distinct('count')).toEqual([made]);
});

test('cursors go on, unless their copy has been handed over', async () => {
  const [main, fix] = await t.forked(numbered(6));
  await t.run('pin.create', { ref: main, name: 'p' });
  const client = await connect(t.uri);
  const cursors = [main, `${main}:p`, fix].map((name) => client.db(name).collection('docs').find().batchSize(2));
  for (const cursor of cursors) await cursor.next();
  const stream = client.db(main).collection('docs').watch([], { maxAwaitTimeMS: 50 });
  await stream.tryNext();
  await t.restart();
  await t.restart();
  await t.run('release', { alias: fix });
  for (const cursor of cursors.slice(0, 2)) expect(await cursor.toArray()).toEqual(numbered(6).slice(1));
  await t.run('checkout', { alias: fix });
  await expect(cursors[2].toArray()).rejects.toMatchObject({ code: 43 });
  await t.docs(main).insertOne({ _id: 'next' });
  expect(await stream.next()).toMatchObject({ documentKey: { _id: 'next' } });
});
