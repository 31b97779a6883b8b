// The chunk store of a state directory.
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { redact, TildeError } from '../../base/errors.ts';
import type { Journal } from '../journal/journal.ts';
import { type ChunkStore, deleteChunks } from './chunk-store.ts';
import { fileStore } from './file-store.ts';
import type { NameRecord, RetiredNames } from './late-deletions.ts';
import { copyChunks } from './move.ts';
import { openStore } from './open.ts';

export const STORE_PREFIX = 'storePrefix';
export const RETIRED_NAMES = 'retiredNames';
export const LOCAL_STORE = 'the state directory';

/** What sets this journal's objects apart from others' in a store. It is chosen at the first call. */
export function storePrefixOf(journal: Journal): string {
  const known = journal.meta<string>(STORE_PREFIX);
  const prefix = known ?? randomBytes(8).toString('hex');
  if (!known) journal.setMeta(STORE_PREFIX, prefix);
  return prefix;
}

async function shipped({ tracker, replica }: Journal): Promise<void> {
  if (tracker && !replica) throw new TildeError('NOT_OWNER', 'This node does not lead yet.', 'Try again.');
  await replica?.shipped();
}

/**
 * It refuses a store other than the last one, unless the chunks have been moved there. For a cluster's journal it moves
 * them out of the state directory itself. They leave that only once the journal names the new store.
 */
export async function openInstalledStore(
  journal: Journal,
  stateDir: string,
  url: string | undefined,
  log: Pick<Logger, 'info' | 'warn'> = { info() {}, warn() {} },
): Promise<ChunkStore> {
  const prefix = storePrefixOf(journal);
  const shared = journal.tracker !== undefined && url !== undefined;
  const names: NameRecord = {
    retired: journal.meta<RetiredNames>(RETIRED_NAMES) ?? {},
    save: (retired) => journal.setMeta(RETIRED_NAMES, retired),
    settled: () => shipped(journal),
  };
  const store = await openStore(
    url === undefined
      ? { url: join(stateDir, 'cas') }
      : { url, prefix, names, shared, cacheDir: join(stateDir, 'cache') },
  );
  await using unlessOpened = new AsyncDisposableStack();
  unlessOpened.defer(() => store.close());
  const [label, last] = [url === undefined ? LOCAL_STORE : redact(url), journal.meta<string>('store')];
  const [sample] = journal.column<string>('SELECT hash FROM chunks LIMIT 1');
  const local = fileStore(join(stateDir, 'cas'));
  if (shared && last === LOCAL_STORE) {
    // Without its cache, which would hold a second copy on this disk.
    const target = await openStore({ url, prefix, names, shared });
    await copyChunks(local, target, journal.column<string>('SELECT hash FROM chunks'), log).finally(() =>
      target.close(),
    );
  } else if (last !== undefined && last !== label && sample && !(await store.get(sample, { fresh: true }))) {
    const hint =
      'Go back to that --store. To move to another, run `tilde backup`, and `tilde restore` with the new --store.';
    throw new TildeError('STARTUP_FAILED', `This state directory's chunks are in ${last}, and not in ${label}.`, hint);
  }
  if (last !== label) journal.setMeta('store', label);
  if (shared) await deleteChunks(local, await Array.fromAsync(local.list()));
  unlessOpened.move();
  return store;
}
