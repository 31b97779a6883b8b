import { Code } from 'mongodb';
import { expect } from 'vitest';
import { contents, numbered } from '../support/contents.ts';

const reading = (n) => ({ at: new Date(Date.UTC(2026, 0, 1, 0, 0, n)), sensor: `s${n % 2}`, n });

/**
 * Makes Tilde send its upstream every kind of command that it has, on every kind of collection. `client` may write to
 * all branches. Returns the project's main.
 */
export async function workout(tilde, client) {
  const main = await tilde.project();
  const db = client.db(main);
  const converges = async (alias) => {
    const rebuilt = await tilde.fork(alias);
    expect(await contents(client.db(rebuilt))).toEqual(await contents(client.db(alias)));
    expect((await tilde.run('verify', { alias })).problems).toEqual([]);
    expect(await tilde.run('status', { alias })).toMatchObject({ capture: 'ok' });
    await tilde.run('branch.delete', { alias: rebuilt });
  };

  await db.collection('orders').insertMany(numbered(500));
  await db.collection('orders').createIndex({ n: 1 }, { unique: true });
  await db.command({ collMod: 'orders', validator: { n: { $gt: 0 } } });
  await db.collection('sessions').createIndex({ at: 1 }, { expireAfterSeconds: 3600 });
  await db.createCollection('recent', { capped: true, size: 4096 });
  await db.collection('recent').insertMany(numbered(3));
  await db.createCollection('large', { viewOn: 'orders', pipeline: [{ $match: { n: { $gt: 5 } } }] });
  await db.createCollection('readings', { timeseries: { timeField: 'at', metaField: 'sensor' } });
  await db.collection('readings').insertMany([reading(0), reading(1)]);
  await db.collection('readings').createIndex({ sensor: 1 });
  await db.collection('system.js').insertMany(['f', 'g'].map((_id) => ({ _id, value: new Code('() => 1') })));
  await converges(main);

  const branch = await tilde.fork(main);
  const fork = client.db(branch);
  const [before, start] = [await contents(fork), await tilde.head(branch)];
  await fork.collection('orders').updateOne({ _id: 1 }, { $set: { paid: true } });
  await fork.collection('orders').deleteOne({ _id: 2 });
  await fork.collection('orders').insertOne({ _id: 'new', n: 1000 });
  await fork.collection('orders').createIndex({ paid: 1 });
  await fork.collection('sessions').rename('visits');
  await fork.collection('extra').insertOne({ _id: 1 });
  await fork.command({ collMod: 'large', viewOn: 'orders', pipeline: [] });
  await fork.collection('readings').insertMany([reading(2), { ...reading(3), sensor: 'other' }]);
  await fork.collection('readings').createIndex({ sensor: 1, at: -1 });
  await fork.collection('system.js').replaceOne({ _id: 'f' }, { value: new Code('() => 2') });
  await fork.collection('system.js').deleteOne({ _id: 'g' });
  await converges(branch);

  const changed = await contents(fork);
  const { plan } = await tilde.run('merge.preview', { alias: branch });
  const { operation } = await tilde.run('merge.apply', { plan });
  expect(await contents(db)).toEqual(changed);
  await converges(main);
  await tilde.run('op.undo', { id: operation });
  expect(await contents(db)).toEqual(before);

  await tilde.run('reset', { alias: branch, to: `${branch}:${start}` });
  expect(await contents(fork)).toEqual(before);
  await tilde.run('release', { alias: branch });
  expect(await contents(client.db(`${branch}:${start}`))).toEqual(before);
  const emptied = await tilde.fork(main);
  await client.db(emptied).dropDatabase();
  // MongoDB 6.0 drops this collection only with its database.
  const keepsScripts = tilde.parts.upstream.version[0] === 6;
  if (!keepsScripts) {
    const preview = await tilde.run('merge.preview', { alias: emptied });
    const dropping = await tilde.run('merge.apply', { plan: preview.plan });
    expect(await contents(db)).toEqual({});
    await tilde.run('op.undo', { id: dropping.operation });
    expect(await contents(db)).toEqual(before);
  }
  await tilde.run('reset', { alias: main, to: `${main}:0` });
  expect(await contents(db)).toEqual({});
  await converges(main);
  return main;
}
