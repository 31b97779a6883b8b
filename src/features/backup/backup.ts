import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import pMap from 'p-map';
import { breathe } from '../../base/async/breathe.ts';
import type { Task } from '../../base/async/task.ts';
import { hasCode, redact, TildeError } from '../../base/errors.ts';
import { capturedCopies } from '../../copies/copy.ts';
import { type Chunk, readChunk } from '../../history/documents/chunks.ts';
import type { Journal } from '../../history/journal/journal.ts';
import { getChunk, hashOf, putChunk } from '../../history/store/cas.ts';
import { type ChunkStore, deleteChunks } from '../../history/store/chunk-store.ts';
import { STORE_PREFIX } from '../../history/store/installed.ts';
import type { Tilde } from '../tilde.ts';
import { BACKED_UP, FORMAT, openBackup, PARALLEL_CHUNKS, RESTORED_FROM, type Root } from './format.ts';
import { copyJournal } from './journal-copy.ts';

/** A multiple of SQLite's page, so that a piece whose pages have not changed is not written again. */
const PIECE_BYTES = 256 * 1024;

type Listed = Pick<Chunk, 'id' | 'hash'>;

/** A backup is replaced only by one that knows all that it does. */
function checkReplaceable(root: Root | undefined, journal: Journal, installation: string, destination: string): void {
  if (!root) return;
  const refusal = (what: string) =>
    new TildeError(
      'ALREADY_EXISTS',
      `${redact(destination)} holds ${what}.`,
      'Choose another destination, or empty this one.',
    );
  if (root.installation !== installation) throw refusal('the backup of another installation');
  const isOwn = root.writer === journal.meta<string>(STORE_PREFIX);
  if (!isOwn && Date.parse(root.createdAt) > (journal.meta<number>(RESTORED_FROM) ?? Infinity)) {
    throw refusal('a later backup than the one that this server was restored from');
  }
}

async function holdsWhole(store: ChunkStore, hash: string): Promise<boolean> {
  await breathe();
  try {
    await getChunk(store, hash, { fresh: true });
    return true;
  } catch (error) {
    if (hasCode(error, 'CORRUPT')) return false;
    throw error;
  }
}

/** `save` returns once it has read a chunk back from the destination. It writes one that is missing or damaged there. */
async function chunkSaver(store: ChunkStore, signal: AbortSignal) {
  const obsolete = new Set(await Array.fromAsync(store.list()));
  const seen = new Set<string>();
  const written = { writtenChunks: 0, writtenBytes: 0 };
  async function save(hash: string, read: () => Buffer | Promise<Buffer>): Promise<string> {
    signal.throwIfAborted();
    if (seen.has(hash)) return hash;
    seen.add(hash);
    if (obsolete.delete(hash) && (await holdsWhole(store, hash))) return hash;
    const bytes = await putChunk(store, hash, await read());
    if (!(await holdsWhole(store, hash))) {
      const message = `The destination does not give back chunk ${hash} as it was written, so no backup was replaced.`;
      throw new TildeError('CORRUPT', message, 'Check its disk, or choose another destination.');
    }
    written.writtenChunks++;
    written.writtenBytes += bytes;
    return hash;
  }
  return { save, obsolete, written };
}

/** A page at a time, so that a long list does not hold the main thread. */
function* chunksIn(copy: Database.Database): Generator<Listed> {
  const page = copy.prepare<[number], Listed>('SELECT id, hash FROM chunks WHERE id > ? ORDER BY id LIMIT 1024');
  for (let rows = page.all(0); rows.length > 0; rows = page.all(rows.at(-1)!.id)) yield* rows;
}

/** The destination holds one backup. It is replaced only once the next is whole, and has been checked. */
export async function backUp(tilde: Tilde, destination: string, task: Task) {
  const { journal, history, capture, installation } = tilde;
  const { signal, progress } = task;
  using _turn = await tilde.locks.backup.acquire();
  await using stack = new AsyncDisposableStack();
  const backup = stack.use(await openBackup(destination));
  checkReplaceable(backup.root, journal, installation, destination);
  // What is in the journal is worth saving even while the upstream is down.
  if (tilde.upstream.isReachable && capture.problem() === null)
    await capture.barrier(capturedCopies(journal).map(({ branch }) => branch));
  const { save, obsolete, written } = await chunkSaver(backup.store, signal);

  // No sweep runs from before the journal is copied until its chunks have been.
  stack.use(await history.turns.add()).finished();
  const path = join(history.spillDir, `backup-${randomUUID()}`);
  for (const suffix of ['', '-wal', '-shm']) stack.defer(() => rm(path + suffix, { force: true }));
  const createdAt = new Date().toISOString();
  await copyJournal(journal, path, task);
  const pieces = createReadStream(path, { highWaterMark: PIECE_BYTES }) as AsyncIterable<Buffer>;
  const hashes = await pMap(pieces, (piece) => save(hashOf(piece), () => piece), { concurrency: PARALLEL_CHUNKS });
  const copy = stack.adopt(new Database(path, { readonly: true }), (opened) => void opened.close());
  const total = copy.prepare<[], number>('SELECT count(*) FROM chunks').pluck().get() ?? 0;
  let done = 0;
  const saveChunk = async (chunk: Listed) => {
    await save(chunk.hash, () => readChunk(history, chunk));
    progress({ step: 'Copying chunks', done: ++done, total });
  };
  await pMap(chunksIn(copy), saveChunk, { concurrency: PARALLEL_CHUNKS });
  await tilde.hook?.('backup copied');
  const writer = journal.meta<string>(STORE_PREFIX);
  await backup.replace({ format: FORMAT, installation, writer, createdAt, journal: hashes });
  journal.setMeta(BACKED_UP, Date.parse(createdAt));
  await tilde.hook?.('backup replaced');
  // All at once, since each announcement writes the root again.
  stack.use(await backup.store.announceDeletions?.([...obsolete]));
  await deleteChunks(backup.store, obsolete);
  return { destination: redact(destination), createdAt, chunks: total, ...written };
}
