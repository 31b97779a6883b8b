import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { temporaryDirectory } from './support/temporary.ts';

const root = path.join(import.meta.dirname, '..');

const LAYERS = ['surfaces', 'server', 'operations', 'features', 'changes', 'copies', 'upstream', 'history', 'base'];
const downwards = LAYERS.flatMap((upper, index) => LAYERS.slice(index + 1).map((lower) => [upper, lower]));
const between = (from, to) => [`src/${from}/deep/to-${to}.ts`, `../../${to}/x.ts`];

const ALLOWED = [
  ...downwards.map(([upper, lower]) => between(upper, lower)),
  ['src/server/a.ts', '../../proxy/start.ts'],
  ['src/server/b.ts', '../../capture/stream.ts'],
  ['proxy/deep/c.ts', '../../src/base/errors.ts'],
  ['capture/d.ts', '../src/changes/record.ts'],
];
const REFUSED = [
  ...downwards.map(([upper, lower]) => between(lower, upper)),
  ['src/copies/e.ts', '../../proxy/start.ts'],
  ['src/surfaces/f.ts', '../../capture/start.ts'],
  ['src/history/g.ts', '../../capture/stream.ts'],
  ['proxy/h.ts', '../src/history/writer.ts'],
  ['proxy/deep/i.ts', '../../src/upstream/connection.ts'],
  ['proxy/j.ts', '../capture/stream.ts'],
  ['capture/k.ts', '../proxy/contract.ts'],
  ['capture/l.ts', '../src/features/tilde.ts'],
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

test('no folder of the product imports itself by way of another', () => {
  // The proxy's folders are parts of one module. The launcher only starts the command line.
  const folderOf = (file) => (file.startsWith('proxy/') ? 'proxy' : path.dirname(file));
  const imported = new Map();
  for (const file of fs.globSync('{src,proxy,capture}/**/*.ts', { cwd: root })) {
    const targets = fs.readFileSync(path.join(root, file), 'utf8').matchAll(/(?:from |import\(?\s?)'(\.[^']+)'/g);
    const folders = [...targets].map(([, target]) => folderOf(path.join(path.dirname(file), target)));
    imported.set(folderOf(file), new Set([...(imported.get(folderOf(file)) ?? []), ...folders]));
  }
  const cycles = [];
  const finished = new Set();
  const visit = (folder, trail) => {
    if (trail.includes(folder)) cycles.push([...trail.slice(trail.indexOf(folder)), folder].join(' → '));
    if (trail.includes(folder) || finished.has(folder)) return;
    for (const next of imported.get(folder) ?? []) if (next !== folder) visit(next, [...trail, folder]);
    finished.add(folder);
  };
  for (const folder of imported.keys()) visit(folder, []);
  expect(finished.size).toBeGreaterThan(20);
  expect(cycles).toEqual([]);
});
