// Reads a compressed column of a time series' bucket (binary subtype 7). A control byte starts each of its parts:
//
//   00            the end
//   a BSON type   a whole value, with an empty name
//   80 to df      up to 16 blocks of differences from the value before. The high bits give a double's scale.
//   f0 to f2      a model document, and then a stream for each of its leaves, in the order in which they are needed
import type { Value } from './extended-json.ts';
import {
  BINARY_HEADER_BYTES,
  documentOf,
  doubleValue,
  elementAt,
  elements,
  field,
  malformed,
  stringValue,
  Type,
  valueOf,
} from './raw.ts';
import { readBlock } from './simple8b.ts';

/** From control byte 80 on. Without a scale, the difference is of a double's bits. */
const SCALES = [0, 1, 10, 100, 1e4, 1e8];
const [FIRST_BLOCKS, FIRST_MODEL, ARRAY_MODEL] = [0x80, 0xf0, 0xf2];
/** These are stored as differences of differences. */
const STEADY: number[] = [Type.objectId, Type.date, Type.timestamp];
/** The bytes of an ObjectId that make its number, lowest first. The others are those of the one before. */
const ID_BYTES = [11, 3, 10, 2, 9, 1, 0];
const WIDE_BYTES = 16;
const MAX_ROWS = 100_000;

const bigEndian = (bytes: Uint8Array): bigint => bytes.reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
const littleEndian = (bytes: Uint8Array): bigint => bigEndian(Uint8Array.from(bytes).reverse());

function bytesFor(number: bigint, length: number): Buffer {
  const hex = BigInt.asUintN(8 * length, number).toString(16);
  return Buffer.from(hex.padStart(2 * length, '0'), 'hex');
}

/** The number that differences are added to. */
function numberOf({ type, value }: Value, scale: number): bigint {
  if (type === Type.double && scale) return BigInt(Math.round(value.readDoubleLE() * scale));
  if (type === Type.objectId) return littleEndian(Uint8Array.from(ID_BYTES, (at) => value[at]!));
  if (type === Type.string || type === Type.code) {
    const text = value.subarray(4, -1);
    return text.length > WIDE_BYTES || text[0] === 0 ? 0n : bigEndian(text);
  }
  const own = type === Type.binary ? value.subarray(BINARY_HEADER_BYTES) : value;
  return own.length > WIDE_BYTES ? 0n : littleEndian(own);
}

function valueFor(number: bigint, { type, value }: Value, scale: number): Buffer {
  switch (type) {
    case Type.double:
      return scale ? doubleValue(Number(BigInt.asIntN(64, number)) / scale) : bytesFor(number, 8).reverse();
    case Type.objectId: {
      const [id, bytes] = [Buffer.from(value), bytesFor(number, ID_BYTES.length).reverse()];
      for (const [index, at] of ID_BYTES.entries()) id[at] = bytes[index]!;
      return id;
    }
    case Type.string:
    case Type.code: {
      const padded = bytesFor(number, WIDE_BYTES);
      const start = padded.findIndex((byte) => byte !== 0);
      return stringValue(padded.subarray(start < 0 ? WIDE_BYTES : start));
    }
    case Type.binary: {
      const length = value.length - BINARY_HEADER_BYTES;
      return Buffer.concat([value.subarray(0, BINARY_HEADER_BYTES), bytesFor(number, length).reverse()]);
    }
    case Type.boolean:
    case Type.int32:
    case Type.int64:
    case Type.date:
    case Type.timestamp:
    case Type.decimal128:
      return bytesFor(number, value.length).reverse();
    default:
      throw malformed('a column has a difference for a type that takes none');
  }
}

interface Cursor {
  bytes: Buffer;
  at: number;
}

/** The values of a column, or of one leaf of a model. */
class Stream {
  #last: Value | undefined;
  #number = 0n;
  #step = 0n;
  #scale = 0;
  #slots: (bigint | undefined)[] = [];
  #taken = 0;

  constructor(last: Value | undefined) {
    this.#restart(last);
  }

  /** Its next value needs a control byte. */
  get isDrained(): boolean {
    return this.#taken === this.#slots.length;
  }

  #restart(last: Value | undefined): void {
    this.#last = last;
    this.#number = last ? numberOf(last, 0) : 0n;
    this.#step = 0n;
    // A run that comes first repeats a difference of zero.
    this.#slots = [0n];
    this.#taken = 1;
  }

  next(cursor: Cursor): Value | undefined {
    if (this.isDrained) {
      const { bytes, at } = cursor;
      const control = bytes[at] ?? 0;
      if (control < FIRST_BLOCKS || control === Type.minKey) {
        const element = elementAt(bytes, at, bytes.length);
        cursor.at = element.end;
        this.#restart({ type: element.type, value: valueOf(bytes, element) });
        return this.#last;
      }
      this.#readBlocks(cursor, control);
    }
    const slot = this.#slots[this.#taken++];
    if (slot === undefined || !this.#last) return undefined;
    const difference = (slot >> 1n) ^ -(slot & 1n);
    this.#step = STEADY.includes(this.#last.type) ? this.#step + difference : difference;
    if (this.#step === 0n) return this.#last;
    this.#number += this.#step;
    this.#last = { type: this.#last.type, value: valueFor(this.#number, this.#last, this.#scale) };
    return this.#last;
  }

  #readBlocks(cursor: Cursor, control: number): void {
    const scale = SCALES[(control - FIRST_BLOCKS) >> 4];
    const end = cursor.at + 1 + 8 * ((control & 15) + 1);
    if (scale === undefined || end > cursor.bytes.length) throw malformed('a column has an unknown part');
    this.#scale = scale;
    if (this.#last?.type === Type.double) this.#number = numberOf(this.#last, scale);
    this.#slots = this.#slots.slice(-1);
    this.#taken = 1;
    for (let at = cursor.at + 1; at < end; at += 8)
      this.#slots.push(...readBlock(cursor.bytes, at, this.#slots.at(-1)));
    cursor.at = end;
  }
}

type Next = () => Value | undefined;

/** Gives the documents that follow a model. `streams` gets one for each leaf. */
function readerFor(cursor: Cursor, model: Value, opensArrays: boolean, streams: Stream[]): Next {
  const { type, value } = model;
  if (type !== Type.document && (type !== Type.array || !opensArrays)) {
    const stream = new Stream(model);
    streams.push(stream);
    return () => stream.next(cursor);
  }
  const parts = elements(value).map((element) => ({
    name: value.subarray(element.start + 1, element.value - 1),
    next: readerFor(cursor, { type: element.type, value: valueOf(value, element) }, opensArrays, streams),
  }));
  return () => {
    const fields = parts.flatMap(({ name, next }) => {
      const found = next();
      return found ? field(found.type, name, found.value) : [];
    });
    return fields.length > 0 || parts.length === 0 ? { type, value: documentOf(fields) } : undefined;
  };
}

/** Each row's value, or undefined where it has none. `bytes` is the binary's content. */
export function readColumn(bytes: Buffer): (Value | undefined)[] {
  const cursor = { bytes, at: 0 };
  const rows: (Value | undefined)[] = [];
  const add = (row: Value | undefined) => {
    if (rows.push(row) > MAX_ROWS) throw malformed('a column is too long');
  };
  for (let stream = new Stream(undefined); !stream.isDrained || bytes[cursor.at] !== 0; ) {
    const control = bytes[cursor.at] ?? 0;
    if (!stream.isDrained || control < FIRST_MODEL || control > ARRAY_MODEL) {
      add(stream.next(cursor));
      continue;
    }
    const value = bytes.subarray(cursor.at + 1, cursor.at + 1 + bytes.readInt32LE(cursor.at + 1));
    cursor.at += 1 + value.length;
    const streams: Stream[] = [];
    const model = { type: control === ARRAY_MODEL ? Type.array : Type.document, value };
    const next = readerFor(cursor, model, control !== FIRST_MODEL, streams);
    while (streams[0]?.isDrained === false || bytes[cursor.at] !== 0) add(next());
    cursor.at++;
    stream = new Stream(rows.at(-1));
  }
  return rows;
}
