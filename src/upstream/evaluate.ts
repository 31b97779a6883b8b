// Has MongoDB run a pipeline on documents that are given to it. Nothing is read from a collection, or written.
import { documentKey, type Key } from '../base/bson/key.ts';
import { arrayOf, documentOf, field, Type } from '../base/bson/raw.ts';
import { batches } from './cursor.ts';
import type { Place } from './documents.ts';
import { exactDocument } from './raw-values.ts';

export type Engine = Pick<Place, 'upstream' | 'database'>;

/** A command's documents stay within this, unless one alone is larger. With another beside it, that one might not fit. */
const COMMAND = { items: 1000, bytes: 2 ** 20 };

function* commandLoads(documents: Buffer[]): Generator<Buffer[]> {
  let [start, bytes] = [0, 0];
  for (const [at, { length }] of documents.entries()) {
    if (at > start && (at - start >= COMMAND.items || bytes + length > COMMAND.bytes)) {
      yield documents.slice(start, at);
      [start, bytes] = [at, 0];
    }
    bytes += length;
  }
  if (start < documents.length) yield documents.slice(start);
}

export async function* evaluate(
  { upstream, database }: Engine,
  documents: Buffer[],
  stages: unknown[],
  collation?: Buffer,
) {
  const options = { cursor: {}, ...(collation && { collation: exactDocument(collation) }) };
  for (const load of commandLoads(documents)) {
    const $documents = exactDocument(documentOf([field(Type.array, '$literal', arrayOf(load))]));
    yield* batches(upstream, database, { aggregate: 1, pipeline: [{ $documents }, ...stages], ...options });
  }
}

/** The keys of the documents that match a filter. */
export async function keysMatching(engine: Engine, documents: Buffer[], filter: unknown, collation?: Buffer) {
  const keys = new Set<Key>();
  for await (const ids of evaluate(engine, documents, [{ $match: filter }, { $project: { _id: 1 } }], collation))
    for (const id of ids) keys.add(documentKey(id));
  return keys;
}
