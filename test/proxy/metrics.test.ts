import { expect, test } from 'vitest';
import { startFixture } from './support.ts';

test('requests are counted under labels that clients cannot add to', async () => {
  const { proxy, branch, connect, metric } = await startFixture();
  branch('a~b');
  const series = async () => (await proxy.metrics()).match(/^tilde_proxy_request\S+/gm);
  const before = await series();
  const client = await connect();
  await client.db('a~b').collection('c').insertOne({});
  await client.db('a~b').collection('c').findOne();
  await expect(client.db('a~b').command({ madeUp: 1 })).rejects.toMatchObject({ code: 59 });
  await expect(client.db('no~such').collection('c').findOne()).rejects.toMatchObject({ code: 26 });

  expect(await series()).toEqual(before);
  expect(await metric('request_duration_seconds_count{command="find"}')).toBe(2);
  expect(await metric('request_duration_seconds_bucket{command="insert",le="60"}')).toBe(1);
  expect(await metric('request_duration_seconds_sum{command="insert"}')).toBeGreaterThan(0);
  expect(await metric('request_duration_seconds_count{command="other"}')).toBe(1);
  expect(await metric('refusals_total{code="NamespaceNotFound"}')).toBe(1);
  expect(await metric('checkout_wait_seconds_count')).toBe(2);
  await client.close();
  await expect.poll(() => metric('connections'), { timeout: 30_000 }).toBe(0);
});
