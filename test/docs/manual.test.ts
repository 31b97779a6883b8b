// The manual's own commands run, and its links lead somewhere.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { contents, numbered } from '../support/contents.ts';
import { blocksOf, read, root, runScript } from '../support/manual.ts';
import { startMongod } from '../support/mongod.ts';
import { startTilde } from '../support/tilde.ts';

const commandsAfter = (file, mark) => blocksOf(file, mark)[0];
const runOn = ({ stateDir }, script) => runScript(script, { TILDE_STATE_DIR: stateDir });

test('the quick start, and the repairs of a bad write and a dropped collection', async () => {
  await using mongod = await startMongod();
  await using tilde = await startTilde({ upstream: mongod.uri, projects: ['demo'] });
  const printed = await runOn(tilde, commandsAfter('README.md', '<!-- quick start -->'));
  expect(printed).toMatch(/"paid": ?false.*#token=/s);
  expect(printed).toMatch(/ demo~fix:3, by plan 6\n.* 1 \(merged by plan 6\)\n/);
  expect(await tilde.db('demo~main').collection('orders').findOne()).toEqual({ _id: 1, item: 'tea', paid: true });

  const db = tilde.db(await tilde.project({ name: 'shop' }));
  const lastCommand = async () => (await tilde.run('commands', { ref: 'shop', minEntries: 1 })).commands[0].id;
  await db.collection('orders').insertMany(numbered(100, () => ({ status: 'paid' })));
  await db.collection('orders').updateMany({}, { $set: { status: 'void' } });
  const repair = commandsAfter('docs/repair.md', '## Recovering').replaceAll('8127', await lastCommand());
  await db.collection('orders').updateMany({}, { $inc: { visits: 1 } });
  expect(await runOn(tilde, repair)).toContain('update orders {}, {$set: {status: ?}}');
  expect(await db.collection('orders').countDocuments({ status: 'paid', visits: 1 })).toBe(100);

  await db.collection('orders').createIndex({ n: 1 }, { unique: true });
  const before = await contents(db);
  await db.collection('orders').drop();
  const drop = await lastCommand();
  expect(
    await runOn(tilde, commandsAfter('docs/repair.md', '### A dropped collection').replaceAll('8140', drop)),
  ).toContain('drop');
  expect(await contents(db)).toEqual(before);
});

const pages = [
  'README.md',
  'CONTRIBUTING.md',
  ...fs.globSync('{docs,docs/guides,deploy,examples/*,test}/*.md', { cwd: root }),
];
const anchorsOf = (file) =>
  [...read(file).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

test('every link between pages leads to a file and a heading', () => {
  const broken = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].flatMap(([link, target, anchor]) => {
      const file = target ? path.join(path.dirname(page), target) : page;
      return fs.existsSync(path.join(root, file)) && (!anchor || anchorsOf(file).includes(anchor))
        ? []
        : `${page}: ${link}`;
    }),
  );
  expect(broken).toEqual([]);
});
