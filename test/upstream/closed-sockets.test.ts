import net from 'node:net';
import { MongoNetworkError } from 'mongodb';
import { expect, test, vi } from 'vitest';
import { Upstream } from '../../src/upstream/connection.ts';
import { sharedMongod } from '../support/mongod.ts';

// 1. MongoDB hangs up, and Node destroys the socket. 2. A command takes that connection. 3. `close` is emitted.
test('a command that is written to a socket as it closes fails, and does not wait for ever', async () => {
  using connect = vi.spyOn(net, 'createConnection');
  await using upstream = new Upstream(sharedMongod().uri);
  await upstream.describe();
  upstream.client.once('connectionCheckedOut', () => connect.mock.results.forEach(({ value }) => value.destroy()));
  await expect(upstream.run('admin', { ping: 1 })).rejects.toThrow(MongoNetworkError);
  expect(await upstream.run('admin', { ping: 1 })).toMatchObject({ ok: 1 });
});
