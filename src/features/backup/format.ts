// A backup is a chunk store of its own. It holds the chunks of history, the journal cut into more chunks, and a root.
import { z } from 'zod';
import { TildeError } from '../../base/errors.ts';
import { hashOf } from '../../history/store/cas.ts';
import type { ChunkStore } from '../../history/store/chunk-store.ts';
import { openStore } from '../../history/store/open.ts';

export const FORMAT = 1;
export const PARALLEL_CHUNKS = 8;
/** In the journal's `meta`: the time of the last backup that succeeded, in milliseconds. */
export const BACKED_UP = 'backedUp';

const root = z.object({
  format: z.int(),
  installation: z.string(),
  createdAt: z.iso.datetime(),
  /** The journal's file, piece by piece. */
  journal: z.array(z.string()),
});

export type Root = z.output<typeof root>;

/** The prefix keeps it apart from a live store at the same place. */
export const openBackup = (url: string): Promise<ChunkStore> => openStore({ url, prefix: 'backup' });

export async function writeRoot(store: ChunkStore, content: Root): Promise<void> {
  const text = Buffer.from(JSON.stringify(content));
  await store.putRoot(Buffer.concat([Buffer.from(`${hashOf(text)}\n`), text]));
}

export async function readRoot(store: ChunkStore): Promise<Root | undefined> {
  const bytes = await store.getRoot();
  if (!bytes) return undefined;
  const text = bytes.subarray(bytes.indexOf('\n') + 1);
  if (!bytes.toString('latin1').startsWith(hashOf(text)))
    throw new TildeError('CORRUPT', "The backup's root is damaged.", 'Use another backup.');
  const content = JSON.parse(text.toString()) as { format: number };
  if (content.format > FORMAT)
    throw new TildeError('JOURNAL_TOO_NEW', 'The backup was made by a newer Tilde.', 'Upgrade Tilde.');
  return root.parse(content);
}
