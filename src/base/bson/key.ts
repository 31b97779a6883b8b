// A document's key: bytes that are equal exactly when MongoDB's `_id` is (without a collation), and sort as it does.
// Keys are stored on disk, so this format cannot change without a new journal format.
//
// A key is the value's tag (see `tags`) and then its body. Integers are big-endian, and signed ones have their top bit
// flipped. "Text" is UTF-8 with each 00 written as 00 ff, closed by 00.
//
//   number            see number-key.ts
//   string, symbol    text; where it is the whole `_id`, just its UTF-8
//   document          for each field its tag, its name, 00 and its body; then 00
//   array             for each item its tag and its body; then 00
//   binary            length (4 bytes), subtype, bytes
//   ObjectId          its 12 bytes
//   boolean           00 or 01
//   date, timestamp   8 bytes; a date is signed
//   regex             pattern, 00, flags, 00
//   DBPointer         length (4 bytes), namespace, 00, ObjectId
//   code              text, and then its scope as a document if it has one
//   the others        no body
//
// A key longer than MAX_WHOLE_KEY_BYTES is cut there, and the BLAKE3 hash of the whole is appended. Only keys that
// share all of that prefix lose MongoDB's order.
import { blake3 } from '@napi-rs/blake-hash';
import { numberBody } from './number-key.ts';
import { type Element, elements, find, malformed, Type } from './raw.ts';

/** One byte per character (latin1), zeros included. Compare with `<`. SQLite's text sorts the same way. */
export type Key = string;

export const MAX_WHOLE_KEY_BYTES = 256;

const NUMBER = 0x1e;
const STRING = 0x3c;
const BINARY = 0x5a;
const OBJECT_ID = 0x64;

const tags: Record<number, number> = {
  [Type.minKey]: 0x0a,
  [Type.undefined]: 0x0f,
  [Type.null]: 0x14,
  [Type.int32]: NUMBER,
  [Type.int64]: NUMBER,
  [Type.double]: NUMBER,
  [Type.decimal128]: NUMBER,
  [Type.string]: STRING,
  [Type.symbol]: STRING,
  [Type.document]: 0x46,
  [Type.array]: 0x50,
  [Type.binary]: BINARY,
  [Type.objectId]: OBJECT_ID,
  [Type.boolean]: 0x6e,
  [Type.date]: 0x78,
  [Type.timestamp]: 0x82,
  [Type.regex]: 0x8c,
  [Type.dbPointer]: 0x96,
  [Type.code]: 0xa0,
  [Type.codeWithScope]: 0xaa,
  [Type.maxKey]: 0xf0,
};

/** `_id\0`, read as one little-endian integer. */
const ID_NAME = 0x0064695f;
const UUID_BYTES = 16;

// Joining strings with `+` makes a rope, which the first comparison has to flatten. The fast paths avoid that.
const char = String.fromCharCode;
const scratch = Buffer.alloc(MAX_WHOLE_KEY_BYTES);

/** The key of the `_id` of the document that starts at `at`. */
export function documentKey(bytes: Buffer, at = 0): Key {
  if (at + 13 < bytes.length && bytes.readInt32LE(at + 5) === ID_NAME) {
    const value = at + 9;
    switch (bytes[at + 4]) {
      case Type.objectId:
        if (value + 12 < bytes.length) return objectIdKey(bytes, value);
        break;
      case Type.int32: {
        const low = bytes.readInt32LE(value);
        return integerKey(low >> 31, low);
      }
      case Type.int64:
        if (value + 8 < bytes.length) return integerKey(bytes.readInt32LE(value + 4), bytes.readInt32LE(value));
        break;
      case Type.string: {
        const end = value + 3 + bytes.readInt32LE(value);
        if (end >= value + 4 && end < bytes.length) return stringKey(bytes, value + 4, end);
        break;
      }
      case Type.binary:
        if (bytes.readInt32LE(value) === UUID_BYTES && value + 5 + UUID_BYTES < bytes.length)
          return uuidKey(bytes, value);
    }
  }
  const id = find(bytes, '_id', at);
  if (!id) throw malformed('a document has no _id');
  if (tags[id.type] === STRING) return stringKey(bytes, id.value + 4, id.end - 1);
  return bounded(encode(bytes, id, ''));
}

function objectIdKey(b: Buffer, at: number): Key {
  // biome-ignore format: one row per word
  return char(
    OBJECT_ID,
    b[at]!, b[at + 1]!, b[at + 2]!, b[at + 3]!,
    b[at + 4]!, b[at + 5]!, b[at + 6]!, b[at + 7]!,
    b[at + 8]!, b[at + 9]!, b[at + 10]!, b[at + 11]!,
  );
}

function integerKey(high: number, low: number): Key {
  // biome-ignore format: one row per word
  return char(
    NUMBER,
    (high >>> 24) ^ 0x80, (high >>> 16) & 0xff, (high >>> 8) & 0xff, high & 0xff,
    low >>> 24, (low >>> 16) & 0xff, (low >>> 8) & 0xff, low & 0xff,
    1,
  );
}

function stringKey(bytes: Buffer, start: number, end: number): Key {
  if (end - start >= MAX_WHOLE_KEY_BYTES) return bounded(char(STRING) + bytes.toString('latin1', start, end));
  scratch[0] = STRING;
  return finishScratch(1, bytes, start, end);
}

function uuidKey(bytes: Buffer, at: number): Key {
  scratch[0] = BINARY;
  scratch.writeInt32BE(UUID_BYTES, 1);
  return finishScratch(5, bytes, at + 4, at + 5 + UUID_BYTES);
}

function finishScratch(filled: number, bytes: Buffer, start: number, end: number): Key {
  let length = filled;
  for (let i = start; i < end; i++) scratch[length++] = bytes[i]!;
  return scratch.toString('latin1', 0, length);
}

function bounded(whole: string): Key {
  const bytes = Buffer.from(whole, 'latin1');
  if (bytes.length <= MAX_WHOLE_KEY_BYTES) return bytes.toString('latin1');
  return Buffer.concat([bytes.subarray(0, MAX_WHOLE_KEY_BYTES), blake3(bytes)]).toString('latin1');
}

/** The name goes between the tag and the body, because MongoDB compares fields by type, then name, then value. */
function encode(bytes: Buffer, element: Element, name: string): string {
  const tag = tags[element.type]!;
  return char(tag) + name + (tag === NUMBER ? numberBody(bytes, element) : body(bytes, element));
}

function body(bytes: Buffer, { type, value, end }: Element): string {
  switch (type) {
    case Type.string:
    case Type.symbol:
    case Type.code:
      return textBody(bytes, value);
    case Type.document:
      return documentBody(bytes, value);
    case Type.array:
      return `${elements(bytes, value).reduce((key, item) => key + encode(bytes, item, ''), '')}\0`;
    case Type.binary:
    case Type.dbPointer:
      return bigEndian(bytes, value, 4, 0) + bytes.toString('latin1', value + 4, end);
    case Type.date:
      return bigEndian(bytes, value, 8, 0x80);
    case Type.timestamp:
      return bigEndian(bytes, value, 8, 0);
    case Type.codeWithScope:
      return textBody(bytes, value + 4) + documentBody(bytes, value + 8 + bytes.readInt32LE(value + 4));
    default:
      return bytes.toString('latin1', value, end);
  }
}

function documentBody(bytes: Buffer, at: number): string {
  let key = '';
  for (const item of elements(bytes, at))
    key += encode(bytes, item, bytes.toString('latin1', item.start + 1, item.value));
  return `${key}\0`;
}

function textBody(bytes: Buffer, at: number): string {
  return `${bytes.toString('latin1', at + 4, at + 3 + bytes.readInt32LE(at)).replaceAll('\0', '\0\xff')}\0`;
}

function bigEndian(bytes: Buffer, at: number, length: number, signBit: number): string {
  let key = char(bytes[at + length - 1]! ^ signBit);
  for (let i = at + length - 2; i >= at; i--) key += char(bytes[i]!);
  return key;
}
