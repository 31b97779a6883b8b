// Deployments that demand a login, where Tilde's user has the roles of deploy/roles.json and nothing more.
import assert from 'node:assert/strict';
import { randomInt } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { MongoClient } from 'mongodb';
import { ConnectionString } from 'mongodb-connection-string-url';
import roles from '../../deploy/roles.json' with { type: 'json' };
import { findMongod } from '../../src/upstream/embedded/binary.ts';
import { startMongodProcess } from '../../src/upstream/embedded/process.ts';

/** For `expect.poll` and `vi.waitFor`: it outlasts an election on a busy machine. */
export const SOON = { timeout: 60_000, interval: 50 };

export const QUIET = ['--setParameter', 'diagnosticDataCollectionEnabled=false'];

export const passwordOf = (user) => `secret-of-${user}`;

/** The URI with that user's login, and with a database if one is given. */
export function loginUri(uri, user, database = '') {
  const url = new ConnectionString(uri);
  Object.assign(url, { username: user, password: passwordOf(user), pathname: `/${database}` });
  return url.toString();
}

export function createKeyFile(directory) {
  const file = path.join(directory, 'key');
  fs.writeFileSync(file, 'keyfortestsonly', { mode: 0o400 });
  return file;
}

/** Makes the first users of a new deployment. `root` is a client that may do anything, and `uri` is Tilde's. */
export async function createUsers(anonymousUri, tildeRoles) {
  const addUser = (client, user, granted) =>
    client.db('admin').command({ createUser: user, pwd: passwordOf(user), roles: granted });
  await using first = new MongoClient(anonymousUri);
  await addUser(first, 'root', ['root']);
  const rootUri = loginUri(anonymousUri, 'root');
  const root = new MongoClient(rootUri);
  for (const [createRole, privileges] of Object.entries(roles)) {
    await root.db('admin').command({ createRole, privileges, roles: [] });
  }
  await addUser(root, 'tilde', tildeRoles);
  const uri = loginUri(anonymousUri, 'tilde');
  return { uri, anonymousUri, rootUri, root, addUser: (user, granted) => addUser(root, user, granted) };
}

/**
 * `startMongod` cannot form a set that demands a login. This one also holds quick elections, and each member can `start`
 * again on its port once it has stopped.
 */
export async function startReplicaSet(stack, directory, replicaSet, count, given) {
  const binary = await findMongod(console.error);
  const args = [...given, ...QUIET, '--wiredTigerCacheSizeGB', '0.25'];
  async function startMember(_, index) {
    const options = { binary, directory: path.join(directory, `${replicaSet}-${index}`), replicaSet, args };
    // While the member is down, the system could give one of its own ports to any other listener.
    const member = { ...(await startMongodProcess({ ...options, preferredPort: randomInt(10_000, 20_000) })), start };
    async function start() {
      const { port } = member;
      Object.assign(member, await startMongodProcess({ ...options, preferredPort: port }));
      assert.equal(member.port, port, 'Another process has taken the port of a member that was down.');
    }
    stack.defer(() => member.stop('SIGKILL'));
    return Object.assign(member, { host: `127.0.0.1:${member.port}` });
  }
  const members = await Promise.all(Array.from({ length: count }, startMember));
  await using first = new MongoClient(`mongodb://${members[0].host}/?directConnection=true`);
  const configOf = (some) => ({
    ...{ _id: replicaSet, members: some.map(({ host }, _id) => ({ _id, host })) },
    settings: { electionTimeoutMillis: 3000, heartbeatIntervalMillis: 300 },
  });
  // The others join once the first leads. If all stood at once, a second election could depose the first one's winner.
  const admin = first.db('admin');
  await admin.command({ replSetInitiate: configOf(members.slice(0, 1)) });
  while (!(await admin.command({ hello: 1 })).isWritablePrimary) await sleep(SOON.interval);
  if (count > 1) await admin.command({ replSetReconfig: { ...configOf(members), version: 2 }, force: true });
  return members;
}

/** A replica set. With a `certificate` from `createCertificate` it speaks TLS only. */
export async function startSecured({ members: count = 1, certificate = undefined } = {}) {
  await using stack = new AsyncDisposableStack();
  const directory = stack.use(fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'tilde-secured-'))).path;
  const args = ['--keyFile', createKeyFile(directory), '--setParameter', 'enableTestCommands=1'];
  if (certificate) {
    const pem = path.join(directory, 'server.pem');
    fs.writeFileSync(pem, certificate.cert + certificate.key);
    args.push('--tlsMode', 'preferTLS', '--tlsCertificateKeyFile', pem, '--tlsCAFile', certificate.caFile);
    args.push('--tlsAllowConnectionsWithoutCertificates');
  }
  const members = await startReplicaSet(stack, directory, 'rs0', count, args);
  const options = certificate ? `&tls=true&tlsCAFile=${encodeURIComponent(certificate.caFile)}` : '';
  const uri = `mongodb://${members.map(({ host }) => host).join()}/?replicaSet=rs0${options}`;
  const users = await createUsers(uri, ['tildeServer', 'tildeUsers', 'tildeMonitor']);
  stack.defer(() => users.root.close());
  /** Resolves once every member runs, and has all that was written. */
  const replicated = () =>
    users.root
      .db('replicated')
      .collection('c')
      .insertOne({}, { writeConcern: { w: count } });
  await replicated();
  // Until the first primary has made its signing keys, it gives no cluster time.
  while (!(await users.root.db('admin').command({ ping: 1 })).operationTime) await sleep(SOON.interval);
  for (const { host } of certificate ? members : []) {
    await using member = new MongoClient(loginUri(`mongodb://${host}/?directConnection=true`, 'root'));
    await member.db('admin').command({ setParameter: 1, tlsMode: 'requireTLS' });
  }
  async function primary() {
    const hello = await users.root.db('admin').command({ hello: 1 });
    return members.find(({ host }) => host === hello.me);
  }
  const owned = stack.move();
  const stop = () => owned.disposeAsync();
  return { ...users, members, primary, replicated, stop, [Symbol.asyncDispose]: stop };
}
