// The first process is told that it runs on Node 20. test/programs/package.test.ts uses the host's real one.
import { once } from 'node:events';
import { expect, test } from 'vitest';
import { version } from '../src/base/package-files.ts';
import { launcher, startProgram } from './support/cli.ts';
import { startFakeAdmin } from './support/fake-admin.ts';

const AS_NODE_20 = `data:text/javascript,
  if (process.env.TILDE_RELAUNCHED) console.error('relaunched');
  else Object.defineProperty(process.versions, 'node', { value: '20.20.2' });`;

const start = (...args) => startProgram(process.execPath, ['--import', AS_NODE_20, launcher, ...args]);

test('on an old Node it runs again on the packaged one, and passes on the output and the exit code', async () => {
  expect(await start('--version').ended).toMatchObject({ code: 0, stdout: `${version}\n`, stderr: 'relaunched\n' });
  expect((await start('no-such-command').ended).code).toBe(2);
});

test.each(['SIGTERM', 'SIGINT', 'SIGKILL'])('%s to the first process ends both', async (signal) => {
  const waiting = Promise.withResolvers();
  const admin = await startFakeAdmin((_name, _input, call) => {
    const hungUp = once(call.signal, 'abort');
    waiting.resolve({ hungUp });
    return hungUp;
  });
  const { child, ended } = start('status', '--state-dir', admin.stateDir);
  const { hungUp } = await waiting.promise;
  child.kill(signal);
  await hungUp;
  expect(await ended).toMatchObject({ signal, stderr: 'relaunched\n' });
});
