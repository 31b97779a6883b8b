import { randomUUID } from 'node:crypto';
import { MongoClient } from 'mongodb';
import { DocumentSequence } from 'mongodb/lib/cmap/commands.js';
import { afterAll, beforeAll } from 'vitest';
import { sharedMongod } from '../support/mongod.ts';

/** A database of its own for the enclosing suite, on a real server. */
export function useDatabase() {
  let database;
  beforeAll(() => {
    database = new MongoClient(sharedMongod().uri).db(`bson_${randomUUID()}`);
  });
  afterAll(async () => {
    await database.dropDatabase();
    await database.client.close();
  });
  return () => database;
}

/** Inserts bytes as they are, and returns the write errors. */
export async function insertRaw(database, collection, documents) {
  const sequence = new DocumentSequence('documents');
  for (const document of documents) sequence.push({}, document);
  const reply = await database.command({ insert: collection, documents: sequence, ordered: false });
  return reply.writeErrors ?? [];
}
