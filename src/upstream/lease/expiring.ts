// A document that lasts until its `expiresAt`, as the leader's lease and each router's do. MongoDB's clock sets and reads it.
import type { Document } from 'mongodb';
import { META_DATABASE } from '../../base/database-names.ts';
import type { Upstream } from '../connection.ts';
import { MAJORITY } from '../documents.ts';
import { Code, ignoring } from '../errors.ts';

/** An expression for the time that it has left. */
export const LEFT_MS = { $toDouble: { $subtract: ['$expiresAt', '$$NOW'] } };

interface Extension {
  filter: Document;
  fields: Document;
  lastsMs: number;
  upsert?: boolean;
  /** Gives up on the majority after `lastsMs`, when its answer is of no use. Such writes would pile up without one. */
  bounded?: boolean;
}

/** Returns whether the filter matched, or the document was inserted. */
export async function extend(upstream: Upstream, collection: string, extension: Extension): Promise<boolean> {
  const { filter, fields, lastsMs, upsert = false, bounded = false } = extension;
  const literals = Object.entries(fields).map(([name, value]) => [name, { $literal: (value as unknown) ?? null }]);
  const u = [{ $set: { ...Object.fromEntries(literals), expiresAt: { $add: ['$$NOW', lastsMs] } } }];
  const writeConcern = { ...MAJORITY, wtimeout: bounded ? lastsMs : 0 };
  const command = { update: collection, updates: [{ q: filter, u, upsert }], writeConcern };
  return (await upstream.run(META_DATABASE, command).catch(ignoring(Code.duplicateKey)))?.n === 1;
}
