import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { ChunkStore } from './chunk-store.ts';
import { fileStore } from './file-store.ts';

export interface StoreOptions {
  url: string;
  /** An installation's id. Stores at one URL with different prefixes, or with none, never see each other's objects. */
  prefix?: string | undefined;
  /** Where a remote store keeps its local cache. */
  cacheDir?: string | undefined;
}

export async function openStore({ url, prefix = '' }: StoreOptions): Promise<ChunkStore> {
  return fileStore(join(url.startsWith('file://') ? fileURLToPath(url) : url, prefix));
}
