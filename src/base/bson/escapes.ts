// Tilde's own forms, for the BSON that Extended JSON cannot hold. This file imports nothing, so the console can use it.

/** Beside a document's fields: their names in order, where JavaScript would put them in another. */
export const FIELD_ORDER = '$fieldOrder';
/** A document as `[name, value]` pairs: it repeats a name, has one that is not UTF-8, or would pass for a wrapper. */
export const FIELDS = '$fieldList';
/** An array as such pairs: its items are not called 0, 1, 2 and so on. */
export const ARRAY_FIELDS = '$arrayFieldList';
/** Text that is not UTF-8, with its bytes percent-encoded. */
export const STRING_BYTES = '$stringBytes';
/** A number, a regular expression or binary data in an encoding that no wrapper gives, as `{type, hex}`. */
export const BSON_VALUE = '$bsonValue';

/** The members of a displayed object, in the order that it names. */
export function membersInOrder(shown: object): [string, unknown][] {
  const members = new Map<string, unknown>(Object.entries(shown));
  const order = members.get(FIELD_ORDER);
  return Array.isArray(order) ? order.map((name: string) => [name, members.get(name)]) : [...members];
}

/** A displayed document's fields, whichever form it has. A name that is not UTF-8 stays percent-encoded. */
export function displayedFields(document: object): [string, unknown][] {
  const { [FIELDS]: pairs } = document as { [FIELDS]?: [string | { [STRING_BYTES]: string }, unknown][] };
  if (!Array.isArray(pairs)) return membersInOrder(document);
  return pairs.map(([name, value]) => [typeof name === 'string' ? name : name[STRING_BYTES], value]);
}

/** A displayed value as one line of JSON. Text has an order of its own, so it needs no list of names. */
export function valueText(shown: unknown): string {
  const text = JSON.stringify(shown);
  return text.includes(FIELD_ORDER) ? orderedText(shown) : text;
}

function orderedText(shown: unknown): string {
  if (typeof shown !== 'object' || shown === null) return JSON.stringify(shown);
  if (Array.isArray(shown)) return `[${shown.map(orderedText).join(',')}]`;
  const members = membersInOrder(shown).map(([name, value]) => `${JSON.stringify(name)}:${orderedText(value)}`);
  return `{${members.join(',')}}`;
}
