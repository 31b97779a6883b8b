import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { findMongod } from '../../src/upstream/embedded/binary.ts';
import { temporaryDirectory } from '../support/temporary.ts';

function machine(programs) {
  const root = temporaryDirectory();
  for (const [name, script] of Object.entries(programs)) {
    fs.writeFileSync(path.join(root, name), `#!/bin/sh\nPATH=/usr/bin:/bin\n${String(script)}\n`, { mode: 0o755 });
  }
  const reports = [];
  const find = (env = {}) => findMongod((text) => reports.push(text), { PATH: root, XDG_CACHE_HOME: root, ...env });
  return { root, reports, find };
}

const INSTALL = 'mkdir -p "$4/bin" && echo "$@" > "$4/bin/mongod" && chmod +x "$4/bin/mongod"';

test('TILDE_MONGOD comes before PATH, and a wrong one is not passed over', async () => {
  const { root, find } = machine({ mongod: '', other: '' });
  expect(await find()).toBe(path.join(root, 'mongod'));
  expect(await find({ TILDE_MONGOD: path.join(root, 'other') })).toBe(path.join(root, 'other'));
  await expect(find({ TILDE_MONGOD: root })).rejects.toThrow('which is not a program');
});

test('installs from conda-forge once', async () => {
  const { reports, find } = machine({ mamba: INSTALL });
  const binary = await find();
  expect(fs.readFileSync(binary, 'utf8')).toContain('-c conda-forge mongodb=8.0');
  expect(await find()).toBe(binary);
  expect(reports).toHaveLength(1);
});

test('a failed install leaves nothing that could be taken for a whole one', async () => {
  const { root, find } = machine({ micromamba: `${INSTALL}; exit 3` });
  await expect(find()).rejects.toThrow('micromamba ended with status 3');
  expect(fs.readdirSync(path.join(root, 'tilde'))).toEqual([]);
});
