// Collections across states: which is which, how two differ, and the three-way merge of their names, options and indexes.
import { displayDocument, displayValue } from '../../../base/bson/display.ts';
import { documentOf, elementAt } from '../../../base/bson/raw.ts';
import { MIXED_SCHEMA } from '../../../base/catalog/canonical.ts';
import {
  type Catalog,
  type Collection,
  type Definition,
  indexName,
  isSameKind,
  isTemporary,
  meaningfulOptions,
  sameBytes,
  shownName,
  sortIndexes,
} from '../../../base/catalog/collection.ts';
import { type Fields, fieldsOf, sortedDocument, valueKey } from '../../../base/catalog/fields.ts';
import { coverage, indexMeaning } from '../../../base/catalog/indexes.ts';

export type Pair = [Collection | undefined, Collection | undefined];

/** Whether one can be altered into the other and back. The buckets of a time series can only be made coarser. */
export function canBecome(a: Definition, b: Definition): boolean {
  const timeSeriesOf = ({ options }: Definition) => fieldsOf(options).get('timeseries');
  return isSameKind(a, b) && sameBytes(timeSeriesOf(a), timeSeriesOf(b));
}

/** By identity, and then by name: both sides may create `orders`, and `$out` replaces a collection's identity. */
export function pairUp(left: Iterable<Collection>, right: Iterable<Collection>): Pair[] {
  const lasting = (all: Iterable<Collection>) => [...all].filter((collection) => !isTemporary(collection));
  const unpaired = new Map(lasting(right).map((collection) => [collection.id, collection]));
  const pairs = lasting(left).map((collection): Pair => [collection, unpaired.get(collection.id)]);
  for (const [, other] of pairs) if (other) unpaired.delete(other.id);
  const byName = new Map(unpaired.values().map((collection) => [shownName(collection.name), collection]));
  for (const pair of pairs) {
    const name = shownName(pair[0]?.name ?? '');
    if (pair[1]) continue;
    pair[1] = byName.get(name);
    byName.delete(name);
  }
  return [...pairs, ...byName.values().map((collection): Pair => [undefined, collection])];
}

/** One collection in the three states of a merge. */
export interface Triple<Side = Collection> {
  base: Side | undefined;
  ours: Side | undefined;
  theirs: Side | undefined;
}

export function tripleUp(base: Catalog, ours: Catalog, theirs: Catalog): Triple[] {
  const [withOurs, withTheirs] = [pairUp(base.values(), ours.values()), pairUp(base.values(), theirs.values())];
  const theirsOf = new Map(withTheirs);
  const added = (pairs: Pair[]) => pairs.flatMap(([old, now]) => (!old && now) || []);
  return [
    ...withOurs.flatMap(([old, now]) => (old ? { base: old, ours: now, theirs: theirsOf.get(old) } : [])),
    ...pairUp(added(withOurs), added(withTheirs)).map(([a, b]) => ({ base: undefined, ours: a, theirs: b })),
  ];
}

const indexesOf = (definition: Definition | undefined): Map<string, Buffer> =>
  new Map(definition?.indexes.map((index) => [indexName(index), index]));

const optionsOf = (definition: Definition | undefined): Fields =>
  definition ? meaningfulOptions(definition) : new Map();

export const displayOption = (bytes: Buffer | undefined): unknown =>
  bytes && displayValue(bytes, elementAt(bytes, 0, bytes.length), 'plain');

export function displayIndex(index: Buffer | undefined): unknown {
  if (!index) return undefined;
  const { v: _version, name: _name, key, ...rest } = displayDocument(index, 'plain');
  return { key, ...rest };
}

export function displayDefinition(definition: Definition | undefined): unknown {
  if (!definition) return undefined;
  const indexes = Object.fromEntries([...indexesOf(definition)].map(([name, index]) => [name, displayIndex(index)]));
  return {
    name: shownName(definition.name),
    options: displayDocument(sortedDocument(optionsOf(definition)), 'plain'),
    indexes,
  };
}

/** The options and the indexes that differ, for display. */
export function definitionChanges(before: Definition | undefined, after: Definition | undefined) {
  const changes = (was: Fields, is: Fields, display: (bytes: Buffer | undefined) => unknown) =>
    [...new Set([...was.keys(), ...is.keys()])]
      .filter((name) => !sameBytes(was.get(name), is.get(name)))
      .map((name) => ({ name, before: display(was.get(name)), after: display(is.get(name)) }));
  return {
    options: changes(optionsOf(before), optionsOf(after), displayOption),
    indexes: changes(indexesOf(before), indexesOf(after), displayIndex),
  };
}

export interface PartConflict extends Triple<Buffer> {
  /** `['name']`, `['options', NAME]` or `['indexes', NAME]`. */
  path: string[];
}

export function partOf(definition: Definition, [kind, name = '']: PartConflict['path']): Buffer | undefined {
  if (kind === 'name') return Buffer.from(definition.name);
  return (kind === 'options' ? optionsOf(definition) : indexesOf(definition)).get(name);
}

/** Whether two spellings of a part mean the same. In a view's pipeline a number's type shows in the results. */
function meanSame([kind, name]: string[], a: Buffer | undefined, b: Buffer | undefined): boolean {
  if (!a || !b) return a === b;
  if (kind === 'indexes') return indexMeaning(a) === indexMeaning(b);
  const byValue = kind === 'options' && name !== 'pipeline';
  return byValue ? valueKey(documentOf([a])) === valueKey(documentOf([b])) : a.equals(b);
}

/** `decide` returns the bytes that a conflicting part is to have. */
export function mergeDefinitions(
  base: Definition | undefined,
  ours: Definition,
  theirs: Definition,
  decide: (conflict: PartConflict) => Buffer | undefined,
): Definition {
  const merge = (path: string[], sides: Triple<Buffer>) => {
    if (sameBytes(sides.base, sides.theirs) || sameBytes(sides.ours, sides.theirs)) return sides.ours;
    if (sameBytes(sides.base, sides.ours)) return sides.theirs;
    if (meanSame(path, sides.base, sides.theirs) || meanSame(path, sides.ours, sides.theirs)) return sides.ours;
    return meanSame(path, sides.base, sides.ours) ? sides.theirs : decide({ path, ...sides });
  };
  const mergeAll = (kind: string, partsOf: (definition: Definition | undefined) => Fields): Fields => {
    const [was, a, b] = [partsOf(base), partsOf(ours), partsOf(theirs)];
    const merged: Fields = new Map();
    for (const name of new Set([...a.keys(), ...b.keys()])) {
      const bytes = merge([kind, name], { base: was.get(name), ours: a.get(name), theirs: b.get(name) });
      if (bytes) merged.set(name, bytes);
    }
    return merged;
  };
  const nameOf = (definition: Definition | undefined) => definition && Buffer.from(definition.name);
  const name = merge(['name'], { base: nameOf(base), ours: nameOf(ours), theirs: nameOf(theirs) });
  const mergedOptions = mergeAll('options', optionsOf);
  // Ours may hold buckets of mixed schema, and queries would miss their measurements without this.
  const mixed = optionsOf(ours).get(MIXED_SCHEMA);
  if (mixed) mergedOptions.set(MIXED_SCHEMA, mixed);
  const options = sortedDocument(mergedOptions);

  const indexes = new Map<string, Buffer>();
  for (const index of mergeAll('indexes', indexesOf).values()) {
    const twin = indexes.get(coverage(index));
    if (twin && indexMeaning(twin, 'name') === indexMeaning(index, 'name')) continue;
    const chosen = twin && decide({ path: ['indexes', indexName(twin)], base: undefined, ours: twin, theirs: index });
    indexes.set(coverage(index), chosen ?? twin ?? index);
  }
  return {
    name: name?.toString() ?? ours.name,
    options: options.equals(sortedDocument(optionsOf(ours))) ? ours.options : options,
    indexes: sortIndexes([...indexes.values()]),
  };
}
