// A plan is validated before it is applied. What is merged with a write that came after that is validated here.

import { documentKey, type Key } from '../base/bson/key.ts';
import { type Definition, meaningfulOptions } from '../base/catalog/collection.ts';
import { fieldsOf, nestedField, plainField } from '../base/catalog/fields.ts';
import { keysMatching } from '../upstream/evaluate.ts';
import { exactDocument } from '../upstream/raw-values.ts';
import { type DocumentChange, differs } from './change-set.ts';
import type { Target } from './compare-and-write.ts';
import type { Remerge } from './remerge.ts';

/** The validator, if MongoDB enforces it. */
export function validatorOf(definition: Definition | undefined): Buffer | undefined {
  const options = definition && meaningfulOptions(definition);
  const off =
    !options || plainField(options, 'validationLevel') === 'off' || plainField(options, 'validationAction') === 'warn';
  return off ? undefined : options.get('validator');
}

/** At this level a document that was invalid already may stay so. */
export const isModerate = ({ options }: Definition): boolean =>
  plainField(fieldsOf(options), 'validationLevel') === 'moderate';

/** The collection may not have this validator yet, so MongoDB is given it as a filter. */
function failing(target: Target, { options }: Definition, images: Buffer[]): Promise<Set<Key>> {
  const [validator, collation] = ['validator', 'collation'].map((name) => nestedField(fieldsOf(options), name));
  return keysMatching(target, images, { $nor: [exactDocument(validator as Buffer)] }, collation);
}

/** Makes a collision of each document that passes as it was planned, and fails as it has been merged again. */
export async function validated(
  target: Target,
  definitions: (Definition | undefined)[],
  planned: DocumentChange[],
  result: Remerge,
): Promise<Remerge> {
  if (definitions.length === 0) return result;
  const late = result.made.flatMap((made, at) => {
    const { before, after } = planned[at] as DocumentChange;
    const { collection, before: current, after: merged } = made;
    const isLate = made !== planned[at] && differs(made);
    return isLate && after && current && merged ? { at, collection, before, after, current, merged } : [];
  });
  const [made, collisions] = [[...result.made], [...result.collisions]];
  for (const [index, own] of Map.groupBy(late, ({ collection }) => collection)) {
    const definition = definitions[index];
    if (!definition || !validatorOf(definition)) continue;
    const whose = async (some: typeof late, side: 'merged' | 'after' | 'current', fails: boolean) => {
      const images = some.map((each) => each[side]);
      const keys = await failing(target, definition, images);
      return some.filter((each) => keys.has(documentKey(each[side])) === fails);
    };
    let refused = await whose(await whose(own, 'merged', true), 'after', false);
    if (isModerate(definition)) refused = await whose(refused, 'current', false);
    for (const { at, collection, before, after, current } of refused) {
      made[at] = { collection, before: current, after: current };
      collisions.push({ collection, before, after, current });
    }
  }
  return { made, collisions };
}
