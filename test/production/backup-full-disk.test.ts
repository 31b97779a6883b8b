import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { expect, test } from 'vitest';
import { copyJournal } from '../../src/features/backup/journal-copy.ts';
import { Journal } from '../../src/history/journal/journal.ts';
import { explain } from '../../src/upstream/errors.ts';
import { mountDisk } from '../soak/disk.ts';

const ROOM_BYTES = 2 ** 21;

test("a disk that fills before the journal's copy is checked is called full", async ({ skip }) => {
  using stack = new DisposableStack();
  const directory = stack.use(fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'tilde-full-'))).path;
  const disk = stack.use(mountDisk(path.join(directory, 'disk')));
  if (!disk) return skip('It needs the right to mount.');
  const journal = stack.adopt(new Journal(path.join(directory, 'journal.db')), (opened) => opened.close());
  await disk.fill(ROOM_BYTES);
  function progress({ step }) {
    if (step !== 'Checking the journal') return;
    expect(() => fs.writeFileSync(path.join(directory, 'disk/filler'), Buffer.alloc(ROOM_BYTES))).toThrow('ENOSPC');
  }
  const copying = copyJournal(journal, path.join(directory, 'disk/copy'), {
    signal: new AbortController().signal,
    progress,
  });
  expect(await copying.catch(explain)).toMatchObject({ code: 'DISK_FULL' });
});
