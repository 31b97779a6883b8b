import { documentValue, fieldMap, same, textPath, type Value } from '../../../base/merge/values.ts';

export interface FieldChange {
  /** Empty for the whole document. */
  path: string[];
  before: Value | undefined;
  after: Value | undefined;
}

/**
 * What differs, by field and into nested documents; an array is one value. A document that differs only in the order
 * of its fields, or that repeats a name, is reported whole. So the list is empty only for equal bytes.
 */
export function fieldChanges(before: Buffer, after: Buffer): FieldChange[] {
  return changesAt([], documentValue(before), documentValue(after));
}

function changesAt(names: string[], before: Value | undefined, after: Value | undefined): FieldChange[] {
  if (same(before, after)) return [];
  const from = fieldMap(before);
  const to = fieldMap(after);
  if (from && to) {
    const all = new Set([...from.keys(), ...to.keys()]);
    const changes = [...all].flatMap((name) => changesAt([...names, name], from.get(name), to.get(name)));
    if (changes.length > 0) return changes;
  }
  return [{ path: textPath(names), before, after }];
}
