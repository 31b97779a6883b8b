// `tilde serve` as a process of its own, which can be killed.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { createInterface } from 'node:readline';
import Database from 'better-sqlite3';
import { createClient } from '../../src/surfaces/client/index.ts';
import { freeze } from './replica-set.ts';

export const LAUNCHER = path.join(import.meta.dirname, '../../src/launcher.ts');

/** A developer's own settings must not point this at their real server or store. */
export const cleanEnvironment = () =>
  Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('TILDE_')));

export function inJournal(stateDir, work, options: Database.Options = { readonly: true }) {
  const journal = new Database(path.join(stateDir, 'journal.db'), options);
  try {
    return work(journal);
  } finally {
    journal.close();
  }
}

/** A server or a router that has not been started yet. `report` hears of any end that was not asked for. */
export function createProcess({ name = 'Tilde', program = [LAUNCHER], args, env = {}, logPath, report }) {
  let child;
  let ended;
  let shown;
  const endWithUs = () => child?.kill('SIGKILL');

  async function start() {
    const ports = ['--listen', '127.0.0.1:0', '--admin', '127.0.0.1:0'];
    const log = fs.openSync(logPath, 'a');
    child = spawn(process.execPath, [...program, ...args, '--json', ...ports], {
      stdio: ['ignore', 'pipe', log],
      // The cache spares each restart the stripping of types.
      env: { NODE_COMPILE_CACHE: path.join(path.dirname(logPath), 'compiled'), ...cleanEnvironment(), ...env },
    });
    fs.closeSync(log);
    ended = once(child, 'exit').then(([status, signal]) => {
      shown = undefined;
      if (child.killed && (signal === 'SIGKILL' || status === 0)) return;
      report(`${name} ended ${child.killed ? 'badly' : 'by itself'}, with ${signal ?? `status ${status}`}.`);
    });
    let text = '';
    for await (const line of createInterface(child.stdout)) {
      text += line;
      if (line.endsWith('}')) return void (shown = JSON.parse(text));
    }
    throw new Error(`${name} did not start.`);
  }

  async function kill(signal = 'SIGKILL') {
    child?.kill(signal);
    await ended;
  }

  process.once('exit', endWithUs);
  return {
    ...{ name, start, kill },
    /** Both are undefined while it is down or starting. */
    port: () => shown && Number(new URL(shown.uri).port),
    adminUrl: () => shown?.adminUrl,
    pid: () => child.pid,
    freeze: () => freeze(child.pid),
    async [Symbol.asyncDispose]() {
      process.off('exit', endWithUs);
      await kill();
    },
  };
}

export async function startServer({ stateDir, logPath, args, report }) {
  const server = createProcess({ args: ['serve', '--state-dir', stateDir, ...args], logPath, report });
  await server.start();
  return {
    ...server,
    api: createClient({ stateDir, token: fs.readFileSync(path.join(stateDir, 'token'), 'utf8') }),
    stateDir,
    stateDirs: [stateDir],
    leadingDir: async () => stateDir,
    /** It changes whenever clients' cursors may rightly end. */
    life: server.pid,
    /** SQLite writes its log over again, and would not notice a full disk until that had to grow. */
    shrinkLog: () => inJournal(stateDir, (journal) => journal.pragma('wal_checkpoint(TRUNCATE)'), { timeout: 50 }),
  };
}
