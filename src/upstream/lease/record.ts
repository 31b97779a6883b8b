// The lease's document in MongoDB. Each write is a majority's, and each time in it is by MongoDB's clock.

import { META_DATABASE } from '../../base/database-names.ts';
import type { Upstream } from '../connection.ts';
import { Code, isCode, unavailable } from '../errors.ts';
import { extend, LEFT_MS } from './expiring.ts';
import { type LeaseState, type Owner, PRECEDENCE_MS, type Renewal } from './rules.ts';

export const LEASES = 'leases';

/** Null if no server has ever taken it. It shows only what a majority has, so a mark is never taken back. */
export async function readLease(
  upstream: Upstream,
  installation: string,
  signal?: AbortSignal,
): Promise<LeaseState | null> {
  const pipeline = [{ $match: { _id: installation } }, { $set: { leftMs: LEFT_MS } }];
  const command = { aggregate: LEASES, pipeline, cursor: {}, readConcern: { level: 'majority' } };
  const { cursor } = await upstream.run(META_DATABASE, command, { signal });
  return (cursor as { firstBatch: LeaseState[] }).firstBatch[0] ?? null;
}

/** It succeeds only if nothing was written since `seen`, so the mark that was seen is the cut. */
export function writeTake(
  upstream: Upstream,
  _id: string,
  seen: LeaseState | null,
  taken: { epoch: number; owner: Owner },
  lastsMs: number,
): Promise<boolean> {
  const filter = { _id, epoch: seen?.epoch ?? 0, serial: seen?.serial ?? 0 };
  return extend(upstream, LEASES, { filter, fields: { ...taken, serial: 0, successor: null }, lastsMs, upsert: !seen });
}

export interface Held {
  installation: string;
  epoch: number;
  owner: Owner;
}

const stillHeld = ({ installation, epoch, owner }: Held, serial: number) => ({
  _id: installation,
  epoch,
  'owner.boot': owner.boot,
  serial: { $lt: serial },
});

export const writeRenewal = (upstream: Upstream, held: Held, { serial, mark }: Renewal, lastsMs: number) =>
  extend(upstream, LEASES, { filter: stillHeld(held, serial), fields: { serial, mark }, lastsMs, bounded: true }).catch(
    (error: unknown) => {
      throw isCode(error, Code.writeConcernFailed) ? unavailable('its primary lacks a majority', error) : error;
    },
  );

export const writeRelease = (upstream: Upstream, held: Held, { serial, mark }: Renewal, successor?: string) =>
  extend(upstream, LEASES, {
    filter: stillHeld(held, serial),
    fields: { serial, mark, owner: null, successor },
    lastsMs: successor ? PRECEDENCE_MS : 0,
  });
