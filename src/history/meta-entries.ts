import { type Catalog, decodeSpec } from '../base/catalog/collection.ts';
import type { Stamp } from './block.ts';

export type CatalogOp = 'create' | 'alter' | 'rename' | 'drop';

/** An entry that is not about one document. */
export interface MetaEntry extends Stamp {
  branch: number;
  lsn: number;
  op: CatalogOp | 'reset' | 'gap' | 'rescan' | 'adopt' | 'import' | 'merge' | 'unmerge';
  collection: number | null;
  /** The collection's name from here on. */
  name: string | null;
  /** For a merge, the branch that was merged. */
  source: number | null;
  /** A reset's target; the LSN that was merged from `source`; or the merge that an `unmerge` cancels. */
  target: number | null;
  detail: string | null;
  /** For `create`, `alter` and `rename`: the collection's whole definition. */
  spec: Buffer | null;
}

export const IS_CATALOG_OP = "op IN ('create', 'alter', 'rename', 'drop')";

/** Applies catalog entries, oldest first. One that takes a name replaces the collection that had it. */
export function foldCatalog(catalog: Catalog, metaEntries: Iterable<MetaEntry>): void {
  const names = new Map([...catalog.values()].map(({ id, name }) => [id, name]));
  for (const { collection: id, name, spec } of metaEntries) {
    if (id === null || name === null) continue;
    const previous = names.get(id);
    if (previous !== undefined && catalog.get(previous)?.id === id) catalog.delete(previous);
    names.set(id, name);
    if (spec) catalog.set(name, decodeSpec(id, name, spec));
  }
}
