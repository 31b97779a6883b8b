// Writes documents only if each still has the image that its change expects.
import type { ClientSession } from 'mongodb';
import { documentKey } from '../bson/key.ts';
import { type Definition, isCapped, isTimeSeries, sameBytes } from '../catalog/collection.ts';
import type { Upstream } from '../upstream/connection.ts';
import { findByIds, insert, MAJORITY, remove, replace } from '../upstream/documents.ts';
import { rebatch, batchesOf } from '../async/batches.ts';
import { changeBytes, type DocumentChange, eitherSide } from './change-set.ts';
import { staleDocument } from './stale.ts';

/** MongoDB holds a transaction in its cache, and ends it after a minute. These stay well inside both. */
export const TRANSACTION = { items: 20_000, bytes: 32 * 2 ** 20 };
const COMMAND = { items: 20_000, bytes: 8 * 2 ** 20 };

export const takesTransactions = (definition: Definition): boolean =>
  !isCapped(definition) && !isTimeSeries(definition);

export interface Target {
  upstream: Upstream;
  database: string;
  /** As they are named while the documents are written. */
  collections: (Definition | undefined)[];
  session: ClientSession;
  validate: boolean;
}

/** `in place` replaces documents. `afresh` deletes all that change before it inserts any, so that swapped values pass. */
export type Manner = 'in place' | 'afresh';

async function write(
  target: Target,
  changes: DocumentChange[],
  manner: Manner,
  session?: ClientSession,
): Promise<void> {
  const { upstream, database, validate } = target;
  const options = { session, validate };
  const steps: [DocumentChange[], Parameters<typeof insert>[0]][] = [];
  for (const [index, own] of Map.groupBy(changes, ({ collection }) => collection)) {
    const place = { upstream, database, name: target.collections[index]?.name ?? '' };
    const found = await findByIds(place, own.map(eitherSide), options);
    const differing = own.find((change) => !sameBytes(change.before, found.get(documentKey(eitherSide(change)))));
    if (differing) throw staleDocument(place.name, eitherSide(differing));
    steps.push([own.filter(({ before, after }) => !sameBytes(before, after)), place]);
  }
  const replaced = ({ before, after }: DocumentChange) => manner === 'in place' && before && after;
  for (const [own, place] of steps) {
    await remove(
      place,
      own.flatMap((change) => (!replaced(change) && change.before) || []),
      options,
    );
    for await (const batch of rebatch(batchesOf(own), COMMAND, changeBytes)) {
      await replace(
        place,
        batch.flatMap((change) => replaced(change) || []),
        options,
      );
    }
    for await (const batch of rebatch(batchesOf(own), COMMAND, changeBytes)) {
      await insert(
        place,
        batch.flatMap((change) => (!replaced(change) && change.after) || []),
        options,
      );
    }
  }
}

/** In one transaction, apart from the collections that take none. Only the gate protects those. */
export async function compareAndWrite(target: Target, changes: DocumentChange[], manner: Manner): Promise<void> {
  const transactional = target.collections.map((definition) => definition && takesTransactions(definition));
  const { inside = [], outside = [] } = Object.groupBy(changes, ({ collection }) =>
    transactional[collection] ? 'inside' : 'outside',
  );
  const options = { readConcern: { level: 'snapshot' }, writeConcern: MAJORITY } as const;
  if (inside.length > 0)
    await target.session.withTransaction((session) => write(target, inside, manner, session), options);
  await write(target, outside, manner);
}
