// A change stream in raw batches, and its events read by offset.

import { deserialize } from 'bson';
import { type Document, Timestamp } from 'mongodb';
import { OWNER_BYTES } from '../base/authors/receipts.ts';
import {
  bytesOf,
  closingOffset,
  documentOf,
  elementAt,
  find,
  isNamed,
  stringOf,
  Type,
  valueOf,
} from '../base/bson/raw.ts';
import type { Upstream } from './connection.ts';
import { Code, REFUSAL_CODES, unavailable } from './errors.ts';

export interface ChangeEvent {
  type: string;
  /** Where to resume after it. */
  token: Buffer;
  clusterTime: bigint;
  wallTimeMs: number;
  database: string;
  /** Empty for an event about the database. */
  name: string;
  /** `{_id}`. */
  id?: Buffer;
  image?: Buffer | undefined;
  /** For an update, as the oplog holds it. */
  update?: Buffer;
  description?: Buffer;
  /** For a rename. */
  to?: { database: string; name: string };
  /** Inside a transaction: its session's id in hex, and its number. */
  session?: string;
  txnNumber?: bigint;
  /** Whose session it is, as `ownerOf` gives it. */
  owner?: string;
}

function text(bytes: Buffer, name: string, at: number): string {
  const element = find(bytes, name, at);
  return element ? stringOf(bytes, element) : '';
}

/** Most events repeat the namespace of the one before, and comparing bytes costs less than decoding them. */
let lastNamespace = { bytes: Buffer.alloc(0), database: '', name: '' };

function namespaceAt(bytes: Buffer, start: number, end: number): { database: string; name: string } {
  if (lastNamespace.bytes.compare(bytes, start, end) !== 0) {
    const copy = Buffer.from(bytes.subarray(start, end));
    lastNamespace = { bytes: copy, database: text(copy, 'db', 0), name: text(copy, 'coll', 0) };
  }
  return lastNamespace;
}

/** The oplog has a pipeline's result in the pipeline's order, but MongoDB stores `_id` first. */
function withIdFirst(image: Buffer): Buffer {
  const id = find(image, '_id');
  if (!id || id.start === 4) return image;
  return documentOf([bytesOf(image, id), image.subarray(4, id.start), image.subarray(id.end, -1)]);
}

export function parseEvent(bytes: Buffer): ChangeEvent {
  const event: ChangeEvent = { type: '', token: bytes, clusterTime: 0n, wallTimeMs: 0, database: '', name: '' };
  const limit = closingOffset(bytes);
  for (let start = 4; start < limit; ) {
    const element = elementAt(bytes, start, limit);
    const { type, value, end } = element;
    start = end;
    if (type === Type.string) {
      if (isNamed(bytes, element, 'operationType')) event.type = bytes.toString('latin1', value + 4, end - 1);
    } else if (type === Type.timestamp) {
      if (isNamed(bytes, element, 'clusterTime')) event.clusterTime = bytes.readBigUInt64LE(value);
    } else if (type === Type.date) {
      event.wallTimeMs = bytes.readUInt32LE(value) + bytes.readInt32LE(value + 4) * 2 ** 32;
    } else if (type === Type.int64) {
      if (isNamed(bytes, element, 'txnNumber')) event.txnNumber = bytes.readBigInt64LE(value);
    } else if (type !== Type.document) {
      continue;
    } else if (isNamed(bytes, element, '_id')) {
      event.token = valueOf(bytes, element);
    } else if (isNamed(bytes, element, 'fullDocument')) {
      event.image = valueOf(bytes, element);
    } else if (isNamed(bytes, element, 'rawUpdateDescription')) {
      event.update = valueOf(bytes, element);
    } else if (isNamed(bytes, element, 'documentKey')) {
      event.id = valueOf(bytes, element);
    } else if (isNamed(bytes, element, 'ns')) {
      ({ database: event.database, name: event.name } = namespaceAt(bytes, value, end));
    } else if (isNamed(bytes, element, 'lsid')) {
      const id = find(bytes, 'id', value);
      if (id) event.session = bytes.toString('hex', id.value + 5, id.end);
      const uid = find(bytes, 'uid', value);
      if (uid) event.owner = bytes.toString('hex', uid.value + 5, uid.value + 5 + OWNER_BYTES);
    } else if (isNamed(bytes, element, 'operationDescription')) {
      event.description = valueOf(bytes, element);
    } else if (isNamed(bytes, element, 'to')) {
      event.to = { database: text(bytes, 'db', value), name: text(bytes, 'coll', value) };
    }
  }
  if (event.type === 'replace' && event.image) event.image = withIdFirst(event.image);
  return event;
}

/** The cluster time in a resume token: the 16 hex digits after its first byte. */
export const timeOfToken = (token: Buffer): bigint => BigInt(`0x${text(token, '_data', 0).slice(2, 18)}`);

/** Where a stream starts: after a token, or at a cluster time. */
export type StreamStart = Buffer | bigint;

/** A stream that starts here has had every event before this cluster time. */
export const reachedAt = (start: StreamStart): bigint => (typeof start === 'bigint' ? start : timeOfToken(start));

/** As Unix time. */
export const secondsOf = (start: StreamStart): number => Number(reachedAt(start) >> 32n);

export function streamStage(start: StreamStart, options: Document = {}): Document {
  const from =
    typeof start === 'bigint' ? { startAtOperationTime: new Timestamp(start) } : { resumeAfter: deserialize(start) };
  return { $changeStream: { showExpandedEvents: true, showSystemEvents: true, ...from, ...options } };
}

/**
 * `convertToCapped` and `cloneCollectionAsCapped` log the documents that they copy as migrated, and a stream hides those
 * unless it has this option. It is not in MongoDB's manual, and routers refuse it.
 */
export const COPIED_DOCUMENTS = { showMigrationEvents: true };

/** Gives an update as the oplog holds it, which needs no option on its collection. It is not in MongoDB's manual. */
export const PATCHES = { showRawUpdateDescription: true };

/** A deployment that does not take one of those two options answers with one of these. */
export const OPTION_REFUSED_CODES = [...REFUSAL_CODES, Code.unknownField, Code.invalidOptions];

export const isDocumentEvent = ({ type }: ChangeEvent): boolean =>
  type === 'insert' || type === 'update' || type === 'replace' || type === 'delete';

/** Its cluster time, from any reply. */
export function operationTime(reply: Document): bigint {
  // With authentication, a member that has just started gives none until it has loaded its signing keys.
  if (!reply.operationTime) throw unavailable('it gives no cluster time yet');
  return (reply.operationTime as Timestamp).toBigInt();
}

export const clusterTimeNow = async (upstream: Upstream, signal?: AbortSignal): Promise<bigint> =>
  operationTime(await upstream.run('admin', { ping: 1 }, { signal }));
