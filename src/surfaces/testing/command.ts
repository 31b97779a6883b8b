// Runs a user's command as if nothing stood between it and the caller.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { isatty } from 'node:tty';
import { FORWARDED } from '../../base/runtime/end.ts';
import { ifKilled } from './if-killed.ts';

/** A terminal sends these to the command itself. */
const FROM_KEYS: NodeJS.Signals[] = ['SIGINT', 'SIGQUIT'];
/** npm and the launcher each pass on a signal that we got too, and many suites take a second one as "skip the clean-up". */
const ECHO_MS = 250;

/** An exit status, or the signal that ended a process. */
export type Ending = number | NodeJS.Signals;

/** From now on no signal that asks this process to end does so by itself. */
export function onSignals(listener: (signal: NodeJS.Signals) => void): void {
  for (const signal of FORWARDED) {
    let last = -Infinity;
    process.on(signal, () => {
      if (performance.now() - last < ECHO_MS) return;
      last = performance.now();
      listener(signal);
    });
  }
}

/**
 * In a terminal the command stays in our process group, where Ctrl-C, Ctrl-Z and prompts work. Elsewhere it gets its own,
 * so that a signal reaches all its processes, and only once, whether it was sent to us or to our group.
 */
export async function runCommand([program = '', ...args]: string[], env: NodeJS.ProcessEnv): Promise<Ending> {
  const inTerminal = [0, 1, 2].some(isatty);
  const child = spawn(program, args, { env, stdio: 'inherit', detached: !inTerminal });
  if (child.pid === undefined) throw (await once(child, 'error'))[0];
  const target = inTerminal ? child.pid : -child.pid;
  let running = true;
  onSignals((signal) => {
    if (running && !(inTerminal && FROM_KEYS.includes(signal))) process.kill(target, signal);
  });
  using _orphan = ifKilled(['/bin/sh', '-c', `kill -TERM ${target}`]);
  return await new Promise((resolve) => {
    child.on('exit', (code, signal) => {
      running = false;
      resolve(signal ?? code ?? 1);
    });
  });
}
