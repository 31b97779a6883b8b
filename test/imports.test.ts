import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { temporaryDirectory } from './support/temporary.ts';

const root = path.join(import.meta.dirname, '..');

const ALLOWED = [
  ['src/server/a.ts', '../../proxy/contract.ts'],
  ['src/server/b.ts', '../../capture/stream.ts'],
  ['proxy/c.ts', '../src/bson/raw.ts'],
  ['proxy/deep/d.ts', '../../src/errors.ts'],
  ['proxy/e.ts', '../src/upstream/names.ts'],
  ['proxy/f.ts', '../src/refs/reference.ts'],
  ['capture/g.ts', '../src/history/writer.ts'],
];
const REFUSED = [
  ['src/h.ts', '../proxy/contract.ts'],
  ['src/history/i.ts', '../../capture/stream.ts'],
  ['proxy/j.ts', '../src/history/writer.ts'],
  ['proxy/deep/k.ts', '../../src/upstream/client.ts'],
  ['proxy/l.ts', '../capture/stream.ts'],
  ['capture/m.ts', '../proxy/contract.ts'],
  ['capture/n.ts', '../src/server/start.ts'],
];

test('the linter refuses imports that cross the layers, and no others', () => {
  const directory = temporaryDirectory();
  fs.copyFileSync(path.join(root, '.oxlintrc.json'), path.join(directory, '.oxlintrc.json'));
  for (const [file, target] of [...ALLOWED, ...REFUSED]) {
    fs.mkdirSync(path.join(directory, path.dirname(file)), { recursive: true });
    fs.writeFileSync(path.join(directory, file), `import { x } from '${target}';\nexport const y = x;\n`);
  }
  const linter = path.join(root, 'node_modules/.bin/oxlint');
  const { stdout } = spawnSync(linter, ['--format', 'json'], { cwd: directory, encoding: 'utf8' });
  const refused = JSON.parse(stdout).diagnostics.map((diagnostic) => diagnostic.filename);
  expect(new Set(refused)).toEqual(new Set(REFUSED.map(([file]) => file)));
});
