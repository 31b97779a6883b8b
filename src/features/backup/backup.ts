import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import pMap from 'p-map';
import type { Task } from '../../base/async/task.ts';
import { redact, TildeError } from '../../base/errors.ts';
import { capturedCopies } from '../../copies/copy.ts';
import { type Chunk, readChunk } from '../../history/chunks.ts';
import { hashOf, putChunk } from '../../history/store/cas.ts';
import { deleteChunks } from '../../history/store/chunk-store.ts';
import type { Tilde } from '../tilde.ts';
import { BACKED_UP, FORMAT, openBackup, PARALLEL_CHUNKS, readRoot, writeRoot } from './format.ts';

/** A multiple of SQLite's page, so that a piece whose pages have not changed is not written again. */
const PIECE_BYTES = 256 * 1024;
const PAGES_PER_STEP = 1024;

/** The destination holds one backup. It is replaced only once the next is whole. */
export async function backUp(tilde: Tilde, destination: string, { signal, progress }: Task) {
  const { journal, history, capture, installation } = tilde;
  using _turn = await tilde.locks.backup.acquire();
  await using stack = new AsyncDisposableStack();
  const store = stack.adopt(await openBackup(destination), (opened) => opened.close());
  if (((await readRoot(store))?.installation ?? installation) !== installation) {
    throw new TildeError(
      'ALREADY_EXISTS',
      `${destination} holds the backup of another installation.`,
      'Choose another destination.',
    );
  }
  // What is in the journal is worth saving even while the upstream is down.
  if (tilde.upstream.isReachable && capture.problem() === null)
    await capture.barrier(capturedCopies(journal).map(({ branch }) => branch));
  const present = new Set(await Array.fromAsync(store.list()));
  const obsolete = new Set(present);
  const written = { writtenChunks: 0, writtenBytes: 0 };
  const save = async (hash: string, read: () => Buffer | Promise<Buffer>) => {
    signal.throwIfAborted();
    obsolete.delete(hash);
    if (present.has(hash)) return hash;
    present.add(hash);
    const bytes = await putChunk(store, hash, await read());
    written.writtenChunks++;
    written.writtenBytes += bytes;
    return hash;
  };

  // No sweep runs from before the journal is copied until its chunks have been.
  stack.use(await history.turns.add()).finished();
  const path = join(history.spillDir, `backup-${randomUUID()}`);
  for (const suffix of ['', '-wal', '-shm']) stack.defer(() => rm(path + suffix, { force: true }));
  await journal.db.backup(path, {
    progress({ totalPages: total, remainingPages }) {
      progress({ step: 'Copying the journal', done: total - remainingPages, total });
      signal.throwIfAborted();
      return PAGES_PER_STEP;
    },
  });
  const createdAt = new Date().toISOString();
  const pieces = createReadStream(path, { highWaterMark: PIECE_BYTES }) as AsyncIterable<Buffer>;
  const hashes = await pMap(pieces, (piece) => save(hashOf(piece), () => piece), { concurrency: PARALLEL_CHUNKS });
  const copy = new Database(path, { readonly: true });
  stack.defer(() => {
    copy.close();
  });
  const chunks = copy.prepare<[], Pick<Chunk, 'id' | 'hash'>>('SELECT id, hash FROM chunks').all();
  let done = 0;
  const saveChunk = async (chunk: (typeof chunks)[number]) => {
    await save(chunk.hash, () => readChunk(history, chunk));
    progress({ step: 'Copying chunks', done: ++done, total: chunks.length });
  };
  await pMap(chunks, saveChunk, { concurrency: PARALLEL_CHUNKS });
  await writeRoot(store, { format: FORMAT, installation, createdAt, journal: hashes });
  journal.setMeta(BACKED_UP, Date.parse(createdAt));
  await deleteChunks(store, obsolete);
  return { destination: redact(destination), createdAt, chunks: chunks.length, ...written };
}
