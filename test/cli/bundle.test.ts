// The other tests run the sources. This one runs the command line as the build joins it.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { launcher, startProgram } from '../support/cli.ts';
import { startFakeAdmin } from '../support/fake-admin.ts';
import { temporaryDirectory } from '../support/temporary.ts';

const root = path.join(import.meta.dirname, '../..');
const LIST_MODULES = `data:text/javascript,import { registerHooks } from 'node:module';
  registerHooks({ load: (url, context, next) => (url.startsWith('file:') && console.error(url), next(url, context)) });`;

function build() {
  const directory = temporaryDirectory();
  for (const name of ['package.json', 'node_modules'])
    fs.symlinkSync(path.join(root, name), path.join(directory, name));
  const run = (program, ...args) => execFileSync(path.join(root, 'node_modules/.bin', program), args, { cwd: root });
  run('tsc', '--noCheck', '--declaration', 'false', '--outDir', directory);
  run('vite', 'build', '--config', 'vite.cli.ts', '--outDir', path.join(directory, 'src/surfaces/cli'));
  return path.join(directory, 'src/launcher.js');
}

test('the built command line loads a few files, and answers as the sources do', async () => {
  const built = build();
  const projects = [{ name: '店', alias: '店~main', branches: 1200 }];
  const { stateDir } = await startFakeAdmin(() => ({ projects, next: null }));
  const run = (...args) => startProgram(process.execPath, [...args, '--state-dir', stateDir]).ended;
  const { stderr } = await run('--import', LIST_MODULES, built, 'project', 'list', '--json');
  expect(stderr.trim().split('\n').length).toBeLessThan(8);

  const answers = path.join(temporaryDirectory(), 'answers.json');
  fs.writeFileSync(answers, '{"ours":"all of them"}');
  for (const [code, ...args] of [
    [0, 'project', 'list'],
    [0, 'merge', 'apply', '--help'],
    [2, 'log', 'shop', '--limit', 'x'],
    [2, 'serve', '--listen', 'no:port'],
    [1, 'merge', 'resolve', '1', '--file', answers],
    [1, 'restore', path.join(stateDir, 'no-backup')],
  ]) {
    const [ours, expected] = await Promise.all([run(built, ...args), run(launcher, ...args)]);
    expect(ours, args.join(' ')).toEqual({ ...expected, code });
  }
});
