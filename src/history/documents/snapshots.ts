import { pMapIterable } from 'p-map';
import { breathe } from '../../base/async/breathe.ts';
import type { Task } from '../../base/async/task.ts';
import { type Collection, encodeSpec, isCapped, shownName } from '../../base/catalog/collection.ts';
import { weigh } from '../blocks.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';
import { keyHash } from '../key-hash.ts';
import { holderOf, type Position, type Span } from '../lineage.ts';
import type { ChunkBatch } from '../store/chunk-store.ts';
import { type Chunk, encodeChunk } from './chunks.ts';
import { addToManifest, newManifest, ROWS_PER_COMMIT, type Stored, storeChunk } from './manifests.ts';
import { openPart, type Part, parts } from './materialize.ts';
import type { Revision } from './sorter.ts';
import { State } from './state.ts';

export interface Snapshot extends Position {
  id: number;
  documents: number;
  bytes: number;
  writtenBytes: number;
  signed: number;
  createdAt: number;
}

const PARALLEL_WRITES = 8;

const SELECT_SNAPSHOTS = `SELECT s.*, total(m.documents) AS documents, total(m.stored) AS bytes FROM snapshots s
  LEFT JOIN snapshot_collections c ON c.snapshot = s.id LEFT JOIN manifests m ON m.id = c.manifest`;

/** Newest first. */
export const snapshotsBefore = (journal: Journal, branch: number, lsn: number, limit: number): Snapshot[] =>
  journal.all<Snapshot>(
    `${SELECT_SNAPSHOTS} WHERE s.branch = ? AND s.lsn < ? GROUP BY s.id ORDER BY s.lsn DESC LIMIT ?`,
    ...[branch, lsn, limit],
  );

export function findSnapshot(journal: Journal, position: Position): Snapshot | undefined {
  const { branch, lsn } = holderOf(journal, position);
  return journal.get<Snapshot>(`${SELECT_SNAPSHOTS} WHERE s.branch = ? AND s.lsn = ? GROUP BY s.id`, branch, lsn);
}

/**
 * Regroups parts into chunks. Past half the average size, each byte is equally likely to end one, as the hash of its
 * document's key decides. So the cuts after a change soon fall where they did before, and the rest is reused.
 */
async function* cut(history: History, collection: Collection, source: AsyncIterable<Part>): AsyncGenerator<Part> {
  const half = history.sizes.chunkBytes / 2;
  let held: Revision[] = [];
  let bytes = 0;
  async function* feed(part: Part) {
    for (const document of await openPart(history, collection, part)) {
      held.push(document);
      bytes += document.image.length;
      if (bytes < half) continue;
      const endsChunk = keyHash(document.key) / 2 ** 32 < document.image.length / half;
      if (!endsChunk && bytes < 8 * half) continue;
      yield held;
      [held, bytes] = [[], 0];
    }
  }
  // A chunk waits for the next part: if that is new, the chunk may have ended only because its collection did.
  let waiting: Chunk | undefined;
  for await (const part of source) {
    if (waiting) yield* Array.isArray(part) && waiting.bytes < half ? feed(waiting) : [waiting];
    waiting = undefined;
    if (!Array.isArray(part) && held.length === 0) waiting = part;
    else yield* feed(part);
  }
  if (waiting) yield waiting;
  if (held.length > 0) yield held;
}

function store(history: History, collection: Collection, part: Part, batch: ChunkBatch): Promise<Stored> | Stored {
  if (!Array.isArray(part)) return { ...part, written: 0 };
  const keys = { firstKey: part[0]?.key ?? '', lastKey: part.at(-1)?.key ?? '' };
  return storeChunk(history, encodeChunk(part, isCapped(collection)), { ...keys, documents: part.length }, batch);
}

/** The caller holds a turn at adding to the store, until a commit names the manifest. */
export async function writeManifest(
  history: History,
  collection: Collection,
  source: AsyncIterable<Part>,
  task?: Task,
) {
  const { journal } = history;
  await breathe();
  const manifest = newManifest(journal);
  const chunks: Stored[] = [];
  const batch: ChunkBatch = history.store.batch?.() ?? history.store;
  const list = async () => {
    await batch.sync?.();
    addToManifest(journal, manifest, chunks.splice(0));
  };
  let [done, written] = [0, 0];
  const writes = pMapIterable(cut(history, collection, source), (part) => store(history, collection, part, batch), {
    concurrency: PARALLEL_WRITES,
  });
  for await (const chunk of writes) {
    task?.signal.throwIfAborted();
    done += chunk.documents;
    task?.progress({ step: `Storing ${shownName(collection.name)}`, done });
    written += chunk.written;
    if (chunks.push(chunk) >= ROWS_PER_COMMIT) await list();
  }
  if (chunks.length > 0) await list();
  return { manifest, written };
}

/** A collection and its documents in key order, or the manifest that already holds them. */
export interface Content {
  collection: Collection;
  source: number | (() => AsyncIterable<Part>);
}

/** Stores a snapshot of these contents at a position, unless there is one. */
export async function writeSnapshot(
  history: History,
  position: Position,
  contents: Content[],
  task?: Task,
): Promise<Snapshot & { created: boolean }> {
  const { journal } = history;
  using _lock = await history.locks.snapshot.acquire();
  const existing = findSnapshot(journal, position);
  if (existing) return { ...existing, created: false };

  using turn = await history.turns.add();
  let writtenBytes = 0;
  const manifests = new Map<Collection, number>();
  for (const { collection, source } of contents) {
    if (typeof source === 'number') {
      manifests.set(collection, source);
      continue;
    }
    const { manifest, written } = await writeManifest(history, collection, source(), task);
    manifests.set(collection, manifest);
    writtenBytes += written;
  }

  turn.finished();
  return journal.transaction(() => {
    const { branch, lsn } = holderOf(journal, position);
    const id = journal.insert(
      'INSERT INTO snapshots (branch, lsn, writtenBytes, createdAt) VALUES (?, ?, ?, ?)',
      ...[branch, lsn, writtenBytes, history.now()],
    );
    for (const [collection, manifest] of manifests) {
      journal.run(
        'INSERT INTO snapshot_collections (snapshot, collection, name, manifest, spec) VALUES (?, ?, ?, ?, ?)',
        ...[id, collection.id, collection.name, manifest, encodeSpec(collection)],
      );
    }
    return { ...journal.one<Snapshot>(`${SELECT_SNAPSHOTS} WHERE s.id = ?`, id), created: true };
  });
}

/** Snapshots a position. It reuses the manifests and chunks that no entry since the last snapshot has touched. */
export async function takeSnapshot(history: History, position: Position, task?: Task) {
  using state = new State(history, position);
  const contents = [...state.catalog.values()].map((collection): Content => {
    const manifest = state.manifests.get(collection.id);
    const untouched = manifest && weigh(history.journal, state.tail, collection.id).entries === 0;
    return { collection, source: untouched ? manifest.id : () => parts(state, collection) };
  });
  return await writeSnapshot(history, state.position, contents, task);
}

/** Retired ones too. */
export const snapshotIdsOf = (journal: Journal, branch: number): number[] =>
  journal.column<number>('SELECT id FROM snapshots WHERE branch = ?', branch);

/** New readers pass it by. It can be deleted once the earlier ones have finished. */
export function retireSnapshot(journal: Journal, id: number): void {
  journal.run('UPDATE snapshots SET lsn = NULL WHERE id = ? AND lsn IS NOT NULL', id);
}

export function deleteSnapshot(journal: Journal, id: number): void {
  journal.run('DELETE FROM snapshot_collections WHERE snapshot = ?', id);
  journal.run('DELETE FROM snapshots WHERE id = ?', id);
}

/** A snapshot as one collection's authors see it. */
export interface Anchor {
  lsn: number;
  /** The manifests of the collection's documents, and of their authors. Null where there is none. */
  documents: number | null;
  authors: number | null;
}

/** The snapshots in a span or at its start, newest first. */
export const anchorsIn = (journal: Journal, { branch, after, upTo }: Span, collection: number): Anchor[] =>
  journal.all<Anchor>(
    `SELECT s.lsn, c.manifest AS documents, c.authors FROM snapshots s
     LEFT JOIN snapshot_collections c ON c.snapshot = s.id AND c.collection = @collection
     WHERE s.branch = @branch AND s.lsn <= @upTo AND s.lsn >= max(@after, ifnull((
       SELECT lsn FROM snapshots CROSS JOIN snapshot_collections ON snapshot = id AND collection = @collection
       WHERE branch = @branch AND lsn <= @upTo AND authors IS NOT NULL ORDER BY lsn DESC LIMIT 1), 0))
     ORDER BY s.lsn DESC`,
    { branch, after, upTo, collection },
  );

/** How far a snapshot's authors have been stored: not at all, where that saves time, or wherever any is known. */
export const Signed = { no: 0, busy: 1, wholly: 2 } as const;

/** Oldest first. */
export const unsignedSnapshots = (journal: Journal): Position[] =>
  journal.all<Position>(
    `SELECT branch, lsn FROM snapshots INDEXED BY snapshots_unsigned CROSS JOIN branches b ON b.id = branch
     WHERE signed = 0 AND lsn IS NOT NULL AND deleted = 0 ORDER BY lsn`,
  );

export const holdsAuthors = (journal: Journal, branch: number): boolean =>
  journal.get(
    `SELECT 1 FROM snapshots CROSS JOIN snapshot_collections ON snapshot = id
     WHERE branch = ? AND lsn IS NOT NULL AND authors IS NOT NULL`,
    branch,
  ) !== undefined;

export function setAuthors(journal: Journal, snapshot: number, signed: number, manifests: Map<number, number>): void {
  journal.transaction(() => {
    const sql = 'UPDATE snapshot_collections SET authors = ? WHERE snapshot = ? AND collection = ?';
    for (const [collection, manifest] of manifests) journal.run(sql, manifest, snapshot, collection);
    journal.run('UPDATE snapshots SET signed = ? WHERE id = ?', signed, snapshot);
  });
}
