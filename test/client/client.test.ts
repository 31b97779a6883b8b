import { once } from 'node:events';
import http from 'node:http';
import path from 'node:path';
import { Decimal128, Long, ObjectId, serialize } from 'bson';
import { describe, expect, onTestFinished, test } from 'vitest';
import { parseId } from '../../src/base/bson/parse.ts';
import { writeCertificatePath } from '../../src/base/state/address.ts';
import { findEndpoint } from '../../src/surfaces/client/endpoint.ts';
import { createClient, TildeError } from '../../src/surfaces/client/index.ts';
import { createCertificate } from '../support/certificate.ts';
import { startProgram } from '../support/cli.ts';
import { pageOf, startFakeAdmin } from '../support/fake-admin.ts';
import { parseDocuments } from '../support/parse.ts';

async function connect(answer = undefined, options = {}) {
  const admin = await startFakeAdmin(answer, options);
  return { admin, tilde: createClient({ stateDir: admin.stateDir }) };
}

describe('calls', () => {
  test('a sandbox is deleted when its block ends, also by an error', async () => {
    const { admin, tilde } = await connect(() => ({ alias: 'shop~box', uri: 'mongodb://host/shop~box' }));
    async function failingTest() {
      await using box = await tilde.sandbox('shop', { ttl: '5m' });
      throw new Error(box.uri);
    }
    await expect(failingTest()).rejects.toThrow('mongodb://host/shop~box');
    expect(admin.calls).toEqual([
      { name: 'sandbox.create', input: { project: 'shop', ttl: '5m' }, caller: 'client' },
      { name: 'branch.delete', input: { alias: 'shop~box', ifExists: true }, caller: 'client' },
    ]);
  });

  test("the driver's values keep their BSON types", async () => {
    const { admin, tilde } = await connect();
    const document = {
      _id: new ObjectId(),
      at: new Date(5),
      price: new Decimal128('1.10'),
      nested: [{ big: Long.fromString('9007199254740993'), bigger: 9007199254740995n, nan: Number.NaN, wide: 2 ** 60 }],
    };
    await tilde.write({ alias: 'shop', collection: 'c', put: [document] });
    await tilde.show({ ref: 'shop', collection: 'c', id: document._id });
    const [write, show] = admin.calls;
    expect(parseDocuments(write.input.put[0])).toEqual([Buffer.from(serialize(document))]);
    expect(parseId(show.input.id)).toEqual([Buffer.from(serialize({ _id: document._id }))]);
    await expect(tilde.write({ alias: 'shop', collection: 'c', put: [{ a: new Map() }] })).rejects.toThrow(
      'A Map cannot be sent',
    );
  });

  test('a request that is refused before it has all been read still gets the reason', async () => {
    const { admin, tilde } = await connect();
    const stranger = createClient({ server: admin.url, token: 'wrong' });
    const large = { alias: 'shop', collection: 'c', put: [{ text: 'x'.repeat(20_000_000) }] };
    await expect(stranger.write(large)).rejects.toMatchObject({ code: 'UNAUTHORIZED' });
    await expect(tilde.log({ ref: 'shop', id: 'x'.repeat(70_000) })).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
  });

  test('text comes back whole, whatever breaks a line elsewhere', async () => {
    const text = 'é\u2028😀\n'.repeat(50_000);
    const { tilde } = await connect(() => ({ text }));
    expect(await tilde.status()).toEqual({ text });
  });

  test('progress is reported, and aborting cancels on the server', async () => {
    const cancelled = Promise.withResolvers();
    const { tilde } = await connect(async (_name, _input, { signal, progress }) => {
      progress({ step: 'Loading', done: 1 });
      await once(signal, 'abort');
      cancelled.resolve();
    });
    const stop = new AbortController();
    const seen = [];
    const onProgress = (progress) => stop.abort(seen.push(progress));
    await expect(tilde.verify({}, { signal: stop.signal, onProgress })).rejects.toMatchObject({ code: 'CANCELLED' });
    expect(seen).toEqual([{ step: 'Loading', done: 1 }]);
    await cancelled.promise;
  });

  test('items come from every page, an empty one too', async () => {
    const all = Array.from({ length: 2500 }, (_, index) => index);
    const { tilde } = await connect((_name, input) =>
      input.cursor ? pageOf('entries', all, input) : { entries: [], next: '0' },
    );
    expect(await Array.fromAsync(tilde.items('log', { ref: 'shop' }))).toEqual(all);
    expect(await Array.fromAsync(tilde.items('log', { ref: 'shop', limit: 1001 }))).toEqual(all.slice(0, 1001));
  });

  test('following events waits out a server that goes away, with no gap and no repeat', async () => {
    let reads = 0;
    const { tilde } = await connect((_name, { after = 0 }) => {
      if (++reads === 3) throw new TildeError('CANCELLED', 'The server is stopping.', 'Try again.');
      if (reads === 4) throw new TildeError('UPSTREAM_UNAVAILABLE', 'The server is starting.', 'Try again.');
      return { events: [{ seq: after + 1 }], latest: 7, next: null };
    });
    const seen = [];
    for await (const { seq } of tilde.follow({ onOutage: () => seen.push('outage') })) if (seen.push(seq) === 4) break;
    expect(seen).toEqual([8, 'outage', 9, 10]);
  });

  test('following waits out a change of leader, and passes over the events that its token may not see', async () => {
    const answers = [7, 900, 'NO_LEADER', 901];
    const { admin, tilde } = await connect(() => {
      const latest = answers.shift();
      if (latest === 'NO_LEADER') throw new TildeError(latest, 'The leader changed during this read.', 'Try again.');
      return { events: latest === 901 ? [{ seq: latest }] : [], latest, next: null };
    });
    expect((await tilde.follow().next()).value).toEqual({ seq: 901 });
    expect(admin.calls.map(({ input }) => input.after)).toEqual([undefined, 7, 900, 900]);
  });
});

describe('finding the server', () => {
  test("a state directory's token goes to its own server only", async () => {
    const { stateDir, url, token } = await startFakeAdmin();
    const env = { TILDE_STATE_DIR: stateDir };
    expect(findEndpoint({ server: `${url}/api/v1/` }, env)).toMatchObject({ url, token });
    expect(() => findEndpoint({ server: 'http://tilde.invalid' }, env)).toThrow('There is no token');
    expect(findEndpoint({ stateDir }, { TILDE_SERVER: 'http://tilde.invalid', TILDE_TOKEN: 'given' })).toMatchObject({
      url,
      token: 'given',
    });
  });

  test('a server that has stopped, or that is not Tilde, is named as such', async () => {
    const { admin, tilde } = await connect();
    await admin.close();
    await expect(tilde.status()).rejects.toMatchObject({
      code: 'SERVER_UNREACHABLE',
      message: expect.stringContaining('ECONNREFUSED'),
    });

    const other = http.createServer((_request, response) => response.writeHead(502).end('<h1>Bad gateway</h1>'));
    await once(other.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => other.close());
    const stranger = createClient({ server: `127.0.0.1:${other.address().port}`, token: 'x' });
    await expect(stranger.status()).rejects.toThrow('answered with status 502, and not as Tilde does');
  });

  test('over TLS a URL needs a trusted authority, and a new certificate takes effect', async () => {
    const [first, second] = [createCertificate('IP:127.0.0.1'), createCertificate('IP:127.0.0.1')];
    const admin = await startFakeAdmin(() => 'answered', { tls: { cert: first.cert, key: first.key } });
    const status = (caFile) => createClient({ server: admin.url, token: admin.token, caFile }).status();
    expect(await status(first.caFile)).toBe('answered');
    await expect(status(undefined)).rejects.toMatchObject({ hint: expect.stringContaining('--ca-file') });
    admin.setCertificate({ cert: second.cert, key: second.key });
    expect(await status(second.caFile)).toBe('answered');
    await expect(status(first.caFile)).rejects.toMatchObject({ code: 'SERVER_UNREACHABLE' });
  });

  test('over TLS a state directory vouches for its own certificate, whatever host that names', async () => {
    const [own, other] = [createCertificate('DNS:tilde.example.com'), createCertificate('IP:127.0.0.1')];
    const { admin, tilde } = await connect(() => 'answered', { tls: { cert: own.cert, key: own.key } });
    writeCertificatePath(admin.stateDir, own.certFile);
    expect(await tilde.status()).toBe('answered');
    admin.setCertificate({ cert: other.cert, key: other.key });
    await expect(tilde.status()).rejects.toMatchObject({ code: 'SERVER_UNREACHABLE' });
  });

  test('it works where native modules cannot be loaded', async () => {
    const { stateDir } = await startFakeAdmin(() => 'answered');
    const script = 'const { createClient } = await import(process.argv[1]); console.log(await createClient().status())';
    const entry = path.join(import.meta.dirname, '../../src/surfaces/client/index.ts');
    const { ended } = startProgram(process.execPath, ['--no-addons', '-e', script, entry], {
      env: { TILDE_STATE_DIR: stateDir },
    });
    expect(await ended).toMatchObject({ code: 0, stdout: 'answered\n' });
  });
});
