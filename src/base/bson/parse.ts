// Input as people paste it, to raw BSON. A string is typed text: Extended JSON or mongosh's forms. Any other input is
// an Extended JSON value that was already parsed.
import { ObjectId } from 'bson';
import { TildeError } from '../errors.ts';
import { quote } from '../quote.ts';
import { describeId } from './display.ts';
import { checkSize, encodeValue, refusal, type Spot, type Value } from './extended-json.ts';
import { documentOf, type Element, elements, field, find, nameOf, Type } from './raw.ts';
import { readValues } from './shell-syntax.ts';

const NOT_AN_ID: Record<number, string> = {
  [Type.array]: 'an array',
  [Type.regex]: 'a regular expression',
  [Type.undefined]: 'undefined',
};

const OBJECT_ID = /^[0-9a-f]{24}$/i;
const UUID = /^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;
const STARTS_AS_VALUE = /^(?:[[{"'`“‘]|(?:new\s+)?[a-z][\w.]*\()/i;
const SCALAR = /^(?:-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|-?Infinity|NaN|true|false|null|MinKey|MaxKey)$/;

/** One document, an array of them, or one per line. Each gets its `_id` first, and a new ObjectId if it has none. */
export function* encodeDocuments(input: unknown): Generator<Buffer> {
  let [count, empty] = [0, true];
  for (const item of typeof input === 'string' ? readValues(input) : [input]) {
    empty = false;
    for (const document of Array.isArray(item) ? item : [item]) {
      yield encodeDocument(document, { subject: `Document ${++count}`, path: [] });
    }
  }
  if (empty) throw refusal({ subject: 'The text', path: [] }, 'holds no document', 'Give one, such as {name: "Ada"}.');
}

export function parseValue(input: unknown): Value {
  const spot = { subject: 'The value', path: [] };
  const encoded = encodeValue(typeof input === 'string' ? readOne(input, spot) : input, spot);
  checkSize(encoded.value.length, spot);
  return encoded;
}

/**
 * What an `_id` could mean, each reading as a document `{_id}`. Bare text is a string. Where it is also an ObjectId's
 * or a UUID's usual spelling, that reading comes first.
 */
export function parseId(input: unknown): Buffer[] {
  const spot = { subject: 'The id', path: [] };
  const readings = typeof input === 'string' ? readingsOf(input.trim(), spot) : [input];
  return readings.map((_id) => encodeDocument({ _id }, spot));
}

/** `found` holds what each of an id's readings led to. It refuses if several led to something. */
export function onlyReading<Found>(readings: Buffer[], found: (Found | undefined)[]): Found | undefined {
  const existing = readings.filter((_reading, at) => found[at] !== undefined);
  if (existing.length > 1) {
    const message = `That id could mean ${existing.map(describeId).join(' or ')}, and both exist.`;
    throw new TildeError('INVALID_ARGUMENT', message, 'Give one of those forms.');
  }
  return found.find((each) => each !== undefined);
}

function readingsOf(text: string, spot: Spot): unknown[] {
  if (OBJECT_ID.test(text)) return [{ $oid: text }, text];
  if (UUID.test(text)) return [{ $uuid: text }, text];
  return [text === '' || STARTS_AS_VALUE.test(text) || SCALAR.test(text) ? readOne(text, spot) : text];
}

function readOne(text: string, spot: Spot): unknown {
  const [value, extra] = readValues(text);
  if (value === undefined) throw refusal(spot, 'is empty', 'Give a value. An empty string is written "".');
  if (extra !== undefined) throw refusal(spot, 'holds several values', 'Give one, or put quotes around text.');
  return value;
}

function encodeDocument(input: unknown, spot: Spot): Buffer {
  const { type, value: bytes } = encodeValue(input, spot);
  if (type !== Type.document) throw refusal(spot, 'is not a document', 'Put fields in braces, such as {name: "Ada"}.');
  const id = find(bytes, '_id');
  if (!id) {
    const document = documentOf([field(Type.objectId, '_id', new ObjectId().id), bytes.subarray(4, -1)]);
    checkSize(document.length, spot);
    return document;
  }
  const kind = NOT_AN_ID[id.type];
  if (kind) throw refusal(spot, `has ${kind} as its _id, which MongoDB refuses`, 'Use another type for _id.');
  checkIdNames(bytes, id, spot);
  return documentOf([bytes.subarray(id.start, id.end), bytes.subarray(4, id.start), bytes.subarray(id.end, -1)]);
}

/** Inside an `_id`, MongoDB allows a name to start with `$` only at the start of a DBRef. */
function checkIdNames(bytes: Buffer, { type, value }: Element, spot: Spot): void {
  if (type !== Type.document && type !== Type.array) return;
  const fields = elements(bytes, value);
  const names = fields.map((item) => nameOf(bytes, item));
  const isText = (index: number, name: string) => names[index] === name && fields[index]?.type === Type.string;
  let dbRefFields = 0;
  if (isText(0, '$ref') && names[1] === '$id') dbRefFields = isText(2, '$db') ? 3 : 2;
  const refused = names.slice(dbRefFields).find((name) => name.startsWith('$'));
  if (refused !== undefined) {
    const hint = 'Give the _id itself rather than a query, with no name that starts with $.';
    throw refusal(spot, `has the field ${quote(refused)} in its _id, which MongoDB refuses`, hint);
  }
  for (const item of fields) checkIdNames(bytes, item, spot);
}
