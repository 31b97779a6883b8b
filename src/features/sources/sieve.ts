// All that comes from a source passes through its project's sieve before it is stored or spilled: in the first copy, in
// the stream and in a rescan. A `name` here is a collection's in the catalog, so a time series goes by its buckets'.
import type { Key } from '../../base/bson/key.ts';
import type { Definition } from '../../base/catalog/collection.ts';

/** The source's own documents with the `_id`s of these, by key, as they were at the time of what is being sifted. */
export type Find = (name: string, ids: Buffer[]) => Promise<Map<Key, Buffer>>;

/** What becomes of one collection's documents. Every argument is as the source has it. */
export interface CollectionSieve {
  /** For each, in order: what is stored, or undefined to leave it out. The `_id` of a result is what `id` gives. */
  documents(images: Buffer[], find: Find): Promise<(Buffer | undefined)[]> | (Buffer | undefined)[];
  /** The `{_id}` under which a document is stored, or undefined if its `_id` alone leaves it out. */
  id(id: Buffer): Buffer | undefined;
  /**
   * An update, as `{$v: 2, diff}`, for the stored document. With `skip` it changes nothing that is stored. With `read`
   * the document is read from the source at the event's time and goes through `documents`, so it may come or go.
   */
  update(update: Buffer): Buffer | 'skip' | 'read';
  /** Whether `documents` leaves out more than `id` does. Events of a document that history lacks are then passed over. */
  leavesOut: boolean;
  /** The collections to rescan when a document that exists on the source enters or leaves this one by an update. */
  dependants: string[];
}

export interface Sieve {
  /**
   * The definition to store, under the same name. Given its own result, it must return that. A `TildeError` fails a first
   * copy, and later degrades the project until the source's definition passes.
   */
  definition(definition: Definition): Definition;
  /** Undefined for a collection that stays empty, and is not read. Asked again after each change to a definition. */
  collection(definition: Definition): CollectionSieve | undefined;
  /** Whether what is stored under one name is right for the other. If not, a rename is followed by a rescan. */
  treatsAlike(name: string, other: string): boolean;
}

const WHOLE: CollectionSieve = {
  documents: (images) => images,
  id: (id) => id,
  update: (update) => update,
  leavesOut: false,
  dependants: [],
};

/** For a project without a mask. */
export const KEEP_ALL: Sieve = {
  definition: (definition) => definition,
  collection: () => WHOLE,
  treatsAlike: () => true,
};
