import pMap from 'p-map';
import { breathe } from '../../base/async/breathe.ts';
import type { Task } from '../../base/async/task.ts';
import { hasCode } from '../../base/errors.ts';
import { pagesOfProject, readPage } from '../authors/command-pages.ts';
import { signaturePageAt, signaturePagesOf } from '../authors/signatures.ts';
import { readBlock } from '../blocks.ts';
import { type Chunk, hasChunk, readChunk } from '../documents/chunks.ts';
import { READ_AHEAD } from '../documents/materialize.ts';
import type { History } from '../history.ts';

/** Reads every block, page of commands and chunk of a project, and reports each one that is damaged. */
export async function checkStored(
  history: History,
  project: number,
  report: (problem: string) => void,
  { signal, progress }: Task,
): Promise<{ blocks: number; chunks: number }> {
  const { journal } = history;
  using _reader = history.readers.enter(project);
  // What is hidden already may be deleted while this runs, and no read can reach it.
  const blocks = journal.column<number>(
    `SELECT k.id FROM branches b JOIN blocks k ON k.branch = b.id
     WHERE b.project = ? AND b.deleted = 0 AND k.lastLsn > b.floor`,
    project,
  );
  // A deleted branch keeps the snapshots that are merge bases.
  const chunks = journal.all<Pick<Chunk, 'id' | 'hash'>>(
    `SELECT id, hash FROM chunks WHERE id IN (SELECT chunk FROM manifest_chunks WHERE manifest IN (
       SELECT m.id FROM branches b JOIN snapshots s ON s.branch = b.id JOIN snapshot_collections c ON c.snapshot = s.id
       CROSS JOIN manifests m ON m.id IN (c.manifest, c.authors) WHERE b.project = ? AND s.lsn IS NOT NULL
       UNION SELECT manifest FROM outputs WHERE project = ? AND agedOut = 0))`,
    ...[project, project],
  );
  const pages = pagesOfProject(journal, project);
  const signatures = signaturePagesOf(journal, project);
  const total = blocks.length + pages.length + signatures.length + chunks.length;
  let done = 0;
  const check = async (read: () => unknown) => {
    signal.throwIfAborted();
    try {
      await read();
    } catch (error) {
      if (!hasCode(error, 'CORRUPT')) throw error;
      report(error.message);
    }
    progress({ step: 'Checking the store', done: ++done, total });
    await breathe();
  };
  for (const id of blocks) await check(() => readBlock(history, id));
  history.commandPages.clear();
  for (const page of pages) await check(() => readPage(history, page));
  for (const { branch, lsn } of signatures) await check(() => signaturePageAt(journal, branch, lsn));
  const readUnlessSwept = (chunk: (typeof chunks)[number]) =>
    readChunk(history, chunk, { fresh: true }).catch((error: unknown) => {
      // A snapshot that was finished after its branch was hidden goes without waiting for this check.
      if (hasChunk(journal, chunk.hash)) throw error;
    });
  await pMap(chunks, (chunk) => check(() => readUnlessSwept(chunk)), { concurrency: READ_AHEAD });
  return { blocks: blocks.length, chunks: chunks.length };
}
