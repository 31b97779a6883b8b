import path from 'node:path';
import { expect } from 'vitest';
import { startProgram } from './cli.ts';
import { sharedMongod } from './mongod.ts';
import { settingsFor } from './tilde.ts';

const program = path.join(import.meta.dirname, 'doomed-server.ts');

/**
 * Runs a server on a state directory in a process of its own, which gets SIGKILL the `nth` time it reaches `step`.
 * `operation` is the `[name, input]` that takes it there; with none, the step must be one of its start.
 * `preload` names a module for that process to import first.
 */
export async function dieAt(stateDir, step, operation, options = {}) {
  const { nth = 1, preload, upstream = sharedMongod().uri, ...given } = options;
  const settings = settingsFor({ upstream, stateDir, ...given });
  const { ended } = startProgram(process.execPath, [
    ...(preload ? ['--import', preload] : []),
    program,
    JSON.stringify({ settings, step, nth, operation }),
  ]);
  const { signal, stderr } = await ended;
  expect(signal, `The server never reached "${step}". ${stderr}`).toBe('SIGKILL');
}

/** Stops a server from `startTilde`, has another die at a step, runs `meanwhile`, and starts the first again. */
export function crash(tilde, step, operation, { meanwhile = async () => {}, ...options } = {}) {
  return tilde.restart(async () => {
    await dieAt(tilde.stateDir, step, operation, options);
    await meanwhile();
  });
}
