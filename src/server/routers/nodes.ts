// One document for each process of a cluster. It is its router's lease, and its line in `cluster status`.
import type { Document } from 'mongodb';
import { META_DATABASE } from '../../base/database-names.ts';
import type { Upstream } from '../../upstream/connection.ts';
import { MAJORITY } from '../../upstream/documents.ts';
import { ANY_ID } from '../../upstream/installation.ts';
import { extend, LEFT_MS } from '../../upstream/lease/expiring.ts';
import { parseMember, ROUTER_LEASE_MS } from './membership.ts';

const NODES = 'nodes';
/** A process that has died is shown for this long. */
const SHOWN_MS = 60_000;
const MAX_NODES = 10_000;
const LEASE = { lastsMs: ROUTER_LEASE_MS, bounded: true };

/** What a process says of itself. */
export interface Report {
  role: string;
  /** The URL of its admin port. */
  admin: string;
}

export interface Line<Given extends Report = Report> {
  report: Given;
  /** Why it cannot serve live branches. */
  problem: string | null;
  /** Whether it is connected to the leader. */
  connected: boolean;
  /** That of its table. */
  epoch: number;
  version: number;
}

export interface NodeRecord<Given extends Report = Report> extends Line<Given> {
  _id: string;
  evicted: boolean;
  /** Of its lease, by MongoDB's clock. Below zero, it has not been heard from for that much longer than a lease lasts. */
  leftMs: number;
}

export async function readNodes<Given extends Report>(
  upstream: Upstream,
  installation: string,
): Promise<NodeRecord<Given>[]> {
  const recent = { $match: { leftMs: { $gt: -SHOWN_MS } } };
  const pipeline = [
    { $match: { ...ANY_ID, installation } },
    { $set: { leftMs: LEFT_MS } },
    recent,
    { $limit: MAX_NODES },
  ];
  const command = { aggregate: NODES, pipeline, cursor: { batchSize: MAX_NODES + 1 } };
  const { cursor } = await upstream.run(META_DATABASE, command);
  return (cursor as { firstBatch: NodeRecord<Given>[] }).firstBatch;
}

export const enrol = (upstream: Upstream, installation: string, _id: string, term: number, line: Line) =>
  extend(upstream, NODES, {
    ...LEASE,
    filter: { _id, term: { $lt: term } },
    fields: { ...line, installation, term, evicted: false },
    upsert: true,
  });

/** False once it has been evicted. */
export const renew = (upstream: Upstream, _id: string, term: number, line: Line) =>
  extend(upstream, NODES, { ...LEASE, filter: { _id, term, evicted: false }, fields: line });

async function remove(upstream: Upstream, q: Document): Promise<void> {
  await upstream.run(META_DATABASE, { delete: NODES, deletes: [{ q, limit: 0 }], writeConcern: MAJORITY });
}

/** Only for a router that forwards no more. */
export const removeNode = (upstream: Upstream, _id: string): Promise<void> => remove(upstream, { _id });

export const removeDeadNodes = (upstream: Upstream, installation: string): Promise<void> =>
  remove(upstream, { ...ANY_ID, installation, $expr: { $lt: [LEFT_MS, -SHOWN_MS] } });

/**
 * Ends a member's renewals. It is spared if it follows a later leader, or if its lease still runs and `onlyLapsed` is set.
 * It is gone if its router has ended that term itself.
 */
export async function evictMember(
  upstream: Upstream,
  member: string,
  epoch: number,
  onlyLapsed: boolean,
): Promise<Pick<NodeRecord, 'leftMs' | 'report'> | 'spared' | 'gone'> {
  const { node, term } = parseMember(member);
  const due = { $and: [{ $lte: ['$epoch', epoch] }, onlyLapsed ? { $lte: [LEFT_MS, 0] } : true] };
  const command = {
    findAndModify: NODES,
    query: { _id: node, term },
    update: [{ $set: { evicted: { $or: ['$evicted', due] } } }],
    new: true,
    fields: { evicted: 1, report: 1, leftMs: LEFT_MS },
    writeConcern: MAJORITY,
  };
  const found = (await upstream.run(META_DATABASE, command)).value as NodeRecord | null;
  if (!found) return 'gone';
  return found.evicted ? found : 'spared';
}
