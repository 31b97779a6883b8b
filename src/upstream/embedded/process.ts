// One mongod process that never outlives the process that started it.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import getPort, { clearLockedPorts } from 'get-port';
import { within } from '../../base/async/within.ts';
import { TildeError } from '../../base/errors.ts';

export const LOOPBACK = '127.0.0.1';
/** Recovery after a power cut replays the storage engine's log, which can take minutes. */
export const START_TIMEOUT_MS = 300_000;
export const POLL_MS = 25;
const STOP_TIMEOUT_MS = 60_000;
const BUSY_TIMEOUT_MS = 60_000;
const BUSY_PAUSE_MS = 250;
const MAX_REASON_CHARS = 500;

const LISTENING = 'Waiting for connections';
const BUSY = /DBPathInUse|Address already in use/;

// The shell leaves a watcher behind and becomes mongod. When our end of the pipe closes, which the kernel sees to even
// after kill -9, the watcher signals its own process group. No stored pid is ever signalled.
const TETHER = 'exec 3<&0; { read -r _ <&3; kill -TERM 0; } & exec "$@" 3<&- </dev/null';

interface MongodOptions {
  binary: string;
  /** Holds `data/` and `mongod.log`. */
  directory: string;
  replicaSet: string;
  /** Used if it is free. */
  preferredPort?: number;
  args?: readonly string[];
}

export interface Mongod {
  port: number;
  pid: number;
  logPath: string;
  /** Resolves with how the process ended, such as "status 0". */
  exited: Promise<string>;
  stop(signal?: 'SIGTERM' | 'SIGKILL'): Promise<void>;
}

/** Resolves once mongod listens. It waits out an earlier mongod that is still shutting down in the same directory. */
export async function startMongodProcess(options: MongodOptions): Promise<Mongod> {
  fs.mkdirSync(path.join(options.directory, 'data'), { recursive: true, mode: 0o700 });
  const logPath = path.join(options.directory, 'mongod.log');
  if (fs.existsSync(logPath)) fs.renameSync(logPath, `${logPath}.previous`);
  const deadline = Date.now() + BUSY_TIMEOUT_MS;
  for (;;) {
    const mongod = await launch(options, logPath, await freePort(options.preferredPort));
    const failure = await untilListening(mongod);
    if (!failure) return mongod;
    const output = fs.readFileSync(logPath, 'utf8');
    if (!BUSY.test(output) || Date.now() > deadline) {
      const message = `${options.binary} ${failure}: ${reasonIn(output)}`;
      throw new TildeError('STARTUP_FAILED', message, `See ${logPath}. TILDE_MONGOD chooses another mongod.`);
    }
    await sleep(BUSY_PAUSE_MS);
  }
}

async function freePort(preferred: number | undefined): Promise<number> {
  // Without this the library withholds a port that it gave out lately, though it is free again.
  if (preferred) clearLockedPorts();
  return getPort({ host: LOOPBACK, port: preferred });
}

async function launch(options: MongodOptions, logPath: string, port: number): Promise<Mongod> {
  const args = [
    ...['--dbpath', path.join(options.directory, 'data'), '--replSet', options.replicaSet],
    ...['--bind_ip', LOOPBACK, '--port', String(port), '--nounixsocket', '--quiet'],
    ...['--setParameter', 'shutdownTimeoutMillisForSignaledShutdown=0', ...(options.args ?? [])],
  ];
  // A file and not a pipe, so that mongod never waits for us to read. Its own process group keeps Ctrl-C from
  // stopping it before Tilde has finished with it.
  const log = fs.openSync(logPath, 'w', 0o600);
  const child = spawn('/bin/sh', ['-c', TETHER, 'sh', options.binary, ...args], {
    detached: true,
    stdio: ['pipe', log, log],
  });
  fs.closeSync(log);
  await once(child, 'spawn');
  const exited = once(child, 'exit').then(([code, signal]) => (signal as string | null) ?? `status ${code}`);
  return {
    port,
    pid: child.pid as number,
    logPath,
    exited,
    async stop(signal = 'SIGTERM') {
      child.kill(signal);
      if (!(await within(STOP_TIMEOUT_MS, exited))) child.kill('SIGKILL');
      await exited;
    },
  };
}

/** Reads the log rather than trying the port, where something else could answer. Returns what went wrong, if anything. */
async function untilListening(mongod: Mongod): Promise<string | undefined> {
  const deadline = Date.now() + START_TIMEOUT_MS;
  while (!fs.readFileSync(mongod.logPath).includes(LISTENING)) {
    const end = await within(POLL_MS, mongod.exited);
    if (end) return `ended with ${end}`;
    if (Date.now() > deadline) {
      await mongod.stop('SIGKILL');
      return `did not start in ${START_TIMEOUT_MS / 1000} s`;
    }
  }
  return undefined;
}

/** The first error in mongod's log. A program that never got as far as logging says why in its first line. */
function reasonIn(output: string): string {
  const lines = output.trim().split('\n');
  const line = lines.find((text) => /"s":"[EF]"/.test(text)) ?? lines.find((text) => !text.startsWith('{'));
  return line?.replace(/^.*?"msg":/, '').slice(0, MAX_REASON_CHARS) || 'it gave no reason.';
}
