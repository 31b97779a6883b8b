// Guesses which fields name the documents of a collection.
import type { Value } from '../../base/bson/extended-json.ts';
import { documentOf, field, Type } from '../../base/bson/raw.ts';
import type { Source } from '../sources/source.ts';
import { type Path, plainName } from './survey.ts';

export interface Surveyed {
  /** As the catalog has it. */
  name: string;
  paths: Path[];
}

const TRIED_IDS = 20;
/** A value of one of these types matches an `_id` only if it is meant to. */
const UNMISTAKABLE: number[] = [Type.objectId, Type.binary];
/** For a field whose name says nothing, only so many collections are tried. */
const MAX_BLIND_TRIES = 50;

const singular = (name: string) =>
  name
    .replace(/ies$/, 'y')
    .replace(/(ss|x|ch|sh)es$/, '$1')
    .replace(/(?<!s)s$/, '');

/** As `customerId`, `customer_ids`, `customer` and `customer.id` name `customers`. */
function isNamedAfter(path: string[], collection: string): boolean {
  const stem = plainName(path.slice(-2).join('')).replace(/(?:ids?|refs?|key)$/, '');
  return singular(stem).endsWith(singular(plainName(collection)));
}

const idsOf = ({ paths }: Surveyed): Value[] => paths.find(({ path }) => path.join() === '_id')?.values ?? [];

/** The collection in which most of a field's values are an `_id`. */
export async function targetOf(source: Source, own: Surveyed, { path, values }: Path, all: Surveyed[]) {
  const tried = values.slice(0, TRIED_IDS).filter(({ type }) => type !== Type.regex && type !== Type.boolean);
  if (tried.length === 0 || path[0] === '_id') return undefined;
  const isUnmistakable = tried.every(({ type }) => UNMISTAKABLE.includes(type));
  const named = all.filter((each) => isNamedAfter(path, each.name) || (each === own && /^parent/i.test(path.at(-1)!)));
  const alike = all.filter((each) => isUnmistakable && idsOf(each)[0]?.type === tried[0]!.type);
  const ids = tried.map(({ type, value }) => documentOf([field(type, '_id', value)]));
  for (const { name } of new Set([...named, ...alike.slice(0, MAX_BLIND_TRIES)]))
    if ((await source.find(name, ids)).size > ids.length / 2) return name;
  return undefined;
}
