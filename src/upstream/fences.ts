// A transaction that only read the lease would still commit after a takeover, and one that wrote it would block the
// takeover. So each change's transaction writes a document for its copy, which the next leader raises to its own epoch.

import { Binary, type ClientSession } from 'mongodb';
import { META_DATABASE } from '../base/database-names.ts';
import type { Upstream } from './connection.ts';
import { MAJORITY } from './documents.ts';
import { Code, ignoring, isCode } from './errors.ts';
import { idsUnder } from './installation.ts';
import { deposed } from './tenure.ts';

const FENCES = 'fences';
/** A raise that has waited this long is behind a transaction that began after its session was ended. */
const RAISE_MS = 250;

/** Another installation may adopt the same database later, and has epochs of its own. */
const fenceId = (installation: string, database: string): string => `${installation}/${database}`;

/** Matches what no later leader has made its own. The first release recorded no epoch. */
export const notRaisedPast = (epoch: number) => ({ epoch: { $not: { $gt: epoch } } });

/** The first statement of a change's transaction. A source has no fences, since Tilde keeps nothing there. */
export async function passFence(upstream: Upstream, database: string, session: ClientSession): Promise<void> {
  const { installation, epoch } = upstream;
  if (installation === undefined) return;
  const q = { _id: fenceId(installation, database), ...notRaisedPast(epoch) };
  // A write that changed nothing would conflict with nothing.
  const updates = [{ q, u: { $set: { epoch }, $inc: { passed: 1 } }, upsert: true }];
  await upstream.run(META_DATABASE, { update: FENCES, updates }, { session }).catch((error: unknown) => {
    throw isCode(error, Code.duplicateKey) ? deposed() : error;
  });
}

/** Aborts what these sessions may still have open, so that nothing of it can commit later. */
export async function endSessions(upstream: Upstream, sessions: string[]): Promise<void> {
  const killSessions = sessions.map((hex) => ({ id: new Binary(Buffer.from(hex, 'hex'), Binary.SUBTYPE_UUID) }));
  // With none named, MongoDB would end all of this user's.
  if (killSessions.length > 0) await upstream.run('admin', { killSessions });
}

interface Raising {
  databases: string[];
  /** Those of the changes on record. */
  sessions: string[];
  /** Is told of a transaction in any other session, which is waited for until MongoDB ends it. */
  heldUp: () => void;
}

/** Afterwards every transaction of an earlier epoch on these copies has committed, or never will. */
export async function raiseFences(upstream: Upstream, installation: string, { databases, sessions, heldUp }: Raising) {
  const u = { $max: { epoch: upstream.epoch } };
  const updates = [
    { q: idsUnder(installation), u, multi: true },
    ...databases.map((database) => ({ q: { _id: fenceId(installation, database) }, u, upsert: true })),
  ];
  // A transaction that spans shards cannot create a collection.
  const create = { create: FENCES, writeConcern: { w: 1 } };
  if (databases.length === 0) await upstream.run(META_DATABASE, create).catch(ignoring(Code.namespaceExists));
  for (let limitMs = RAISE_MS; ; limitMs *= 2) {
    await endSessions(upstream, sessions);
    const raise = { update: FENCES, updates, maxTimeMS: limitMs, writeConcern: MAJORITY };
    if (await upstream.run(META_DATABASE, raise).catch(ignoring(Code.maxTimeExpired, Code.duplicateKey))) return;
    if (limitMs === 4 * RAISE_MS) heldUp();
  }
}

/** Only for a database whose name is never used again. */
export async function forgetFence(upstream: Upstream, installation: string, database: string): Promise<void> {
  const deletes = [{ q: { _id: fenceId(installation, database) }, limit: 1 }];
  await upstream.run(META_DATABASE, { delete: FENCES, deletes, writeConcern: { w: 1 } });
}
