// Writes documents only if each still has the image that its change expects.

import type { ClientSession } from 'mongodb';
import { batchesOf, rebatch } from '../base/async/batches.ts';
import { describeId } from '../base/bson/display.ts';
import { documentKey } from '../base/bson/key.ts';
import { type Definition, sameBytes } from '../base/catalog/collection.ts';
import { hasCode, TildeError } from '../base/errors.ts';
import type { Upstream } from '../upstream/connection.ts';
import { findByIds, insert, MAJORITY, type Place, remove, replace, type WriteOptions } from '../upstream/documents.ts';
import { Code, DOLLAR_FIELD_CODES, ignoring, isCode, SHARD_KEY_CODES } from '../upstream/errors.ts';
import { passFence } from '../upstream/fences.ts';
import { lockedError } from '../upstream/locks.ts';
import { changeBytes, type DocumentChange, differs, eitherSide, type StoredChangeSet } from './change-set.ts';
import { takesTransactions } from './record.ts';
import { staleDocument } from './stale.ts';

/** MongoDB holds a transaction in its cache, and ends it after a minute. These stay well inside both. */
export const TRANSACTION = { items: 20_000, bytes: 32 * 2 ** 20 };
export const fitsTransaction = ({ count, bytes }: StoredChangeSet): boolean =>
  count <= TRANSACTION.items && bytes <= TRANSACTION.bytes;

/** Making one command, or reading its answer, holds the thread for a few milliseconds. */
const COMMAND = { items: 2000, bytes: 4 * 2 ** 20 };

/** How long a transaction is repeated while another holds its documents. */
const CONFLICT_MS = 2000;

export interface Target {
  upstream: Upstream;
  database: string;
  /** As they are named while the documents are written. */
  collections: (Definition | undefined)[];
  session: ClientSession;
  validate: boolean;
  /** The collections whose validator is left out all the same. */
  exempt?: ReadonlySet<string> | undefined;
  /** In place of the usual time for which a transaction is repeated. */
  conflictMs?: number | undefined;
}

/** `in place` replaces documents. `afresh` deletes all that change before it inserts any, so that swapped values pass. */
export type Manner = 'in place' | 'afresh';

/** Whether a write that was refused in place may pass afresh. */
export const needsFreshStart = (error: unknown): boolean =>
  error instanceof ShardKeyChanged || isCode(error, Code.duplicateKey, ...DOLLAR_FIELD_CODES);

/** A router sends a replacement by its new shard key, and then either refuses it or finds nothing to replace. */
class ShardKeyChanged extends Error {}

async function replaceAll(place: Place, documents: readonly Buffer[], options?: WriteOptions): Promise<void> {
  const mayMove = place.upstream.kind === 'sharded' && options?.session;
  const replacing = replace(place, documents, options);
  const matched = await (mayMove ? replacing.catch(ignoring(...SHARD_KEY_CODES)) : replacing);
  if (mayMove && matched !== documents.length) throw new ShardKeyChanged();
}

function refuseRepeated({ name }: Place, document: Buffer): never {
  const message = `Several shards hold a document with the _id ${describeId(document)} in ${name}.`;
  throw new TildeError('WRITE_REJECTED', message, 'Remove all but one of them.');
}

function byPlace({ upstream, database, collections }: Target, changes: DocumentChange[]): [Place, DocumentChange[]][] {
  const groups = Map.groupBy(changes, ({ collection }) => collection);
  return [...groups].map(([index, own]) => [{ upstream, database, name: collections[index]?.name ?? '' }, own]);
}

const commandsOf = (changes: DocumentChange[]) => rebatch(batchesOf(changes), COMMAND, changeBytes);

/** Each change's document as it is now. In a collection that the target does not name, it is taken to be as expected. */
export async function currentImages(target: Target, changes: DocumentChange[], session?: ClientSession) {
  const images = new Map<DocumentChange, Buffer | undefined>();
  const named = changes.filter(({ collection }) => target.collections[collection]);
  for (const [place, own] of byPlace(target, named)) {
    for await (const batch of commandsOf(own)) {
      const found = await findByIds(place, batch.map(eitherSide), {
        session,
        repeated: (document) => refuseRepeated(place, document),
      });
      for (const change of batch) {
        const image = found.get(documentKey(eitherSide(change)));
        if (!sameBytes(image, change.before)) images.set(change, image);
      }
    }
  }
  return changes.map((change) => (images.has(change) ? images.get(change) : change.before));
}

/** A document was written between two steps of a change. */
export class Overtaken extends TildeError {}

/** Refuses unless each document is as its change expects. */
export async function compare(target: Target, changes: DocumentChange[], session?: ClientSession): Promise<void> {
  const images = await currentImages(target, changes, session);
  const changed = changes.find(({ before }, at) => before !== images[at]);
  if (!changed) return;
  const { code, message, hint } = staleDocument(
    target.collections[changed.collection]?.name ?? '',
    eitherSide(changed),
  );
  throw new Overtaken(code, message, hint);
}

/** The caller has compared them. */
export async function writeCompared(
  target: Target,
  changes: DocumentChange[],
  manner: Manner,
  session?: ClientSession,
) {
  const isReplaced = ({ before, after }: DocumentChange) => manner === 'in place' && before && after;
  for (const [place, own] of byPlace(target, changes.filter(differs))) {
    const options = { session, validate: target.validate && !target.exempt?.has(place.name) };
    const send = async (command: typeof insert, some: DocumentChange[]) => {
      for await (const batch of commandsOf(some)) await command(place, batch.map(eitherSide), options);
    };
    const others = own.filter((change) => !isReplaced(change));
    const leaving = others.flatMap((change) => (change.before ? { ...change, after: undefined } : []));
    const coming = others.filter(({ after }) => after);
    await send(remove, leaving);
    await send(replaceAll, own.filter(isReplaced));
    await send(insert, coming);
  }
}

async function write(target: Target, changes: DocumentChange[], manner: Manner, session?: ClientSession) {
  await compare(target, changes, session);
  await writeCompared(target, changes, manner, session);
}

/** Whether a transaction was given up because others kept writing, or holding, its documents. */
export const isContended = (error: unknown): error is TildeError =>
  hasCode(error, 'TIMEOUT') && isCode(error.cause, Code.writeConflict, Code.lockTimeout);

/** Repeats the work for as long as it is given, while others write or hold its documents. */
export async function inTransaction<Result>(
  target: Target,
  work: (session: ClientSession) => Promise<Result>,
): Promise<Result> {
  let deadline: number | undefined;
  const attempt = (session: ClientSession) =>
    passFence(target.upstream, target.database, session)
      .then(() => work(session))
      .catch((error: unknown) => {
        if (!isCode(error, Code.writeConflict, Code.lockTimeout)) throw error;
        deadline ??= performance.now() + (target.conflictMs ?? CONFLICT_MS);
        // The driver repeats the transaction on MongoDB's error, and not on this one.
        throw performance.now() < deadline ? error : lockedError('documents that have to change', error);
      });
  return await target.session.withTransaction(attempt, { readConcern: { level: 'snapshot' }, writeConcern: MAJORITY });
}

/** In one transaction, apart from the collections that take none. Only the gate protects those. */
export async function compareAndWrite(target: Target, changes: DocumentChange[], manner: Manner): Promise<void> {
  const transactional = target.collections.map((definition) => definition && takesTransactions(definition));
  const { inside = [], outside = [] } = Object.groupBy(changes, ({ collection }) =>
    transactional[collection] ? 'inside' : 'outside',
  );
  if (inside.length > 0) await inTransaction(target, (session) => write(target, inside, manner, session));
  await write(target, outside, manner);
}
