import { statfsSync } from 'node:fs';
import type { Timestamp } from 'mongodb';
import { secondsOf } from '../../upstream/change-stream.ts';
import { readCheckpoint } from '../../upstream/checkpoint.ts';
import type { Tilde } from '../tilde.ts';

export function freeBytes(directory: string): number {
  const { bavail, bsize } = statfsSync(directory);
  return bavail * bsize;
}

/** The oplog's oldest entry, and whether older ones have been dropped. A router does not show it. */
export async function oplogStart({ upstream }: Pick<Tilde, 'upstream'>) {
  if (upstream.kind === 'sharded') return undefined;
  const oplog = upstream.client.db('local').collection<{ ts: Timestamp; o: { msg?: string } }>('oplog.rs');
  const oldest = await oplog.findOne({}, { sort: { $natural: 1 }, projection: { ts: 1, 'o.msg': 1 } });
  return oldest ? { seconds: oldest.ts.t, rolled: oldest.o?.msg !== 'initiating set' } : undefined;
}

/** Undefined while the oplog has dropped nothing, since its age then says nothing about its reach. */
export async function oplogHeadroomSeconds(tilde: Pick<Tilde, 'journal' | 'upstream'>): Promise<number | undefined> {
  const oldest = await oplogStart(tilde);
  const { start } = readCheckpoint(tilde.journal);
  return oldest?.rolled ? secondsOf(start) - oldest.seconds : undefined;
}
