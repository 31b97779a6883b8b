#!/usr/bin/env node
// The `tilde` program. It has to run on Node 20, where Tilde's native modules crash, so it loads the rest only once
// it is on a newer one: the host's, or the one that `findNode` gives.
import module from 'node:module';
import { endAs, FORWARDED } from './base/runtime/end.ts';
import { isRecent, OLDEST_NODE } from './base/runtime/release.ts';

// Every command waits for this file, and importing a module of Node's loads all that it would otherwise load on use.
const require = module.createRequire(import.meta.url);
const { fileURLToPath } = require('node:url') as typeof import('node:url');

const RELAUNCHED = 'TILDE_RELAUNCHED';

// The server passes large buffers through quickly. By default V8 and glibc size themselves to the machine and free those
// late, which costs about 100 MiB. Both take their settings only when a process starts.
// V8's memory reducer takes a steady stream of small writes for idleness, and collects everything every few seconds.
// With parallel scavenging, a capture of bulk writes needs over twice as many full collections.
// Dead buffers are collected once they weigh four times the scavenger's capacity, and a background thread frees them late.
// After one bulk write, pretenuring would put the fields of every later message in the old generation.
const SERVER_FLAGS = [
  '--max-semi-space-size=16',
  '--heap-growing-percent=70',
  '--no-memory-reducer',
  '--no-parallel-scavenge',
  '--no-allocation-site-pretenuring',
  '--no-concurrent-array-buffer-sweeping',
  '--scavenger-max-new-space-capacity-mb=8',
];
// A router runs beside each replica of an application. Almost nothing in it outlives a request, and its few hot functions
// reach the last compiler in any case.
const ROUTER_FLAGS = ['--optimize-for-size', '--no-maglev', '--no-sparkplug', ...SERVER_FLAGS.slice(3)];
const SERVER_ENV = { MALLOC_ARENA_MAX: '2', MALLOC_MMAP_THRESHOLD_: String(2 ** 20) };

// The first word that is neither a flag nor a flag's value. Later ones may belong to the command of `tilde run`.
const verb = process.argv.find(
  (word, at) => at > 1 && !word.startsWith('-') && !/^--(?:state-dir|server|ca-file)$/.test(process.argv[at - 1] ?? ''),
);
const flags = verb === 'serve' ? SERVER_FLAGS : verb === 'route' ? ROUTER_FLAGS : [];
const untuned = !flags.every((flag) => process.execArgv.includes(flag));
const args = [...(untuned ? flags : []), ...process.execArgv, fileURLToPath(import.meta.url), ...process.argv.slice(2)];
const relaunched = RELAUNCHED in process.env;
delete process.env[RELAUNCHED];
const env = { ...(untuned && SERVER_ENV), ...process.env };

if (isRecent(process.versions.node)) {
  if (untuned) process.execve?.(process.execPath, [process.execPath, ...args], env);
  if (relaunched) endWithParent();
  module.enableCompileCache();
  const { main } = await import('./surfaces/cli/main.ts');
  await main(process.argv.slice(2));
} else if (relaunched) {
  refuse(`${process.execPath} is too old`);
} else {
  const { findNode } = await import('./base/runtime/find.ts');
  relaunch(await findNode().catch((error: Error) => refuse(error.message)));
}

function relaunch(node: string): void {
  const { spawn } = require('node:child_process') as typeof import('node:child_process');
  const child = spawn(node, args, {
    stdio: ['inherit', 'inherit', 'inherit', 'ipc'],
    env: { ...env, [RELAUNCHED]: '1' },
  });
  for (const signal of FORWARDED) process.on(signal, () => child.kill(signal));
  child.on('error', (error: NodeJS.ErrnoException) => refuse(`${node} cannot be run (${error.code})`));
  child.on('exit', (code, signal) => endAs(signal ?? code ?? 1));
}

/** The parent cannot forward SIGKILL, but the kernel closes its end of the channel. */
function endWithParent(): void {
  const end = () => process.kill(process.pid, 'SIGKILL');
  if (!process.connected) end();
  process.on('disconnect', end);
  process.channel?.unref();
}

function refuse(cause: string): never {
  const needs = `Tilde needs Node ${OLDEST_NODE} or later, and this is ${process.version}`;
  console.error(`error: ${needs}. No other could be used: ${cause.replace(/\.$/, '')}. [STARTUP_FAILED]`);
  console.error('hint: Put that right and try again, or install a newer Node and name its program in TILDE_NODE.');
  process.exit(1);
}
