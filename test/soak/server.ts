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

/** `report` hears of any end that was not asked for. */
export async function startServer({ stateDir, logPath, args, report }) {
  let child;
  let ended;
  let port;
  const endWithUs = () => child.kill('SIGKILL');

  async function start() {
    const ports = ['--listen', '127.0.0.1:0', '--admin', '127.0.0.1:0'];
    // The cache spares each restart the stripping of types.
    const env = { ...cleanEnvironment(), NODE_COMPILE_CACHE: path.join(path.dirname(logPath), 'compiled') };
    const log = fs.openSync(logPath, 'a');
    child = spawn(process.execPath, [LAUNCHER, 'serve', '--json', '--state-dir', stateDir, ...ports, ...args], {
      stdio: ['ignore', 'pipe', log],
      env,
    });
    fs.closeSync(log);
    ended = once(child, 'exit').then(([status, signal]) => {
      if (signal !== 'SIGKILL' || !child.killed) report(`Tilde ended by itself, with ${signal ?? `status ${status}`}.`);
    });
    let text = '';
    for await (const line of createInterface(child.stdout)) {
      text += line;
      if (!line.endsWith('}')) continue;
      port = Number(new URL(JSON.parse(text).uri).port);
      return;
    }
    throw new Error('Tilde did not start.');
  }

  async function kill() {
    child.kill('SIGKILL');
    await ended;
  }

  function inJournal(work, options = { readonly: true }) {
    const journal = new Database(path.join(stateDir, 'journal.db'), options);
    try {
      return work(journal);
    } finally {
      journal.close();
    }
  }

  process.once('exit', endWithUs);
  await start();
  return {
    api: createClient({ stateDir, token: fs.readFileSync(path.join(stateDir, 'token'), 'utf8') }),
    stateDir,
    port: () => port,
    pid: () => child.pid,
    freeze: () => freeze(child.pid),
    start,
    kill,
    rows: (sql) => inJournal((journal) => journal.prepare(sql).all()),
    /** SQLite writes its log over again, and would not notice a full disk until that had to grow. */
    shrinkLog: () =>
      inJournal((journal) => journal.pragma('wal_checkpoint(TRUNCATE)'), { readonly: false, timeout: 50 }),
    async [Symbol.asyncDispose]() {
      process.off('exit', endWithUs);
      await kill();
    },
  };
}
