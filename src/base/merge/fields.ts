// Three-way merge of one document, on raw BSON. Undefined is an absent document or field throughout.
import { describeId } from '../bson/display.ts';
import { documentKey } from '../bson/key.ts';
import { documentOf, elements, field, find, idDocument, Type, valueOf } from '../bson/raw.ts';
import { TildeError } from '../errors.ts';
import { combineArrays } from './arrays.ts';
import { addNumbers, isNumber } from './numbers.ts';
import { mergedOrder } from './order.ts';
import type { MergeRules } from './rules.ts';
import { documentValue, type FieldMap, fieldMap, imageValue, same, textPath, type Value } from './values.ts';

export interface FieldConflict {
  /** `edit-delete` where one side removed the document or field, and `number` where the base holds a number. */
  kind: 'field' | 'number' | 'edit-delete';
  /** Empty for the whole document. */
  path: string[];
  base: Value | undefined;
  ours: Value | undefined;
  theirs: Value | undefined;
}

export type FieldResolution = 'ours' | 'theirs' | { value: Value | undefined };

type Values = Pick<FieldConflict, 'base' | 'ours' | 'theirs'>;
type Decide = (conflict: FieldConflict, isDisputed?: boolean) => Value | undefined;

export interface MergeOptions extends MergeRules {
  /** Asked about each conflict that no rule settles. */
  settle?: ((conflict: FieldConflict) => FieldResolution | undefined) | undefined;
  /** For a document that would be too large with the fields of both sides. */
  whole?: boolean | undefined;
  /** Paths that are conflicts whatever they hold, unless a conflict further up takes them in. No rule settles these. */
  disputed?: string[][] | undefined;
}

// MongoDB refuses a boolean that is neither 0 nor 1, so no stored value can equal these.
const AMBIGUOUS_FIELD: Value = { type: Type.boolean, value: Buffer.of(0xff) };
/** In a field with an empty name, beside the `_id`: the whole document is ambiguous. */
const AMBIGUOUS_DOCUMENT: Value = { type: Type.boolean, value: Buffer.of(0xfe) };
const AMBIGUOUS_MARK = field(AMBIGUOUS_DOCUMENT.type, '', AMBIGUOUS_DOCUMENT.value);

/** `conflicts` holds those that `settle` left open, in field order; `merged` takes ours there. */
export function mergeDocument(
  base: Buffer | undefined,
  ours: Buffer | undefined,
  theirs: Buffer | undefined,
  options: MergeOptions = {},
): { merged: Buffer | undefined; conflicts: FieldConflict[] } {
  const { settle, whole, disputed } = options;
  const conflicts: FieldConflict[] = [];
  const sides = { base: imageValue(base), ours: imageValue(ours), theirs: imageValue(theirs) };
  const decide: Decide = (conflict, isDisputed) => {
    // Sides that agree have settled what their bases disagreed on, unless each may have added to it since.
    const isSettled = same(conflict.base, AMBIGUOUS_FIELD) && same(conflict.ours, conflict.theirs);
    if (isSettled && !isDisputed && !options.numbers) return conflict.ours;
    const ruled = !isDisputed && byRule(conflict, options);
    if (ruled) return ruled;
    const resolution = settle?.(conflict);
    if (resolution === undefined) conflicts.push(conflict);
    if (typeof resolution !== 'object') return conflict[resolution ?? 'ours'];
    const { value } = resolution;
    return value && conflict.path.length === 0 ? wholeDocument(value, idOf(conflict)) : value;
  };
  const bothChanged =
    !same(sides.base, sides.ours) && !same(sides.base, sides.theirs) && !same(sides.ours, sides.theirs);
  const merged =
    whole && bothChanged
      ? decide({ kind: 'field', path: [], ...sides })
      : mergeValue([], sides, decide, disputed?.length ? disputed : undefined);
  return { merged: merged?.value, conflicts };
}

/**
 * Merges two merge bases into one, for branches that have merged each other. Each conflict becomes a value that equals
 * no real one, so a merge against the result conflicts there unless its sides agree. Never write it to MongoDB.
 */
export function virtualBase(
  base: Buffer | undefined,
  a: Buffer | undefined,
  b: Buffer | undefined,
): Buffer | undefined {
  const settle = ({ path }: FieldConflict) => ({
    value: path.length > 0 ? AMBIGUOUS_FIELD : documentValue(documentOf([AMBIGUOUS_MARK])),
  });
  return mergeDocument(base, a, b, { settle }).merged;
}

/** The virtual base of a document that its bases disagree on, where their own base is not known. */
export const ambiguousDocument = (document: Buffer): Buffer =>
  documentOf([idDocument(document).subarray(4, -1), AMBIGUOUS_MARK]);

/** Whether a value from a virtual base is, or holds, one that its bases disagreed on. */
export function isAmbiguous(value: Value): boolean {
  if (value.type !== Type.document) return same(value, AMBIGUOUS_FIELD) || same(value, AMBIGUOUS_DOCUMENT);
  return elements(value.value).some((item) => isAmbiguous({ type: item.type, value: valueOf(value.value, item) }));
}

/** The fields of a document from a virtual base that its bases disagreed on. */
export function ambiguousPaths(value: Value, names: string[] = []): string[][] {
  if (same(value, AMBIGUOUS_FIELD)) return [textPath(names)];
  return [...(fieldMap(value) ?? [])].flatMap(([name, inner]) => ambiguousPaths(inner, [...names, name]));
}

/** A number that the base lacks may have been set on each side, and not added to. So no rule adds those. */
function byRule({ base, ours, theirs }: Values, { numbers, arrays }: MergeRules): Value | undefined {
  if (!ours || !theirs) return undefined;
  return (numbers && base && addNumbers(base, ours, theirs)) ?? (arrays && combineArrays(base, ours, theirs));
}

/** Both sides' changes, for a reviewer who has asked for them. Here an absent number counts as zero, as for `$inc`. */
export function bothSides({ base, ours, theirs }: Values): Value | undefined {
  if (!ours || !theirs) return undefined;
  const zero = { type: Type.int32, value: Buffer.alloc(4) };
  return addNumbers(base ?? zero, ours, theirs) ?? combineArrays(base, ours, theirs, true);
}

export function kindOf({ base, ours, theirs }: Values): FieldConflict['kind'] {
  if (!ours || !theirs) return 'edit-delete';
  return base && isNumber(base) ? 'number' : 'field';
}

/** `disputed` holds the disputed paths that lead through this value, if there are any. */
function mergeValue(names: string[], sides: Values, decide: Decide, disputed?: string[][]): Value | undefined {
  const { base, ours, theirs } = sides;
  if (!disputed && same(base, ours)) return theirs;
  if (!disputed && same(base, theirs)) return ours;
  // Both sides hold the same key, so their ids can differ only in numeric type.
  if (names.length === 1 && names[0] === '_id') return ours;
  const conflict = () => decide({ kind: kindOf(sides), path: textPath(names), ...sides }, disputed !== undefined);
  if (disputed?.some(({ length }) => length === names.length)) return conflict();
  if (!ours && !theirs) return undefined;
  if (!ours || !theirs) return conflict();
  // Even where the sides are equal: two increments must not become one.
  if (base && isNumber(same(base, AMBIGUOUS_FIELD) ? ours : base)) return conflict();

  const ourFields = mergeableFields(ours);
  const theirFields = ourFields && mergeableFields(theirs);
  const baseFields = theirFields && baseFieldsOf(base);
  if (!ourFields || !theirFields || !baseFields) return same(ours, theirs) ? ours : conflict();

  const encoded: Buffer[] = [];
  const order = mergedOrder(baseFields, ourFields, theirFields);
  const within = disputed && Map.groupBy(disputed, (path) => Buffer.from(path[names.length] ?? '').toString('latin1'));
  // A disputed field may be one that neither side has any more.
  for (const name of within ? new Set([...order, ...within.keys()]) : order) {
    const inner = { base: baseFields.get(name), ours: ourFields.get(name), theirs: theirFields.get(name) };
    const merged = mergeValue([...names, name], inner, decide, within?.get(name));
    if (merged) encoded.push(Buffer.from(`${String.fromCharCode(merged.type)}${name}\0`, 'latin1'), merged.value);
  }
  return documentValue(documentOf(encoded));
}

function mergeableFields(value: Value): FieldMap | undefined {
  const fields = fieldMap(value);
  return same(fields?.get(''), AMBIGUOUS_DOCUMENT) ? undefined : fields;
}

/** Where both sides put a document in place of nothing, or of another type, each added all of its fields. */
function baseFieldsOf(base: Value | undefined): FieldMap | undefined {
  if (base?.type === Type.document) return mergeableFields(base);
  return same(base, AMBIGUOUS_FIELD) ? undefined : new Map();
}

/** A conflict always has a side that exists. */
const idOf = ({ base, ours, theirs }: Values): Buffer => idDocument((ours ?? theirs ?? base)!.value);

/** A whole document given as a resolution. It may leave the `_id` out, but not name another. */
export function wholeDocument({ type, value }: Value, id: Buffer): Value {
  const given = type === Type.document ? find(value, '_id') : undefined;
  if (type !== Type.document || (given && documentKey(value) !== documentKey(id))) {
    throw new TildeError(
      'INVALID_DOCUMENT',
      `The conflict is on the whole document ${describeId(id)}, and the value given is not that document.`,
      'Give a document with the same _id, or with none.',
    );
  }
  const rest = given ? [value.subarray(4, given.start), value.subarray(given.end, -1)] : [value.subarray(4, -1)];
  return documentValue(documentOf([id.subarray(4, -1), ...rest]));
}
