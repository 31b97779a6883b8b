import { once } from 'node:events';
import net from 'node:net';
import { inspect } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { key, opened } from './contract.ts';

/** A relay to a local port. Its `fault` is what happens to the next bytes that a client sends: 'cut' or 'stall'. */
async function faultyRelay(port) {
  const relay = { fault: () => undefined, port: 0 };
  const sockets = new Set();
  const server = net.createServer((client) => {
    const upstream = net.connect(port, '127.0.0.1');
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on('error', () => {}).on('close', () => [client, upstream].map((each) => each.destroy()));
    }
    let fault;
    client.on('data', (bytes) => {
      fault ??= relay.fault(bytes);
      if (fault === 'cut') client.destroy();
      else if (!fault) upstream.write(bytes);
    });
    upstream.pipe(client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  relay.port = server.address().port;
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return relay;
}

const isHeartbeat = (bytes) => /hello|ismaster/i.test(bytes.toString('latin1'));

/** The store's error, once it is known to hold none of these secrets, however deep a logger looks. */
export async function failureOf(promise, ...secrets) {
  const error = await promise.then(
    () => expect.unreachable(),
    (reason) => reason,
  );
  for (const secret of secrets) expect(inspect(error, { depth: 20, showHidden: true })).not.toContain(secret);
  return error;
}

/** What every remote back end must do on a bad network. `emptyUrl` takes the port to use in place of the server's. */
export function networkContract(serverPort, emptyUrl) {
  test.each(['cut', 'stall'])('a request that meets a %s is sent again', async (fault) => {
    const relay = await faultyRelay(serverPort());
    const store = await opened({ url: await emptyUrl(relay.port), timeoutMs: 1000 });
    await store.put(key(0), Buffer.of(0));
    const spoiled = async (request) => {
      const faults = [fault];
      relay.fault = (bytes) => (isHeartbeat(bytes) ? undefined : faults.pop());
      const result = await request();
      expect(faults).toEqual([]);
      return result;
    };
    await spoiled(() => store.put(key(1), Buffer.of(1)));
    expect(await spoiled(() => store.get(key(1)))).toEqual(Buffer.of(1));
    await spoiled(() => store.delete(key(0)));
    expect(await spoiled(() => Array.fromAsync(store.list()))).toEqual([key(1)]);
  });

  test('a chunk whose deletion got no answer is written again under another name', async () => {
    const relay = await faultyRelay(serverPort());
    const url = await emptyUrl(relay.port);
    const store = await opened({ url, timeoutMs: 1000 });
    await store.put(key(0), Buffer.of(0));
    const faults = ['stall'];
    relay.fault = (bytes) => (isHeartbeat(bytes) ? undefined : faults.pop());
    await store.delete(key(0));
    await store.put(key(0), Buffer.of(1));
    // What the first try would do if it arrived now.
    await (await opened({ url })).delete(key(0));
    expect(await store.get(key(0))).toEqual(Buffer.of(1));
    expect(await Array.fromAsync(store.list())).toEqual([key(0)]);
    await store.delete(key(0));
    expect(await Array.fromAsync(store.list())).toEqual([]);
  });

  test.each(['cut', 'stall'])(
    'a lasting %s is an error, not a missing chunk, and the store recovers',
    async (fault) => {
      const relay = await faultyRelay(serverPort());
      const store = await opened({ url: await emptyUrl(relay.port), timeoutMs: 150 });
      relay.fault = () => fault;
      const requests = [store.get(key(1)), store.put(key(1), Buffer.from('\n--')), Array.fromAsync(store.list())];
      for (const error of await Promise.all(requests.map((request) => failureOf(request)))) {
        expect(error.code).toBe('STORE_UNAVAILABLE');
      }
      relay.fault = () => undefined;
      await expect.poll(() => store.get(key(2)), { timeout: 30_000 }).toBeUndefined();
    },
  );
}
