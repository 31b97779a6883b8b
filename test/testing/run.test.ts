// `tilde run` on a server of the user's. test/programs/private-server.test.ts has the temporary one.
import { once } from 'node:events';
import http from 'node:http';
import { afterAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { writeAddress } from '../../src/base/state/address.ts';
import { borrowSandbox } from '../../src/surfaces/testing/borrow.ts';
import { launcher, runCli, startCli } from '../support/cli.ts';
import { numbered } from '../support/contents.ts';
import { SOON } from '../support/secured.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde } from '../support/tilde.ts';
import { suite } from './support.ts';

const tilde = await startTilde();
afterAll(tilde.stop);
const main = await tilde.project();
const [project] = main.split('~');
await tilde.db(main).collection('c').insertMany(numbered(2));

const argsFor = (command, ...flags) => [
  'run',
  '--state-dir',
  tilde.stateDir,
  '--from',
  main,
  ...flags,
  '--',
  ...command,
];
const others = async () => (await tilde.run('branch.list', { project })).branches.slice(1).map(({ alias }) => alias);

test('several commands at once each get their own copy, and keep their output and status', async () => {
  const command = suite("console.error('said'); process.exit(7)");
  const ends = await Promise.all([1, 2].map(() => runCli(argsFor(command))));
  for (const end of ends) expect(end).toEqual({ code: 7, signal: null, stdout: '3\n', stderr: 'said\n' });
  expect(await others()).toEqual([]);
  expect(await tilde.db(main).collection('c').countDocuments()).toBe(2);
});

test('arguments, input and variables arrive as they were given', async () => {
  const words = ['serve', '--json', '--help', '--', '', 'a b', '$HOME'];
  const script = 'printf "[%s]" "$@" "$(cat)" "$MONGODB_URI$MALLOC_ARENA_MAX" "${DB##*/}"';
  const env = { MONGODB_URI: 'kept', MALLOC_ARENA_MAX: undefined };
  const { stdout } = await runCli(argsFor(['sh', '-c', script, 'sh', ...words], '--env', 'DB'), {
    stdin: 'typed',
    env,
  });
  expect(stdout.replace(/run-\w+/, 'run')).toBe(
    [...words, 'typed', 'kept', `${project}~run`].map((w) => `[${w}]`).join(''),
  );
});

test.each([
  [['sh', '-c', 'kill -KILL $$'], { signal: 'SIGKILL' }],
  [['sh', '-c', 'kill -PIPE $$'], { signal: 'SIGPIPE' }],
  [['no-such-program'], { code: 127, stderr: expect.stringContaining('cannot be run') }],
])('%j ends it with %j', async (command, ending) => {
  expect(await runCli(argsFor(command))).toMatchObject(ending);
  expect(await others()).toEqual([]);
});

test('an interrupted command can still use its sandbox', async () => {
  const onInterrupt = "process.on('SIGINT', async () => process.exit(await c.countDocuments())); console.log('waits')";
  const { child, prints, ended } = startCli(argsFor(suite(onInterrupt)));
  await prints(/waits/);
  child.kill('SIGINT');
  expect((await ended).code).toBe(3);
  expect(await others()).toEqual([]);
});

test('kill -9 ends the processes of the command too, and the sandbox goes with what was forked from it', async () => {
  const { child, prints, ended } = startCli(argsFor(['sh', '-c', 'sleep 100 & sleep 1; echo waits; wait']));
  await prints(/waits/);
  const [from] = await others();
  await tilde.run('sandbox.create', { project, from });
  child.kill('SIGKILL');
  // That waits for every process that holds its output.
  await ended;
  await expect.poll(others, SOON).toEqual([]);
});

test('a signal during the clean-up ends it at once, and the sandbox still goes', async () => {
  // It stands between the command line and the server, and holds the first request of the clean-up.
  const held = Promise.withResolvers();
  let extensions = 0;
  await using relay = http.createServer((request, response) => {
    if (request.url.endsWith('/expiry') && extensions++ === 0) return held.resolve(undefined);
    const { method, headers } = request;
    const passed = http.request(tilde.adminUrl + request.url, { method, headers }, (reply) => reply.pipe(response));
    request.pipe(passed);
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  const flags = ['--server', `http://127.0.0.1:${relay.address().port}`, '--from', main];
  const { child, ended } = startCli(['run', ...flags, '--', 'true'], { env: { TILDE_TOKEN: tilde.token } });
  await held.promise;
  child.kill('SIGINT');
  expect((await ended).signal).toBe('SIGINT');
  await expect.poll(others, SOON).toEqual([]);
});

describe('from within the command', () => {
  const inside = (words) => runCli(argsFor(['sh', '-c', `"$0" "$1" ${words}`, process.execPath, launcher]));

  test.each([`sandbox create ${project} --from`, 'pin create --name seeded'])(
    'what it makes with %s goes too',
    async (words) => {
      expect(await inside(`${words} "$TILDE_SANDBOX"`)).toMatchObject({ code: 0, stderr: '' });
      expect(await others()).toEqual([]);
    },
  );

  test('a sandbox that it keeps stays', async () => {
    expect((await inside('sandbox keep "$TILDE_SANDBOX"')).stderr).toContain('was not removed');
    const [alias] = await others();
    await tilde.run('branch.delete', { alias });
  });
});

test('without --from it takes no project, or the only one, and asks among several', async () => {
  await using own = await startTilde();
  const run = () => runCli(['run', '--', 'printenv', 'TILDE_SANDBOX'], { env: { TILDE_STATE_DIR: own.stateDir } });
  for (const { stdout } of await Promise.all([run(), run()])) expect(stdout).toMatch(/^(run-\w+)~\1\n$/);
  expect((await own.run('project.list')).projects).toEqual([]);
  // A sandbox that is kept holds the project that was made for it.
  const keep = ['run', '--', 'sh', '-c', '"$0" "$1" sandbox keep "$TILDE_SANDBOX"', process.execPath, launcher];
  await runCli(keep, { env: { TILDE_STATE_DIR: own.stateDir } });
  expect((await own.run('project.list')).projects).toHaveLength(1);
  const [only] = (await own.project()).split('~');
  expect((await run()).stdout).toContain(`${only}~run-`);
  await own.project();
  expect(await run()).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('--from') });
});

test('the command does not run on a stand-in for what was asked for, nor with its flags taken', async () => {
  const stopped = temporaryDirectory();
  writeAddress(stopped, 'http://127.0.0.1:1');
  for (const [args, variables, reason] of [
    [['--from', 'shop', '--', 'echo'], {}, 'SERVER_UNREACHABLE'],
    [['--', 'echo'], { TILDE_STATE_DIR: stopped, TILDE_TOKEN: 'any' }, 'SERVER_UNREACHABLE'],
    [['--from', `${project}~missing`, '--', 'echo'], { TILDE_STATE_DIR: tilde.stateDir }, 'NOT_FOUND'],
    [['echo', '--json'], {}, 'after `--`'],
    [['--env', 'A=B', '--', 'echo'], {}, "variable's name"],
  ] as const) {
    const env = { XDG_STATE_HOME: temporaryDirectory(), ...variables };
    expect(await runCli(['run', ...args], { env })).toMatchObject({
      stdout: '',
      stderr: expect.stringContaining(reason),
    });
  }
});

test('the expiry moves on for as long as the sandbox is in use', async () => {
  const timers = vi.spyOn(globalThis, 'setInterval');
  onTestFinished(() => timers.mockRestore());
  await using stack = new AsyncDisposableStack();
  const server = { stateDir: tilde.stateDir };
  const loan = { server, from: main, signal: new AbortController().signal, warn() {} };
  const { alias } = await borrowSandbox(loan, stack);
  const { expiresAt } = await tilde.run('sandbox.extend', { alias, ttl: '5m' });
  timers.mock.lastCall[0]();
  const gained = async () => Date.parse((await tilde.run('status', { alias })).expiresAt) - Date.parse(expiresAt);
  await expect.poll(gained, SOON).toBeGreaterThan(30 * 60_000);
});
