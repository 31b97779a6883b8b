import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import tls from 'node:tls';
import { Binary, BSON, Decimal128, Double, Long, MongoClient, ObjectId } from 'mongodb';
import { expect, test } from 'vitest';
import { createCertificate } from '../support/certificate.ts';
import { startCli, startServe } from '../support/cli.ts';
import { loginUri, SOON, startSecured } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde } from '../support/tilde.ts';

async function isTrusted(url, { caFile }) {
  const socket = tls.connect({ host: '127.0.0.1', port: Number(new URL(url).port), ca: fs.readFileSync(caFile) });
  return once(socket, 'secureConnect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

test('both listeners take a renewed certificate, and keep the old one while the pair does not fit', async () => {
  const [old, renewed] = [createCertificate('IP:127.0.0.1'), createCertificate('IP:127.0.0.1')];
  await using tilde = await startTilde({ tls: { certFile: old.certFile, keyFile: old.keyFile } });
  const { uri } = await tilde.run('project.create', { name: `tls-${Date.now()}` });
  await using client = new MongoClient(uri, { tlsCAFile: old.caFile, maxPoolSize: 1 });
  await client.db().collection('c').insertOne({ _id: 1 });
  const trusted = (certificate) => Promise.all([tilde.uri, tilde.adminUrl].map((url) => isTrusted(url, certificate)));
  expect(await trusted(renewed)).toEqual([false, false]);

  fs.copyFileSync(renewed.certFile, old.certFile);
  await expect.poll(() => tilde.logged.join(), SOON).toContain('are not a certificate and its key');
  expect(await trusted(old)).toEqual([true, true]);
  fs.copyFileSync(renewed.keyFile, old.keyFile);
  await expect.poll(() => trusted(renewed), SOON).toEqual([true, true]);
  expect(await client.db().collection('c').findOne()).toEqual({ _id: 1 });
  expect(tilde.logged.filter((line) => line.includes('certificate'))).toHaveLength(1);
});

test('an upstream whose certificate is not trusted is never served, and the log says why', async () => {
  const [own, other] = [createCertificate('IP:127.0.0.1'), createCertificate('IP:127.0.0.1')];
  await using upstream = await startSecured({ certificate: own });
  const uri = upstream.uri.replace(encodeURIComponent(own.caFile), encodeURIComponent(other.caFile));
  const listen = ['--listen', '0', '--admin', '0'];
  const { child } = startCli(['serve', '--state-dir', temporaryDirectory(), ...listen, '--upstream', uri]);
  let log = '';
  child.stderr.on('data', (text) => (log += text));
  await expect.poll(() => log, SOON).toMatch(/Waiting for the upstream.*certificate/);
  expect(log).not.toContain(new URL(uri).password);
});

test('Tilde can log in by certificate, and no client can borrow that through the proxy', async () => {
  const certificate = createCertificate('IP:127.0.0.1');
  await using upstream = await startSecured({ certificate });
  const roles = ['tildeServer', 'tildeUsers'].map((role) => ({ role, db: 'admin' }));
  await upstream.root.db('$external').command({ createUser: 'CN=Test server', roles });
  const pem = path.join(temporaryDirectory(), 'client.pem');
  fs.writeFileSync(pem, certificate.cert + certificate.key);
  const login = `authMechanism=MONGODB-X509&tlsCertificateKeyFile=${encodeURIComponent(pem)}`;
  await using tilde = await startTilde({ upstream: `${upstream.anonymousUri}&${login}`, projects: ['shop'] });
  await using root = new MongoClient(loginUri(tilde.uri, 'root', 'shop~main'));
  await root.db().collection('c').insertOne({ _id: 1 });

  for (const command of [
    { authenticate: 1, mechanism: 'MONGODB-X509' },
    { saslStart: 1, mechanism: 'MONGODB-X509', payload: new Binary() },
  ]) {
    await expect(tilde.db('$external').command(command)).rejects.toThrow('TLS ends at the proxy');
  }
  // A driver logs in with its first `hello`.
  await using client = new MongoClient(`${tilde.uri}/shop~main?authMechanism=MONGODB-X509&authSource=$external`);
  await expect(client.db().collection('c').findOne()).rejects.toThrow('TLS ends at the proxy');
});

test('secrets come from files, and the scrape token opens /metrics alone', async () => {
  await using upstream = await startSecured();
  const directory = temporaryDirectory();
  const flags = Object.entries({
    upstream: upstream.uri,
    token: 'admin-token',
    'metrics-token': 'scrape-token',
  }).flatMap(([name, secret]) => {
    fs.writeFileSync(path.join(directory, name), `${secret}\n`);
    return [`--${name}-file`, path.join(directory, name)];
  });
  const { uri, adminUrl } = await startServe(temporaryDirectory(), [...flags, '--project', 'shop']);
  const status = async (route, token = 'none') =>
    (await fetch(adminUrl + route, { headers: { authorization: `Bearer ${token}` } })).status;
  expect([await status('/metrics'), await status('/metrics', 'scrape-token'), await status('/readyz')]).toEqual([
    401, 200, 200,
  ]);
  expect([await status('/api/v1/projects', 'scrape-token'), await status('/api/v1/projects', 'admin-token')]).toEqual([
    401, 200,
  ]);
  await using client = new MongoClient(loginUri(uri, 'root', 'shop~main'));
  await client.db().collection('c').insertOne({});
});

test('an open listener in front of an upstream without logins is refused', async () => {
  const listen = { host: '0.0.0.0', port: 0 };
  await expect(startTilde({ listen, stateDir: temporaryDirectory() })).rejects.toMatchObject({
    code: 'STARTUP_FAILED',
    hint: expect.stringContaining('--allow-unauthenticated'),
  });
});

test('without logins runCommand is open but for the token, and documents keep their types', async () => {
  await using tilde = await startTilde();
  const alias = await tilde.project();
  const run = (command) => tilde.db('admin').command(command, { promoteValues: false });
  const document = {
    ...{ _id: Long.fromNumber(7), whole: new Double(2), large: Long.fromString('9007199254740993') },
    ...{
      price: Decimal128.fromString('1.10'),
      at: new Date(0),
      ref: new ObjectId(),
      bytes: new Binary(Buffer.of(1), 128),
    },
    ...{ text: '{"$oid": "not an id"}', nested: [{ zero: new Double(-0) }] },
  };
  await run({ tilde: 'write', alias, collection: 'c', put: [document, { _id: '7' }] });
  const stored = await tilde.db(alias).collection('c').findOne({ _id: 7 }, { raw: true });
  expect(Buffer.from(stored)).toEqual(Buffer.from(BSON.serialize(document)));
  const shown = await run({ tilde: 'show', ref: alias, collection: 'c', id: 7 });
  expect(shown.documents.map((each) => BSON.serialize(each))).toEqual([BSON.serialize(document)]);
  expect((await run({ tilde: 'show', ref: alias, collection: 'c', id: '7' })).documents).toEqual([{ _id: '7' }]);

  const { head } = await tilde.db('admin').command({ tilde: 'status', alias });
  expect(head).toBe(await tilde.head(alias));
  await expect(run({ tilde: 'status', alais: alias })).rejects.toThrow('status takes: alias');
  await expect(run({ tilde: 'project.delete', name: alias.split('~')[0], yes: true })).rejects.toThrow(
    'needs the admin token',
  );
});
