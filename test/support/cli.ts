import { spawn } from 'node:child_process';
import { once } from 'node:events';
import path from 'node:path';
import { onTestFinished } from 'vitest';

export const launcher = path.join(import.meta.dirname, '../../src/launcher.ts');

/** Starts a program for the running test. `ended` gives its exit code and output; `prints` waits for a pattern. */
export function startProgram(program, args, { env = {}, cwd = undefined } = {}) {
  const child = spawn(program, args.map(String), { cwd, env: { ...process.env, FORCE_COLOR: undefined, ...env } });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  child.stdin.on('error', () => {});
  const ended = once(child, 'close').then(([code, signal]) => ({ code, signal, ...output }));
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await ended;
  });
  async function prints(pattern) {
    while (!pattern.test(output.stdout)) {
      const end = await Promise.race([once(child.stdout, 'data').then(() => undefined), ended]);
      if (end) throw new Error(`It ended without printing ${pattern}: ${JSON.stringify(end)}`);
    }
    return pattern.exec(output.stdout);
  }
  return { child, ended, prints };
}

export const startCli = (args, options = {}) => startProgram(process.execPath, [launcher, ...args], options);

/** Runs `tilde` from the sources to its end. */
export function runCli(args, { stdin = '' as string | Buffer, ...options } = {}) {
  const { child, ended } = startCli(args, options);
  child.stdin.end(stdin);
  return ended;
}

const FREE_PORTS = ['--listen', '127.0.0.1:0', '--admin', '127.0.0.1:0'];

/** `tilde serve` as its own process on free ports, once it is ready. `start` runs another `tilde` than the sources'. */
export async function startServe(stateDir, flags, start = startCli) {
  const server = start(['serve', '--json', '--state-dir', stateDir, ...FREE_PORTS, ...flags]);
  const [line] = await server.prints(/^.*\n/);
  return { ...server, ...JSON.parse(line) };
}
