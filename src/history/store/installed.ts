// The chunk store of a state directory.
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { redact, TildeError } from '../../base/errors.ts';
import type { Journal } from '../journal/journal.ts';
import type { ChunkStore } from './chunk-store.ts';
import type { NameRecord, RetiredNames } from './late-deletions.ts';
import { openStore } from './open.ts';

export const STORE_PREFIX = 'storePrefix';
export const RETIRED_NAMES = 'retiredNames';
export const LOCAL_STORE = 'the state directory';

/** It refuses a store other than the last one, unless the chunks have been moved there. */
export async function openInstalledStore(
  journal: Journal,
  stateDir: string,
  url: string | undefined,
): Promise<ChunkStore> {
  const prefix = journal.meta<string>(STORE_PREFIX) ?? randomBytes(8).toString('hex');
  journal.setMeta(STORE_PREFIX, prefix);
  const names: NameRecord = {
    retired: journal.meta<RetiredNames>(RETIRED_NAMES) ?? {},
    save: (retired) => journal.setMeta(RETIRED_NAMES, retired),
  };
  const store = await openStore(
    url === undefined ? { url: join(stateDir, 'cas') } : { url, prefix, names, cacheDir: join(stateDir, 'cache') },
  );
  const [label, last] = [url === undefined ? LOCAL_STORE : redact(url), journal.meta<string>('store')];
  const [sample] = journal.column<string>('SELECT hash FROM chunks LIMIT 1');
  if (last !== undefined && last !== label && sample && !(await store.get(sample, { fresh: true }))) {
    await store.close();
    const hint =
      'Go back to that --store. To move to another, run `tilde backup`, and `tilde restore` with the new --store.';
    throw new TildeError('STARTUP_FAILED', `This state directory's chunks are in ${last}, and not in ${label}.`, hint);
  }
  journal.setMeta('store', label);
  return store;
}
