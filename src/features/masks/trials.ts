// Has MongoDB judge masked documents. Its words would quote them, so only counts and names come back.
import { documentOf, field, serializeFields, Type } from '../../base/bson/raw.ts';
import { type Definition, indexName } from '../../base/catalog/collection.ts';
import { fieldsOf, nestedField, onlyFields, plainField, withoutFields } from '../../base/catalog/fields.ts';
import { canRefuse, collationOf, isUnique } from '../../base/catalog/indexes.ts';
import { type Scratch, tryInserting } from '../../copies/scratch.ts';
import { type Engine, evaluate } from '../../upstream/evaluate.ts';
import { exactDocument } from '../../upstream/raw-values.ts';

const MAX_EXPLAINED = 20;
const MAX_FIELDS = 200;

export interface Pair {
  real: Buffer;
  masked: Buffer;
}

/** The places of the documents that a validator takes. */
async function accepted(engine: Engine, documents: Buffer[], validator: Buffer, collation: Buffer | undefined) {
  const wrapped = documents.map((document, at) =>
    documentOf([serializeFields({ at }), field(Type.document, 'document', document)]),
  );
  // The validator must see the document alone, so its place waits outside.
  const alone = [
    { $documents: ['$$document'] },
    { $match: exactDocument(validator) },
    { $project: { _id: 0, ok: { $literal: 1 } } },
  ];
  const stages = [
    { $lookup: { let: { document: '$document' }, pipeline: alone, as: 'passed' } },
    { $match: { passed: { $ne: [] } } },
    { $project: { _id: 0, at: 1 } },
  ];
  const places = new Set<unknown>();
  for await (const batch of evaluate(engine, wrapped, stages, collation))
    for (const each of batch) places.add(plainField(fieldsOf(each), 'at'));
  return places;
}

/** How many documents the validator takes as they are and refuses masked, and the top-level fields that cause it. */
export async function tryValidator(engine: Engine, { options }: Definition, pairs: Pair[]) {
  const validator = nestedField(fieldsOf(options), 'validator');
  if (!validator || plainField(fieldsOf(options), 'validationLevel') === 'off') return { count: 0, names: [] };
  const judge = (documents: Buffer[]) => accepted(engine, documents, validator, collationOf(options));
  const [before, after] = [await judge(pairs.map(({ real }) => real)), await judge(pairs.map(({ masked }) => masked))];
  const broken = pairs.filter((_pair, at) => before.has(at) && !after.has(at));
  const names = new Set<string>();
  for (const { real, masked } of broken.slice(0, MAX_EXPLAINED)) {
    const [was, is] = [fieldsOf(real), fieldsOf(masked)];
    const tried = [...was.keys()]
      .filter((name) => !names.has(name))
      .slice(0, Math.min(MAX_FIELDS, 2 ** 24 / real.length));
    const mixed = (name: string) =>
      documentOf([...was].flatMap(([each, bytes]) => (each === name ? (is.get(name) ?? []) : bytes)));
    const passed = await judge(tried.map(mixed));
    for (const [at, name] of tried.entries()) if (!passed.has(at)) names.add(name);
  }
  return { count: broken.length, names: [...names] };
}

/** The indexes that refuse masked documents, with how many. */
export async function tryIndexes(scratch: Scratch, { options, indexes }: Definition, masked: Buffer[]) {
  const refusals: { index: string; count: number }[] = [];
  for (const index of masked.length > 0 ? indexes.filter((each) => isUnique(each) || canRefuse(each)) : []) {
    const place = await scratch.create(onlyFields(options, 'collation'), [withoutFields(index, 'expireAfterSeconds')]);
    const { length: count } = await tryInserting(place, masked);
    if (count > 0) refusals.push({ index: indexName(index), count });
  }
  return refusals;
}
