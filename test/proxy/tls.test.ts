import fs from 'node:fs';
import { expect, test } from 'vitest';
import { createCertificate } from '../support/certificate.ts';
import { startMongod } from '../support/mongod.ts';
import { connect, rawClient, startFixture } from './support.ts';

const pairOf = ({ cert, key }) => ({ cert, key });
const strict = { allowInvalidCertificates: false, allowInvalidHostnames: false };

async function roundTrip(client) {
  const collection = client.db('a~b').collection('c');
  const text = 'x'.repeat(5_000_000);
  const { insertedId } = await collection.insertOne({ text });
  expect((await collection.findOne({ _id: insertedId })).text === text).toBe(true);
}

test('the listener speaks TLS, and takes a new certificate without dropping a connection', async () => {
  const [old, renewed] = [createCertificate('IP:127.0.0.1'), createCertificate('IP:127.0.0.1')];
  const { proxy, uri, branch } = await startFixture({ tls: pairOf(old) });
  branch('a~b');
  const trusting = ({ caFile }) => connect(uri, { tls: true, tlsCAFile: caFile, serverSelectionTimeoutMS: 3000 });
  const client = await trusting(old);
  await roundTrip(client);
  expect(await (await rawClient(proxy.port)).run({ ping: 1, $db: 'admin' })).toBeUndefined();

  proxy.setCertificate(pairOf(renewed));
  expect(() => proxy.setCertificate({ cert: renewed.cert, key: old.key })).toThrow('certificate cannot be used');
  await roundTrip(await trusting(renewed));
  await roundTrip(client);
});

test('a client that never finishes the TLS handshake is closed', async () => {
  const tls = pairOf(createCertificate('IP:127.0.0.1'));
  const { proxy, metric } = await startFixture({ tls, limits: { handshakeMs: 50, sweepMs: 20 } });
  expect(await (await rawClient(proxy.port)).read()).toBeNull();
  expect(await metric('connections')).toBe(0);
});

test("the upstream's certificate is checked, unless the options say not to", async () => {
  const { caFile, certFile, cert, key } = createCertificate('DNS:localhost');
  fs.appendFileSync(certFile, key);
  const args = ['--tlsMode', 'allowTLS', '--tlsCertificateKeyFile', certFile, '--tlsCAFile', caFile];
  await using mongod = await startMongod({ args });
  const ca = fs.readFileSync(caFile, 'utf8');
  const through = (host, tls) =>
    startFixture({ upstream: { hosts: [`${host}:${mongod.port}`], tls: { ...strict, cert, key, ...tls } } });

  for (const [host, tls] of [
    ['localhost', { ca }],
    ['127.0.0.1', { ca, allowInvalidHostnames: true }],
    ['127.0.0.1', { allowInvalidCertificates: true }],
  ]) {
    const { branch, connect: open } = await through(host, tls);
    branch('a~b');
    const client = await open();
    await roundTrip(client);
    await client.close();
  }
  for (const [host, tls, problem] of [
    ['127.0.0.1', { ca }, /altnames/],
    ['localhost', {}, /self-signed|unable to verify/],
  ]) {
    const { calls, metric } = await through(host, tls);
    await expect.poll(() => calls.warnings[0]?.problem, { timeout: 30_000 }).toMatch(problem);
    expect(await metric('upstream_up')).toBe(0);
  }
});
