// The table in MongoDB, from which a router starts with or without a leader. One document, its head, has both the latest
// changes and the list of members. So MongoDB orders each change against each router that joins.
import { promisify } from 'node:util';
import { gunzip, gzip } from 'node:zlib';
import type { Binary, Document } from 'mongodb';
import { META_DATABASE } from '../../base/database-names.ts';
import type { Upstream } from '../../upstream/connection.ts';
import { MAJORITY } from '../../upstream/documents.ts';
import { Code, ignoring } from '../../upstream/errors.ts';
import { idsUnder } from '../../upstream/installation.ts';
import { deposed } from '../../upstream/tenure.ts';
import { type Change, Table } from './table.ts';

const HEADS = 'routes';
/** Whole tables that are too large for a head. Each is written once, under a name with its epoch and version. */
const BASES = 'route_bases';
/** A head's changes may grow to this, or to this share of the whole table, before the table is written anew. */
const LOG = { chars: 65_536, share: 1 / 8 };
export const MAX_MEMBERS = 1000;

interface Head {
  base: string | null;
  /** Each is a `Change` as JSON. */
  log: string[];
  members: string[];
  /** The databases on which a former member may have left a command running. */
  unquiet: string[];
  /** Rises whenever `unquiet` changes. */
  departures: number;
}

const BLANK = { epoch: 0, version: 0, base: null, log: [], members: [], unquiet: [], departures: 0 };

/** Null if nothing matched. It always writes, so a primary that has been replaced cannot answer it. */
async function modify(upstream: Upstream, query: Document, update: Document, fields: Document): Promise<Head | null> {
  const counted = { ...update, $inc: { ...(update.$inc as Document), writes: 1 } };
  const command = { findAndModify: HEADS, query, update: counted, new: true, fields, writeConcern: MAJORITY };
  return (await upstream.run(META_DATABASE, command)).value as Head | null;
}

async function put(upstream: Upstream, collection: string, _id: string, fields: Document): Promise<void> {
  const updates = [{ q: { _id }, u: { $setOnInsert: fields }, upsert: true }];
  await upstream
    .run(META_DATABASE, { update: collection, updates, writeConcern: MAJORITY })
    .catch(ignoring(Code.duplicateKey));
}

/** Lists a member, and returns the whole table as of that write. It can be repeated. */
export async function listMember(upstream: Upstream, _id: string, member: string): Promise<Change> {
  const query = { _id, [`members.${MAX_MEMBERS - 1}`]: { $exists: false } };
  const list = () => modify(upstream, query, { $addToSet: { members: member } }, { base: 1, log: 1 });
  const head = (await list()) ?? (await put(upstream, HEADS, _id, BLANK).then(list));
  if (!head)
    throw new Error(`The cluster has ${MAX_MEMBERS} routers already, counting those that died with no leader.`);
  const table = new Table();
  if (head.base) {
    const { cursor } = await upstream.run(META_DATABASE, { find: BASES, filter: { _id: head.base } });
    const [base] = (cursor as { firstBatch: { table: Binary }[] }).firstBatch;
    if (!base) throw new Error('The stored routes were replaced while they were read.');
    table.apply(JSON.parse(String(await promisify(gunzip)(base.table.value()))) as Change);
  }
  for (const change of head.log) table.apply(JSON.parse(change) as Change);
  return table.whole();
}

/** For a router that has stopped in order, and so knows on which databases it has lost track of a command. */
export async function unlistMember(upstream: Upstream, _id: string, member: string, unquiet: string[]): Promise<void> {
  const update = { $pull: { members: member }, $addToSet: { unquiet: { $each: unquiet } }, $inc: { departures: 1 } };
  await modify(upstream, { _id, members: member }, update, { _id: 1 });
}

/** For a single server, which is about to outdate the table. No earlier leader can write it again. */
export async function clearTable(upstream: Upstream, _id: string, epoch: number): Promise<void> {
  const update = { $set: { epoch, version: 0, base: null, log: [] } };
  await modify(upstream, { _id, epoch: { $lte: epoch } }, update, { _id: 1 });
}

/** The leader's writes, one at a time. Each can be repeated, returns the members, and rejects once there is a later leader. */
export class StoredTable {
  unquiet = new Set<string>();
  readonly #upstream: Upstream;
  readonly #id: string;
  readonly #epoch: number;
  #departures = -1;
  #entries = 0;
  #roomChars = 0;

  constructor(upstream: Upstream, installation: string, epoch: number) {
    this.#upstream = upstream;
    this.#id = installation;
    this.#epoch = epoch;
  }

  async #write(query: Document, update: Document): Promise<string[] | undefined> {
    const unquiet = { $cond: [{ $eq: ['$departures', this.#departures] }, '$$REMOVE', '$unquiet'] };
    const fields = { members: 1, departures: 1, unquiet };
    const head = await modify(this.#upstream, { _id: this.#id, ...query }, update, fields);
    if (head && head.departures !== this.#departures) {
      this.unquiet = new Set(head.unquiet);
      this.#departures = head.departures;
    }
    return head?.members;
  }

  /** `table` has the change already. */
  async publish(change: Change, table: Table): Promise<string[]> {
    const text = JSON.stringify(change);
    if (change.whole || text.length > this.#roomChars) return await this.#replace(table.whole());
    const { epoch, version } = change;
    const query = { epoch, version: { $in: [version - 1, version] } };
    const members = await this.#write(query, { $set: { version, [`log.${this.#entries}`]: text } });
    if (!members) throw deposed();
    this.#entries++;
    this.#roomChars -= text.length;
    return members;
  }

  async #replace(whole: Change): Promise<string[]> {
    const [upstream, installation] = [this.#upstream, this.#id];
    const { epoch, version } = whole;
    const text = JSON.stringify(whole);
    const base = text.length > LOG.chars ? `${installation}/${epoch}/${version}` : null;
    if (base) await put(upstream, BASES, base, { installation, epoch, version, table: await promisify(gzip)(text) });
    const upTo = (last: number) => ({ $or: [{ epoch: { $lt: epoch } }, { epoch, version: { $lte: last } }] });
    const log = base ? [] : [text];
    const write = () => this.#write(upTo(version), { $set: { epoch, version, base, log } });
    const members = (await write()) ?? (await put(upstream, HEADS, installation, BLANK).then(write));
    if (!members) throw deposed();
    this.#entries = log.length;
    this.#roomChars = Math.max(LOG.chars, text.length * LOG.share);
    // What this misses, the next one deletes.
    const deletes = [{ q: { ...idsUnder(installation), ...upTo(version - 1) }, limit: 0 }];
    void upstream.run(META_DATABASE, { delete: BASES, deletes }).catch(() => {});
    return members;
  }

  /** For a member whose lease is over. Unless it has left in order, all that it could reach is unquiet from now on. */
  async strike(member: string, reachable: string[]): Promise<string[]> {
    const epoch = this.#epoch;
    const update = { $pull: { members: member }, $set: { unquiet: reachable }, $inc: { departures: 1 } };
    return (await this.#write({ epoch, members: member }, update)) ?? (await this.count());
  }

  /** It changes nothing. */
  async count(): Promise<string[]> {
    const members = await this.#write({ epoch: this.#epoch }, {});
    if (!members) throw deposed();
    return members;
  }
}
