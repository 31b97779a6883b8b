import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { readAddress, writeAddress } from '../../src/base/state/address.ts';
import { openStateDir, stateDirectory } from '../../src/base/state/directory.ts';
import { writeStateFile } from '../../src/base/state/files.ts';
import { ensureToken } from '../../src/base/state/token.ts';
import { temporaryDirectory } from '../support/temporary.ts';

const modeOf = (...parts) => fs.statSync(path.join(...parts)).mode & 0o7777;

test.each([
  ['/given', { TILDE_STATE_DIR: '/variable' }, '/given'],
  [undefined, { TILDE_STATE_DIR: '/variable', XDG_STATE_HOME: '/xdg' }, '/variable'],
  [undefined, { TILDE_STATE_DIR: '', XDG_STATE_HOME: '/xdg' }, '/xdg/tilde'],
  [undefined, { XDG_STATE_HOME: 'relative' }, path.join(os.homedir(), '.local/state/tilde')],
  ['~/state', {}, path.join(os.homedir(), 'state')],
  ['state/', {}, path.resolve('state')],
])('the state directory for %s and %o', (given, env, expected) => {
  expect(stateDirectory(given, env)).toBe(expected);
});

test('the directory is private, and its address goes when it closes', () => {
  const root = temporaryDirectory();
  fs.chmodSync(root, 0o755);
  const state = openStateDir(root);
  expect([modeOf(root), modeOf(root, 'cas'), modeOf(root, 'spill')]).toEqual([0o700, 0o700, 0o700]);
  writeAddress(root, 'http://127.0.0.1:1');
  expect(readAddress(root)).toBe('http://127.0.0.1:1');
  state.close();
  expect(readAddress(root)).toBeUndefined();
  openStateDir(root).close();
});

test('a state file keeps its name through a power cut', () => {
  const root = temporaryDirectory();
  const listedAtSync: string[][] = [];
  using _sync = vi.spyOn(fs, 'fsyncSync').mockImplementation((file) => {
    if (fs.fstatSync(file).ino === fs.statSync(root).ino) listedAtSync.push(fs.readdirSync(root));
  });
  writeStateFile(root, 'secrets.key', 'key');
  expect(listedAtSync).toEqual([['secrets.key']]);
});

test('a file, or a directory that users share, is refused and left as it was', () => {
  const root = temporaryDirectory();
  fs.writeFileSync(path.join(root, 'file'), '');
  expect(() => openStateDir(path.join(root, 'file'))).toThrow('cannot be the state directory');
  fs.chmodSync(root, 0o1777);
  expect(() => openStateDir(root)).toThrow('shared between users');
  expect(modeOf(root)).toBe(0o1777);
});

test('a second server is refused until the first is killed', async () => {
  const root = temporaryDirectory();
  const script = `(await import(process.argv[1])).openStateDir(process.argv[2]); gc(); console.log(); process.stdin.resume()`;
  const module = new URL('../../src/base/state/directory.ts', import.meta.url).href;
  const first = spawn(process.execPath, ['--expose-gc', '-e', script, module, root]);
  onTestFinished(() => void first.kill());
  await once(first.stdout, 'data');
  writeAddress(root, 'http://127.0.0.1:1');
  expect(() => openStateDir(root)).toThrow(
    expect.objectContaining({ code: 'STATE_DIR_LOCKED', message: expect.stringContaining('http://127.0.0.1:1') }),
  );
  first.kill('SIGKILL');
  await once(first, 'exit');
  const second = openStateDir(root);
  expect(readAddress(root)).toBeUndefined();
  second.close();
});

test('the token is made once and kept private; a given one is not stored', () => {
  const root = temporaryDirectory();
  expect(ensureToken(root, 'given\r\n')).toBe('given');
  expect(fs.readdirSync(root)).toEqual([]);
  const token = ensureToken(root, '');
  expect(token).toMatch(/^[\w-]{43}$/);
  expect(ensureToken(root)).toBe(token);
  expect(modeOf(root, 'token')).toBe(0o600);
  expect(() => ensureToken(root, 'two words')).toThrow('no spaces');
});
