// Turns DDL events into catalog entries.
import { documentOf } from '../src/base/bson/raw.ts';
import { canonicalIndex, canonicalOptions } from '../src/base/catalog/canonical.ts';
import { applyCollMod } from '../src/base/catalog/coll-mod.ts';
import {
  BUCKETS,
  type Catalog,
  type Collection,
  type Definition,
  indexName,
  isCapped,
  isSameKind,
  isSameSpec,
  isTemporary,
  isTimeSeries,
  isView,
  sortIndexes,
} from '../src/base/catalog/collection.ts';
import { type Expiry, expiriesOf, isAmong } from '../src/base/catalog/expiry.ts';
import { type Fields, fieldsOf, listField, nestedField, plainField } from '../src/base/catalog/fields.ts';
import { heldExpiriesOf } from '../src/history/branches.ts';
import { setHeldExpiries } from '../src/history/branching/held-expiries.ts';
import { endGap, findOpenGap, openGap, renameOpenGap, suspectGap } from '../src/history/gaps.ts';
import type { Journal } from '../src/history/journal/journal.ts';
import { isPreparation, withPrepared } from '../src/history/records/prepared-indexes.ts';
import type { BranchWriter } from '../src/history/writer.ts';
import { isImplicitIndex } from '../src/upstream/catalog.ts';
import type { ChangeEvent } from '../src/upstream/change-stream.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import { seemsUnknown } from '../src/upstream/understood.ts';
import { isUntested } from '../src/upstream/versions.ts';

/** What is left to do for a branch off the capture loop, besides closing its gaps. */
export interface Needs {
  /** The catalog may differ from what the events told. */
  catalog: boolean;
}

export interface CatalogScope {
  journal: Journal;
  writer: BranchWriter;
  catalog: Catalog;
  needs: Needs;
  /** What to store for a definition, where that is not the definition itself. */
  sift?: ((definition: Definition) => Definition) | undefined;
}

/** Lets the TTLs of a collection that a client has set or removed run again. */
function releaseExpiries({ journal, writer }: CatalogScope, id: number, stays: (expiry: Expiry) => boolean): void {
  const kept = heldExpiriesOf(writer.branch).filter((expiry) => expiry.collection !== id || stays(expiry));
  setHeldExpiries(journal, writer.branch, writer.branch.tip, kept);
}

/** A collection that is gone has nothing left to rescan. */
function endItsGap({ journal, writer }: CatalogScope, gone: Collection | undefined): void {
  const gap = gone && findOpenGap(journal, writer.branch.id, gone.id);
  if (gap) endGap(journal, writer, gap);
}

export function logCreate(scope: CatalogScope, definition: Definition): Collection {
  const replaced = scope.catalog.get(definition.name);
  const collection = scope.writer.create(scope.sift?.(definition) ?? definition);
  scope.catalog.set(collection.name, collection);
  endItsGap(scope, replaced);
  return collection;
}

export function logAlter(scope: CatalogScope, before: Collection, given: Definition): void {
  const definition = scope.sift?.(given) ?? given;
  if (before.name === definition.name && isSameSpec(before, definition)) return;
  const { catalog, writer } = scope;
  catalog.delete(before.name);
  const replaced = catalog.get(definition.name);
  const after = writer.alter(before, definition);
  catalog.set(after.name, after);
  endItsGap(scope, replaced);
  renameOpenGap(scope.journal, writer.branch.id, after);
  releaseExpiries(scope, after.id, (expiry) => isAmong(expiry, expiriesOf(after)));
}

export function logDrop(scope: CatalogScope, collection: Collection): void {
  scope.writer.drop(collection);
  scope.catalog.delete(collection.name);
  endItsGap(scope, collection);
}

/** Whether MongoDB may be copying documents into a new collection without showing them. */
function mayFillUnseen(upstream: Upstream, collection: Collection): boolean {
  if (!isCapped(collection)) return false;
  // A router has no `cloneCollectionAsCapped`, and `convertToCapped` fills a temporary collection.
  if (upstream.kind === 'sharded') return isTemporary(collection);
  return !upstream.showsCopiedDocuments || isUntested(upstream);
}

function created(scope: CatalogScope, name: string, description: Buffer, upstream: Upstream): void {
  const fields = fieldsOf(description);
  // The view over a time series' buckets comes and goes with them.
  if (plainField(fields, 'viewOn') === BUCKETS + name) return;
  const definition = { name, options: canonicalOptions(fields), indexes: [] };
  const known = scope.catalog.get(name);
  // A collection that moves to another shard is created there again, and filled without events.
  if (known && !isView(known) && isSameKind(known, definition)) {
    const { journal, writer, needs } = scope;
    const reason = 'it was created again';
    // A gap that covers it already only has to know that any rescan under way is out of date.
    const covering = [null, known].find((each) => findOpenGap(journal, writer.branch.id, each?.id ?? null));
    if (covering === undefined) suspectGap(journal, writer, known, reason);
    else openGap(journal, writer, covering, reason);
    needs.catalog = true;
    return;
  }
  const collection = logCreate(scope, definition);
  if (isView(collection)) scope.needs.catalog = true;
  if (seemsUnknown(name, fields)) {
    suspectGap(scope.journal, scope.writer, collection, 'the collection is of a kind that Tilde does not know');
    scope.needs.catalog = true;
  } else if (mayFillUnseen(upstream, collection)) {
    suspectGap(scope.journal, scope.writer, collection, 'MongoDB may have filled the capped collection without events');
  }
}

function modified(scope: CatalogScope, collection: Collection, change: Fields): void {
  // The event is empty when a time series is allowed buckets of mixed schema.
  if (isTimeSeries(collection)) scope.needs.catalog = true;
  if (change.size === 0) return;
  const index = nestedField(change, 'index');
  const { journal, writer, catalog } = scope;
  const current = index ? withPrepared(journal, writer.branch.id, catalog, collection, indexName(index)) : collection;
  logAlter(scope, collection, applyCollMod(current, change));
  scope.needs.catalog = true;
  if (index && fieldsOf(index).has('expireAfterSeconds')) {
    releaseExpiries(scope, collection.id, (expiry) => expiry.index !== indexName(index));
  }
  if (change.has('expireAfterSeconds')) releaseExpiries(scope, collection.id, (expiry) => expiry.index !== null);
}

function renamed(scope: CatalogScope, collection: Collection, name: string): void {
  const options = fieldsOf(collection.options);
  options.delete('temp');
  logAlter(scope, collection, { ...collection, name, options: canonicalOptions(options) });
}

/** The events that change a collection, short of creating or dropping it. */
const ALTERING = new Set(['createIndexes', 'dropIndexes', 'modify', 'rename', 'shardCollection', 'reshardCollection']);

export function applyCatalogEvent(scope: CatalogScope, event: ChangeEvent, upstream: Upstream): void {
  const { journal, writer, catalog } = scope;
  const { type, name, description = documentOf([]) } = event;
  const collection = catalog.get(name);
  if (type === 'create') return created(scope, name, description, upstream);
  if (type === 'drop' && collection) return logDrop(scope, collection);
  if (type === 'dropDatabase') {
    for (const each of [...catalog.values()]) logDrop(scope, each);
    return;
  }
  if (!ALTERING.has(type) || (!collection && catalog.has(BUCKETS + name))) return;
  if (!collection) return openGap(journal, writer, null, `an event named a collection that history lacks (${name})`);

  if (type === 'modify') return modified(scope, collection, fieldsOf(description));
  if (type === 'rename') {
    return event.to?.database === event.database
      ? renamed(scope, collection, event.to.name)
      : logDrop(scope, collection);
  }
  if (type.endsWith('Collection')) return openGap(journal, writer, collection, 'the collection was sharded');

  const named = listField(fieldsOf(description), 'indexes').filter((index) => !isImplicitIndex(index));
  const others = collection.indexes.filter((index) => !named.some((each) => indexName(each) === indexName(index)));
  const added = type === 'createIndexes' ? named.map((index) => canonicalIndex(fieldsOf(index))) : [];
  const logged = added.filter((index) => !isPreparation(journal, writer.branch.id, collection, index));
  logAlter(scope, collection, { ...collection, indexes: sortIndexes([...others, ...logged]) });
}
