// Takes documents, and the records of their authors, out of snapshots. Only the chunks that hold them are replaced.
import type { Key } from '../../base/bson/key.ts';
import { decodeSpec, isCapped } from '../../base/catalog/collection.ts';
import { type Chunk, chunkFor, decodeChunk, encodeChunk, readChunk } from '../documents/chunks.ts';
import { addToManifest, newManifest, replaceChunk, type Stored, storeChunk } from '../documents/manifests.ts';
import { keysOf, type Target } from '../erasures.ts';
import type { History } from '../history.ts';

interface Place {
  manifest: number;
  capped: boolean;
  chunk: Chunk;
}

/** The chunks whose ranges take in one of the keys. Retired snapshots count too. */
function placesOf({ journal }: History, target: Target): Place[] {
  const rows = journal.all<{ manifest: number; authors: number | null; spec: Buffer }>(
    `SELECT manifest, authors, spec FROM branches b CROSS JOIN snapshots s ON s.branch = b.id
     CROSS JOIN snapshot_collections c ON c.snapshot = s.id AND collection IN (SELECT value FROM json_each(?))
     WHERE project = ?`,
    ...[JSON.stringify(target.collections), target.project],
  );
  const manifests = new Map<number, boolean>();
  for (const { manifest, authors, spec } of rows) {
    manifests.set(manifest, isCapped(decodeSpec(0, '', spec)));
    if (authors !== null) manifests.set(authors, false);
  }
  const keys = [...keysOf(target)];
  return [...manifests].flatMap(([manifest, capped]) => {
    const chunks = keys.flatMap((key) => chunkFor(journal, manifest, key) ?? []);
    return [...new Map(chunks.map((chunk) => [chunk.id, { manifest, capped, chunk }])).values()];
  });
}

export class SnapshotCuts {
  readonly #history: History;
  /** By chunk: the keys that it holds, and what is to take its place unless nothing is left. */
  readonly #known = new Map<number, { held: Key[]; rest: Stored | undefined }>();

  constructor(history: History) {
    this.#history = history;
  }

  /** Reads the chunks that it has not seen. To `store` their replacements, the caller holds a turn at adding. */
  async look(target: Target, store: boolean): Promise<void> {
    const [history, keys] = [this.#history, keysOf(target)];
    for (const { chunk, capped } of placesOf(history, target)) {
      if (this.#known.has(chunk.id)) continue;
      const documents = decodeChunk(await readChunk(history, chunk), capped);
      const others = documents.filter(({ key }) => !keys.has(key));
      const held = documents.flatMap(({ key }) => (keys.has(key) ? key : []));
      const [first, last] = [others[0], others.at(-1)];
      let rest: Stored | undefined;
      if (store && held.length > 0 && first && last) {
        const content = { firstKey: first.key, lastKey: last.key, documents: others.length };
        rest = await storeChunk(history, encodeChunk(others, capped), content);
        // If it is never used, a sweep finds it by this manifest.
        addToManifest(history.journal, newManifest(history.journal), [rest]);
      }
      this.#known.set(chunk.id, { held, rest });
    }
  }

  /** A key for each chunk that holds it. */
  held(): Key[] {
    return [...this.#known.values()].flatMap(({ held }) => held);
  }

  isComplete(target: Target): boolean {
    return placesOf(this.#history, target).every(({ chunk }) => this.#known.has(chunk.id));
  }

  /** Where it has not looked, the answer is yes. */
  holds(manifest: number, key: Key): boolean {
    const chunk = chunkFor(this.#history.journal, manifest, key);
    return chunk !== undefined && (this.#known.get(chunk.id)?.held.includes(key) ?? true);
  }

  /** In the transaction in which the erasure takes effect. The next sweep deletes the old chunks. */
  commit(target: Target): void {
    for (const { manifest, chunk } of placesOf(this.#history, target)) {
      const { held = [], rest } = this.#known.get(chunk.id) ?? {};
      if (held.length > 0) replaceChunk(this.#history.journal, manifest, chunk, rest);
    }
  }
}
