// Writes chunks, and lists them in manifests. The caller holds a turn at adding to the store.

import { breathe } from '../../base/async/breathe.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import { hashOf, putChunk } from '../store/cas.ts';
import type { ChunkBatch } from '../store/chunk-store.ts';
import type { Chunk } from './chunks.ts';

export const ROWS_PER_COMMIT = 1024;

/** `written` is zero for a chunk that the store had already. */
export type Stored = Omit<Chunk, 'id'> & { id?: number; written: number };

export async function storeChunk(
  { journal, store }: History,
  bytes: Buffer,
  content: Pick<Chunk, 'firstKey' | 'lastKey' | 'documents'>,
  batch: ChunkBatch = store,
): Promise<Stored> {
  await breathe();
  const hash = hashOf(bytes);
  const known = journal.get<Chunk>('SELECT * FROM chunks WHERE hash = ?', hash);
  if (known) return { ...known, ...content, written: 0 };
  const stored = await putChunk(batch, hash, bytes);
  return { hash, ...content, bytes: bytes.length, stored, written: stored };
}

export const newManifest = (journal: Journal): number =>
  journal.withoutSync(() => journal.insert('INSERT INTO manifests DEFAULT VALUES'));

/** Rows come only after their chunks are durable. They count only once a later commit names the manifest. */
export function addToManifest(journal: Journal, manifest: number, chunks: Stored[]): void {
  journal.withoutSync(() => {
    for (const chunk of chunks) {
      const { id } =
        chunk.id === undefined
          ? journal.one<{ id: number }>(
              `INSERT INTO chunks (hash, firstKey, documents, bytes, stored) VALUES (?, ?, ?, ?, ?)
               ON CONFLICT (hash) DO UPDATE SET stored = excluded.stored RETURNING id`,
              ...[chunk.hash, chunk.firstKey, chunk.documents, chunk.bytes, chunk.stored],
            )
          : chunk;
      journal.run('INSERT INTO manifest_chunks VALUES (?, ?, ?)', manifest, chunk.lastKey, id);
    }
    const sum = (name: 'documents' | 'bytes' | 'stored') => chunks.reduce((total, chunk) => total + chunk[name], 0);
    journal.run(
      'UPDATE manifests SET documents = documents + ?, bytes = bytes + ?, stored = stored + ?, chunks = chunks + ? WHERE id = ?',
      ...[sum('documents'), sum('bytes'), sum('stored'), chunks.length, manifest],
    );
  });
}

/** Puts a smaller chunk, or none, in the place of one. The old one goes to a manifest of nobody's, for the next sweep. */
export function replaceChunk(journal: Journal, manifest: number, old: Chunk, rest: Stored | undefined): void {
  const move = 'UPDATE manifest_chunks SET manifest = ? WHERE manifest = ? AND lastKey = ?';
  journal.run(move, newManifest(journal), manifest, old.lastKey);
  journal.run(
    'UPDATE manifests SET documents = documents - ?, bytes = bytes - ?, stored = stored - ?, chunks = chunks - 1 WHERE id = ?',
    ...[old.documents, old.bytes, old.stored, manifest],
  );
  if (rest) addToManifest(journal, manifest, [rest]);
}

/** Those that no snapshot and no output has. */
export const unnamedManifests = (journal: Journal): number[] =>
  journal.column<number>(
    `SELECT id FROM manifests WHERE NOT EXISTS (SELECT 1 FROM snapshot_collections WHERE manifest = manifests.id)
     AND NOT EXISTS (SELECT 1 FROM snapshot_collections WHERE authors = manifests.id)
     AND NOT EXISTS (SELECT 1 FROM outputs WHERE manifest = manifests.id)`,
  );

/** Takes some chunks off a manifest, and returns the hashes of those that no other lists. Undefined once it is gone. */
export function releaseChunks(journal: Journal, manifest: number): string[] | undefined {
  return journal.transaction(() => {
    const released = journal.column<number>(
      `DELETE FROM manifest_chunks WHERE manifest = @manifest AND lastKey IN (
         SELECT lastKey FROM manifest_chunks WHERE manifest = @manifest LIMIT 2048) RETURNING chunk`,
      { manifest },
    );
    if (released.length === 0) return void journal.run('DELETE FROM manifests WHERE id = ?', manifest);
    return journal.column<string>(
      `DELETE FROM chunks WHERE id IN (SELECT value FROM json_each(?))
       AND NOT EXISTS (SELECT 1 FROM manifest_chunks WHERE chunk = chunks.id) RETURNING hash`,
      JSON.stringify(released),
    );
  });
}
