// A change to a branch, as what it expects to find and what it leaves. Read backwards, it is its own inverse.

import { type Batches, batchesOf, mapBatches } from '../base/async/batches.ts';
import { reporting } from '../base/async/reporting.ts';
import type { Task } from '../base/async/task.ts';
import { documentKey } from '../base/bson/key.ts';
import { decodeRecord, encodeRecord } from '../base/bson/record.ts';
import { type Definition, decodeSpec, encodeSpec, isUnaltered, sameBytes } from '../base/catalog/collection.ts';
import { TildeError } from '../base/errors.ts';
import { formatBytes } from '../base/refs/units.ts';
import { branchById } from '../history/branches.ts';
import type { History } from '../history/history.ts';
import { type Journal } from '../history/journal/journal.ts';
import {
  copyOutput,
  MAX_OUTPUT_BYTES,
  type OutputName,
  outputNamed,
  readOutput,
  readWhole,
  writeOutput,
} from '../history/records/outputs.ts';

/** Undefined is absence, here and below. */
export interface CollectionChange {
  before: Definition | undefined;
  after: Definition | undefined;
}

/** With equal sides, the document is only checked. */
export interface DocumentChange {
  /** An index into the set's collections. */
  collection: number;
  before: Buffer | undefined;
  after: Buffer | undefined;
  /** Which of a plan's documents it is. By default, its place in the set, from 1. */
  ordinal?: number | undefined;
}

export interface ChangeSet {
  collections: CollectionChange[];
  /** A collection that is dropped has all its documents here, so that the inverse can restore them. */
  documents(): Batches<DocumentChange>;
}

export interface StoredChangeSet extends ChangeSet {
  documents(skip?: number): Batches<DocumentChange>;
  count: number;
  bytes: number;
}

export const changeBytes = ({ before, after }: DocumentChange): number => (before?.length ?? 0) + (after?.length ?? 0);

export const differs = ({ before, after }: DocumentChange): boolean => !sameBytes(before, after);

export const hasSide = ({ before, after }: DocumentChange): boolean => (before ?? after) !== undefined;

export const altersCatalog = ({ before, after }: CollectionChange): boolean => !isUnaltered(before, after);

/** A change always has a side. */
export const eitherSide = <Side>({ before, after }: { before: Side | undefined; after: Side | undefined }): Side =>
  (after ?? before) as Side;

/** Each collection as it is found, and as it is left. */
export const definitionsIn = (changes: CollectionChange[]): Definition[] =>
  changes.flatMap(({ before, after }) => [before ?? [], after ?? []].flat());

/** Tells a set's documents apart. */
export const keyIn = (collection: number, document: Buffer): string => `${collection} ${documentKey(document)}`;

export const encodeDefinition = (definition: Definition | undefined): Buffer | undefined =>
  definition && encodeRecord({ name: definition.name, spec: encodeSpec(definition) });

export function decodeDefinition(record: Buffer | undefined): Definition | undefined {
  if (!record) return undefined;
  const { name, spec } = decodeRecord<{ name: string; spec: Buffer }>(record);
  const { options, indexes } = decodeSpec(0, name, spec);
  return { name, options, indexes };
}

export async function loadChangeSet(
  history: History,
  operation: number,
  collections = 'collections',
): Promise<StoredChangeSet> {
  const changes = outputNamed(history.journal, operation, 'changes');
  if (changes.truncated) {
    const message = `The changes of operation ${operation} were cut at ${formatBytes(changes.bytes)}, so they cannot be applied.`;
    throw new TildeError('LIMIT_EXCEEDED', message, 'Take one collection at a time.');
  }
  const records = await readWhole(history, { ...changes, name: collections });
  return {
    collections: records
      .map((record) => decodeRecord<{ before?: Buffer; after?: Buffer }>(record))
      .map(({ before, after }) => ({ before: decodeDefinition(before), after: decodeDefinition(after) })),
    documents: (skip) =>
      mapBatches(readOutput(history, changes, skip), (record) => decodeRecord<DocumentChange>(record)),
    count: changes.records,
    bytes: changes.bytes,
  };
}

/** A stored set's documents after the first `skip`, each with its place as its ordinal. */
export function numbered(set: StoredChangeSet, skip: number) {
  let ordinal = skip;
  const documents = mapBatches(set.documents(skip), (change) => ({ ...change, ordinal: ++ordinal }));
  return { collections: set.collections, documents };
}

/** The operation whose outputs hold a set. */
export type Owner = Omit<OutputName, 'name'>;

export const ownerOf = (journal: Journal, operation: number, branch: number): Owner => ({
  operation,
  project: branchById(journal, branch).project,
});

export function storeDocuments(history: History, owner: Owner, changes: Batches<DocumentChange>, maxBytes?: number) {
  let place = 0;
  const records = mapBatches(changes, ({ collection, before, after, ordinal }) =>
    encodeRecord({ collection, before, after, ordinal: ordinal === ++place ? undefined : ordinal }),
  );
  return writeOutput(history, { ...owner, name: 'changes' }, records, maxBytes);
}

export function storeCollections(history: History, owner: Owner, changes: CollectionChange[]) {
  const records = changes.map(({ before, after }) =>
    encodeRecord({ before: encodeDefinition(before), after: encodeDefinition(after) }),
  );
  return writeOutput(history, { ...owner, name: 'collections' }, batchesOf(records));
}

/**
 * Stores a set as an operation's outputs. It reads `collections` last, so the documents may still decide them. `storedAs`
 * names an output that holds just these documents already.
 */
export async function storeChangeSet(
  history: History,
  owner: Owner,
  set: ChangeSet & { storedAs?: OutputName | undefined },
  task: Task,
  maxBytes = MAX_OUTPUT_BYTES,
) {
  if (set.storedAs) copyOutput(history, set.storedAs, { ...owner, name: 'changes' });
  else await storeDocuments(history, owner, reporting(set.documents(), task, 'Recording the changes'), maxBytes);
  await storeCollections(history, owner, set.collections);
  return await loadChangeSet(history, owner.operation);
}

export const reversed = (set: ChangeSet): ChangeSet => ({
  collections: set.collections.map(({ before, after }) => ({ before: after, after: before })),
  documents: () =>
    mapBatches(set.documents(), ({ collection, before, after }) => ({ collection, before: after, after: before })),
});
