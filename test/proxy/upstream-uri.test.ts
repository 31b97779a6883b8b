import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { upstreamOptions } from '../../src/server/upstream-options.ts';
import { Upstream } from '../../src/upstream/connection.ts';
import { createCertificate } from '../support/certificate.ts';
import { sharedMongod } from '../support/mongod.ts';
import { SOON } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde } from '../support/tilde.ts';
import { startFixture } from './support.ts';

/** Leads to the shared mongod. After `silence`, the connections that are open by then pass nothing more. */
async function startRelay(address) {
  const [sockets, peers] = [[], new Set()];
  const relay = net.createServer((socket) => {
    const onward = net.connect(sharedMongod().port, '127.0.0.1');
    for (const each of [socket, onward]) sockets.push(each.on('error', () => {}));
    peers.add(socket.remoteAddress);
    socket.pipe(onward).pipe(socket);
  });
  await once(relay.listen(address), 'listening');
  onTestFinished(() => {
    relay.close();
    for (const socket of sockets) socket.destroy();
  });
  return { port: relay.address().port, peers, silence: () => sockets.forEach((socket) => socket.unpipe()) };
}

const readiness = async ({ adminUrl }) => (await fetch(`${adminUrl}/readyz`)).status;

test('a Unix socket is followed, and the server is ready only while the proxy has a primary', async () => {
  const socket = path.join(temporaryDirectory(), 'Mongo.sock');
  await startRelay({ path: socket });
  await using tilde = await startTilde({ upstream: `mongodb://${encodeURIComponent(socket)}/?directConnection=true` });
  expect(await readiness(tilde)).toBe(200);
  const items = tilde.db(await tilde.project()).collection('c');
  expect((await items.insertOne({ _id: 1 })).insertedId).toBe(1);
  expect(await tilde.run('status')).toMatchObject({ proxy: 'ok', problem: null });
  vi.spyOn(tilde.parts.proxy, 'reachesPrimary').mockResolvedValue(false);
  expect(await readiness(tilde)).toBe(503);
  const problem = expect.stringContaining('The proxy reaches no primary');
  expect(await tilde.run('status')).toMatchObject({ capture: 'ok', proxy: 'degraded', problem });
  expect(await tilde.run('status', { alias: items.dbName })).toMatchObject({ capture: 'ok', problem });
  const { checks } = await tilde.run('doctor');
  expect(checks.filter(({ outcome }) => outcome === 'failed')).toMatchObject([{ name: 'proxy', detail: problem }]);
});

test.each(['loadBalanced', 'proxyHost', 'minDHSize'])('%s is refused at start, before any connection', async (name) => {
  const { port, peers } = await startRelay({ host: '127.0.0.1', port: 0 });
  const values = { loadBalanced: 'true', proxyHost: `127.0.0.1&proxyPort=${port}`, minDHSize: '2048' };
  const upstream = `mongodb://127.0.0.1:${port}/?${name}=${values[name]}`;
  await expect(startTilde({ upstream, stateDir: temporaryDirectory() })).rejects.toMatchObject({
    code: 'INVALID_ARGUMENT',
    message: expect.stringContaining(`the option ${name}`),
  });
  expect(peers.size).toBe(0);
});

async function optionsOf(uri) {
  await using upstream = new Upstream(uri);
  await upstream.describe();
  return upstreamOptions(upstream, false);
}

test('the proxy connects from the address that the URI gives', async () => {
  const { port, peers } = await startRelay({ host: '127.0.0.1', port: 0 });
  const upstream = await optionsOf(
    `mongodb://localhost:${port}/?directConnection=true&family=4&localAddress=127.0.0.2`,
  );
  await expect.poll((await startFixture({ upstream })).proxy.reachesPrimary, SOON).toBe(true);
  expect([...peers]).toEqual(['127.0.0.2']);
});

test('the proxy holds a certificate against the list of revoked ones', async () => {
  const { caFile, certFile, cert, key } = createCertificate('IP:127.0.0.1');
  const cwd = path.dirname(caFile);
  fs.writeFileSync(path.join(cwd, 'index'), '');
  fs.writeFileSync(path.join(cwd, 'config'), '[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\n');
  const authority = (...args) =>
    execFileSync('openssl', ['ca', '-config', 'config', '-cert', caFile, '-keyfile', 'ca.key', ...args], {
      cwd,
      stdio: 'pipe',
    });
  const list = () => authority('-gencrl', '-crldays', '1').toString();
  const [crlFile, crl] = [path.join(cwd, 'crl.pem'), list()];
  fs.writeFileSync(crlFile, crl);
  const router = await startFixture({ tls: { cert, key } });
  const files = new URLSearchParams({ tls: 'true', tlsCAFile: caFile, tlsCRLFile: crlFile });
  const upstream = await optionsOf(`${router.uri}/?${files}`);
  expect(upstream.tls.crl).toBe(crl);
  await expect.poll((await startFixture({ upstream })).proxy.reachesPrimary, SOON).toBe(true);
  authority('-revoke', certFile);
  const { calls, proxy } = await startFixture({ upstream: { ...upstream, tls: { ...upstream.tls, crl: list() } } });
  await expect.poll(() => calls.warnings[0]?.problem, SOON).toMatch(/revoked/);
  expect(await proxy.reachesPrimary()).toBe(false);
});

test('connections that go silent are replaced, and what waits on them is repeated', async () => {
  const { port, silence } = await startRelay({ host: '127.0.0.1', port: 0 });
  const limits = { memberSilenceMs: 500 };
  const { branch, connect } = await startFixture({ upstream: { hosts: [`127.0.0.1:${port}`] }, limits });
  branch('a~b');
  const items = (await connect()).db('a~b').collection('c');
  await items.insertOne({});
  silence();
  await items.insertOne({});
  expect(await items.countDocuments()).toBe(2);
});
