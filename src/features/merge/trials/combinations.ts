// Definitions that were each valid on their own side may not go together: too many indexes, two that MongoDB takes for
// one, or views that form a cycle, stand too deep or mix collations. MongoDB is asked, with empty collections.
import { documentOf, serializeFields } from '../../../base/bson/raw.ts';
import { planAlteration } from '../../../base/catalog/alteration.ts';
import {
  type Catalog,
  countsAsView,
  type Definition,
  indexName,
  isView,
  shownName,
} from '../../../base/catalog/collection.ts';
import { fieldsOf, onlyFields } from '../../../base/catalog/fields.ts';
import { altersCatalog, type CollectionChange } from '../../../changes/change-set.ts';
import type { Parts } from '../../../copies/parts.ts';
import { Scratch } from '../../../copies/scratch.ts';
import { createIndexes, NOWHERE } from '../../../upstream/ddl.ts';
import { isContentRejection } from '../../../upstream/errors.ts';

/** Why MongoDB refuses a change's definition, by the change's place in its list. */
export type Refusals = Map<number, string>;

async function whyNot(scratch: Scratch, attempt: Promise<unknown>): Promise<string | undefined> {
  try {
    await attempt;
    return undefined;
  } catch (error) {
    if (!isContentRejection(error)) throw error;
    return scratch.words(error.message);
  }
}

async function tryIndexes(scratch: Scratch, before: Definition, after: Definition): Promise<string | undefined> {
  const { createIndexes: added } = planAlteration(before, after);
  if (added.length === 0 || after.indexes.length === 1) return undefined;
  const names = new Set(added.map(indexName));
  const staying = after.indexes.filter((index) => !names.has(indexName(index)));
  return await whyNot(scratch, createIndexes(await scratch.create(after.options, staying), after, added));
}

function createView(scratch: Scratch, definition: Definition) {
  const standIn = [
    serializeFields({ viewOn: NOWHERE }),
    ...fieldsOf(onlyFields(definition.options, 'collation')).values(),
  ];
  return scratch.create(isView(definition) ? definition.options : documentOf(standIn), [], shownName(definition.name));
}

async function tryViews(scratch: Scratch, catalog: Catalog, changes: CollectionChange[], refusals: Refusals) {
  const altering = [...changes.entries()].filter(([, change]) => altersCatalog(change));
  const leaving = new Set(altering.map(([, { before }]) => before?.name));
  const staying = [...catalog.values()].filter((each) => countsAsView(each) && !leaving.has(each.name));
  const coming = altering.flatMap(([at, { after }]) => (after && countsAsView(after) ? { at, after } : []));
  if (coming.length === 0 || ![...staying, ...coming.map(({ after }) => after)].some(isView)) return;
  for (const definition of staying) await createView(scratch, definition);
  // Time series first, so that a refusal falls on a view, which has no documents to lose.
  for (const { at, after } of coming.sort((a, b) => Number(isView(a.after)) - Number(isView(b.after)))) {
    const why = await whyNot(scratch, createView(scratch, after));
    if (why) refusals.set(at, why);
  }
}

/** The changes whose definitions MongoDB would refuse in a catalog. Leaving those out can make it refuse others. */
export async function refusedDefinitions(
  parts: Parts,
  project: number,
  catalog: Catalog,
  changes: CollectionChange[],
): Promise<Refusals> {
  const refusals: Refusals = new Map();
  // Views need their real names, so they have a database to themselves.
  using forViews = new Scratch(parts, project);
  using forIndexes = new Scratch(parts, project);
  await tryViews(forViews, catalog, changes, refusals);
  for (const [at, { before, after }] of changes.entries()) {
    const why = before && after && (await tryIndexes(forIndexes, before, after));
    if (why) refusals.set(at, why);
  }
  return refusals;
}
