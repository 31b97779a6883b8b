// A position's collections. Reading a thousand takes longer than most operations do, so recent answers are kept.
import type { LRUCache } from 'lru-cache';
import { type Catalog, decodeSpec } from '../base/catalog/collection.ts';
import type { Journal } from './journal/journal.ts';
import { catalogEntries, foldCatalog, lastCatalogLsn } from './meta-entries.ts';
import type { Recipe } from './recipe.ts';

/** One collection's documents in a snapshot. */
interface Manifest {
  id: number;
  documents: number;
  bytes: number;
  chunks: number;
}

export interface Layout {
  catalog: Catalog;
  /** By collection identity. */
  manifests: ReadonlyMap<number, Manifest>;
}

function read(journal: Journal, { snapshot, tail }: Recipe): Layout {
  const catalog: Catalog = new Map();
  const manifests = new Map<number, Manifest>();
  const rows = journal.all<Manifest & { collection: number; name: string; spec: Buffer }>(
    `SELECT c.collection, c.name, c.spec, m.id, m.documents, m.bytes, m.chunks
     FROM snapshot_collections c JOIN manifests m ON m.id = c.manifest WHERE c.snapshot = ?`,
    snapshot ?? null,
  );
  for (const { collection, name, spec, ...manifest } of rows) {
    catalog.set(name, decodeSpec(collection, name, spec));
    manifests.set(collection, manifest);
  }
  foldCatalog(
    catalog,
    tail.toReversed().flatMap((span) => catalogEntries(journal, span)),
  );
  return { catalog, manifests };
}

/** An entry has only one past, so the snapshot and the newest catalog entry above it decide the rest. */
function nameOf(journal: Journal, { snapshot, tail }: Recipe): string {
  for (const span of tail) {
    const lsn = lastCatalogLsn(journal, span);
    if (lsn !== undefined) return `${snapshot} ${span.branch}:${lsn}`;
  }
  return `${snapshot}`;
}

export function layoutOf(
  { journal, layouts }: { journal: Journal; layouts: LRUCache<string, Layout> },
  recipe: Recipe,
): Layout {
  const name = nameOf(journal, recipe);
  const known = layouts.get(name);
  if (known) return known;
  const layout = read(journal, recipe);
  // A transaction may yet be rolled back, and its LSNs used again.
  if (!journal.db.inTransaction) layouts.set(name, layout, { size: layout.catalog.size + 1 });
  return layout;
}
