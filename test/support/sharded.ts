import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import getPort from 'get-port';
import { MongoClient } from 'mongodb';
import { findMongod } from '../../src/upstream/embedded/binary.ts';
import { createKeyFile, createUsers, QUIET, SOON, startReplicaSet } from './secured.ts';

/** A mongos or a standalone mongod, once it answers. */
export async function startPlain(binary, args) {
  const port = await getPort({ host: '127.0.0.1' });
  const child = spawn(binary, ['--bind_ip', '127.0.0.1', '--port', port, '--nounixsocket', ...QUIET, ...args], {
    stdio: 'ignore',
  });
  await once(child, 'spawn');
  const exited = once(child, 'exit');
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);
  async function stop() {
    process.off('exit', kill);
    kill();
    await exited;
  }
  const host = `127.0.0.1:${port}`;
  await using client = new MongoClient(`mongodb://${host}/?directConnection=true`, {
    serverSelectionTimeoutMS: SOON.timeout,
  });
  await client.db('admin').command({ ping: 1 });
  return { host, pid: child.pid, stop, [Symbol.asyncDispose]: stop };
}

/** The shards `a` and `b` behind two routers, with logins as in `secured.ts`. Its URIs name the first router. */
export async function startSharded() {
  await using stack = new AsyncDisposableStack();
  const binary = await findMongod(console.error);
  const root = stack.use(fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'tilde-sharded-'))).path;
  const key = ['--keyFile', createKeyFile(root)];
  async function replicaSet(name, role) {
    const [{ host }] = await startReplicaSet(stack, root, name, 1, [role, ...key]);
    return `${name}/${host}`;
  }
  const [config, ...shards] = await Promise.all([
    replicaSet('settings', '--configsvr'),
    replicaSet('a', '--shardsvr'),
    replicaSet('b', '--shardsvr'),
  ]);
  const mongos = path.join(path.dirname(binary), 'mongos');
  const router = async () => stack.use(await startPlain(mongos, ['--configdb', config, ...key]));
  const routers = await Promise.all([router(), router()]);
  const users = await createUsers(`mongodb://${routers[0].host}/`, ['tildeServer', 'tildeUsers', 'tildeSharded']);
  stack.defer(() => users.root.close());
  for (const addShard of shards) await users.root.db('admin').command({ addShard });
  const owned = stack.move();
  const stop = () => owned.disposeAsync();
  return { ...users, routers, stop, [Symbol.asyncDispose]: stop };
}
