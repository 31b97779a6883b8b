// A database of nobody's, in which MongoDB tries documents and definitions out, so that no writer waits.
import { type Document, MongoServerError } from 'mongodb';
import { BUCKETS, type Definition, indexName, isTimeSeries } from '../base/catalog/collection.ts';
import { createIndexes, dropIndexes } from '../upstream/ddl.ts';
import type { Place } from '../upstream/documents.ts';
import { isTransient } from '../upstream/errors.ts';
import { sequence } from '../upstream/raw-values.ts';
import { type Copy, insertCopy } from './copy.ts';
import { discard } from './lifecycle.ts';
import { createBare } from './load.ts';
import type { Parts } from './parts.ts';

const MESSAGE_CHARS = 500;

/** MongoDB's words can quote a whole document. */
export const excerpt = (text: string): string => text.slice(0, MESSAGE_CHARS).toWellFormed();

export class Scratch implements Disposable {
  readonly #parts: Parts;
  readonly #project: number;
  #copy: Copy | undefined;
  #collections = 0;

  constructor(parts: Parts, project: number) {
    this.#parts = parts;
    this.#project = project;
  }

  /** Without a name, the collection gets one that is free. */
  async create(options: Buffer, indexes: Buffer[] = [], name?: string): Promise<Place> {
    this.#copy ??= insertCopy(this.#parts, this.#project);
    const definition: Definition = { name: name ?? `c${++this.#collections}`, options, indexes };
    if (isTimeSeries(definition)) definition.name = BUCKETS + definition.name;
    const place = { upstream: this.#parts.upstream, database: this.#copy.database, name: definition.name };
    const made = await createBare(place, definition);
    await dropIndexes(place, made.indexes.map(indexName));
    await createIndexes(place, definition, indexes);
    return place;
  }

  /** MongoDB's words, without the name of this database. */
  words(message: unknown): string {
    return excerpt(String(message).replaceAll(`${this.#copy?.database}.`, ''));
  }

  [Symbol.dispose](): void {
    if (this.#copy) discard(this.#parts, this.#copy);
  }
}

/** Inserts documents, and returns MongoDB's error for each that it refuses. */
export async function tryInserting(
  { upstream, database, name }: Place,
  batch: Buffer[],
): Promise<[Buffer, Document][]> {
  const command = { insert: name, documents: sequence('documents', batch), ordered: false, writeConcern: { w: 1 } };
  const { writeErrors = [] } = await upstream.run(database, command, { partial: true });
  return (writeErrors as Document[]).map((error) => {
    const failure = new MongoServerError(error);
    // That says nothing about the document, and those after it were not tried.
    if (isTransient(failure)) throw failure;
    return [batch[error.index as number] as Buffer, error];
  });
}
