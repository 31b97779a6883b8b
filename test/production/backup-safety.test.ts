// Whatever goes wrong with the next backup, the last good one can still be restored.
import fs from 'node:fs';
import path from 'node:path';
import Database from 'better-sqlite3';
import { expect, test } from 'vitest';
import { startS3 } from '../store/s3-server.ts';
import { crash } from '../support/crashing.ts';
import { temporaryDirectory } from '../support/temporary.ts';
import { startTilde } from '../support/tilde.ts';
import { backUp, c, chunkFiles, restored, snapshotted } from './backups.ts';

const filesIn = (directory) =>
  new Map(
    [...chunkFiles(directory), path.join(directory, 'backup', 'root.bin')].map((file) => [
      file,
      fs.readFileSync(file, 'hex'),
    ]),
  );

function flipBit(file, at = fs.statSync(file).size >> 1) {
  const bytes = fs.readFileSync(file);
  bytes[at] ^= 1;
  fs.writeFileSync(file, bytes);
}

const damages = {
  async block(tilde) {
    const { journal } = tilde.parts;
    const { id, data } = journal.one('SELECT id, data FROM blocks ORDER BY id LIMIT 1');
    data[data.length >> 1] ^= 1;
    journal.run('UPDATE blocks SET data = ? WHERE id = ?', data, id);
  },
  index: (tilde) =>
    tilde.restart(async () => {
      const file = path.join(tilde.stateDir, 'journal.db');
      const db = new Database(file);
      const page = db.prepare("SELECT rootpage FROM sqlite_schema WHERE name = 'blocks_time'").pluck().get();
      const size = db.pragma('page_size', { simple: true });
      db.close();
      flipBit(file, page * size - 2);
    }),
  async chunk(tilde, main) {
    const before = chunkFiles(path.join(tilde.stateDir, 'cas'));
    await c(tilde, main).insertOne({ _id: 'new' });
    await tilde.run('snapshot.create', { ref: main });
    flipBit(chunkFiles(path.join(tilde.stateDir, 'cas')).find((file) => !before.includes(file)));
  },
};

test.for(Object.keys(damages))('a damaged %s is not backed up over a good backup', async (kind) => {
  await using tilde = await startTilde();
  const main = await snapshotted(tilde, 100);
  const destination = await backUp(tilde);
  const good = filesIn(destination);
  await damages[kind](tilde, main);
  await expect(tilde.run('backup', { destination })).rejects.toMatchObject({ code: 'CORRUPT' });
  const now = filesIn(destination);
  expect([...good.keys()].filter((file) => now.get(file) !== good.get(file))).toEqual([]);
  await restored(destination);
});

test('a repeat mends the chunks that have been damaged at the destination', async () => {
  await using tilde = await startTilde();
  await snapshotted(tilde, 100);
  const destination = await backUp(tilde);
  for (const file of chunkFiles(destination)) flipBit(file);
  await tilde.run('backup', { destination });
  await restored(destination);
});

test.for([
  ['backup copied', 1],
  ['backup replaced', 2],
])('a crash at "%s" leaves a whole backup', async ([step, projects]) => {
  await using tilde = await startTilde();
  await snapshotted(tilde, 100);
  const destination = await backUp(tilde);
  await snapshotted(tilde, 100);
  await crash(tilde, step, ['backup', { destination }]);
  const db = new Database(path.join(await restored(destination), 'journal.db'));
  expect(db.prepare('SELECT * FROM projects').all()).toHaveLength(projects);
  db.close();
});

test('of two installations that find a destination empty, the later leaves the backup of the first alone', async () => {
  await using slow = await startTilde();
  await using quick = await startTilde();
  const destination = temporaryDirectory();
  slow.on('backup copied', () => quick.run('backup', { destination }));
  await expect(slow.run('backup', { destination })).rejects.toMatchObject({ code: 'CONFLICT' });
  await quick.run('backup', { destination });
});

test('a restored server replaces the backup that it came from, and no later one', async () => {
  const old = await startTilde();
  const [earlier, later] = [await backUp(old), await backUp(old)];
  await old.stop();
  await using tilde = await startTilde({ stateDir: await restored(earlier) });
  await expect(tilde.run('backup', { destination: later })).rejects.toMatchObject({ code: 'ALREADY_EXISTS' });
  for (const _ of [1, 2]) await tilde.run('backup', { destination: earlier });
});

test('a late deletion at the destination does not take a chunk of a later backup', async () => {
  const s3 = await startS3();
  await using tilde = await startTilde();
  const [backUpToS3, snapshot] = [
    () => tilde.run('backup', { destination: s3.url }),
    (ref) => tilde.run('snapshot.create', { ref }),
  ];
  const main = await tilde.project();
  await c(tilde, main).insertOne({ _id: 1 });
  const branch = await tilde.fork(main);
  await c(tilde, branch).insertOne({ _id: 2 });
  await snapshot(branch);
  expect(await backUpToS3()).toMatchObject({ chunks: 1 });
  await tilde.run('branch.delete', { alias: branch });
  await tilde.run('gc', { project: main.split('~')[0] });
  s3.holdsDeletions = true;
  expect(await backUpToS3()).toMatchObject({ chunks: 0 });
  s3.holdsDeletions = false;

  await tilde.restart();
  await c(tilde, main).insertOne({ _id: 2 });
  await snapshot(main);
  expect(await backUpToS3()).toMatchObject({ chunks: 1 });
  expect(s3.deliver()).not.toEqual([]);
  expect(chunkFiles(await restored(s3.url))).toHaveLength(1);
});
