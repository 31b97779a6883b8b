// Commands that change a physical catalog.

import { documentOf, serializeFields } from '../base/bson/raw.ts';
import type { Alteration } from '../base/catalog/alteration.ts';
import { MIXED_SCHEMA } from '../base/catalog/canonical.ts';
import { indexCollMod } from '../base/catalog/coll-mod.ts';
import { type Definition, isTimeSeries, shownName } from '../base/catalog/collection.ts';
import { type Fields, fieldsOf, nestedField, onlyFields, plainField, withoutFields } from '../base/catalog/fields.ts';
import { collationOf } from '../base/catalog/indexes.ts';
import { ASIDE_PREFIX } from '../base/catalog/names.ts';
import type { RunOptions, Upstream } from './connection.ts';
import { MAJORITY, type Place } from './documents.ts';
import { Code, ignoring, isRejection } from './errors.ts';
import { exactDocument } from './raw-values.ts';

const spread = (document: Buffer) => Object.fromEntries(exactDocument(document));

/** Creates a collection without its indexes. MongoDB may add one of its own to a time series. */
export async function createCollection(upstream: Upstream, database: string, definition: Definition): Promise<void> {
  await upstream.run(database, {
    create: shownName(definition.name),
    ...spread(withoutFields(definition.options, MIXED_SCHEMA)),
    writeConcern: MAJORITY,
  });
  const flag = fieldsOf(onlyFields(definition.options, MIXED_SCHEMA));
  // Older servers have no such flag, and take any bucket.
  if (flag.size > 0)
    await collMod({ upstream, database, name: definition.name }, flag).catch(ignoring(Code.unknownField));
}

export async function dropCollection({ upstream, database, name }: Place): Promise<void> {
  await upstream
    .run(database, { drop: shownName(name), writeConcern: MAJORITY })
    .catch(ignoring(Code.namespaceNotFound));
}

export async function dropDatabase(upstream: Upstream, database: string): Promise<void> {
  await upstream.run(database, { dropDatabase: 1, writeConcern: MAJORITY });
}

export async function renameCollection({ upstream, database, name }: Place, to: string): Promise<void> {
  await upstream.run('admin', {
    renameCollection: `${database}.${name}`,
    to: `${database}.${to}`,
    writeConcern: MAJORITY,
  });
}

export async function collMod({ upstream, database, name }: Place, change: Fields): Promise<void> {
  const body = spread(documentOf([...change.values()]));
  await upstream.run(database, { collMod: shownName(name), ...body, writeConcern: MAJORITY });
}

export async function dropIndexes({ upstream, database, name }: Place, names: string[]): Promise<void> {
  if (names.length > 0) await upstream.run(database, { dropIndexes: name, index: names, writeConcern: MAJORITY });
}

/** A text index is listed with a key of two fields, and a TTL is accepted only with one. Its weights name the others. */
function textKeyWithTtl(index: Buffer) {
  const fields = fieldsOf(index);
  const weights = fields.has('expireAfterSeconds') && nestedField(fields, 'weights');
  const [path] = weights ? fieldsOf(weights).keys() : [];
  return path !== undefined && { key: new Map([[path, 'text']]) };
}

export async function createIndexes(place: Place, of: Definition, indexes: Buffer[], options?: RunOptions) {
  if (indexes.length === 0) return;
  // An index that is listed without a collation has none, but would be created with its collection's. Version 1 takes none.
  const inherits = (index: Buffer) =>
    collationOf(of.options) && !collationOf(index) && plainField(fieldsOf(index), 'v') !== 1;
  const collated = (index: Buffer) => ({
    ...(inherits(index) && { collation: { locale: 'simple' } }),
    ...spread(index),
  });
  const specs = indexes.map((index) => {
    // So would the definition that a time series' index holds.
    const given = nestedField(fieldsOf(index), 'originalSpec');
    return { ...collated(index), ...textKeyWithTtl(index), ...(given && { originalSpec: collated(given) }) };
  });
  // The default waits for every voting member, and so for ever if one is down.
  const quorum = !isTimeSeries(of) && { commitQuorum: 'majority' };
  const command = { createIndexes: place.name, indexes: specs, ...quorum, writeConcern: MAJORITY };
  await place.upstream.run(place.database, command, options);
}

/** The half of an alteration that comes before the documents change. */
export async function startAlteration(place: Place, wanted: Definition, alteration: Alteration, options?: RunOptions) {
  await dropIndexes(place, alteration.dropIndexes);
  for (const name of alteration.loosenIndexes) await collMod(place, indexCollMod(name, { prepareUnique: false }));
  for (const change of alteration.raisedLimits) await collMod(place, change);
  if (!isTimeSeries(wanted)) return;
  // An index on measurements takes buckets of mixed schema, but cannot be built over them. They may be coming or going.
  await createIndexes(place, wanted, alteration.createIndexes, options).catch((error: unknown) => {
    if (!isRejection(error)) throw error;
  });
}

/** The half that comes after. */
export async function finishAlteration(place: Place, wanted: Definition, alteration: Alteration, options?: RunOptions) {
  for (const change of alteration.collMods) await collMod(place, change);
  await createIndexes(place, wanted, alteration.createIndexes, options);
}

/** A name under which a collection waits while another takes its own. */
export const asideName = (tag: string | number, name: string): string =>
  `${ASIDE_PREFIX}${tag}.${name.slice(0, 32).toWellFormed()}`;

/** A name that no collection has. */
export const NOWHERE = 'tmp.tilde.nowhere';

/** Makes a view stand on nothing. MongoDB checks cycles, depth and collations at each step, and this is in no step's way. */
export async function detachView(place: Place): Promise<void> {
  await collMod(place, fieldsOf(documentOf([serializeFields({ viewOn: NOWHERE, pipeline: [] })])));
}

/** Applies renames, from old name to new, that may form chains and cycles. */
export async function renameAll(upstream: Upstream, database: string, renames: Map<string, string>): Promise<void> {
  const pending = new Map([...renames].filter(([from, to]) => from !== to));
  // Entries that are added meanwhile come last, when every old name has been given up.
  for (const [from, to] of pending) {
    const next = pending.has(to) ? asideName(`r${pending.size}-${Date.now()}`, from) : to;
    await renameCollection({ upstream, database, name: from }, next);
    pending.delete(from);
    if (next !== to) pending.set(next, to);
  }
}
