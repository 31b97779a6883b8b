import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { MongoClient } from 'mongodb';
import { pino } from 'pino';
import { expect } from 'vitest';
import { DEFAULT_IDLE_MS, DEFAULT_MAX_COPIES } from '../../src/base/settings.ts';
import { startServer } from '../../src/surfaces/serve.ts';
import { contents } from './contents.ts';
import { sharedMongod } from './mongod.ts';
import { keepPorts } from './ports.ts';

export const uniqueName = (prefix = 'p') => `${prefix}${randomBytes(4).toString('hex')}`;

export function settingsFor(given) {
  const anyPort = { host: '127.0.0.1', port: 0 };
  return {
    ...{ listen: anyPort, admin: anyPort, projects: [], maps: [], barrier: false, allowUnauthenticated: false },
    ...{ maxCopies: DEFAULT_MAX_COPIES, idleMs: DEFAULT_IDLE_MS },
    ...given,
  };
}

/**
 * A whole server in this process, by default on the shared mongod. `run` invokes an operation, `db` goes through the
 * proxy, and `physical` past it. `on(step, action)` runs an action once, when the server next reaches that step.
 */
export async function startTilde({ upstream = sharedMongod().uri, stateDir = '', ...given } = {}) {
  const directory = stateDir || fs.mkdtempSync(path.join(os.tmpdir(), 'tilde-state-'));
  const logged = [];
  const log = pino({ level: 'warn' }, { write: (line) => logged.push(line) });
  const hooks = new Map();
  const hook = (step) => {
    const action = hooks.get(step);
    hooks.delete(step);
    return action?.();
  };
  const start = (more = {}) =>
    startServer(settingsFor({ upstream, stateDir: directory, ...given, ...more }), log, hook);
  let server = await start();
  const client = new MongoClient(server.uri);
  const direct = new MongoClient(upstream);
  const run = (name, input = {}, signal = new AbortController().signal, progress = (_step) => {}): Promise<any> =>
    server.invoke(name, input, { caller: 'test', signal, progress });

  const self = {
    ...{ uri: server.uri, adminUrl: server.adminUrl, stateDir: directory, client, direct, logged, run },
    token: given.token ?? fs.readFileSync(path.join(directory, 'token'), 'utf8').trim(),
    get parts() {
      return server.tilde;
    },
    get failed() {
      return server.failed;
    },
    on: (step, action) => hooks.set(step, action),
    db: (ref) => client.db(ref),
    physical: async (alias) => direct.db((await run('checkout', { alias })).database),
    head: async (alias) => (await run('status', { alias })).head,
    /** Returns the alias of its main. */
    project: async (input = {}) => (await run('project.create', { name: uniqueName(), ...input })).alias,
    fork: async (from, name = uniqueName('b'), input = {}) =>
      (await run('branch.create', { alias: `${from.split('~')[0]}~${name}`, from, ...input })).alias,
    /** A branch that is built from history alone must equal the live one, byte for byte. */
    async converges(alias) {
      const rebuilt = await self.fork(alias);
      expect(await contents(client.db(rebuilt))).toEqual(await contents(client.db(alias)));
      expect((await run('verify', { alias })).problems).toEqual([]);
      expect(await run('status', { alias })).toMatchObject({ capture: 'ok' });
      await run('branch.delete', { alias: rebuilt });
    },
    /** Stops the server, runs `meanwhile`, and starts it again on the same ports. */
    async restart(meanwhile = async () => {}) {
      const address = (url) => ({ host: '127.0.0.1', port: Number(new URL(url).port) });
      const [listen, admin] = [address(self.uri), address(self.adminUrl)];
      using _ports = await keepPorts([listen.port, admin.port], () => server.close());
      await meanwhile();
      server = await start({ listen, admin });
    },
    async stop() {
      await Promise.all([client.close(), direct.close()]);
      await server.close();
      if (!stateDir) fs.rmSync(directory, { recursive: true, force: true });
    },
    [Symbol.asyncDispose]: () => self.stop(),
  };
  return self;
}
